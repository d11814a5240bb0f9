//! Truncating, resetting and deleting, with readers and chores in the way.

use std::sync::Arc;

use parking_lot::Mutex;
use protocol::records::Codec;
use protocol::{LeaderEpoch, Offset, Uuid};
use tidemark_storage::{DataDir, Read};

use crate::fixture::*;

#[test]
fn a_view_keeps_its_bytes_through_a_cut_and_the_file_shrinks_after_it() {
    let fixture = Fixture::new(1 << 20);
    let mut log = fixture.filled(200);
    let view = read_from(&log, 0).bytes;
    let copy = view.to_vec();
    log.truncate(Offset(2)).unwrap();
    let replacement = add(&mut log, timed(&[5], b"another record", Codec::None));
    tidy(&mut log, false);
    assert_eq!(view, copy);
    assert_eq!(read_from(&log, 0).bytes, copy[..200]);
    assert_eq!(read_from(&log, 2).bytes, replacement);
    drop(view);
    tidy(&mut log, false);
    assert_eq!(fixture.segment_bytes(0), 200);
}

#[test]
fn the_usual_cut_costs_one_sync_and_survives_a_power_cut() {
    for seed in 0..10 {
        let fixture = Fixture::new(1 << 20);
        let mut log = fixture.filled(10);
        log.flush().run().unwrap();
        assert_eq!(fixture.syncs_in(|| log.truncate(Offset(7)).unwrap()), 1);
        drop(log);
        fixture.disk.lose_power(&mut Dice(seed << 32));
        let (log, recovery) = fixture.open(false);
        assert_eq!((log.end(), recovery.lost_data), (Offset(7), false));
    }
}

#[test]
fn a_cut_does_not_wait_for_a_chore_and_voids_its_snapshot() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.config.max_unsynced_bytes = 0;
    let log = Arc::new(Mutex::new(fixture.filled(10)));
    let chore = log.lock().maintain(false).unwrap();
    assert!(log.lock().maintain(false).is_none(), "one chore at a time");
    let shared = log.clone();
    fixture.disk.0.lock().during_sync =
        Some(Box::new(move || shared.lock().truncate(Offset(4)).unwrap()));
    chore.run().unwrap();
    assert_eq!(fixture.offsets_of("snapshot"), []);
    tidy(&mut log.lock(), false);
    assert_eq!(fixture.offsets_of("snapshot"), [4]);
}

#[test]
fn a_cold_read_planned_before_a_cut_returns_nothing_that_was_cut() {
    let fixture = Fixture::new(1000);
    fixture.filled(30).close().unwrap();
    let (mut log, _) = fixture.open(true);
    let reads = [3, 7, 25].map(|from| log.read(Offset(from), ANY_OFFSET, 5000, true).unwrap());
    assert!(reads.iter().all(|read| matches!(read, Read::Cold(_))));
    log.truncate(Offset(5)).unwrap();
    tidy(&mut log, false);
    assert_eq!(reads.map(|read| finish(read).bytes.len()), [200, 0, 0]);
}

#[test]
fn a_reset_log_is_empty_at_its_new_start_even_after_a_power_cut() {
    let fixture = Fixture::new(1000);
    let mut log = fixture.filled(30);
    log.reset(Offset(500)).unwrap();
    assert_eq!(log.last_epoch(), LeaderEpoch::NONE);
    drop(log);
    fixture.disk.lose_power(&mut Dice(0));
    let (mut log, _) = fixture.open(false);
    assert_eq!((log.start(), log.end(), log.size_bytes()), (Offset(500), Offset(500), 0));
    log.truncate(Offset(40)).unwrap();
    assert_eq!((log.start(), log.end()), (Offset(40), Offset(40)));
    assert_eq!(fixture.offsets_of("log"), [40]);
}

#[test]
fn a_deleted_log_leaves_its_name_to_a_successor_and_its_views_whole() {
    let mut fixture = Fixture::new(100);
    fixture.config.retention_bytes = Some(100);
    let longest = name(&"n".repeat(249), 12345);
    let mut renewed = longest.clone();
    renewed.partition.topic = Uuid(8);
    let (mut old, mut new) = (fixture.create_named(longest), fixture.create_named(renewed.clone()));
    let first = add(&mut old, plain());
    add(&mut old, plain());
    let view = read_from(&old, 0).bytes;
    old.set_high_watermark(old.end());
    let late = old.maintain(true).unwrap();
    assert!(new.append(&plain()).unwrap_err().to_string().contains("another log"));

    old.delete().unwrap();
    add(&mut new, at_time(9));
    late.run().unwrap();
    assert_eq!(view, first);
    let dir = DataDir::lock(&fixture.host, fixture.dir.path()).unwrap();
    assert_eq!(dir.list_logs().unwrap(), [renewed.clone()]);
    assert!(dir.path().join(format!("{renewed}/{:020}.log", 0)).exists());
}
