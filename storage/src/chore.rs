//! The slow work that a log plans under its partition's lock, to be run without it.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use tracing::warn;

use crate::directory::{Directory, RecoveryPoint};
use crate::encoding::{At, is_full_disk};
use crate::names::FileName;
use crate::segment::{Segment, Tidying};

/// The older ones serve cuts below the newest, and stand in if it is damaged.
const KEPT_SNAPSHOTS: usize = 3;
const FULL_DISK_RETRY_MS: u64 = 30_000;

/// Makes all that was appended before it durable.
#[derive(Clone)]
#[must_use]
pub struct Flush {
    /// `None` for a log that has no files.
    pub(crate) directory: Option<Arc<Directory>>,
    pub(crate) segments: Vec<Segment>,
}

impl Flush {
    /// Blocking. Once a sync has failed, so does every later flush of the log.
    pub fn run(self) -> io::Result<()> {
        self.directory.map_or(Ok(()), |directory| directory.sync(&self.segments))
    }
}

/// While one exists, its log plans no other, unless a reset has left it nothing to do.
#[must_use]
pub struct Chore {
    pub(crate) directory: Arc<Directory>,
    pub(crate) tidyings: Vec<Tidying>,
    pub(crate) save: Option<Save>,
}

impl Chore {
    /// Whether it syncs segments, which can take seconds.
    pub fn is_slow(&self) -> bool {
        self.save.is_some()
    }

    /// Blocking. After a [`host::Fault::Failure`] the log's files cannot be trusted. After any other
    /// error, a later chore does what is left.
    pub fn run(mut self) -> io::Result<()> {
        for tidying in self.tidyings.drain(..) {
            match tidying.run() {
                Err(error) if is_full_disk(&error) => warn!("Could not shrink a segment: {error}"),
                outcome => outcome?,
            }
        }
        self.directory.remove_expired()?;
        self.save.take().map_or(Ok(()), |save| save.run_in_background(&self.directory))
    }
}

impl Drop for Chore {
    fn drop(&mut self) {
        self.directory.ledger.lock().has_chore = false;
        self.directory.needs_care.store(true, SeqCst);
    }
}

/// Moves the recovery point to where the log ended when this was planned.
pub struct Save {
    pub generation: u64,
    pub revision: u64,
    pub point: RecoveryPoint,
    pub segments: Vec<Segment>,
    pub snapshot: Vec<u8>,
}

impl Save {
    /// For a log's close. Unlike a chore it draws on the ballast, as a stop without the snapshot
    /// counts as unclean.
    pub fn run(self, directory: &Directory) -> io::Result<()> {
        self.run_by(directory, |save, directory| directory.with_room(|| save.write(directory)))
    }

    pub fn run_in_background(self, directory: &Directory) -> io::Result<()> {
        self.run_by(directory, Self::write)?;
        directory.storage.restore_sync_mark(directory.data_dir());
        Ok(())
    }

    fn run_by(
        self,
        directory: &Directory,
        write: fn(&Self, &Directory) -> io::Result<()>,
    ) -> io::Result<()> {
        directory.remove_merged()?;
        directory.sync(&self.segments)?;
        match write(&self, directory) {
            Err(error) if is_full_disk(&error) => {
                warn!("The recovery point of {} stays where it was: {error}", directory.name);
                let now_ms = directory.host().clock.monotonic_ms();
                directory.ledger.lock().snapshot_retry_ms = now_ms + FULL_DISK_RETRY_MS;
            }
            outcome => outcome?,
        }
        directory.sync_entries()
    }

    fn write(&self, directory: &Directory) -> io::Result<()> {
        let enter = || directory.enter().filter(|_| directory.generation() == self.generation);
        for segment in &self.segments {
            let Some(_gate) = enter() else { return Ok(()) };
            segment.save_index()?;
        }
        let Some(gate) = enter() else { return Ok(()) };
        let (draft, file) = directory.create_draft()?;
        drop(gate);
        let written = file.write_all_at(&self.snapshot, 0).and_then(|()| file.sync());

        let Some(_gate) = directory.enter() else { return Ok(()) };
        let mut outcome = written.at(&directory.path_of(draft));
        if outcome.is_ok() && directory.generation() == self.generation {
            outcome = directory.rename(draft, FileName::Snapshot(self.point.offset));
            if outcome.is_ok() {
                return self.publish(directory);
            }
        }
        directory.remove(draft).and(outcome)
    }

    fn publish(&self, directory: &Directory) -> io::Result<()> {
        let mut ledger = directory.ledger.lock();
        (ledger.saved_revision, ledger.owes_snapshot) = (self.revision, false);
        ledger.snapshots.retain(|point| point.offset != self.point.offset);
        // A chore's and a compaction's can overtake each other.
        let place = ledger.snapshots.partition_point(|point| point.offset < self.point.offset);
        ledger.snapshots.insert(place, self.point);
        let surplus = ledger.snapshots.len().saturating_sub(KEPT_SNAPSHOTS);
        let old: Vec<_> = ledger.snapshots.drain(..surplus).collect();
        drop(ledger);
        old.iter().try_for_each(|point| directory.remove(FileName::Snapshot(point.offset)))
    }
}
