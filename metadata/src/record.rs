//! The records of the metadata log.

use std::collections::BTreeSet;
use std::sync::Arc;

use protocol::{PartitionId, TopicId};

use crate::{Broker, Cluster, Partition};

/// Each sets one thing to a whole new state.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    Cluster(Cluster),
    Broker(Arc<Broker>),
    Topic { id: TopicId, name: Arc<str> },
    RemoveTopic(TopicId),
    Partition { id: PartitionId, state: Arc<Partition> },
    Setting { scope: Scope, key: String, value: Option<String> },
    NextProducerId(i64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Cluster,
    Topic(TopicId),
}

/// Records that take effect together: one entry of the Raft log.
#[derive(Clone, Debug, PartialEq)]
pub struct RecordBatch {
    /// The offset of the image that they were decided on. On any other they are void.
    pub base_offset: u64,
    /// Lets the author tell its batch from another on the same base.
    pub nonce: u64,
    pub records: Vec<Record>,
}

/// Which partitions a run of records may have affected, so that work follows what changed.
#[derive(Debug, Default)]
pub struct Changes {
    pub everything: bool,
    /// Removed, or with new settings.
    pub topics: BTreeSet<TopicId>,
    pub partitions: BTreeSet<PartitionId>,
}

impl Changes {
    pub fn note(&mut self, record: &Record) {
        match record {
            Record::Broker(_) | Record::Setting { scope: Scope::Cluster, .. } => {
                self.everything = true
            }
            Record::RemoveTopic(id) | Record::Setting { scope: Scope::Topic(id), .. } => {
                self.topics.insert(*id);
            }
            Record::Partition { id, .. } => drop(self.partitions.insert(*id)),
            Record::Cluster(_) | Record::Topic { .. } | Record::NextProducerId(_) => {}
        }
    }
}
