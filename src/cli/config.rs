//! `tidemark config`

use std::path::PathBuf;
use std::process::ExitCode;

use client::{Client, Edit, Scope};
use metadata::settings::Settings;
use serde_json::json;

use super::output::{Style, Table, confirm};
use super::remote::Arguments;
use super::{Failure, Outcome, check, values};

/// The numbers are those of DescribeConfigs.
pub const TOPIC_SOURCE: i8 = 1;
const DEFAULT_SOURCE: i8 = 5;
const SOURCES: [(i8, &str); 6] = [
    (TOPIC_SOURCE, "topic"),
    (2, "broker"),
    (3, "cluster"),
    (4, "file"),
    (DEFAULT_SOURCE, "default"),
    (8, "group"),
];
/// The keys that decide which records are kept, as a topic or a broker names them.
const REMOVING: [&str; 3] = ["retention.ms", "retention.bytes", "cleanup.policy"];

#[derive(clap::Subcommand)]
pub enum Action {
    /// Show settings that differ from their defaults, and where each comes from
    #[command(after_help = "Example:\n  tidemark config get --broker 1 log.dirs")]
    Get {
        #[command(flatten)]
        target: Target,
        /// Only these
        keys: Vec<String>,
        /// The defaults too
        #[arg(long)]
        all: bool,
    },
    /// Change settings on the running cluster
    #[command(
        after_help = "Example:\n  tidemark config set --topic events max.message.bytes=4194304"
    )]
    Set {
        #[command(flatten)]
        target: Target,
        #[arg(required = true, value_name = "KEY=VALUE", value_parser = values::pair)]
        settings: Vec<(String, String)>,
        /// Do not ask before a change that may remove records
        #[arg(short, long)]
        yes: bool,
    },
    /// Return settings to their defaults
    #[command(after_help = "Example:\n  tidemark config unset --topic events max.message.bytes")]
    Unset {
        #[command(flatten)]
        target: Target,
        #[arg(required = true, value_parser = values::name)]
        keys: Vec<String>,
        /// Do not ask before a change that may remove records
        #[arg(short, long)]
        yes: bool,
    },
    /// Say of each key in a Kafka server.properties whether it is used, has no effect or is refused
    #[command(
        after_help = "It needs no cluster, and exits with 3 if a node would not start from the file.

Example:
  tidemark config check server.properties"
    )]
    Check { file: PathBuf },
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Target {
    #[arg(short, long, value_name = "NAME", value_parser = values::topic)]
    topic: Option<String>,
    #[arg(short, long, value_name = "ID", value_parser = values::name)]
    group: Option<String>,
    #[arg(long, value_name = "N")]
    broker: Option<i32>,
    /// The defaults of all brokers
    #[arg(long)]
    cluster: bool,
}

impl From<Target> for Scope {
    fn from(Target { topic, group, broker, .. }: Target) -> Self {
        topic
            .map(Self::Topic)
            .or(group.map(Self::Group))
            .or(broker.map(Self::Broker))
            .unwrap_or(Self::Cluster)
    }
}

pub fn run(Arguments { action, style, remote }: Arguments<Action>) -> Outcome<ExitCode> {
    let (target, edits, yes): (_, Vec<Edit>, _) = match action {
        Action::Check { file } => return check::run(&file, style),
        Action::Get { target, keys, all } => {
            remote.run(async |client| get(&client, target.into(), &keys, all, style).await)?;
            return Ok(ExitCode::SUCCESS);
        }
        Action::Set { target, settings, yes } => {
            (target, settings.into_iter().map(|(key, it)| (key, Some(it))).collect(), yes)
        }
        Action::Unset { target, keys, yes } => {
            (target, keys.into_iter().map(|key| (key, None)).collect(), yes)
        }
    };
    let scope = target.into();
    confirm_edits(&scope, &edits, yes)?;
    remote.run(async |client| edit(&client, &scope, &edits).await)?;
    let keys = Vec::from_iter(edits.into_iter().map(|it| it.0));
    style.done(json!({ "changed": keys }), &format!("Changed {} of {scope}.", keys.join(", ")))?;
    Ok(ExitCode::SUCCESS)
}

/// A broker takes the removal of a key that does not exist for a success.
pub async fn edit(client: &Client, scope: &Scope, edits: &[Edit]) -> Outcome {
    let removed = Vec::from_iter(edits.iter().filter(|it| it.1.is_none()).map(|it| &it.0));
    if !removed.is_empty() {
        let settings = client.settings(scope).await?;
        let is_known = |key: &str| {
            !matches!(scope, Scope::Topic(_) | Scope::Group(_)) && Settings::is_known(key)
        };
        if let Some(key) =
            removed.iter().find(|&&key| !is_known(key) && settings.iter().all(|it| it.name != *key))
        {
            return Err(no_such(scope, key));
        }
    }
    Ok(client.edit(scope, edits).await?)
}

fn no_such(scope: &Scope, key: &str) -> Failure {
    match scope {
        Scope::Cluster => format!(
            "{key} is not set for the cluster; `config get --broker N` shows a broker's value"
        ),
        _ => format!("{scope} has no setting {key}; `config get --all` shows those that it has"),
    }
    .into()
}

/// A person is asked before a change of retention. A script has said what it wants.
pub fn confirm_edits(scope: &Scope, edits: &[Edit], yes: bool) -> Outcome {
    use std::io::IsTerminal;

    let removing = edits.iter().find(|(key, _)| REMOVING.contains(&key.trim_start_matches("log.")));
    removing.map_or(Ok(()), |(key, _)| {
        confirm(
            yes || !std::io::stdin().is_terminal(),
            &format!("change {key} of {scope}, which may remove records"),
        )
    })
}

async fn get(client: &Client, scope: Scope, keys: &[String], all: bool, style: Style) -> Outcome {
    let settings = client.settings(&scope).await?;
    if let Some(key) = keys.iter().find(|&key| settings.iter().all(|it| it.name != *key)) {
        return Err(no_such(&scope, key));
    }
    let wanted = settings.iter().filter(|it| match keys {
        [] => all || it.source != DEFAULT_SOURCE,
        _ => keys.contains(&it.name),
    });
    let rows = wanted.map(|it| {
        let source = SOURCES.iter().find(|source| source.0 == it.source).map(|it| it.1);
        json!([
            it.name,
            source,
            if it.is_sensitive { Some("(hidden)") } else { it.value.as_deref() }
        ])
    });
    style.table(&Table::new(&["key", "source", "value"], rows))
}
