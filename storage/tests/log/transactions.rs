//! The last stable offset and the aborted transactions, through all that happens to a log.

use std::collections::BTreeMap;

use protocol::records::{Batch, Codec, Marker};
use protocol::{LeaderEpoch, Offset};
use tidemark_storage::{Log, Offer};

use crate::fixture::{Dice, Fixture, add, contents, rewrite, scrub, sent_by, tidy};
use crate::keyed::{EAGER, ROOMY_BYTES, clear, compact, compact_all, keyed, shown};

fn data(producer_id: i64, words: &str) -> Batch<'static> {
    sent_by(keyed(words, 0, Codec::None), producer_id, 0, 0).into_transaction(producer_id, 0)
}

fn marker(producer_id: i64, is_commit: bool) -> Batch<'static> {
    let mut batch =
        Marker { producer_id, is_commit, decided_ms: 7, ..Marker::default() }.to_batch(0);
    batch.header.leader_epoch = LeaderEpoch(0);
    batch
}

fn aborted(log: &Log, from: i64, below: i64) -> Vec<(i64, i64)> {
    let (listed, _) = log.aborted_within(Offset(from), Offset(below)).unwrap();
    listed.iter().map(|it| (it.producer_id, it.first_offset.0)).collect()
}

/// Holds the log against a plain reading of `batches`: a producer, and an outcome for a marker.
fn check(log: &Log, batches: &[(i64, Option<bool>)], high_watermark: i64, dice: &mut Dice) {
    let (mut open, mut ended) = (BTreeMap::new(), Vec::new());
    for (offset, &(id, outcome)) in (0..).zip(batches) {
        match outcome {
            None => _ = open.entry(id).or_insert(offset),
            Some(is_commit) => {
                ended.extend(open.remove(&id).map(|first| (id, first, offset, is_commit)))
            }
        }
    }
    let unreplicated = ended.iter().filter(|it| it.2 >= high_watermark).map(|it| it.1);
    let stable = unreplicated.chain(open.into_values()).fold(high_watermark, i64::min);
    assert_eq!(log.stable_offset(Offset(high_watermark)).0, stable);
    let from = dice.below(stable as usize + 1) as i64;
    let met = ended
        .iter()
        .filter(|&&(_, first, marker, is_commit)| !is_commit && first < stable && marker >= from);
    assert_eq!(aborted(log, from, stable), Vec::from_iter(met.map(|it| (it.0, it.1))));
}

#[test]
fn both_follow_cuts_crashes_and_clean_stops() {
    for seed in 0..12 {
        let (fixture, mut dice) = (Fixture::new(1500), Dice(seed << 32));
        let (mut log, mut batches, mut high_watermark) =
            (fixture.filled(1), vec![(9, Some(true))], 1);
        for _ in 0..250 {
            let (id, end) = (dice.below(3) as i64, batches.len() as i64);
            match dice.below(40) {
                0..=17 => batches.push((add(&mut log, data(id, "k=v")), (id, None)).1),
                18..=29 => {
                    let is_commit = dice.below(2) == 0;
                    batches.push((add(&mut log, marker(id, is_commit)), (id, Some(is_commit))).1);
                }
                30..=34 => high_watermark = dice.between(Offset(high_watermark), Offset(end)).0,
                // Mostly above the watermark. Below it, the log must be replayed.
                kind @ 35..=37 => {
                    let to = dice
                        .between(Offset(if kind == 35 { 1 } else { high_watermark }), Offset(end));
                    log.truncate(to).unwrap();
                    batches.truncate(to.0 as usize);
                    high_watermark = high_watermark.min(to.0);
                }
                kind => {
                    if kind == 38 {
                        log.close().unwrap()
                    } else {
                        drop(log)
                    }
                    log = fixture.open(kind == 38).0;
                }
            }
            log.set_high_watermark(Offset(high_watermark));
            check(&log, &batches, high_watermark, &mut dice);
        }
    }
}

#[test]
fn a_long_list_of_aborted_transactions_shortens_the_read() {
    let fixture = Fixture::new(1 << 20);
    let mut log = fixture.create();
    for _ in 0..3000 {
        add(&mut log, data(1, "k=v"));
        add(&mut log, marker(1, false));
    }
    let (listed, below) = log.aborted_within(Offset(0), log.end()).unwrap();
    assert_eq!((listed.len(), below), (1024, Offset(2048)));
}

