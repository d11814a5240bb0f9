//! Damage in the middle of a log: finding it, living with it, and repairing it.

use std::fs;
use std::ops::Range;

use protocol::records::{Batch, Codec};
use protocol::{ErrorCode, LeaderEpoch, Offset};
use tidemark_storage::{Log, Offer, Patch, Read, TimeQuery, is_in_hole};

use crate::fixture::*;

fn offsets(range: Range<i64>) -> Range<Offset> {
    Offset(range.start)..Offset(range.end)
}

fn in_epoch(epoch: i32, mut batch: Batch<'static>) -> Batch<'static> {
    batch.header.leader_epoch = LeaderEpoch(epoch);
    batch
}

/// The answer that `peer` gives about the first hole of `log`.
fn offer(log: &Log, peer: &Log, high_watermark: i64) -> Option<Offer> {
    let wanted = log.holes()[0].offsets.clone();
    let epoch = log.epoch_at(wanted.end + -1);
    let copy = peer.copy(wanted, usize::MAX)?.run().unwrap();
    Some(Offer {
        from: copy.copied_offsets.start,
        to: copy.copied_offsets.end,
        records: copy.copied,
        held_epoch: if peer.holds_epoch(epoch) { epoch } else { LeaderEpoch::NONE },
        high_watermark: Offset(high_watermark),
    })
}

fn ask(log: &Log, peer: &Log, high_watermark: i64) -> Option<Patch> {
    log.vet(&offer(log, peer, high_watermark)?)
}

fn mend(log: &mut Log, peer: &Log) {
    let patch = ask(log, peer, 0).unwrap();
    rewrite(log, patch.offsets().start, &[patch]).unwrap();
}

#[test]
fn a_scrub_finds_each_flipped_byte_and_loses_only_its_batch() {
    let (fixture, other) = (Fixture::new(1000), Fixture::new(700));
    let (mut log, peer) = (fixture.filled(25), other.filled(25));
    for at in 0..100 {
        let batch = 10 + at % 10;
        let mut bytes = fs::read(fixture.file(10, "log")).unwrap();
        let position = (batch - 10) * 100 + at;
        bytes[position] ^= 1 << (at % 8);
        fixture.overwrite(10, position, &bytes[position..=position]);
        scrub(&mut log);
        assert_eq!(holes(&log), [(batch as i64, batch as i64 + 1)], "byte {at}");
        mend(&mut log, &peer);
        assert!(fixture.kept_aside().contains(&bytes[position - at..][..100].to_vec()));
        assert_eq!((holes(&log), contents(&log)), (vec![], contents(&peer)));
    }
}

#[test]
fn a_hole_stops_reads_and_searches_until_it_is_given_up_even_after_restarts() {
    let fixture = Fixture::new(1 << 20);
    let mut log = fixture.create();
    (0..10).for_each(|time| drop(add(&mut log, at_time(time))));
    fixture.overwrite(0, 480, b"?");
    // Only a segment that is no longer fresh is lent out, and not copied.
    for _ in 0..2 {
        fixture.wait(10_000);
        tidy(&mut log, false);
    }
    let view = read_from(&log, 0).bytes;
    assert_eq!(fixture.storage.mappings(), 1);
    let damaged = view.to_vec();
    scrub(&mut log);
    rewrite(&mut log, Offset(4), &[]).unwrap();
    for way in ["running", "killed", "without snapshots"] {
        assert_eq!(holes(&log), [(4, 5)], "{way}");
        assert_eq!((read_from(&log, 0).bytes.len(), read_from(&log, 5).bytes.len()), (400, 500));
        assert!(is_in_hole(&log.read(Offset(4), ANY_OFFSET, 1000, true).err().unwrap()));
        let search = |query| log.search(query, ANY_OFFSET).run();
        assert_eq!(search(TimeQuery::AtOrAfter(3)).unwrap().unwrap().offset, Offset(3));
        for query in [TimeQuery::AtOrAfter(4), TimeQuery::Max] {
            assert!(is_in_hole(&search(query).unwrap_err()));
        }
        drop(log);
        if way == "killed" {
            fs::remove_file(fixture.file(10, "snapshot")).unwrap();
        }
        log = fixture.open(false).0;
    }
    let patch = log.give_up(offsets(4..5));
    rewrite(&mut log, Offset(4), &[patch]).unwrap();
    let counts: Vec<_> = contents(&log).iter().map(|it| it.header.record_count).collect();
    assert_eq!((holes(&log), counts), (vec![], vec![1, 1, 1, 1, 0, 1, 1, 1, 1, 1]));
    assert_eq!(
        (view.to_vec(), fixture.kept_aside()),
        (damaged.clone(), vec![damaged[400..500].to_vec()])
    );
}

#[test]
fn one_rewrite_mends_some_of_many_holes_and_leaves_the_others() {
    let (fixture, other) = (Fixture::new(1 << 20), Fixture::new(1 << 20));
    let (mut log, peer) = (fixture.filled(40), other.filled(40));
    (1..40).step_by(4).for_each(|batch| fixture.overwrite(0, batch * 100 + 80, b"?"));
    scrub(&mut log);
    let patch = |at: i64| {
        let (from, to) = (Offset(at), Offset(at + 1));
        let records = read_from(&peer, at).bytes.slice(..100);
        log.vet(&Offer { from, to, records, held_epoch: LeaderEpoch::NONE, high_watermark: to })
    };
    assert!(patch(2).is_none());
    let patches = Vec::from_iter((1..40).step_by(8).map(|at| patch(at).unwrap()));
    rewrite(&mut log, Offset(0), &patches).unwrap();
    assert_eq!(holes(&log), [(5, 6), (13, 14), (21, 22), (29, 30), (37, 38)]);
    assert_eq!(read_from(&log, 6).bytes, read_from(&peer, 6).bytes[..700]);
}

#[test]
fn two_logs_with_holes_that_overlap_heal_what_either_has() {
    let fixtures = [Fixture::new(1 << 20), Fixture::new(1 << 20)];
    let [mut first, mut second] = [0, 1].map(|at| fixtures[at].filled(12));
    fixtures[0].overwrite(0, 300, &[7; 300]);
    fixtures[1].overwrite(0, 500, &[0; 300]);
    scrub(&mut first);
    scrub(&mut second);
    mend(&mut first, &second);
    mend(&mut second, &first);
    assert_eq!((holes(&first), holes(&second)), (vec![(5, 6)], vec![(5, 6)]));
    assert!(ask(&first, &second, 12).is_none());
}

#[test]
fn a_batch_inside_a_record_is_never_taken_for_the_next() {
    for (is_indexed, is_last) in [(true, false), (false, false), (true, true), (false, true)] {
        let fixture = Fixture::new(1 << 20);
        let mut log = fixture.filled(2);
        let mut inner = plain();
        inner.header.base_offset = Offset(3);
        add(&mut log, timed(&[0, 0], &inner.to_vec(), Codec::None));
        (0..if is_last { 0 } else { 3 }).for_each(|_| drop(add(&mut log, plain())));
        if is_indexed {
            log.close().unwrap();
        }
        fixture.overwrite(0, 200, &[0x77; 61]);
        let (mut log, _) = fixture.open(is_indexed);
        scrub(&mut log);
        match (is_indexed, is_last) {
            (false, true) => assert_eq!(log.end(), Offset(2)),
            _ => assert_eq!(holes(&log), [(2, 4)]),
        }
    }
}

#[test]
fn a_record_full_of_headers_does_not_have_the_file_read_once_for_each() {
    let fixture = Fixture::new(4 << 20);
    let mut log = fixture.filled(2);
    let mut decoy = plain();
    decoy.header.base_offset = Offset(3);
    let mut decoy = decoy.to_vec();
    decoy[8..12].copy_from_slice(&(1i32 << 20).to_be_bytes());
    add(&mut log, timed(&[0], &decoy.repeat(500), Codec::None));
    add(&mut log, timed(&[0], &[b'v'; 1000], Codec::None));
    add(&mut log, timed(&[0], &vec![b'v'; 1 << 20], Codec::None));
    drop(log);
    fixture.overwrite(0, 200, &[0x77; 61]);
    let (log, _) = fixture.open(true);
    assert_eq!((holes(&log), log.end()), (vec![(2, 3)], Offset(5)));
    let read_bytes = fixture.disk.0.lock().read_bytes;
    assert!(read_bytes < 50 << 20, "{read_bytes}");
}

#[test]
fn a_bad_sector_is_damage_and_a_failing_disk_is_not() {
    let fixture = Fixture::new(1 << 20);
    let mut log = fixture.filled(25);
    fixture.disk.0.lock().bad_bytes = 0..u64::MAX;
    assert!(log.scrub(Offset(0), usize::MAX).unwrap().run().is_err());

    // One that reads again by the time of the rewrite has cost nothing.
    for lasts in [false, true] {
        fixture.disk.0.lock().bad_bytes = 1024..1536;
        scrub(&mut log);
        assert_eq!(holes(&log), [(10, 16)]);
        if !lasts {
            fixture.disk.0.lock().bad_bytes = 0..0;
        }
        rewrite(&mut log, Offset(10), &[]).unwrap();
        assert_eq!((holes(&log).len(), fixture.kept_aside().len()), (lasts.into(), lasts.into()));
    }
}

#[test]
fn a_read_that_meets_damage_has_its_segment_scrubbed() {
    let fixture = Fixture::new(1000);
    fixture.filled(25).close().unwrap();
    flip_byte(&fixture.file(10, "log"), 316);
    let (mut log, _) = fixture.open(true);
    assert!(log.scrub_suspect().is_none());
    let Read::Cold(read) = log.read(Offset(13), ANY_OFFSET, 100, true).unwrap() else { panic!() };
    assert!(read.run().is_err());
    let scrubbed = log.scrub_suspect().unwrap().run().unwrap();
    assert!(log.note_damage(&scrubbed) && log.scrub_suspect().is_none());
    assert_eq!(holes(&log), [(13, 14)]);
}

#[test]
fn a_scrub_gets_to_the_damage_in_a_segment_whose_index_is_lost_too() {
    let fixture = Fixture::new(50_000);
    fixture.filled(501).close().unwrap();
    flip_byte(&fixture.file(0, "index"), 20);
    flip_byte(&fixture.file(0, "log"), 49_980);
    let (mut log, _) = fixture.open(true);
    let (mut from, mut checked_bytes) = (Offset(0), 0);
    while let Some(step) = log.scrub(from, 700) {
        let scrubbed = step.run().unwrap();
        log.note_damage(&scrubbed);
        (from, checked_bytes) = (scrubbed.next, checked_bytes + scrubbed.checked_bytes);
    }
    assert_eq!(holes(&log), [(499, 500)]);
    assert!(checked_bytes < 3 * 50_000, "{checked_bytes}");
    assert_eq!(log.copy(offsets(100..200), 700).unwrap().run().unwrap().copied.len(), 700);
}

#[test]
fn damage_below_the_start_is_taken_out_and_leaves_no_hole() {
    let fixture = Fixture::new(1000);
    let mut log = fixture.filled(8);
    log.advance_start(Offset(2));
    fixture.overwrite(0, 116, b"?");
    assert!(log.read(Offset(2), ANY_OFFSET, 100, true).is_err());
    log.note_damage(&log.scrub_suspect().unwrap().run().unwrap());
    let at = log.raw_damage().unwrap();
    rewrite(&mut log, at, &[]).unwrap();
    assert_eq!((holes(&log), log.raw_damage(), contents(&log).len()), (vec![], None, 6));
}

#[test]
fn recovery_makes_holes_of_what_cannot_be_torn() {
    type Harm = fn(&Fixture);
    let cases: [(&str, bool, Harm, (i64, i64)); 8] = [
        ("a wrong checksum", false, |it| flip_byte(&it.file(10, "log"), 380), (13, 14)),
        ("a wild length", false, |it| flip_byte(&it.file(10, "log"), 308), (13, 14)),
        ("a raised offset", false, |it| flip_byte(&it.file(20, "log"), 105), (21, 22)),
        ("one raised to the segment's end", false, |it| it.overwrite(10, 807, &[19]), (18, 19)),
        ("a raised epoch", false, |it| flip_byte(&it.file(20, "log"), 115), (21, 22)),
        ("a segment's last batch", false, |it| flip_byte(&it.file(10, "log"), 980), (19, 20)),
        ("a short synced file", true, |it| it.cut_file(10, 350), (13, 20)),
        ("a lost synced file", true, |it| fs::remove_file(it.file(10, "log")).unwrap(), (10, 20)),
    ];
    let other = Fixture::new(1 << 20);
    let peer = other.filled(25);
    for (case, is_synced, harm, hole) in cases {
        let fixture = Fixture::new(1000);
        let log = fixture.filled(25);
        if is_synced {
            log.close().unwrap();
        }
        harm(&fixture);
        let (mut log, recovery) = fixture.open(false);
        assert_eq!((holes(&log), recovery.lost_data), (vec![hole], false), "{case}");
        mend(&mut log, &peer);
        assert_eq!(contents(&log), contents(&peer), "{case}");
    }
}

#[test]
fn a_wild_offset_behind_damage_does_not_fill_the_disk_with_stand_ins() {
    let wild = 1i64 << 48;
    let fixture = Fixture::new(1000);
    drop(fixture.filled(4));
    fixture.overwrite(0, 280, b"?");
    fixture.overwrite(0, 300, &wild.to_be_bytes());
    let (log, recovery) = fixture.open(false);
    assert_eq!((log.end(), recovery.lost_data), (Offset(2), true));
    drop(log);

    let mut stray = plain();
    stray.header.base_offset = Offset(wild);
    fs::write(fixture.file(wild, "log"), stray.to_vec()).unwrap();
    let error = fixture.try_open(true).err().unwrap().to_string();
    assert!(error.contains("are too many to be lost"), "{error}");
    assert_eq!((fixture.segment_bytes(0), fixture.segment_bytes(wild)), (200, 100));
}

#[test]
fn only_the_same_history_fills_a_hole_and_its_producers_are_known_afterwards() {
    let fixtures = [(); 5].map(|()| Fixture::new(1 << 20));
    let write = |at: usize, epochs: &[i32]| {
        let mut log = fixtures[at].create();
        for (id, &epoch) in (0..).zip(epochs) {
            add(&mut log, in_epoch(epoch, sent_by(plain(), id, 0, 0)));
        }
        log
    };
    let (same, behind, astray) = (write(0, &[1, 2, 4]), write(1, &[1, 2]), write(2, &[1, 1, 3]));
    let mut running = write(3, &[1, 2, 4]);
    fixtures[3].overwrite(0, 180, b"?");
    scrub(&mut running);
    assert!(ask(&running, &astray, 3).is_none() && ask(&running, &behind, 0).is_some());

    drop(write(4, &[1, 2, 4]));
    fixtures[4].overwrite(0, 180, b"?");
    let (mut log, _) = fixtures[4].open(false);
    let retry = sent_by(plain(), 1, 0, 0).header;
    assert_eq!(log.check_sequence(&retry).unwrap_err().code, ErrorCode::KAFKA_STORAGE_ERROR);
    assert!(ask(&log, &astray, 3).is_none() && ask(&log, &behind, 2).is_none());
    let presumed =
        |epoch_before| log.presume(&offer(&log, &behind, 0).unwrap(), LeaderEpoch(epoch_before));
    assert!(presumed(0).is_none() && presumed(1).is_some(), "the last resort needs the same past");
    log.set_high_watermark(Offset(2));
    assert!(ask(&log, &behind, 1).is_none() && ask(&log, &behind, 2).is_some());
    mend(&mut log, &same);
    assert_eq!(log.check_sequence(&retry).unwrap().unwrap().base_offset, Offset(1));
    assert_eq!([0, 1, 2].map(|at| log.epoch_at(Offset(at)).0), [1, 2, 4]);
}

#[test]
fn the_last_resort_takes_any_part_of_a_hole_wherever_the_logs_start() {
    // This log's start, the other's, a batch that the other has lost, and what it can give.
    let cases = [(1, 0, None, 1..3), (0, 1, None, 1..3), (2, 0, None, 1..3), (0, 0, Some(1), 2..3)];
    for (start, peers_start, lost, given) in cases {
        let (fixture, other) = (Fixture::new(1 << 20), Fixture::new(1 << 20));
        let (mut log, mut peer) = (fixture.filled(3), other.filled(3));
        add(&mut log, in_epoch(1, plain()));
        drop(log);
        fixture.overwrite(0, 100, &[7; 200]);
        let (mut log, _) = fixture.open(false);
        log.advance_start(Offset(start));
        peer.advance_start(Offset(peers_start));
        lost.inspect(|batch| other.overwrite(0, batch * 100 + 80, b"?"));
        scrub(&mut peer);

        let offer = offer(&log, &peer, 0).unwrap();
        assert!(log.vet(&offer).is_none());
        let patch = log.presume(&offer, peer.epoch_at(Offset(0))).unwrap();
        assert_eq!(patch.offsets(), offsets(given));
        rewrite(&mut log, Offset(2), &[patch]).unwrap();
        assert_eq!(read_from(&log, 2).bytes[..100], read_from(&peer, 2).bytes);
    }
}

#[test]
fn a_gap_may_be_cut_or_appended_from_its_middle() {
    let (fixture, other) = (Fixture::new(1 << 20), Fixture::new(1 << 20));
    let (mut log, mut follower) = (fixture.filled(10), other.filled(5));
    fixture.overwrite(0, 300, &[7; 400]);
    scrub(&mut log);
    let patch = log.give_up(offsets(3..7));
    rewrite(&mut log, Offset(3), &[patch]).unwrap();
    follower.append(&Batch::parse(&read_from(&log, 5).bytes).unwrap()).unwrap();
    log.truncate(Offset(6)).unwrap();
    assert_eq!((follower.end(), log.end()), (Offset(7), Offset(6)));
}

#[test]
fn a_damaged_log_opens_on_a_full_disk_and_is_repaired_later() {
    let (fixture, other) = (Fixture::new(1000), Fixture::new(1000));
    drop(fixture.filled(25));
    flip_byte(&fixture.file(10, "log"), 380);
    fixture.disk.0.lock().is_full = true;
    let (mut log, _) = fixture.open(false);
    assert_eq!((holes(&log), log.end()), (vec![(13, 14)], Offset(25)));
    assert_eq!(read_from(&log, 14).bytes.len(), 600);
    assert!(rewrite(&mut log, Offset(13), &[]).is_err() && fixture.offsets_of("tmp").is_empty());
    fixture.disk.0.lock().is_full = false;
    mend(&mut log, &other.filled(25));
    assert_eq!(contents(&log).len(), 25);
}

#[test]
fn a_torn_tail_is_cut_and_the_last_two_are_kept_aside() {
    let fixture = Fixture::new(1 << 20);
    let mut log = fixture.filled(5);
    for cuts in 1..=3 {
        let last = (0..10).map(|_| add(&mut log, at_time(cuts))).last().unwrap();
        drop(log);
        fixture.overwrite(0, 512, &[0; 512]);
        log = fixture.open(false).0;
        assert_eq!((log.end(), holes(&log)), (Offset(5), vec![]));
        let aside = fixture.kept_aside();
        assert_eq!(aside.len(), cuts.min(2) as usize);
        assert_eq!(aside.last().unwrap()[900..1000], last);
    }
}
