//! A full disk, with the quorum's log on it too.

use std::fs;

use protocol::messages::{
    CreateTopicsRequest, DeleteRecordsRequest, NewTopic, TOPIC_RESOURCE, TrimPartition, TrimTopic,
};
use protocol::{ErrorCode, Offset};

use crate::checks::{assert_all_hold, assert_logged, new_partition, numbered, set_config};
use crate::small_disk::SmallDisk;
use crate::support::{
    ACKS_ALL, Cluster, Role, SEPARATE, TopicPartition, batch, wait_for, wait_until,
};

const EAGER_RETENTION: [&str; 2] =
    ["log.retention.check.interval.ms=50", "log.initial.task.delay.ms=0"];
const SMALL_SEGMENTS: &str = "internal.segment.bytes=500000";
/// Batches of this size are copied into the mapping, where a missing block would be SIGBUS.
const MAPPED_BYTES: usize = 10_000;
/// And those of this size are written through the file.
const WRITTEN_BYTES: usize = 150_000;
/// More than a ballast can have let go of since the disk was last filled.
const HOPELESS_BYTES: usize = 400_000;

fn single_node() -> Option<(Cluster, SmallDisk)> {
    let mut cluster = Cluster::new(&[Role::Combined], &EAGER_RETENTION);
    let disk = SmallDisk::under(&cluster, 1)?;
    cluster.start_all();
    Some((cluster, disk))
}

fn value(number: usize, bytes: usize) -> String {
    format!("{number} ") + &"x".repeat(bytes)
}

/// One attempt, once node 1 leads.
#[track_caller]
fn produce(cluster: &Cluster, to: &TopicPartition, value: &str) -> Result<i64, ErrorCode> {
    wait_for("a leader", || {
        let answer = cluster.connect(1).produce(to, ACKS_ALL, &batch(&[value], None)).unwrap();
        (answer != Err(ErrorCode::NOT_LEADER_OR_FOLLOWER)).then_some(answer)
    })
}

/// Returns the values that were acknowledged.
#[track_caller]
fn write_until_refused(cluster: &Cluster, to: &TopicPartition, bytes: usize) -> Vec<String> {
    let (mut leader, mut written) = (cluster.connect(1), Vec::new());
    loop {
        let value = value(written.len(), bytes);
        match leader.produce(to, ACKS_ALL, &batch(&[&value], None)).unwrap() {
            Ok(_) => written.push(value),
            Err(code) => {
                assert_eq!(code, ErrorCode::KAFKA_STORAGE_ERROR);
                return written;
            }
        }
        assert!(written.len() * bytes < 8 << 20, "more was acknowledged than the disk holds");
    }
}

#[track_caller]
fn await_write(cluster: &Cluster, to: &TopicPartition, value: &str) -> i64 {
    wait_for("writes to resume", || match produce(cluster, to, value) {
        Err(ErrorCode::KAFKA_STORAGE_ERROR) => None,
        answer => Some(answer.unwrap()),
    })
}

#[test]
fn a_disk_full_of_records_is_read_restarted_and_emptied_by_a_deletion() {
    for bytes in [MAPPED_BYTES, WRITTEN_BYTES] {
        let Some((mut cluster, disk)) = single_node() else { return };
        let partition = new_partition(&cluster, &[1], &[]);
        let other = cluster.client().create_topic("other", &[&[1]], &[]).remove(0);
        let written = write_until_refused(&cluster, &partition, bytes);
        assert!(written.len() * bytes > 7 << 20, "only {} batches fitted", written.len());

        let assert_full_and_whole = |cluster: &Cluster| {
            disk.fill();
            for to in [&partition, &other] {
                let refused = produce(cluster, to, &value(0, HOPELESS_BYTES));
                assert_eq!(refused, Err(ErrorCode::KAFKA_STORAGE_ERROR));
            }
            assert!(cluster.client().read(&partition) == written, "records have changed");
        };
        assert_full_and_whole(&cluster);
        for (end, start) in
            [(Cluster::stop as fn(&mut _, _), "a clean"), (Cluster::kill, "an unclean")]
        {
            end(&mut cluster, 1);
            disk.fill();
            cluster.start_node(1);
            cluster.process(1).await_output(&format!("after {start} shutdown"));
            assert_full_and_whole(&cluster);
        }

        cluster.client().delete_topic(&partition.topic);
        assert_eq!(await_write(&cluster, &other, "again"), 0);
        assert_eq!(cluster.client().read(&other), ["again"]);
        cluster.stop(1);
    }
}

