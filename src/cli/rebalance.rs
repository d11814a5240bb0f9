//! `tidemark cluster balance` and `drain`.
//!
//! They keep no state of their own. A plan starts from where the moves under way will end, so a run
//! after an interruption plans only what is left, waits for all, and then lifts the throttles.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use client::plan::{self, Assignment};
use client::{Broker, Client, Place, Sizes, Topic};
use indicatif::{HumanBytes, ProgressBar, ProgressStyle};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::output::{Style, Table, confirm, counted, tell, warn, write};
use super::{Outcome, termination, values};

const FIRST_PAUSE: Duration = Duration::from_millis(20);
const MAX_PAUSE: Duration = Duration::from_secs(1);
/// Without progress for this long, the operator is told where to look.
const STALL: Duration = Duration::from_secs(30);
/// A broker may hear of a move's end a little after the controller has told of it.
const CATCH_UP_TRIES: usize = 20;
const MAX_NAMED_SCOPES: usize = 10;
const MAX_SHOWN_MOVES: usize = 100;

/// Each partition's replicas before and after.
type Moves = BTreeMap<Place, [Vec<i32>; 2]>;

#[derive(clap::Args)]
pub struct Pace {
    /// The bytes a second that a broker may send for the moves, and receive
    #[arg(long, value_name = "SIZE", default_value = "50MiB", value_parser = values::bytes)]
    throttle: u64,
    /// Only show the plan
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

pub struct Goal {
    pub leaving: Option<i32>,
    pub exclude: Vec<i32>,
}

struct Plan {
    /// The partitions that it changes.
    new: Assignment,
    /// Those, and the ones that are moving already.
    moves: Moves,
    /// Those whose preferred replica is to be made to lead.
    displaced: BTreeSet<Place>,
    leaving: Option<i32>,
    loads: Table,
}

pub async fn run(client: &Client, goal: &Goal, pace: &Pace, style: Style) -> Outcome {
    let (plan, sizes) = (Plan::make(client, goal).await?, client.sizes().await?);
    let rows = plan.moves.iter().map(|(place, [old, new])| {
        json!([place.0, place.1, old, new, progress(place, old, new, &sizes).1])
    });
    let rows = Vec::from_iter(rows);
    let columns = &["topic", "partition", "from", "to", "bytes"];
    let copies = plan
        .moves
        .values()
        .flat_map(|[old, new]| new.iter().filter(|id| !old.contains(id)))
        .count();
    let bytes = total(&plan.moves, &sizes).1;
    let summary = match (plan.moves.len(), plan.displaced.len()) {
        (0, 0) => "Nothing needs to move.".into(),
        (0, count) => format!(
            "No replica needs to move, and {} go back to their preferred leaders.",
            counted(count, "partition")
        ),
        (count, _) => format!(
            "{} change, and {} of {} are copied at up to {}/s for each broker.",
            counted(count, "partition"),
            counted(copies, "replica"),
            HumanBytes(bytes),
            HumanBytes(pace.throttle)
        ),
    };
    let json = || json!({ "moves": Table::new(columns, rows.clone()).json(), "brokers": plan.loads.json(), "copies": copies, "bytes": bytes });
    let text = || {
        let first = Table::new(columns, rows.iter().take(MAX_SHOWN_MOVES).cloned());
        let more = rows
            .len()
            .checked_sub(MAX_SHOWN_MOVES + 1)
            .map(|it| format!("and {} more, which --json shows\n", it + 1));
        let moves = if first.is_empty() {
            String::new()
        } else {
            format!("{}{}\n", first.text(), more.unwrap_or_default())
        };
        format!("{moves}{}\n{summary}\n", plan.loads.text())
    };
    if pace.dry_run {
        return style.either(json, text);
    }
    style.either(json, text).map_err(|why| format!("nothing was changed: {why}"))?;
    confirm(pace.yes || (plan.new.is_empty() && plan.displaced.is_empty()), "carry out this plan")?;
    let terminated = termination()?;
    tokio::select! {
        biased;
        () = terminated => return Err("interrupted; the moves go on, and running this again finishes them and lifts the throttle".into()),
        done = plan.carry_out(client, pace.throttle) => done.map_err(|why| format!("{why}; running this again goes on from here"))?,
    }
    if style.json || (plan.moves.is_empty() && plan.displaced.is_empty()) {
        Ok(())
    } else {
        write(b"Done.\n")
    }
}

/// Of a partition's new replicas: the bytes that have been copied, and all that are to be.
fn progress(place: &Place, old: &[i32], new: &[i32], sizes: &Sizes) -> (u64, u64) {
    let size = |id| sizes.get(place).and_then(|it| it.get(id)).copied().unwrap_or(0);
    let whole = old.iter().chain(new).map(size).max().unwrap_or(0);
    new.iter()
        .filter(|id| !old.contains(id))
        .fold((0, 0), |(done, all), id| (done + size(id), all + whole))
}

fn total(moves: &Moves, sizes: &Sizes) -> (u64, u64) {
    let each = moves.iter().map(|(place, [old, new])| progress(place, old, new, sizes));
    each.fold((0, 0), |sum, it| (sum.0 + it.0, sum.1 + it.1))
}

/// The topics and the moves under way, with none having ended between the two looks.
async fn settled_view(client: &Client) -> Outcome<(Vec<Topic>, Moves)> {
    let mut before = client.moving().await?;
    loop {
        let (topics, moving) = (client.topics(None).await?, client.moving().await?);
        if std::mem::replace(&mut before, moving.clone()) == moving {
            return Ok((topics, moving));
        }
        sleep(FIRST_PAUSE).await;
    }
}

fn targets(goal: &Goal, brokers: &[Broker], now: &Assignment) -> Outcome<BTreeSet<i32>> {
    let holds = |id: &i32| now.values().any(|it| it.contains(id));
    let mut named = goal.leaving.iter().chain(&goal.exclude);
    if let Some(id) = named.find(|&id| brokers.iter().all(|it| it.id != *id) && !holds(id)) {
        return Err(format!(
            "there is no broker {id}; `tidemark cluster status` shows those that exist"
        )
        .into());
    }
    let (down, up): (Vec<_>, Vec<_>) =
        brokers.iter().filter(|it| !goal.exclude.contains(&it.id)).partition(|it| it.is_fenced);
    match down.iter().find(|it| goal.leaving.is_none() && holds(&it.id)) {
        Some(Broker { id, .. }) => {
            Err(format!("broker {id} is down; start it, drain it, or pass --exclude {id}").into())
        }
        None => Ok(up.iter().map(|it| it.id).collect()),
    }
}

impl Plan {
    async fn make(client: &Client, goal: &Goal) -> Outcome<Self> {
        let ((_, brokers), (topics, mut moves)) =
            (client.brokers().await?, settled_view(client).await?);
        let partitions = BTreeMap::from_iter(topics.iter().flat_map(Topic::places));
        let mut now = Assignment::from_iter(
            partitions.iter().map(|(place, it)| (place.clone(), it.replicas.clone())),
        );
        now.extend(moves.iter().map(|(place, [_, target])| (place.clone(), target.clone())));
        let (racks, targets) = (
            brokers.iter().map(|it| (it.id, it.rack.clone())).collect(),
            targets(goal, &brokers, &now)?,
        );
        let new = match goal.leaving {
            Some(id) => plan::drain(&now, &racks, &targets, id)?,
            None => plan::balance(&now, &racks, &targets),
        };
        for (place, replicas) in &new {
            if partitions.get(place).is_some_and(|it| it.leader.is_none()) {
                let (topic, index) = place;
                return Err(format!("partition {topic}-{index} has no leader to copy from; `tidemark cluster status` says which broker to start").into());
            }
            moves.entry(place.clone()).or_insert_with(|| [now[place].clone(), Vec::new()])[1] =
                replicas.clone();
        }
        let after = Assignment::from_iter(now.clone().into_iter().chain(new.clone()));
        let is_displaced = |&(place, it): &(&Place, &&client::Partition)| {
            let preferred =
                after[place].first().filter(|&id| targets.contains(id) && Some(*id) != it.leader);
            preferred.is_some_and(|id| {
                moves.contains_key(place) || (goal.leaving.is_none() && it.isr.contains(id))
            })
        };
        let displaced = partitions.iter().filter(is_displaced).map(|it| it.0.clone()).collect();
        let rows = brokers.iter().map(|Broker { id, rack, .. }| {
            let [before, then] =
                [&now, &after].map(|all| all.values().filter(|it| it.contains(id)).count());
            json!([
                id,
                rack,
                before,
                then,
                after.values().filter(|it| it.first() == Some(id)).count()
            ])
        });
        let loads = Table::new(
            &["broker", "rack", "replicas_before", "replicas_after", "leaders_after"],
            rows,
        );
        Ok(Self { new, moves, displaced, leaving: goal.leaving, loads })
    }

