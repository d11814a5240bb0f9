//! What compaction does to a batch: it takes records out, and dates the tombstones that stay.

use std::borrow::Cow;
use std::io;

use super::batch::{CODEC_BITS, DELETE_HORIZON_BIT};
use super::compression::MAX_DECOMPRESSED_BYTES;
use super::{Batch, BatchHeader, Compression, Marker, NO_TIMESTAMP, Record, Records};

impl Record<'_> {
    pub fn is_tombstone(&self) -> bool {
        self.key.is_some() && self.value.is_none()
    }
}

/// A batch whose records all parse, in the order of their offsets and within its range.
pub struct Unpacked<'a> {
    header: BatchHeader,
    plain: Cow<'a, [u8]>,
}

impl Batch<'_> {
    /// `None` if the records are not what the header says. The checksum is not looked at.
    pub fn unpack(&self) -> Option<Unpacked<'_>> {
        let (header, plain) = (self.header, self.decompress().ok()?);
        let (mut count, mut last_delta) = (0, -1);
        for record in Records(&plain) {
            let delta = record.ok()?.offset_delta;
            (count, last_delta) = (count + 1, (delta > last_delta).then_some(delta)?);
        }
        let adds_up = count == header.record_count && last_delta <= header.last_offset_delta;
        adds_up.then_some(Unpacked { header, plain })
    }
}

impl BatchHeader {
    /// The batch without any record. It keeps its offsets and its producer's sequence numbers.
    pub fn emptied(&self) -> Batch<'static> {
        let header = Self {
            attributes: self.attributes & !(CODEC_BITS | DELETE_HORIZON_BIT),
            base_timestamp: NO_TIMESTAMP,
            max_timestamp: NO_TIMESTAMP,
            record_count: 0,
            ..*self
        };
        let mut batch = Batch { header, payload: Vec::new().into() };
        batch.seal();
        batch
    }
}

impl Unpacked<'_> {
    pub fn records(&self) -> impl Iterator<Item = Record<'_>> {
        Records(&self.plain).flatten()
    }

    /// The batch without the records at the offset deltas in `removed`, which are in order. If a
    /// tombstone or a marker stays, and the batch has no delete horizon yet, it gets this one.
    /// `None` if nothing would change.
    pub fn thinned(&self, removed: &[i32], horizon_ms: i64) -> io::Result<Option<Batch<'static>>> {
        let kept = || self.records().filter(|it| removed.binary_search(&it.offset_delta).is_err());
        let mut dated = None;
        let is_mortal = |record: Record<'_>| record.is_tombstone() || self.header.is_control();
        if self.header.delete_horizon_ms().is_none() && kept().any(is_mortal) {
            let attributes = self.header.attributes | DELETE_HORIZON_BIT;
            let header = BatchHeader { attributes, base_timestamp: horizon_ms, ..self.header };
            let moved =
                header.is_control().then(|| Marker::headers_for(self.header.base_timestamp));
            let records =
                kept().map(|it| Record { headers: moved.as_deref().unwrap_or(it.headers), ..it });
            // The timestamps' deltas grow, and the batch must stay one that can be read again.
            dated = Some(self.encode(header, records))
                .filter(|(_, plain)| plain.len() <= MAX_DECOMPRESSED_BYTES);
        }
        let (header, plain) = match dated {
            Some(dated) => dated,
            None if removed.is_empty() => return Ok(None),
            None => self.encode(self.header, kept()),
        };
        if header.record_count == 0 {
            return Ok(Some(header.emptied()));
        }
        let compression = Compression::from(header.codec().unwrap_or_default());
        let mut batch = Batch { header, payload: compression.compress(plain)?.into() };
        batch.seal();
        Ok(Some(batch))
    }

    /// Every record keeps its timestamp, whatever base `header` has.
    fn encode<'r>(
        &self,
        mut header: BatchHeader,
        records: impl Iterator<Item = Record<'r>>,
    ) -> (BatchHeader, Vec<u8>) {
        let shift = self.header.base_timestamp.wrapping_sub(header.base_timestamp);
        let mut plain = Vec::with_capacity(self.plain.len());
        (header.record_count, header.max_timestamp) = (0, NO_TIMESTAMP);
        for record in records {
            header.record_count += 1;
            header.max_timestamp = header.max_timestamp.max(self.header.timestamp_of(&record));
            let timestamp_delta = record.timestamp_delta.wrapping_add(shift);
            Record { timestamp_delta, ..record }.encode(&mut plain);
        }
        (header, plain)
    }
}
