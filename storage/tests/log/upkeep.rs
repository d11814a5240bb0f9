//! Rolling, retention, and what a log holds on to.

use protocol::Offset;
use tidemark_storage::{Log, Read};

use crate::fixture::*;

#[test]
fn segments_roll_by_size_and_by_the_age_of_their_records() {
    let mut fixture = Fixture::new(350);
    fixture.config.segment_ms = 1000;
    let mut log = fixture.create();
    for timestamp in [0, 0, 0, 0, 1000, 1001, 5] {
        add(&mut log, at_time(timestamp));
    }
    assert_eq!(fixture.offsets_of("log"), [0, 3, 5]);
}

#[test]
fn retention_by_size_stays_below_the_watermark_and_syncs_only_names() {
    let mut fixture = Fixture::new(1000);
    fixture.config.retention_bytes = Some(1500);
    let mut log = fixture.filled(45);
    for (high_watermark, left) in [(19, &[10, 20, 30, 40][..]), (45, &[30, 40])] {
        log.set_high_watermark(Offset(high_watermark));
        assert_eq!(fixture.syncs_in(|| tidy(&mut log, true)), 1);
        assert_eq!((log.start().0, &fixture.offsets_of("log")[..]), (left[0], left));
    }
}

#[test]
fn a_power_cut_never_moves_the_start_beyond_what_retention_took() {
    for seed in 0..64 {
        let mut fixture = Fixture::new(200);
        fixture.config.retention_bytes = Some(0);
        let mut log = fixture.filled(9);
        match seed % 3 {
            0 => log.set_high_watermark(Offset(2)),
            1 => log.set_high_watermark(Offset(4)),
            _ => {}
        }
        tidy(&mut log, true);
        let start = log.start();
        drop(log);
        fixture.disk.lose_power(&mut Dice(seed));
        if let Ok((log, _)) = fixture.try_open(false) {
            assert!(log.start() <= start, "seed {seed}: it starts at {}", log.start());
        }
    }
}

#[test]
fn retention_by_age_takes_even_the_active_segment() {
    for (timestamp, checks) in [(0, 1), (-1, 2)] {
        let mut fixture = Fixture::new(1000);
        fixture.config.retention_ms = Some(1000);
        let mut log = fixture.create();
        add(&mut log, at_time(timestamp));
        log.set_high_watermark(log.end());
        for _ in 0..checks {
            tidy(&mut log, true);
            assert_eq!(log.start(), Offset(0));
            fixture.wait(1001);
            tidy(&mut log, true);
        }
        drop(log);
        fixture.disk.lose_power(&mut Dice(0));
        let (log, _) = fixture.open(false);
        assert_eq!((log.start(), log.end()), (Offset(1), Offset(1)));
    }
}

#[test]
fn an_idle_log_gives_everything_back_and_has_no_chores() {
    let fixture = Fixture::new(1 << 20);
    assert!(!fixture.create().has_chores());
    let mut log = fixture.filled(11_000);
    tidy(&mut log, false);
    assert_eq!(log.recovery_point(), Offset(0));
    fixture.wait(300_000);
    tidy(&mut log, false);
    tidy(&mut log, false);
    assert!(!log.has_chores());
    assert_eq!(log.recovery_point(), log.end());
    assert_eq!((fixture.storage.open_files(), fixture.storage.mappings()), (0, 0));
    let on_disk = fixture.offsets_of("log").into_iter().map(|base| fixture.segment_bytes(base));
    assert_eq!(on_disk.sum::<u64>(), log.size_bytes());

    assert_eq!(contents(&log).len(), 11_000);
    assert!(log.has_chores(), "the reads left mappings behind");
    add(&mut log, plain());
    assert_eq!(contents(&log).len(), 11_001);
}

#[test]
fn a_rolled_segment_is_open_while_it_is_mapped_if_it_is_large_enough_for_sendfile() {
    for (segment_bytes, open_files) in [(100_000, 1), (10_000, 0)] {
        let fixture = Fixture::new(segment_bytes);
        let mut log = fixture.filled(segment_bytes as usize / 100 + 1);
        assert_eq!(fixture.storage.open_files(), open_files + 1, "with the active one");
        look_when_asked(&fixture, &mut log);
        assert_eq!(fixture.storage.open_files(), 0);
        assert_eq!(contents(&log).len(), segment_bytes as usize / 100 + 1);
        assert_eq!(fixture.storage.open_files(), open_files);
        look_when_asked(&fixture, &mut log);
        assert_eq!((fixture.storage.open_files(), fixture.storage.mappings()), (0, 0));
    }
}

