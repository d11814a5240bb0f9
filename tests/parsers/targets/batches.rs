//! A producer's batch. An input is two bytes of choices, and then the batch.

use protocol::records::{Batch, Codec, Record, Records, Rules, Validator, batches};

const NOW_MS: i64 = 1_000_000;
/// The size and the checksum are put right, so that the checks behind them are reached.
const RESEALS: u8 = 1;
/// The bytes are plain records, and are compressed first, so that they are reached under each codec.
const COMPRESSES: u8 = 2;
const BUDGET_BYTES: usize = 1 << 20;

/// The same bytes, with a right checksum in each whole batch.
pub fn reseal(bytes: &[u8]) -> Vec<u8> {
    let mut sealed = Vec::new();
    for mut batch in batches(bytes).flatten() {
        batch.seal();
        sealed.extend(batch.to_vec());
    }
    [&sealed, &bytes[sealed.len()..]].concat()
}

pub fn run(input: &[u8]) -> bool {
    let &[choices, codecs, ref bytes @ ..] = input else { return false };
    let is_chosen = |bit: u8| choices & bit != 0;
    let mut bytes = bytes.to_vec();
    if is_chosen(RESEALS)
        && let Some(length) = bytes.len().checked_sub(12)
    {
        bytes[8..12].copy_from_slice(&(length as u32).to_be_bytes());
        bytes = reseal(&bytes);
    }
    let lenient = Rules {
        max_batch_bytes: usize::MAX,
        compression: None,
        log_append_time: false,
        max_past_ms: i64::MAX,
        max_future_ms: i64::MAX,
        needs_keys: false,
    };
    let check = |rules, max_record_bytes, bytes: &[u8]| {
        let validator = Validator { rules, max_record_bytes, produce_version: 13, now_ms: NOW_MS };
        validator.validate_within(bytes, &mut { BUDGET_BYTES })?.ok().map(|batch| batch.to_vec())
    };
    let codec = |at: u8| Codec::ALL.get(usize::from(at % 8)).map(|&codec| codec.into());
    if is_chosen(COMPRESSES) {
        let compressing = Rules { compression: codec(codecs / 8), ..lenient };
        bytes = check(compressing, usize::MAX, &bytes).unwrap_or(bytes);
    }
    let rules = Rules {
        max_batch_bytes: 2000,
        compression: codec(codecs),
        log_append_time: is_chosen(4),
        max_past_ms: if is_chosen(8) { 1000 } else { i64::MAX },
        max_future_ms: if is_chosen(16) { 1000 } else { i64::MAX },
        needs_keys: is_chosen(32),
    };
    let Some(stored) = check(rules, 500, &bytes) else { return false };
    assert_same_records(&Batch::parse(&bytes).unwrap(), &Batch::parse(&stored).unwrap());
    true
}

/// What is accepted is stored so that a consumer reads what was sent.
fn assert_same_records(sent: &Batch<'_>, stored: &Batch<'_>) {
    stored.verify().unwrap();
    let (sent_plain, stored_plain) = (sent.decompress().unwrap(), stored.decompress().unwrap());
    let numbered =
        |(offset_delta, record): (i32, Result<_, _>)| Record { offset_delta, ..record.unwrap() };
    let expected = Vec::from_iter((0..).zip(Records(&sent_plain)).map(numbered));
    assert_eq!(Vec::from_iter(Records(&stored_plain).map(Result::unwrap)), expected);
    assert_eq!(stored.header.record_count as usize, expected.len());
    assert_eq!(stored.header.last_offset_delta, stored.header.record_count - 1);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let keyed = Record { key: Some(b"key"), timestamp_delta: 7, ..Record::new(1, &[b'x'; 100]) };
    let tombstone = Record { value: None, headers: b"\x02\x02h\x01", ..Record::new(2, b"") };
    let records = [Record::new(0, b"first"), keyed, tombstone];
    let sent = |codec: Codec| Batch::build(NOW_MS, &records, codec.into()).unwrap().to_vec();
    let each = |codec: Codec| {
        let id = codec as u8;
        [
            [&[0, 7][..], &sent(codec)].concat(),
            [&[RESEALS, (id + 1) % 5][..], &sent(codec)].concat(),
            [&[RESEALS | COMPRESSES, id * 8 + 7][..], &sent(Codec::None)].concat(),
        ]
    };
    Codec::ALL.into_iter().flat_map(each).collect()
}
