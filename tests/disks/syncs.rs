//! Syncs that fail once. The next would succeed, without writing what the first has lost.

use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, mpsc};
use std::thread;

use host::Fault;
use protocol::messages::{
    CreateTopicsRequest, NewTopic, ProducePartition, ProduceRequest, ProduceTopic,
};
use protocol::records::Batch;
use protocol::{BrokerId, ErrorCode, LeaderEpoch, PartitionId, Uuid};
use storage::{Limits, Log, LogConfig, LogName, Storage};

use crate::checks::{ENDLESS_SESSION, await_log_end, numbered};
use crate::failed::{add_log_dir, await_offline};
use crate::faulty_files::{FaultyFiles, InnerNode};
use crate::support::{ACKS_ALL, Client, Cluster, Role, batch, wait_until};

/// The error that most invites another try.
fn no_room() -> io::Error {
    ErrorKind::StorageFull.into()
}

#[test]
fn a_failed_sync_fails_its_directory_and_the_next_start_trusts_only_the_disk() {
    let roles = [Role::Broker, Role::Broker, Role::Controller];
    let mut cluster = Cluster::new(&roles, &[ENDLESS_SESSION]);
    let (second, files) = (add_log_dir(&cluster), FaultyFiles::default());
    cluster.start_node(3);
    cluster.start_node(2);
    let node = InnerNode::start(cluster.file(1), &files);
    let client = Client::new([cluster.brokers[&1]]);
    client.await_brokers(2);
    let synced = client.create_topic("synced", &[&[1], &[1]], &["flush.messages=1"]);
    synced.iter().for_each(|partition| client.write(partition, &numbered(0..3)));
    let awaited = client.create_topic("awaited", &[&[1, 2], &[1, 2]], &[]).remove(1);
    client.write(&awaited, &numbered(0..3));

    cluster.process(2).pause();
    let mut waiting = cluster.connect(1);
    waiting.send_batch(&awaited, ACKS_ALL, &batch(&["waits for node 2"], None)).unwrap();
    await_log_end(&cluster, 1, &awaited, 4);

    files.fail_sync(&second.join("synced-1"), no_room);
    let records = Some(batch(&["never synced"], None));
    let partitions = vec![ProducePartition { index: 1, records }];
    let topics = vec![ProduceTopic { name: "synced".into(), partitions, ..Default::default() }];
    let request = ProduceRequest { acks: 1, timeout_ms: 60_000, topics, ..Default::default() };
    let unsynced = cluster.connect(1).call(&request, 9).unwrap().topics[0].partitions[0].error;
    assert_eq!(unsynced, ErrorCode::KAFKA_STORAGE_ERROR);
    let waited = waiting.receive_produced().unwrap().topics[0].partitions[0].error;
    assert_eq!(waited, ErrorCode::KAFKA_STORAGE_ERROR);
    await_offline(&cluster, &awaited, 2, &[1]);
    await_offline(&cluster, &synced[1], BrokerId::NONE.0, &[1]);
    cluster.process(2).resume();
    client.write(&synced[0], &numbered(3..6));

    node.stop().unwrap();
    assert!(!second.join("clean-shutdown").exists());
    assert!(files.dropped_from_cache.lock().is_empty());
    let node = InnerNode::start(cluster.file(1), &files);
    let dropped = files.dropped_from_cache.lock().clone();
    assert!(dropped.contains(&second.join("synced-1/00000000000000000000.log")), "{dropped:?}");
    let is_no_segment = |path: &&PathBuf| path.extension().unwrap() != "log";
    let mut others = dropped.iter().filter(is_no_segment).peekable();
    assert!(others.peek().is_some() && others.all(|path| path.starts_with(&second)), "{dropped:?}");
    assert_eq!(client.read(&synced[1])[..3], numbered(0..3));
    client.await_isr(&awaited, &[1, 2]);
    node.stop().unwrap();
}

#[test]
fn a_failed_sync_of_the_quorums_log_stops_the_node_and_the_next_start_writes_it_again() {
    let (cluster, files) = (Cluster::new(&[Role::Combined], &[]), FaultyFiles::default());
    // The first start writes the log under another name.
    InnerNode::start(cluster.file(1), &files).stop().unwrap();
    let node = InnerNode::start(cluster.file(1), &files);
    let log = cluster.data_dir(1).join("__cluster_metadata/log");
    files.fail_sync(&log, no_room);
    let topics = vec![NewTopic { name: "events".into(), ..Default::default() }];
    let mut connection = cluster.connect(1);
    connection.send(&CreateTopicsRequest { topics, ..Default::default() }, 5).unwrap();
    let error = node.await_end().unwrap_err().to_string();
    assert!(error.contains("cannot write the quorum's log"), "{error}");
    assert!(files.dropped_bytes(&log) > 0);

    let node = InnerNode::start(cluster.file(1), &files);
    assert_eq!(files.dropped_bytes(&log), 0, "the quorum relies on a frame that the disk lacks");
    node.stop().unwrap();
}

