//! The disk, as one process sees it.

use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use host::files::{Entry, File, FileSystem, Mapping, Open, Pace};
use parking_lot::{Mutex, MutexGuard};

use super::disk::{Dir, Named, State};
use super::inode::Inode;
use super::{Disk, Life};

const VOLUME_BYTES: u64 = 2 << 20;

#[derive(Clone)]
pub struct Mount {
    pub disk: Disk,
    pub life: Arc<Life>,
}

impl Mount {
    fn reading(&self, path: &Path) -> io::Result<MutexGuard<'_, State>> {
        if self.life.is_over() {
            return Err(io::Error::other("the process is dead"));
        }
        let mut state = self.disk.lock();
        state.attempt(path, false).map(|()| state)
    }

    fn changing(&self, path: &Path) -> io::Result<MutexGuard<'_, State>> {
        self.life.survives_change();
        self.reading(path)
    }

    fn syncing(&self, path: &Path) -> io::Result<MutexGuard<'_, State>> {
        if !self.life.survives_change() {
            return Err(io::Error::other("the process is dead"));
        }
        let mut state = self.disk.lock();
        state.attempt(path, true).map(|()| state)
    }

    fn remove(&self, path: &Path) -> io::Result<()> {
        let mut state = self.changing(path)?;
        state.find(path)?;
        let (dir, name) = state.place_of(path)?;
        state.change(vec![(dir, name, None)]);
        Ok(())
    }
}

impl FileSystem for Mount {
    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>> {
        let found = self.reading(path)?.find(path);
        let inode = match (found, how) {
            (Ok(_), Open::New) => return Err(ErrorKind::AlreadyExists.into()),
            (Ok(Named::File(inode)), _) => inode,
            (Ok(Named::Dir(_)), _) => return Err(ErrorKind::IsADirectory.into()),
            (Err(error), Open::Existing) => return Err(error),
            (Err(_), _) => {
                let (mut state, inode) = (self.changing(path)?, Arc::<Mutex<Inode>>::default());
                let (dir, name) = state.place_of(path)?;
                state.claim(1)?;
                state.change(vec![(dir, name, Some(Named::File(inode.clone())))]);
                inode
            }
        };
        Ok(Arc::new(Handle { mount: self.clone(), path: path.into(), inode }))
    }

    fn create_dir_all(&self, path: &Path) -> io::Result<()> {
        if self.reading(path)?.find_dir(path).is_ok() {
            return Ok(());
        }
        self.create_dir_all(path.parent().unwrap())?;
        let mut state = self.changing(path)?;
        let ((parent, name), dir) = (state.place_of(path)?, state.dirs.len());
        state.claim(1)?;
        state.dirs.push(Dir::default());
        state.change(vec![(parent, name, Some(Named::Dir(dir)))]);
        Ok(())
    }

    fn list(&self, path: &Path) -> io::Result<Vec<Entry>> {
        let state = self.reading(path)?;
        let entry = |(name, named): (&String, &Named)| Entry {
            name: name.clone(),
            is_dir: matches!(named, Named::Dir(_)),
        };
        Ok(state.dirs[state.find_dir(path)?].names.iter().map(entry).collect())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        let mut state = self.changing(from)?;
        let (named, old, new) = (state.find(from)?, state.place_of(from)?, state.place_of(to)?);
        if state.find_dir(to).is_ok_and(|dir| !state.dirs[dir].names.is_empty()) {
            return Err(ErrorKind::DirectoryNotEmpty.into());
        }
        state.change(vec![(old.0, old.1, None), (new.0, new.1, Some(named))]);
        Ok(())
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        self.remove(path)
    }

    fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        for Entry { name, is_dir } in self.list(path)? {
            let path = path.join(name);
            if is_dir { self.remove_dir_all(&path) } else { self.remove(&path) }?;
        }
        self.remove(path)
    }

    fn sync_dir(&self, path: &Path) -> io::Result<()> {
        let mut state = self.syncing(path)?;
        state.find_dir(path).map(|dir| state.sync_dir(dir))
    }

    fn space(&self, path: &Path) -> io::Result<(u64, u64)> {
        Ok((VOLUME_BYTES, self.reading(path)?.free_bytes.map_or(VOLUME_BYTES, |it| it as u64)))
    }
}

#[derive(Clone)]
struct Handle {
    mount: Mount,
    path: PathBuf,
    inode: Arc<Mutex<Inode>>,
}

impl Handle {
    fn grow(&self, state: &mut State, size: usize) -> io::Result<()> {
        let mut inode = self.inode.lock();
        if size > inode.bytes.len() {
            state.claim(size - inode.bytes.len())?;
            inode.resize(size);
        }
        Ok(())
    }
}

impl File for Handle {
    fn size(&self) -> io::Result<u64> {
        self.mount.reading(&self.path).map(|_| self.inode.lock().bytes.len() as u64)
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        let mut state = self.mount.changing(&self.path)?;
        self.grow(&mut state, size as usize)?;
        let mut inode = self.inode.lock();
        state.release(inode.bytes.len() - size as usize);
        inode.resize(size as usize);
        Ok(())
    }

