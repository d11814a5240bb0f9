//! Metadata: the brokers, and who leads each partition. It also creates topics on first use.

use std::collections::BTreeSet;

use coordinator::{Groups, Transactions};
use metadata::{BrokerState, Partition, Topic, is_internal_topic};
use protocol::messages::{
    ALL_CLUSTER_OPERATIONS, ALL_TOPIC_OPERATIONS, CreateTopicsRequest, MetadataPartition,
    MetadataReply, MetadataRequest, MetadataRequestTopic, MetadataTopic, NewTopic, OFFSETS_TOPIC,
    TRANSACTIONS_TOPIC, operations_if,
};
use protocol::{BrokerId, ErrorCode, Request, check_topic_name};
use rpc::{Outcome, Responder, Serve};
use tracing::warn;

use super::BrokerSession;
use super::forward::Origin;
use crate::Broker;
use crate::view::View;

const FIRST_VERSION_WITH_LISTENER_NOT_FOUND: i16 = 6;
const FIRST_VERSION_BY_ID: i16 = 12;
/// After this long the client is told that the topic is unknown, and asks again.
const AUTO_CREATION_PATIENCE_MS: i32 = 2000;

impl Serve<MetadataRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: MetadataRequest,
        responder: Responder<MetadataRequest>,
    ) -> Outcome {
        let (broker, listener, version) =
            (self.broker.clone(), self.listener.clone(), responder.version());
        let origin = self.origin();
        responder.later(async move {
            if request.allow_auto_topic_creation && broker.config.auto_create_topics {
                create_missing(&broker, &origin, request.topics.as_deref().unwrap_or_default())
                    .await;
            }
            let view = broker.view.load();
            Describer::new(&view, &listener).metadata(&request, version, broker.config.node_id)
        })
    }
}

async fn create_missing(broker: &Broker, origin: &Origin, wanted: &[MetadataRequestTopic]) {
    let names =
        wanted.iter().filter(|topic| !topic.id.is_some()).filter_map(|topic| topic.name.as_deref());
    if names.clone().any(|name| name == OFFSETS_TOPIC) {
        // It logs its own failure, and the client is told that the topic is unknown.
        drop(broker.ensure_topic::<Groups>().await);
    }
    if names.clone().any(|name| name == TRANSACTIONS_TOPIC) && broker.view.load().has_transactions()
    {
        drop(broker.ensure_topic::<Transactions>().await);
    }
    let missing: BTreeSet<&str> = {
        let view = broker.view.load();
        let is_new = |name: &&str| !view.image.topic_ids.contains_key(*name);
        names
            .filter(is_new)
            .filter(|name| check_topic_name(name).is_ok() && !is_internal_topic(name))
            .collect()
    };
    if missing.is_empty() {
        return;
    }
    let topics = missing
        .into_iter()
        .map(|name| NewTopic { name: name.to_owned(), ..Default::default() })
        .collect();
    let request =
        CreateTopicsRequest { topics, timeout_ms: AUTO_CREATION_PATIENCE_MS, validate_only: false };
    let created =
        broker.create_topics(origin, request, CreateTopicsRequest::API.newest).await.topics;
    let failed = created
        .into_iter()
        .find(|it| it.error.is_error() && it.error != ErrorCode::TOPIC_ALREADY_EXISTS);
    if let Some(failed) = failed {
        warn!(
            "cannot create topic {} on first use: {}",
            failed.name,
            failed.error_message.unwrap_or_default()
        );
    }
}

/// Describes the cluster to the clients of one listener.
pub struct Describer<'a> {
    view: &'a View,
    listener: &'a str,
    /// The unfenced brokers that have this listener, in order.
    reachable: Vec<BrokerId>,
}

impl<'a> Describer<'a> {
    pub fn new(view: &'a View, listener: &'a str) -> Self {
        let unfenced =
            view.image.brokers.values().filter(|broker| broker.state != BrokerState::Fenced);
        let reachable =
            unfenced.filter(|broker| broker.address(listener).is_some()).map(|broker| broker.id);
        Self { view, listener, reachable: reachable.collect() }
    }

    fn is_reachable(&self, id: BrokerId) -> bool {
        self.reachable.binary_search(&id).is_ok()
    }

    /// Where admin clients should send their requests: any running broker, as each forwards them.
    pub fn stand_in_controller(&self, me: BrokerId) -> BrokerId {
        let is_running = |&id: &BrokerId| self.is_reachable(id) && self.view.image.is_active(id);
        std::iter::once(me)
            .chain(self.reachable.iter().copied())
            .find(is_running)
            .unwrap_or_default()
    }