#[test]
fn an_open_transaction_keeps_its_producer_and_retention_takes_the_aborted() {
    let mut fixture = Fixture::new(1);
    (fixture.config.producer_expiry_ms, fixture.config.retention_ms) = (10, None);
    let mut log = fixture.create();
    for batch in [data(1, "k=v"), marker(1, false), data(2, "k=v"), data(2, "k=v")] {
        add(&mut log, batch);
    }
    log.set_high_watermark(log.end());
    log.advance_start(Offset(3));
    for _ in 0..2 {
        tidy(&mut log, true);
        fixture.wait(20);
    }
    assert_eq!(Vec::from_iter(log.describe_producers().iter().map(|it| it.producer_id)), [2]);
    assert_eq!((log.stable_offset(log.end()), aborted(&log, 0, 4)), (Offset(3), vec![]));
}

#[test]
fn compaction_drops_the_aborted_and_then_the_markers_that_no_replica_needs() {
    let mut fixture = Fixture::new(1 << 20);
    fixture.config.retention_ms = None;
    let mut log = fixture.create();
    for batch in [
        data(1, "a=1 b=1"),
        marker(1, true),
        data(1, "a=2 b="),
        data(2, "c=1"),
        marker(1, false),
        marker(2, true),
    ] {
        add(&mut log, batch);
    }
    log.set_high_watermark(log.end());
    compact_all(&mut log);
    let markers = |log: &Log| contents(log).iter().filter_map(Marker::of).count();
    let values =
        |log: &Log| Vec::from_iter(shown(log).split(' ').filter(|it| !it.contains('\0'))).join(" ");
    assert_eq!(
        (&*values(&log), markers(&log), aborted(&log, 0, 8)),
        ("0:a=1 1:b=1 5:c=1", 3, vec![])
    );

    fixture.wait(100_000);
    compact(&mut log, &EAGER, ROOMY_BYTES).unwrap();
    assert_eq!(markers(&log), 3, "another replica may still need them");
    clear(&mut log);
    fixture.wait(100_000);
    assert!(compact(&mut log, &EAGER, ROOMY_BYTES).unwrap());
    assert_eq!((&*values(&log), markers(&log)), ("0:a=1 1:b=1 5:c=1", 0));

    // What is left is all that a new replica gets.
    let other = Fixture::new(1 << 20);
    let mut copy = other.create();
    contents(&log).iter().for_each(|batch| copy.append(batch).unwrap());
    assert_eq!((copy.stable_offset(copy.end()), aborted(&copy, 0, 8)), (Offset(8), vec![]));
    assert_eq!(copy.footing(1).unwrap().unwrap().decided_ms, 7, "it still knows a repeated marker");
}

/// An aborted transaction and a committed one, with a flipped bit in the first marker.
fn with_damaged_marker(fixture: &Fixture) -> (Log, Vec<Vec<u8>>) {
    let mut log = fixture.create();
    let batches = [data(1, "a=1"), marker(1, false), data(1, "a=2"), marker(1, true)];
    let stored = Vec::from(batches.map(|batch| add(&mut log, batch)));
    fixture.overwrite(0, stored[0].len() + 66, &[0xff]);
    (log, stored)
}

#[test]
fn an_abort_marker_that_is_given_up_is_written_anew() {
    let fixture = Fixture::new(1 << 20);
    let (mut log, _) = with_damaged_marker(&fixture);
    scrub(&mut log);
    let patch = log.give_up(Offset(1)..Offset(2));
    rewrite(&mut log, Offset(1), &[patch]).unwrap();
    let outcomes =
        contents(&log).iter().filter_map(Marker::of).map(|it| it.is_commit).collect::<Vec<_>>();
    assert_eq!((outcomes, aborted(&log, 0, 4)), (vec![false, true], vec![(1, 0)]));
}

#[test]
fn a_marker_that_recovery_could_not_read_stops_committed_reads_until_its_repair() {
    let fixture = Fixture::new(1 << 20);
    let (log, stored) = with_damaged_marker(&fixture);
    drop(log);
    let mut log = fixture.open(false).0;
    assert!(log.aborted_within(Offset(0), Offset(1)).is_err() && log.footing(1).is_err());
    let (records, held_epoch) = (stored[1].clone().into(), LeaderEpoch(0));
    let offer =
        Offer { from: Offset(1), to: Offset(2), records, held_epoch, high_watermark: Offset(4) };
    let patch = log.vet(&offer).unwrap();
    rewrite(&mut log, Offset(1), &[patch]).unwrap();
    assert_eq!((log.stable_offset(Offset(4)), aborted(&log, 0, 4)), (Offset(4), vec![(1, 0)]));
}