fn name() -> LogName {
    LogName { topic: "events".into(), partition: PartitionId { topic: Uuid(7), index: 0 } }
}

fn log_of_one_record(files: &FaultyFiles, dir: &Path) -> (Arc<Storage>, Log) {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let limits = Limits { max_open_files: 8, max_mappings: 8 };
    let storage = Storage::new(runtime.block_on(async { files.host() }), limits);
    storage.begin_recovery(dir).unwrap();
    storage.end_recovery(dir);
    let mut log = Log::create(&storage, dir, name(), always_saved());
    add_record(&mut log);
    (storage, log)
}

fn always_saved() -> LogConfig {
    LogConfig { max_unsynced_bytes: 0, ..LogConfig::default() }
}

fn add_record(log: &mut Log) {
    let bytes = batch(&["record"], None);
    let mut record = Batch::parse(&bytes).unwrap();
    (record.header.base_offset, record.header.leader_epoch) = (log.end(), LeaderEpoch(0));
    log.append(&record).unwrap();
}

#[test]
fn recovery_after_a_crash_reads_the_disk_whenever_a_sync_may_have_failed() {
    type Past = fn(&mut Log, &FaultyFiles, &Arc<Storage>, &Path);
    let cases: [(&str, Past, bool); 6] = [
        ("nothing was synced", |_, _, _, _| {}, false),
        ("a snapshot followed", |log, _, _, _| log.maintain(false).unwrap().run().unwrap(), false),
        ("a flush may have been under way", |log, _, _, _| log.flush().run().unwrap(), true),
        (
            "a sync failed, and the note of it is missing",
            |log, files, storage, dir| {
                files.fail_sync(dir, no_room);
                log.flush().run().unwrap_err();
                std::fs::remove_file(dir.join("failed-sync")).unwrap();
                let name = LogName { topic: "other".into(), ..name() };
                let mut other = Log::create(storage, dir, name, always_saved());
                add_record(&mut other);
                other.maintain(false).unwrap().run().unwrap();
            },
            true,
        ),
        ("recovery was cut short", |_, _, storage, dir| storage.begin_recovery(dir).unwrap(), true),
        (
            "an earlier release ran",
            |_, _, _, dir| std::fs::remove_file(dir.join("no-sync-in-doubt")).unwrap(),
            true,
        ),
    ];
    for (case, past, reads_the_disk) in cases {
        let (dir, files) = (tempfile::tempdir().unwrap(), FaultyFiles::default());
        let (storage, mut log) = log_of_one_record(&files, dir.path());
        past(&mut log, &files, &storage, dir.path());
        add_record(&mut log);
        drop(log);
        storage.begin_recovery(dir.path()).unwrap();
        Log::open(&storage, dir.path(), name(), LogConfig::default(), false).unwrap();
        let segment = dir.path().join("events-0/00000000000000000000.log");
        let expected = Vec::from_iter(reads_the_disk.then_some(segment));
        assert_eq!(*files.dropped_from_cache.lock(), expected, "{case}");
    }
}

#[test]
fn no_flush_succeeds_beside_or_after_one_that_fails() {
    let (dir, files) = (tempfile::tempdir().unwrap(), FaultyFiles::default());
    let (_, log) = log_of_one_record(&files, dir.path());

    // The kernel tells only the first of two, and its thread may be slow to pass that on.
    let ((entered, has_entered), (release, is_released)) = (mpsc::channel(), mpsc::channel::<()>());
    files.fail_sync(dir.path(), move || {
        entered.send(()).unwrap();
        let _ = is_released.recv();
        no_room()
    });
    let (first, second) = (log.flush(), log.flush());
    let first = thread::spawn(move || first.run());
    has_entered.recv().unwrap();
    let syncs_before = files.syncs();
    let second = thread::spawn(move || second.run());
    // Those of the segment, of the topic file and of two directories.
    wait_until("the second flush to have done its own part", || files.syncs() == syncs_before + 4);
    drop(release);

    for outcome in [first.join().unwrap(), second.join().unwrap(), log.flush().run(), log.close()] {
        assert_eq!(Fault::of(&outcome.unwrap_err()), Fault::Failure);
    }
}
