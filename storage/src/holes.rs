//! Ranges of offsets whose batches were damaged, and the empty batches that stand in for them.
//!
//! A stand-in keeps a segment sound, with its offsets and leader epochs as they were. So only reads
//! and searches need to know of holes, and a walk through the segment finds them again.

use std::io;
use std::ops::Range;

use bytes::{Buf, BufMut};
use protocol::records::{Batch, BatchHeader, NO_TIMESTAMP};
use protocol::{LeaderEpoch, Offset};

use crate::encoding::{Decoded, get_list, put_list};

/// Records that this log should hold and does not. It lies within one segment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Hole {
    pub offsets: Range<Offset>,
    /// The log does not know who wrote its batches, nor in which leader epochs. It counts them to
    /// the epoch of the batch that follows.
    pub is_blind: bool,
    /// The damaged bytes are still in the segment.
    pub is_raw: bool,
}

/// The error of a read or a search that a hole stands in the way of.
#[derive(Debug)]
struct InHole(Range<Offset>);

impl std::fmt::Display for InHole {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "offsets {} to {} are damaged, and await repair", self.0.start, self.0.end + -1)
    }
}

impl std::error::Error for InHole {}

/// Whether the same call can succeed once a hole is mended or given up.
pub fn is_in_hole(error: &io::Error) -> bool {
    error.get_ref().is_some_and(|inner| inner.is::<InHole>())
}

impl Hole {
    pub(crate) fn error(&self) -> io::Error {
        io::Error::new(io::ErrorKind::ResourceBusy, InHole(self.offsets.clone()))
    }

    pub(crate) fn meets(&self, offsets: &Range<Offset>) -> bool {
        self.offsets.start < offsets.end && offsets.start < self.offsets.end
    }

    /// The places of those among `holes`, which are in order, that meet `offsets`.
    pub(crate) fn meeting(holes: &[Self], offsets: &Range<Offset>) -> Range<usize> {
        let first = holes.partition_point(|hole| hole.offsets.end <= offsets.start);
        first..first + holes[first..].iter().take_while(|hole| hole.meets(offsets)).count()
    }

    /// Nothing for a log without holes, unless more follows. Its snapshot is then as in the first release.
    pub(crate) fn encode_all(holes: &[Self], is_followed: bool, to: &mut Vec<u8>) {
        if is_followed || !holes.is_empty() {
            put_list(to, holes.iter(), |hole, to| {
                to.put_i64(hole.offsets.start.0);
                to.put_i64(hole.offsets.end.0);
                to.put_u8(u8::from(hole.is_blind) | u8::from(hole.is_raw) << 1);
            });
        }
    }

    pub(crate) fn decode_all(from: &mut &[u8]) -> Decoded<Vec<Self>> {
        if from.is_empty() {
            return Ok(Vec::new());
        }
        get_list(from, |from| {
            let offsets = Offset(from.try_get_i64()?)..Offset(from.try_get_i64()?);
            let flags = from.try_get_u8()?;
            Ok(Self { offsets, is_blind: flags & 1 != 0, is_raw: flags & 2 != 0 })
        })
    }
}

/// What a batch without records or a producer stands for. Its number is the batch's sequence.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StandIn {
    /// Records that are gone for good. Readers get it, and step over its offsets.
    Gap = -1,
    /// No reader ever gets it.
    Hole = -2,
    /// Records that later ones have replaced or deleted. Readers get it like a gap.
    Compacted = -3,
}

impl StandIn {
    pub fn of(header: &BatchHeader) -> Option<Self> {
        let is_empty = header.record_count == 0 && !header.has_producer();
        [Self::Gap, Self::Hole, Self::Compacted]
            .into_iter()
            .find(|&it| is_empty && header.base_sequence == it as i32)
    }

    /// One batch, unless the offsets are more than one can span.
    pub fn batches(
        self,
        offsets: Range<Offset>,
        leader_epoch: LeaderEpoch,
    ) -> impl Iterator<Item = Batch<'static>> {
        (offsets.start.0..offsets.end.0).step_by(i32::MAX as usize).map(move |base| {
            let header = BatchHeader {
                base_offset: Offset(base),
                size: 0,
                leader_epoch,
                crc: 0,
                attributes: 0,
                last_offset_delta: (offsets.end.0 - base).min(i32::MAX.into()) as i32 - 1,
                base_timestamp: NO_TIMESTAMP,
                max_timestamp: NO_TIMESTAMP,
                producer_id: -1,
                producer_epoch: -1,
                base_sequence: self as i32,
                record_count: 0,
            };
            let mut batch = Batch { header, payload: Vec::new().into() };
            batch.seal();
            batch
        })
    }
}
