use std::sync::OnceLock;

use protocol::node::{Hello, WIRE_LEVEL};
use protocol::{BrokerId, Uuid};

/// Who this process is, as it tells other nodes.
#[derive(Debug)]
pub struct Identity {
    pub node_id: BrokerId,
    pub incarnation: Uuid,
    /// Unset until a node that started with an empty directory has learned it and stored it.
    pub cluster_id: OnceLock<String>,
}

impl Identity {
    pub fn new(node_id: BrokerId, incarnation: Uuid, cluster_id: Option<String>) -> Self {
        Self {
            node_id,
            incarnation,
            cluster_id: cluster_id.map(OnceLock::from).unwrap_or_default(),
        }
    }

    pub(crate) fn hello(&self) -> Hello {
        Hello {
            wire_level: WIRE_LEVEL,
            cluster_id: self.cluster_id.get().cloned(),
            node_id: self.node_id,
            incarnation: self.incarnation,
            features: protocol::features::supported(),
        }
    }

    /// The line with which a node stops when the quorum has another cluster id.
    pub fn wrong_cluster(&self, quorums: &str) -> String {
        let ours = self.cluster_id.get().map_or("", String::as_str);
        format!(
            "this node's data belongs to cluster {ours}, but the quorum's cluster id is {quorums}: \
             correct controller.quorum.voters, or start from an empty data directory with the quorum's id"
        )
    }

    /// Whether both cluster ids are known, and differ.
    pub fn is_foreign(&self, cluster_id: Option<&str>) -> bool {
        self.cluster_id.get().zip(cluster_id).is_some_and(|(ours, theirs)| ours != theirs)
    }
}
