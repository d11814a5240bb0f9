//! Files, directories and mappings. Every call may block.

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;

/// A shorter view of a mapping is copied to a socket, as the extra system call would cost more.
pub const MIN_SENDFILE_BYTES: usize = 64 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    /// Fails if the file is missing.
    Existing,
    /// Makes the file if it is missing, and keeps its contents otherwise.
    OrCreate,
    /// Makes the file, and fails if there is one.
    New,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub name: String,
    pub is_dir: bool,
}

pub trait FileSystem: Send + Sync {
    fn open(&self, path: &Path, how: Open) -> io::Result<Arc<dyn File>>;
    fn create_dir_all(&self, path: &Path) -> io::Result<()>;
    /// Sorted by name. Names that are not Unicode are left out, as none of ours is such.
    fn list(&self, dir: &Path) -> io::Result<Vec<Entry>>;
    fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    fn remove_file(&self, path: &Path) -> io::Result<()>;
    fn remove_dir_all(&self, path: &Path) -> io::Result<()>;
    /// Makes the creations, renames and removals in `dir` durable.
    fn sync_dir(&self, dir: &Path) -> io::Result<()>;

    /// Like `create_dir_all`. True only if it has made the directory, which is then empty.
    fn create_dir(&self, path: &Path) -> io::Result<bool> {
        self.create_dir_all(path).map(|()| false)
    }

    /// All of a file that the node may have no right to write, such as a key.
    fn read(&self, path: &Path) -> io::Result<Vec<u8>> {
        self.open(path, Open::Existing)?.read_all()
    }

    /// The size of the volume that holds `dir`, and how much of it is free to use, in bytes.
    fn space(&self, _dir: &Path) -> io::Result<(u64, u64)> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

pub trait File: Send + Sync {
    fn size(&self) -> io::Result<u64>;
    fn set_size(&self, size: u64) -> io::Result<()>;
    fn read_exact_at(&self, into: &mut [u8], position: u64) -> io::Result<()>;
    fn write_all_at(&self, bytes: &[u8], position: u64) -> io::Result<()>;
    /// Makes the contents and the size durable. After a failure, they never can be trusted to be.
    fn sync(&self) -> io::Result<()>;
    /// Takes an exclusive lock that lasts until the file is dropped. False if another holds it.
    fn try_lock(&self) -> io::Result<bool>;
    /// Grows the file to cover `range`, with blocks that a later write cannot find missing. False
    /// if this file system makes no such promise, as those that copy on write do not.
    fn reserve(&self, range: Range<u64>) -> io::Result<bool>;
    /// Maps `capacity` bytes, which may pass the file's end. The first `filled` must be there.
    fn map(&self, filled: usize, capacity: usize) -> io::Result<Arc<dyn Mapping>>;

    /// Writes `head`, and `body` right behind it.
    fn write_pair_at(&self, head: &[u8], body: &[u8], position: u64) -> io::Result<()> {
        self.write_all_at(head, position)?;
        self.write_all_at(body, position + head.len() as u64)
    }

    /// Makes the next reads come from the disk, for all that is synced and not mapped. After a
    /// failed sync, memory can hold bytes that the disk never got and never will.
    fn drop_cache(&self) -> io::Result<()> {
        Ok(())
    }

    /// Reads from the disk, and leaves nothing in the cache. Writes to the file wait meanwhile.
    /// `None` if that fails for whatever reason, which an ordinary read will name or get around.
    fn read_uncached(&self, _range: Range<usize>) -> Option<Bytes> {
        None
    }

    fn read_all(&self) -> io::Result<Vec<u8>> {
        let size = usize::try_from(self.size()?).map_err(io::Error::other)?;
        let mut contents = Vec::new();
        contents.try_reserve_exact(size).map_err(io::Error::other)?;
        contents.resize(size, 0);
        self.read_exact_at(&mut contents, 0)?;
        Ok(contents)
    }
}

/// How fast a mapping is being filled. The faster, the more memory each page fault brings in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pace {
    Slow,
    Steady,
}

/// A file in memory that only grows. It outlives the [`File`], and even the file's name.
///
/// While a mapping lives (each view keeps it alive), its owner must neither overwrite its filled
/// bytes nor shrink the file below them.
pub trait Mapping: Send + Sync {
    fn capacity(&self) -> usize;
    /// Copies `head` and `body` to `position`, where the filled bytes end. The range must have been
    /// reserved with [`File::reserve`]. [`File::sync`] makes it durable.
    fn append(&self, position: usize, head: &[u8], body: &[u8]) -> io::Result<()>;
    /// Like `append`, for bytes that were written through the file.
    fn include(&self, position: usize, length: usize) -> io::Result<()>;
    fn read_exact_at(&self, into: &mut [u8], position: usize) -> io::Result<()>;
    /// Filled bytes, without a copy.
    fn view(self: Arc<Self>, range: Range<usize>) -> io::Result<Bytes>;
    /// Whether `range` can be read without waiting for the disk.
    fn is_resident(&self, range: Range<usize>) -> bool;
    /// Reads `range` in from the disk. It gives an error where a touch would end the process.
    fn populate(&self, range: Range<usize>) -> io::Result<()>;
    /// Gives up the page tables of `range`, which stays readable.
    fn release(&self, range: Range<usize>);
    fn set_pace(&self, pace: Pace);
}
