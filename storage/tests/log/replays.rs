//! Cold reads in pieces, and when they go past the page cache.

use protocol::Offset;
use protocol::records::{Codec, HEADER_BYTES, batches};
use tidemark_storage::{Log, Read, Slice};

use crate::fixture::*;

const PIECE_BYTES: usize = 250_000;

/// A log that has left memory, and its batches. Each holds a value of one of these lengths.
fn evicted(fixture: &Fixture, lengths: &[usize]) -> (Log, Vec<Vec<u8>>) {
    let mut log = fixture.create();
    let sent = (lengths.iter().enumerate())
        .map(|(at, &length)| add(&mut log, timed(&[1], &vec![at as u8; length], Codec::None)))
        .collect();
    log.close().unwrap();
    fixture.disk.0.lock().is_cold = true;
    (fixture.open(true).0, sent)
}

fn piece(read: Read, piece_bytes: usize) -> Slice {
    let Read::Cold(read) = read else { panic!("nothing is in memory") };
    read.in_pieces_of(piece_bytes).run().unwrap()
}

#[test]
fn a_piece_ends_on_a_batch_and_always_gets_on() {
    let fixture = Fixture::new(1 << 30);
    let (log, sent) = evicted(&fixture, &[1000; 5]);
    let size = sent[0].len();
    for (piece_bytes, max_bytes, at_least_one, count) in [
        (2 * size, 4 * size, false, 2),
        (3 * size - 1, 4 * size, false, 2),
        (usize::MAX, 4 * size, false, 4),
        (1, 4 * size, false, 1),
        (1, 1, true, 1),
        (1, 1, false, 0),
    ] {
        let read = log.read(Offset(0), ANY_OFFSET, max_bytes, at_least_one).unwrap();
        let slice = piece(read, piece_bytes);
        assert!(slice.more && slice.bytes == sent[..count].concat(), "{piece_bytes}, {max_bytes}");
    }
}

#[test]
fn pieces_add_up_to_the_log_and_take_no_byte_from_the_disk_twice() {
    let mut uncached_reads = 0;
    for seed in 0..30 {
        let mut dice = Dice(seed << 32);
        let mut fixture = Fixture::new(700_000);
        fixture.config.index_interval_bytes = [1, 4096, 150_000][dice.below(3)];
        let lengths = [(); 40].map(|()| [10, 3000, 70_000, 300_000][dice.below(4)]);
        let (log, sent) = evicted(&fixture, &lengths);
        let (start, below) = (dice.below(10), 40 - dice.below(10));
        let max_bytes = [100, 100_000, 1 << 20][dice.below(3)];
        let mut from = start;
        while from < below {
            let read = log.read(Offset(from as i64), Offset(below as i64), max_bytes, true);
            let slice = piece(read.unwrap(), PIECE_BYTES);
            let count = batches(&slice.bytes).count();
            assert!(count > 0 && slice.bytes == sent[from..from + count].concat(), "seed {seed}");
            assert!(count == 1 || slice.bytes.len() <= max_bytes, "seed {seed}");
            assert_eq!(slice.more, from + count < below, "seed {seed}");
            for length in fixture.disk.0.lock().uncached.drain(..) {
                assert!(length <= slice.bytes.len() + HEADER_BYTES, "seed {seed}");
                uncached_reads += 1;
            }
            from += count;
        }
        assert_eq!(from, below, "seed {seed}");
    }
    assert!(uncached_reads > 30, "only {uncached_reads} reads went past the cache");
}

#[test]
fn only_large_pieces_of_closed_segments_that_are_not_in_memory_skip_the_cache() {
    let fixture = Fixture::new(450_000);
    let (log, sent) = evicted(&fixture, &[1000, 100_000, 100_000, 200_000, 100_000]);
    let read = |log: &Log, from| log.read(Offset(from), ANY_OFFSET, 1 << 20, true).unwrap();
    let skips = |log: &Log, from: i64, piece_bytes| {
        assert!(piece(read(log, from), piece_bytes).bytes.starts_with(&sent[from as usize]));
        fixture.disk.0.lock().uncached.pop().is_some()
    };
    assert!(skips(&log, 1, PIECE_BYTES));
    assert!(!skips(&log, 0, 2000), "it is small");
    assert!(!skips(&log, 4, PIECE_BYTES), "appends would wait for it");

    let Read::Cold(whole) = read(&log, 1) else { panic!("nothing is in memory") };
    assert!(whole.run().unwrap().bytes == sent[1..4].concat());
    assert!(fixture.disk.0.lock().uncached.is_empty(), "it is no piece");

    fixture.disk.0.lock().bad_bytes = 0..u64::MAX;
    assert!(!skips(&log, 1, PIECE_BYTES), "the mapping stands in for a read that fails");

    drop(log);
    fixture.disk.0.lock().bad_bytes = 0..0;
    fixture.disk.0.lock().is_cold = false;
    assert!(!skips(&fixture.open(true).0, 1, PIECE_BYTES), "it is in memory");
}

#[test]
fn a_piece_has_the_batch_that_it_begins_in_and_not_the_one_that_its_limit_lies_in() {
    let fixture = Fixture::new(1 << 30);
    let mut log = fixture.create();
    let sent = [(); 4].map(|()| add(&mut log, timed(&[1, 2, 3], &[7; 500], Codec::None)));
    log.close().unwrap();
    fixture.disk.0.lock().is_cold = true;
    let (log, _) = fixture.open(true);
    for (from, below, piece_bytes, expected) in
        [(4, 12, 1, 1..2), (4, 10, PIECE_BYTES, 1..3), (4, 5, 1, 1..1), (11, 12, 1, 3..4)]
    {
        let slice =
            piece(log.read(Offset(from), Offset(below), 1 << 20, true).unwrap(), piece_bytes);
        assert!(slice.bytes == sent[expected].concat(), "from {from} below {below}");
    }
}

#[test]
fn a_raised_offset_does_to_a_piece_what_it_does_to_a_whole_read() {
    let fixture = Fixture::new(3500);
    let (log, _) = evicted(&fixture, &[1000; 5]);
    fixture.overwrite(0, 0, &1i64.to_be_bytes());
    let [whole, piece] = [None, Some(PIECE_BYTES)].map(|piece_bytes| {
        let Ok(Read::Cold(read)) = log.read(Offset(0), ANY_OFFSET, 100, true) else { panic!() };
        let read = if let Some(bytes) = piece_bytes { read.in_pieces_of(bytes) } else { read };
        read.run().map_err(|error| error.to_string())
    });
    assert!(whole.is_err(), "{whole:?}");
    assert_eq!(piece, whole);
}
