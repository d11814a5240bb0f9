//! `tidemark cluster`

use std::collections::BTreeMap;
use std::process::ExitCode;
use std::time::Duration;

use client::health::{Condition, Finding, Snapshot};
use client::{Broker, Client, Error, Quorum};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tidemark::text::shown;
use tokio::time::timeout;

use super::output::{Style, Table, counted};
use super::rebalance::{self, Goal, Pace};
use super::remote::Arguments;
use super::{Outcome, verdict};

/// A broker or a quorum that takes longer counts as down.
const HEALTHY_PATIENCE: Duration = Duration::from_secs(5);
/// JSON has all.
const MAX_SHOWN_FINDINGS: usize = 200;

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show the quorum, the brokers and each unhealthy partition
    #[command(after_help = "It exits with 0 if all is well, 3 if not, and 1 if it could not ask.

Example:
  until tidemark cluster status; do sleep 1; done")]
    Status,
    /// Say whether nodes can stop with every partition at its min ISR, and the quorum at its majority
    #[command(after_help = "It exits with 0 if they can, 3 if not, and 1 if it could not ask.

Example:
  tidemark cluster can-stop 2")]
    CanStop {
        #[arg(required = true, value_name = "N")]
        nodes: Vec<i32>,
    },
    /// Even out replicas and leaders over the brokers, across racks and with few moves
    #[command(after_help = "It shows its plan first. It is safe to interrupt, and to run again.

Example:
  tidemark cluster balance --dry-run")]
    Balance {
        /// Leave these brokers as they are
        #[arg(long, value_name = "N,...", value_delimiter = ',')]
        exclude: Vec<i32>,
        #[command(flatten)]
        pace: Pace,
    },
    /// Move every replica off a broker
    #[command(after_help = "It shows its plan first. It is safe to interrupt, and to run again.

Example:
  tidemark cluster drain 1 --throttle 100MiB --yes")]
    Drain {
        #[arg(value_name = "N")]
        broker: i32,
        /// Move nothing to these brokers
        #[arg(long, value_name = "N,...", value_delimiter = ',')]
        exclude: Vec<i32>,
        #[command(flatten)]
        pace: Pace,
    },
}

pub fn run(Arguments { action, style, remote }: Arguments<Action>) -> Outcome<ExitCode> {
    remote.run(async |client| {
        let (goal, pace) = match action {
            Action::Status => return Survey::take(&client).await?.status(style),
            Action::CanStop { nodes } => {
                return Survey::take(&client).await?.can_stop(&nodes, style);
            }
            Action::Balance { exclude, pace } => (Goal { leaving: None, exclude }, pace),
            Action::Drain { broker, exclude, pace } => {
                (Goal { leaving: Some(broker), exclude }, pace)
            }
        };
        rebalance::run(&client, &goal, &pace, style).await.map(|()| ExitCode::SUCCESS)
    })
}

struct Survey {
    cluster_id: String,
    brokers: Vec<Broker>,
    /// Why each that is not fenced did not answer.
    silences: BTreeMap<i32, String>,
    quorum: Option<Quorum>,
    snapshot: Snapshot,
}

/// A failure that is the cluster's, and not this command's, is part of the answer.
async fn if_healthy<T>(
    asked: impl Future<Output = Result<T, Error>>,
) -> Result<Result<T, String>, Error> {
    match timeout(HEALTHY_PATIENCE, asked).await {
        Ok(Ok(answer)) => Ok(Ok(answer)),
        Ok(Err(error)) if error.is_passing() => Ok(Err(error.to_string())),
        Ok(Err(error)) => Err(error),
        Err(_) => Ok(Err(format!("no answer in {} s", HEALTHY_PATIENCE.as_secs()))),
    }
}

impl Survey {
    async fn take(client: &Client) -> Outcome<Self> {
        let live = client.live_brokers().await?;
        let probes = join_all(live.iter().map(|&id| if_healthy(client.probe(id))));
        let quorum = if_healthy(client.persist(|| client.quorum()));
        let (probes, quorum, moving) = tokio::join!(probes, quorum, if_healthy(client.moving()));
        // After the waits, so that it is fresh.
        let ((cluster_id, brokers), mut topics) =
            tokio::try_join!(client.brokers(), client.topics(None))?;
        let mut silences = BTreeMap::new();
        for (&id, probe) in live.iter().zip(probes) {
            silences.extend(probe?.err().map(|why| (id, why)));
        }
        for topic in
            topics.iter_mut().filter(|it| it.partitions.iter().any(|it| it.leader.is_none()))
        {
            client.add_elr(topic).await?;
        }
        let adding = moving?.unwrap_or_default().into_iter().map(|(place, [old, mut new])| {
            new.retain(|id| !old.contains(id));
            (place, new)
        });
        let is_up = |id: &i32| {
            !silences.contains_key(id) && brokers.iter().any(|it| it.id == *id && !it.is_fenced)
        };
        let (up, down) = brokers.iter().map(|it| it.id).partition(is_up);
        let snapshot = Snapshot {
            min_isrs: client.min_isrs(&topics).await?,
            topics,
            up,
            down,
            adding: adding.collect(),
        };
        Ok(Self { cluster_id, brokers, silences, quorum: quorum?.ok(), snapshot })
    }

