//! Carrying out reassignments, under Kafka's replication throttles.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use protocol::messages::*;
use protocol::{BrokerId, ErrorCode};

use crate::layout::numbers;
use crate::plan::Assignment;
use crate::{Client, Edit, Error, Place, Scope, by_topic, check};

const RATE_KEYS: [&str; 2] =
    ["leader.replication.throttled.rate", "follower.replication.throttled.rate"];
const REPLICA_KEYS: [&str; 2] =
    ["leader.replication.throttled.replicas", "follower.replication.throttled.replicas"];
const PARTITIONS_PER_REQUEST: usize = 1000;
/// Beyond this, a topic's list of throttled replicas names all of them.
const MAX_LIST_BYTES: usize = 30_000;
const BROKERS_OWN_SOURCE: i8 = 2;

/// The bytes of each replica, by partition and broker.
pub type Sizes = BTreeMap<Place, BTreeMap<i32, u64>>;

fn edits(keys: [&str; 2], values: [Option<String>; 2]) -> Vec<Edit> {
    keys.map(str::to_owned).into_iter().zip(values).collect()
}

fn check_outcomes(topics: &[TopicOutcomes], harmless: &[ErrorCode]) -> Result<(), Error> {
    for topic in topics {
        for it in topic.partitions.iter().filter(|it| !harmless.contains(&it.error)) {
            check(
                || format!("partition {}-{}", topic.name, it.index),
                it.error,
                it.error_message.as_deref(),
            )?;
        }
    }
    Ok(())
}

impl Client {
    /// The partitions that are moving: the replicas that each had, and those that it is to have.
    pub async fn moving(&self) -> Result<BTreeMap<Place, [Vec<i32>; 2]>, Error> {
        let request = ListReassignmentsRequest { timeout_ms: self.timeout_ms(), topics: None };
        let ask = || async {
            let reply = self.ask(&request).await?;
            check(|| "the moves under way".into(), reply.error, reply.error_message.as_deref())
                .map(|()| reply)
        };
        let mut all = BTreeMap::new();
        for topic in self.persist(ask).await?.topics {
            for it in topic.partitions {
                let without = |these: &Vec<BrokerId>| {
                    numbers(&Vec::from_iter(
                        it.replicas.iter().copied().filter(|id| !these.contains(id)),
                    ))
                };
                all.insert(
                    (topic.name.clone(), it.index),
                    [without(&it.adding), without(&it.removing)],
                );
            }
        }
        Ok(all)
    }

    /// From the brokers that answer.
    pub async fn sizes(&self) -> Result<Sizes, Error> {
        let ask =
            |id| async move { (id, self.ask_broker(id, &DescribeLogDirsRequest::default()).await) };
        let mut sizes = Sizes::new();
        for (id, reply) in join_all(self.live_brokers().await?.into_iter().map(ask)).await {
            for topic in reply.into_iter().flat_map(|it| it.dirs).flat_map(|it| it.topics) {
                for it in topic.partitions {
                    sizes
                        .entry((topic.name.clone(), it.index))
                        .or_default()
                        .insert(id, it.size_bytes.max(0) as u64);
                }
            }
        }
        Ok(sizes)
    }

    /// Holds each broker to the rate for sending, and for receiving, the new replicas of `moves`.
    pub async fn throttle(
        &self,
        moves: &BTreeMap<Place, [Vec<i32>; 2]>,
        bytes_per_second: u64,
    ) -> Result<(), Error> {
        let copying = moves.iter().filter(|(_, [old, new])| new.iter().any(|id| !old.contains(id)));
        let topics =
            Vec::from_iter(by_topic(copying.map(|(place, sets)| (place, (place.1, sets)))));
        if topics.is_empty() {
            return Ok(());
        }
        for id in self.live_brokers().await? {
            self.edit(
                &Scope::Broker(id),
                &edits(RATE_KEYS, [(); 2].map(|()| Some(bytes_per_second.to_string()))),
            )
            .await?;
        }
        for (topic, partitions) in topics {
            let (mut senders, mut receivers) = (Vec::new(), Vec::new());
            for (index, [old, new]) in partitions {
                senders.extend(old.iter().map(|id| format!("{index}:{id}")));
                receivers.extend(
                    new.iter().filter(|id| !old.contains(id)).map(|id| format!("{index}:{id}")),
                );
            }
            let lists = [senders, receivers].map(|it| {
                Some(it.join(",")).filter(|it| it.len() <= MAX_LIST_BYTES).or(Some("*".into()))
            });
            match self.edit(&Scope::Topic(topic), &edits(REPLICA_KEYS, lists)).await {
                Err(Error::NoTopic(_)) => {}
                edited => edited?,
            }
        }
        Ok(())
    }