    pub fn partition(&self, index: i32, state: &Partition) -> MetadataPartition {
        let has_leader = self.is_reachable(state.leader);
        MetadataPartition {
            error: match state.leader.is_some() {
                _ if has_leader => ErrorCode::NONE,
                true => ErrorCode::LISTENER_NOT_FOUND,
                false => ErrorCode::LEADER_NOT_AVAILABLE,
            },
            index,
            leader: if has_leader { state.leader } else { BrokerId::NONE },
            leader_epoch: state.leader_epoch,
            replicas: state.replicas.clone(),
            isr: state.isr.clone(),
            offline_replicas: state
                .replicas
                .iter()
                .copied()
                .filter(|&id| !self.is_reachable(id) || state.offline.contains(&id))
                .collect(),
        }
    }

    fn metadata(&self, request: &MetadataRequest, version: i16, me: BrokerId) -> MetadataReply {
        let image = &self.view.image;
        let mut topics: Vec<MetadataTopic> = match &request.topics {
            Some(wanted) if !wanted.is_empty() || version > 0 => {
                let mut seen = BTreeSet::new();
                let distinct = wanted.iter().filter(|it| {
                    seen.insert((it.id, it.name.as_ref().filter(|_| !it.id.is_some())))
                });
                distinct.map(|wanted| self.wanted_topic(wanted, version)).collect()
            }
            _ => image
                .topic_ids
                .values()
                .filter_map(|id| Some(self.topic(image.topics.get(id)?, version)))
                .collect(),
        };
        for topic in topics.iter_mut().filter(|topic| topic.name.is_some()) {
            topic.authorized_operations =
                operations_if(request.include_topic_authorized_operations, ALL_TOPIC_OPERATIONS);
        }
        MetadataReply {
            brokers: self
                .reachable
                .iter()
                .filter_map(|&id| self.view.endpoint(id, self.listener))
                .collect(),
            cluster_id: image.cluster_id().map(str::to_owned),
            controller_id: self.stand_in_controller(me),
            topics,
            cluster_authorized_operations: operations_if(
                request.include_cluster_authorized_operations,
                ALL_CLUSTER_OPERATIONS,
            ),
            ..Default::default()
        }
    }

    fn wanted_topic(&self, wanted: &MetadataRequestTopic, version: i16) -> MetadataTopic {
        let image = &self.view.image;
        let found = match (&wanted.name, wanted.id.is_some()) {
            (_, true) if version >= FIRST_VERSION_BY_ID => {
                image.topics.get(&wanted.id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)
            }
            (Some(name), false) if check_topic_name(name).is_err() => {
                Err(ErrorCode::INVALID_TOPIC_EXCEPTION)
            }
            (Some(name), false) => {
                image.topic_named(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)
            }
            _ => Err(ErrorCode::INVALID_REQUEST),
        };
        found.map(|topic| self.topic(topic, version)).unwrap_or_else(|error| {
            let name = (error != ErrorCode::UNKNOWN_TOPIC_ID)
                .then(|| wanted.name.clone().unwrap_or_default());
            let is_internal = name.as_deref().is_some_and(is_internal_topic);
            MetadataTopic { error, name, id: wanted.id, is_internal, ..Default::default() }
        })
    }

    fn topic(&self, topic: &Topic, version: i16) -> MetadataTopic {
        let partitions = topic.each_partition().map(|(id, state)| {
            let mut partition = self.partition(id.index, state);
            if partition.error.is_error() && version < FIRST_VERSION_WITH_LISTENER_NOT_FOUND {
                partition.error = ErrorCode::LEADER_NOT_AVAILABLE;
            }
            // The oldest clients fail on a replica that is not in the list of brokers.
            if version == 0 && !partition.replicas.iter().all(|&id| self.is_reachable(id)) {
                partition.replicas.retain(|&id| self.is_reachable(id));
                partition.isr.retain(|&id| self.is_reachable(id));
                if !partition.error.is_error() {
                    partition.error = ErrorCode::REPLICA_NOT_AVAILABLE;
                }
            }
            partition
        });
        MetadataTopic {
            name: Some(topic.name.to_string()),
            id: topic.id,
            is_internal: topic.is_internal(),
            partitions: partitions.collect(),
            ..Default::default()
        }
    }
}
