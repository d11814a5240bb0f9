//! What the page reads, as JSON. A part that cannot be had is null, and the rest is still shown.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::slice;
use std::sync::Arc;
use std::time::Duration;

use client::{Client, Error, Limits, Message, Place, Reader, Topic};
use futures_util::future::join_all;
use serde_json::{Value, json};
use tokio::time::timeout;

use super::{Console, Query};
use crate::text::shown;

const MAX_ELECTIONS: usize = 50;
/// Of each controller. Some may be of topics that the user is not shown.
const ASKED_ELECTIONS: i32 = 200;
const MAX_GROUPS: usize = 200;
const PAGE_PARTITIONS: usize = 24;
const PAGE_RECORDS: usize = 25;
const MAX_FIELD_BYTES: usize = 4 << 10;
const MAX_HEADERS: usize = 20;
const READ_PATIENCE: Duration = Duration::from_secs(3);

fn text<'a>(query: &'a Query, name: &str) -> Result<&'a str, Error> {
    let value = query.get(name).filter(|it| protocol::check_topic_name(it).is_ok());
    value.map(String::as_str).ok_or_else(|| Error::Other(format!("give a topic's name as {name}")))
}

fn number<T: std::str::FromStr>(query: &Query, name: &str) -> Result<Option<T>, Error> {
    let parsed = query.get(name).filter(|it| !it.is_empty()).map(|it| it.parse()).transpose();
    parsed.map_err(|_| Error::Other(format!("{name} must be a whole number")))
}

impl Console {
    pub(super) async fn cluster(&self, client: &Client) -> Result<Value, Error> {
        let (brokers, topics, quorum, elections) = tokio::join!(
            client.brokers(),
            client.topics(None),
            client.quorum(),
            self.broker.recent_elections(ASKED_ELECTIONS)
        );
        let ((cluster_id, brokers), topics) = (brokers?, topics?);
        let mut counts = BTreeMap::<i32, (usize, usize)>::new();
        for partition in topics.iter().flat_map(|it| &it.partitions) {
            partition.replicas.iter().for_each(|&id| counts.entry(id).or_default().0 += 1);
            partition.leader.iter().for_each(|&id| counts.entry(id).or_default().1 += 1);
        }
        let brokers = brokers.iter().map(|it| {
            let (replicas, leaders) = counts.get(&it.id).copied().unwrap_or_default();
            let (address, rack) = (shown(it.address.to_string()), it.rack.as_ref().map(shown));
            json!({ "id": it.id, "address": address, "rack": rack, "fenced": it.is_fenced, "replicas": replicas, "leaders": leaders })
        });
        let visible = BTreeSet::from_iter(topics.iter().map(|it| &it.name));
        let elections = elections.iter().filter(|it| visible.contains(&it.topic)).take(MAX_ELECTIONS).map(|it| {
            json!({
                "time_ms": it.time_ms, "topic": it.topic, "partitions": it.partitions, "previous": it.previous.0,
                "leader": it.leader.0, "epoch": it.leader_epoch.0, "kind": it.kind, "cause": shown(&it.cause),
            })
        });
        let traffic = self.server.traffic();
        let bytes_in = traffic.get("Produce").map_or(0, |it| it.request_bytes);
        let bytes_out = traffic.get("Fetch").map_or(0, |it| it.reply_bytes);
        let quorum = match quorum {
            Ok(it) => {
                let voters = it
                    .voters
                    .iter()
                    .map(|it| json!({ "id": it.id, "lag": it.lag, "behind_ms": it.behind_ms }));
                json!({ "leader": it.leader, "term": it.term, "voters": Value::from_iter(voters) })
            }
            Err(error) if error.is_passing() => json!({ "error": "No active controller answers." }),
            Err(error) => json!({ "error": shown(error.to_string()) }),
        };
        Ok(json!({
            "cluster_id": shown(cluster_id), "node": self.node_id.0, "brokers": Value::from_iter(brokers), "quorum": quorum,
            "topics": Value::from_iter(topics.iter().map(summary)), "elections": Value::from_iter(elections),
            "bytes_in": bytes_in, "bytes_out": bytes_out,
        }))
    }
}

fn summary(topic: &Topic) -> Value {
    let partitions = || topic.partitions.iter();
    json!({
        "name": topic.name, "internal": topic.is_internal, "partitions": topic.partitions.len(),
        "offline": partitions().filter(|it| it.leader.is_none()).count(),
        "under_replicated": partitions().filter(|it| it.isr.len() < it.replicas.len()).count(),
    })
}

