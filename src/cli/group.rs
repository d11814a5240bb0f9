//! `tidemark group`

use std::collections::{BTreeMap, BTreeSet};

use client::{Client, Group, Position};
use protocol::ErrorCode;
use serde_json::json;
use tidemark::text::shown;

use super::output::{Style, Table, confirm, counted, write};
use super::remote::{Arguments, in_part};
use super::topic::chosen_partitions;
use super::{Outcome, values};

#[derive(clap::Subcommand)]
pub enum Action {
    /// List the groups, with their lag
    #[command(after_help = "Example:\n  tidemark group list --json")]
    List,
    /// Show a group's members, and its offset and lag in each partition
    #[command(after_help = "Example:\n  tidemark group describe billing")]
    Describe {
        #[arg(value_parser = values::name)]
        group: String,
    },
    /// Move the offsets of a group that has no members
    #[command(after_help = "Examples:
  tidemark group reset billing --to start --dry-run
  tidemark group reset billing --topic events --partition 2 --to 1500 --yes")]
    Reset(Reset),
    /// Delete a group that has no members, with its offsets
    #[command(after_help = "Example:\n  tidemark group delete billing")]
    Delete {
        #[arg(value_parser = values::name)]
        group: String,
        /// Do not ask
        #[arg(short, long)]
        yes: bool,
    },
}

#[derive(clap::Args)]
pub struct Reset {
    #[arg(value_parser = values::name)]
    group: String,
    #[arg(long, value_name = "WHERE", allow_negative_numbers = true, value_parser = values::position, help = values::POSITIONS)]
    to: Position,
    /// [default: the partitions in which the group has an offset]
    #[arg(short, long, value_parser = values::topic)]
    topic: Option<String>,
    /// Only these partitions of the topic
    #[arg(short, long, value_name = "N,...", value_delimiter = ',', requires = "topic")]
    partition: Vec<i32>,
    /// Only show the new offsets
    #[arg(long)]
    dry_run: bool,
    /// Do not ask
    #[arg(short, long)]
    yes: bool,
}

pub fn run(Arguments { action, style, remote }: Arguments<Action>) -> Outcome {
    remote.run(async |client| match action {
        Action::List => {
            let groups = in_part(client.groups().await?)?.into_iter();
            let rows = groups.map(|it| json!([it.id, it.state, it.protocol, it.lag]));
            style.table(&Table::new(&["group", "state", "protocol", "lag"], rows))
        }
        Action::Describe { group } => describe(&client, &group, style).await,
        Action::Reset(arguments) => reset(&client, arguments, style).await,
        Action::Delete { group, yes } => {
            require_empty(&group, &client.group(&group).await?)?;
            confirm(yes, &format!("delete group {group} and its offsets"))?;
            client.delete_group(&group).await?;
            style.done(json!({ "deleted": group }), &format!("Deleted group {group}."))
        }
    })
}

fn require_empty(id: &str, group: &Group) -> Outcome {
    match group.members.len() {
        0 => Ok(()),
        count => {
            Err(format!("group {id:?} has {}; stop its consumers first", counted(count, "member"))
                .into())
        }
    }
}

async fn describe(client: &Client, id: &str, style: Style) -> Outcome {
    let (group, committed) = tokio::try_join!(client.group(id), client.committed(id))?;
    let owners = BTreeMap::from_iter(
        group.members.iter().flat_map(|it| it.partitions.iter().map(move |place| (place, it))),
    );
    let places = BTreeSet::from_iter(committed.keys().chain(owners.keys().copied()).cloned());
    let watermarks = in_part(client.watermarks_for(places.clone()).await?)?;
    let lag = |place| Some(watermarks.get(place)?.saturating_sub(*committed.get(place)?).max(0));
    let total = committed.keys().try_fold(0i64, |sum, place| Some(sum.saturating_add(lag(place)?)));
    let total = total.filter(|_| !committed.is_empty());
    let rows = places.iter().map(|place| {
        json!([
            place.0,
            place.1,
            committed.get(place),
            watermarks.get(place),
            lag(place),
            owners.get(place).map(|it| &it.id)
        ])
    });
    let offsets =
        Table::new(&["topic", "partition", "committed", "high_watermark", "lag", "member"], rows);
    let rows =
        group.members.iter().map(|it| json!([it.id, it.client_id, it.host, it.partitions.len()]));
    let members = Table::new(&["member", "client_id", "host", "partitions"], rows);
    let Group { state, protocol, coordinator, .. } = &group;
    let json = || {
        json!({
            "group": id, "state": state, "protocol": protocol, "coordinator": coordinator, "lag": total,
            "members": members.json(), "offsets": offsets.json(),
        })
    };
    let text = || {
        let total = total.map_or("unknown".into(), |it| it.to_string());
        let heading = shown(format!(
            "Group {id} is {state}: {protocol} protocol, coordinator {coordinator}, lag {total}"
        ));
        let members = if members.is_empty() { String::new() } else { members.text() + "\n" };
        format!("{heading}\n\n{members}{}", offsets.text())
    };
    style.either(json, text)
}

async fn reset(
    client: &Client,
    Reset { group, to, topic, partition, dry_run, yes }: Reset,
    style: Style,
) -> Outcome {
    match client.group(&group).await {
        Ok(found) => require_empty(&group, &found)?,
        // A group may be given its start before it first runs.
        Err(error) if error.code() == Some(ErrorCode::GROUP_ID_NOT_FOUND) && topic.is_some() => {}
        Err(error) => return Err(error.into()),
    }
    let old = client.committed(&group).await?;
    let places = match topic {
        Some(name) => chosen_partitions(&client.topic(&name).await?, &partition)?,
        None if old.is_empty() => {
            return Err(format!("group {group:?} has no offsets; name a --topic").into());
        }
        None => old.keys().cloned().collect(),
    };
    let locate = |position| client.locate(&places, position, false);
    let (mut new, starts, ends) =
        tokio::try_join!(locate(to), locate(Position::Start), locate(Position::End))?;
    // As Kafka's tool does.
    for ((offset, &start), &end) in new.values_mut().zip(starts.values()).zip(ends.values()) {
        *offset = (*offset).min(end).max(start);
    }
    let rows = new.iter().map(|(place, offset)| json!([place.0, place.1, old.get(place), offset]));
    let table = Table::new(&["topic", "partition", "old", "new"], rows);
    if !style.json {
        write(table.text().as_bytes()).map_err(|why| format!("nothing was changed: {why}"))?;
    }
    if !dry_run {
        confirm(yes, &format!("move the offsets of group {group}"))?;
        client.commit(&group, None, &new).await?;
    }
    let words = if dry_run {
        "Nothing was changed.".into()
    } else {
        format!("Moved {}.", counted(new.len(), "offset"))
    };
    style.done(json!({ "group": group, "changed": !dry_run, "offsets": table.json() }), &words)
}
