//! Log directories that stop working. A file takes the directory's place, which fails root too.

use std::fs::{self, OpenOptions};
use std::io::Write;
use std::path::{Path, PathBuf};

use protocol::messages::{DescribeLogDirsRequest, MetadataPartition};
use protocol::{BrokerId, ErrorCode};

use crate::checks::{MIN_ISR_2, assert_all_hold, assert_refused, numbered};
use crate::support::{
    ACKS_ALL, Cluster, Role, SEPARATE, TopicPartition, batch, tidemark, wait_until,
};

/// A broken directory is then noticed at the latest by the checkpoint after a write.
const EAGER_CHECKPOINTS: &str = "replica.high.watermark.checkpoint.interval.ms=20";
const STORAGE_ERROR: ErrorCode = ErrorCode::KAFKA_STORAGE_ERROR;

/// Gives node 1 a second log directory, which takes its second partition.
pub fn add_log_dir(cluster: &Cluster) -> PathBuf {
    let (first, second) = (cluster.data_dir(1), cluster.sandbox.path("second"));
    let mut file = OpenOptions::new().append(true).open(cluster.file(1)).unwrap();
    writeln!(file, "\nlog.dirs={},{}", first.display(), second.display()).unwrap();
    second
}

fn break_dir(dir: &Path) {
    fs::rename(dir, dir.with_extension("away")).unwrap();
    fs::write(dir, "").unwrap();
}

fn mend_dir(dir: &Path) {
    fs::remove_file(dir).unwrap();
    fs::rename(dir.with_extension("away"), dir).unwrap();
}

/// The answer does not matter: either the append or the checkpoint after it meets the fault.
fn provoke(cluster: &Cluster, partition: &TopicPartition) {
    let _ = cluster.connect(1).produce(partition, 1, &batch(&["provocation"], None));
}

#[track_caller]
pub fn await_offline(cluster: &Cluster, partition: &TopicPartition, leader: i32, offline: &[i32]) {
    let is_so = |it: &MetadataPartition| {
        it.leader.0 == leader && it.offline_replicas.iter().map(|id| &id.0).eq(offline)
    };
    wait_until(&format!("{partition} to have leader {leader} and {offline:?} offline"), || {
        let topic = cluster.connect(1).metadata(Some(&partition.topic)).unwrap().topics.remove(0);
        is_so(&topic.partitions[partition.index as usize])
    });
}

/// Each directory's error, and its number of partitions.
fn log_dirs(cluster: &Cluster) -> Vec<(ErrorCode, usize)> {
    let reply = cluster.connect(1).call(&DescribeLogDirsRequest { topics: None }, 4).unwrap();
    let dirs = reply.dirs.iter();
    dirs.map(|dir| (dir.error, dir.topics.iter().map(|it| it.partitions.len()).sum())).collect()
}

#[track_caller]
fn assert_stops(cluster: &mut Cluster, why: &str) {
    assert_eq!(cluster.process(1).await_exit().code(), Some(1));
    let ended = cluster.reap().remove(0);
    assert!(ended.contains("error: ") && ended.contains(why), "{ended}");
}

