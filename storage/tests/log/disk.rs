//! Real files, behind a layer that knows what was synced and can fill up, stall or lose power.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use bytes::Bytes;
use host::files::{Entry, File, FileSystem, Mapping, Open, Pace};
use host::os::OsFiles;
use parking_lot::Mutex;

use crate::fixture::Dice;

#[derive(Clone, Default)]
pub struct Disk(pub Arc<Mutex<DiskState>>);

#[derive(Default)]
pub struct DiskState {
    pub is_full: bool,
    /// What it claims to have free.
    pub free_bytes: Option<u64>,
    pub copies_on_write: bool,
    /// All changes fail once this many more were made.
    pub changes_left: Option<usize>,
    pub syncs: usize,
    pub read_bytes: usize,
    /// No file can be read here.
    pub bad_bytes: Range<u64>,
    /// Mappings that are made now say that they have nothing in memory.
    pub is_cold: bool,
    /// The length of each read that went past the cache.
    pub uncached: Vec<usize>,
    /// Runs inside the next sync of a file.
    pub during_sync: Option<Box<dyn FnOnce() + Send>>,
    names: BTreeMap<PathBuf, Arc<Node>>,
    synced_names: BTreeMap<PathBuf, Arc<Node>>,
}

struct Node {
    file: Arc<dyn File>,
    synced: Mutex<Vec<u8>>,
}

impl Disk {
    fn change(&self) -> io::Result<()> {
        if let Some(left) = &mut self.0.lock().changes_left {
            *left = left.checked_sub(1).ok_or_else(|| io::Error::other("the power is off"))?;
        }
        Ok(())
    }

    fn grow(&self) -> io::Result<()> {
        if self.0.lock().is_full { Err(io::ErrorKind::StorageFull.into()) } else { self.change() }
    }

    /// Each unsynced name, and each unsynced sector of a file, is kept or lost on its own.
    pub fn lose_power(&self, dice: &mut Dice) {
        let mut state = self.0.lock();
        let (names, synced) =
            (std::mem::take(&mut state.names), std::mem::take(&mut state.synced_names));
        for path in names.keys().chain(synced.keys()).collect::<BTreeSet<_>>() {
            let _ = fs::remove_file(path);
            let Some(node) = [&names, &synced][dice.below(2)].get(path) else { continue };
            let (old, mut bytes) = (node.synced.lock().clone(), node.file.read_all().unwrap());
            let used = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
            let at = dice.below(used + 1);
            match dice.below(4) {
                0 => bytes = old,
                1 => bytes.truncate(at.max(old.len())),
                2 => (at..used.min((at + 1).next_multiple_of(512)))
                    .for_each(|i| bytes[i] = *old.get(i).unwrap_or(&0)),
                _ => {}
            }
            fs::write(path, &bytes).unwrap();
            let file = OsFiles.open(path, Open::Existing).unwrap();
            state.names.insert(path.clone(), Arc::new(Node { file, synced: bytes.into() }));
        }
        state.synced_names = state.names.clone();
    }
}

impl FileSystem for Disk {
    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>> {
        if how != Open::Existing {
            self.change()?;
        }
        let mut state = self.0.lock();
        let file = OsFiles.open(path, how)?;
        let node = state.names.entry(path.into()).or_insert_with(|| {
            let file = OsFiles.open(path, Open::Existing).unwrap();
            Arc::new(Node { file, synced: Mutex::default() })
        });
        Ok(Arc::new(DiskFile { disk: self.clone(), node: node.clone(), file }))
    }

    fn create_dir_all(&self, path: &Path) -> io::Result<()> {
        OsFiles.create_dir_all(path)
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<Entry>> {
        OsFiles.list(dir)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        self.change()?;
        let mut state = self.0.lock();
        OsFiles.rename(from, to)?;
        if let Some(node) = state.names.remove(from) {
            state.names.insert(to.into(), node);
        } else {
            // Directories are renamed only on their way out, and here that is durable at once.
            state.names.retain(|path, _| !path.starts_with(from));
            state.synced_names.retain(|path, _| !path.starts_with(from));
        }
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.change()?;
        let mut state = self.0.lock();
        state.names.remove(path);
        OsFiles.remove_file(path)
    }

    fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        self.change()?;
        OsFiles.remove_dir_all(path)
    }

