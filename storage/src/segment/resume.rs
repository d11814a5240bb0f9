//! Finding where batches go on behind damage, and telling damage from a torn write.

use std::io;

use protocol::Offset;
use protocol::records::HEADER_BYTES;

use super::sectors::SECTOR_BYTES;
use super::walk::{Damage, Place, Walk};

const MAGIC_POSITION: usize = 16;
const MAGIC: u8 = 2;
const SEARCH_BYTES: usize = 64 << 10;
/// So many bytes of batches in a row are taken for real even if later damage ends the row.
const LONG_ROW_BYTES: usize = 16 << 20;
/// A record can be full of headers that each claim the rest of the file. So a walk verifies in vain
/// at most this many times the file's length, and as much again as it goes along.
const WASTE_FACTOR: usize = 2;
/// Among many sectors, some end in fewer zeros by chance.
const FEW_SECTORS: usize = 16;
const TELLING_ZEROS: usize = 4;

impl Walk {
    /// The position and offset of the first batch from `earliest` on, or else of the end.
    ///
    /// A record can hold bytes that look like batches. So the damaged batch's own length counts
    /// first, and a batch found by searching only if the row that it begins leads to a known place.
    pub(super) fn resume(&mut self, earliest: usize) -> io::Result<(usize, Offset)> {
        let at = self.at;
        let entry = self.entry_after(at.position).map(|entry| (entry.position, entry.offset));
        let last = entry.unwrap_or((self.sectors.limit, self.known.end.unwrap_or(at.offset)));
        if let Ok(header) = self.header_at(at.position)?
            && let position = at.position + header.size
            && (earliest..last.0).contains(&position)
            && let offset = at.offset + i64::from(header.last_offset_delta) + 1
            && offset > at.offset
            && let Ok(next) = self.fitting_at(Place { position, offset, ..at })?
            && next.base_offset == offset
            && !self.is_field(position, next.size)?
        {
            return Ok((position, offset));
        }
        let mut position = earliest;
        while position + HEADER_BYTES <= last.0 {
            let length = SEARCH_BYTES.min(last.0 - position - MAGIC_POSITION);
            let bytes = self.sectors.load(position + MAGIC_POSITION, length)?;
            let marks = (position..).zip(bytes).filter(|&(_, &byte)| byte == MAGIC);
            let candidates: Vec<usize> = marks.map(|(start, _)| start).collect();
            let mut passed = position;
            for start in candidates {
                let place = Place { position: start, offset: at.offset + 1, ..at };
                if start < passed {
                    continue;
                }
                let Ok(header) = self.fitting_at(place)? else { continue };
                // A raised offset would make a hole of more offsets than the damaged bytes can span.
                let most_lost = ((start - at.position) / HEADER_BYTES) as i64;
                if header.base_offset > at.offset + most_lost.saturating_mul(1 << 31)
                    || self.wasted_bytes + header.size > WASTE_FACTOR * (self.sectors.limit + start)
                {
                    continue;
                }
                if self.sound_at(place)?.is_ok() {
                    match self.follow_row(place)? {
                        Ok(()) => return Ok((start, header.base_offset)),
                        Err(last_start) => passed = last_start,
                    }
                }
                self.wasted_bytes += header.size;
            }
            position = passed.max(position + length);
        }
        Ok(last)
    }

    /// Whether the row of batches from `first` is the segment's own. If not, no batch is before the
    /// position that is returned.
    fn follow_row(&mut self, first: Place) -> io::Result<Result<(), usize>> {
        let goal = self.entry_after(first.position).map(|entry| entry.position);
        let (mut at, mut last_start) = (first, first.position);
        while let Ok(header) = self.fitting_at(at)? {
            (last_start, at) = (at.position, at.after(&header));
            let row_bytes = at.position - first.position;
            if self.is_field(first.position, row_bytes)? {
                return Ok(Err(at.position));
            }
            if Some(at.position) == goal
                || Some(at.offset) == self.known.end
                || row_bytes >= LONG_ROW_BYTES
            {
                return Ok(Ok(()));
            }
        }
        let is_at_end = goal.is_none()
            && self.known.end.is_none()
            && self.sectors.are_zeros(at.position..self.sectors.limit)?;
        Ok(if is_at_end { Ok(()) } else { Err(last_start) })
    }

    /// Whether the bytes before `position` announce a record's key or value of this length.
    fn is_field(&mut self, position: usize, length: usize) -> io::Result<bool> {
        let (mut varint, mut rest) = (Vec::new(), length << 1);
        while rest >= 0x80 {
            varint.push(rest as u8 | 0x80);
            rest >>= 7;
        }
        varint.push(rest as u8);
        let Some(start) = position.checked_sub(varint.len()) else { return Ok(false) };
        Ok(self.sectors.load(start, varint.len())? == varint)
    }

    /// Where the damaged batch ends by its own word, if that is within the damage.
    pub fn claimed_end(&mut self, damage: &Damage) -> io::Result<Option<usize>> {
        let header = self.header_at(damage.bytes.start)?.ok();
        Ok(header.map(|it| damage.bytes.start + it.size).filter(|&end| end <= damage.bytes.end))
    }

    /// Whether writes that never reached the disk could explain the damage. They leave a file short,
    /// or sectors that end in zeros.
    pub fn may_be_torn(&mut self, damage: &Damage) -> io::Result<bool> {
        let (start, limit) = (damage.bytes.start, self.sectors.limit);
        let mut end = damage.bytes.end;
        if end == limit {
            // Reserved blocks may follow the last batch, and their zeros say nothing.
            match self.claimed_end(damage)? {
                Some(claimed_end) => end = claimed_end,
                None => return Ok(true),
            }
        }
        let sectors = start / SECTOR_BYTES..end.div_ceil(SECTOR_BYTES);
        let zeros = if sectors.len() <= FEW_SECTORS { 1 } else { TELLING_ZEROS };
        for sector in sectors {
            let sector_end = ((sector + 1) * SECTOR_BYTES).min(limit);
            let from = match sector_end < end {
                true => sector_end.saturating_sub(zeros),
                // A batch mostly ends in one zero of its own.
                false => end.saturating_sub(2).max(sector * SECTOR_BYTES),
            };
            if self.sectors.are_zeros(from.max(start)..sector_end)? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
