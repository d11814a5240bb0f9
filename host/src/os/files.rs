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

/// Padding to longer pieces costs more than it saves.
const MAX_PIECE_BYTES: usize = 128 << 10;
static ZEROS: [u8; MAX_PIECE_BYTES] = [0; _];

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

    fn write_pair_at(
        &self,
        head: &[u8],
        body: &[u8],
        position: u64,
        spare_bytes: usize,
    ) -> io::Result<()> {
        let padding = &ZEROS[..padding_bytes(position, head.len() + body.len(), spare_bytes)];
        let parts = [head, body, padding].map(io::IoSlice::new);
        let written = rustix::io::retry_on_intr(|| rustix::io::pwritev(&self.0, &parts, position))?;
        let of_head = written.min(head.len());
        let of_body = (written - of_head).min(body.len());
        self.write_all_at(&head[of_head..], position + of_head as u64)?;
        self.write_all_at(&body[of_body..], position + (head.len() + of_body) as u64)
    }
}

/// How many zeros take a write to the end of the aligned piece that it has begun.
///
/// The kernel caches a write in the largest aligned pieces that fit within it, and charges for each
/// piece when it is written, sent and freed. A write that ends just anywhere takes a dozen.
fn padding_bytes(position: u64, length: usize, spare_bytes: usize) -> usize {
    let piece = 1 << length.clamp(1, MAX_PIECE_BYTES).ilog2();
    let end = position + length as u64;
    let padding = (end.next_multiple_of(piece) - end) as usize;
    if padding <= spare_bytes { padding } else { 0 }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn padding_ends_a_piece_and_never_passes_the_spare_bytes() {
        const KIB: usize = 1 << 10;
        // The position, the length, the spare bytes, and where the file then ends.
        for (position, length, spare_bytes, end) in [
            (10, 300 * KIB, usize::MAX, 384 * KIB),
            (10, 70 * KIB, usize::MAX, 128 * KIB),
            (100 * KIB, 70 * KIB, 22 * KIB, 192 * KIB),
            (100 * KIB, 70 * KIB, 22 * KIB - 1, 170 * KIB),
            (0, 256 * KIB, usize::MAX, 256 * KIB),
            (5, 300, 0, 305),
        ] {
            let file = OsFile(Arc::new(tempfile::tempfile().unwrap()));
            let body = vec![2; length - 61];
            file.write_pair_at(&[1; 61], &body, position as u64, spare_bytes).unwrap();
            let mut expected = [vec![0; position], vec![1; 61], body].concat();
            expected.resize(end, 0);
            assert!(file.read_all().unwrap() == expected, "{length} bytes at {position}");
        }
    }
}