    async fn carry_out(&self, client: &Client, bytes_per_second: u64) -> Outcome {
        client.throttle(&self.moves, bytes_per_second).await?;
        client.reassign(&self.new).await?;
        self.await_moves(client).await?;
        let throttled = client.throttled().await?;
        client.unthrottle(&throttled).await?;
        if !throttled.is_empty() {
            let scopes =
                Vec::from_iter(throttled.iter().take(MAX_NAMED_SCOPES).map(|it| it.to_string()));
            let more = if throttled.len() > MAX_NAMED_SCOPES { " and others" } else { "" };
            tell(format!("Lifted the replication throttles of {}{more}.", scopes.join(", ")));
        }
        self.confirm_arrival(client).await?;
        // The order of replicas may have moved a leader's seat to one that was not preferred before.
        let places = self.displaced.iter().chain(self.moves.keys()).cloned().collect();
        Ok(client.elect_preferred(&places).await?)
    }

    async fn await_moves(&self, client: &Client) -> Outcome {
        let style =
            ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}  {msg}  {eta} left")?;
        let bar = ProgressBar::new(0).with_style(style);
        let (mut pause, mut best) = (FIRST_PAUSE, ((usize::MAX, 0), Instant::now()));
        loop {
            let moving = client.moving().await?;
            if moving.is_empty() {
                bar.finish_and_clear();
                return Ok(());
            }
            let sizes = client.sizes().await?;
            let (all, (copied, wanted)) = (total(&self.moves, &sizes).1, total(&moving, &sizes));
            let left = (moving.len(), wanted - copied);
            bar.set_length(all);
            bar.set_position(all.saturating_sub(left.1));
            bar.set_message(format!("{} moving", counted(left.0, "partition")));
            if left < best.0 {
                best = (left, Instant::now());
            } else if best.1.elapsed() >= STALL {
                bar.suspend(|| warn("the moves are not advancing; `tidemark cluster status` shows whether a broker is down, or else raise --throttle"));
                best = (left, Instant::now());
            }
            sleep(pause).await;
            pause = (pause * 2).min(MAX_PAUSE);
        }
    }

    /// Somebody may have cancelled a move, which also ends it, or have made a partition meanwhile.
    async fn confirm_arrival(&self, client: &Client) -> Outcome {
        let flaw = |(place, partition): (Place, &client::Partition)| {
            let ((topic, index), replicas) = (&place, &partition.replicas);
            if self.moves.get(&place).is_some_and(|[_, new]| new != replicas) {
                return Some(format!("somebody has changed the move of {topic}-{index}"));
            }
            let leaving = self.leaving.filter(|id| replicas.contains(id));
            leaving.map(|id| format!("broker {id} has been given {topic}-{index} meanwhile"))
        };
        let mut found = None;
        for _ in 0..CATCH_UP_TRIES {
            found = client.topics(None).await?.iter().flat_map(Topic::places).find_map(flaw);
            if found.is_none() {
                break;
            }
            sleep(MAX_PAUSE / 4).await;
        }
        found.map_or(Ok(()), |why| Err(why.into()))
    }
}