    fn status(&self, style: Style) -> Outcome<ExitCode> {
        let (snapshot, findings) = (&self.snapshot, self.snapshot.findings());
        let mut problems = Vec::new();
        let voters = self
            .quorum
            .iter()
            .flat_map(|quorum| quorum.voters.iter().map(move |it| (quorum, it)))
            .map(|(quorum, it)| {
                let role = if it.id == quorum.leader { "leader" } else { "follower" };
                if !snapshot.is_sound(it) {
                    problems.push(format!("voter {} is out of touch", it.id));
                }
                json!([it.id, if snapshot.is_sound(it) { role } else { "out of touch" }, it.lag])
            });
        let voters = Table::new(&["voter", "state", "lag"], voters);
        problems.extend(
            self.quorum
                .is_none()
                .then(|| "no active controller answers; start a majority of the voters".into()),
        );
        problems.extend(snapshot.down.iter().map(|id| match self.silences.get(id) {
            Some(why) => format!("broker {id} does not answer: {why}"),
            None => format!("broker {id} is fenced"),
        }));
        for condition in [Condition::Offline, Condition::UnderMinIsr, Condition::UnderReplicated] {
            let count = findings.iter().filter(|it| it.condition == condition).count();
            problems.extend(
                (count > 0)
                    .then(|| format!("{} {}", counted(count, "partition"), condition.name())),
            );
        }
        let (brokers, moving) = (self.broker_table(), snapshot.adding.len());
        let partitions = snapshot.topics.iter().map(|it| it.partitions.len()).sum();
        let json = || {
            let quorum = self
                .quorum
                .as_ref()
                .map(|it| json!({ "leader": it.leader, "term": it.term, "voters": voters.json() }));
            json!({
                "healthy": problems.is_empty(), "problems": problems, "cluster_id": self.cluster_id, "quorum": quorum,
                "brokers": brokers.json(), "partitions": partitions, "moving": moving, "unhealthy": finding_table(&findings).json(),
            })
        };
        let text = || {
            let moving = if moving > 0 { format!(", {moving} moving") } else { String::new() };
            let sizes = format!(
                "{}, {}{moving}",
                counted(snapshot.topics.len(), "topic"),
                counted(partitions, "partition")
            );
            let quorum = self.quorum.as_ref().map_or(String::new(), |_| voters.text() + "\n");
            let summary = if problems.is_empty() {
                "Healthy.\n".into()
            } else {
                format!("Unhealthy:\n{}", bullets(&problems))
            };
            format!(
                "Cluster {}: {sizes}\n\n{quorum}{}\n{}{summary}",
                shown(&self.cluster_id),
                brokers.text(),
                finding_text(&findings)
            )
        };
        verdict(problems.is_empty(), style.either(json, text))
    }

    fn broker_table(&self) -> Table {
        let rows = self.brokers.iter().map(|it| {
            let state = match (it.is_fenced, self.snapshot.up.contains(&it.id)) {
                (true, _) => "fenced",
                (_, true) => "up",
                (_, false) => "unreachable",
            };
            let partitions = || self.snapshot.topics.iter().flat_map(|it| &it.partitions);
            let leaders = partitions().filter(|partition| partition.leader == Some(it.id)).count();
            let replicas =
                partitions().filter(|partition| partition.replicas.contains(&it.id)).count();
            json!([it.id, state, it.address.to_string(), it.rack, leaders, replicas])
        });
        Table::new(&["broker", "state", "address", "rack", "leaders", "replicas"], rows)
    }

    fn can_stop(&self, nodes: &[i32], style: Style) -> Outcome<ExitCode> {
        let problem = match &self.quorum {
            Some(quorum) => {
                let ids = Vec::from_iter(
                    self.brokers.iter().map(|it| it.id).chain(quorum.voters.iter().map(|it| it.id)),
                );
                if let Some(id) = nodes.iter().find(|id| !ids.contains(id)) {
                    return Err(format!("there is no node {id}; `tidemark cluster status` shows the brokers and the voters").into());
                }
                self.snapshot.harm_to_quorum(quorum, nodes)
            }
            None => Some("no active controller answers, so no leader could be replaced".into()),
        };
        let findings = self.snapshot.harm_of_stopping(nodes);
        let partitions = (!findings.is_empty())
            .then(|| format!("{} would be below min ISR", counted(findings.len(), "partition")));
        let problems = Vec::from_iter(problem.into_iter().chain(partitions));
        let json = || json!({ "can_stop": problems.is_empty(), "problems": problems, "partitions": finding_table(&findings).json() });
        let text = || match problems.is_empty() {
            true => {
                "Yes: no partition falls below its min ISR, and the quorum keeps its majority.\n"
                    .into()
            }
            false => format!("{}No:\n{}", finding_text(&findings), bullets(&problems)),
        };
        verdict(problems.is_empty(), style.either(json, text))
    }
}

fn bullets(lines: &[String]) -> String {
    lines.iter().map(|it| format!("- {}\n", shown(it))).collect()
}

fn finding_table(findings: &[Finding]) -> Table {
    let row =
        |it: &Finding| -> Value { json!([it.topic, it.partition, it.condition.name(), it.reason]) };
    Table::new(&["topic", "partition", "condition", "reason"], findings.iter().map(row))
}

fn finding_text(findings: &[Finding]) -> String {
    match findings.split_at(findings.len().min(MAX_SHOWN_FINDINGS)) {
        ([], _) => String::new(),
        (first, []) => finding_table(first).text() + "\n",
        (first, rest) => format!(
            "{}and {} more, which --json shows\n\n",
            finding_table(first).text(),
            rest.len()
        ),
    }
}
