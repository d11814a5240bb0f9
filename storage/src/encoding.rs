//! What all our own files share: big-endian fields, counted lists, and errors that name the path.

use std::io;
use std::path::Path;

use bytes::{Buf, BufMut, TryGetError};
use host::Fault;
use host::files::FileSystem;
use host::sealed::{Format, naming};

pub type Decoded<T> = Result<T, TryGetError>;

pub fn put_list<T>(
    to: &mut Vec<u8>,
    items: impl ExactSizeIterator<Item = T>,
    mut put: impl FnMut(T, &mut Vec<u8>),
) {
    to.put_u32(items.len() as u32);
    items.for_each(|item| put(item, to));
}

/// The count sizes no allocation: the list grows only as elements are really found.
pub fn get_list<T, List: FromIterator<T>>(
    from: &mut &[u8],
    mut get: impl FnMut(&mut &[u8]) -> Decoded<T>,
) -> Decoded<List> {
    (0..from.try_get_u32()?).map(|_| get(from)).collect()
}

/// Reads and decodes a sealed file. `None` if it is missing.
pub fn read_sealed<T>(
    files: &dyn FileSystem,
    format: Format,
    path: &Path,
    decode: impl FnOnce(&mut &[u8]) -> Decoded<T>,
) -> io::Result<Option<T>> {
    let Some(contents) = format.read(files, path)? else { return Ok(None) };
    decode(&mut &contents.payload[..]).map(Some).map_err(|_| damage(path, "it ends early"))
}

pub fn damage(path: &Path, why: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("{}: {why}", path.display()))
}

/// Tells bad contents, which can be rebuilt or cut, from a failing disk or a newer format.
pub fn is_damage(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::InvalidData
}

pub fn is_full_disk(error: &io::Error) -> bool {
    Fault::of(error) == Fault::FullDisk
}

pub trait At<T> {
    /// Puts `path` in the error's message.
    fn at(self, path: &Path) -> io::Result<T>;
}

impl<T> At<T> for io::Result<T> {
    #[inline]
    fn at(self, path: &Path) -> io::Result<T> {
        self.map_err(|error| naming(path, &error))
    }
}
