//! One file of batches, with its index, descriptor and mapping, each loaded on demand.

mod append;
mod cold;
mod copied;
mod index;
mod read;
mod resume;
mod scan;
mod sectors;
mod summary;
mod upkeep;
mod verify;
mod walk;
mod young;

use std::io;
use std::path::PathBuf;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::{Arc, Weak};

use host::files::{File, MIN_SENDFILE_BYTES, Mapping, Open};
use parking_lot::Mutex;
use protocol::Offset;
use tracing::warn;

use append::Writer;
pub use cold::ColdRead;
pub use index::{Entry, Index};
pub use read::{Read, Slice, Wanted};
pub use scan::Scan;
pub use sectors::Sectors;
pub use summary::{Summary, check_offsets};
pub use upkeep::Tidying;
pub use walk::{Damage, Known, Piece, Walk};

use crate::LogConfig;
use crate::directory::Directory;
use crate::encoding::{At, is_damage, is_full_disk};
use crate::names::FileName;
use crate::pool::Held;

/// A segment at one moment.
#[derive(Clone)]
pub struct Segment {
    pub summary: Summary,
    pub file: Arc<SegmentFile>,
}

/// The part of a segment that jobs share with the log. Its lock is never held across a sync or a
/// cold read, since appends take it too.
pub struct SegmentFile {
    directory: Arc<Directory>,
    base: Offset,
    state: Mutex<State>,
}

struct State {
    summary: Summary,
    /// Always there while the segment is active, or its index file is out of date.
    index: Option<Index>,
    /// The segment's size when its index file was written.
    indexed_bytes: usize,
    synced_bytes: usize,
    /// When appends moved on to the next segment.
    sealed_ms: Option<u64>,
    /// The name may now be another segment's.
    is_removed: bool,
    is_replaced: bool,
    /// It should be scrubbed now.
    is_suspect: bool,
    /// The file is longer than its batches.
    has_slack: bool,
    file: Option<Held<Arc<dyn File>>>,
    mapping: Option<Held<Arc<dyn Mapping>>>,
    /// Every mapping that a view may still hold.
    lent: Vec<Weak<dyn Mapping>>,
    /// Those among them that cover cut bytes.
    lent_before_cut: Vec<Weak<dyn Mapping>>,
    writer: Writer,
    /// `None` if it was used since the last look.
    idle_since_ms: Option<u64>,
}

impl Segment {
    /// An active segment, of which the first `synced_bytes` are durable and `indexed_bytes` are in
    /// its index file. The file must be no longer than its batches.
    pub fn new(
        directory: &Arc<Directory>,
        summary: Summary,
        index: Option<Index>,
        synced_bytes: usize,
        indexed_bytes: usize,
    ) -> Self {
        let state = Mutex::new(State {
            summary,
            index,
            indexed_bytes,
            synced_bytes,
            sealed_ms: None,
            is_removed: false,
            is_replaced: false,
            is_suspect: false,
            has_slack: false,
            file: None,
            mapping: None,
            lent: Vec::new(),
            lent_before_cut: Vec::new(),
            writer: Writer::default(),
            idle_since_ms: None,
        });
        let file = SegmentFile { directory: directory.clone(), base: summary.base, state };
        Self { summary, file: Arc::new(file) }
    }

    pub fn empty(directory: &Arc<Directory>, base: Offset) -> Self {
        let summary = Summary::empty(base, directory.host().clock.wall_ms());
        Self::new(directory, summary, Some(Index::new(base)), 0, 0)
    }

    /// Blocking. Makes the batches up to this moment durable.
    pub fn sync(&self) -> io::Result<()> {
        if !self.is_synced()
            && let Some(file) = self.file.open()?
        {
            self.file.directory.unmarked(|| file.sync().at(&self.file.path()))?;
            let mut state = self.file.state.lock();
            state.synced_bytes = state.synced_bytes.max(self.summary.size);
        }
        Ok(())
    }

    pub fn is_synced(&self) -> bool {
        self.file.state.lock().synced_bytes >= self.summary.size
    }

    /// Blocking. Writes the index file for this moment; the caller keeps cuts out.
    pub fn save_index(&self) -> io::Result<()> {
        let state = self.file.state.lock();
        let is_due = state.indexed_bytes != self.summary.size && !state.is_removed;
        let Some(index) = state.index.as_ref().filter(|_| is_due) else { return Ok(()) };
        let contents = index.encode(&self.summary);
        drop(state);
        self.file.directory.overwrite(FileName::Index(self.file.base), &contents)?;
        self.file.state.lock().indexed_bytes = self.summary.size;
        Ok(())
    }

    /// Ends the segment at `kept`. The file keeps the cut bytes until their views are gone.
    pub fn cut(&mut self, kept: Summary, mut index: Index) {
        index.truncate(kept.size);
        let state = &mut *self.file.state.lock();
        (self.summary, state.summary, state.index) = (kept, kept, Some(index));
        (state.indexed_bytes, state.has_slack) = (0, true);
        state.unmap();
        state.lent_before_cut.append(&mut state.lent);
    }
}

impl SegmentFile {
    pub fn path(&self) -> PathBuf {
        self.directory.path_of(FileName::Segment(self.base))
    }

    pub fn summary(&self) -> Summary {
        self.state.lock().summary
    }