/// A page of its partitions, with each replica's log end.
pub async fn topic(client: &Client, query: &Query) -> Result<Value, Error> {
    let first: usize = number(query, "first")?.unwrap_or(0);
    let mut topic = client.topic(text(query, "name")?).await?;
    client.add_elr(&mut topic).await?;
    let page = Topic {
        partitions: topic.partitions.iter().skip(first).take(PAGE_PARTITIONS).cloned().collect(),
        ..topic.clone()
    };
    let mut held = BTreeMap::<i32, Vec<Place>>::new();
    for (place, partition) in page.places() {
        let online = partition.replicas.iter().filter(|id| !partition.offline.contains(id));
        online.for_each(|&id| held.entry(id).or_default().push(place.clone()));
    }
    // Before the ends, so that no replica in sync is shown below its watermark.
    let (starts, watermarks) = tokio::join!(
        client.log_starts(slice::from_ref(&page)),
        client.watermarks(slice::from_ref(&topic))
    );
    let asked = held
        .into_iter()
        .map(|(id, places)| async move { (id, client.log_ends(id, &places).await.found) });
    let ends = BTreeMap::from_iter(join_all(asked).await);
    let partitions = page.places().map(|(place, it)| {
        let replicas = it.replicas.iter().map(|id| {
            let end = ends.get(id).and_then(|ends| ends.get(&place));
            json!({ "id": id, "end": end, "isr": it.isr.contains(id), "elr": it.elr.contains(id) })
        });
        json!({
            "index": it.index, "leader": it.leader, "epoch": it.leader_epoch, "start": starts.found.get(&place),
            "watermark": watermarks.found.get(&place), "replicas": Value::from_iter(replicas),
        })
    });
    let written = watermarks
        .error
        .is_none()
        .then(|| watermarks.found.values().fold(0, |sum: i64, &it| sum.saturating_add(it)));
    Ok(json!({
        "name": topic.name, "count": topic.partitions.len(), "page": PAGE_PARTITIONS, "written": written,
        "partitions": Value::from_iter(partitions),
    }))
}

/// Those that lag the most.
pub async fn groups(client: &Client) -> Result<Value, Error> {
    let mut groups = client.groups().await?;
    groups.found.sort_by_key(|it| Reverse(it.lag));
    let each = groups.found.iter().take(MAX_GROUPS).map(|it| {
        json!({ "id": field(it.id.as_bytes()), "state": it.state, "protocol": it.protocol, "lag": it.lag })
    });
    Ok(
        json!({ "count": groups.found.len(), "groups": Value::from_iter(each), "complete": groups.error.is_none() }),
    )
}

/// A page of committed records from `offset` on, or else the last. They are null if the log still ends at `known_end`.
pub async fn records(client: &Arc<Client>, query: &Query) -> Result<Value, Error> {
    use client::Position::{End, Start};

    let (topic, index) =
        (client.topic(text(query, "topic")?).await?, number(query, "partition")?.unwrap_or(0));
    if !topic.partitions.iter().any(|it| it.index == index) {
        return Err(Error::Other(format!("{} has no partition {index}", topic.name)));
    }
    let place = (topic.name.clone(), index);
    let places = BTreeSet::from([place.clone()]);
    let (starts, ends) =
        tokio::join!(client.locate(&places, Start, true), client.locate(&places, End, true));
    let [start, end] = [starts?, ends?].map(|it| it.get(&place).copied().unwrap_or(0));
    let from = number(query, "offset")?.unwrap_or(end - PAGE_RECORDS as i64).min(end).max(start);
    let mut view =
        json!({ "start": start, "end": end, "from": from, "page": PAGE_RECORDS, "records": null });
    if number(query, "known_end")? == Some(end) {
        return Ok(view);
    }
    let mut reader = Reader::new(client.clone(), &topic.name, true, [(place, from)].into());
    reader.limits =
        Limits { records: PAGE_RECORDS, headers: MAX_HEADERS, field_bytes: MAX_FIELD_BYTES + 1 };
    let mut messages = Vec::new();
    let read = async {
        while messages.len() < PAGE_RECORDS && reader.positions.values().any(|&at| at < end) {
            messages.extend(reader.poll().await?.into_iter().take(PAGE_RECORDS - messages.len()));
        }
        Ok::<_, Error>(())
    };
    timeout(READ_PATIENCE, read).await.unwrap_or(Ok(()))?;
    view["records"] = messages.iter().map(record).collect();
    Ok(view)
}

fn record(message: &Message) -> Value {
    let headers =
        message.headers.iter().map(|(key, value)| json!([field(key), value.as_deref().map(field)]));
    json!({
        "offset": message.offset, "time_ms": message.timestamp_ms, "key": message.key.as_deref().map(field),
        "value": message.value.as_deref().map(field), "headers": Value::from_iter(headers),
    })
}

fn field(bytes: &[u8]) -> String {
    match bytes.split_at_checked(MAX_FIELD_BYTES) {
        Some((first, [_, ..])) => format!("{}…", shown(first)),
        _ => shown(bytes),
    }
}
