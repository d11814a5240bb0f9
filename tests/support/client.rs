//! Finding leaders, and managing topics.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::net::SocketAddr;

use protocol::messages::{
    CreateTopicsRequest, DeleteTopicsRequest, InitProducerIdRequest, MetadataReply, NewConfig,
    NewTopic, NodeEndpoint, ReplicaAssignment,
};
use protocol::{BrokerId, ErrorCode, Request};

use super::{ACKS_ALL, Connection, Consumer, Producer, TopicPartition, wait_for, wait_until};

#[derive(Clone, Debug)]
pub struct PartitionState {
    pub leader: Option<i32>,
    pub leader_epoch: i32,
    pub replicas: Vec<i32>,
    /// Sorted.
    pub isr: Vec<i32>,
    /// The unfenced brokers.
    pub addresses: BTreeMap<i32, SocketAddr>,
}

impl PartitionState {
    pub fn find(metadata: &MetadataReply, wanted: &TopicPartition) -> Option<Self> {
        let topic = metadata.topics.iter().find(|it| it.name.as_ref() == Some(&wanted.topic))?;
        let partition = topic.partitions.iter().find(|it| it.index == wanted.index)?;
        let numbers = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect::<Vec<_>>();
        let mut isr = numbers(&partition.isr);
        isr.sort_unstable();
        Some(Self {
            leader: partition.leader.is_some().then_some(partition.leader.0),
            leader_epoch: partition.leader_epoch.0,
            replicas: numbers(&partition.replicas),
            isr,
            addresses: metadata.brokers.iter().map(|it| (it.id.0, address_of(it))).collect(),
        })
    }

    pub fn leader_address(&self) -> Option<(i32, SocketAddr)> {
        self.leader.and_then(|id| Some((id, *self.addresses.get(&id)?)))
    }
}

/// Names are not resolved, so a test never leaves the machine.
pub(super) fn address_of(node: &NodeEndpoint) -> SocketAddr {
    let host = if node.host == "localhost" { "127.0.0.1" } else { &node.host };
    let address = SocketAddr::new(host.parse().unwrap(), node.port as u16);
    assert!(address.ip().is_loopback(), "broker {} advertises {address}", node.id);
    address
}

#[derive(Clone)]
pub struct Client {
    bootstrap: Vec<SocketAddr>,
}

impl Client {
    pub fn new(bootstrap: impl IntoIterator<Item = SocketAddr>) -> Self {
        Self { bootstrap: bootstrap.into_iter().collect() }
    }

    /// Starts at another broker each time, so that one stale view cannot block a caller.
    fn ask_any<T>(&self, ask: impl Fn(&mut Connection) -> Option<T>) -> Option<T> {
        thread_local!(static TURN: Cell<usize> = const { Cell::new(0) });
        let count = self.bootstrap.len();
        let first = TURN.replace(TURN.get() + 1) % count;
        let mut addresses = self.bootstrap.iter().cycle().skip(first).take(count);
        addresses.find_map(|&address| ask(&mut Connection::open_impatient(address).ok()?))
    }

    /// What one broker says.
    pub fn state(&self, partition: &TopicPartition) -> Option<PartitionState> {
        self.ask_any(|broker| {
            PartitionState::find(&broker.metadata(Some(&partition.topic)).ok()?, partition)
        })
    }

    /// Whether every broker answers, and says so.
    pub fn all_say(&self, topic: Option<&str>, holds: impl Fn(&MetadataReply) -> bool) -> bool {
        self.bootstrap.iter().all(|&address| {
            let reply = Connection::open_impatient(address).and_then(|mut it| it.metadata(topic));
            reply.is_ok_and(|reply| holds(&reply))
        })
    }

