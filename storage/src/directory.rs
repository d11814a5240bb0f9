//! A log's directory, and all that the log shares with the jobs that run without it.
//!
//! Locks are taken in the order `syncing`, `removing`, `merging`, `gate`, `merged`, `expired`, a
//! segment's own, `ledger`. Workers take only the last three.

use std::collections::VecDeque;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};

use host::files::{File, FileSystem, Open};
use host::sealed::Format;
use host::{Fault, Host, failed_sync};
use parking_lot::{Mutex, MutexGuard, RwLock};
use protocol::Offset;
use tracing::warn;

use crate::compaction::{Progress, Rest};
use crate::data_dir::note_failed_sync;
use crate::encoding::{At, is_damage, is_full_disk};
use crate::names::{self, FileName, LogName};
use crate::pool::Storage;
use crate::segment::Segment;

/// Its version stands for the layout of the whole directory.
const TOPIC_FORMAT: Format = Format { kind: *b"TMLG", version: 1 };

/// A snapshot on disk.
#[derive(Clone, Copy)]
pub struct RecoveryPoint {
    pub offset: Offset,
    /// Where `offset` lies in its segment, or less.
    pub position: usize,
}

#[derive(Default)]
pub struct Ledger {
    /// Oldest first.
    pub snapshots: Vec<RecoveryPoint>,
    /// The log's revision in the newest snapshot.
    pub saved_revision: u64,
    /// No snapshot is tried before this moment, after one found the disk full.
    pub snapshot_retry_ms: u64,
    /// Someone relies on the records below this, or on a cut up to it, being durable.
    pub promised: Offset,
    pub has_chore: bool,
    /// Retention has emptied the log, or a pass of compaction has ended between removing the
    /// snapshots and writing the next.
    pub owes_snapshot: bool,
    pub progress: Progress,
    /// The names of the [`FileName::Reach`] files, in order. The last one counts.
    pub reaches: Vec<Offset>,
    pub rest: Rest,
}

pub struct Directory {
    pub storage: Arc<Storage>,
    pub name: LogName,
    pub path: PathBuf,
    pub ledger: Mutex<Ledger>,
    /// The bases of segments that have left the log but not yet the disk, oldest first.
    pub expired: Mutex<VecDeque<Offset>>,
    /// Likewise, of those that compaction has merged into the segment before them.
    pub merged: Mutex<VecDeque<Offset>>,
    /// Whether something has happened since the last `maintain`.
    pub needs_care: AtomicBool,
    /// Held by cuts, and by jobs while they change names. No job syncs under it.
    gate: Mutex<()>,
    pub removing: Mutex<()>,
    pub merging: Mutex<()>,
    /// Shared by the flushes under way.
    syncing: RwLock<()>,
    has_failed_sync: AtomicBool,
    /// Rises under `gate` with each cut, which voids the snapshots planned before it.
    generation: AtomicU64,
    /// The path may now be another log's.
    is_gone: AtomicBool,
    /// The topic file, and the directory's own name, are durable.
    is_rooted: AtomicBool,
    entries_changed: AtomicU64,
    entries_synced: AtomicU64,
    /// The change that named the first segment.
    first_segment_change: AtomicU64,
    drafts: AtomicU64,
}

impl Directory {
    pub fn new(storage: &Arc<Storage>, data_dir: &Path, name: LogName) -> Arc<Self> {
        Arc::new(Self {
            storage: storage.clone(),
            path: data_dir.join(name.to_string()),
            name,
            ledger: Mutex::default(),
            expired: Mutex::default(),
            merged: Mutex::default(),
            needs_care: false.into(),
            gate: Mutex::default(),
            removing: Mutex::default(),
            merging: Mutex::default(),
            syncing: RwLock::default(),
            has_failed_sync: false.into(),
            generation: 0.into(),
            is_gone: false.into(),
            is_rooted: false.into(),
            entries_changed: 1.into(),
            entries_synced: 0.into(),
            first_segment_change: 1.into(),
            drafts: 0.into(),
        })
    }

    pub fn host(&self) -> &Host {
        &self.storage.host
    }

    pub fn files(&self) -> &dyn FileSystem {
        &*self.storage.host.files
    }

    pub fn data_dir(&self) -> &Path {
        self.path.parent().unwrap_or(&self.path)
    }

    pub fn path_of(&self, file: FileName) -> PathBuf {
        self.path.join(file.to_string())
    }

    pub fn topic_file(&self) -> FileName {
        FileName::Topic(self.name.partition.topic)
    }

