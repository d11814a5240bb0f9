//! Opening a log: trusting what a snapshot vouches for, and checking all that came after it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use host::files::{File, Open};
use protocol::Offset;
use tracing::{info, warn};

use super::Log;
use crate::compaction::Progress;
use crate::directory::RecoveryPoint;
use crate::encoding::{At, damage, is_damage, is_full_disk};
use crate::holes::Hole;
use crate::names::FileName;
use crate::segment::{Entry, Index, Scan, Segment, Summary};
use crate::snapshot::Snapshot;
use crate::{LogConfig, LogName, Storage};

/// Less takes no time worth a line, and there may be 100,000 such logs.
const NOTABLE_BYTES: u64 = 1 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recovery {
    /// Something was cut or is missing, or a clean shutdown cannot be confirmed.
    pub lost_data: bool,
    /// The bytes of batches whose checksums were verified.
    pub checked_bytes: u64,
}

/// A segment as far as it is known to be sound.
pub(super) struct Sound {
    pub summary: Summary,
    pub index: Option<Index>,
    pub synced_bytes: usize,
    pub indexed_bytes: usize,
    pub file_bytes: usize,
}

pub(super) struct Opening {
    pub log: Log,
    pub was_clean: bool,
    /// The segments and the index files on disk.
    pub bases: Vec<Offset>,
    indexes: Vec<Offset>,
    pub sound: Vec<Sound>,
    /// Files that must be durably gone before the log grows again.
    pub void: Vec<FileName>,
    pub found_holes: Vec<Hole>,
    /// An offset in each segment that has damage to be taken out.
    pub suspects: Vec<Offset>,
    pub recovery: Recovery,
}

impl Log {
    /// Blocking. `dir` is the data directory. No view from an earlier `Log` of the same files may
    /// be alive.
    pub fn open(
        storage: &Arc<Storage>,
        dir: &Path,
        name: LogName,
        config: LogConfig,
        was_clean: bool,
    ) -> io::Result<(Self, Recovery)> {
        let log = Self { has_directory: true, ..Self::create(storage, dir, name, config) };
        log.directory.adopt(was_clean)?;
        let (mut bases, mut indexes, mut snapshots, mut void) = (vec![], vec![], vec![], vec![]);
        let mut has_progress = false;
        for file in log.directory.list()? {
            match file {
                FileName::Segment(base) => bases.push(base),
                FileName::Index(base) => indexes.push(base),
                FileName::Snapshot(end) => snapshots.push(end),
                FileName::Draft(_) => void.push(file),
                FileName::Progress => has_progress = true,
                FileName::Reach(end) => log.directory.ledger.lock().reaches.push(end),
                FileName::Topic(_) => {}
            }
        }
        let mut opening = Opening {
            log,
            was_clean,
            bases,
            indexes,
            sound: Vec::new(),
            void,
            found_holes: Vec::new(),
            suspects: Vec::new(),
            recovery: Recovery::default(),
        };
        let last_saved = snapshots.last().copied();
        opening.resume(snapshots)?;
        opening.check_the_rest()?;
        if has_progress {
            opening.read_progress()?;
        }
        opening.finish(last_saved)
    }
}

impl Opening {
    /// Starts from the newest snapshot that the files bear out.
    fn resume(&mut self, mut ends: Vec<Offset>) -> io::Result<()> {
        while let Some(&end) = ends.last() {
            // Retention may have outrun the snapshot, and that is no fault.
            if self.bases.first().is_some_and(|&first| first <= end) {
                match self.resume_at(end) {
                    Err(error) if is_damage(&error) => {
                        warn!(
                            "Recovering {} without its snapshot at {end}: {error}",
                            self.log.name()
                        );
                    }
                    Err(error) => return Err(error),
                    Ok(()) => break,
                }
            }
            self.void.push(FileName::Snapshot(end));
            ends.pop();
        }
        let newest = self.sound.last().map(|last| (last.summary.end, last.summary.size));
        let points = ends.into_iter().map(|offset| RecoveryPoint {
            offset,
            position: newest.filter(|it| it.0 == offset).map_or(0, |it| it.1),
        });
        self.log.directory.ledger.lock().snapshots = points.collect();
        Ok(())
    }