    /// `None` if the segment has left the log.
    pub fn open(&self) -> io::Result<Option<Arc<dyn File>>> {
        let kept = self.state.lock().file.as_ref().map(|file| file.peek().clone());
        let opened = match kept {
            Some(file) => Ok(Some(file)),
            None => self.directory.open(FileName::Segment(self.base)),
        };
        if self.state.lock().is_removed { Ok(None) } else { opened }
    }

    /// Blocking. `None` if the segment has left the log.
    pub fn scan(&self, from: Entry) -> io::Result<Option<Scan>> {
        Ok(self.open()?.map(|file| Scan::new(file, self.path(), from, self.summary().size)))
    }

    /// Blocking. Calls `look` with the index, under the segment's lock. `None` if the segment has
    /// left the log.
    pub fn with_index<T>(&self, look: impl FnOnce(&Index) -> T) -> io::Result<Option<T>> {
        self.with_state(|state| Ok(state.index.as_ref().map(look)))
    }

    /// Blocking. Calls `work` with a state that has its index.
    fn with_state<T>(
        &self,
        work: impl FnOnce(&mut State) -> io::Result<Option<T>>,
    ) -> io::Result<Option<T>> {
        let mut state = self.state.lock();
        while state.index.is_none() && !state.is_removed {
            let summary = state.summary;
            drop(state);
            let loaded = self.load_index(summary);
            state = self.state.lock();
            // Otherwise a cut or a removal came between, and the outcome means nothing.
            if state.summary.size == summary.size && !state.is_removed {
                state.is_suspect |= loaded.is_err();
                let Some(index) = loaded? else { return Ok(None) };
                state.index = Some(index);
            }
        }
        if state.is_removed {
            return Ok(None);
        }
        state.idle_since_ms = None;
        self.directory.needs_care.store(true, SeqCst);
        work(&mut state)
    }

    fn load_index(&self, summary: Summary) -> io::Result<Option<Index>> {
        let why = match Index::read(&self.directory, &summary) {
            Err(error) if is_damage(&error) => error,
            outcome => return outcome.map(Some),
        };
        let Some(scan) = self.scan(Entry::first(self.base))? else { return Ok(None) };
        warn!("Rebuilding an index of {}: {why}", self.directory.name);
        let index = scan.index(&summary, LogConfig::default().index_interval_bytes)?;
        if let Some(_gate) = self.directory.enter()
            && self.summary().size == summary.size
            && !self.state.lock().is_removed
        {
            match self.directory.overwrite(FileName::Index(self.base), &index.encode(&summary)) {
                Err(error) if is_full_disk(&error) => warn!("Could not save an index: {error}"),
                outcome => outcome?,
            }
        }
        Ok(Some(index))
    }

    fn descriptor(self: &Arc<Self>, state: &mut State) -> io::Result<Arc<dyn File>> {
        if let Some(file) = &mut state.file {
            return Ok(file.get().clone());
        }
        let file = self.directory.files().open(&self.path(), Open::Existing)?;
        self.hold(state, file.clone());
        Ok(file)
    }

    /// Spares the first append the opening of a file that has just been made.
    pub fn keep_open(self: &Arc<Self>, file: Arc<dyn File>) {
        self.hold(&mut self.state.lock(), file);
    }

    fn hold(self: &Arc<Self>, state: &mut State, file: Arc<dyn File>) {
        state.file = Some(self.directory.storage.files.admit(self, file, |other| {
            if let Some(mut other) = other.state.try_lock() {
                other.file.take_if(Held::is_stale);
            }
        }));
    }

    /// Maps the file anew. Views of the earlier mapping stay valid.
    fn map(self: &Arc<Self>, state: &mut State, file: &dyn File, bytes: usize) -> io::Result<()> {
        let mapping = file.map(state.summary.size, bytes)?;
        state.mapping = None;
        state.lent.retain(|mapping| mapping.strong_count() > 0);
        state.lent.push(Arc::downgrade(&mapping));
        state.mapping = Some(self.directory.storage.mappings.admit(self, mapping, |other| {
            if let Some(mut other) = other.state.try_lock()
                && other.mapping.as_mut().is_some_and(Held::is_stale)
            {
                let _unmapped_without_the_lock = other.unmap();
                drop(other);
            }
        }));
        Ok(())
    }

    /// Call it before the file loses its name. Dropping the result may take long.
    pub fn mark_removed(&self) -> Tidying {
        let mut state = self.state.lock();
        state.is_removed = true;
        Tidying::dropping(state.unmap(), state.file.take())
    }

    pub fn is_removed(&self) -> bool {
        self.state.lock().is_removed
    }

    /// Takes no more appends.
    pub fn seal(&self) {
        let mut state = self.state.lock();
        state.sealed_ms.get_or_insert(self.directory.host().clock.monotonic_ms());
        if !state.sends_from_file() {
            state.file = None;
        }
    }
}

impl State {
    /// Views of a mapping leave without a copy only while the descriptor that made it is open.
    fn sends_from_file(&self) -> bool {
        self.mapping.is_some() && self.summary.size >= MIN_SENDFILE_BYTES
    }

    /// Lets go of the mapping, and of the index if its file can bring it back.
    fn unmap(&mut self) -> Option<Arc<dyn Mapping>> {
        if self.can_drop_index() {
            self.index = None;
        }
        self.writer.forget_mapping();
        self.mapping.take().map(|mapping| mapping.peek().clone())
    }

    fn can_drop_index(&self) -> bool {
        self.sealed_ms.is_some() && self.indexed_bytes == self.summary.size
    }
}
