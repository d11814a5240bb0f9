//! A batch's header and checksum.

use std::borrow::Cow;
use std::io;

use bytes::{Buf, BufMut};
use crc_fast::{CrcAlgorithm, Digest};

use super::compression::MAX_DECOMPRESSED_BYTES;
use super::{Codec, Compression, NO_TIMESTAMP, Record};
use crate::{LeaderEpoch, Offset};

pub const HEADER_BYTES: usize = 61;
/// The base offset and the length, which the length does not count.
const PREFIX_BYTES: usize = 12;
const MAGIC_POSITION: usize = 16;
const MAGIC: u8 = 2;
/// The checksum leaves out the base offset and the leader epoch, so a leader can set them freely.
const FIRST_CHECKED_BYTE: usize = 21;

pub(super) const CODEC_BITS: i16 = 0b111;
pub(super) const LOG_APPEND_TIME_BIT: i16 = 1 << 3;
pub(super) const TRANSACTIONAL_BIT: i16 = 1 << 4;
pub(super) const CONTROL_BIT: i16 = 1 << 5;
pub(super) const DELETE_HORIZON_BIT: i16 = 1 << 6;

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum BatchError {
    #[error("the batch is cut short")]
    Truncated,
    #[error("the batch's length is impossible")]
    BadLength,
    #[error("the batch has format version {0}, not 2")]
    BadMagic(u8),
    #[error("the batch's checksum is wrong")]
    BadChecksum,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BatchHeader {
    pub base_offset: Offset,
    /// Of the whole batch, with this header.
    pub size: usize,
    pub leader_epoch: LeaderEpoch,
    pub crc: u32,
    pub attributes: i16,
    pub last_offset_delta: i32,
    pub base_timestamp: i64,
    pub max_timestamp: i64,
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub base_sequence: i32,
    pub record_count: i32,
}

impl BatchHeader {
    /// Reads the header at the start of `bytes`, which need not hold the records.
    pub fn parse(bytes: &[u8]) -> Result<Self, BatchError> {
        let mut from = bytes.get(..=MAGIC_POSITION).ok_or(BatchError::Truncated)?;
        let base_offset = Offset(from.get_i64());
        let size =
            usize::try_from(from.get_i32()).map_err(|_| BatchError::BadLength)? + PREFIX_BYTES;
        let leader_epoch = LeaderEpoch(from.get_i32());
        match from.get_u8() {
            MAGIC if size < HEADER_BYTES => return Err(BatchError::BadLength),
            MAGIC => {}
            other => return Err(BatchError::BadMagic(other)),
        }
        let mut from = bytes.get(MAGIC_POSITION + 1..HEADER_BYTES).ok_or(BatchError::Truncated)?;
        Ok(Self {
            base_offset,
            size,
            leader_epoch,
            crc: from.get_u32(),
            attributes: from.get_i16(),
            last_offset_delta: from.get_i32(),
            base_timestamp: from.get_i64(),
            max_timestamp: from.get_i64(),
            producer_id: from.get_i64(),
            producer_epoch: from.get_i16(),
            base_sequence: from.get_i32(),
            record_count: from.get_i32(),
        })
    }

    pub fn encode(&self) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let mut to = &mut bytes[..];
        to.put_i64(self.base_offset.0);
        to.put_i32((self.size - PREFIX_BYTES) as i32);
        to.put_i32(self.leader_epoch.0);
        to.put_u8(MAGIC);
        to.put_u32(self.crc);
        to.put_i16(self.attributes);
        to.put_i32(self.last_offset_delta);
        to.put_i64(self.base_timestamp);
        to.put_i64(self.max_timestamp);
        to.put_i64(self.producer_id);
        to.put_i16(self.producer_epoch);
        to.put_i32(self.base_sequence);
        to.put_i32(self.record_count);
        bytes
    }

    pub fn last_offset(&self) -> Offset {
        self.base_offset + i64::from(self.last_offset_delta)
    }

    pub fn next_offset(&self) -> Offset {
        self.last_offset() + 1
    }

    /// Sequence numbers wrap from `i32::MAX` to 0.
    pub fn last_sequence(&self) -> i32 {
        self.base_sequence.wrapping_add(self.last_offset_delta) & i32::MAX
    }

    pub fn has_producer(&self) -> bool {
        self.producer_id >= 0
    }

    pub fn codec(&self) -> Option<Codec> {
        Codec::from_id(self.attributes & CODEC_BITS)
    }

    pub fn has_log_append_time(&self) -> bool {
        self.attributes & LOG_APPEND_TIME_BIT != 0
    }

    pub fn is_transactional(&self) -> bool {
        self.attributes & TRANSACTIONAL_BIT != 0
    }

    pub fn is_control(&self) -> bool {
        self.attributes & CONTROL_BIT != 0
    }

    /// From when compaction may remove the batch's tombstones, once it has passed them.
    pub fn delete_horizon_ms(&self) -> Option<i64> {
        (self.attributes & DELETE_HORIZON_BIT != 0).then_some(self.base_timestamp)
    }

    /// The timestamp that a consumer sees on one of this batch's records.
    pub fn timestamp_of(&self, record: &Record<'_>) -> i64 {
        match self.has_log_append_time() {
            true => self.max_timestamp,
            false => self.base_timestamp.wrapping_add(record.timestamp_delta),
        }
    }
}

