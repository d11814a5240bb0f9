//! The records of the metadata log.

use std::collections::BTreeSet;
use std::sync::Arc;

use protocol::features::FIRST_METADATA_VERSION;
use protocol::messages::Acl;
use protocol::scram::{Credential, Scram};
use protocol::{BrokerId, PartitionId, TopicId};

use crate::security::{Entity, Quota};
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
    RemoveBroker(BrokerId),
    Feature { name: String, level: i16, epoch: i64 },
    // Written only under `group.version`, which every node must support.
    GroupSetting { group: String, key: String, value: Option<String> },
    // Likewise under `tidemark.security.version`.
    Acl { acl: Box<Acl>, is_present: bool },
    User { name: String, scram: Scram, credential: Option<Arc<Credential>> },
    Quota { entity: Entity, quota: Quota, value: Option<f64> },
}

impl Record {
    /// The `metadata.version` from which every node can read it. A controller writes no record
    /// before the cluster has that level, which is what lets old and new nodes run side by side.
    pub fn first_metadata_version(&self) -> i16 {
        match self {
            // These found a cluster, and so come before any level.
            Self::Cluster(_) | Self::Feature { .. } => 0,
            Self::Broker(_)
            | Self::RemoveBroker(_)
            | Self::Topic { .. }
            | Self::RemoveTopic(_)
            | Self::Partition { .. }
            | Self::Setting { .. }
            | Self::GroupSetting { .. }
            | Self::Acl { .. }
            | Self::User { .. }
            | Self::Quota { .. }
            | Self::NextProducerId(_) => FIRST_METADATA_VERSION,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Cluster,
    Broker(BrokerId),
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
    /// Any may have been affected, and the lists below are incomplete.
    pub everything: bool,
    /// Removed, or with new settings.
    pub topics: BTreeSet<TopicId>,
    pub partitions: BTreeSet<PartitionId>,
}

impl Changes {
    pub fn note(&mut self, record: &Record) {
        match record {
            Record::Broker(_)
            | Record::RemoveBroker(_)
            | Record::Setting { scope: Scope::Cluster | Scope::Broker(_), .. } => {
                self.everything = true
            }
            Record::RemoveTopic(id) | Record::Setting { scope: Scope::Topic(id), .. } => {
                self.topics.insert(*id);
            }
            Record::Partition { .. } if self.everything => {}
            Record::Partition { id, .. } => drop(self.partitions.insert(*id)),
            Record::Cluster(_)
            | Record::Topic { .. }
            | Record::GroupSetting { .. }
            | Record::Acl { .. }
            | Record::User { .. }
            | Record::Quota { .. }
            | Record::NextProducerId(_)
            | Record::Feature { .. } => {}
        }
    }
}
