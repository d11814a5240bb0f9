//! Plain reads of a segment that go on past bad sectors, and past the end of a file that is short.

use std::io;
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use host::files::File;

use crate::directory::Directory;
use crate::encoding::At;

pub const SECTOR_BYTES: usize = 512;
const MIN_READ_BYTES: usize = 8 << 10;
const MAX_READ_BYTES: usize = 1 << 20;
/// An error that passes is no damage.
const ATTEMPTS: usize = 4;
/// With more, the disk is at fault and not a few of its sectors.
const MAX_BAD_SECTORS: usize = 2048;
/// What a bad sector reads as. Zeros would pass for a torn write.
const UNREADABLE: u8 = 0xff;

pub struct Sectors {
    directory: Arc<Directory>,
    file: Arc<dyn File>,
    path: PathBuf,
    /// Nothing is read beyond it.
    pub limit: usize,
    /// The bytes between it and the limit read as zeros.
    pub file_bytes: usize,
    /// How often the buffer has been filled.
    pub reads: u64,
    bad_sectors: Vec<usize>,
    buffer: Vec<u8>,
    buffer_position: usize,
}

impl Sectors {
    /// Without a limit, it reads the whole file.
    pub fn new(
        directory: &Arc<Directory>,
        file: Arc<dyn File>,
        path: PathBuf,
        limit: Option<usize>,
    ) -> io::Result<Self> {
        let file_bytes = file.size().at(&path)? as usize;
        Ok(Self {
            directory: directory.clone(),
            file,
            path,
            limit: limit.unwrap_or(file_bytes),
            file_bytes,
            reads: 0,
            bad_sectors: Vec::new(),
            buffer: Vec::new(),
            buffer_position: 0,
        })
    }

    /// The range must end by the limit.
    pub fn load(&mut self, position: usize, length: usize) -> io::Result<&[u8]> {
        let buffered = self.buffer_position..self.buffer_position + self.buffer.len();
        if position < buffered.start || position + length > buffered.end {
            // Read further ahead while the walk is dense, and little after a jump.
            let is_dense = (buffered.start..=buffered.end).contains(&position);
            let ahead = if is_dense { 2 * self.buffer.len() } else { 0 };
            let wanted = ahead.clamp(MIN_READ_BYTES, MAX_READ_BYTES).max(length);
            self.reads += 1;
            let mut buffer = std::mem::take(&mut self.buffer);
            buffer.resize(wanted.min(self.limit - position), 0);
            let present_bytes = self.file_bytes.saturating_sub(position).min(buffer.len());
            let (present, missing) = buffer.split_at_mut(present_bytes);
            missing.fill(0);
            if self.file.read_exact_at(present, position as u64).is_err() {
                self.read_by_sector(present, position)?;
            }
            (self.buffer, self.buffer_position) = (buffer, position);
        }
        Ok(&self.buffer[position - self.buffer_position..][..length])
    }

    #[cold]
    fn read_by_sector(&mut self, mut into: &mut [u8], mut position: usize) -> io::Result<()> {
        while !into.is_empty() {
            let length = (SECTOR_BYTES - position % SECTOR_BYTES).min(into.len());
            let (part, rest) = into.split_at_mut(length);
            if !self.read_sector(part, position)? {
                part.fill(UNREADABLE);
            }
            (into, position) = (rest, position + length);
        }
        Ok(())
    }

    /// False if the sector is bad, on a disk that otherwise works.
    fn read_sector(&mut self, into: &mut [u8], position: usize) -> io::Result<bool> {
        let sector = position / SECTOR_BYTES;
        if self.bad_sectors.contains(&sector) {
            return Ok(false);
        }
        let mut attempts = (0..ATTEMPTS).map(|_| self.file.read_exact_at(into, position as u64));
        let Some(Err(error)) = attempts.next() else { return Ok(true) };
        if attempts.any(|outcome| outcome.is_ok()) {
            return Ok(true);
        }
        // A cut has shrunk the file meanwhile.
        if error.kind() == io::ErrorKind::UnexpectedEof {
            return Ok(false);
        }
        if !self.directory.is_readable() || self.bad_sectors.len() == MAX_BAD_SECTORS {
            return Err(error).at(&self.path);
        }
        self.bad_sectors.push(sector);
        Ok(false)
    }

    pub fn are_zeros(&mut self, range: Range<usize>) -> io::Result<bool> {
        let mut position = range.start;
        while position < range.end {
            // The first bytes mostly tell.
            let length = (position - range.start).clamp(SECTOR_BYTES, MAX_READ_BYTES);
            let bytes = self.load(position, length.min(range.end - position))?;
            if bytes.iter().fold(0, |any, byte| any | byte) != 0 {
                return Ok(false);
            }
            position += length;
        }
        Ok(true)
    }

    /// Where the zeros at the end begin, or `from` if that is later.
    pub fn written_end(&mut self, from: usize) -> io::Result<usize> {
        let mut end = self.limit.min(self.file_bytes);
        while end > from {
            let start = end.saturating_sub(MAX_READ_BYTES).max(from);
            if let Some(last) = self.load(start, end - start)?.iter().rposition(|&byte| byte != 0) {
                return Ok(start + last + 1);
            }
            end = start;
        }
        Ok(from)
    }
}
