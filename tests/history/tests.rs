//! The checker accepts a sound history, and names each way of spoiling it.

use crate::history::{ALARMS, Entry, Fault, History, RecordId, Sighting, Witness};

const A0: RecordId = RecordId { writer: 0, number: 0 };
const A1: RecordId = RecordId { writer: 0, number: 1 };
const A2: RecordId = RecordId { writer: 0, number: 2 };
const B0: RecordId = RecordId { writer: 1, number: 0 };

fn at(offset: i64, record: RecordId) -> Sighting {
    Sighting { offset, record }
}

fn entry(offset: i64, record: RecordId) -> Entry {
    Entry { offset, leader_epoch: 0, record }
}

/// Three replicas hold `log`, and no client has seen anything.
fn ending_in(log: &[RecordId]) -> History {
    let log: Vec<_> = (0..).zip(log).map(|(offset, &record)| entry(offset, record)).collect();
    History {
        sent: [(0, 3), (1, 1)].into(),
        leader: 2,
        isr: vec![1, 2, 3],
        replicas: (1..=3).map(|id| (id, log.clone())).collect(),
        ..History::default()
    }
}

#[test]
fn a_sound_history_has_no_fault() {
    let history = History {
        acknowledged: vec![at(0, A0), at(2, A1), at(1, B0)],
        consumed: vec![vec![at(0, A0), at(1, B0)], vec![at(1, B0), at(2, A1), at(3, A2)]],
        visible_ends: vec![0, 2, 2, 4],
        ..ending_in(&[A0, B0, A1, A2])
    };
    assert_eq!(history.faults(), []);
}

#[test]
fn a_record_that_nobody_saw_may_vanish() {
    let history = History { acknowledged: vec![at(0, A0), at(1, A2)], ..ending_in(&[A0, A2]) };
    assert_eq!(history.faults(), []);
}

#[test]
fn an_acknowledged_record_must_be_in_the_log() {
    let history = History { acknowledged: vec![at(0, A0), at(1, A1)], ..ending_in(&[A0, B0]) };
    assert_eq!(history.faults(), [Fault::Lost { by: Witness::Writer, seen: at(1, A1) }]);
}

#[test]
fn a_consumed_record_must_be_in_the_log() {
    let history = History { consumed: vec![vec![at(0, A0), at(1, A1)]], ..ending_in(&[A0]) };
    assert_eq!(history.faults(), [Fault::Lost { by: Witness::Consumer, seen: at(1, A1) }]);
}

#[test]
fn a_record_must_stay_at_its_offset() {
    let history = History {
        acknowledged: vec![at(0, A0)],
        consumed: vec![vec![at(1, B0)]],
        ..ending_in(&[B0, A0])
    };
    let expected = [
        Fault::Moved { by: Witness::Writer, seen: at(0, A0), now_at: 1 },
        Fault::Moved { by: Witness::Consumer, seen: at(1, B0), now_at: 0 },
    ];
    assert_eq!(history.faults(), expected);
}

#[test]
fn a_record_is_in_the_log_once() {
    let expected = Fault::Duplicated { record: A0, first_at: 0, again_at: 2 };
    assert_eq!(ending_in(&[A0, A1, A0]).faults(), [expected]);
}

#[test]
fn a_writers_records_keep_their_order() {
    let expected = Fault::Reordered { record: A1, at: 3, after: A2 };
    assert_eq!(ending_in(&[A0, A2, B0, A1]).faults(), [expected]);
}

#[test]
fn the_log_holds_only_what_was_sent() {
    for record in [RecordId { writer: 1, number: 1 }, RecordId { writer: 7, number: 0 }] {
        assert_eq!(ending_in(&[A0, record]).faults(), [Fault::NeverSent { record, at: 1 }]);
    }
}

#[test]
fn offsets_have_no_gap() {
    let mut history = ending_in(&[A0, A1]);
    history.replicas.values_mut().for_each(|log| log[1].offset = 2);
    assert_eq!(history.faults(), [Fault::GapInLog { expected: 1, found: 2 }]);
}