    fn space(&self, _: &Path) -> io::Result<(u64, u64)> {
        let free_bytes = self.0.lock().free_bytes.ok_or(io::ErrorKind::Unsupported)?;
        Ok((u64::MAX, free_bytes))
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        self.change()?;
        let state = &mut *self.0.lock();
        state.syncs += 1;
        state.synced_names.retain(|path, _| path.parent() != Some(dir));
        let inside = state.names.iter().filter(|(path, _)| path.parent() == Some(dir));
        state.synced_names.extend(inside.map(|(path, node)| (path.clone(), node.clone())));
        Ok(())
    }
}

struct DiskFile {
    disk: Disk,
    node: Arc<Node>,
    file: Arc<dyn File>,
}

impl File for DiskFile {
    fn size(&self) -> io::Result<u64> {
        self.file.size()
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.disk.change()?;
        self.file.set_size(size)
    }

    fn read_exact_at(&self, into: &mut [u8], position: u64) -> io::Result<()> {
        let bad = self.disk.0.lock().bad_bytes.clone();
        if position < bad.end && bad.start < position + into.len() as u64 {
            return Err(io::Error::other("a sector is bad"));
        }
        self.disk.0.lock().read_bytes += into.len();
        self.file.read_exact_at(into, position)
    }

    fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.disk.grow()?;
        self.file.write_all_at(bytes, position)
    }

    fn sync(&self) -> io::Result<()> {
        self.disk.change()?;
        *self.node.synced.lock() = self.file.read_all().unwrap_or_default();
        self.disk.0.lock().syncs += 1;
        let meanwhile = self.disk.0.lock().during_sync.take();
        meanwhile.into_iter().for_each(|run| run());
        Ok(())
    }

    fn try_lock(&self) -> io::Result<bool> {
        self.file.try_lock()
    }

    fn reserve(&self, range: Range<u64>) -> io::Result<bool> {
        if self.disk.0.lock().copies_on_write {
            return Ok(false);
        }
        self.disk.grow()?;
        // Without real blocks, so that the tests take the same path on every file system.
        self.file.set_size(self.file.size()?.max(range.end)).map(|()| true)
    }

    fn map(&self, filled: usize, capacity: usize) -> io::Result<Arc<dyn Mapping>> {
        let mapping = self.file.map(filled, capacity)?;
        Ok(if self.disk.0.lock().is_cold { Arc::new(Cold(mapping)) } else { mapping })
    }

    fn read_uncached(&self, range: Range<usize>) -> Option<Bytes> {
        let mut bytes = vec![0; range.len()];
        self.read_exact_at(&mut bytes, range.start as u64).ok()?;
        self.disk.0.lock().uncached.push(range.len());
        // Not every file system has direct reads.
        self.file.read_uncached(range).or(Some(bytes.into()))
    }
}

struct Cold(Arc<dyn Mapping>);

impl Mapping for Cold {
    fn is_resident(&self, _: Range<usize>) -> bool {
        false
    }

    fn capacity(&self) -> usize {
        self.0.capacity()
    }

    fn append(&self, position: usize, head: &[u8], body: &[u8]) -> io::Result<()> {
        self.0.append(position, head, body)
    }

    fn include(&self, position: usize, length: usize) -> io::Result<()> {
        self.0.include(position, length)
    }

    fn read_exact_at(&self, into: &mut [u8], position: usize) -> io::Result<()> {
        self.0.read_exact_at(into, position)
    }

    fn view(self: Arc<Self>, range: Range<usize>) -> io::Result<Bytes> {
        self.0.clone().view(range)
    }

    fn populate(&self, range: Range<usize>) -> io::Result<()> {
        self.0.populate(range)
    }

    fn release(&self, range: Range<usize>) {
        self.0.release(range);
    }

    fn set_pace(&self, pace: Pace) {
        self.0.set_pace(pace);
    }
}