/// A header, and the records behind it as they are stored: perhaps compressed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Batch<'a> {
    pub header: BatchHeader,
    pub payload: Cow<'a, [u8]>,
}

impl<'a> Batch<'a> {
    /// Reads the batch at the start of `bytes`, without checking its checksum.
    pub fn parse(bytes: &'a [u8]) -> Result<Self, BatchError> {
        let header = BatchHeader::parse(bytes)?;
        let payload = bytes.get(HEADER_BYTES..header.size).ok_or(BatchError::Truncated)?;
        Ok(Self { header, payload: Cow::Borrowed(payload) })
    }

    /// A batch at offset 0 from no producer. The records' deltas count from 0 and `base_timestamp`.
    pub fn build(
        base_timestamp: i64,
        records: &[Record<'_>],
        compression: Compression,
    ) -> io::Result<Batch<'static>> {
        /// What a small record takes beside its key, value and headers.
        const USUAL_OVERHEAD_BYTES: usize = 8;
        let fields = records.iter().flat_map(|it| [it.key, it.value, Some(it.headers)]).flatten();
        let bytes = fields.map(<[u8]>::len).sum::<usize>() + records.len() * USUAL_OVERHEAD_BYTES;
        let mut plain = Vec::with_capacity(bytes);
        records.iter().for_each(|record| record.encode(&mut plain));
        let times =
            records.iter().map(|record| base_timestamp.wrapping_add(record.timestamp_delta));
        let header = BatchHeader {
            base_offset: Offset(0),
            size: 0,
            leader_epoch: LeaderEpoch::NONE,
            crc: 0,
            attributes: compression.codec as i16,
            last_offset_delta: records.last().map_or(-1, |last| last.offset_delta),
            base_timestamp,
            max_timestamp: times.max().unwrap_or(NO_TIMESTAMP),
            producer_id: -1,
            producer_epoch: -1,
            base_sequence: -1,
            record_count: records.len() as i32,
        };
        let mut batch = Batch { header, payload: compression.compress(plain)?.into() };
        batch.seal();
        Ok(batch)
    }

    fn checksum(&self) -> u32 {
        let mut crc32c = Digest::new(CrcAlgorithm::Crc32Iscsi);
        crc32c.update(&self.header.encode()[FIRST_CHECKED_BYTE..]);
        crc32c.update(&self.payload);
        crc32c.finalize() as u32
    }

    pub fn verify(&self) -> Result<(), BatchError> {
        if self.checksum() == self.header.crc { Ok(()) } else { Err(BatchError::BadChecksum) }
    }

    /// Sets the size and the checksum after a change.
    pub fn seal(&mut self) {
        self.header.size = HEADER_BYTES + self.payload.len();
        self.header.crc = self.checksum();
    }

    /// The records' bytes, for [`super::Records`].
    pub fn decompress(&self) -> io::Result<Cow<'_, [u8]>> {
        let codec = self.header.codec().ok_or_else(|| io::Error::other("unknown codec"))?;
        codec.decompress(&self.payload, MAX_DECOMPRESSED_BYTES)
    }

    pub fn into_owned(self) -> Batch<'static> {
        Batch { header: self.header, payload: self.payload.into_owned().into() }
    }

    pub fn to_vec(&self) -> Vec<u8> {
        [&self.header.encode()[..], &self.payload].concat()
    }
}

/// The batches in `bytes`, with checksums unchecked. It ends after the first error.
pub fn batches(mut bytes: &[u8]) -> impl Iterator<Item = Result<Batch<'_>, BatchError>> {
    std::iter::from_fn(move || {
        if bytes.is_empty() {
            return None;
        }
        let batch = Batch::parse(bytes);
        bytes = batch.as_ref().map_or(&[], |batch| &bytes[batch.header.size..]);
        Some(batch)
    })
}
