//! What a leader accepts from a producer, and what it stores.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidemark_protocol::ErrorCode;
use tidemark_protocol::records::{
    Batch, BatchHeader, Codec, Record, Records, Rules, validate, validate_within,
};

const NOW_MS: i64 = 1_000_000;
const RULES: Rules = Rules {
    max_batch_bytes: 1 << 20,
    compression: None,
    log_append_time: false,
    max_past_ms: i64::MAX,
    max_future_ms: 3600,
    needs_keys: false,
};

fn records() -> [Record<'static>; 3] {
    let keyed =
        Record { key: Some(b"key"), timestamp_delta: 7, ..Record::new(1, &[b'x'; 100_000]) };
    let tombstone = Record {
        value: None,
        headers: b"\x02\x02h\x01",
        timestamp_delta: -3,
        ..Record::new(2, b"")
    };
    [Record::new(0, b"first"), keyed, tombstone]
}

fn sent(codec: Codec, edit: impl FnOnce(&mut BatchHeader)) -> Vec<u8> {
    let mut batch = Batch::build(NOW_MS, &records(), codec.into()).unwrap();
    edit(&mut batch.header);
    batch.seal();
    batch.to_vec()
}

fn code(bytes: &[u8], rules: &Rules) -> ErrorCode {
    validate(bytes, rules, 13, NOW_MS).map_or_else(|it| it.refusal.code, |_| ErrorCode::NONE)
}

#[test]
fn the_checksum_is_crc_32c() {
    let bitwise = |bytes: &[u8]| {
        let step = |crc: u32, _| (crc >> 1) ^ (0x82f6_3b78 * (crc & 1));
        !bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step))
    };
    assert_eq!(bitwise(b"123456789"), 0xe306_9283);
    for codec in Codec::ALL {
        let bytes = sent(codec, |_| {});
        assert_eq!(BatchHeader::parse(&bytes).unwrap().crc, bitwise(&bytes[21..]));
    }
}

#[test]
fn every_codec_is_kept_as_sent_or_turned_into_the_topics() {
    for from in Codec::ALL {
        let bytes = sent(from, |header| (header.producer_id, header.base_sequence) = (5, 9));
        assert_eq!(validate(&bytes, &RULES, 13, NOW_MS).unwrap().to_vec(), bytes);
        for to in Codec::ALL {
            let rules = Rules { compression: Some(to.into()), ..RULES };
            let stored = validate(&bytes, &rules, 13, NOW_MS).unwrap().to_vec();
            let stored = Batch::parse(&stored).unwrap();
            assert_eq!((stored.verify(), stored.header.codec()), (Ok(()), Some(to)));
            assert_eq!((stored.header.producer_id, stored.header.last_sequence()), (5, 11));
            assert!(Records(&stored.decompress().unwrap()).map(Result::unwrap).eq(records()));
        }
    }
}

#[test]
fn a_batch_that_outgrows_the_limit_when_recompressed_is_refused() {
    let rules = Rules { max_batch_bytes: 50_000, ..RULES };
    let bytes = sent(Codec::Zstd, |_| {});
    assert_eq!(code(&bytes, &rules), ErrorCode::NONE);
    assert_eq!(
        code(&bytes, &Rules { compression: Some(Codec::None.into()), ..rules }),
        ErrorCode::MESSAGE_TOO_LARGE
    );
}

#[test]
fn the_leader_sets_the_greatest_timestamp() {
    let bytes = sent(Codec::Lz4, |header| header.max_timestamp = -1);
    let stored = validate(&bytes, &RULES, 13, NOW_MS).unwrap();
    assert_eq!((stored.header.max_timestamp, stored.verify()), (NOW_MS + 7, Ok(())));

    let stored = validate(&bytes, &Rules { log_append_time: true, ..RULES }, 13, 42).unwrap();
    assert_eq!((stored.header.timestamp_of(&records()[1]), stored.verify()), (42, Ok(())));
}

#[test]
fn the_records_at_fault_are_named() {
    for (rules, expected, culprits) in [
        (Rules { needs_keys: true, ..RULES }, ErrorCode::INVALID_RECORD, vec![0, 2]),
        (Rules { max_future_ms: 6, ..RULES }, ErrorCode::INVALID_TIMESTAMP, vec![1]),
        (Rules { max_past_ms: 2, ..RULES }, ErrorCode::INVALID_TIMESTAMP, vec![2]),
    ] {
        let rejection = validate(&sent(Codec::Gzip, |_| {}), &rules, 13, NOW_MS).unwrap_err();
        assert_eq!(rejection.refusal.code, expected);
        assert_eq!(rejection.records.iter().map(|it| it.index).collect::<Vec<_>>(), culprits);
    }
}