#[test]
fn retention_frees_a_disk_that_a_stranger_has_filled() {
    let Some((mut cluster, disk)) = single_node() else { return };
    let partition = new_partition(&cluster, &[1], &[SMALL_SEGMENTS]);
    let mut written = Vec::from_iter((0..200).map(|number| value(number, MAPPED_BYTES)));
    cluster.client().write(&partition, &written);

    // Killed before it has noticed.
    disk.fill();
    cluster.kill(1);
    cluster.start_node(1);
    assert!(cluster.client().read(&partition) == written, "records have changed");
    disk.fill();
    written.extend(write_until_refused(&cluster, &partition, MAPPED_BYTES));
    assert_logged(&cluster, "writes to this directory are refused until it has room");
    let said = || cluster.sandbox.lines_with("No space left").len();
    let before = said();
    for _ in 0..50 {
        let refused = produce(&cluster, &partition, &value(0, HOPELESS_BYTES));
        assert_eq!(refused, Err(ErrorCode::KAFKA_STORAGE_ERROR));
    }
    assert!(said() < before + 20, "{before} lines, and then {}", said());

    // This takes every segment, so the log needs a new file and a snapshot first.
    disk.fill();
    set_config(&cluster, TOPIC_RESOURCE, &partition.topic, "retention.ms=1");
    let end = written.len() as i64;
    wait_until("retention", || cluster.connect(1).log_start(&partition).unwrap() == Ok(end));
    set_config(&cluster, TOPIC_RESOURCE, &partition.topic, "retention.ms=-1");
    assert_eq!(await_write(&cluster, &partition, "again"), end);
    assert_logged(&cluster, "has room, and takes writes again");

    cluster.kill(1);
    cluster.start_node(1);
    assert_eq!(produce(&cluster, &partition, "and again"), Ok(end + 1));
}

#[test]
fn a_quorum_without_ballast_waits_for_room_and_can_be_stopped_meanwhile() {
    let Some((mut cluster, disk)) = single_node() else { return };
    let partition = new_partition(&cluster, &[1], &[]);
    cluster.client().write(&partition, &numbered(0..5));
    // Its records outweigh the ballast.
    let create = |cluster: &mut Cluster, name: &str| {
        disk.fill();
        let topic = NewTopic { name: name.into(), partitions: 10_000, ..Default::default() };
        let request =
            CreateTopicsRequest { topics: vec![topic], timeout_ms: 60_000, ..Default::default() };
        let mut connection = cluster.connect(1);
        connection.send(&request, 5).unwrap();
        cluster.process(1).await_output("the quorum's log waits for room");
        assert_eq!(cluster.client().read(&partition), numbered(0..5));
        connection
    };

    let _unanswered = create(&mut cluster, "never");
    cluster.stop(1);
    disk.remove_filling();
    cluster.start_node(1);

    let _unanswered = create(&mut cluster, "late");
    disk.remove_filling();
    wait_until("the topic", || {
        !cluster.connect(1).metadata(Some("late")).unwrap().topics[0].error.is_error()
    });
    assert_eq!(await_write(&cluster, &partition, "again"), 5);
}

#[test]
fn a_follower_with_a_full_disk_leaves_the_isr_starts_over_and_returns() {
    // The writes below would wait for that long if it did not leave by itself.
    let settings = [&EAGER_RETENTION[..], &["replica.lag.time.max.ms=600000"]].concat();
    let mut cluster = Cluster::new(SEPARATE, &settings);
    let Some(disk) = SmallDisk::under(&cluster, 3) else { return };
    cluster.start_all();
    let partition = new_partition(&cluster, &[1, 2, 3], &["internal.segment.bytes=30000"]);
    let values = Vec::from_iter((0..30).map(|number| value(number, MAPPED_BYTES)));
    cluster.client().write(&partition, &values[..1]);

    disk.fill();
    cluster.client().write(&partition, &values[1..]);
    cluster.client().await_isr(&partition, &[1, 2]);
    // Emptying its log needs a new directory, before the old one is removed.
    disk.fill();
    set_config(&cluster, TOPIC_RESOURCE, &partition.topic, "retention.bytes=200000");
    wait_until("the follower to start over", || {
        cluster.connect(3).log_start(&partition).unwrap().unwrap() > 5
    });
    assert_logged(&cluster, "emptying the log");

    disk.remove_filling();
    cluster.client().await_isr(&partition, &[1, 2, 3]);
    assert_all_hold(&cluster, &partition, 15, &values[15..]);
    assert_eq!(fs::metadata(cluster.data_dir(3).join("ballast")).unwrap().len(), 256 << 10);
}

#[test]
fn a_follower_that_starts_on_a_full_disk_takes_up_its_leaders_start_once_there_is_room() {
    let mut cluster = Cluster::new(SEPARATE, &[]);
    let Some(disk) = SmallDisk::under(&cluster, 3) else { return };
    cluster.start_all();
    let partitions = cluster.client().create_topic("events", &[&[1, 2, 3], &[1, 2, 3]], &[]);
    let (trimmed, empty) = (&partitions[0], &partitions[1]);
    // Not a stop, whose marker would free some room at the next start.
    cluster.kill(3);
    cluster.client().write(trimmed, &numbered(0..10));
    let partitions = vec![TrimPartition { index: 0, offset: Offset(5) }];
    let topics = vec![TrimTopic { name: "events".into(), partitions }];
    cluster.connect(1).call(&DeleteRecordsRequest { topics, timeout_ms: 30_000 }, 2).unwrap();
    fs::remove_file(cluster.data_dir(3).join("ballast")).unwrap();
    disk.fill();
    cluster.start_node(3);
    // One fetch is for both.
    cluster.client().await_isr(empty, &[1, 2, 3]);
    disk.remove_filling();
    cluster.client().await_isr(trimmed, &[1, 2, 3]);
    assert_eq!(cluster.connect(3).log_start(trimmed).unwrap(), Ok(5));
}
