//! Files and directories. Every call may block.

use std::io;
use std::path::Path;
use std::sync::Arc;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Open {
    /// Fails if the file is missing.
    Existing,
    /// Makes the file if it is missing, and keeps its contents otherwise.
    OrCreate,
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

    fn read_all(&self) -> io::Result<Vec<u8>> {
        let size = usize::try_from(self.size()?).map_err(io::Error::other)?;
        let mut contents = Vec::new();
        contents.try_reserve_exact(size).map_err(io::Error::other)?;
        contents.resize(size, 0);
        self.read_exact_at(&mut contents, 0)?;
        Ok(contents)
    }
}
