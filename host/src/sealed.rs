//! Small files that are replaced whole, each with a kind, a format version and a checksum.
//!
//! Layout: 4 bytes of kind, the version (u16), the payload, and the CRC-32 of all that (u32).
//! Numbers are big-endian.

use std::io;
use std::path::Path;

use crate::fault::failed_sync;
pub use crate::fault::naming;
use crate::files::{FileSystem, Open};

const HEADER_BYTES: usize = 6;

/// One kind of sealed file, at the newest version that this release writes and reads.
#[derive(Clone, Copy, Debug)]
pub struct Format {
    pub kind: [u8; 4],
    pub version: u16,
}

#[derive(Debug, PartialEq, Eq)]
pub struct Contents {
    pub version: u16,
    pub payload: Vec<u8>,
}

impl Format {
    pub fn seal(self, payload: &[u8]) -> Vec<u8> {
        let mut bytes = [&self.kind[..], &self.version.to_be_bytes(), payload].concat();
        bytes.extend(crc32fast::hash(&bytes).to_be_bytes());
        bytes
    }

    /// Damage gives `InvalidData`, and a file from a newer release `Unsupported`.
    pub fn unseal(self, bytes: &[u8]) -> io::Result<Contents> {
        let damaged = |why: &str| io::Error::new(io::ErrorKind::InvalidData, why.to_owned());
        let (sealed, checksum) = bytes.split_last_chunk().ok_or_else(|| damaged("cut short"))?;
        let (header, payload) =
            sealed.split_first_chunk::<HEADER_BYTES>().ok_or_else(|| damaged("cut short"))?;
        if crc32fast::hash(sealed) != u32::from_be_bytes(*checksum) {
            return Err(damaged("wrong checksum"));
        }
        if header[..4] != self.kind {
            return Err(damaged("another kind of file"));
        }
        let version = u16::from_be_bytes([header[4], header[5]]);
        if version > self.version {
            let why =
                format!("format version {version} is from a newer release: upgrade this node");
            return Err(io::Error::new(io::ErrorKind::Unsupported, why));
        }
        Ok(Contents { version, payload: payload.to_vec() })
    }

    /// `None` if there is no such file. Errors name the path.
    pub fn read(self, files: &dyn FileSystem, path: &Path) -> io::Result<Option<Contents>> {
        match files.open(path, Open::Existing) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => file.and_then(|file| self.unseal(&file.read_all()?)).map(Some),
        }
        .map_err(|error| naming(path, &error))
    }

    /// Replaces the file durably: a crash leaves the old contents or the new.
    pub fn write(self, files: &dyn FileSystem, path: &Path, payload: &[u8]) -> io::Result<()> {
        let replace = || {
            let draft = path.with_added_extension("tmp");
            let file = files.open(&draft, Open::OrCreate)?;
            file.set_size(0)?;
            // Half a draft would keep the last room on a full disk.
            (file.write_all_at(&self.seal(payload), 0).and_then(|()| file.sync()))
                .inspect_err(|_| drop(file.set_size(0)))?;
            files.rename(&draft, path)?;
            files.sync_dir(path.parent().unwrap_or(Path::new("."))).map_err(failed_sync)
        };
        replace().map_err(|error| naming(path, &error))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::os::OsFiles;

    const FORMAT: Format = Format { kind: *b"TEST", version: 2 };

    #[test]
    fn a_file_is_replaced_whole() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("state");
        assert_eq!(FORMAT.read(&OsFiles, &path).unwrap(), None);
        FORMAT.write(&OsFiles, &path, b"a long first payload").unwrap();
        FORMAT.write(&OsFiles, &path, b"short").unwrap();
        assert_eq!(FORMAT.read(&OsFiles, &path).unwrap().unwrap().payload, b"short");
    }

    #[test]
    fn every_flipped_or_missing_byte_is_noticed() {
        let good = FORMAT.seal(b"payload");
        for at in 0..good.len() {
            let mut flipped = good.clone();
            flipped[at] ^= 1;
            for bad in [&flipped[..], &good[..at]] {
                assert_eq!(FORMAT.unseal(bad).unwrap_err().kind(), io::ErrorKind::InvalidData);
            }
        }
    }

    #[test]
    fn older_versions_open_and_newer_ones_do_not() {
        let at = |version| FORMAT.unseal(&Format { version, ..FORMAT }.seal(b""));
        assert_eq!(at(1).unwrap().version, 1);
        assert_eq!(at(3).unwrap_err().kind(), io::ErrorKind::Unsupported);
    }
}
