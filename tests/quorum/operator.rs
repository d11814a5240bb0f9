//! What an operator does to a quorum, and sees of it.

use std::fs;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, TryRecvError};
use std::thread;

use protocol::messages::{
    AddRaftVoterRequest, CreateTopicsRequest, DescribeQuorumRequest, NewTopic, QuorumListener,
    QuorumPartition, QuorumReplica, RemoveRaftVoterRequest,
};
use protocol::{BrokerId, ErrorCode, Uuid};

use crate::support::{
    ACKS_ALL, Client, Cluster, Producer, TopicPartition, tidemark, wait_for, wait_until,
};

pub const SMALL_SNAPSHOTS: &str = "metadata.log.max.record.bytes.between.snapshots=4096";

/// Adds to a node's file, where the later line wins.
pub fn set(cluster: &Cluster, id: i32, setting: &str) {
    let text = fs::read_to_string(cluster.file(id)).unwrap();
    fs::write(cluster.file(id), format!("{text}\n{setting}\n")).unwrap();
}

pub fn list_voters(cluster: &Cluster, id: i32, voters: &[i32]) {
    let voters = voters.iter().map(|id| format!("{id}@{}", cluster.controllers[id]));
    set(cluster, id, &format!("controller.quorum.voters={}", Vec::from_iter(voters).join(",")));
}

/// Leaves the node with no voters in its settings.
pub fn bootstrap_from(cluster: &Cluster, id: i32, servers: &[i32]) {
    list_voters(cluster, id, &[]);
    let servers = Vec::from_iter(servers.iter().map(|id| cluster.controllers[id].to_string()));
    set(cluster, id, &format!("controller.quorum.bootstrap.servers={}", servers.join(",")));
}

pub fn start(cluster: &mut Cluster, ids: &[i32]) {
    for &id in ids {
        cluster.spawn(id);
    }
    ids.iter().for_each(|&id| cluster.process(id).await_ready());
}

/// What `tidemark format` prints, as an error if it fails.
pub fn format(cluster: &Cluster, id: i32, flags: &[&str]) -> Result<String, String> {
    let mut command = tidemark();
    command.args(["format", "--cluster-id", "the-id", "--config"]).arg(cluster.file(id));
    let mut process = cluster.sandbox.spawn("format", command.args(flags));
    if process.await_exit().success() { Ok(process.output()) } else { Err(process.output()) }
}

pub fn describe(cluster: &Cluster) -> QuorumPartition {
    let mut reply = cluster.client().call(&DescribeQuorumRequest::of_metadata_log());
    assert_eq!(reply.error, ErrorCode::NONE, "{:?}", reply.error_message);
    reply.topics.remove(0).partitions.remove(0)
}

pub fn ids(replicas: &[QuorumReplica]) -> Vec<i32> {
    replicas.iter().map(|replica| replica.id.0).collect()
}

/// Waits until there are just these voters, one of them leads, and none lags.
#[track_caller]
pub fn await_voters(cluster: &Cluster, voters: &[i32]) -> QuorumPartition {
    wait_for(&format!("the voters {voters:?} to be level"), || {
        let quorum = describe(cluster);
        let is_level = quorum.voters.iter().all(|voter| voter.log_end == quorum.high_watermark);
        (ids(&quorum.voters) == voters && voters.contains(&quorum.leader.0) && is_level)
            .then_some(quorum)
    })
}

/// As Kafka's tool finds it.
pub fn directory_id(cluster: &Cluster, id: i32) -> Uuid {
    let text = fs::read_to_string(cluster.data_dir(id).join("meta.properties")).unwrap();
    text.lines().find_map(|line| Uuid::parse(line.strip_prefix("directory.id=")?)).unwrap()
}

pub fn listener(address: SocketAddr) -> QuorumListener {
    QuorumListener {
        name: "CONTROLLER".into(),
        host: address.ip().to_string(),
        port: address.port(),
    }
}

pub fn addition(cluster: &Cluster, id: i32) -> AddRaftVoterRequest {
    AddRaftVoterRequest {
        timeout_ms: 25_000,
        id: BrokerId(id),
        directory_id: directory_id(cluster, id),
        listeners: vec![listener(cluster.controllers[&id])],
        ..Default::default()
    }
}

pub fn removal(cluster: &Cluster, id: i32) -> RemoveRaftVoterRequest {
    let directory_id = directory_id(cluster, id);
    RemoveRaftVoterRequest { cluster_id: None, id: BrokerId(id), directory_id }
}

/// A request that is sent again after an election may meet its own effect.
#[track_caller]
pub fn add(cluster: &Cluster, id: i32) {
    assert!(!ids(&describe(cluster).voters).contains(&id));
    let reply = cluster.client().call(&addition(cluster, id));
    assert!(matches!(reply.error, ErrorCode::NONE | ErrorCode::DUPLICATE_VOTER), "{reply:?}");
    assert!(ids(&describe(cluster).voters).contains(&id));
}

#[track_caller]
pub fn remove(cluster: &Cluster, id: i32) {
    assert!(ids(&describe(cluster).voters).contains(&id));
    let reply = cluster.client().call(&removal(cluster, id));
    assert!(matches!(reply.error, ErrorCode::NONE | ErrorCode::VOTER_NOT_FOUND), "{reply:?}");
    assert!(!ids(&describe(cluster).voters).contains(&id), "{reply:?}");
}

pub fn numbered(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("record {number}")).collect()
}

/// Runs `work` while records and topics are written, and checks that no acknowledged one is lost.
/// The brokers must stay up. `work` gets a call that waits for more of both.
pub fn under_load(
    cluster: &mut Cluster,
    partition: &TopicPartition,
    work: impl FnOnce(&mut Cluster, &dyn Fn()),
) {
    let (client, rounds) = (cluster.client(), &AtomicUsize::new(0));
    let mut producer = Producer::new(&client, partition, ACKS_ALL);
    thread::scope(|scope| {
        // Dropping the sender ends the writes, also when this thread panics.
        let (_keep_writing, wanted) = mpsc::channel::<()>();
        scope.spawn(move || {
            while wanted.try_recv() == Err(TryRecvError::Empty) {
                let round = rounds.load(SeqCst);
                producer.write_each(&[format!("record {round}")]);
                create_topic(&client, &format!("topic-{round}"));
                rounds.store(round + 1, SeqCst);
                thread::sleep(std::time::Duration::from_millis(20));
            }
        });
        let progress = || {
            let before = rounds.load(SeqCst);
            wait_until("more writes", || rounds.load(SeqCst) > before + 5);
        };
        progress();
        work(cluster, &progress);
        progress();
    });
    let (client, rounds) = (cluster.client(), rounds.load(SeqCst));
    assert_eq!(client.read(partition), numbered(rounds));
    // Only the quorum's own state can refuse a name.
    for round in 0..rounds {
        let name = format!("topic-{round}");
        assert_eq!(create_topic(&client, &name), ErrorCode::TOPIC_ALREADY_EXISTS, "{name}");
    }
}

fn create_topic(client: &Client, name: &str) -> ErrorCode {
    let topics = vec![NewTopic { name: name.into(), ..Default::default() }];
    let error = client.call(&CreateTopicsRequest { topics, ..Default::default() }).topics[0].error;
    assert!(matches!(error, ErrorCode::NONE | ErrorCode::TOPIC_ALREADY_EXISTS), "{error}");
    error
}
