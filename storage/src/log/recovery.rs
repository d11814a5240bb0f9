//! Opening a log: trusting what a snapshot vouches for, and checking all that came after it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use host::files::{File, Open};
use protocol::Offset;
use tracing::{info, warn};

use super::Log;
use crate::directory::RecoveryPoint;
use crate::encoding::{At, damage, is_damage};
use crate::names::FileName;
use crate::segment::{Entry, Index, Scan, Segment, Summary};
use crate::snapshot::Snapshot;
use crate::{LogConfig, LogName, Storage};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Recovery {
    /// Something was cut or is missing, or a clean shutdown cannot be confirmed.
    pub lost_data: bool,
    /// The bytes of batches whose checksums were verified.
    pub checked_bytes: u64,
}

/// A segment as far as it is known to be sound.
struct Sound {
    summary: Summary,
    index: Option<Index>,
    synced_bytes: usize,
    indexed_bytes: usize,
    file_bytes: usize,
}

struct Opening {
    log: Log,
    was_clean: bool,
    /// The segments and the index files on disk.
    bases: Vec<Offset>,
    indexes: Vec<Offset>,
    sound: Vec<Sound>,
    /// Files that must be durably gone before the log grows again.
    void: Vec<FileName>,
    recovery: Recovery,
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
        for file in log.directory.list()? {
            match file {
                FileName::Segment(base) => bases.push(base),
                FileName::Index(base) => indexes.push(base),
                FileName::Snapshot(end) => snapshots.push(end),
                FileName::Draft(_) => void.push(file),
                FileName::Topic(_) => {}
            }
        }
        let (sound, recovery) = (Vec::new(), Recovery::default());
        let mut opening = Opening { log, was_clean, bases, indexes, sound, void, recovery };
        let last_saved = snapshots.last().copied();
        opening.resume(snapshots)?;
        opening.check_the_rest()?;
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
        let Snapshot { start, segments, epochs, producers } =
            Snapshot::read(&self.log.directory, end)?;
        let expired = segments.partition_point(|summary| summary.base < self.bases[0]);
        let listed = &segments[expired..];
        let (present, later) = self.bases.split_at(listed.len().min(self.bases.len()));
        if !listed.iter().map(|summary| &summary.base).eq(present)
            || later.first().is_some_and(|&next| next < end)
        {
            return Err(damage(&self.log.directory.path, "other segments are here than it lists"));
        }
        let sound = listed.iter().map(|summary| self.confirm(*summary, summary.end == end));
        self.sound = sound.collect::<io::Result<_>>()?;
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

    /// Holds one segment against what a snapshot says of it, reading as little as it can.
    fn confirm(&mut self, summary: Summary, is_last: bool) -> io::Result<Sound> {
        let Summary { base, size, .. } = summary;
        let (file, file_bytes) = self.open(base)?;
        let path = self.log.directory.path_of(FileName::Segment(base));
        if file_bytes < size {
            return Err(damage(&path, format_args!("it has {file_bytes} of its {size} bytes")));
        }
        let scan = |from| Scan::new(file.clone(), path.clone(), from, size);
        let mut sound =
            Sound { summary, index: None, synced_bytes: size, indexed_bytes: size, file_bytes };
        if size == 0 {
            sound.index = Some(Index::new(base));
        } else if is_last || self.indexes.binary_search(&base).is_err() {
            match Index::read(&self.log.directory, &summary) {
                Err(error) if is_damage(&error) => {
                    info!("Rebuilding an index of {}: {error}", self.log.name());
                    let interval_bytes = self.log.config.index_interval_bytes;
                    sound.index = Some(scan(Entry::first(base)).index(&summary, interval_bytes)?);
                    sound.indexed_bytes = 0;
                    self.recovery.checked_bytes += size as u64;
                }
                index => sound.index = Some(index?),
            }
        }
        // A disk that lied about a sync most likely lost the very end.
        if let Some(index) = sound.index.as_ref().filter(|_| is_last && !self.was_clean) {
            let mut tail = scan(index.floor(|_| true));
            while tail.advance()?.is_some() {
                self.recovery.checked_bytes += tail.batch()?.header.size as u64;
            }
        }
        Ok(sound)
    }

