//! A node that cannot start says why, and what to do, in one line.

use std::net::TcpListener;

use crate::checks::{assert_halts, assert_refused};
use crate::support::{COMBINED, Cluster, Role};

const ALONE: &[Role] = &[Role::Combined];

#[test]
fn a_bad_setting() {
    for (setting, cause, cure) in [
        ("num.partitions=many", ["num.partitions", "many"], "whole number"),
        ("log.segment.bytes=12", ["log.segment.bytes", "12"], "1048576"),
        ("zookeeper.connect=localhost", ["zookeeper.connect", "not used"], "remove it"),
    ] {
        let cluster = Cluster::new(ALONE, &[setting]);
        assert_refused(&cluster.sandbox, &mut cluster.command(1), &cause, cure);
        assert!(!cluster.data_dir(1).exists());
    }
}

#[test]
fn a_busy_port() {
    for is_controllers in [false, true] {
        let cluster = Cluster::new(ALONE, &[]);
        let address = if is_controllers { cluster.controllers[&1] } else { cluster.brokers[&1] };
        let _holder = TcpListener::bind(address).unwrap();
        let cause = ["cannot listen", &address.to_string()];
        assert_refused(&cluster.sandbox, &mut cluster.command(1), &cause, "choose another");
    }
}

#[test]
fn a_locked_directory() {
    let cluster = Cluster::start(ALONE, &[]);
    let dir = cluster.data_dir(1);
    let cause = [dir.to_str().unwrap(), "locked by another process"];
    assert_refused(&cluster.sandbox, &mut cluster.command(1), &cause, "its own log.dirs");
    assert_eq!(cluster.connect(1).metadata(None).unwrap().brokers.len(), 1, "the owner goes on");
}

#[test]
fn a_cluster_id_that_is_not_the_directorys() {
    let mut cluster = Cluster::new(ALONE, &[]);
    let mut command = cluster.command(1);
    cluster.spawn_with(1, command.env("CLUSTER_ID", "first")).await_ready();
    cluster.stop(1);

    let cause = ["belongs to cluster first", "second"];
    assert_refused(&cluster.sandbox, command.env("CLUSTER_ID", "second"), &cause, "correct the id");
}

#[test]
fn a_cluster_id_that_is_not_the_quorums() {
    let mut cluster = Cluster::new(&[COMBINED, &[Role::Broker]].concat(), &[]);
    for id in 1..=3 {
        cluster.spawn_with(id, cluster.command(id).env("CLUSTER_ID", "id-one"));
    }
    (1..=3).for_each(|id| cluster.process(id).await_ready());
    cluster.stop(3);

    // A voter, and then a broker.
    for id in [3, 4] {
        let mut command = cluster.command(id);
        command.env("CLUSTER_ID", "id-two").args(["--override", &format!("log.dirs=other-{id}")]);
        let cause = ["id-two", "id-one"];
        let cure = "correct controller.quorum.voters";
        assert_halts(cluster.spawn_with(id, &mut command), &cause, cure);
        assert_eq!(cluster.reap().len(), 1);
    }
    cluster.client().await_brokers(2);
}

#[test]
fn a_node_id_that_is_not_the_directorys() {
    let mut cluster = Cluster::start(&[Role::Broker, Role::Controller], &[]);
    cluster.stop(1);

    let mut command = cluster.command(1);
    command.args(["--override", "node.id=7"]);
    let cause = ["belongs to node 1", "node.id is 7"];
    assert_refused(&cluster.sandbox, &mut command, &cause, "correct node.id");
}
