//! Brokers when the quorum's log has been cut short, and when the quorum is down.

use std::fs;

use crate::operator::*;
use crate::support::Role::{Broker, Controller};
use crate::support::{ACKS_ALL, Cluster, Producer, SEPARATE, wait_until};

#[test]
fn the_log_is_bounded_and_a_broker_starts_from_the_snapshot() {
    const TOPICS: usize = 100;
    let mut cluster = Cluster::new(&[Broker, Broker, Controller], &[SMALL_SNAPSHOTS]);
    start(&mut cluster, &[1, 3]);
    // The names alone are five times the limit.
    let name = |number: usize| format!("{number:0>200}");
    for number in 0..TOPICS {
        cluster.client().create_topic(&name(number), &[&[1]], &[]);
    }
    let dir = cluster.data_dir(3).join("__cluster_metadata");
    let size = |file| fs::metadata(dir.join(file)).unwrap().len();
    wait_until("a short log", || size("log") < 2 * 4096);
    assert!(size("snapshot") > 4 * 4096);

    // After a restart, the early records are nowhere but in the snapshot.
    cluster.kill(3);
    start(&mut cluster, &[2, 3]);
    let topics = cluster.connect(2).metadata(None).unwrap().topics;
    let mut names = Vec::from_iter(topics.into_iter().filter_map(|topic| topic.name));
    names.sort();
    assert_eq!(names, Vec::from_iter((0..TOPICS).map(name)));
}

#[test]
fn partitions_keep_serving_while_the_quorum_is_down() {
    let mut cluster = Cluster::start(SEPARATE, &[]);
    let client = cluster.client();
    let partition =
        client.create_topic("events", &[&[1, 2, 3]], &["min.insync.replicas=2"]).remove(0);
    client.await_isr(&partition, &[1, 2, 3]);
    let (mut producer, records) = (Producer::new(&client, &partition, ACKS_ALL), numbered(60));
    producer.write_each(&records[..20]);

    cluster.kill(4);
    // By the time that they say so, the outage has outlasted a session.
    (1..=3).for_each(|id| cluster.process(id).await_output("cannot reach controller 4"));
    producer.write_each(&records[20..40]);
    assert_eq!(client.read(&partition), records[..40]);

    cluster.start_node(4);
    producer.write_each(&records[40..]);
    assert_eq!(client.read(&partition), records);
}
