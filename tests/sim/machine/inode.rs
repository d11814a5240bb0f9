//! One file's bytes, as they are in memory and as they are on the disk.

use std::collections::BTreeSet;
use std::ops::Range;

use protocol::records::{Batch, BatchHeader, HEADER_BYTES, Records};

use super::{Mark, StoredRecord};
use crate::dice::Random;

const SECTOR_BYTES: usize = 512;
/// Of the empty batch that stands in for a hole.
const HOLE_SEQUENCE: i32 = -2;
/// Of one that stands in for batches that compaction removed.
const REMOVED_SEQUENCE: i32 = -3;
const HAS_DELETE_HORIZON: i16 = 1 << 6;

/// What a power cut does to unsynced bytes.
#[derive(Clone, Copy, Debug)]
pub enum Loss {
    All,
    /// Only the last few in each file.
    Tail,
    /// Each sector on its own is whole, as it was at some earlier write-back, or missing.
    Scattered,
}

#[derive(Default)]
pub struct Inode {
    pub bytes: Vec<u8>,
    /// Beyond this the file is sparse.
    pub allocated_bytes: usize,
    durable: Vec<u8>,
    dirty_sectors: BTreeSet<usize>,
    /// Those that a failed sync did not write.
    forsaken_sectors: BTreeSet<usize>,
    /// The smallest size since the last sync.
    least_size: usize,
    /// Where the last write ended.
    written_to: usize,
    /// The batches at its start, as far as they have been looked for, and where they begin and end.
    marks: Vec<Mark>,
    positions: Vec<usize>,
    marked_bytes: usize,
    /// A byte that has changed by itself: where, and in which bits.
    rot: Option<(usize, u8)>,
}