    fn resume_at(&mut self, end: Offset) -> io::Result<()> {
        let Snapshot { start, segments, epochs, producers, holes } =
            Snapshot::read(&self.log.directory, end)?;
        let expired = segments.partition_point(|summary| summary.base < self.bases[0]);
        let listed = &segments[expired..];
        let present = &self.bases[..self.bases.partition_point(|&base| base < end)];
        let is_listed = |base: &Offset| listed.binary_search_by_key(base, |it| it.base).is_ok();
        let has_last = listed.last().is_some_and(|last| self.bases.contains(&last.base));
        if !present.iter().all(is_listed) || !(has_last || listed.is_empty()) {
            return Err(damage(&self.log.directory.path, "other segments are here than it lists"));
        }
        // From the last, so that nothing is taken for a hole before the log's end is borne out.
        let (mut sound, mut suspects) = (Vec::new(), Vec::new());
        for summary in listed.iter().rev() {
            let (confirmed, is_whole) = self.confirm(*summary, summary.end == end)?;
            suspects.extend((!is_whole).then_some(summary.base));
            sound.push(confirmed);
        }
        for base in listed.iter().map(|summary| summary.base) {
            if let Err(place) = self.bases.binary_search(&base) {
                self.log.directory.create_file(FileName::Segment(base))?;
                self.bases.insert(place, base);
            }
        }
        sound.reverse();
        (self.sound, self.suspects, self.found_holes) = (sound, suspects, holes);
        if expired > 0 {
            self.log.revision += 1;
            if self.was_clean {
                warn!("The first {expired} segment(s) of {} are missing", self.log.name());
                self.recovery.lost_data = true;
            }
        }
        (self.log.start, self.log.epochs, self.log.producers) = (start, epochs, producers);
        Ok(())
    }

    /// Holds one segment against what a snapshot says of it, reading as little as it can. Also says
    /// whether it seems whole.
    fn confirm(&mut self, summary: Summary, is_last: bool) -> io::Result<(Sound, bool)> {
        let Summary { base, size, .. } = summary;
        let (synced_bytes, indexed_bytes) = (size, size);
        let mut sound = Sound { summary, index: None, synced_bytes, indexed_bytes, file_bytes: 0 };
        if self.bases.binary_search(&base).is_err() {
            return Ok((sound, false));
        }
        let (file, file_bytes) = self.open(base)?;
        let path = self.log.directory.path_of(FileName::Segment(base));
        sound.file_bytes = file_bytes;
        if file_bytes < size {
            // An empty segment may be the record of a cut that a crash interrupted.
            if is_last || (file_bytes == 0 && !self.was_clean) {
                return Err(damage(&path, format_args!("it has {file_bytes} of its {size} bytes")));
            }
            return Ok((sound, false));
        }
        let scan = |from| Scan::new(file.clone(), path.clone(), from, size);
        if size == 0 {
            sound.index = Some(Index::new(base));
        } else if is_last || self.indexes.binary_search(&base).is_err() {
            match Index::read(&self.log.directory, &summary) {
                Err(error) if is_damage(&error) => {
                    info!("Rebuilding an index of {}: {error}", self.log.name());
                    let interval_bytes = self.log.config.index_interval_bytes;
                    sound.index = scan(Entry::first(base)).index(&summary, interval_bytes).ok();
                    sound.indexed_bytes = 0;
                    self.recovery.checked_bytes += size as u64;
                    if sound.index.is_none() {
                        return Ok((sound, false));
                    }
                }
                index => sound.index = Some(index?),
            }
        }
        // A disk that lied about a sync most likely lost the very end.
        if let Some(index) = sound.index.as_ref().filter(|_| is_last && !self.was_clean) {
            let mut tail = scan(index.floor(|_| true));
            let mut verify = || {
                while tail.advance()?.is_some() {
                    self.recovery.checked_bytes += tail.batch()?.header.size as u64;
                }
                io::Result::Ok(())
            };
            return Ok((sound, verify().is_ok()));
        }
        Ok((sound, true))
    }

