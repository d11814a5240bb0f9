//! Finding leaders and coordinators, and retrying what may be retried.

use std::collections::BTreeMap;

use protocol::messages::{
    FindCoordinatorRequest, MetadataPartition, MetadataRequest, MetadataRequestTopic,
};
use protocol::{ErrorCode, Request};

const MOVED: [ErrorCode; 8] = [
    ErrorCode::NOT_COORDINATOR,
    ErrorCode::COORDINATOR_NOT_AVAILABLE,
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode::REQUEST_TIMED_OUT,
    ErrorCode::NOT_ENOUGH_REPLICAS,
    ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ErrorCode::KAFKA_STORAGE_ERROR,
];
const BUSY: [ErrorCode; 4] = [
    ErrorCode::COORDINATOR_LOAD_IN_PROGRESS,
    ErrorCode::CONCURRENT_TRANSACTIONS,
    ErrorCode::UNSTABLE_OFFSET_COMMIT,
    ErrorCode::OFFSET_NOT_AVAILABLE,
];
/// The Java producer's, after CONCURRENT_TRANSACTIONS.
const BACKOFF_MS: u64 = 20;

pub trait Net: Send {
    fn brokers(&self) -> Vec<i32>;
    /// `None` if the request may be served at any later time, or never.
    fn call<R: Request>(
        &mut self,
        broker: i32,
        request: &R,
        version: i16,
    ) -> impl Future<Output = Option<R::Reply>> + Send;
    fn pause(&mut self, ms: u64) -> impl Future<Output = ()> + Send;
}

/// A topic's name, and a partition's index.
pub type Place = (String, i32);

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Target {
    Leader(Place),
    Group(String),
    Transaction(String),
    Broker(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    /// No attempt had a final answer.
    Unanswered,
    Refused(ErrorCode),
}

pub struct Client<N> {
    pub net: N,
    pub attempts: usize,
    routes: BTreeMap<Target, i32>,
    turn: usize,
}

impl<N: Net> Client<N> {
    pub fn new(net: N, attempts: usize) -> Self {
        Self { net, attempts, routes: BTreeMap::new(), turn: 0 }
    }

    fn any_broker(&mut self) -> i32 {
        let brokers = self.net.brokers();
        self.turn += 1;
        brokers[self.turn % brokers.len()]
    }

    pub async fn describe(&mut self, (topic, index): &Place) -> Option<MetadataPartition> {
        let topics =
            Some(vec![MetadataRequestTopic { name: Some(topic.clone()), ..Default::default() }]);
        let request =
            MetadataRequest { topics, allow_auto_topic_creation: false, ..Default::default() };
        let broker = self.any_broker();
        let mut reply = self.net.call(broker, &request, 12).await?;
        reply.topics.pop()?.partitions.into_iter().find(|it| it.index == *index)
    }

    pub async fn route(&mut self, target: &Target) -> Option<i32> {
        let (key, key_type) = match target {
            _ if self.routes.contains_key(target) => return Some(self.routes[target]),
            Target::Broker(id) => return Some(*id),
            Target::Leader(place) => {
                return Some(self.describe(place).await?.leader.0).filter(|&id| id >= 0);
            }
            Target::Group(id) => (id, 0),
            Target::Transaction(id) => (id, 1),
        };
        let request = FindCoordinatorRequest { key: key.clone(), key_type, ..Default::default() };
        let broker = self.any_broker();
        let found = self.net.call(broker, &request, 3).await?;
        (!found.error.is_error()).then_some(found.node_id.0)
    }

    /// Without `may_repeat`, it gives up on a request that got no reply.
    pub async fn ask<R: Request>(
        &mut self,
        target: &Target,
        (request, version): (&R, i16),
        may_repeat: bool,
        error_in: fn(&R::Reply) -> ErrorCode,
    ) -> Result<R::Reply, Failure> {
        for _ in 0..self.attempts {
            if let Some(broker) = self.route(target).await {
                self.routes.remove(target);
                match self.net.call(broker, request, version).await {
                    None if !may_repeat => break,
                    None => {}
                    Some(reply) if MOVED.contains(&error_in(&reply)) => {}
                    Some(reply) => {
                        self.routes.insert(target.clone(), broker);
                        match error_in(&reply) {
                            ErrorCode::NONE => return Ok(reply),
                            error if BUSY.contains(&error) => {}
                            error => return Err(Failure::Refused(error)),
                        }
                    }
                }
            }
            self.net.pause(BACKOFF_MS).await;
        }
        Err(Failure::Unanswered)
    }
}
