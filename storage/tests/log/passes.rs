//! What a pass of compaction costs its log, and what it leaves when it ends early.

use std::io::ErrorKind;

use protocol::Offset;
use protocol::records::Codec;
use tidemark_storage::{Log, Next, is_thinned};

use crate::fixture::*;
use crate::keyed::*;

fn write(log: &mut Log, batches: &[&str]) {
    batches.iter().for_each(|words| drop(add(log, keyed(words, 0, Codec::None))));
}

/// Ten segments, each with one large record that stays and two hundred tiny ones that go.
fn skewed() -> (Fixture, Log) {
    let fixture = Fixture::new(10_000);
    let mut log = fixture.create();
    for key in 0..10 {
        write(&mut log, &[&format!("{key}={}{}", "v".repeat(6000), " a=1".repeat(200))]);
    }
    log.request_compaction(log.end());
    log.roll_to_compact(&EAGER, log.end()).unwrap();
    (fixture, log)
}

#[test]
fn a_merge_ends_when_its_segment_is_full_however_the_sizes_are_skewed() {
    let (fixture, mut log) = skewed();
    compact_all(&mut log);
    assert_eq!(records_of(&contents(&log)).len(), 11);
    let sizes = fixture.offsets_of("log").into_iter().map(|base| fixture.segment_bytes(base));
    assert_eq!(Vec::from_iter(sizes.map(|bytes| bytes / 6000)), [2, 2, 2, 2, 2, 0]);
}

#[test]
fn each_segment_of_a_merge_needs_room_for_all_of_it() {
    let (fixture, mut log) = skewed();
    fixture.disk.0.lock().free_bytes = Some(5000);
    let error = compact(&mut log, &EAGER, ROOMY_BYTES).unwrap_err();
    assert_eq!((error.kind(), fixture.offsets_of("tmp")), (ErrorKind::StorageFull, vec![]));
    fixture.disk.0.lock().free_bytes = Some(10_000);
    compact_all(&mut log);
}

#[test]
fn segments_whose_records_all_go_need_no_room() {
    let fixture = Fixture::new(10_000);
    let mut log = fixture.create();
    for _ in 0..4 {
        write(&mut log, &[&format!("a={}", "v".repeat(6000))]);
    }
    log.request_compaction(log.end());
    fixture.disk.0.lock().free_bytes = Some(5000);
    compact_all(&mut log);
    assert_eq!(records_of(&contents(&log)).len(), 1);
}

#[test]
fn a_pass_writes_one_snapshot_and_a_chore_does_if_it_ends_early() {
    for installs in [2, 5] {
        let (fixture, mut log) = skewed();
        let mut pass = log.plan_compaction(&EAGER, log.end(), ROOMY_BYTES).unwrap();
        for _ in 0..installs {
            while pass.step().unwrap() != Next::Install {
                assert_eq!(fixture.offsets_of("snapshot"), [0; 0]);
            }
            log.install_compacted(&mut pass).unwrap();
        }
        pass.step().unwrap();
        assert_eq!(fixture.offsets_of("log").len(), 11 - installs);
        drop(pass);
        assert_eq!(log.recovery_point() == log.end(), installs == 5);
        tidy(&mut log, false);
        assert_eq!(log.recovery_point(), log.end());
    }
}

#[test]
fn how_far_passes_have_reached_outlasts_a_power_cut_at_any_change() {
    for changes in 0.. {
        let fixture = Fixture::new(1 << 20);
        let mut log = fixture.create();
        write(&mut log, &["a=1", "a=2"]);
        compact_all(&mut log);
        write(&mut log, &["a=3"]);
        log.request_compaction(log.end());
        fixture.disk.0.lock().changes_left = Some(changes);
        let is_done = compact(&mut log, &EAGER, ROOMY_BYTES).is_ok();
        assert!(!is_done || fixture.offsets_of("reach") == [3]);
        drop(log);
        fixture.disk.0.lock().changes_left = None;
        fixture.disk.lose_power(&mut Dice(changes as u64 * 100));
        let log = fixture.open(false).0;
        let needed = Offset(if shown(&log).contains("a=2") { 2 } else { 3 });
        assert!((needed..=Offset(3)).contains(&log.compaction_reach()));
        if is_done {
            break;
        }
    }
}

#[test]
fn only_what_a_pass_has_taken_records_from_counts_as_thinned() {
    let fixture = Fixture::new(1 << 20);
    let mut log = fixture.create();
    write(&mut log, &["lost=1", "a=1", "a=2 b=1"]);
    add(&mut log, sent_by(keyed("a=3", 0, Codec::None), 7, 0, 0));
    write(&mut log, &["a=4 c="]);
    fixture.overwrite(0, 65, b"?");
    scrub(&mut log);
    let gap = log.give_up(Offset(0)..Offset(1));
    rewrite(&mut log, Offset(0), &[gap]).unwrap();
    compact_all(&mut log);
    let thinned = Vec::from_iter(contents(&log).iter().map(|it| is_thinned(&it.header)));
    assert_eq!(thinned, [false, true, true, true, false]);
}

#[test]
fn a_hole_below_the_start_does_not_stop_a_pass() {
    let fixture = Fixture::new(1 << 20);
    let mut log = fixture.create();
    write(&mut log, &["lost=1", "a=1", "a=2"]);
    fixture.overwrite(0, 65, b"?");
    scrub(&mut log);
    rewrite(&mut log, Offset(0), &[]).unwrap();
    assert_eq!(holes(&log), [(0, 1)]);
    log.advance_start(Offset(1));
    compact_all(&mut log);
    assert_eq!(shown(&log), "2:a=2");
}

#[test]
fn after_a_pass_only_dirt_brings_another_until_the_log_has_rested() {
    for is_prompted in [true, false] {
        let fixture = Fixture::new(1 << 20);
        let mut log = fixture.create();
        write(&mut log, &["a=1", "a=", "b=1"]);
        fixture.slow_next_sync(200);
        compact_all(&mut log);
        fixture.wait(1999);
        if is_prompted {
            write(&mut log, &["b=2"]);
            log.request_compaction(log.end());
        } else {
            clear(&mut log);
        }
        assert!(!compact(&mut log, &EAGER, ROOMY_BYTES).unwrap());
        fixture.wait(1);
        assert!(compact(&mut log, &EAGER, ROOMY_BYTES).unwrap());
    }
    let fixture = Fixture::new(1);
    let mut log = fixture.create();
    fixture.slow_next_sync(200);
    for _ in 0..2 {
        write(&mut log, &["a=1"; 3]);
        assert!(compact(&mut log, &EAGER, ROOMY_BYTES).unwrap());
    }
}

#[test]
fn after_a_pass_that_failed_nothing_brings_another_until_the_log_has_rested() {
    let (fixture, mut log) = skewed();
    fixture.slow_next_sync(200);
    let mut pass = log.plan_compaction(&EAGER, log.end(), ROOMY_BYTES).unwrap();
    while pass.step().unwrap() != Next::Install {}
    log.install_compacted(&mut pass).unwrap();
    fixture.disk.0.lock().free_bytes = Some(0);
    assert!((0..3).any(|_| pass.step().is_err()));
    drop(pass);
    fixture.wait(1999);
    assert!(log.plan_compaction(&EAGER, log.end(), 0).is_none());
    fixture.wait(1);
    assert!(log.plan_compaction(&EAGER, log.end(), 0).is_some());
}
