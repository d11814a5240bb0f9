//! Kafka's rules for idempotent producers, through cuts, restarts and expiry.

use protocol::records::Codec;
use protocol::{ErrorCode, Offset};
use tidemark_storage::Log;

use crate::fixture::*;

const GAP: Result<i64, ErrorCode> = Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
const FENCED: Result<i64, ErrorCode> = Err(ErrorCode::INVALID_PRODUCER_EPOCH);

/// Does what a leader does, and returns the offset that the producer is told.
fn produce(log: &mut Log, epoch: i16, sequence: i32, records: usize) -> Result<i64, ErrorCode> {
    let batch = sent_by(timed(&vec![0; records], b"v", Codec::None), 1, epoch, sequence);
    let duplicate = log.check_sequence(&batch.header).map_err(|refusal| refusal.code)?;
    let offset = duplicate.map_or(log.end(), |duplicate| duplicate.base_offset);
    if duplicate.is_none() {
        add(log, batch);
    }
    Ok(offset.0)
}

#[test]
fn sequences_and_epochs_follow_kafkas_rules() {
    let fixture = Fixture::new(1000);
    let mut log = fixture.create();
    for (rule, epoch, sequence, records, expected) in [
        ("an unused log takes only zero", 0, 2, 1, GAP),
        ("the first batch", 0, 0, 2, Ok(0)),
        ("a gap", 0, 3, 1, GAP),
        ("the next batch", 0, 2, 1, Ok(2)),
        ("a duplicate", 0, 0, 2, Ok(0)),
        ("part of a batch", 0, 0, 1, GAP),
        ("a new epoch that goes on counting", 1, 3, 1, GAP),
        ("a new epoch from zero", 1, 0, 2, Ok(3)),
        ("an old epoch's duplicate", 0, 0, 2, FENCED),
    ] {
        assert_eq!(produce(&mut log, epoch, sequence, records), expected, "{rule}");
    }
}

#[test]
fn an_unknown_producer_starts_anywhere_and_sequences_wrap() {
    let fixture = Fixture::new(1000);
    let mut log = fixture.filled(1);
    assert_eq!(produce(&mut log, 0, i32::MAX - 1, 3), Ok(1));
    assert_eq!(produce(&mut log, 0, 0, 1), GAP);
    assert_eq!(produce(&mut log, 0, 1, 1), Ok(4));
    assert_eq!(produce(&mut log, 0, i32::MAX - 1, 3), Ok(1));
}

#[test]
fn the_retry_of_a_cut_batch_is_stored_again() {
    for (case, count, high_watermark) in
        [("above the watermark", 20, 10), ("below it", 20, 20), ("beyond the trail", 3000, 0)]
    {
        let fixture = Fixture::new(100_000);
        let mut log = fixture.create();
        (0..count).for_each(|sequence| assert!(produce(&mut log, 0, sequence, 1).is_ok()));
        log.set_high_watermark(Offset(high_watermark));
        log.truncate(Offset(10)).unwrap();
        assert_eq!(produce(&mut log, 0, 5, 1), Ok(5), "{case}");
        assert_eq!(produce(&mut log, 0, count - 1, 1), GAP, "{case}");
        assert_eq!(produce(&mut log, 0, 10, 1), Ok(10), "{case}");
        assert_eq!(log.end(), Offset(11), "{case}");
    }
}

#[test]
fn a_producer_outlives_its_records_until_it_has_been_idle_too_long() {
    let mut fixture = Fixture::new(1000);
    (fixture.config.retention_ms, fixture.config.producer_expiry_ms) = (Some(10), 5000);
    let mut log = fixture.create();
    fixture.wait(60_000);
    assert_eq!(produce(&mut log, 0, 0, 1), Ok(0));
    log.set_high_watermark(log.end());
    tidy(&mut log, true);
    drop(log);
    let (mut log, _) = fixture.open(false);
    assert_eq!((log.start(), produce(&mut log, 0, 7, 1)), (Offset(1), GAP));
    fixture.wait(5000);
    tidy(&mut log, true);
    assert_eq!(produce(&mut log, 0, 7, 1), Ok(1));
}