#[test]
fn a_consumer_neither_skips_nor_repeats() {
    let consumed = vec![vec![at(0, A0), at(2, A2)], vec![at(1, A1), at(1, A1)]];
    let expected =
        [Fault::ConsumerJumped { from: 0, to: 2 }, Fault::ConsumerJumped { from: 1, to: 1 }];
    assert_eq!(History { consumed, ..ending_in(&[A0, A1, A2]) }.faults(), expected);
}

#[test]
fn every_replica_matches_the_leader() {
    let (same, other_epoch) = (entry(1, A1), Entry { leader_epoch: 1, ..entry(1, A1) });
    let cases: [(&[Entry], _, _); 4] = [
        (&[entry(1, B0)], Some(same), Some(entry(1, B0))),
        (&[other_epoch], Some(same), Some(other_epoch)),
        (&[], Some(same), None),
        (&[same, entry(2, A2)], None, Some(entry(2, A2))),
    ];
    for (tail, leaders, own) in cases {
        let mut history = ending_in(&[A0, A1]);
        history.replicas.insert(3, [&[entry(0, A0)], tail].concat());
        assert_eq!(history.faults(), [Fault::ReplicaDiffers { replica: 3, leaders, own }]);
    }
}

#[test]
fn the_visible_end_never_moves_back() {
    let history = History { visible_ends: vec![2, 1, 3], ..ending_in(&[A0, A1]) };
    let expected = [Fault::EndMovedBack { from: 2, to: 1 }, Fault::EndMovedBack { from: 3, to: 2 }];
    assert_eq!(history.faults(), expected);
}

#[test]
fn every_replica_returns_to_the_isr() {
    let history = History { isr: vec![1, 2], ..ending_in(&[A0]) };
    assert_eq!(history.faults(), [Fault::OutOfIsr { replica: 3 }]);
}

#[test]
fn only_records_below_the_start_may_be_deleted() {
    let mut history = History {
        acknowledged: vec![at(0, A0), at(1, B0), at(2, A1)],
        log_start: 1,
        ..ending_in(&[A0, B0])
    };
    history.replicas.values_mut().for_each(|log| *log = log.split_off(1));
    assert_eq!(history.faults(), [Fault::Lost { by: Witness::Writer, seen: at(2, A1) }]);
}

#[test]
fn without_a_log_two_records_at_one_offset_still_show() {
    let mut history = History { acknowledged: vec![at(0, A0), at(5, A1)], ..ending_in(&[]) };
    assert_eq!(history.contradictions(), []);
    history.consumed = vec![vec![at(5, B0)]];
    assert_eq!(history.contradictions(), [Fault::Lost { by: Witness::Writer, seen: at(5, A1) }]);
}

#[test]
fn the_alarms_are_in_the_products_words() {
    let sources = [
        include_str!("../../broker/src/partition/effects.rs"),
        include_str!("../../broker/src/partition/follow.rs"),
        include_str!("../../broker/src/repair/mod.rs"),
        include_str!("../../controller/src/decide/recovery.rs"),
    ];
    for alarm in ALARMS {
        assert!(sources.iter().any(|source| source.contains(alarm)), "{alarm}");
    }
}

#[test]
fn a_compacted_log_may_lack_any_record_but_a_last_value() {
    let mut history = History {
        acknowledged: vec![at(0, A0), at(1, B0), at(2, A1)],
        consumed: vec![vec![at(0, A0), at(2, A1)]],
        last_values: Some(vec![2]),
        ..ending_in(&[A0, B0, A1])
    };
    history.replicas.insert(1, vec![entry(2, A1)]);
    assert_eq!(history.faults(), []);
    history.replicas.insert(3, vec![entry(1, B0)]);
    assert_eq!(history.faults(), [Fault::LastValueLost { replica: 3, offset: 2 }]);
    history.replicas.insert(3, vec![entry(2, A1), entry(3, B0)]);
    assert!(history.faults().contains(&Fault::Duplicated { record: B0, first_at: 1, again_at: 3 }));
}