    /// Makes the directory, without a sync.
    pub fn create(&self) -> io::Result<()> {
        let is_new = self.with_room(|| self.files().create_dir(&self.path)).at(&self.path)?;
        if !is_new && self.list()?.iter().any(|&file| file != self.topic_file()) {
            let why = "the directory still holds another log";
            return Err(io::Error::new(io::ErrorKind::AlreadyExists, why)).at(&self.path);
        }
        // Its name is all that counts, so its contents wait for the first sync.
        let path = self.path_of(self.topic_file());
        let made = self.with_room(|| self.files().open(&path, Open::OrCreate)).at(&path);
        // Nobody would own what a failure leaves, and it would block a later topic of this name.
        made.map(drop).inspect_err(|_| drop(self.files().remove_dir_all(&self.path)))
    }

    /// If it is empty. A full disk is no error: the name holds the id, and a node must work on one to
    /// free it.
    fn fill_topic_file(&self, file: &dyn File) -> io::Result<()> {
        if file.size()? > 0 {
            return Ok(());
        }
        let partition = self.name.partition;
        let payload = [&partition.topic.0.to_be_bytes()[..], &partition.index.to_be_bytes()];
        match file.write_all_at(&TOPIC_FORMAT.seal(&payload.concat()), 0) {
            Err(error) if is_full_disk(&error) => Ok(()),
            outcome => outcome,
        }
    }

    /// Whether the disk reads anything, by the topic file.
    pub fn is_readable(&self) -> bool {
        let Ok(Some(file)) = self.open(self.topic_file()) else { return false };
        self.fill_topic_file(&*file).and_then(|()| file.read_all()).is_ok()
    }

    /// Refuses a directory from a newer release. `is_durable` spares the first syncs.
    pub fn adopt(&self, is_durable: bool) -> io::Result<()> {
        let path = self.path_of(self.topic_file());
        let file = self.files().open(&path, Open::Existing).at(&path)?;
        let contents = file.read_all().at(&path)?;
        if contents.is_empty() {
            return Ok(());
        }
        match TOPIC_FORMAT.unseal(&contents).at(&path) {
            Ok(_) => {
                self.is_rooted.store(is_durable, SeqCst);
                self.entries_synced.store(is_durable.into(), SeqCst);
                Ok(())
            }
            Err(error) if is_damage(&error) => {
                warn!("Rewriting the topic file of {}: {error}", self.name);
                match file.set_size(0).and_then(|()| self.fill_topic_file(&*file)) {
                    Err(error) if is_full_disk(&error) => Ok(()),
                    outcome => outcome.at(&path),
                }
            }
            Err(error) => Err(error),
        }
    }

    /// Our own files, with those of each kind in order of offset.
    pub fn list(&self) -> io::Result<Vec<FileName>> {
        let entries = self.files().list(&self.path).at(&self.path)?;
        Ok(entries.iter().filter_map(|entry| FileName::parse(&entry.name)).collect())
    }

    /// `None` if the log has left this directory.
    pub fn open(&self, file: FileName) -> io::Result<Option<Arc<dyn File>>> {
        let path = self.path_of(file);
        let opened = self.files().open(&path, Open::Existing);
        if self.is_gone() { Ok(None) } else { opened.map(Some).at(&path) }
    }

    pub fn create_file(&self, file: FileName) -> io::Result<Arc<dyn File>> {
        let path = self.path_of(file);
        self.changing(|files| files.open(&path, Open::New)).at(&path)
    }

    /// Recovery cannot tell a first segment whose name a power cut took from one that retention took,
    /// and a replica that later leads would have the others delete it too. So that name is durable
    /// before there is a second. This is the one sync that a worker may meet, at a log's first roll,
    /// and unless the segment filled within seconds the file system has done the work already.
    pub fn create_segment(&self, base: Offset, is_first: bool) -> io::Result<Arc<dyn File>> {
        if !is_first && self.entries_synced.load(SeqCst) < self.first_segment_change.load(SeqCst) {
            self.sync_entries()?;
        }
        let file = self.create_file(FileName::Segment(base))?;
        if is_first {
            self.first_segment_change.store(self.entries_changed.load(SeqCst), SeqCst);
        }
        Ok(file)
    }

    pub fn create_draft(&self) -> io::Result<(FileName, Arc<dyn File>)> {
        let name = FileName::Draft(self.drafts.fetch_add(1, SeqCst));
        Ok((name, self.create_file(name)?))
    }

    /// Neither atomic nor synced, so only for what can be written again.
    pub fn overwrite(&self, file: FileName, contents: &[u8]) -> io::Result<()> {
        let path = self.path_of(file);
        let file = self.files().open(&path, Open::OrCreate).at(&path)?;
        file.write_all_at(contents, 0).and_then(|()| file.set_size(contents.len() as u64)).at(&path)
    }