#[test]
fn a_failed_directory_takes_only_its_own_replicas_offline() {
    let mut cluster = Cluster::new(SEPARATE, &[EAGER_CHECKPOINTS]);
    let second = add_log_dir(&cluster);
    cluster.start_all();
    // Node 1 deals them out in turn, so the odd ones are in the second directory.
    let replicas: [&[i32]; 6] =
        [&[1, 2, 3], &[1, 2, 3], &[1, 2, 3], &[2, 1, 3], &[1, 2, 3], &[1, 2, 3]];
    let events = cluster.client().create_topic("events", &replicas, &[MIN_ISR_2]);
    let (sound, led, followed, provoked) = (&events[0], &events[1], &events[3], &events[5]);
    events.iter().for_each(|partition| cluster.client().write(partition, &numbered(0..5)));
    let mut lone = cluster.client().create_topic("lone", &[&[1], &[1]], &[]);
    lone.iter().for_each(|partition| cluster.client().write(partition, &numbered(0..5)));
    let lone = lone.remove(1);
    assert_eq!(log_dirs(&cluster), [(ErrorCode::NONE, 4); 2]);

    break_dir(&second);
    provoke(&cluster, provoked);
    let assert_degraded = |cluster: &Cluster| {
        await_offline(cluster, led, 2, &[1]);
        await_offline(cluster, followed, 2, &[1]);
        await_offline(cluster, &lone, BrokerId::NONE.0, &[1]);
        for partition in [led, followed, &lone] {
            let mut broker = cluster.connect(1);
            let produced = broker.produce(partition, ACKS_ALL, &batch(&["refused"], None));
            assert_eq!(produced.unwrap(), Err(STORAGE_ERROR));
            assert_eq!(broker.fetch(partition, 0, 0).unwrap().err(), Some(STORAGE_ERROR));
        }
        cluster.client().await_isr(led, &[2, 3]);
        cluster.client().await_isr(sound, &[1, 2, 3]);
    };
    assert_degraded(&cluster);
    await_offline(&cluster, sound, 1, &[]);
    [sound, led, followed].iter().for_each(|it| cluster.client().write(it, &numbered(5..10)));
    for partition in cluster.client().create_topic("new", &[&[1], &[1]], &[]) {
        cluster.client().write(&partition, &numbered(0..1));
    }
    assert_eq!(log_dirs(&cluster), [(ErrorCode::NONE, 6), (STORAGE_ERROR, 0)]);

    // A directory that has failed stays so, even if it looks well again.
    mend_dir(&second);
    cluster.stop(1);
    let is_marked = |dir: &Path| dir.join("clean-shutdown").exists();
    assert_eq!((is_marked(&cluster.data_dir(1)), is_marked(&second)), (true, false));

    break_dir(&second);
    cluster.start_node(1);
    assert_degraded(&cluster);
    assert_eq!(log_dirs(&cluster), [(ErrorCode::NONE, 6), (STORAGE_ERROR, 0)]);

    cluster.stop(1);
    mend_dir(&second);
    cluster.start_node(1);
    for partition in [sound, led, followed] {
        cluster.client().await_isr(partition, &[1, 2, 3]);
        assert_all_hold(&cluster, partition, 0, &numbered(0..10));
    }
    await_offline(&cluster, &lone, 1, &[]);
    assert_eq!(cluster.client().read(&lone), numbered(0..5));
}

#[test]
fn a_directory_that_fails_while_its_broker_is_down_makes_the_start_unclean() {
    let mut cluster = Cluster::new(&[Role::Combined], &[]);
    let second = add_log_dir(&cluster);
    cluster.start_all();
    let partitions = cluster.client().create_topic("events", &[&[1], &[1]], &[]);
    partitions.iter().for_each(|partition| cluster.client().write(partition, &numbered(0..5)));
    cluster.stop(1);

    break_dir(&second);
    let mut format = tidemark();
    format.args(["format", "-g", "-t", "any", "-c"]).arg(cluster.file(1));
    assert_refused(&cluster.sandbox, &mut format, &["second", "not a directory"], "log.dirs");
    cluster.start_node(1);
    cluster.process(1).await_output("registered with epoch");
    assert!(cluster.process(1).has_said("after an unclean shutdown"));
    assert_eq!(cluster.client().read(&partitions[0]), numbered(0..5));
    await_offline(&cluster, &partitions[1], BrokerId::NONE.0, &[1]);

    cluster.stop(1);
    mend_dir(&second);
    cluster.start_node(1);
    assert_eq!(cluster.client().read(&partitions[1]), numbered(0..5));
}

#[test]
fn a_node_stops_without_its_last_directory_or_that_of_its_quorum() {
    for (roles, breaks_both) in
        [(&[Role::Broker, Role::Controller][..], true), (&[Role::Combined], false)]
    {
        let mut cluster = Cluster::new(roles, &[EAGER_CHECKPOINTS]);
        let second = add_log_dir(&cluster);
        cluster.start_all();
        let partitions = cluster.client().create_topic("events", &[&[1], &[1]], &[]);
        if breaks_both {
            break_dir(&second);
            provoke(&cluster, &partitions[1]);
            await_offline(&cluster, &partitions[1], BrokerId::NONE.0, &[1]);
        }
        break_dir(&cluster.data_dir(1));
        provoke(&cluster, &partitions[0]);
        assert_stops(&mut cluster, "repair the disk and start again");
    }
}

#[test]
fn a_broker_that_cannot_tell_the_controller_stops() {
    let roles = [Role::Broker, Role::Controller];
    let mut cluster = Cluster::new(&roles, &["log.dir.failure.timeout.ms=100"]);
    let second = add_log_dir(&cluster);
    cluster.start_all();
    let partitions = cluster.client().create_topic("events", &[&[1], &[1]], &[]);
    cluster.kill(2);
    break_dir(&second);
    provoke(&cluster, &partitions[1]);
    assert_stops(&mut cluster, "log.dir.failure.timeout.ms");
}
