use std::fmt;
use std::sync::OnceLock;
use std::time::Duration;

use protocol::node::{AdvertisedListener, Hello, WIRE_LEVEL};
use protocol::{BrokerId, Uuid};
use tracing::warn;

use crate::Passages;
use crate::complaints::Complaints;

/// Beyond these, lines are only counted, so that a client cannot fill the disk.
const AUDIT_LINE_INTERVAL: Duration = Duration::from_millis(10);
const AUDIT_BURST_LINES: u32 = 1000;

/// Who this process is, as it tells other nodes.
pub struct Identity {
    pub node_id: BrokerId,
    pub incarnation: Uuid,
    /// Unset until a node that started with an empty directory has learned it and stored it.
    pub cluster_id: OnceLock<String>,
    pub(crate) passages: Passages,
    audit_lines: Complaints,
}

impl fmt::Debug for Identity {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.hello().fmt(out)
    }
}

impl Identity {
    pub fn new(node_id: BrokerId, incarnation: Uuid, cluster_id: Option<String>) -> Self {
        Self {
            node_id,
            incarnation,
            cluster_id: cluster_id.map(OnceLock::from).unwrap_or_default(),
            passages: Passages::default(),
            audit_lines: Complaints::every(AUDIT_LINE_INTERVAL, AUDIT_BURST_LINES),
        }
    }

    pub fn with_passages(self, passages: Passages) -> Self {
        Self { passages, ..self }
    }

    /// Where to dial a broker: at its listener for nodes, unless this node cannot pass that one
    /// yet, as happens while a cluster is secured node by node.
    pub fn listener_among<'a>(
        &self,
        all: &'a [AdvertisedListener],
    ) -> Option<&'a AdvertisedListener> {
        let can_pass =
            |it: &AdvertisedListener| self.passages.by_listener.get(&it.name).map(Result::is_ok);
        let first = all.first()?;
        let passable = || all.iter().filter(|it| can_pass(it) == Some(true));
        let own = passable().find(|it| Some(&it.name) == self.passages.of_brokers.as_ref());
        let other = own.or_else(|| passable().next());
        other.filter(|_| can_pass(first) == Some(false)).or(Some(first))
    }

    /// For a failed login or a denial. What a client has supplied must be quoted.
    pub fn audit(&self, line: &str) {
        if let Some(ending) = self.audit_lines.admit() {
            warn!(target: "tidemark::audit", "audit: {line}{ending}");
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

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Passage;

    #[test]
    fn a_listener_that_cannot_be_passed_gives_way_to_this_nodes_own() {
        let by_listener = ["NEW", "PUBLIC", "OLD"].map(|name| {
            (name.to_owned(), (name != "NEW").then(Passage::default).ok_or_else(String::new))
        });
        let passages = Passages {
            of_brokers: Some("OLD".into()),
            by_listener: by_listener.into(),
            ..Default::default()
        };
        let identity = Identity::new(BrokerId(1), Uuid(1), None).with_passages(passages);
        for (names, dialled) in [
            ("NEW PUBLIC OLD", "OLD"),
            ("NEW PUBLIC", "PUBLIC"),
            ("PUBLIC OLD", "PUBLIC"),
            ("UNKNOWN OLD", "UNKNOWN"),
            ("NEW", "NEW"),
        ] {
            let named = |name: &str| AdvertisedListener { name: name.into(), ..Default::default() };
            let all = Vec::from_iter(names.split(' ').map(named));
            assert_eq!(identity.listener_among(&all).unwrap().name, dialled, "{names}");
        }
    }
}
