//! The few numbers that describe a segment's batches.

use std::ops::Range;

use bytes::{Buf, BufMut};
use protocol::Offset;
use protocol::records::{BatchHeader, NO_TIMESTAMP};

use crate::encoding::Decoded;

#[derive(Clone, Copy, Debug)]
pub struct Summary {
    pub base: Offset,
    /// The offset after its last batch.
    pub end: Offset,
    pub size: usize,
    /// The first batch's greatest timestamp, from which the segment's age counts.
    pub first_timestamp: i64,
    pub max_timestamp: i64,
    /// By the wall clock. It stands in for timestamps where batches have none.
    pub created_ms: i64,
    /// The last batch's checksum, which ties an index file to these batches.
    pub last_crc: u32,
}

impl Summary {
    pub fn empty(base: Offset, created_ms: i64) -> Self {
        Self {
            base,
            end: base,
            size: 0,
            first_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            created_ms,
            last_crc: 0,
        }
    }

    pub fn record(&mut self, header: &BatchHeader) {
        if self.size == 0 {
            self.first_timestamp = header.max_timestamp;
        }
        self.end = header.next_offset();
        self.size += header.size;
        self.max_timestamp = self.max_timestamp.max(header.max_timestamp);
        self.last_crc = header.crc;
    }

    pub fn offsets(&self) -> Range<Offset> {
        self.base..self.end
    }

    pub fn fingerprint(&self) -> [i64; 5] {
        [self.base.0, self.end.0, self.size as i64, self.max_timestamp, self.last_crc.into()]
    }

    pub fn encode(&self, to: &mut Vec<u8>) {
        to.put_i64(self.base.0);
        to.put_i64(self.end.0);
        to.put_u64(self.size as u64);
        to.put_i64(self.first_timestamp);
        to.put_i64(self.max_timestamp);
        to.put_i64(self.created_ms);
        to.put_u32(self.last_crc);
    }

    pub fn decode(from: &mut &[u8]) -> Decoded<Self> {
        Ok(Self {
            base: Offset(from.try_get_i64()?),
            end: Offset(from.try_get_i64()?),
            size: from.try_get_u64()? as usize,
            first_timestamp: from.try_get_i64()?,
            max_timestamp: from.try_get_i64()?,
            created_ms: from.try_get_i64()?,
            last_crc: from.try_get_u32()?,
        })
    }
}

/// Says why a batch cannot follow those that end at `end`. A gap is allowed.
pub fn check_offsets(header: &BatchHeader, end: Offset) -> Result<(), String> {
    let (base, delta) = (header.base_offset, header.last_offset_delta);
    if base < end {
        Err(format!("the batch starts at offset {base}, and the log has reached {end}"))
    } else if delta < 0 || header.next_offset() == Offset(i64::MAX) {
        Err(format!("the batch at offset {base} has an impossible last offset delta, {delta}"))
    } else {
        Ok(())
    }
}