    fn open(&self, base: Offset) -> io::Result<(Arc<dyn File>, usize)> {
        let path = self.log.directory.path_of(FileName::Segment(base));
        let file = self.log.directory.files().open(&path, Open::Existing).at(&path)?;
        let size = file.size().at(&path)?;
        Ok((file, size as usize))
    }

    /// Verifies the batches beyond the snapshot, up to the first fault or hole.
    fn check_the_rest(&mut self) -> io::Result<()> {
        let now_ms = self.log.directory.host().clock.wall_ms();
        let mut unfinished = self.sound.pop();
        for place in self.sound.len()..self.bases.len() {
            let (base, next) = (self.bases[place], self.bases.get(place + 1).copied());
            let (file, file_bytes) = self.open(base)?;
            let mut sound = unfinished.take().unwrap_or_else(|| Sound {
                summary: Summary::empty(base, now_ms),
                index: Some(Index::new(base)),
                synced_bytes: 0,
                indexed_bytes: 0,
                file_bytes,
            });
            let path = self.log.directory.path_of(FileName::Segment(base));
            let mut scan =
                Scan::new(file.clone(), path.clone(), Entry::after(&sound.summary), file_bytes);
            let fault = match self.check_batches(&mut scan, &mut sound, next) {
                Ok(()) => None,
                Err(error) if !is_damage(&error) => return Err(error),
                Err(error) => (!scan.rest_is_zeros()?).then_some(error),
            };
            let (end, size) = (sound.summary.end, sound.summary.size);
            let hole = next.filter(|&next| next != end).map(|next| {
                damage(
                    &path,
                    format_args!("it ends at {end}, and the next segment starts at {next}"),
                )
            });
            let Some(why) = fault.or(hole) else {
                self.sound.push(sound);
                continue;
            };
            warn!("Cutting {} at offset {end}: {why}", self.log.name());
            // Sound batches may lie beyond the fault, and must not line up with new ones.
            file.set_size(size as u64).and_then(|()| file.sync()).at(&path)?;
            self.sound.push(Sound { synced_bytes: size, file_bytes: size, ..sound });
            self.void.extend(self.bases.drain(place + 1..).map(FileName::Segment));
            self.recovery.lost_data = true;
            break;
        }
        Ok(())
    }

    /// Stops at `next`, the following segment's base, since anything beyond that was cut.
    fn check_batches(
        &mut self,
        scan: &mut Scan,
        sound: &mut Sound,
        next: Option<Offset>,
    ) -> io::Result<()> {
        while next != Some(sound.summary.end)
            && let Some(header) = scan.advance()?
        {
            scan.batch()?;
            self.log.check_epoch(&header).map_err(|why| scan.damage(why))?;
            if next.is_some_and(|next| header.next_offset() > next) {
                return Err(scan.damage("the batch reaches into the next segment"));
            }
            if let Some(index) = &mut sound.index {
                index.record(&sound.summary, self.log.config.index_interval_bytes);
            }
            sound.summary.record(&header);
            self.log.epochs.record(&header);
            self.log.producers.record(&header);
            self.log.revision += 1;
            self.recovery.checked_bytes += header.size as u64;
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

        let Self { mut log, mut recovery, bases, was_clean, .. } = self;
        let (name, end) = (&directory.name, log.end());
        log.start = log.start.max(bases.first().copied().unwrap_or(end)).min(end);
        log.high_watermark = log.start;
        log.epochs.confine(log.start, end);
        log.jitter = directory.host().random.next_u64();
        log.promise();
        if !is_saved {
            log.note_change();
        }
        if let Some(saved) = last_saved.filter(|&saved| saved > end) {
            warn!("{name} ends at offset {end}, and once reached {saved}");
            recovery.lost_data = true;
        } else if was_clean && !bases.is_empty() && last_saved != Some(end) {
            warn!("{name} may be incomplete: the snapshot from its last shutdown is missing");
            recovery.lost_data = true;
        } else if !is_saved && recovery.checked_bytes > 0 {
            info!("Recovered {name} up to offset {end}, checking {} bytes", recovery.checked_bytes);
        }
        Ok((log, recovery))
    }
}
