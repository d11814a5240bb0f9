//! A file that holds room for the small writes without which a full disk could not be emptied.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::fault::{Fault, naming};
use crate::files::{File, FileSystem, Open};

const NAME: &str = "ballast";
const SHARES_OF_VOLUME: u64 = 32;
const MIN_BYTES: u64 = 128 << 10;
const MAX_BYTES: u64 = 4 << 20;
/// It is given up a little at a time, as whoever filled the disk may take what is freed.
const SLICE_BYTES: u64 = 16 << 10;
/// A disk counts as full until this much is free beyond the ballast.
const HEADROOM_BYTES: u64 = 64 << 10;

pub struct Ballast {
    files: Arc<dyn FileSystem>,
    dir: PathBuf,
    is_disk_full: AtomicBool,
    has_filled: Notify,
    resizing: Mutex<()>,
}

impl Ballast {
    /// Does no I/O. The file in `dir` is made by [`Self::restore`].
    pub fn new(files: Arc<dyn FileSystem>, dir: &Path) -> Arc<Self> {
        Arc::new(Self {
            files,
            dir: dir.into(),
            is_disk_full: false.into(),
            has_filled: Notify::new(),
            resizing: ().into(),
        })
    }

    /// From when a write found no room until [`Self::restore`] succeeds. Writes that can wait
    /// should, or they would take what the ballast frees.
    pub fn is_disk_full(&self) -> bool {
        self.is_disk_full.load(Relaxed)
    }

    pub fn note_full_disk(&self) {
        self.is_disk_full.store(true, Relaxed);
        self.has_filled.notify_one();
    }

    /// For one task at a time.
    pub async fn await_full_disk(&self) {
        while !self.is_disk_full() {
            self.has_filled.notified().await;
        }
    }

    /// Blocking. Runs `write` again for as long as it finds the disk full and room can be made.
    pub fn with_room<T>(&self, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        loop {
            match write() {
                Err(error) if Fault::of(&error) == Fault::FullDisk && self.shed() => {}
                outcome => return outcome,
            }
        }
    }

    fn shed(&self) -> bool {
        let _resizing = self.resizing.lock();
        self.note_full_disk();
        let shed = |file: Arc<dyn File>| match file.size()? {
            0 => Ok(false),
            size => file.set_size(size.saturating_sub(SLICE_BYTES)).map(|()| true),
        };
        self.files.open(&self.dir.join(NAME), Open::Existing).and_then(shed).unwrap_or(false)
    }

    /// Blocking. Brings the file to its full size, or leaves it as it is.
    pub fn restore(&self) -> io::Result<()> {
        let (_resizing, path) = (self.resizing.lock(), self.dir.join(NAME));
        let share = self.files.space(&self.dir).map_or(0, |(total, _)| total / SHARES_OF_VOLUME);
        let wanted = share.clamp(MIN_BYTES, MAX_BYTES).next_multiple_of(SLICE_BYTES);
        let restore = |file: Arc<dyn File>| {
            let held = file.size()?.min(wanted);
            if held == wanted && !self.is_disk_full() {
                return Ok(());
            }
            // Only an attempt tells: the free space that is reported knows no quota, and no root.
            let grown = occupy(&*file, held..wanted + HEADROOM_BYTES);
            file.set_size(if grown.is_ok() { wanted } else { held }).and(grown)
        };
        let outcome = self.files.open(&path, Open::OrCreate).and_then(restore);
        match &outcome {
            Ok(()) => self.is_disk_full.store(false, Relaxed),
            Err(error) if Fault::of(error) == Fault::FullDisk => self.note_full_disk(),
            Err(_) => {}
        }
        outcome.map_err(|error| naming(&path, &error))
    }
}

fn occupy(file: &dyn File, range: Range<u64>) -> io::Result<()> {
    if file.reserve(range.clone())? {
        return Ok(());
    }
    // Noise, since a file system that cannot reserve may well compress.
    let words = std::iter::successors(Some(1u64), |word| {
        Some((word ^ (word >> 29)).wrapping_mul(0x9e37_79b9_7f4a_7c15).wrapping_add(1))
    });
    let noise: Vec<u8> = words.flat_map(u64::to_be_bytes).take(SLICE_BYTES as usize).collect();
    range.step_by(noise.len()).try_for_each(|position| file.write_all_at(&noise, position))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::OsFiles;

    #[test]
    fn it_gives_up_no_more_than_a_write_needs_and_takes_it_back() {
        let dir = tempfile::tempdir().unwrap();
        let ballast = Ballast::new(Arc::new(OsFiles), dir.path());
        let size = || OsFiles.open(&dir.path().join(NAME), Open::Existing).unwrap().size().unwrap();
        let fail = |kind: io::ErrorKind| Err::<(), _>(io::Error::from(kind));
        ballast.restore().unwrap();
        let whole = size();

        ballast.with_room(|| fail(io::ErrorKind::Other)).unwrap_err();
        assert_eq!((size(), ballast.is_disk_full()), (whole, false));
        let needs_two_slices = || match whole - size() > SLICE_BYTES {
            true => Ok(()),
            false => fail(io::ErrorKind::StorageFull),
        };
        ballast.with_room(needs_two_slices).unwrap();
        assert_eq!((size(), ballast.is_disk_full()), (whole - 2 * SLICE_BYTES, true));
        ballast.with_room(|| fail(io::ErrorKind::StorageFull)).unwrap_err();
        assert_eq!(size(), 0);

        ballast.restore().unwrap();
        assert_eq!((size(), ballast.is_disk_full()), (whole, false));
    }
}