#[test]
fn many_logs_share_a_few_files_and_mappings() {
    let fixture = Fixture::new(450);
    let mut logs: Vec<_> = (0..12).map(|index| fixture.create_named(name("t", index))).collect();
    for count in 1..=10 {
        for log in &mut logs {
            add(log, plain());
            assert_eq!(contents(log).len(), count);
            assert!(fixture.storage.open_files() <= 2 && fixture.storage.mappings() <= 3);
        }
    }
}

#[test]
fn a_log_within_its_first_page_reserves_and_maps_nothing() {
    let fixture = Fixture::new(1 << 20);
    let mut log = fixture.create();
    let mut stored = Vec::new();
    for count in 1..=50 {
        stored.extend(add(&mut log, plain()));
        let Ok(Read::Ready(slice)) = log.read(Offset(0), ANY_OFFSET, usize::MAX, true) else {
            panic!("what was just written is in memory");
        };
        assert_eq!(slice.bytes, stored);
        assert_eq!(fixture.storage.mappings(), usize::from(count > 40));
        assert!(count > 40 || fixture.segment_bytes(0) == log.size_bytes());
    }
}

#[test]
fn the_topic_file_is_filled_in_by_the_first_sync_even_after_a_restart() {
    let fixture = Fixture::new(1 << 20);
    let path = fixture.dir.path().join(format!("t-0/{:032x}.topic", 7));
    drop(fixture.filled(1));
    let (log, recovery) = fixture.open(false);
    assert_eq!((log.end(), recovery.lost_data), (Offset(1), false));
    assert_eq!(std::fs::read(&path).unwrap(), b"");
    log.flush().run().unwrap();
    assert!(std::fs::read(&path).unwrap().starts_with(b"TMLG"));
}

/// Looks at the log only when it asks, until it asks no more. Returns the times, in seconds.
fn look_when_asked(fixture: &Fixture, log: &mut Log) -> Vec<u64> {
    let (mut times, now_ms) = (Vec::new(), || fixture.host.clock.monotonic_ms());
    while let Some(due_ms) = log.has_chores().then(now_ms).or(log.chores_due_ms()) {
        fixture.wait(due_ms - now_ms());
        tidy(log, false);
        times.push(now_ms() / 1000);
        assert!(times.len() < 20, "{times:?}");
    }
    times.dedup();
    times
}

#[test]
fn a_log_that_falls_idle_asks_for_a_few_looks_and_then_for_none() {
    for (batches, times) in [(1, &[0, 10, 20, 30][..]), (150, &[0, 3, 10, 20, 30, 300])] {
        let fixture = Fixture::new(10_000);
        let mut log = fixture.filled(batches);
        assert_eq!(look_when_asked(&fixture, &mut log), times);
        assert_eq!((fixture.storage.open_files(), fixture.storage.mappings()), (0, 0));
        assert_eq!(log.recovery_point() == log.end(), batches > 100, "only a rolled one is synced");
    }
}

#[test]
fn a_log_tells_when_retention_will_have_work() {
    let mut fixture = Fixture::new(100);
    (fixture.config.retention_ms, fixture.config.producer_expiry_ms) = (Some(1000), 5000);
    let mut log = fixture.create();
    assert_eq!(log.retention_due_ms(), None);
    add(&mut log, at_time(200));
    add(&mut log, sent_by(at_time(700), 1, 0, 0));
    log.set_high_watermark(log.end());
    assert_eq!(log.retention_due_ms(), Some(i64::MIN), "the producer's time is yet to be noted");
    for (now_ms, start, due_ms) in
        [(0, 0, Some(1200)), (1201, 1, Some(1700)), (1701, 2, Some(5000)), (5000, 2, None)]
    {
        fixture.wait(now_ms - fixture.host.clock.monotonic_ms());
        tidy(&mut log, true);
        assert_eq!((log.start().0, log.retention_due_ms()), (start, due_ms));
    }
}
