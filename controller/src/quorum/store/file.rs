//! The log file: a sealed header with the format version, and then frames of records.
//!
//! A frame is one write and one sync: the body's length (u64), its CRC-32 (u32), the CRC-32 of the
//! frame's position (u64) and those two (u32), and the body. The next frame is written only after
//! the sync, so a crash can tear the last frame alone, in any of its bytes. The first frame is
//! synced before the file gets its name, and is never torn.

use std::io;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use host::files::{File, FileSystem, Open};
use host::sealed::{Format, naming};
use host::{Fault, failed_sync};
use tracing::info;

use super::{Contents, Record, damaged, reader, writer};

pub const NAME: &str = "log";
const FORMAT: Format = Format { kind: *b"TQLG", version: 1 };
const FILE_HEADER_BYTES: usize = 10;
const FRAME_HEADER_BYTES: usize = 16;

pub struct LogFile {
    path: PathBuf,
    file: Arc<dyn File>,
    end: u64,
}

impl LogFile {
    /// Replays the file and cuts a torn tail. `None` if there is no file.
    pub fn open(files: &dyn FileSystem, dir: &Path) -> io::Result<Option<(Self, Contents)>> {
        let path = dir.join(NAME);
        let recover = |file: Arc<dyn File>| {
            let bytes = Bytes::from(file.read_all()?);
            let (contents, last) = replay(&bytes)?;
            let end = last.end;
            if end < bytes.len() {
                file.set_size(end as u64)?;
                let torn = bytes.len() - end;
                info!("cut {torn} bytes off {}: its last write was not finished", path.display());
            }
            // A killed process leaves a frame that can be read and is not yet durable. After a
            // failed sync it even counts as written, so no sync would take it unless it is again.
            match file.write_all_at(&bytes[last.clone()], last.start as u64) {
                // Only a file system that copies on write needs room for this.
                Err(error) if Fault::of(&error) == Fault::FullDisk => {}
                outcome => outcome?,
            }
            file.sync()?;
            files.sync_dir(dir)?;
            Ok(Some((Self { path: path.clone(), file, end: end as u64 }, contents)))
        };
        match files.open(&path, Open::Existing) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            file => file.and_then(recover).map_err(|error| naming(&path, &error)),
        }
    }

    /// Replaces the file durably: a crash leaves the old one or the new.
    pub fn create(files: &dyn FileSystem, dir: &Path, records: &[Record]) -> io::Result<Self> {
        let path = dir.join(NAME);
        let create = || {
            let draft = path.with_added_extension("tmp");
            let file = files.open(&draft, Open::OrCreate)?;
            file.set_size(0)?;
            file.write_all_at(&FORMAT.seal(&[]), 0)?;
            let mut log = Self { path: path.clone(), file, end: FILE_HEADER_BYTES as u64 };
            // Half a draft would keep the last room on a full disk.
            log.write_frame(records).inspect_err(|_| drop(log.file.set_size(0)))?;
            files.rename(&draft, &path)?;
            files.sync_dir(dir).map_err(failed_sync).map(|()| log)
        };
        create().map_err(|error| naming(&path, &error))
    }

    pub fn append(&mut self, records: &[Record]) -> io::Result<()> {
        self.write_frame(records).map_err(|error| naming(&self.path, &error))
    }

    fn write_frame(&mut self, records: &[Record]) -> io::Result<()> {
        let mut to = writer();
        to.write(&(records.len() as u64));
        records.iter().for_each(|record| record.write(&mut to));
        let body = to.into_bytes();
        let header = frame_header(self.end, body.len() as u64, crc32fast::hash(&body));
        let frame = [&header[..], &body].concat();
        self.file.write_all_at(&frame, self.end)?;
        self.end += frame.len() as u64;
        self.file.sync().map_err(failed_sync)
    }
}

/// The position counts, so that a frame inside an entry's data is not taken for a real one.
fn frame_header(position: u64, body_bytes: u64, body_crc: u32) -> [u8; FRAME_HEADER_BYTES] {
    let mut header = [0; FRAME_HEADER_BYTES];
    header[..8].copy_from_slice(&body_bytes.to_be_bytes());
    header[8..12].copy_from_slice(&body_crc.to_be_bytes());
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&position.to_be_bytes());
    hasher.update(&header[..12]);
    header[12..].copy_from_slice(&hasher.finalize().to_be_bytes());
    header
}

/// Where the frame at `position` ends, and its body's checksum, if its header is intact.
fn read_frame_header(bytes: &[u8], position: usize) -> Option<(usize, u32)> {
    let header: &[u8; FRAME_HEADER_BYTES] = bytes.get(position..)?.first_chunk()?;
    let body_bytes = u64::from_be_bytes(*header.first_chunk()?);
    let body_crc = u32::from_be_bytes(*header[8..].first_chunk()?);
    let end = (position + FRAME_HEADER_BYTES).checked_add(usize::try_from(body_bytes).ok()?)?;
    let is_intact =
        body_bytes > 0 && *header == frame_header(position as u64, body_bytes, body_crc);
    is_intact.then_some((end, body_crc))
}

/// Where the frame at `position` ends, if all of it is intact.
fn whole_frame(bytes: &[u8], position: usize) -> Option<usize> {
    let (end, body_crc) = read_frame_header(bytes, position)?;
    (crc32fast::hash(bytes.get(position + FRAME_HEADER_BYTES..end)?) == body_crc).then_some(end)
}

/// The contents, and the last intact frame.
fn replay(bytes: &Bytes) -> io::Result<(Contents, Range<usize>)> {
    FORMAT.unseal(bytes.get(..FILE_HEADER_BYTES).unwrap_or(bytes))?;
    let (mut contents, mut position) = (Contents::default(), FILE_HEADER_BYTES);
    let mut last_start = position;
    while let Some(end) = whole_frame(bytes, position) {
        apply_frame(&mut contents, bytes.slice(position + FRAME_HEADER_BYTES..end))
            .map_err(|what| damaged(format!("at byte {position}, {what}")))?;
        (last_start, position) = (position, end);
    }
    let was_synced = position == FILE_HEADER_BYTES
        || match read_frame_header(bytes, position) {
            Some((end, _)) => end < bytes.len(),
            None => (position + 1..bytes.len()).any(|later| whole_frame(bytes, later).is_some()),
        };
    if was_synced {
        return Err(damaged(format!("wrong checksum at byte {position}, which had been synced")));
    }
    Ok((contents, last_start..position))
}

fn apply_frame(contents: &mut Contents, body: Bytes) -> Result<(), &'static str> {
    const UNREADABLE: &str = "a record cannot be read";
    let mut from = reader(body);
    for _ in 0..from.read::<u64>().map_err(|_| UNREADABLE)? {
        contents.apply(Record::read(&mut from).ok().flatten().ok_or(UNREADABLE)?)?;
    }
    Ok(())
}
