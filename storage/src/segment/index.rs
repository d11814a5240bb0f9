//! A segment's sparse index, by offset and by time at once.

use std::io;

use bytes::{Buf, BufMut};
use host::sealed::Format;
use protocol::Offset;
use protocol::records::NO_TIMESTAMP;

use super::Summary;
use crate::directory::Directory;
use crate::encoding::{damage, get_list, put_list, read_sealed};
use crate::names::FileName;

const FORMAT: Format = Format { kind: *b"TMIX", version: 1 };
/// Bounds an index at 96 KiB, however large its segment.
const MAX_ENTRIES: usize = 4096;
/// Thinning spares this many of the newest entries, as most reads are near the end.
const DENSE_ENTRIES: usize = 512;

/// A boundary between batches. No field ever falls from one entry to the next.
#[derive(Clone, Copy, Debug)]
pub struct Entry {
    /// Where the batches before it end.
    pub offset: Offset,
    pub position: usize,
    /// Of the batches before it.
    pub max_timestamp: i64,
}

impl Entry {
    pub fn first(base: Offset) -> Self {
        Self { offset: base, position: 0, max_timestamp: NO_TIMESTAMP }
    }

    pub fn after(summary: &Summary) -> Self {
        Self { offset: summary.end, position: summary.size, max_timestamp: summary.max_timestamp }
    }
}

#[derive(Clone)]
pub struct Index {
    base: Offset,
    entries: Vec<Entry>,
}

impl Index {
    pub fn new(base: Offset) -> Self {
        Self { base, entries: Vec::new() }
    }

    /// Call it before each batch, with the summary of those before.
    pub fn record(&mut self, before: &Summary, interval_bytes: u32) {
        let last = self.entries.last().map_or(0, |entry| entry.position);
        if before.size - last >= interval_bytes.max(1) as usize {
            if self.entries.len() >= MAX_ENTRIES {
                self.thin(before.size);
            }
            self.entries.push(Entry::after(before));
        }
    }

    /// Keeps one old entry in each of `MAX_ENTRIES / 2` equal parts of the segment.
    fn thin(&mut self, size: usize) {
        let part_bytes = size.div_ceil(MAX_ENTRIES / 2);
        let dense_from = self.entries[self.entries.len() - DENSE_ENTRIES].position;
        self.entries.dedup_by(|later, earlier| {
            later.position < dense_from
                && later.position / part_bytes == earlier.position / part_bytes
        });
    }

    /// The last entry that `is_early` holds for, or else the segment's beginning.
    pub fn floor(&self, is_early: impl Fn(&Entry) -> bool) -> Entry {
        let early = &self.entries[..self.entries.partition_point(is_early)];
        early.last().copied().unwrap_or(Entry::first(self.base))
    }

    /// An entry by which the batch that holds `offset` has ended, unless that is the very end.
    pub fn ceiling(&self, offset: Offset) -> Option<Entry> {
        self.entries.get(self.entries.partition_point(|entry| entry.offset <= offset)).copied()
    }

    pub fn truncate(&mut self, size: usize) {
        self.entries.truncate(self.count_below(size));
    }

    pub fn entries_below(&self, size: usize) -> &[Entry] {
        &self.entries[..self.count_below(size)]
    }

    fn count_below(&self, size: usize) -> usize {
        self.entries.partition_point(|entry| entry.position < size)
    }

    /// The whole file, for the segment as it was at `summary`.
    pub fn encode(&self, summary: &Summary) -> Vec<u8> {
        let mut payload = Vec::new();
        summary.encode(&mut payload);
        let entries = self.entries_below(summary.size);
        put_list(&mut payload, entries.iter(), |entry, to| {
            to.put_i64(entry.offset.0);
            to.put_u64(entry.position as u64);
            to.put_i64(entry.max_timestamp);
        });
        FORMAT.seal(&payload)
    }

    /// A file that is missing, or was made for other batches, counts as damaged.
    pub fn read(directory: &Directory, summary: &Summary) -> io::Result<Self> {
        let path = directory.path_of(FileName::Index(summary.base));
        let get = |from: &mut &[u8]| {
            Ok(Entry {
                offset: Offset(from.try_get_i64()?),
                position: from.try_get_u64()? as usize,
                max_timestamp: from.try_get_i64()?,
            })
        };
        let contents = read_sealed(directory.files(), FORMAT, &path, |from| {
            Ok((Summary::decode(from)?, get_list::<_, Vec<_>>(from, get)?))
        })?;
        let (made_for, entries) = contents.ok_or_else(|| damage(&path, "it is missing"))?;
        let fits = made_for.fingerprint() == summary.fingerprint()
            && entries.is_sorted_by(|a, b| a.position < b.position && a.offset < b.offset)
            && entries.last().is_none_or(|last| last.position < summary.size);
        if !fits {
            return Err(damage(&path, "it does not match its segment"));
        }
        Ok(Self { base: summary.base, entries })
    }
}
