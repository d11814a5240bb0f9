//! One transactional id: who holds it, and how far its transaction has come.

use std::collections::{BTreeMap, BTreeSet};

use protocol::ErrorCode;
use protocol::messages::TopicPartitions;

use super::{Ending, Producer};
use crate::{Name, Step};

/// No producer is given it, so there is always an epoch left with which to fence one.
pub const SPENT_EPOCH: i16 = i16::MAX;

/// The numbers are Kafka's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Empty = 0,
    Ongoing = 1,
    PrepareCommit = 2,
    PrepareAbort = 3,
    CompleteCommit = 4,
    CompleteAbort = 5,
}

impl Status {
    pub const ALL: [Self; 6] = [
        Self::Empty,
        Self::Ongoing,
        Self::PrepareCommit,
        Self::PrepareAbort,
        Self::CompleteCommit,
        Self::CompleteAbort,
    ];

    pub fn name(self) -> String {
        format!("{self:?}")
    }

    pub fn is_ending(self) -> bool {
        matches!(self, Self::PrepareCommit | Self::PrepareAbort)
    }

    pub fn is_idle(self) -> bool {
        self != Self::Ongoing && !self.is_ending()
    }

    /// Whether the last transaction commits, if that is decided.
    pub fn outcome(self) -> Option<bool> {
        match self {
            Self::Empty | Self::Ongoing => None,
            decided => Some(matches!(decided, Self::PrepareCommit | Self::CompleteCommit)),
        }
    }
}

#[derive(Clone)]
pub struct Transaction {
    pub id: Name,
    /// Markers are written in its name.
    pub producer: Producer,
    /// Takes over, in epoch 0, once the markers are written.
    pub next_id: Option<i64>,
    /// What the same instance was called before the last change, of which it may not have heard.
    pub former: Option<Producer>,
    /// The id whose epochs ran out last.
    pub spent_id: Option<i64>,
    pub timeout_ms: i32,
    pub status: Status,
    pub partitions: BTreeMap<Name, BTreeSet<i32>>,
    pub start_ms: i64,
    pub update_ms: i64,
    pub decided_ms: i64,
    /// The last EndTxn raised the epoch.
    pub is_version_two: bool,
}

impl Transaction {
    pub fn new(id: &str, producer_id: i64) -> Self {
        Self {
            id: id.into(),
            producer: Producer { id: producer_id, epoch: 0 },
            next_id: None,
            former: None,
            spent_id: None,
            timeout_ms: 0,
            status: Status::Empty,
            partitions: BTreeMap::new(),
            start_ms: -1,
            update_ms: -1,
            decided_ms: 0,
            is_version_two: false,
        }
    }

    /// What the next transaction's requests must name.
    pub fn holder(&self) -> Producer {
        self.next_id.map_or(self.producer, |id| Producer { id, epoch: 0 })
    }

    pub fn check_holder(&self, claimed: Producer) -> Result<(), ErrorCode> {
        if claimed == self.holder() && claimed.epoch < SPENT_EPOCH {
            Ok(())
        } else if claimed.id == self.holder().id || Some(claimed.id) == self.spent_id {
            Err(ErrorCode::PRODUCER_FENCED)
        } else {
            Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING)
        }
    }

    /// With `may_resume`, the instance that holds the id can ask for the new epoch.
    pub fn raise_epoch(&mut self, may_resume: bool) {
        self.former = may_resume.then_some(self.producer);
        self.producer.epoch = self.producer.epoch.saturating_add(1);
    }

    /// Whether the holder would be left without an epoch after so many more.
    pub fn needs_id(&self, raises: i16) -> bool {
        self.holder().epoch >= SPENT_EPOCH - raises
    }

    pub fn renew_id(&mut self, id: i64) {
        self.spent_id = Some(self.producer.id);
        match self.status.is_ending() {
            true => self.next_id = Some(id),
            false => self.producer = Producer { id, epoch: 0 },
        }
    }

    pub fn contains(&self, topic: &str, index: i32) -> bool {
        self.status == Status::Ongoing
            && self.partitions.get(topic).is_some_and(|indexes| indexes.contains(&index))
    }

    pub fn topics(&self) -> Vec<TopicPartitions> {
        let topics = self.partitions.iter().map(|(name, indexes)| TopicPartitions {
            name: name.to_string(),
            partitions: indexes.iter().copied().collect(),
        });
        topics.collect()
    }

    pub fn decide(&mut self, is_commit: bool, step: &mut Step<'_>) {
        self.decide_with(is_commit, None, step);
    }

    /// `next_id` is for a producer whose epochs have run out.
    pub fn decide_with(&mut self, is_commit: bool, next_id: Option<i64>, step: &mut Step<'_>) {
        self.status = if is_commit { Status::PrepareCommit } else { Status::PrepareAbort };
        self.decided_ms = step.wall_ms.max(self.decided_ms.saturating_add(1));
        next_id.into_iter().for_each(|id| self.renew_id(id));
        self.store(step);
        step.out.endings.extend(self.ending());
    }

    pub fn ending(&self) -> Option<Ending> {
        self.status.is_ending().then(|| Ending {
            transactional_id: self.id.clone(),
            producer: self.producer,
            is_commit: self.status == Status::PrepareCommit,
            decided_ms: self.decided_ms,
            topics: self.topics(),
        })
    }

    pub fn complete(&mut self, step: &mut Step<'_>) {
        self.status = match self.status {
            Status::PrepareCommit => Status::CompleteCommit,
            Status::PrepareAbort => Status::CompleteAbort,
            _ => return,
        };
        (self.producer, self.next_id) = (self.holder(), None);
        self.partitions.clear();
        self.store(step);
    }

    pub fn store(&mut self, step: &mut Step<'_>) {
        self.update_ms = step.wall_ms;
        step.out.journal.put_transaction(&self.id, &self.encode());
    }
}
