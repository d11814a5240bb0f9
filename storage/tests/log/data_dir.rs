//! The data directory's lock and its own files.

use std::fs;

use protocol::{BrokerEpoch, BrokerId, Offset};
use tidemark_storage::{Checkpoint, DataDir, DirIdentity};

use crate::fixture::*;

fn lock(fixture: &Fixture) -> std::io::Result<DataDir> {
    DataDir::lock(&fixture.host, fixture.dir.path())
}

#[test]
fn a_directory_in_use_or_from_kafka_is_refused() {
    let fixture = Fixture::new(1000);
    let refusal = || lock(&fixture).err().unwrap().to_string();
    let first = lock(&fixture).unwrap();
    assert!(refusal().contains("locked by another process"));
    drop(first);
    drop(lock(&fixture).unwrap());
    fs::write(fixture.dir.path().join("meta.properties"), "version=1").unwrap();
    assert!(refusal().contains("Apache Kafka"));
}

#[test]
fn a_damaged_identity_is_an_error() {
    let fixture = Fixture::new(1000);
    let dir = lock(&fixture).unwrap();
    assert_eq!(dir.identity().unwrap(), None);
    let identity = DirIdentity { cluster_id: "any strïng".into(), node_id: BrokerId(0) };
    dir.format(&identity).unwrap();
    assert_eq!(dir.identity().unwrap(), Some(identity));
    flip_byte(&dir.path().join("identity"), 8);
    assert!(dir.identity().unwrap_err().to_string().contains("identity"));
}

#[test]
fn the_clean_shutdown_marker_counts_once_and_only_if_whole() {
    let fixture = Fixture::new(1000);
    let dir = lock(&fixture).unwrap();
    dir.mark_clean_shutdown(BrokerEpoch(9)).unwrap();
    assert_eq!(dir.take_clean_shutdown().unwrap(), Some(BrokerEpoch(9)));
    for seed in 0..4 {
        fixture.disk.lose_power(&mut Dice(seed << 32));
        assert_eq!(dir.take_clean_shutdown().unwrap(), None);
    }
    dir.mark_clean_shutdown(BrokerEpoch(10)).unwrap();
    flip_byte(&dir.path().join("clean-shutdown"), 8);
    assert_eq!(dir.take_clean_shutdown().unwrap(), None);
}

#[test]
fn damaged_checkpoints_count_as_none() {
    let fixture = Fixture::new(1000);
    let dir = lock(&fixture).unwrap();
    let partition = name("t", 3).partition;
    let checkpoints = [Checkpoint { partition, high_watermark: Offset(9), log_start: Offset(2) }];
    dir.write_checkpoints(&checkpoints).unwrap();
    assert_eq!(dir.read_checkpoints().unwrap(), checkpoints);
    flip_byte(&dir.path().join("checkpoints"), 8);
    assert_eq!(dir.read_checkpoints().unwrap(), []);
}

#[test]
fn listing_finishes_deletions_and_leaves_unknown_entries_alone() {
    let fixture = Fixture::new(1000);
    let dir = lock(&fixture).unwrap();
    let foreign = ["lost+found", "__cluster_metadata", "backup-1", "mine.deleted"];
    foreign.iter().for_each(|name| fs::create_dir(dir.path().join(name)).unwrap());
    add(&mut fixture.create_named(name("a-1", 2)), plain());
    fixture.create_named(name("untouched", 0)).close().unwrap();
    let doomed = fixture.filled(1);
    fixture.disk.0.lock().changes_left = Some(1);
    doomed.delete().unwrap_err();
    fixture.disk.0.lock().changes_left = None;

    assert_eq!(dir.list_logs().unwrap(), [name("a-1", 2)]);
    assert!(foreign.iter().all(|name| dir.path().join(name).exists()));
    assert_eq!(fs::read_dir(dir.path()).unwrap().count(), foreign.len() + 2);
}