impl Inode {
    pub fn write(&mut self, bytes: &[u8], position: usize) {
        if bytes.is_empty() {
            return;
        }
        let end = position + bytes.len();
        self.resize(self.bytes.len().max(end));
        if position < self.marked_bytes && self.bytes[position..end] != *bytes {
            self.forget_marks();
        }
        self.bytes[position..end].copy_from_slice(bytes);
        self.dirty_sectors.extend(position / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES));
        self.written_to = end;
        self.allocate(position..end);
        self.rot.take_if(|(at, _)| (position..end).contains(at));
    }

    pub fn allocate(&mut self, range: Range<usize>) {
        if range.start <= self.allocated_bytes {
            self.allocated_bytes = self.allocated_bytes.max(range.end);
        }
    }

    pub fn resize(&mut self, size: usize) {
        self.allocated_bytes = self.allocated_bytes.min(size);
        if size < self.marked_bytes {
            self.forget_marks();
        }
        self.bytes.resize(size, 0);
        self.rot.take_if(|&mut (at, _)| at >= size);
        self.least_size = self.least_size.min(size);
    }

    fn dirty_ranges(&mut self) -> Vec<Range<usize>> {
        let size = self.bytes.len();
        let bound = |sector: usize| (sector * SECTOR_BYTES).min(size);
        let sectors = std::mem::take(&mut self.dirty_sectors);
        sectors.into_iter().map(|sector| bound(sector)..bound(sector + 1)).collect()
    }

    fn settle_size(&mut self) {
        self.durable.truncate(self.least_size);
        self.durable.resize(self.bytes.len(), 0);
        self.least_size = self.bytes.len();
    }

    pub fn sync(&mut self) {
        self.settle_size();
        for range in self.dirty_ranges() {
            self.durable[range.clone()].copy_from_slice(&self.bytes[range]);
        }
    }

    /// As in Linux, the pages count as clean: they can be read, and no later sync writes them.
    pub fn fail_sync(&mut self) {
        self.forsaken_sectors.append(&mut self.dirty_sectors);
    }

    pub fn drop_cache(&mut self) {
        for sector in &std::mem::take(&mut self.forsaken_sectors) - &self.dirty_sectors {
            for at in sector * SECTOR_BYTES..((sector + 1) * SECTOR_BYTES).min(self.bytes.len()) {
                self.bytes[at] = self.durable.get(at).copied().unwrap_or(0);
            }
            self.forget_marks();
        }
    }

    pub fn lose_power(&mut self, loss: Loss, random: &mut Random) {
        let keeps_size = match loss {
            Loss::All => false,
            Loss::Tail => true,
            Loss::Scattered => random.percent(70),
        };
        if keeps_size {
            self.settle_size();
        }
        let tail = self.written_to.saturating_sub(random.spread(16, 1024) as usize);
        for range in self.dirty_ranges() {
            let kept_to = match (loss, random.below(8)) {
                (Loss::Tail, _) => tail,
                (Loss::All, _) | (_, 0) => 0,
                (_, 1) => range.start + random.below(SECTOR_BYTES),
                _ => range.end,
            };
            let end = range.end.min(kept_to).min(self.least_size).min(self.durable.len());
            if range.start < end {
                self.durable[range.start..end].copy_from_slice(&self.bytes[range.start..end]);
            }
        }
        self.rot.take_if(|&mut (at, _)| self.durable.get(at) != self.bytes.get(at));
        (self.bytes, self.least_size) = (self.durable.clone(), self.durable.len());
        self.allocated_bytes = self.allocated_bytes.min(self.bytes.len());
        self.forget_marks();
    }

    fn forget_marks(&mut self) {
        (self.marks, self.positions, self.marked_bytes) = Default::default();
    }

    pub fn has_rot(&self) -> bool {
        self.rot.is_some()
    }

    /// Changes one byte of a batch, in memory and on the disk. It spares the offset and the epoch,
    /// which no checksum covers, so that a consumer would be misled until the scrub came.
    pub fn corrupt(&mut self, victim: Mark, random: &mut Random) -> Option<()> {
        let place = self.marks().iter().position(|&mark| mark == victim)?;
        let Range { start, end } = self.bytes_of(place);
        let anywhere = random.between(16, (end - start) as u64 - 1) as usize;
        let in_header = random.pick(&[8, 10, 11, 16, 17, 22, 26, 50, 60]);
        let (at, bits) = (start + random.pick(&[anywhere, in_header]), 1 << random.below(8));
        self.rot = Some((at, bits));
        let is_synced = self.durable.get(at) == self.bytes.get(at);
        self.bytes[at] ^= bits;
        if is_synced {
            self.durable[at] ^= bits;
        }
        Some(())
    }

    /// The batches in a segment, by their headers as they were written.
    pub fn marks(&mut self) -> &[Mark] {
        while let Some(header) = self.header_at(self.marked_bytes)
            && self.marked_bytes + header.size <= self.bytes.len()
        {
            self.positions.push(self.marked_bytes);
            self.marked_bytes += header.size;
            let is_compacted = match header.record_count {
                0 => header.has_producer() || header.base_sequence == REMOVED_SEQUENCE,
                count => {
                    count <= header.last_offset_delta
                        || header.attributes & HAS_DELETE_HORIZON != 0
                        || (is_lanes(&header) && !header.is_transactional())
                }
            };
            self.marks.push(Mark {
                base: header.base_offset.0,
                end: header.next_offset().0,
                epoch: header.leader_epoch.0,
                crc: header.crc,
                is_hole: header.record_count == 0 && header.base_sequence == HOLE_SEQUENCE,
                is_compacted,
            });
        }
        &self.marks
    }

    /// Of the batch at that place among the marks. Transactions have a checker of their own.
    pub fn records(&self, place: usize) -> Vec<StoredRecord> {
        let Range { start, end } = self.bytes_of(place);
        let mut bytes = self.bytes[start..end].to_vec();
        self.undo_rot(&mut bytes, start);
        let is_plain = |it: &Batch<'_>| it.verify().is_ok() && !is_lanes(&it.header);
        let Some(batch) = Batch::parse(&bytes).ok().filter(is_plain) else {
            return Vec::new();
        };
        let payload = batch.decompress().unwrap();
        let stored = Records(&payload).map(Result::unwrap).map(|record| StoredRecord {
            offset: batch.header.base_offset.0 + i64::from(record.offset_delta),
            key: record.key.unwrap().to_vec(),
            value: record.value.map(crc32fast::hash),
        });
        stored.collect()
    }

    fn bytes_of(&self, place: usize) -> Range<usize> {
        self.positions[place]..self.positions.get(place + 1).copied().unwrap_or(self.marked_bytes)
    }

    fn header_at(&self, position: usize) -> Option<BatchHeader> {
        let mut bytes: [u8; HEADER_BYTES] = *self.bytes[position..].first_chunk()?;
        self.undo_rot(&mut bytes, position);
        BatchHeader::parse(&bytes).ok()
    }

    fn undo_rot(&self, copy: &mut [u8], position: usize) {
        if let Some((at, bits)) = self.rot
            && let Some(byte) = at.checked_sub(position).and_then(|at| copy.get_mut(at))
        {
            *byte ^= bits;
        }
    }
}

/// Whether it was written in a transaction. Other writers stay in epoch 0.
fn is_lanes(header: &BatchHeader) -> bool {
    header.producer_epoch > 0
}
