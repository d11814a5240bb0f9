//! Making topics, and learning who leads their partitions and where those end.

use std::collections::BTreeMap;
use std::net::SocketAddr;

use bytes::Bytes;
use protocol::messages::{
    CreateTopicsRequest, ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic,
    MetadataPartition, NewConfig, NewTopic, ProducePartition, ProduceRequest, ProduceTopic,
};
use protocol::{BrokerId, ErrorCode, LeaderEpoch, Request, TopicId};

use crate::cluster::{Cluster, PATIENCE, wait_for};
use crate::support::{self, ACKS_ALL, Connection};

pub const REPLICAS: i16 = 3;
const LATEST_TIMESTAMP: i64 = -1;
const EARLIEST_TIMESTAMP: i64 = -2;
const TIMEOUT_MS: i32 = 120_000;

#[derive(Clone)]
pub struct Topic {
    pub name: String,
    pub id: TopicId,
    pub partition_count: usize,
}

/// A topic, with the partitions that each address leads.
#[derive(Clone)]
pub struct Route {
    pub topic: Topic,
    pub shares: BTreeMap<SocketAddr, Vec<i32>>,
}

impl Topic {
    /// Under acks=all.
    pub fn produce(&self, batches: impl IntoIterator<Item = (i32, Bytes)>) -> ProduceRequest {
        let partition = |(index, batch)| ProducePartition { index, records: Some(batch) };
        let partitions = batches.into_iter().map(partition).collect();
        let topics = vec![ProduceTopic { name: self.name.clone(), id: self.id, partitions }];
        ProduceRequest { transactional_id: None, acks: ACKS_ALL, timeout_ms: TIMEOUT_MS, topics }
    }

    /// Its partitions in order, if the broker knows of them all.
    pub fn describe(&self, broker: &mut Connection) -> Option<Vec<MetadataPartition>> {
        let mut partitions = broker.metadata(Some(&self.name)).ok()?.topics.pop()?.partitions;
        partitions.sort_by_key(|partition| partition.index);
        (partitions.len() == self.partition_count).then_some(partitions)
    }
}

impl Route {
    /// The offset after each partition's last committed record. It gives up soon, since a leader
    /// that has moved will not come back.
    pub fn ends(&self) -> Vec<i64> {
        support::wait_for(&format!("the ends of {}", self.topic.name), || self.try_ends())
    }

    /// `None` unless every partition is served where this route says.
    fn try_ends(&self) -> Option<Vec<i64>> {
        self.offsets_at(LATEST_TIMESTAMP)
    }

    pub fn starts(&self) -> Vec<i64> {
        let name = &self.topic.name;
        support::wait_for(&format!("the starts of {name}"), || self.offsets_at(EARLIEST_TIMESTAMP))
    }

    fn offsets_at(&self, timestamp: i64) -> Option<Vec<i64>> {
        let mut offsets = vec![None; self.topic.partition_count];
        for (&leader, share) in &self.shares {
            let current_leader_epoch = LeaderEpoch::NONE;
            let asked = |&index| ListOffsetsPartition { index, current_leader_epoch, timestamp };
            let partitions = share.iter().map(asked).collect();
            let topics = vec![ListOffsetsTopic { name: self.topic.name.clone(), partitions }];
            let request =
                ListOffsetsRequest { replica_id: BrokerId::NONE, topics, ..Default::default() };
            let mut leader = Connection::open(leader).ok()?;
            let mut reply = leader.call(&request, ListOffsetsRequest::API.newest).ok()?;
            for it in reply.topics.pop()?.partitions {
                offsets[it.index as usize] = (!it.error.is_error()).then_some(it.offset.0);
            }
        }
        offsets.into_iter().collect()
    }
}

impl Cluster {
    /// Returns when every leader serves its partitions, so that no later figure pays for making them.
    pub fn create_topic(&self, name: &str, partition_count: usize, replicas: i16) -> Topic {
        let topic = self.request_topic(name, partition_count, replicas, &[]);
        self.route(&topic).0.topic
    }

    /// The same with three replicas. Each setting is `key=value`.
    pub fn create_replicated(&self, name: &str, partitions: usize, settings: &[&str]) -> Route {
        self.route(&self.request_topic(name, partitions, REPLICAS, settings)).0
    }

    /// Returns when the controller has made it, which may be before any broker knows.
    pub fn request_topic(
        &self,
        name: &str,
        partition_count: usize,
        replicas: i16,
        settings: &[&str],
    ) -> Topic {
        let configs = settings.iter().map(|setting| {
            let (name, value) = setting.split_once('=').unwrap();
            NewConfig { name: name.into(), value: Some(value.into()) }
        });
        let topics = vec![NewTopic {
            name: name.into(),
            partitions: partition_count as i32,
            replication_factor: replicas,
            configs: configs.collect(),
            ..Default::default()
        }];
        let request = CreateTopicsRequest { topics, timeout_ms: TIMEOUT_MS, validate_only: false };
        let mut broker = Connection::open_with(self.address(self.brokers()[0]), PATIENCE).unwrap();
        let reply = broker.call(&request, CreateTopicsRequest::API.newest);
        let created = reply.unwrap().topics.remove(0);
        assert_eq!(created.error, ErrorCode::NONE, "{:?}", created.error_message);
        Topic { name: name.into(), id: created.id, partition_count }
    }

    /// So that their records take neither disk nor page cache from the next load.
    pub fn delete_topics(&self) {
        let mut broker = Connection::open(self.address(self.brokers()[0])).unwrap();
        for topic in broker.metadata(None).unwrap().topics.iter().filter(|it| !it.is_internal) {
            self.client().delete_topic(topic.name.as_ref().unwrap());
        }
    }

    /// Waits until every partition is served by its leader. Also gives their ends.
    pub fn route(&self, topic: &Topic) -> (Route, Vec<i64>) {
        wait_for(&format!("the leaders of {} to serve it", topic.name), || {
            let route = self.try_route(topic)?;
            route.try_ends().map(|ends| (route, ends))
        })
    }

    /// As the first broker that runs sees it, if every partition has a leader there.
    pub fn try_route(&self, topic: &Topic) -> Option<Route> {
        let mut shares = BTreeMap::<_, Vec<_>>::new();
        for partition in self.describe(topic)? {
            let leader = partition.leader.is_some().then(|| self.address(partition.leader))?;
            shares.entry(leader).or_default().push(partition.index);
        }
        Some(Route { topic: topic.clone(), shares })
    }

    pub fn describe(&self, topic: &Topic) -> Option<Vec<MetadataPartition>> {
        let connect = |broker| Connection::open(self.address(broker)).ok();
        topic.describe(&mut self.brokers().into_iter().find_map(connect)?)
    }

    /// Waits until `brokers` all say that `holds` of every partition. It asks about one topic at a
    /// time and never looks back, so that the asking hardly burdens even the largest cluster.
    pub fn await_partitions(
        &self,
        what: &str,
        brokers: &[BrokerId],
        topics: &[Topic],
        holds: impl Fn(&MetadataPartition) -> bool,
    ) {
        for &broker in brokers {
            let (mut left, mut kept) = (topics, None);
            wait_for(what, || {
                let connect = || Connection::open(self.address(broker)).ok();
                let mut connection = kept.take().or_else(connect)?;
                while let Some((topic, rest)) = left.split_first() {
                    if !topic.describe(&mut connection)?.iter().all(&holds) {
                        kept = Some(connection);
                        return None;
                    }
                    left = rest;
                }
                Some(())
            });
        }
    }
}
