//! Disks that take their time: what waits for them, and what must not.

use protocol::ErrorCode;

use crate::checks::{ENDLESS_SESSION, await_log_end, numbered};
use crate::faulty_files::{Call, FaultyFiles, InnerNode};
use crate::support::{ACKS_ALL, Client, Cluster, Role, batch, wait_until};

/// Node 1 runs on the files.
fn two_brokers(files: &FaultyFiles) -> (Cluster, InnerNode, Client) {
    let roles = [Role::Broker, Role::Broker, Role::Controller];
    let mut cluster = Cluster::new(&roles, &[ENDLESS_SESSION]);
    cluster.start_node(3);
    cluster.start_node(2);
    let node = InnerNode::start(cluster.file(1), files);
    let client = Client::new([cluster.brokers[&1]]);
    client.await_brokers(2);
    (cluster, node, client)
}

#[test]
fn writes_that_come_during_a_sync_share_the_next() {
    let files = FaultyFiles::default();
    let (cluster, node, client) = two_brokers(&files);
    let durable = client.create_topic("durable", &[&[1]], &["flush.messages=1"]).remove(0);
    client.write(&durable, &numbered(0..1));

    let gate = files.hold(Call::Sync, &cluster.data_dir(1).join("durable-0"));
    let mut writers = Vec::from_iter((0..20).map(|_| cluster.connect(1)));
    for (writer, end) in writers.iter_mut().zip(2..) {
        writer.send_batch(&durable, ACKS_ALL, &batch(&["shared"], None)).unwrap();
        await_log_end(&cluster, 1, &durable, end);
        wait_until("the first sync", || gate.arrivals() > 0);
    }
    gate.open();
    for writer in &mut writers {
        let reply = writer.receive_produced().unwrap();
        assert_eq!(reply.topics[0].partitions[0].error, ErrorCode::NONE);
    }
    assert_eq!(gate.arrivals(), 2);
    node.stop().unwrap();
}

#[test]
fn a_follower_speaks_for_no_unsynced_record_and_goes_on_with_other_partitions() {
    let files = FaultyFiles::default();
    let (cluster, node, client) = two_brokers(&files);
    let durable = client.create_topic("durable", &[&[2, 1]], &["flush.messages=1"]).remove(0);
    let other = client.create_topic("other", &[&[2, 1]], &[]).remove(0);
    client.write(&durable, &numbered(0..1));

    let gate = files.hold(Call::Sync, &cluster.data_dir(1).join("durable-0"));
    let mut writer = cluster.connect(2);
    writer.send_batch(&durable, ACKS_ALL, &batch(&["waits"], None)).unwrap();
    wait_until("the follower's sync", || gate.arrivals() > 0);
    client.write(&other, &numbered(0..5));
    assert_eq!(client.state(&other).unwrap().isr.len(), 2);
    assert_eq!(client.read(&durable), numbered(0..1));

    gate.open();
    assert_eq!(writer.receive_produced().unwrap().topics[0].partitions[0].error, ErrorCode::NONE);
    node.stop().unwrap();
}

#[test]
fn a_follower_syncs_what_it_finds_after_a_crash_before_it_speaks_for_it() {
    let files = FaultyFiles::default();
    let (mut cluster, node, client) = two_brokers(&files);
    node.stop().unwrap();
    cluster.start_node(1);
    client.await_brokers(2);
    let durable = client.create_topic("durable", &[&[2, 1]], &["flush.messages=1"]).remove(0);
    let other = client.create_topic("other", &[&[2, 1]], &[]).remove(0);
    client.write(&durable, &numbered(0..3));
    cluster.kill(1);

    let gate = files.hold(Call::Sync, &cluster.data_dir(1).join("durable-0"));
    let node = InnerNode::start(cluster.file(1), &files);
    wait_until("the follower's sync", || gate.arrivals() > 0);
    client.await_isr(&other, &[1, 2]);
    client.write(&other, &numbered(0..5));
    assert_eq!(client.state(&durable).unwrap().isr, [2]);

    gate.open();
    client.await_isr(&durable, &[1, 2]);
    node.stop().unwrap();
}

#[test]
fn a_follower_that_catches_up_from_the_disk_holds_up_no_other_partition() {
    let files = FaultyFiles::default();
    let (mut cluster, node, client) = two_brokers(&files);
    let old = client.create_topic("old", &[&[1, 2]], &[]).remove(0);
    let live = client.create_topic("live", &[&[1, 2]], &[]).remove(0);
    cluster.stop(2);
    client.write(&old, &numbered(0..5));
    node.stop().unwrap();
    let node = InnerNode::start(cluster.file(1), &files);

    let gate = files.hold(Call::Open, &cluster.data_dir(1).join("old-0"));
    cluster.start_node(2);
    wait_until("the cold read", || gate.arrivals() > 0);
    client.await_isr(&live, &[1, 2]);
    client.write(&live, &numbered(0..5));
    assert_eq!(client.state(&old).unwrap().isr, [1]);

    gate.open();
    client.await_isr(&old, &[1, 2]);
    node.stop().unwrap();
}