#[test]
fn offset_deltas_out_of_order_are_put_right() {
    let records = [Record::new(1, b"a"), Record::new(1, b"b")];
    let bytes = Batch::build(NOW_MS, &records, Codec::None.into()).unwrap().to_vec();
    let stored = validate(&bytes, &RULES, 13, NOW_MS).unwrap();
    assert!(Records(&stored.payload).map(|it| it.unwrap().offset_delta).eq([0, 1]));
}

#[test]
fn a_decompression_bomb_is_refused() {
    let mut batch = Batch::build(NOW_MS, &records(), Codec::Zstd.into()).unwrap();
    batch.payload = zstd::bulk::compress(&[0; 1 << 20], 1).unwrap().repeat(2000).into();
    batch.seal();
    assert_eq!(code(&batch.to_vec(), &RULES), ErrorCode::MESSAGE_TOO_LARGE);
}

#[test]
fn a_budget_bounds_what_is_decompressed_and_a_failure_uses_it_up() {
    for codec in [Codec::Gzip, Codec::Snappy, Codec::Lz4, Codec::Zstd] {
        let (bytes, mut budget) = (sent(codec, |_| {}), 250_000);
        let fits: Vec<bool> = (0..4)
            .map(|_| validate_within(&bytes, &RULES, 13, NOW_MS, &mut budget).is_some())
            .collect();
        assert_eq!((fits, budget), (vec![true, true, false, false], 0));
    }
    let mut budget = 250_000;
    assert!(validate_within(b"junk", &RULES, 13, NOW_MS, &mut budget).unwrap().is_err());
    assert_eq!(budget, 0);
}

#[test]
fn what_java_consumers_cannot_read_is_refused() {
    use lz4_flex::frame::{BlockMode, FrameEncoder, FrameInfo};
    let with = |codec: Codec, payload: Vec<u8>| {
        let mut batch = Batch::build(NOW_MS, &[Record::new(0, b"")], codec.into()).unwrap();
        batch.payload = payload.into();
        batch.seal();
        code(&batch.to_vec(), &RULES)
    };
    let record = b"\x0c\0\0\0\x01\0\0";
    let frame = |info: FrameInfo| {
        let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
        std::io::Write::write_all(&mut encoder, record).unwrap();
        encoder.finish().unwrap()
    };
    let ornate =
        FrameInfo::new().block_checksums(true).content_checksum(true).content_size(Some(7));
    assert_eq!(with(Codec::Lz4, frame(ornate)), ErrorCode::NONE);
    let (linked, plain) =
        (frame(FrameInfo::new().block_mode(BlockMode::Linked)), frame(FrameInfo::new()));
    for bad in [linked, plain[..plain.len() - 4].to_vec()] {
        assert_eq!(with(Codec::Lz4, bad), ErrorCode::UNKNOWN_SERVER_ERROR);
    }
    let padded_length = [b"\x8c\x80\x80\x80\x80\0", &record[1..]].concat();
    assert_eq!(with(Codec::None, padded_length), ErrorCode::INVALID_RECORD);
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    /// The checksum is made to fit, so that the damage reaches the codecs and the record parser.
    #[test]
    fn a_damaged_batch_is_refused_or_stored_sound(
        codec in 0..5usize,
        damage in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let small = [Record::new(0, b"aaaaaaaaaaaaaaaaaaaaaaaa"), Record { offset_delta: 1, ..records()[2] }];
        let mut bytes = Batch::build(NOW_MS, &small, Codec::ALL[codec].into()).unwrap().to_vec();
        for (at, byte) in damage {
            *at.get_mut(&mut bytes) = byte;
        }
        if let Ok(mut batch) = Batch::parse(&bytes) {
            batch.seal();
            bytes = batch.to_vec();
        }
        if let Ok(stored) = validate(&bytes, &RULES, 13, NOW_MS) {
            let plain = stored.decompress().unwrap();
            prop_assert!(stored.verify().is_ok());
            prop_assert!(Records(&plain).map(|it| it.unwrap().offset_delta).eq(0..stored.header.record_count));
        }
    }
}
