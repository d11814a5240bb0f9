//! Appending, reading and searching.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use host::os::OsFiles;
use parking_lot::Mutex;
use protocol::records::{Codec, batches};
use protocol::{LeaderEpoch, Offset};
use tidemark_storage::{Limits, Read, Storage, TimeQuery};

use crate::fixture::*;

#[test]
fn a_closed_segment_is_exactly_its_batches() {
    let mut fixture = Fixture::new(1 << 30);
    fixture.host.files = Arc::new(OsFiles);
    fixture.storage =
        Storage::new(fixture.host.clone(), Limits { max_open_files: 1, max_mappings: 1 });
    let mut log = fixture.create();
    let mut sent = Codec::ALL.map(|codec| add(&mut log, timed(&[1, 2], b"value", codec))).concat();
    // Enough to pass through every pace, and through mappings of several sizes.
    for _ in 0..50 {
        sent.extend(add(&mut log, timed(&[3], &vec![7; 250_000], Codec::None)));
    }
    let Read::Ready(slice) = log.read(Offset(0), ANY_OFFSET, usize::MAX, true).unwrap() else {
        panic!("what was just written is in memory");
    };
    assert!(slice.bytes == sent);
    log.close().unwrap();
    assert!(std::fs::read(fixture.file(0, "log")).unwrap() == sent);
}

#[test]
fn a_nonsensical_append_or_read_is_an_error() {
    let fixture = Fixture::new(1000);
    let mut log = fixture.filled(2);
    let faults: [fn(&mut protocol::records::BatchHeader); 5] = [
        |header| header.base_offset = Offset(1),
        |header| header.base_offset = Offset(i64::MAX),
        |header| header.last_offset_delta = -1,
        |header| header.size = 3,
        |header| header.leader_epoch = LeaderEpoch(-1),
    ];
    for spoil in faults {
        let mut batch = plain();
        batch.header.base_offset = Offset(2);
        spoil(&mut batch.header);
        assert!(log.append(&batch).unwrap_err().to_string().contains("t-0"));
    }
    assert!(log.read(Offset(3), ANY_OFFSET, 100, true).is_err());
    assert_eq!(log.size_bytes(), 200);
}

