//! What a pass leaves, and when there is one.

use std::io::ErrorKind;

use protocol::records::{Batch, Codec, batches};
use protocol::{LeaderEpoch, Offset};
use tidemark_storage::{Compacted, CompactionPolicy, Log, Next, TimeQuery, TimeSearch};

use crate::fixture::*;
use crate::keyed::*;

fn write(log: &mut Log, timestamp: i64, batches: &[&str]) {
    batches.iter().for_each(|words| drop(add(log, keyed(words, timestamp, Codec::None))));
}

/// Each batch's first offset, end and sequence number.
fn bounds(batches: &[Batch<'_>]) -> Vec<(i64, i64, i32)> {
    let headers = batches.iter().map(|batch| batch.header);
    headers.map(|it| (it.base_offset.0, it.next_offset().0, it.base_sequence)).collect()
}

#[test]
fn a_thinned_batch_keeps_its_offsets_codec_and_timestamps() {
    for (codec, has_log_append_time) in
        Codec::ALL.into_iter().zip([false, true].into_iter().cycle())
    {
        let fixture = Fixture::new(1 << 20);
        let (mut log, mut first) = (fixture.create(), keyed("a=1 b=1 c= keyless a=2", 50, codec));
        first.header.attributes |= i16::from(has_log_append_time) << 3;
        add(&mut log, sent_by(first, 7, 2, 0));
        write(&mut log, 10, &["b=2 a=3"]);
        let before = contents(&log);
        compact_all(&mut log);
        assert_eq!(shown(&log), "2:c= 3:=keyless 5:b=2 6:a=3");
        let (after, records) = (contents(&log), records_of(&before));
        assert_eq!(records_of(&after), [&records[2..4], &records[5..]].concat());
        assert_eq!((bounds(&after), &after[1]), (bounds(&before), &before[1]));
        let header = after[0].header;
        assert_eq!((header.codec(), header.delete_horizon_ms()), (Some(codec), Some(1000)));
        assert_eq!((header.producer_id, header.producer_epoch), (7, 2));
        assert_eq!(header.max_timestamp, if has_log_append_time { 54 } else { 53 });
    }
}

#[test]
fn removed_batches_become_one_stand_in_for_each_epoch() {
    let fixture = Fixture::new(1 << 20);
    let mut log = fixture.create();
    for epoch in [0, 0, 0, 3, 3, 3] {
        let mut batch = keyed("a=1 b=1", 0, Codec::None);
        batch.header.leader_epoch = LeaderEpoch(epoch);
        add(&mut log, batch);
    }
    compact_all(&mut log);
    let after = contents(&log);
    assert_eq!(bounds(&after), [(0, 6, -3), (6, 10, -3), (10, 12, -1)]);
    assert_eq!(Vec::from_iter(after.iter().map(|it| it.header.leader_epoch.0)), [0, 3, 3]);

    let read = |read| bounds(&Vec::from_iter(batches(&finish(read).bytes).flatten()));
    assert_eq!(read(log.read(Offset(2), Offset(8), 1000, true).unwrap()), [(0, 6, -3)]);
    assert_eq!(read(log.read(Offset(6), Offset(8), 1, true).unwrap()), [(6, 8, -3)]);
    assert_eq!(read(log.read_on(Offset(2), 1000, true).unwrap()), [(2, 6, -3)]);
    fixture.overwrite(0, 7, &[1]);
    assert_eq!(log.read_on(Offset(2), 1000, true).err().unwrap().kind(), ErrorKind::InvalidData);
    fixture.overwrite(0, 7, &[0]);
    log.truncate(Offset(8)).unwrap();
    assert_eq!(bounds(&contents(&log)), [(0, 6, -3), (6, 8, -3)]);
    assert_eq!(log.compacted().unwrap().to, Offset(0));
    drop(log);
    assert_eq!(fixture.open(false).0.compacted().unwrap().to, Offset(0));
}

#[test]
fn a_stand_in_never_spans_more_than_a_batch_can() {
    let fixture = Fixture::new(1 << 20);
    let mut log = fixture.create();
    for _ in 0..4 {
        let mut batch = keyed("a=1", 0, Codec::None);
        batch.header.last_offset_delta = 999_999_999;
        batch.seal();
        add(&mut log, batch);
    }
    compact_all(&mut log);
    let ends = bounds(&contents(&log)).into_iter().map(|(_, end, _)| end / 1_000_000_000);
    assert_eq!(Vec::from_iter(ends), [2, 3, 4]);
}

#[test]
fn a_tombstone_waits_for_its_horizon_and_for_the_other_replicas() {
    let fixture = Fixture::new(1 << 20);
    let mut log = fixture.create();
    write(&mut log, 0, &["a=1 b=1 c=1", "a=", "b="]);
    fixture.wait(5000);
    compact_all(&mut log);
    log.close().unwrap();
    let mut log = fixture.open(true).0;
    fixture.wait(999);
    assert_eq!(log.waiting_tombstones(), None);
    fixture.wait(1);
    assert_eq!(log.waiting_tombstones(), Some(Offset(5)));
    let own = log.compacted().unwrap();
    log.clear_tombstones(Compacted { stamp: !own.stamp, ..own });
    assert!(!compact(&mut log, &EAGER, ROOMY_BYTES).unwrap());

    log.clear_tombstones(Compacted { to: Offset(4), ..own });
    write(&mut log, 0, &["c=2"]);
    compact_all(&mut log);
    assert_eq!((shown(&log).as_str(), log.purges()), ("4:b= 5:c=2", 1));
    clear(&mut log);
    assert!(compact(&mut log, &EAGER, ROOMY_BYTES).unwrap());
    assert_eq!((shown(&log).as_str(), log.waiting_tombstones()), ("5:c=2", None));
}

#[test]
fn the_ratio_the_lags_and_the_watermark_decide_what_is_compacted() {
    let fixture = Fixture::new(1);
    let mut log = fixture.create();
    let policy = CompactionPolicy { min_dirty_ratio: 0.5, ..EAGER };
    let run = |log: &mut Log, policy| compact(log, &policy, ROOMY_BYTES).unwrap();
    write(&mut log, 0, &["a=1", "b=1", "c=1", "a=2"]);
    assert!(log.plan_compaction(&policy, Offset(0), 0).is_none());
    assert!(run(&mut log, policy));
    write(&mut log, 100, &["b=2", "c=2", "a=3"]);
    assert!(!run(&mut log, policy), "exactly half is dirty");

    fixture.wait(150);
    assert!(run(&mut log, CompactionPolicy { min_lag_ms: 51, ..EAGER }));
    assert_eq!(shown(&log), "1:b=1 2:c=1 3:a=2 4:b=2 5:c=2 6:a=3");
    let mut pass = log.plan_compaction(&EAGER, Offset(5), 0).unwrap();
    while advance(&mut log, &mut pass).unwrap() {}
    assert_eq!(shown(&log), "2:c=1 3:a=2 4:b=2 5:c=2 6:a=3");
    assert!(!run(&mut log, CompactionPolicy { max_lag_ms: 50, ..policy }));
    assert!(run(&mut log, CompactionPolicy { max_lag_ms: 49, ..policy }));
    assert_eq!(shown(&log), "4:b=2 5:c=2 6:a=3");
}

#[test]
fn the_last_five_batches_of_a_producer_stay_until_it_is_forgotten() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.config.retention_ms = None;
    let mut log = fixture.create();
    (0..7).for_each(|at| drop(add(&mut log, sent_by(keyed("a=1", 0, Codec::Gzip), 7, 0, at))));
    write(&mut log, 0, &["a=2"]);
    compact_all(&mut log);
    let kept = [(0, 2, -3), (2, 3, 2), (3, 4, 3), (4, 5, 4), (5, 6, 5), (6, 7, 6), (7, 8, -1)];
    assert_eq!((bounds(&contents(&log)), shown(&log).as_str()), (kept.into(), "7:a=2"));
    tidy(&mut log, true);
    fixture.wait(fixture.config.producer_expiry_ms as u64);
    tidy(&mut log, true);
    write(&mut log, 0, &["b=1"]);
    compact_all(&mut log);
    assert_eq!(bounds(&contents(&log)), [(0, 7, -3), (7, 8, -1), (8, 9, -1)]);
}

