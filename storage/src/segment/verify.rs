//! What a segment offers to the search for damage, and to its repair.

use std::io;

use host::Fault;
use protocol::{LeaderEpoch, Offset};

use super::{Entry, Index, Known, Sectors, Segment, SegmentFile, Tidying, Walk};
use crate::epochs::Epochs;

impl Segment {
    /// Blocking. A walk from `from` or a little before it. `None` if the segment has left the log.
    pub fn walk(&self, from: Offset, epochs: Epochs) -> io::Result<Option<Walk>> {
        self.walk_by(self.peek_index().as_ref(), |entry| entry.offset <= from, epochs)
    }

    /// Blocking. A walk from the last entry of `index` that `is_early` holds for.
    pub fn walk_by(
        &self,
        index: Option<&Index>,
        is_early: impl Fn(&Entry) -> bool,
        epochs: Epochs,
    ) -> io::Result<Option<Walk>> {
        let Some(file) = self.file.open()? else { return Ok(None) };
        let (path, size) = (self.file.path(), self.summary.size);
        let sectors = Sectors::new(&self.file.directory, file, path, Some(size))?;
        let entries = index.map_or(&[][..], |index| index.entries_below(size)).to_vec();
        let first = entries[..entries.partition_point(is_early)].last().copied();
        let known = Known { entries, end: Some(self.summary.end), epochs: Some(epochs) };
        let first = first.unwrap_or(Entry::first(self.summary.base));
        Ok(Some(Walk::new(sectors, first, LeaderEpoch::NONE, known)))
    }

    /// The index, without making the segment count as used. `None` if damage keeps it from being
    /// rebuilt.
    fn peek_index(&self) -> Option<Index> {
        let held = self.file.state.lock().index.clone();
        held.or_else(|| self.file.load_index(self.file.summary()).ok().flatten())
    }
}

impl SegmentFile {
    /// Notes a failed read. Unless the node's limits are to blame it counts as damage, until a scrub
    /// has told a bad sector from a failing disk.
    #[cold]
    pub fn suspect(&self, error: io::Error) -> io::Error {
        if !matches!(Fault::of(&error), Fault::Damage | Fault::Failure) {
            return error;
        }
        self.state.lock().is_suspect = true;
        io::Error::new(io::ErrorKind::InvalidData, error.to_string())
    }

    pub fn take_suspicion(&self) -> bool {
        std::mem::take(&mut self.state.lock().is_suspect)
    }

    /// Like [`Self::mark_removed`], where its batches live on in another file.
    pub fn mark_replaced(&self) -> Tidying {
        self.state.lock().is_replaced = true;
        self.mark_removed()
    }

    pub fn is_replaced(&self) -> bool {
        self.state.lock().is_replaced
    }
}
