//! A partition's log as `docs/storage.md` describes it, read from a disk without the product's help.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;

use super::inode::Inode;
use crate::dice::Random;

/// Tells one batch from every other.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    pub base: i64,
    pub end: i64,
    pub epoch: i32,
    pub crc: u32,
    /// It stands in for damaged batches, which are yet to be repaired.
    pub is_hole: bool,
    /// Compaction has changed it, or made it stand in for batches that it removed.
    pub is_compacted: bool,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredRecord {
    pub offset: i64,
    pub key: Vec<u8>,
    /// Its checksum.
    pub value: Option<u32>,
}

/// Each segment, with the offset in its name.
pub struct StoredLog(pub(super) Vec<(i64, Arc<Mutex<Inode>>)>);

impl StoredLog {
    pub fn is_missing(&self) -> bool {
        self.0.is_empty()
    }

    pub fn start(&self) -> i64 {
        self.0.first().map_or(0, |&(base, _)| base)
    }

    pub fn end(&self) -> i64 {
        let end = |(base, inode): &(i64, Arc<Mutex<Inode>>)| {
            inode.lock().marks().last().map_or(*base, |last| last.end)
        };
        self.0.last().map_or(0, end)
    }

    /// The batches with a record in that range.
    pub fn between(&self, from: i64, below: i64) -> Vec<Mark> {
        let mut found = Vec::new();
        self.visit(from, below, |inode, places| found.extend(&inode.marks()[places]));
        found
    }

    /// Those in the batches with a record in that range.
    pub fn records(&self, from: i64, below: i64) -> Vec<StoredRecord> {
        let mut found = Vec::new();
        self.visit(from, below, |inode, places| {
            found.extend(places.flat_map(|it| inode.records(it)))
        });
        found
    }

    fn visit(&self, from: i64, below: i64, mut take: impl FnMut(&mut Inode, Range<usize>)) {
        for (at, (base, inode)) in self.0.iter().enumerate() {
            // Whatever lies beyond the next segment's name was cut.
            let next = self.0.get(at + 1).map_or(i64::MAX, |&(next, _)| next);
            if next > from && *base < below {
                let mut inode = inode.lock();
                let marks = inode.marks();
                let first = marks.partition_point(|mark| mark.end <= from);
                let count =
                    marks[first..].iter().take_while(|it| it.base < below.min(next)).count();
                take(&mut inode, first..first + count);
            }
        }
    }

    pub fn last(&self) -> Option<Mark> {
        self.between(self.end() - 1, i64::MAX).pop()
    }

    /// Whether it has that batch or has compacted it, starts after it, or knows that it must repair it.
    pub fn has_passed(&self, mark: Mark) -> bool {
        let is_it = |found: &Mark| {
            *found == mark || found.is_hole || (found.is_compacted && found.epoch == mark.epoch)
        };
        self.start() >= mark.end || self.between(mark.base, mark.end).first().is_some_and(is_it)
    }

    pub fn is_damaged(&self) -> bool {
        self.0.iter().any(|(_, inode)| {
            let mut inode = inode.lock();
            inode.has_rot() || inode.marks().iter().any(|mark| mark.is_hole)
        })
    }

    pub fn corrupt(&self, victim: Mark, random: &mut Random) -> Option<()> {
        let (_, inode) = self.0.iter().rfind(|&&(base, _)| base <= victim.base)?;
        inode.lock().corrupt(victim, random)
    }
}