#[test]
fn batches_that_cannot_be_read_stay_whole() {
    let spoilers: [fn(&mut Batch<'_>); 5] = [
        |batch| batch.header.attributes |= Codec::Zstd as i16,
        |batch| batch.header.attributes |= 7,
        |batch| batch.header.record_count = 0,
        |batch| batch.header.last_offset_delta = 0,
        |batch| batch.payload.to_mut().push(9),
    ];
    for spoil in spoilers {
        let fixture = Fixture::new(1 << 20);
        let (mut log, mut odd) = (fixture.create(), keyed("a=2 b=", 0, Codec::None));
        write(&mut log, 0, &["a=1", "b=1", "b=2"]);
        spoil(&mut odd);
        odd.seal();
        add(&mut log, odd);
        let before = contents(&log);
        compact_all(&mut log);
        let after = contents(&log);
        assert_eq!((&after[0], after[1].header.record_count), (&before[0], 0));
        assert_eq!(after[2..], before[2..]);
    }
}

#[test]
fn one_pass_does_any_number_of_keys_and_the_segments_stay_few() {
    let mut fixture = Fixture::new(20_000);
    fixture.config.retention_ms = None;
    let mut log = fixture.create();
    for round in 0..4 {
        for first in (0..3000).step_by(50) {
            let words = Vec::from_iter((first..first + 50).map(|key| format!("{key}={round}")));
            write(&mut log, 0, &[&words.join(" ")]);
        }
    }
    let (written, bytes) = (records_of(&contents(&log)), log.size_bytes());
    log.request_compaction(log.end());
    assert!(compact(&mut log, &EAGER, 2000).unwrap());
    assert_eq!(records_of(&contents(&log)), written[9000..]);
    assert!(log.size_bytes() < bytes / 3 && fixture.offsets_of("log").len() <= 5);
    assert_eq!(fixture.offsets_of("tmp"), [0; 0]);

    let mut rewrite_one_key = |times| {
        for _ in 0..times {
            write(&mut log, 0, &["hot=1"]);
            compact_all(&mut log);
        }
        assert!(fixture.offsets_of("log").len() <= 6 && contents(&log).len() < 80);
        std::fs::metadata(fixture.file(0, "log")).unwrap().modified().unwrap()
    };
    assert_eq!(rewrite_one_key(2), rewrite_one_key(20), "a full segment is left alone");
}

#[test]
fn merging_does_not_keep_old_records_from_retention() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.config.retention_ms = Some(8000);
    let mut log = fixture.create();
    for second in 0..20 {
        write(&mut log, second * 1000, &[&format!("{second}=x")]);
        compact_all(&mut log);
        log.set_high_watermark(log.end());
        tidy(&mut log, true);
        fixture.wait(1000);
    }
    assert_eq!(log.start(), Offset(11));
}

