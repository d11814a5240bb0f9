//! CreateTopics.

use protocol::messages::{CreateTopicsReply, CreateTopicsRequest};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;
use super::forward::Origin;
use crate::Broker;

impl Serve<CreateTopicsRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: CreateTopicsRequest,
        responder: Responder<CreateTopicsRequest>,
    ) -> Outcome {
        let (broker, origin, version) = (self.broker.clone(), self.origin(), responder.version());
        responder.later(async move { broker.create_topics(&origin, request, version).await })
    }
}

impl Broker {
    pub(super) async fn create_topics(
        &self,
        origin: &Origin,
        mut request: CreateTopicsRequest,
        version: i16,
    ) -> CreateTopicsReply {
        // Defaults set on this broker come before the controller's.
        let is_set = |key| self.config.settings.is_explicit(key);
        for topic in request.topics.iter_mut().filter(|topic| topic.assignments.is_empty()) {
            if topic.partitions == -1 && is_set("num.partitions") {
                topic.partitions = self.config.num_partitions;
            }
            if topic.replication_factor == -1 && is_set("default.replication.factor") {
                topic.replication_factor = self.config.default_replication_factor;
            }
        }
        self.forward_from(Some(origin), &request, version).await
    }
}
