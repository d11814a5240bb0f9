//! Removing the files that have left a log, in an order that any crash can interrupt.

use std::io;

use protocol::Offset;

use crate::directory::Directory;
use crate::names::FileName;

impl Directory {
    pub fn remove_expired(&self) -> io::Result<()> {
        let _removing = self.removing.lock();
        // The segments up to this one have successors whose names are durable.
        let mut succeeded = None;
        loop {
            // It stays queued until it is gone, so that no failure lets a later one overtake it.
            let Some(base) = self.expired.lock().front().copied() else { return Ok(()) };
            // Its batches may be all that lies between two of those.
            self.remove_merged()?;
            // Removals that reach the disk out of order leave a hole, and recovery cuts all that
            // follows a hole; or they take the name that records a cut, and leave the cut bytes.
            // That is worth a sync only where something was promised. But the segment that will be
            // first must always keep its name, or the log would start later than it should.
            let is_promised = base <= self.ledger.lock().promised;
            if is_promised || Some(base) > succeeded {
                succeeded = self.expired.lock().back().copied();
                self.sync_entries()?;
            }
            if !self.remove_segment(base)? {
                return Ok(());
            }
            self.expired.lock().pop_front();
        }
    }

    /// Recovery reads a merged segment only up to the next name, and goes on in that file. So each
    /// name that goes hands more of the log over to the new file, and they must go strictly in order.
    /// It comes before any snapshot, cut or other removal.
    pub fn remove_merged(&self) -> io::Result<()> {
        let _merging = self.merging.lock();
        loop {
            let Some(base) = self.merged.lock().front().copied() else { return Ok(()) };
            self.sync_entries()?;
            if !self.remove_segment(base)? {
                return Ok(());
            }
            self.sync_entries()?;
            self.merged.lock().pop_front();
        }
    }

    /// False if the log has left this directory.
    fn remove_segment(&self, base: Offset) -> io::Result<bool> {
        // The slow part, freeing its pages and blocks, then happens after the gate is left.
        let _kept_open = self.open(FileName::Segment(base));
        let Some(_gate) = self.enter() else { return Ok(false) };
        self.remove(FileName::Segment(base))?;
        self.remove(FileName::Index(base)).map(|()| true)
    }

    /// Call it under the gate, and sync the directory, before the bytes from `offset` on change.
    pub fn remove_snapshots_beyond(&self, offset: Offset) -> io::Result<()> {
        loop {
            // Each stays listed until it is gone, so that a later call tries again.
            let last = self.ledger.lock().snapshots.last().map(|point| point.offset);
            let Some(end) = last.filter(|&end| end > offset) else { return Ok(()) };
            self.ledger.lock().saved_revision = u64::MAX;
            self.remove(FileName::Snapshot(end))?;
            self.ledger.lock().snapshots.pop();
        }
    }
}
