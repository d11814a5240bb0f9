//! What requests see: one metadata image, and the partitions hosted under it.

use std::sync::Arc;

use imbl::OrdMap;
use metadata::{BrokerState, Image};
use protocol::features::{TRANSACTION_VERSION, supports};
use protocol::messages::{LeaderHint, NodeEndpoint};
use protocol::{BrokerId, ErrorCode, Offset, PartitionId, TopicId};

use crate::config::PartitionConfig;
use crate::partition::Partition;

#[derive(Clone, Default)]
pub struct View {
    pub image: Image,
    pub hosted: OrdMap<PartitionId, Hosted>,
}

#[derive(Clone)]
pub struct Hosted {
    pub partition: Arc<Partition>,
    pub config: Arc<PartitionConfig>,
}

impl View {
    /// The topic that a request names, by its id if `by_id` and by its name otherwise.
    pub fn topic_id(&self, name: &str, id: TopicId, by_id: bool) -> Result<TopicId, ErrorCode> {
        match by_id {
            true => {
                self.image.topics.contains_key(&id).then_some(id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)
            }
            false => {
                self.image.topic_ids.get(name).copied().ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
            }
        }
    }

    pub fn find(&self, id: PartitionId) -> Result<&Hosted, ErrorCode> {
        self.hosted.get(&id).ok_or_else(|| match self.image.partition(id) {
            Some(_) => ErrorCode::NOT_LEADER_OR_FOLLOWER,
            None => ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
        })
    }

    pub fn find_named(&self, name: &str, index: i32) -> Result<&Hosted, ErrorCode> {
        self.find(PartitionId { topic: self.topic_id(name, TopicId::NONE, false)?, index })
    }

    pub fn watermark(&self, id: PartitionId) -> Option<Offset> {
        Some(self.hosted.get(&id)?.partition.visible_ends().0)
    }

    /// A broker from before transactions would store their batches, and know nothing of them.
    pub fn has_transactions(&self) -> bool {
        self.image.brokers.values().all(|it| supports(&it.features, TRANSACTION_VERSION, 1))
    }

    pub fn partitions(&self) -> impl Iterator<Item = &Arc<Partition>> {
        self.hosted.values().map(|hosted| &hosted.partition)
    }

    /// A broker as clients of `listener` reach it, unless it is fenced.
    pub fn endpoint(&self, id: BrokerId, listener: &str) -> Option<NodeEndpoint> {
        let broker =
            self.image.brokers.get(&id).filter(|broker| broker.state != BrokerState::Fenced)?;
        let address = broker.address(listener)?;
        Some(NodeEndpoint {
            id,
            host: address.host.clone(),
            port: address.port.into(),
            rack: broker.rack.clone(),
        })
    }

    /// Names the leader to a client that asked the wrong broker, which saves it a Metadata request.
    pub fn redirect(
        &self,
        id: PartitionId,
        listener: &str,
        endpoints: &mut Vec<NodeEndpoint>,
    ) -> LeaderHint {
        // A hosted partition hears of a new leader before the view does.
        let hint = match (self.hosted.get(&id), self.image.partition(id)) {
            (Some(hosted), _) => hosted.partition.leader_hint(),
            (None, Some((_, state))) => {
                LeaderHint { leader: state.leader, leader_epoch: state.leader_epoch }
            }
            (None, None) => LeaderHint::default(),
        };
        if endpoints.iter().all(|known| known.id != hint.leader) {
            endpoints.extend(self.endpoint(hint.leader, listener));
        }
        hint
    }
}
