//! Files that a job writes beside a log, and that go again unless they are given a real name.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use host::files::File;
use protocol::Offset;
use protocol::records::BatchHeader;

use crate::directory::Directory;
use crate::encoding::At;
use crate::epochs::Epochs;
use crate::names::FileName;
use crate::segment::{Index, Summary};

const WRITE_BYTES: usize = 1 << 20;

pub struct Temporary {
    directory: Arc<Directory>,
    pub name: FileName,
    file: Arc<dyn File>,
}

impl Temporary {
    /// `None` if the log has left its directory.
    pub fn create(directory: &Arc<Directory>) -> io::Result<Option<Self>> {
        let Some(_gate) = directory.enter() else { return Ok(None) };
        let (name, file) = directory.create_draft()?;
        Ok(Some(Self { directory: directory.clone(), name, file }))
    }

    /// Runs `call` on the file, and puts its path in the error.
    pub fn with<T>(&self, call: impl FnOnce(&dyn File) -> io::Result<T>) -> io::Result<T> {
        call(&*self.file).or_else(|error| Err(error).at(&self.directory.path_of(self.name)))
    }
}

/// After its rename the name is free, and no later draft takes it.
impl Drop for Temporary {
    fn drop(&mut self) {
        if let Some(_gate) = self.directory.enter() {
            let _removed_at_the_next_start = self.directory.remove(self.name);
        }
    }
}

/// A segment's next file, and all that the log must learn from it.
pub struct Draft {
    pub file: Temporary,
    unwritten: Vec<u8>,
    index_interval_bytes: u32,
    pub summary: Summary,
    pub index: Index,
    pub epochs: Epochs,
    pub holes: Vec<Range<Offset>>,
    /// The batches in what were blind holes: from patches, or doubted and now found sound.
    pub unseen: Vec<BatchHeader>,
    pub blind: Vec<Range<Offset>>,
}

impl Draft {
    /// To take the place of `old`. `None` if the log has left its directory.
    pub fn create(
        directory: &Arc<Directory>,
        old: &Summary,
        index_interval_bytes: u32,
    ) -> io::Result<Option<Self>> {
        Ok(Temporary::create(directory)?.map(|file| Self {
            file,
            unwritten: Vec::new(),
            index_interval_bytes,
            summary: Summary::empty(old.base, old.created_ms),
            index: Index::new(old.base),
            epochs: Epochs::default(),
            holes: Vec::new(),
            unseen: Vec::new(),
            blind: Vec::new(),
        }))
    }

    pub fn push(&mut self, header: &BatchHeader, bytes: &[u8]) -> io::Result<()> {
        self.index.record(&self.summary, self.index_interval_bytes);
        self.summary.record(header);
        self.epochs.record(header);
        let blind = self.blind.get(self.blind.partition_point(|it| it.end <= header.base_offset));
        if header.has_producer() && blind.is_some_and(|it| it.start <= header.base_offset) {
            self.unseen.push(*header);
        }
        self.unwritten.extend_from_slice(bytes);
        if self.unwritten.len() >= WRITE_BYTES { self.write() } else { Ok(()) }
    }

    fn write(&mut self) -> io::Result<()> {
        let position = (self.summary.size - self.unwritten.len()) as u64;
        let written = self.file.with(|file| file.write_all_at(&self.unwritten, position));
        self.unwritten.clear();
        written
    }

    /// Makes all that was pushed durable.
    pub fn sync(&mut self) -> io::Result<()> {
        self.write()?;
        self.file.with(|file| file.sync())
    }

    pub fn note_hole(&mut self, offsets: Range<Offset>) {
        match self.holes.last_mut() {
            Some(last) if last.end == offsets.start => last.end = offsets.end,
            _ => self.holes.push(offsets),
        }
    }
}

impl Directory {
    /// A draft that fills the disk would fail other logs' writes. `what` needs the room.
    pub fn check_room(&self, what: &str, bytes: usize) -> io::Result<()> {
        if self.files().space(self.data_dir()).is_ok_and(|(_, free)| free < bytes as u64) {
            let why = format!("{what} needs {bytes} free bytes");
            return Err(io::Error::new(io::ErrorKind::StorageFull, why)).at(self.data_dir());
        }
        Ok(())
    }
}