    /// Waits until every broker has this ISR and a leader. Returns the leader.
    #[track_caller]
    pub fn await_isr(&self, partition: &TopicPartition, isr: &[i32]) -> i32 {
        let is_so = |state: &PartitionState| state.isr == isr && state.leader.is_some();
        wait_for(&format!("{partition} to have the ISR {isr:?}"), || {
            let all_agree = self.all_say(Some(&partition.topic), |reply| {
                PartitionState::find(reply, partition).as_ref().is_some_and(is_so)
            });
            self.state(partition).filter(|state| all_agree && is_so(state))?.leader
        })
    }

    /// Waits until every broker knows of so many.
    #[track_caller]
    pub fn await_brokers(&self, count: usize) {
        let are_known = || self.all_say(None, |reply| reply.brokers.len() == count);
        wait_until(&format!("{count} brokers"), are_known);
    }

    /// One attempt at the first broker, in the newest version.
    #[track_caller]
    pub fn call<R: Request>(&self, request: &R) -> R::Reply {
        Connection::open(self.bootstrap[0]).unwrap().call(request, R::API.newest).unwrap()
    }

    /// With the given replicas for each partition, or else as the cluster's defaults say. Each
    /// setting is `key=value`. Returns when every broker knows of the topic.
    #[track_caller]
    pub fn create_topic(
        &self,
        name: &str,
        replicas: &[&[i32]],
        settings: &[&str],
    ) -> Vec<TopicPartition> {
        let assignments = (0..).zip(replicas).map(|(index, ids)| ReplicaAssignment {
            index,
            replicas: ids.iter().copied().map(BrokerId).collect(),
        });
        let configs = settings.iter().map(|setting| {
            let (name, value) = setting.split_once('=').unwrap();
            NewConfig { name: name.into(), value: Some(value.into()) }
        });
        let topic = NewTopic {
            name: name.into(),
            assignments: assignments.collect(),
            configs: configs.collect(),
            ..Default::default()
        };
        let request = CreateTopicsRequest { topics: vec![topic], ..Default::default() };
        let created = self.call(&request).topics.remove(0);
        assert_eq!(created.error, ErrorCode::NONE, "{:?}", created.error_message);
        wait_until(&format!("all brokers to know of {name}"), || {
            self.all_say(Some(name), |reply| reply.topics[0].id == created.id)
        });
        (0..created.partitions).map(|index| TopicPartition { topic: name.into(), index }).collect()
    }

    #[track_caller]
    pub fn delete_topic(&self, name: &str) {
        let names = vec![name.to_owned()];
        let request = DeleteTopicsRequest { names, timeout_ms: 60_000, ..Default::default() };
        let mut reply = Connection::open(self.bootstrap[0]).unwrap().call(&request, 5).unwrap();
        assert_eq!(reply.topics.remove(0).error, ErrorCode::NONE);
        wait_until(&format!("all brokers to forget {name}"), || {
            self.all_say(Some(name), |reply| reply.topics[0].error.is_error())
        });
    }

    #[track_caller]
    pub fn producer_id(&self) -> i64 {
        let ask = |broker: &mut Connection| {
            let reply = broker.call(&InitProducerIdRequest::default(), 4).ok()?;
            (!reply.error.is_error()).then_some(reply.producer_id)
        };
        wait_for("a producer id", || self.ask_any(ask))
    }

    /// Writes each value as a batch under acks=all.
    #[track_caller]
    pub fn write(&self, partition: &TopicPartition, values: &[impl AsRef<[u8]>]) {
        Producer::new(self, partition, ACKS_ALL).write_each(values);
    }

    /// Every value that the leader shows.
    #[track_caller]
    pub fn read(&self, partition: &TopicPartition) -> Vec<String> {
        let (state, end) = wait_for(&format!("the end of {partition}"), || {
            let state = self.state(partition)?;
            let mut leader = Connection::open(state.leader_address()?.1).ok()?;
            let end = leader.visible_end(partition, state.leader_epoch).ok()?.ok()?;
            Some((state, end))
        });
        let records = Consumer::new(partition, 0).read_to(state.leader_address().unwrap().1, end);
        records.unwrap().into_iter().map(|it| String::from_utf8(it.value).unwrap()).collect()
    }
}