    /// The topics and the live brokers that have a replication throttle of their own.
    pub async fn throttled(&self) -> Result<Vec<Scope>, Error> {
        let lists = self.topic_values(&self.topics(None).await?, &REPLICA_KEYS).await?;
        let topics = lists.into_iter().filter(|(_, values)| values.iter().any(|it| !it.is_empty()));
        let mut scopes = Vec::from_iter(topics.map(|(name, _)| Scope::Topic(name)));
        for scope in self.live_brokers().await?.into_iter().map(Scope::Broker) {
            let is_rate = |it: &DescribedConfig| {
                it.source == BROKERS_OWN_SOURCE && RATE_KEYS.contains(&&*it.name)
            };
            if self.settings(&scope).await?.iter().any(is_rate) {
                scopes.push(scope);
            }
        }
        Ok(scopes)
    }

    pub async fn unthrottle(&self, scopes: &[Scope]) -> Result<(), Error> {
        for scope in scopes {
            let keys = if matches!(scope, Scope::Topic(_)) { REPLICA_KEYS } else { RATE_KEYS };
            match self.edit(scope, &edits(keys, [None, None])).await {
                Err(Error::NoTopic(_)) => {}
                edited => edited?,
            }
        }
        Ok(())
    }

    /// Sending it twice does no harm.
    pub async fn reassign(&self, plan: &Assignment) -> Result<(), Error> {
        for part in Vec::from_iter(plan).chunks(PARTITIONS_PER_REQUEST) {
            let each = part.iter().map(|&(place, ids)| {
                (
                    place,
                    ReassignPartition {
                        index: place.1,
                        replicas: Some(ids.iter().copied().map(BrokerId).collect()),
                    },
                )
            });
            let topics =
                by_topic(each).map(|(name, partitions)| ReassignTopic { name, partitions });
            let request = ReassignRequest {
                timeout_ms: self.timeout_ms(),
                topics: topics.collect(),
                ..Default::default()
            };
            let attempt = || async {
                let reply = self.ask(&request).await?;
                check(|| "the moves".into(), reply.error, reply.error_message.as_deref())?;
                // Its topic has been deleted meanwhile.
                check_outcomes(&reply.topics, &[ErrorCode::UNKNOWN_TOPIC_OR_PARTITION])
            };
            self.persist(attempt).await?;
        }
        Ok(())
    }

    /// Has each partition led by its first replica, where that is in sync.
    pub async fn elect_preferred(&self, places: &BTreeSet<Place>) -> Result<(), Error> {
        const HARMLESS: [ErrorCode; 3] = [
            ErrorCode::ELECTION_NOT_NEEDED,
            ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE,
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        ];
        for part in Vec::from_iter(places).chunks(PARTITIONS_PER_REQUEST) {
            let topics = by_topic(part.iter().map(|&place| (place, place.1)))
                .map(|(name, partitions)| TopicPartitions { name, partitions });
            let request = ElectLeadersRequest {
                election_type: PREFERRED_ELECTION,
                topics: Some(topics.collect()),
                timeout_ms: self.timeout_ms(),
            };
            let attempt = || async {
                let reply = self.ask(&request).await?;
                check(|| "the elections".into(), reply.error, None)?;
                check_outcomes(&reply.topics, &HARMLESS)
            };
            self.persist(attempt).await?;
        }
        Ok(())
    }
}