    pub(super) fn open(&self, base: Offset) -> io::Result<(Arc<dyn File>, usize)> {
        let path = self.log.directory.path_of(FileName::Segment(base));
        let file = self.log.directory.files().open(&path, Open::Existing).at(&path)?;
        let size = file.size().at(&path)?;
        Ok((file, size as usize))
    }

    fn read_progress(&mut self) -> io::Result<()> {
        let end = self.sound.last().map_or(Offset(0), |last| last.summary.end);
        match Progress::read(&self.log.directory) {
            Ok(progress) if progress.compacted_to <= end => {
                self.log.directory.ledger.lock().progress = progress;
            }
            Err(error) if !is_damage(&error) => return Err(error),
            _ => self.void.push(FileName::Progress),
        }
        Ok(())
    }

    fn finish(mut self, last_saved: Option<Offset>) -> io::Result<(Log, Recovery)> {
        let directory = self.log.directory.clone();
        let orphans = self.indexes.iter().filter(|base| self.bases.binary_search(base).is_err());
        self.void.extend(orphans.copied().map(FileName::Index));
        if !self.void.is_empty() {
            self.void.iter().try_for_each(|&file| directory.remove(file))?;
            directory.sync_entries()?;
        }
        let mut is_saved = self.log.revision == 0 && self.void.is_empty() && last_saved.is_some();
        for sound in std::mem::take(&mut self.sound) {
            let Sound { summary, index, synced_bytes, indexed_bytes, file_bytes } = sound;
            if file_bytes > summary.size {
                let path = directory.path_of(FileName::Segment(summary.base));
                self.open(summary.base)?.0.set_size(summary.size as u64).at(&path)?;
            }
            is_saved &= indexed_bytes == summary.size;
            self.log.segments.last().inspect(|previous| previous.file.seal());
            let segment = Segment::new(&directory, summary, index, synced_bytes, indexed_bytes);
            self.log.segments.push(segment);
        }

        let Self { mut log, mut recovery, bases, was_clean, found_holes, suspects, .. } = self;
        let (name, end) = (&directory.name, log.end());
        log.start = log.start.max(bases.first().copied().unwrap_or(end)).min(end);
        log.high_watermark = log.start;
        log.epochs.confine(log.start, end);
        log.jitter = directory.host().random.next_u64();
        log.promise();
        if !is_saved {
            log.note_change();
        }
        let revision = log.revision;
        found_holes.into_iter().for_each(|hole| _ = log.add_hole(hole));
        log.revision = revision;
        log.excise_all(suspects)?;
        if let Some(saved) = last_saved.filter(|&saved| saved > end) {
            warn!("{name} ends at offset {end}, and once reached {saved}");
            recovery.lost_data = true;
        } else if was_clean && !bases.is_empty() && last_saved != Some(end) {
            warn!("{name} may be incomplete: the snapshot from its last shutdown is missing");
            recovery.lost_data = true;
        } else if !is_saved && recovery.checked_bytes >= NOTABLE_BYTES {
            info!("Recovered {name} up to offset {end}, checking {} bytes", recovery.checked_bytes);
        }
        Ok((log, recovery))
    }
}

impl Log {
    fn excise_all(&mut self, mut offsets: Vec<Offset>) -> io::Result<()> {
        offsets.dedup_by_key(|offset| self.segments_ended_by(*offset));
        for offset in offsets {
            match self.excise(offset) {
                // A node must start on a full disk, to free it.
                Err(error) if is_full_disk(&error) => {
                    warn!("The damaged bytes of {} stay in place for now: {error}", self.name());
                    self.obstacle = Some(offset);
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }
}
