//! Three combined nodes of either product on loopback, and what every workload needs of them.

use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant};

use protocol::messages::{
    CreateTopicsRequest, ListOffsetsPartition, ListOffsetsRequest, ListOffsetsTopic, NewTopic,
};
use protocol::{BrokerId, ErrorCode, LeaderEpoch, Request, TopicId};

use crate::cpu::Cpu;
use crate::product::Program;
use crate::support::{self, COMBINED, Client, Connection};

const CLUSTER_ID: &str = "YmVzaWRlLWthZmthLTAwMQ";
/// Beside roles, addresses and folders. All else is each product's default.
const SETTINGS: &[&str] = &["offsets.topic.replication.factor=3", "min.insync.replicas=2"];
/// Cold JVMs on few cores are slow to start, and to make thousands of logs.
const PATIENCE: Duration = Duration::from_secs(300);
const LATEST_TIMESTAMP: i64 = -1;

/// A product is warm once its compilers take less than this share of its CPU.
const WARM_COMPILING_SHARE: f64 = 0.05;
const WARM_UP_STEP: Duration = Duration::from_secs(4);

pub struct Cluster {
    nodes: support::Cluster,
    process_ids: Vec<u32>,
}

#[derive(Clone)]
pub struct Topic {
    pub name: String,
    pub id: TopicId,
    pub partition_count: usize,
}

/// Asks `look` until it has an answer. `what` completes "waiting for ...".
#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match look() {
            Some(found) => return found,
            None => assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}"),
        }
        sleep(Duration::from_millis(200));
    }
}

impl Cluster {
    /// Returns when every broker knows of the others. The nodes end when this is dropped.
    pub fn start(program: &Program) -> Self {
        eprintln!("starting {:?}", program.product);
        let mut nodes = support::Cluster::new(COMBINED, SETTINGS);
        let ids = nodes.ids.clone();
        for &id in &ids {
            let mut format = program.format(CLUSTER_ID, &nodes.file(id));
            let status = nodes.sandbox.spawn(&format!("node-{id}"), &mut format).await_exit();
            assert!(status.success(), "formatting node {id} ended with {status}");
        }
        let start = |&id: &i32| nodes.spawn_with(id, &mut program.server(&nodes.file(id))).id();
        let process_ids = ids.iter().map(start).collect();
        wait_for("all brokers", || {
            assert_eq!(nodes.reap(), [""; 0]);
            nodes.client().all_say(None, |reply| reply.brokers.len() == ids.len()).then_some(())
        });
        Self { nodes, process_ids }
    }

    pub fn client(&self) -> Client {
        self.nodes.client()
    }

    pub fn address(&self, broker: BrokerId) -> SocketAddr {
        self.nodes.brokers[&broker.0]
    }

    /// Of all nodes together, since they started.
    pub fn cpu(&self) -> Cpu {
        Cpu::of(&self.process_ids)
    }

    /// Repeats `load`, which runs for the time that it is given, until little is left to compile.
    pub fn warm_up(&self, most: Duration, mut load: impl FnMut(Duration)) {
        let start = Instant::now();
        while start.elapsed() < most {
            let before = self.cpu();
            load(WARM_UP_STEP);
            if (self.cpu() - before).compiling_share() < WARM_COMPILING_SHARE {
                break;
            }
        }
        eprintln!("  warmed up for {:.0?}", start.elapsed());
    }

    /// Returns when every leader serves its partitions, so that no later figure pays for making them.
    pub fn create_topic(&self, name: &str, partition_count: usize, replicas: i16) -> Topic {
        let topic = NewTopic {
            name: name.into(),
            partitions: partition_count as i32,
            replication_factor: replicas,
            ..Default::default()
        };
        let request = CreateTopicsRequest { topics: vec![topic], ..Default::default() };
        let created = self.client().call(&request).topics.remove(0);
        assert_eq!(created.error, ErrorCode::NONE, "{:?}", created.error_message);
        let topic = Topic { name: name.into(), id: created.id, partition_count };
        for &broker in &self.nodes.ids {
            wait_for(&format!("broker {broker} to serve {name}"), || {
                self.serves_its_share(BrokerId(broker), &topic)?.then_some(())
            });
        }
        topic
    }

    fn serves_its_share(&self, broker: BrokerId, topic: &Topic) -> Option<bool> {
        let mut connection = Connection::open(self.address(broker)).ok()?;
        let known = connection.metadata(Some(&topic.name)).ok()?.topics.pop()?.partitions;
        let led = known.iter().filter(|it| it.leader == broker).map(|it| ListOffsetsPartition {
            index: it.index,
            current_leader_epoch: LeaderEpoch::NONE,
            timestamp: LATEST_TIMESTAMP,
        });
        let topics = vec![ListOffsetsTopic { name: topic.name.clone(), partitions: led.collect() }];
        let request =
            ListOffsetsRequest { replica_id: BrokerId::NONE, topics, ..Default::default() };
        let listed = connection.call(&request, ListOffsetsRequest::API.newest).ok()?.topics;
        Some(
            known.iter().filter(|it| it.leader.is_some()).count() == topic.partition_count
                && listed.iter().flat_map(|it| &it.partitions).all(|it| !it.error.is_error()),
        )
    }
}
