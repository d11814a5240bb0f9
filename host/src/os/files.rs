use std::fs::{self, OpenOptions, TryLockError};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

use super::mapping::OsMapping;
use super::platform;
use super::uncached::BUFFERS;
use crate::files::{Entry, File, FileSystem, Mapping, Open};

pub struct OsFiles;

impl FileSystem for OsFiles {
    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>> {
        let mut options = OpenOptions::new();
        options.read(true).write(true).create(how == Open::OrCreate).create_new(how == Open::New);
        let file = options.open(path)?;
        Ok(Arc::new(OsFile(Arc::new(file))))
    }

    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        // A device or a pipe might never end.
        match fs::metadata(path)?.is_file() {
            true => fs::read(path),
            false => Err(io::Error::other("it is not a regular file")),
        }
    }

    fn create_dir_all(&self, path: &Path) -> io::Result<()> {
        fs::create_dir_all(path)
    }

    fn create_dir(&self, path: &Path) -> io::Result<bool> {
        use io::ErrorKind::{AlreadyExists, NotFound};
        match fs::create_dir(path) {
            Err(error) if matches!(error.kind(), AlreadyExists | NotFound) => {
                fs::create_dir_all(path).map(|()| false)
            }
            made => made.map(|()| true),
        }
    }

    fn list(&self, dir: &Path) -> io::Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in fs::read_dir(dir)? {
            let entry = entry?;
            let kind = entry.file_type()?;
            let is_dir = kind.is_dir() || (kind.is_symlink() && entry.path().is_dir());
            if let Ok(name) = entry.file_name().into_string() {
                entries.push(Entry { name, is_dir });
            }
        }
        entries.sort();
        Ok(entries)
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    fn remove_file(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    fn remove_dir_all(&self, path: &Path) -> io::Result<()> {
        fs::remove_dir_all(path)
    }

    fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    fn space(&self, dir: &Path) -> io::Result<(u64, u64)> {
        let volume = rustix::fs::statvfs(dir)?;
        Ok((
            volume.f_blocks.saturating_mul(volume.f_frsize),
            volume.f_bavail.saturating_mul(volume.f_frsize),
        ))
    }
}

struct OsFile(Arc<fs::File>);

impl File for OsFile {
    fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    fn set_size(&self, size: u64) -> io::Result<()> {
        self.0.set_len(size)
    }

    fn read_exact_at(&self, into: &mut [u8], position: u64) -> io::Result<()> {
        self.0.read_exact_at(into, position)
    }

    fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()> {
        self.0.write_all_at(bytes, position)
    }

    fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }

    fn try_lock(&self) -> io::Result<bool> {
        match self.0.try_lock() {
            Ok(()) => Ok(true),
            Err(TryLockError::WouldBlock) => Ok(false),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    fn reserve(&self, range: Range<u64>) -> io::Result<bool> {
        platform::reserve(&self.0, range)
    }

    fn drop_cache(&self) -> io::Result<()> {
        platform::drop_cache(&self.0)
    }

    fn read_uncached(&self, range: Range<usize>) -> Option<Bytes> {
        BUFFERS.read(&self.0, range)
    }

    fn map(&self, filled: usize, capacity: usize) -> io::Result<Arc<dyn Mapping>> {
        Ok(Arc::new(OsMapping::new(&self.0, filled, capacity)?))
    }

    fn write_pair_at(&self, head: &[u8], body: &[u8], position: u64) -> io::Result<()> {
        let parts = [head, body].map(io::IoSlice::new);
        let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.0, &parts, position))?;
        let of_head = written.min(head.len());
        let of_body = written - of_head;
        self.write_all_at(&head[of_head..], position + of_head as u64)?;
        self.write_all_at(&body[of_body..], position + (head.len() + of_body) as u64)
    }
}