#[test]
fn damage_is_never_given_a_new_checksum() {
    let fixture = Fixture::new(1 << 20);
    let mut log = fixture.create();
    write(&mut log, 0, &["a=1 b=1", "a=2"]);
    log.request_compaction(log.end());
    log.roll_to_compact(&EAGER, log.end()).unwrap();
    let mut pass = log.plan_compaction(&EAGER, log.end(), ROOMY_BYTES).unwrap();
    assert_eq!(pass.step().unwrap(), Next::Step);
    let at = contents(&log)[0].header.size - 6;
    fixture.overwrite(0, at, b"9");
    let error = (0..9).find_map(|_| advance(&mut log, &mut pass).err()).unwrap();
    assert_eq!(error.kind(), ErrorKind::InvalidData);
    let scrubbed = log.scrub_suspect().unwrap().run().unwrap();
    assert!(log.note_damage(&scrubbed));
    assert_eq!((holes(&log), fixture.offsets_of("tmp")), (vec![(0, 2)], vec![]));
}

#[test]
fn a_pass_ends_quietly_when_its_log_is_deleted_and_another_takes_the_name() {
    for steps in 0..12 {
        let fixture = Fixture::new(1);
        let mut log = fixture.create();
        write(&mut log, 0, &["a=1"; 40]);
        let mut pass = log.plan_compaction(&EAGER, log.end(), 0).unwrap();
        (0..steps).for_each(|_| _ = advance(&mut log, &mut pass).unwrap());
        log.delete().unwrap();
        let mut log = fixture.create();
        write(&mut log, 0, &["a=1", "a=2", "a=3"]);
        while advance(&mut log, &mut pass).unwrap() {}
        drop((pass, log));
        assert_eq!(shown(&fixture.open(false).0), "0:a=1 1:a=2 2:a=3");
    }
}

#[test]
fn a_search_that_a_pass_overtakes_says_so() {
    let fixture = Fixture::new(1 << 20);
    let mut log = fixture.create();
    write(&mut log, 5, &["a=1", "a=2"]);
    let search = log.search(TimeQuery::AtOrAfter(0), log.end());
    compact_all(&mut log);
    assert!(TimeSearch::is_outdated(&search.run().unwrap_err()));
}