#[test]
fn a_full_disk_changes_nothing_and_stops_nothing() {
    for copies_on_write in [false, true] {
        let mut fixture = Fixture::new(1000);
        fixture.config.max_unsynced_bytes = 0;
        fixture.disk.0.lock().copies_on_write = copies_on_write;
        let mut log = fixture.filled(9);
        let mut large = timed(&[0], &[1; 500], Codec::None);
        large.header.base_offset = log.end();
        fixture.disk.0.lock().is_full = true;
        assert_eq!(log.append(&large).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
        tidy(&mut log, false);
        assert_eq!((log.end(), log.recovery_point()), (Offset(9), Offset(0)));
        fixture.disk.0.lock().is_full = false;
        add(&mut log, plain());
        drop(log);
        assert_eq!(contents(&fixture.open(false).0).len(), 10);
    }
}

#[test]
fn a_search_finds_the_record_inside_a_batch() {
    for codec in Codec::ALL {
        let fixture = Fixture::new(1000);
        let mut log = fixture.create();
        add(&mut log, timed(&[2, 4, 6, 8], b"v", codec));
        add(&mut log, timed(&[5, 20, 10], b"v", codec));
        log.advance_start(Offset(1));
        for (query, below, expected) in [
            (TimeQuery::AtOrAfter(0), 7, Some((1, 4))),
            (TimeQuery::AtOrAfter(5), 7, Some((2, 6))),
            (TimeQuery::AtOrAfter(10), 7, Some((5, 20))),
            (TimeQuery::AtOrAfter(10), 4, None),
            (TimeQuery::Max, 7, Some((5, 20))),
            (TimeQuery::Max, 4, Some((3, 8))),
        ] {
            let found = log.search(query, Offset(below)).run().unwrap();
            assert_eq!(found.map(|it| (it.offset.0, it.timestamp)), expected, "{query:?}");
        }
    }
}

#[test]
fn an_index_stays_small_and_still_finds_every_batch() {
    let mut fixture = Fixture::new(1 << 30);
    fixture.config.index_interval_bytes = 0;
    let mut log = fixture.create();
    (0..20_000).for_each(|timestamp| drop(add(&mut log, at_time(timestamp))));
    log.close().unwrap();
    assert!(std::fs::metadata(fixture.file(0, "index")).unwrap().len() < 100_000);
    let (log, _) = fixture.open(true);
    for offset in (0..20_000).step_by(37).map(Offset) {
        let slice = finish(log.read(offset, ANY_OFFSET, 150, false).unwrap());
        let bases: Vec<_> =
            batches(&slice.bytes).map(|it| it.unwrap().header.base_offset).collect();
        assert_eq!(bases, [offset]);
        let found = log.search(TimeQuery::AtOrAfter(offset.0), ANY_OFFSET).run().unwrap();
        assert_eq!(found.unwrap().offset, offset);
    }
}

#[test]
fn readers_chores_and_flushes_overlap_appends_and_cuts() {
    let mut fixture = Fixture::new(3000);
    (fixture.config.retention_bytes, fixture.config.max_unsynced_bytes) = (Some(9000), 500);
    let (log, is_done) = (Mutex::new(fixture.filled(1)), AtomicBool::new(false));
    let jobs: [&(dyn Fn() + Sync); 3] = [
        &|| {
            fixture.wait(2000);
            let chore = log.lock().maintain(true);
            chore.into_iter().for_each(|chore| chore.run().unwrap());
        },
        &|| {
            let (flush, search) = {
                let log = log.lock();
                (log.flush(), log.search(TimeQuery::AtOrAfter(0), ANY_OFFSET))
            };
            search.run().and_then(|_| flush.run()).unwrap();
        },
        &|| {
            let read = {
                let log = log.lock();
                let middle = log.start() + (log.end() - log.start()) * 3 / 4;
                log.read(middle, ANY_OFFSET, 5000, true).unwrap()
            };
            batches(&finish(read).bytes).for_each(|batch| batch.unwrap().verify().unwrap());
        },
    ];
    std::thread::scope(|scope| {
        for job in jobs {
            scope.spawn(|| {
                while !is_done.load(Ordering::SeqCst) {
                    job();
                    std::thread::yield_now();
                }
            });
        }
        let writer = scope.spawn(|| {
            for round in 0..150 {
                (0..60).for_each(|_| drop(add(&mut log.lock(), at_time(round))));
                let mut log = log.lock();
                let to = log.end() + -(round % 50);
                log.truncate(to).unwrap();
                log.set_high_watermark(to);
            }
        });
        let outcome = writer.join();
        is_done.store(true, Ordering::SeqCst);
        outcome.unwrap();
    });
    let before = contents(&log.lock());
    drop(log);
    let (log, recovery) = fixture.open(false);
    assert!(contents(&log).ends_with(&before) && !recovery.lost_data);
}

#[test]
fn only_small_batches_reserve_blocks() {
    let fixture = Fixture::new(1 << 30);
    let (mut log, mut sent) = (fixture.create(), Vec::new());
    for (value_bytes, pause_ms, count, has_slack) in
        [(250_000, 500, 40, false), (250_000, 0, 80, false), (100, 0, 40, true)]
    {
        for _ in 0..count {
            fixture.wait(pause_ms);
            sent.extend(add(&mut log, timed(&[3], &vec![7; value_bytes], Codec::None)));
        }
        assert_eq!(fixture.segment_bytes(0) > sent.len() as u64, has_slack, "{value_bytes} bytes");
    }
    assert!(read_from(&log, 0).bytes == sent);
}

#[test]
fn a_fast_log_of_large_batches_is_whole_after_a_cut_a_full_disk_and_a_kill() {
    let fixture = Fixture::new(12 << 20);
    let (mut log, mut dice, mut sent) = (fixture.create(), Dice(0), Vec::new());
    let mut batch = || timed(&[3], &vec![7; 100_000 + dice.below(300_000)], Codec::None);
    sent.extend((0..60).map(|_| add(&mut log, batch())));
    let lent = read_from(&log, 55).bytes;
    log.truncate(Offset(55)).unwrap();
    let cut = sent.split_off(55).concat();
    sent.extend((0..10).map(|_| add(&mut log, batch())));

    fixture.disk.0.lock().is_full = true;
    let mut refused = batch();
    refused.header.base_offset = log.end();
    assert_eq!(log.append(&refused).unwrap_err().kind(), std::io::ErrorKind::StorageFull);
    fixture.disk.0.lock().is_full = false;
    sent.extend((0..10).map(|_| add(&mut log, batch())));
    assert!(lent == cut);

    drop((log, lent));
    let (log, recovery) = fixture.open(false);
    assert_eq!((log.end(), recovery.lost_data), (Offset(75), false));
    let files = fixture.offsets_of("log").into_iter().map(|base| fixture.file(base, "log"));
    assert!(
        Vec::from_iter(files.map(|path| std::fs::read(path).unwrap())).concat() == sent.concat()
    );
}

#[test]
#[cfg(target_os = "linux")]
fn fresh_batches_that_have_left_memory_are_read_off_the_worker() {
    let fixture = Fixture::new(1 << 30);
    let mut log = fixture.create();
    (0..8).for_each(|_| drop(add(&mut log, timed(&[1], &vec![7; 100_000], Codec::None))));
    let read = |from| log.read(Offset(from), ANY_OFFSET, 1, true).unwrap();
    assert!((0..8).all(|from| matches!(read(from), Read::Ready(_))));
    // Unlike an eviction, this empties the cache on every file system.
    std::fs::write(fixture.file(0, "log"), b"").unwrap();
    assert!((0..8).all(|from| matches!(read(from), Read::Cold(_))));
}
