//! Telling the next process whether it may trust the page cache.
//!
//! Linux reports a failed write-back once, and keeps the pages readable. If a process hears of one
//! and ends before it can leave a note, the next would vouch for bytes that the disk lacks. So a file
//! in the data directory says that no sync of a segment is under way or has failed, and it is removed
//! before one starts. It need not be durable, as it speaks only of what is in memory.

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use host::files::Open;
use parking_lot::Mutex;

use crate::Storage;
use crate::directory::Directory;
use crate::encoding::At;

const MARK: &str = "no-sync-in-doubt";

/// By data directory.
#[derive(Default)]
pub struct SyncMarks(Mutex<BTreeMap<PathBuf, Arc<Mutex<State>>>>);

#[derive(Default)]
struct State {
    was_found: bool,
    is_on_disk: bool,
    /// The syncs that are under way, or have failed. Recovery counts as one.
    in_doubt: usize,
}

impl SyncMarks {
    fn of(&self, data_dir: &Path) -> Option<Arc<Mutex<State>>> {
        self.0.lock().get(data_dir).cloned()
    }
}

impl Storage {
    /// Blocking. Call it before anything in `data_dir` is opened or synced. Without it, recovery
    /// after a crash reads from the disk.
    pub fn begin_recovery(&self, data_dir: &Path) -> io::Result<()> {
        let path = data_dir.join(MARK);
        let was_found = match self.host.files.remove_file(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => false,
            outcome => outcome.map(|()| true).at(&path)?,
        };
        let state = State { was_found, is_on_disk: false, in_doubt: 1 };
        self.sync_marks.0.lock().insert(data_dir.into(), Arc::new(Mutex::new(state)));
        Ok(())
    }

    /// Blocking. Call it once every log in `data_dir` has been opened.
    pub fn end_recovery(&self, data_dir: &Path) {
        self.sync_marks.of(data_dir).inspect(|state| state.lock().in_doubt -= 1);
        self.restore_sync_mark(data_dir);
    }

    /// Blocking. Call it at a clean stop: the next process may be of a release that leaves the mark
    /// in place whatever its syncs do.
    pub fn withdraw_sync_mark(&self, data_dir: &Path) -> io::Result<()> {
        self.begin_recovery(data_dir)
    }

    /// Blocking. Without the mark the next recovery is only slower, so a failure is no error.
    pub(crate) fn restore_sync_mark(&self, data_dir: &Path) {
        let Some(state) = self.sync_marks.of(data_dir) else { return };
        let mut state = state.lock();
        if state.in_doubt == 0 && !state.is_on_disk {
            state.is_on_disk = true;
            let _ = self.host.files.open(&data_dir.join(MARK), Open::OrCreate);
        }
    }
}

impl Directory {
    /// Whether all that the last process left in memory is on the disk, or will get there or else
    /// fail a sync.
    pub fn may_trust_cache(&self) -> bool {
        self.storage.sync_marks.of(self.data_dir()).is_some_and(|state| state.lock().was_found)
    }

    /// Blocking. Every sync of a segment goes through here. The mark stays away until the next
    /// snapshot, since a log that is flushed is soon flushed again.
    pub fn unmarked(&self, sync: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let Some(shared) = self.storage.sync_marks.of(self.data_dir()) else { return sync() };
        let mut state = shared.lock();
        if state.is_on_disk {
            let path = self.data_dir().join(MARK);
            match self.with_room(|| self.files().remove_file(&path)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                outcome => outcome.at(&path)?,
            }
            state.is_on_disk = false;
        }
        state.in_doubt += 1;
        drop(state);
        sync()?;
        shared.lock().in_doubt -= 1;
        Ok(())
    }
}
