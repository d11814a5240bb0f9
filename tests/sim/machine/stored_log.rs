//! A partition's log as `docs/storage.md` describes it, read from a disk without the product's help.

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
        for (at, (base, inode)) in self.0.iter().enumerate() {
            // Whatever lies beyond the next segment's name was cut.
            let next = self.0.get(at + 1).map_or(i64::MAX, |&(next, _)| next);
            if next > from && *base < below {
                let mut inode = inode.lock();
                let marks = inode.marks();
                let marks = marks[marks.partition_point(|mark| mark.end <= from)..].iter();
                found.extend(marks.take_while(|mark| mark.base < below.min(next)));
            }
        }
        found
    }

    pub fn last(&self) -> Option<Mark> {
        self.between(self.end() - 1, i64::MAX).pop()
    }

    /// Whether it has that batch, starts after it, or knows that it must repair it.
    pub fn has_passed(&self, mark: Mark) -> bool {
        let is_it = |found: &Mark| *found == mark || found.is_hole;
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