    fn read_exact_at(&self, into: &mut [u8], position: u64) -> io::Result<()> {
        let (_state, inode) = (self.mount.reading(&self.path)?, self.inode.lock());
        let bytes = inode.bytes.get(position as usize..position as usize + into.len());
        into.copy_from_slice(bytes.ok_or(ErrorKind::UnexpectedEof)?);
        Ok(())
    }

    fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        let (mut state, position) = (self.mount.changing(&self.path)?, position as usize);
        // On a full disk, as much is written as fits.
        let size = self.inode.lock().bytes.len();
        let room = state.free_bytes.map_or(usize::MAX, |it| (size + it).saturating_sub(position));
        let fitting = &bytes[..bytes.len().min(room)];
        if !fitting.is_empty() {
            self.grow(&mut state, position + fitting.len())?;
            self.inode.lock().write(fitting, position);
        }
        if fitting.len() < bytes.len() { Err(ErrorKind::StorageFull.into()) } else { Ok(()) }
    }

    fn sync(&self) -> io::Result<()> {
        let outcome = self.mount.syncing(&self.path).map(drop);
        match outcome {
            Ok(()) => self.inode.lock().sync(),
            Err(_) if self.mount.life.is_over() => {}
            Err(_) => self.inode.lock().fail_sync(),
        }
        outcome
    }

    fn drop_cache(&self) -> io::Result<()> {
        self.mount.reading(&self.path).map(|_| self.inode.lock().drop_cache())
    }

    fn try_lock(&self) -> io::Result<bool> {
        Ok(true) // A machine runs one process at a time.
    }

    fn reserve(&self, range: Range<u64>) -> io::Result<bool> {
        let mut state = self.mount.changing(&self.path)?;
        if state.reserves_blocks {
            self.grow(&mut state, range.end as usize)?;
            self.inode.lock().allocate(range.start as usize..range.end as usize);
        }
        Ok(state.reserves_blocks)
    }

    fn map(&self, filled: usize, capacity: usize) -> io::Result<Arc<dyn Mapping>> {
        if self.size()? < filled as u64 {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let (file, capacity) = (self.clone(), capacity.max(filled));
        Ok(Arc::new(Mapped { file, filled: filled.into(), capacity }))
    }
}

/// It panics where a real one would raise SIGBUS, or be unsound.
struct Mapped {
    file: Handle,
    filled: AtomicUsize,
    capacity: usize,
}

impl Mapped {
    fn copy(&self, range: Range<usize>) -> io::Result<Vec<u8>> {
        if range.end > self.filled.load(Relaxed) {
            return Err(io::Error::other("a read passes the mapped bytes"));
        }
        let inode = self.file.inode.lock();
        Ok(inode.bytes.get(range).expect("SIGBUS: a read passes the file's end").to_vec())
    }
}

impl Mapping for Mapped {
    fn capacity(&self) -> usize {
        self.capacity
    }

    fn append(&self, position: usize, head: &[u8], body: &[u8]) -> io::Result<()> {
        let (length, allocated) = (head.len() + body.len(), self.file.inode.lock().allocated_bytes);
        assert!(position + length <= allocated, "SIGBUS on a full disk: no block is reserved");
        self.include(position, length)?;
        for (bytes, position) in [(head, position), (body, position + head.len())] {
            if !self.file.mount.life.survives_change() {
                return Err(io::Error::other("the process is dead"));
            }
            self.file.inode.lock().write(bytes, position);
        }
        Ok(())
    }

    fn include(&self, position: usize, length: usize) -> io::Result<()> {
        let end = position + length;
        assert!(self.filled.swap(end, Relaxed) == position && end <= self.capacity);
        assert!(end <= self.file.inode.lock().bytes.len(), "SIGBUS: a write passes the file's end");
        Ok(())
    }

    fn read_exact_at(&self, into: &mut [u8], position: usize) -> io::Result<()> {
        self.copy(position..position + into.len()).map(|bytes| into.copy_from_slice(&bytes))
    }

    fn view(self: Arc<Self>, range: Range<usize>) -> io::Result<Bytes> {
        let bytes = self.copy(range.clone())?;
        Ok(Bytes::from_owner(View { mapping: self, range, bytes }))
    }

    fn is_resident(&self, _: Range<usize>) -> bool {
        let state = &mut *self.file.mount.disk.lock();
        !state.random.percent(state.cold_percent)
    }

    fn populate(&self, _: Range<usize>) -> io::Result<()> {
        self.file.mount.reading(&self.file.path).map(drop)
    }

    fn release(&self, _: Range<usize>) {}

    fn set_pace(&self, _: Pace) {}
}

struct View {
    mapping: Arc<Mapped>,
    range: Range<usize>,
    bytes: Vec<u8>,
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

impl Drop for View {
    fn drop(&mut self) {
        let file = &self.mapping.file;
        let is_intact = || {
            let inode = file.inode.lock();
            inode.has_rot() || inode.bytes.get(self.range.clone()) == Some(&self.bytes)
        };
        if !file.mount.life.is_over() && !is_intact() {
            crate::trace::fail(format_args!("{} changed under a view", file.path.display()));
        }
    }
}
