//! `tidemark topic`

use std::slice;

use client::{Client, Error, Scope, Topic, check};
use protocol::ErrorCode;
use protocol::messages::*;
use serde_json::{Map, json};
use tidemark::text::shown;

use super::config::{TOPIC_SOURCE, confirm_edits, edit};
use super::output::{Style, Table, confirm, counted, warn};
use super::remote::{Arguments, in_part};
use super::{Outcome, values};

#[derive(clap::Subcommand)]
pub enum Action {
    /// Create a topic
    #[command(
        after_help = "Example:\n  tidemark topic create events -p 6 -r 3 --set cleanup.policy=compact"
    )]
    Create(Creation),
    /// List the topics
    #[command(after_help = "Example:\n  tidemark topic list --internal")]
    List {
        /// Include those of the coordinators
        #[arg(long)]
        internal: bool,
    },
    /// Show a topic's settings, and each partition's leader, ISR, ELR and offsets
    #[command(after_help = "Example:\n  tidemark topic describe events")]
    Describe {
        #[arg(value_parser = values::topic)]
        name: String,
    },
    /// Add partitions, or change settings
    #[command(
        after_help = "Example:\n  tidemark topic alter events --partitions 12 --unset retention.ms"
    )]
    Alter(Alteration),
    /// Delete topics, with all their records
    #[command(after_help = "Example:\n  tidemark topic delete events --yes")]
    Delete {
        #[arg(required = true, value_parser = values::topic)]
        names: Vec<String>,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub struct Creation {
    #[arg(value_parser = values::topic)]
    name: String,
    /// [default: the cluster's num.partitions]
    #[arg(short, long, value_name = "N", value_parser = clap::value_parser!(i32).range(1..))]
    partitions: Option<i32>,
    /// [default: the cluster's default.replication.factor]
    #[arg(short, long, value_name = "N", alias = "replication-factor", value_parser = clap::value_parser!(i16).range(1..))]
    replicas: Option<i16>,
    /// One of the topic's settings
    #[arg(long, value_name = "KEY=VALUE", alias = "config", value_parser = values::pair)]
    set: Vec<(String, String)>,
    /// Succeed if it exists already
    #[arg(long)]
    if_not_exists: bool,
}

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("change").required(true).multiple(true))]
pub struct Alteration {
    #[arg(value_parser = values::topic)]
    name: String,
    /// The new number. Keys then go to other partitions than before
    #[arg(short, long, value_name = "N", group = "change")]
    partitions: Option<i32>,
    /// Give a setting a value
    #[arg(long, value_name = "KEY=VALUE", group = "change", value_parser = values::pair)]
    set: Vec<(String, String)>,
    /// Return a setting to its default
    #[arg(long, value_name = "KEY", group = "change", value_parser = values::name)]
    unset: Vec<String>,
    /// Do not ask before a change that may remove records
    #[arg(short, long)]
    yes: bool,
}

pub fn run(Arguments { action, style, remote }: Arguments<Action>) -> Outcome {
    remote.run(async |client| match action {
        Action::Create(creation) => create(&client, creation, style).await,
        Action::List { internal } => list(&client, internal, style).await,
        Action::Describe { name } => describe(&client, &name, style).await,
        Action::Alter(alteration) => alter(&client, alteration, style).await,
        Action::Delete { names, yes } => delete(&client, names, yes, style).await,
    })
}

fn check_topic(name: &str, code: ErrorCode, message: Option<&str>) -> Result<(), Error> {
    check(|| format!("topic {name:?}"), code, message)
}

fn replica_count(topic: &Topic) -> usize {
    topic.partitions.iter().map(|it| it.replicas.len()).min().unwrap_or(0)
}

async fn create(
    client: &Client,
    Creation { name, partitions, replicas, set, if_not_exists }: Creation,
    style: Style,
) -> Outcome {
    let topic = NewTopic {
        name: name.clone(),
        partitions: partitions.unwrap_or(-1),
        replication_factor: replicas.unwrap_or(-1),
        assignments: Vec::new(),
        configs: set
            .into_iter()
            .map(|(name, value)| NewConfig { name, value: Some(value) })
            .collect(),
    };
    let request = CreateTopicsRequest {
        topics: vec![topic],
        timeout_ms: client.timeout_ms(),
        validate_only: false,
    };
    let created = client.ask(&request).await?.topics.pop().unwrap_or_default();
    let is_new = !(if_not_exists && created.error == ErrorCode::TOPIC_ALREADY_EXISTS);
    if is_new {
        check_topic(&name, created.error, created.error_message.as_deref())?;
    }
    client.await_topic(&name, |it| it.is_some()).await?;
    let topic = client.topic(&name).await?;
    let (partitions, replicas) = (topic.partitions.len(), replica_count(&topic));
    let shape = format!("{} of {}", counted(partitions, "partition"), counted(replicas, "replica"));
    let words = if is_new {
        format!("Created {name}, with {shape}.")
    } else {
        format!("{name} exists, with {shape}.")
    };
    style.done(
        json!({ "name": name, "created": is_new, "partitions": partitions, "replicas": replicas }),
        &words,
    )
}

