//! Nodes whose disks hold less than the cluster, or more.

use std::fs;

use crate::checks::{
    MIN_ISR_2, assert_all_hold, assert_halts, assert_logged, new_partition, numbered,
};
use crate::support::{COMBINED, Cluster, Role, SEPARATE, wait_for};

const SMALL_SEGMENTS: &str = "internal.segment.bytes=1024";

#[test]
fn an_emptied_disk_is_refilled() {
    let mut cluster = Cluster::start(COMBINED, &[]);
    let partition = new_partition(&cluster, &[1, 2, 3], &[MIN_ISR_2, SMALL_SEGMENTS]);
    cluster.client().write(&partition, &numbered(0..100));

    cluster.kill(1);
    fs::remove_dir_all(cluster.data_dir(1)).unwrap();
    cluster.start_node(1);
    let leader = cluster.client().await_isr(&partition, &[1, 2, 3]);
    assert_ne!(leader, 1);
    assert_all_hold(&cluster, &partition, 0, &numbered(0..100));

    // Now both the quorum and the partition depend on the refilled node.
    cluster.kill(leader);
    cluster.client().write(&partition, &numbered(100..110));
    assert_eq!(cluster.client().await_isr(&partition, &[1, 5 - leader]), 1);
    assert_eq!(cluster.client().read(&partition), numbered(0..110));
}

#[test]
fn a_follower_behind_the_leaders_retention_starts_over() {
    let eager = ["log.retention.check.interval.ms=50", "log.initial.task.delay.ms=0"];
    let mut cluster = Cluster::start(SEPARATE, &eager);
    let settings = [MIN_ISR_2, SMALL_SEGMENTS, "retention.bytes=2048"];
    let partition = new_partition(&cluster, &[1, 2, 3], &settings);
    cluster.client().write(&partition, &numbered(0..5));
    cluster.stop(3);

    cluster.client().write(&partition, &numbered(5..200));
    wait_for("retention to pass the follower", || {
        cluster.connect(1).log_start(&partition).unwrap().ok().filter(|&start| start > 5)
    });
    cluster.start_node(3);
    cluster.client().await_isr(&partition, &[1, 2, 3]);

    assert_logged(&cluster, "emptying the log, which ends at offset 5");
    assert!(cluster.connect(3).log_start(&partition).unwrap().unwrap() > 5);
    // Fewer bytes than retention keeps.
    assert_all_hold(&cluster, &partition, 180, &numbered(180..200));
}

#[test]
fn a_broker_keeps_its_logs_when_the_quorum_has_lost_all_metadata() {
    let mut cluster = Cluster::new(&[Role::Broker, Role::Controller], &[]);
    // With the id given, the cluster that begins again cannot be told apart by it.
    let mut controller = cluster.command(2);
    controller.env("CLUSTER_ID", "same-as-ever");
    cluster.spawn_with(2, &mut controller);
    cluster.start_all();
    let partition = new_partition(&cluster, &[1], &[]);
    cluster.client().write(&partition, &numbered(0..5));
    cluster.stop(1);
    cluster.stop(2);

    let backup = cluster.sandbox.path("backup");
    fs::rename(cluster.data_dir(2), &backup).unwrap();
    cluster.spawn_with(2, &mut controller).await_ready();
    // The first refusal must not make the second start look legitimate.
    for _ in 0..2 {
        let cause = ["holds partitions that the quorum has never known"];
        assert_halts(cluster.spawn(1), &cause, "restore the controllers' metadata.log.dir");
        cluster.reap();
    }

    cluster.stop(2);
    fs::remove_dir_all(cluster.data_dir(2)).unwrap();
    fs::rename(&backup, cluster.data_dir(2)).unwrap();
    cluster.start_all();
    assert_eq!(cluster.client().read(&partition), numbered(0..5));
}

#[test]
fn a_topic_that_syncs_every_record_replicates_and_recovers() {
    let mut cluster = Cluster::start(SEPARATE, &[]);
    let settings = [MIN_ISR_2, SMALL_SEGMENTS, "flush.messages=1"];
    let partition = new_partition(&cluster, &[1, 2, 3], &settings);
    cluster.client().write(&partition, &numbered(0..30));

    (1..=3).for_each(|id| cluster.kill(id));
    cluster.start_all();
    cluster.client().write(&partition, &numbered(30..60));
    assert_all_hold(&cluster, &partition, 0, &numbered(0..60));
}
