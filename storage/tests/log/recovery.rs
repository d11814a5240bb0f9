//! Opening a log after clean stops, crashes and damage.

use std::fs;
use std::io::ErrorKind;

use host::sealed::Format;
use protocol::Offset;
use protocol::records::Codec;
use tidemark_storage::{Log, Read, Recovery};

use crate::fixture::*;

#[test]
fn a_clean_restart_checks_nothing_and_an_untouched_log_closes_for_free() {
    let fixture = Fixture::new(1000);
    fixture.filled(25).close().unwrap();
    let (log, recovery) = fixture.open(true);
    assert_eq!((recovery, contents(&log).len()), (Recovery::default(), 25));
    assert_eq!(fixture.syncs_in(|| log.close().unwrap()), 0);
}

#[test]
fn a_crash_is_checked_from_the_recovery_point() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.config.max_unsynced_bytes = 5000;
    let mut log = fixture.filled(100);
    tidy(&mut log, false);
    (0..7).for_each(|_| drop(add(&mut log, plain())));
    tidy(&mut log, false);
    assert_eq!(log.recovery_point(), Offset(100));
    drop(log);
    let (log, recovery) = fixture.open(false);
    assert_eq!((log.end(), recovery.lost_data), (Offset(107), false));
    assert!((700..=1000).contains(&recovery.checked_bytes));
}

/// Writes `rounds` times to each of 40 logs. Returns the bytes that are read after a crash.
fn read_after_crash(part_bytes: u64, rounds: usize, falls_idle: bool) -> usize {
    let mut fixture = Fixture::new(50_000);
    (fixture.config.max_unsynced_bytes, fixture.config.sync_every_append) = (part_bytes, true);
    let mut logs = Vec::from_iter((0..40).map(|index| fixture.create_named(name("t", index))));
    for _ in 0..rounds {
        for log in &mut logs {
            (0..2).for_each(|_| drop(add(log, timed(&[0], &[b'v'; 5000], Codec::None))));
            tidy(log, false);
        }
    }
    if falls_idle {
        fixture.wait(60_000);
        logs.iter_mut().for_each(|log| tidy(log, false));
    }
    let names = Vec::from_iter(logs.into_iter().map(|log| log.name().clone()));
    fixture.disk.0.lock().read_bytes = 0;
    for name in names {
        let (dir, config) = (fixture.dir.path(), fixture.config.clone());
        let (log, _) = Log::open(&fixture.storage, dir, name, config, false).unwrap();
        assert_eq!(log.end(), Offset(2 * rounds as i64));
    }
    fixture.disk.0.lock().read_bytes
}

#[test]
fn the_bytes_read_after_a_crash_are_bounded_for_all_logs_together() {
    // No log reaches its own limit in the shorter runs, though together they hold far more.
    const PART_BYTES: usize = 100_000;
    // Small files, the last batch before each recovery point, and reading ahead.
    const OVERHEAD_BYTES: usize = 40 * 12_000;
    for rounds in [9, 30] {
        let read_bytes = read_after_crash(PART_BYTES as u64, rounds, false);
        assert!(
            (PART_BYTES..8 * PART_BYTES + OVERHEAD_BYTES).contains(&read_bytes),
            "{read_bytes}"
        );
    }
    let read_bytes = read_after_crash(PART_BYTES as u64, 9, true);
    assert!(read_bytes < PART_BYTES + OVERHEAD_BYTES, "{read_bytes} of idle logs");
    assert!(read_after_crash(1 << 30, 9, false) > 40 * 9 * 10_000, "without a bound");
}

#[test]
fn what_may_be_torn_is_cut_with_everything_after_it() {
    type Harm = fn(&Fixture);
    let cases: [(&str, bool, Harm, i64); 7] = [
        ("a torn tail", false, |it| it.cut_file(20, 450), 24),
        ("a lost sector", false, |it| it.overwrite(10, 0, &[0; 512]), 10),
        ("a wrong checksum in the last batch", false, |it| it.overwrite(20, 480, b"?"), 24),
        ("whole batches lost", false, |it| it.cut_file(10, 300), 13),
        ("a missing segment", false, |it| fs::remove_file(it.file(10, "log")).unwrap(), 10),
        ("a short file after a clean stop", true, |it| it.cut_file(20, 300), 23),
        ("no last file after one", true, |it| fs::remove_file(it.file(20, "log")).unwrap(), 20),
    ];
    for (case, was_clean, harm, end) in cases {
        let fixture = Fixture::new(1000);
        let log = fixture.filled(25);
        if was_clean {
            log.close().unwrap()
        } else {
            drop(log)
        }
        harm(&fixture);
        let (mut log, recovery) = fixture.open(was_clean);
        assert_eq!((log.end(), recovery.lost_data), (Offset(end), true), "{case}");
        // The batches that were behind the fault must not line up with this one.
        add(&mut log, plain());
        drop(log);
        let (log, recovery) = fixture.open(false);
        assert_eq!((contents(&log).len() as i64, recovery.lost_data), (end + 1, false), "{case}");
    }
}

#[test]
fn indexes_are_rebuilt_as_they_were() {
    let mut fixture = Fixture::new(10_000);
    fixture.config.index_interval_bytes = 4096;
    fixture.filled(250).close().unwrap();
    let indexes = || [0, 100, 200].map(|base| fs::read(fixture.file(base, "index")).unwrap());
    let before = indexes();
    fs::remove_file(fixture.file(0, "index")).unwrap();
    flip_byte(&fixture.file(100, "index"), 70);
    fs::copy(fixture.file(100, "index"), fixture.file(200, "index")).unwrap();
    let (log, recovery) = fixture.open(true);
    assert_eq!((contents(&log).len(), recovery.lost_data), (250, false));
    log.close().unwrap();
    assert_eq!(indexes(), before);
}

#[test]
fn a_file_from_a_newer_release_is_refused_and_left_alone() {
    let topic_file = format!("t-0/{:032x}.topic", 7);
    for kind in [*b"TMLG", *b"TMSN", *b"TMIX"] {
        let fixture = Fixture::new(1000);
        fixture.filled(5).close().unwrap();
        let path = match &kind {
            b"TMLG" => fixture.dir.path().join(&topic_file),
            b"TMSN" => fixture.file(5, "snapshot"),
            _ => fixture.file(0, "index"),
        };
        let newer = Format { kind, version: if kind == *b"TMSN" { 3 } else { 2 } }.seal(b"");
        fs::write(&path, &newer).unwrap();
        assert_eq!(fixture.try_open(true).err().unwrap().kind(), ErrorKind::Unsupported);
        assert_eq!(fs::read(&path).unwrap(), newer);
    }
}

#[test]
fn a_segment_that_goes_bad_under_a_running_log_gives_errors() {
    let fixture = Fixture::new(1000);
    fixture.filled(25).close().unwrap();
    let (log, _) = fixture.open(true);
    fixture.cut_file(0, 0);
    flip_byte(&fixture.file(10, "log"), 8);
    for base in [0, 10] {
        let Read::Cold(read) = log.read(Offset(base), ANY_OFFSET, 100, true).unwrap() else {
            panic!("nothing is mapped yet");
        };
        assert!(read.run().unwrap_err().to_string().contains(&format!("{base:020}.log")));
    }
}
