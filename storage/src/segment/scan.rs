//! Walks a segment's batches with plain reads, so that a bad disk gives an error and not a signal.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use host::files::File;
use protocol::Offset;
use protocol::records::{Batch, BatchHeader, HEADER_BYTES};

use super::{Entry, Index, Summary, check_offsets};
use crate::encoding::{At, damage};

const MIN_READ_BYTES: usize = 8 << 10;
const MAX_READ_BYTES: usize = 1 << 20;

/// Bad contents give errors for which `is_damage` holds.
pub struct Scan {
    file: Arc<dyn File>,
    path: PathBuf,
    limit: usize,
    /// Where the current batch starts, and where it ends.
    position: usize,
    next_position: usize,
    next_offset: Offset,
    buffer: Vec<u8>,
    buffer_position: usize,
}

impl Scan {
    pub fn new(file: Arc<dyn File>, path: PathBuf, from: Entry, limit: usize) -> Self {
        let Entry { position, offset: next_offset, .. } = from;
        let (next_position, buffer, buffer_position) = (position, Vec::new(), position);
        Self { file, path, limit, position, next_position, next_offset, buffer, buffer_position }
    }

    /// Moves to the next batch.
    pub fn advance(&mut self) -> io::Result<Option<BatchHeader>> {
        self.position = self.next_position;
        let Some(left @ 1..) = self.limit.checked_sub(self.position) else { return Ok(None) };
        let header = BatchHeader::parse(self.load(self.position, HEADER_BYTES.min(left))?);
        let header = header.map_err(|why| self.damage(why))?;
        if header.size > left {
            return Err(self.damage("the batch is cut short"));
        }
        check_offsets(&header, self.next_offset).map_err(|why| self.damage(why))?;
        self.next_position += header.size;
        self.next_offset = header.next_offset();
        Ok(Some(header))
    }

    /// The current batch, with its checksum verified.
    pub fn batch(&mut self) -> io::Result<Batch<'_>> {
        let size = self.next_position - self.position;
        self.load(self.position, size)?;
        let batch = Batch::parse(&self.buffer[self.position - self.buffer_position..]);
        batch.and_then(|batch| batch.verify().map(|()| batch)).map_err(|why| self.damage(why))
    }

    pub fn damage(&self, why: impl std::fmt::Display) -> io::Error {
        damage(&self.path, format_args!("at byte {}, {why}", self.position))
    }

    /// Indexes the remaining batches, which must be those that `expected` describes.
    pub fn index(mut self, expected: &Summary, interval_bytes: u32) -> io::Result<Index> {
        let (mut index, mut found) = (Index::new(expected.base), Summary::empty(expected.base, 0));
        while let Some(header) = self.advance()? {
            self.batch()?;
            index.record(&found, interval_bytes);
            found.record(&header);
        }
        if found.fingerprint() != expected.fingerprint() {
            return Err(self.damage("the batches are not those that were written"));
        }
        Ok(index)
    }

    fn load(&mut self, position: usize, length: usize) -> io::Result<&[u8]> {
        let buffered = self.buffer_position..self.buffer_position + self.buffer.len();
        if position < buffered.start || position + length > buffered.end {
            // Read further ahead while the walk is dense, and little after a jump.
            let ahead = if position <= buffered.end { 2 * self.buffer.len() } else { 0 };
            let wanted = ahead.clamp(MIN_READ_BYTES, MAX_READ_BYTES).max(length);
            self.buffer.resize(wanted.min(self.limit - position), 0);
            self.buffer_position = position;
            self.file.read_exact_at(&mut self.buffer, position as u64).at(&self.path)?;
        }
        Ok(&self.buffer[position - self.buffer_position..][..length])
    }
}
