//! Where partitions start and end, and which offset a time falls on.

use std::collections::{BTreeMap, BTreeSet};

use futures_util::future::join_all;
use protocol::messages::*;
use protocol::{BrokerId, ErrorCode};

use crate::{Client, Error, Place, Topic, by_topic, check};

const LATEST: i64 = -1;
const EARLIEST: i64 = -2;

pub type Offsets = BTreeMap<Place, i64>;

/// From several brokers, of which some may have failed.
#[derive(Default)]
pub struct Gathered<T> {
    pub found: T,
    /// One of the failures, and if there is one that will not pass, that.
    pub error: Option<Error>,
}

impl<T> Gathered<T> {
    pub(crate) fn note(&mut self, error: Error) {
        if self.error.as_ref().is_none_or(Error::is_passing) {
            self.error = Some(error);
        }
    }

    pub fn whole(self) -> Result<T, Error> {
        self.error.map_or(Ok(self.found), Err)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Position {
    Start,
    End,
    At(i64),
    BeforeEnd(i64),
    /// Of the first record at or after so many milliseconds since 1970, or else the end.
    Time(i64),
}

impl Client {
    /// One try at each partition's leader.
    pub async fn log_starts(&self, topics: &[Topic]) -> Gathered<Offsets> {
        self.at_leaders(topics, EARLIEST, false).await
    }

    pub async fn watermarks(&self, topics: &[Topic]) -> Gathered<Offsets> {
        self.at_leaders(topics, LATEST, false).await
    }

    /// The ends of one broker's own logs, whether it leads them or not.
    pub async fn log_ends(&self, broker: i32, places: &[Place]) -> Gathered<Offsets> {
        self.list(broker, places, LATEST, DEBUGGING_REPLICA, false).await
    }

    /// It waits out fail-overs. With `committed`, a partition ends where open transactions begin.
    pub async fn locate(
        &self,
        places: &BTreeSet<Place>,
        position: Position,
        committed: bool,
    ) -> Result<Offsets, Error> {
        let at = |timestamp| self.persist(move || self.look_up(places, timestamp, committed));
        let mut offsets = match position {
            Position::Start => return at(EARLIEST).await,
            Position::End => return at(LATEST).await,
            Position::At(offset) => {
                return Ok(places.iter().map(|it| (it.clone(), offset)).collect());
            }
            Position::BeforeEnd(_) | Position::Time(_) => at(LATEST).await?,
        };
        let others =
            at(if let Position::Time(ms) = position { ms.max(0) } else { EARLIEST }).await?;
        for (place, end) in &mut offsets {
            let other = others.get(place).copied().filter(|&it| it >= 0);
            *end = match position {
                Position::BeforeEnd(count) => end.saturating_sub(count).max(other.unwrap_or(0)),
                _ => other.unwrap_or(*end),
            };
        }
        Ok(offsets)
    }

    async fn look_up(
        &self,
        places: &BTreeSet<Place>,
        timestamp: i64,
        committed: bool,
    ) -> Result<Offsets, Error> {
        let names = Vec::from_iter(BTreeSet::from_iter(places.iter().map(|(topic, _)| &**topic)));
        let mut topics = self.topics(Some(&names)).await?;
        for Topic { name, partitions, .. } in &mut topics {
            partitions.retain(|it| places.contains(&(name.clone(), it.index)));
        }
        let found = self.at_leaders(&topics, timestamp, committed).await.whole()?;
        match places.iter().find(|it| !found.contains_key(it)) {
            Some(place) => {
                check_partition(place, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION).map(|()| found)
            }
            None => Ok(found),
        }
    }

    async fn at_leaders(
        &self,
        topics: &[Topic],
        timestamp: i64,
        committed: bool,
    ) -> Gathered<Offsets> {
        let (mut all, mut by_leader) =
            (Gathered::<Offsets>::default(), BTreeMap::<_, Vec<_>>::new());
        for (place, partition) in topics.iter().flat_map(Topic::places) {
            match partition.leader {
                Some(leader) => by_leader.entry(leader).or_default().push(place),
                None => check_partition(&place, ErrorCode::LEADER_NOT_AVAILABLE)
                    .unwrap_or_else(|error| all.note(error)),
            }
        }
        let asked = by_leader.iter().map(|(&leader, places)| {
            self.list(leader, places, timestamp, BrokerId::NONE, committed)
        });
        for Gathered { found, error } in join_all(Vec::from_iter(asked)).await {
            all.found.extend(found);
            error.into_iter().for_each(|error| all.note(error));
        }
        all
    }

    async fn list(
        &self,
        broker: i32,
        places: &[Place],
        timestamp: i64,
        replica_id: BrokerId,
        committed: bool,
    ) -> Gathered<Offsets> {
        let wanted = places
            .iter()
            .map(|it| (it, ListOffsetsPartition { index: it.1, timestamp, ..Default::default() }));
        let request = ListOffsetsRequest {
            replica_id,
            isolation_level: committed.into(),
            topics: by_topic(wanted)
                .map(|(name, partitions)| ListOffsetsTopic { name, partitions })
                .collect(),
            timeout_ms: self.timeout_ms(),
        };
        let mut all = Gathered::<Offsets>::default();
        let reply = self.ask_broker(broker, &request).await.map_err(|error| all.note(error));
        for topic in reply.into_iter().flat_map(|reply| reply.topics) {
            for it in topic.partitions {
                let place = (topic.name.clone(), it.index);
                match check_partition(&place, it.error) {
                    Ok(()) => _ = all.found.insert(place, it.offset.0),
                    Err(error) => all.note(error),
                }
            }
        }
        all
    }
}

pub(crate) fn check_partition((topic, index): &Place, code: ErrorCode) -> Result<(), Error> {
    check(|| format!("partition {topic}-{index}"), code, None)
}
