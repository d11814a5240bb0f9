//! How far a log is compacted, and which of its tombstones are next to go.
//!
//! The file only spares a restart one pass, so it is never synced. But other replicas rely on what
//! it says, so it is durably gone before that can cease to be true.

use std::io;

use bytes::{Buf, BufMut};
use host::sealed::Format;
use protocol::Offset;

use crate::directory::Directory;
use crate::encoding::read_sealed;
use crate::names::FileName;

const FORMAT: Format = Format { kind: *b"TMCM", version: 1 };

/// The tombstones that will be the first to pass their horizon.
#[derive(Clone, Copy)]
pub struct Due {
    pub horizon_ms: i64,
    /// They all lie below it.
    pub end: Offset,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// No record below it is replaced or deleted by a later one below it.
    pub compacted_to: Offset,
    pub due: Option<Due>,
    /// No replica holds a record that a tombstone below it deletes. This field and those after it
    /// are not stored.
    pub cleared_to: Offset,
    /// Another replica waits for this one to be compacted up to here.
    pub wanted: Offset,
    /// Drawn when it is first asked for.
    pub stamp: Option<i64>,
}

impl Progress {
    pub fn read(directory: &Directory) -> io::Result<Self> {
        let path = directory.path_of(FileName::Progress);
        let progress = read_sealed(directory.files(), FORMAT, &path, |from| {
            let compacted_to = Offset(from.try_get_i64()?);
            let due = Due { horizon_ms: from.try_get_i64()?, end: Offset(from.try_get_i64()?) };
            let due = Some(due).filter(|due| due.end.is_some() && due.end <= compacted_to);
            Ok(Self { compacted_to, due, ..Self::default() })
        })?;
        Ok(progress.unwrap_or_default())
    }

    /// The whole file.
    pub fn encode(&self) -> Vec<u8> {
        let mut payload = Vec::new();
        payload.put_i64(self.compacted_to.0);
        payload.put_i64(self.due.map_or(-1, |due| due.horizon_ms));
        payload.put_i64(self.due.map_or(-1, |due| due.end.0));
        FORMAT.seal(&payload)
    }
}

impl Directory {
    /// Call it under the gate, and sync the directory, before a record goes for one below `end`.
    pub fn extend_reach(&self, end: Offset) -> io::Result<()> {
        if self.ledger.lock().reaches.last() < Some(&end) {
            self.create_file(FileName::Reach(end))?;
            self.ledger.lock().reaches.push(end);
        }
        Ok(())
    }

    /// Call it under the gate, once the longest is durable.
    pub fn remove_shorter_reaches(&self) -> io::Result<()> {
        let mut ledger = self.ledger.lock();
        let count = ledger.reaches.len().saturating_sub(1);
        let shorter = Vec::from_iter(ledger.reaches.drain(..count));
        drop(ledger);
        shorter.into_iter().try_for_each(|end| self.remove(FileName::Reach(end)))
    }

    /// Call it under the gate, and sync the directory, before the batches from `offset` on change
    /// in any other way than by compaction.
    pub fn forget_progress_beyond(&self, offset: Offset) -> io::Result<()> {
        let mut ledger = self.ledger.lock();
        if ledger.progress.compacted_to <= offset {
            return Ok(());
        }
        ledger.progress = Progress::default();
        drop(ledger);
        self.remove(FileName::Progress)
    }
}
