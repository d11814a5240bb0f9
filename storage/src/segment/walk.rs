//! Verifies a segment's batches one by one, and goes on behind those that are damaged.
//!
//! A checksum leaves out a batch's base offset, length and leader epoch. They are held against its
//! neighbours, and against the index and the log's epochs where those are known.

use std::io;
use std::ops::Range;

use protocol::records::{Batch, BatchHeader, HEADER_BYTES, Marker};
use protocol::{LeaderEpoch, Offset};

use super::{Entry, Sectors, check_offsets};
use crate::epochs::Epochs;

pub enum Piece {
    Batch(BatchHeader),
    Damage(Damage),
}

#[derive(Clone, Debug)]
pub struct Damage {
    pub bytes: Range<usize>,
    /// Empty if nothing tells where they end.
    pub offsets: Range<Offset>,
    pub why: String,
}

/// What is known of a segment from elsewhere.
#[derive(Default)]
pub struct Known {
    /// Boundaries between batches, in order.
    pub entries: Vec<Entry>,
    /// Where its offsets end. Without it, the batches end where only zeros follow.
    pub end: Option<Offset>,
    pub epochs: Option<Epochs>,
}

/// A boundary between batches, with the epoch of the batch before it.
#[derive(Clone, Copy)]
pub struct Place {
    pub position: usize,
    pub offset: Offset,
    pub epoch: LeaderEpoch,
}

impl Place {
    pub(super) fn after(self, header: &BatchHeader) -> Self {
        let position = self.position + header.size;
        Self { position, offset: header.next_offset(), epoch: header.leader_epoch }
    }
}

pub struct Walk {
    pub sectors: Sectors,
    pub at: Place,
    pub(super) known: Known,
    /// Of what searches behind damage have verified in vain.
    pub(super) wasted_bytes: usize,
}

impl Walk {
    /// No batch may have an epoch below `epoch`.
    pub fn new(sectors: Sectors, from: Entry, epoch: LeaderEpoch, known: Known) -> Self {
        let at = Place { position: from.position, offset: from.offset, epoch };
        Self { sectors, at, known, wasted_bytes: 0 }
    }

    /// An error is one of the disk as a whole.
    pub fn advance(&mut self) -> io::Result<Option<Piece>> {
        let at = self.at;
        if self.known.end.map_or(at.position >= self.sectors.limit, |end| at.offset >= end) {
            return Ok(None);
        }
        let (why, doubted_to) = match self.sound_at(at)? {
            Ok(header) => match self.doubt(&header)? {
                Some(doubted_to) => ("its offset or epoch is above the next's".into(), doubted_to),
                None => {
                    self.at = at.after(&header);
                    return Ok(Some(Piece::Batch(header)));
                }
            },
            Err(why) => (why, at.position + HEADER_BYTES),
        };
        if self.known.end.is_none() && self.sectors.are_zeros(at.position..self.sectors.limit)? {
            return Ok(None);
        }
        let (position, offset) = self.resume(doubted_to)?;
        self.at = Place { position, offset, ..at };
        let why = format!("at byte {}, {why}", at.position);
        let damage = Damage { bytes: at.position..position, offsets: at.offset..offset, why };
        Ok(Some(Piece::Damage(damage)))
    }

    /// The bytes of the batch that was just passed.
    pub fn bytes_of(&mut self, header: &BatchHeader) -> io::Result<&[u8]> {
        self.sectors.load(self.at.position - header.size, header.size)
    }

    /// What the batch that was just passed holds, if it is a control batch.
    pub fn marker_of(&mut self, header: &BatchHeader) -> io::Result<Option<Marker>> {
        if !header.is_control() {
            return Ok(None);
        }
        let batch = Batch::parse(self.bytes_of(header)?).ok().filter(|it| it.verify().is_ok());
        let differs = || io::Error::other("two reads of a transaction's marker differ");
        batch.map(|batch| Marker::of(&batch)).ok_or_else(differs)
    }

    /// The first known boundary beyond `position`.
    pub(super) fn entry_after(&self, position: usize) -> Option<Entry> {
        let entries = &self.known.entries;
        entries.get(entries.partition_point(|entry| entry.position <= position)).copied()
    }

    pub(super) fn header_at(&mut self, position: usize) -> io::Result<Result<BatchHeader, String>> {
        let length = HEADER_BYTES.min(self.sectors.limit.saturating_sub(position));
        let bytes = if length > 0 { self.sectors.load(position, length)? } else { &[] };
        Ok(BatchHeader::parse(bytes).map_err(|why| why.to_string()))
    }

    /// The header at `at`, if a batch with it may lie there.
    pub(super) fn fitting_at(&mut self, at: Place) -> io::Result<Result<BatchHeader, String>> {
        Ok(self.header_at(at.position)?.and_then(|it| self.check_fit(at, &it).map(|()| it)))
    }

    fn check_fit(&self, at: Place, header: &BatchHeader) -> Result<(), String> {
        let after = at.after(header);
        if after.position > self.sectors.limit {
            return Err("the batch is cut short".into());
        }
        check_offsets(header, at.offset)?;
        if self.known.end.is_some_and(|end| after.offset > end) {
            return Err("the batch reaches into the next segment".into());
        }
        if let Some(entry) = self.entry_after(at.position)
            && (after.position > entry.position
                || after.offset.cmp(&entry.offset) != after.position.cmp(&entry.position))
        {
            return Err("the batch disagrees with the index".into());
        }
        let known = self.known.epochs.as_ref();
        if after.epoch < at.epoch || known.is_some_and(|epochs| !epochs.allow(header)) {
            return Err(format!("the batch cannot have leader epoch {}", after.epoch));
        }
        Ok(())
    }

    pub(super) fn sound_at(&mut self, at: Place) -> io::Result<Result<BatchHeader, String>> {
        let header = match self.fitting_at(at)? {
            Ok(header) => header,
            unfit => return Ok(unfit),
        };
        let batch = Batch::parse(self.sectors.load(at.position, header.size)?);
        Ok(batch.and_then(|it| it.verify()).map(|()| header).map_err(|why| why.to_string()))
    }

    /// A raised offset or epoch shows only in the next batch, which then seems to fall back. Returns
    /// where the batches in doubt end.
    fn doubt(&mut self, header: &BatchHeader) -> io::Result<Option<usize>> {
        let (before, after) = (self.at, self.at.after(header));
        let is_new_epoch = header.leader_epoch > before.epoch && self.known.epochs.is_none();
        // What follows a segment's last batch was cut, and may well have a lower epoch.
        let is_last = self.known.end == Some(after.offset);
        if header.base_offset == before.offset && (!is_new_epoch || is_last) {
            return Ok(None);
        }
        let offset = before.offset + (after.offset - header.base_offset);
        let unraised = Place { position: after.position, offset, epoch: before.epoch };
        let Ok(next) = self.sound_at(unraised)? else { return Ok(None) };
        let next_end = after.position + next.size;
        let is_next_clear = if next.base_offset < after.offset {
            next.base_offset == offset
        } else if next.leader_epoch < after.epoch {
            self.header_at(next_end)?.is_ok_and(|third| third.leader_epoch < after.epoch)
        } else {
            return Ok(None);
        };
        Ok(Some(if is_next_clear { after.position } else { next_end }))
    }
}