async fn list(client: &Client, internal: bool, style: Style) -> Outcome {
    let topics = client.topics(None).await?.into_iter().filter(|it| internal || !it.is_internal);
    let rows = topics.map(|it| json!([it.name, it.partitions.len(), replica_count(&it)]));
    style.table(&Table::new(&["name", "partitions", "replicas"], rows))
}

async fn describe(client: &Client, name: &str, style: Style) -> Outcome {
    let (mut topic, scope) = (client.topic(name).await?, Scope::Topic(name.into()));
    client.add_elr(&mut topic).await?;
    let topics = slice::from_ref(&topic);
    let (starts, watermarks, settings) =
        tokio::join!(client.log_starts(topics), client.watermarks(topics), client.settings(&scope));
    let watermarks = in_part(watermarks)?;
    let own = settings
        .map_err(warn)
        .unwrap_or_default()
        .into_iter()
        .filter(|it| it.source == TOPIC_SOURCE);
    let own = Vec::from_iter(own.map(|it| (it.name, it.value.unwrap_or_default())));
    let rows = topic.places().map(|(place, it)| {
        let (start, watermark) = (starts.found.get(&place), watermarks.get(&place));
        json!([it.index, it.leader, it.leader_epoch, it.replicas, it.isr, it.elr, start, watermark])
    });
    let table = Table::new(
        &["partition", "leader", "epoch", "replicas", "isr", "elr", "log_start", "high_watermark"],
        rows,
    );
    let json = || {
        let settings =
            Map::from_iter(own.iter().map(|(key, value)| (key.clone(), value.as_str().into())));
        json!({ "name": name, "id": topic.id.to_string(), "settings": settings, "partitions": table.json() })
    };
    let settings = String::from_iter(
        own.iter().map(|(key, value)| format!("  {}={}\n", shown(key), shown(value))),
    );
    style.either(json, || format!("Topic {name}, id {}\n{settings}\n{}", topic.id, table.text()))
}

async fn alter(
    client: &Client,
    Alteration { name, partitions, set, unset, yes }: Alteration,
    style: Style,
) -> Outcome {
    client.topic(&name).await?;
    let (set, unset) = (
        set.into_iter().map(|(key, it)| (key, Some(it))),
        unset.into_iter().map(|key| (key, None)),
    );
    let (edits, scope) = (Vec::from_iter(set.chain(unset)), Scope::Topic(name.clone()));
    confirm_edits(&scope, &edits, yes)?;
    let grow = async |count, validate_only| {
        let topics = vec![GrownTopic { name: name.clone(), count, assignments: None }];
        let request =
            CreatePartitionsRequest { topics, timeout_ms: client.timeout_ms(), validate_only };
        let reply = client.ask(&request).await?;
        reply
            .topics
            .iter()
            .try_for_each(|it| check_topic(&name, it.error, it.error_message.as_deref()))
    };
    // So that a refusal of either part leaves all as it was.
    if let Some(count) = partitions {
        grow(count, true).await?;
    }
    if !edits.is_empty() {
        edit(client, &scope, &edits).await?;
    }
    if let Some(count) = partitions {
        grow(count, false).await?;
        client
            .await_topic(&name, |it| it.is_some_and(|it| it.partitions.len() >= count as usize))
            .await?;
    }
    style.done(json!({ "name": name, "altered": true }), &format!("Altered {name}."))
}

async fn delete(client: &Client, mut names: Vec<String>, yes: bool, style: Style) -> Outcome {
    names.sort();
    names.dedup();
    let mut ids = Vec::new();
    for name in &names {
        ids.push(client.topic(name).await?.id);
    }
    confirm(yes, &format!("delete {} and every record there", names.join(", ")))?;
    let request = DeleteTopicsRequest {
        names: names.clone(),
        timeout_ms: client.timeout_ms(),
        ..Default::default()
    };
    for it in client.ask(&request).await?.topics {
        check_topic(&it.name.unwrap_or_default(), it.error, it.error_message.as_deref())?;
    }
    for (name, id) in names.iter().zip(ids) {
        // A producer may make it again at once.
        client.await_topic(name, |it| it.is_none_or(|it| it.id != id)).await?;
    }
    style.done(json!({ "deleted": names }), &format!("Deleted {}.", names.join(", ")))
}

/// Those that were named, or else all.
pub fn chosen_partitions(
    topic: &Topic,
    named: &[i32],
) -> Outcome<std::collections::BTreeSet<client::Place>> {
    let count = topic.partitions.len();
    if let Some(index) = named.iter().find(|&&it| !(0..count as i32).contains(&it)) {
        return Err(
            format!("{} has no partition {index}; choose one below {count}", topic.name).into()
        );
    }
    Ok(topic
        .places()
        .map(|it| it.0)
        .filter(|it| named.is_empty() || named.contains(&it.1))
        .collect())
}