    pub fn rename(&self, from: FileName, to: FileName) -> io::Result<()> {
        let to = self.path_of(to);
        self.changing(|files| files.rename(&self.path_of(from), &to)).at(&to)
    }

    /// A missing file is no error.
    pub fn remove(&self, file: FileName) -> io::Result<()> {
        let path = self.path_of(file);
        match self.changing(|files| files.remove_file(&path)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            outcome => outcome.at(&path),
        }
    }

    /// Runs `write` again if the disk is full and its ballast can make room.
    pub fn with_room<T>(&self, mut write: impl FnMut() -> io::Result<T>) -> io::Result<T> {
        match self.storage.ballast_of(self.data_dir()) {
            Some(ballast) => ballast.with_room(write),
            None => write(),
        }
    }

    fn changing<T>(&self, change: impl Fn(&dyn FileSystem) -> io::Result<T>) -> io::Result<T> {
        let outcome = self.with_room(|| change(self.files()));
        self.entries_changed.fetch_add(1, SeqCst);
        outcome
    }

    /// Makes the names in the directory durable, if any has changed.
    pub fn sync_entries(&self) -> io::Result<()> {
        let changed = self.entries_changed.load(SeqCst);
        if self.entries_synced.load(SeqCst) < changed {
            let outcome = self.files().sync_dir(&self.path);
            if !self.is_gone() {
                self.judge_sync(outcome.at(&self.path))?;
            }
            self.entries_synced.fetch_max(changed, SeqCst);
        }
        self.judge_sync(Ok(()))
    }

    /// Once a sync of this log has failed, no other succeeds: it would not write what that one lost.
    fn judge_sync(&self, outcome: io::Result<()>) -> io::Result<()> {
        let outcome = outcome.map_err(failed_sync);
        if outcome.as_ref().is_err_and(|error| Fault::of(error) == Fault::Failure) {
            self.has_failed_sync.store(true, SeqCst);
            note_failed_sync(self.files(), self.data_dir());
        } else if self.has_failed_sync.load(SeqCst) {
            return Err(io::Error::other("an earlier sync has failed")).at(&self.path);
        }
        outcome
    }

    /// Makes the segments durable, with all that a restart needs to find them.
    pub fn sync(&self, segments: &[Segment]) -> io::Result<()> {
        let syncing = self.syncing.read();
        segments.iter().try_for_each(|segment| self.judge_sync(segment.sync()))?;
        self.sync_names()?;
        drop(syncing);
        // Of two syncs of one file only one hears of an error, so wait for the others' verdicts.
        drop(self.syncing.write());
        self.judge_sync(Ok(()))
    }

    /// Also makes a restart begin at the right segment.
    fn sync_names(&self) -> io::Result<()> {
        self.remove_expired()?;
        self.sync_entries()?;
        if !self.is_rooted.load(SeqCst)
            && let Some(file) = self.open(self.topic_file())?
        {
            let path = self.path_of(self.topic_file());
            self.fill_topic_file(&*file).at(&path)?;
            self.judge_sync(file.sync().at(&path))?;
            self.judge_sync(self.files().sync_dir(self.data_dir()).at(self.data_dir()))?;
            self.is_rooted.store(true, SeqCst);
        }
        Ok(())
    }

    /// Keeps cuts out. `None` if the log has left this directory.
    pub fn enter(&self) -> Option<MutexGuard<'_, ()>> {
        Some(self.gate.lock()).filter(|_| !self.is_gone())
    }

    /// Keeps jobs out, and voids the snapshots that they have yet to publish.
    pub fn begin_cut(&self) -> MutexGuard<'_, ()> {
        let gate = self.gate.lock();
        self.generation.fetch_add(1, SeqCst);
        gate
    }

    pub fn generation(&self) -> u64 {
        self.generation.load(SeqCst)
    }

    pub fn is_gone(&self) -> bool {
        self.is_gone.load(SeqCst)
    }

    /// From now on no job touches the path.
    pub fn leave(&self) {
        let _gate = self.begin_cut();
        self.is_gone.store(true, SeqCst);
    }

    /// Takes all the files out of the log in one step, not yet durably. Returns where they went.
    pub fn set_aside(&self) -> io::Result<PathBuf> {
        self.leave();
        let name = names::set_aside(self.host().random.bytes(), names::DELETED);
        let aside = self.data_dir().join(name);
        self.with_room(|| self.files().rename(&self.path, &aside)).at(&self.path)?;
        Ok(aside)
    }
}
