//! Sorting any number of entries in bounded memory: what does not fit goes to a file, in runs.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::overtaken;
use crate::directory::Directory;
use crate::draft::Temporary;

const CHECKSUM_BYTES: usize = 4;
const MIN_BLOCK_ENTRIES: usize = 8;
const MAX_BLOCK_ENTRIES: usize = 4096;
/// So many runs are merged at once, unless the blocks would be too small or too large for that.
const USUAL_WIDTH: usize = 128;
const STEP_ENTRIES: usize = 1 << 18;

/// Push, then prepare until it is ready, then take the entries in rising order.
pub struct Sorter<const WORDS: usize> {
    directory: Arc<Directory>,
    /// In entries, like the next field.
    capacity: usize,
    block: usize,
    held: Vec<[u64; WORDS]>,
    file: Option<Temporary>,
    file_bytes: u64,
    /// Each is blocks with a checksum, since one wrong bit would remove the wrong record.
    runs: VecDeque<Range<u64>>,
    /// Where the run begins into which others are being merged.
    joined_from: Option<u64>,
    /// For each run that is being read, its block in memory and the rest of it.
    cursors: Vec<(std::vec::IntoIter<[u64; WORDS]>, Range<u64>)>,
    heads: BinaryHeap<Reverse<([u64; WORDS], usize)>>,
    /// Read from the file and written to it.
    pub moved_bytes: u64,
}

impl<const WORDS: usize> Sorter<WORDS> {
    const ENTRY_BYTES: usize = WORDS * size_of::<u64>();

    /// It takes memory only as it is filled.
    pub fn new(directory: &Arc<Directory>, max_bytes: usize) -> Self {
        let capacity = (max_bytes / Self::ENTRY_BYTES).max(2 * MIN_BLOCK_ENTRIES);
        Self {
            directory: directory.clone(),
            capacity,
            block: (capacity / USUAL_WIDTH).clamp(MIN_BLOCK_ENTRIES, MAX_BLOCK_ENTRIES),
            held: Vec::new(),
            file: None,
            file_bytes: 0,
            runs: VecDeque::new(),
            joined_from: None,
            cursors: Vec::new(),
            heads: BinaryHeap::new(),
            moved_bytes: 0,
        }
    }

    pub fn push(&mut self, entry: [u64; WORDS]) -> io::Result<()> {
        let count = self.held.len();
        if count == self.capacity {
            self.spill()?;
        } else if count == self.held.capacity() {
            let more = count.max(MIN_BLOCK_ENTRIES).min(self.capacity - count);
            self.held.try_reserve_exact(more).map_err(|_| io::ErrorKind::OutOfMemory)?;
        }
        self.held.push(entry);
        Ok(())
    }

    fn spill(&mut self) -> io::Result<()> {
        let (mut held, start) = (std::mem::take(&mut self.held), self.file_bytes);
        self.directory.check_room("sorting its keys", held.len() * Self::ENTRY_BYTES)?;
        held.sort_unstable();
        held.chunks(self.block).try_for_each(|block| self.write(block))?;
        self.runs.push_back(start..self.file_bytes);
        held.clear();
        self.held = held;
        Ok(())
    }

    fn write(&mut self, block: &[[u64; WORDS]]) -> io::Result<()> {
        let mut bytes = Vec::with_capacity(size_of_val(block) + CHECKSUM_BYTES);
        block.as_flattened().iter().for_each(|word| bytes.extend(word.to_le_bytes()));
        bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
        let file = match &mut self.file {
            Some(file) => file,
            none => none.insert(Temporary::create(&self.directory)?.ok_or_else(overtaken)?),
        };
        file.with(|file| file.write_all_at(&bytes, self.file_bytes))?;
        self.file_bytes += bytes.len() as u64;
        self.moved_bytes += bytes.len() as u64;
        Ok(())
    }

    /// Does a bounded part of the sorting. True once the entries can be taken.
    pub fn prepare(&mut self) -> io::Result<bool> {
        if self.file.is_none() {
            self.held.sort_unstable();
            self.cursors.push((std::mem::take(&mut self.held).into_iter(), 0..0));
            return self.advance(0).map(|()| true);
        }
        if !self.held.is_empty() {
            self.spill()?;
            self.held = Vec::new();
        }
        if self.joined_from.is_none() {
            let width = (self.capacity / self.block).min(self.runs.len());
            self.cursors =
                self.runs.drain(..width).map(|run| (Vec::new().into_iter(), run)).collect();
            (0..width).try_for_each(|place| self.advance(place))?;
            if self.runs.is_empty() {
                return Ok(true);
            }
            self.joined_from = Some(self.file_bytes);
        }
        self.join().map(|()| false)
    }

    /// Goes on with merging runs into one, as there are too many to read at once.
    fn join(&mut self) -> io::Result<()> {
        self.directory.check_room("sorting its keys", self.capacity * Self::ENTRY_BYTES)?;
        let mut block = Vec::with_capacity(self.block);
        for _ in 0..STEP_ENTRIES / self.block {
            block.clear();
            while block.len() < self.block
                && let Some(entry) = self.take()?
            {
                block.push(entry);
            }
            self.write(&block)?;
            if self.heads.is_empty() {
                self.runs.extend(self.joined_from.take().map(|start| start..self.file_bytes));
                break;
            }
        }
        Ok(())
    }

    pub fn peek(&self) -> Option<[u64; WORDS]> {
        self.heads.peek().map(|Reverse((entry, _))| *entry)
    }

    pub fn take(&mut self) -> io::Result<Option<[u64; WORDS]>> {
        let Some(Reverse((entry, place))) = self.heads.pop() else { return Ok(None) };
        self.advance(place).map(|()| Some(entry))
    }

    /// Puts a run's next entry among the heads.
    fn advance(&mut self, place: usize) -> io::Result<()> {
        let (block, rest) = &mut self.cursors[place];
        if block.len() == 0
            && !rest.is_empty()
            && let Some(file) = &self.file
        {
            let full_bytes = self.block * Self::ENTRY_BYTES + CHECKSUM_BYTES;
            let mut bytes = vec![0; full_bytes.min((rest.end - rest.start) as usize)];
            let entries = file.with(|file| {
                file.read_exact_at(&mut bytes, rest.start)?;
                Self::decode(&bytes).ok_or_else(|| {
                    io::Error::new(io::ErrorKind::InvalidData, "a checksum is wrong")
                })
            })?;
            *block = entries.into_iter();
            rest.start += bytes.len() as u64;
            self.moved_bytes += bytes.len() as u64;
        }
        if let Some(entry) = block.next() {
            self.heads.push(Reverse((entry, place)));
        }
        Ok(())
    }

    fn decode(block: &[u8]) -> Option<Vec<[u64; WORDS]>> {
        let (bytes, checksum) = block.split_last_chunk()?;
        let entries = bytes.as_chunks().0.as_chunks::<WORDS>().0.iter();
        (crc32fast::hash(bytes) == u32::from_le_bytes(*checksum))
            .then(|| entries.map(|words| words.map(u64::from_le_bytes)).collect())
    }
}
