//! The part of recovery that verifies what no snapshot vouches for, and cuts a torn tail.

use std::io;
use std::ops::Range;

use protocol::records::{BatchHeader, Marker};
use protocol::{LeaderEpoch, Offset};
use tracing::warn;

use super::recovery::{Opening, Sound};
use crate::aside::Aside;
use crate::encoding::{At, is_full_disk};
use crate::holes::{Hole, StandIn};
use crate::names::FileName;
use crate::segment::{Damage, Entry, Index, Known, Piece, Sectors, Summary, Walk};

const TRAILING_BYTES: usize = 4 << 10;

/// Damage that no sound batch has followed yet. If none does, the log is cut before it.
struct Doubt {
    place: usize,
    before: Summary,
    why: String,
    may_be_torn: bool,
    /// Where the first damaged batch ends, as far as can be told.
    first_end: usize,
    holes: Vec<Range<Offset>>,
}

impl Opening {
    /// Damage becomes a hole if it cannot be a torn write, and a sound batch follows it.
    pub(super) fn check_the_rest(&mut self) -> io::Result<()> {
        let now_ms = self.log.directory.host().clock.wall_ms();
        let (mut unfinished, mut doubt) = (self.sound.pop(), None);
        for place in self.sound.len()..self.bases.len() {
            let base = self.bases[place];
            if place + 1 == self.bases.len()
                && let Some(sound) = unfinished.take_if(|it| it.file_bytes == it.summary.size)
            {
                self.sound.push(sound); // The snapshot vouches for all that there is.
                break;
            }
            let sectors = self.sectors(base)?;
            let sound = unfinished.take().unwrap_or_else(|| Sound {
                summary: Summary::empty(base, now_ms),
                index: Some(Index::new(base)),
                synced_bytes: 0,
                indexed_bytes: 0,
                file_bytes: sectors.file_bytes,
            });
            // Whatever lies beyond the next segment's base was cut.
            let known = Known { end: self.bases.get(place + 1).copied(), ..Known::default() };
            let from = Entry::after(&sound.summary);
            let walk = Walk::new(sectors, from, self.log.epochs.last(), known);
            self.sound.push(sound);
            if !self.check_batches(walk, &mut doubt)? {
                break;
            }
        }
        doubt.map_or(Ok(()), |doubt| self.cut(doubt))
    }

    fn sectors(&self, base: Offset) -> io::Result<Sectors> {
        let path = self.log.directory.path_of(FileName::Segment(base));
        let (file, _) = self.open(base)?;
        // A sync may have failed without a trace: the disk refused the note of it too, or the
        // process was killed while it waited. What it left in memory would never be written.
        if !self.was_clean && !self.log.directory.may_trust_cache() {
            file.drop_cache().at(&path)?;
        }
        Sectors::new(&self.log.directory, file, path, None)
    }

    /// Adds to the last of the sound segments. False if the log cannot go on beyond it.
    fn check_batches(&mut self, mut walk: Walk, doubt: &mut Option<Doubt>) -> io::Result<bool> {
        let place = self.sound.len() - 1;
        while let Some(piece) = walk.advance()? {
            let damage = match piece {
                Piece::Damage(damage) => damage,
                Piece::Batch(header) => {
                    let holes = doubt.take().map(|doubt| doubt.holes);
                    if let Some(holes) = &holes {
                        self.accept_holes(holes, header.leader_epoch);
                    }
                    self.accept_batch(&header, walk.marker_of(&header)?, holes.is_some());
                    continue;
                }
            };
            let may_be_torn = !self.was_clean && walk.may_be_torn(&damage)?;
            let first_end = walk.claimed_end(&damage)?.unwrap_or(damage.bytes.start);
            let Damage { bytes, offsets, why } = damage;
            let Sound { summary, index, .. } = &mut self.sound[place];
            let (before, holes) = (*summary, Vec::new());
            let doubt =
                doubt.get_or_insert(Doubt { place, before, why, may_be_torn, first_end, holes });
            if may_be_torn || offsets.is_empty() {
                return Ok(false);
            }
            index.iter_mut().filter(|_| !bytes.is_empty()).for_each(|it| it.record(summary, 1));
            (summary.size, summary.end) = (bytes.end, offsets.end);
            doubt.holes.push(offsets);
        }
        Ok(true)
    }

    fn accept_holes(&mut self, holes: &[Range<Offset>], next_epoch: LeaderEpoch) {
        for offsets in holes.iter().cloned() {
            self.log.epochs.begin(next_epoch, offsets.start);
            self.suspects.push(offsets.start);
            self.found_holes.push(Hole { offsets, is_blind: true, is_raw: true });
        }
    }

    fn accept_batch(&mut self, header: &BatchHeader, marker: Option<Marker>, ends_hole: bool) {
        let Some(Sound { summary, index, .. }) = self.sound.last_mut() else { return };
        if StandIn::of(header) == Some(StandIn::Hole) {
            let offsets = header.base_offset..header.next_offset();
            self.found_holes.push(Hole { offsets, is_blind: true, is_raw: false });
        }
        // An entry at each end of a hole leads later walks the same way.
        let interval_bytes = if ends_hole { 1 } else { self.log.config.index_interval_bytes };
        index.iter_mut().for_each(|index| index.record(summary, interval_bytes));
        summary.record(header);
        self.log.epochs.record(header);
        self.log.producers.record(header, marker);
        self.log.revision += 1;
        self.recovery.checked_bytes += header.size as u64;
    }

    fn cut(&mut self, doubt: Doubt) -> io::Result<()> {
        let Summary { base, end, size, .. } = doubt.before;
        let (directory, name) = (self.log.directory.clone(), self.log.name().clone());
        let path = directory.path_of(FileName::Segment(base));
        warn!("Cutting {name} at offset {end}: {}: {}", path.display(), doubt.why);
        let later: Vec<Offset> = self.bases.drain(doubt.place + 1..).collect();
        match self.keep_aside(&doubt, &later) {
            // A node must start on a full disk, to free it.
            Err(error) if is_full_disk(&error) && doubt.may_be_torn => {
                warn!("Could not keep what is cut from {name}: {error}");
            }
            outcome => outcome?,
        }
        // Sound batches may lie beyond the fault, and must not line up with new ones.
        let (file, _) = self.open(base)?;
        file.set_size(size as u64).and_then(|()| file.sync()).at(&path)?;
        self.void.extend(later.into_iter().map(FileName::Segment));
        self.sound.truncate(doubt.place + 1);
        let sound = &mut self.sound[doubt.place];
        (sound.summary, sound.synced_bytes, sound.file_bytes) = (doubt.before, size, size);
        sound.index.iter_mut().for_each(|index| index.truncate(size));
        self.recovery.lost_data = true;
        Ok(())
    }

    /// Keeps what a cut takes, unless that is a mere piece of the last batch.
    fn keep_aside(&self, doubt: &Doubt, later: &[Offset]) -> io::Result<()> {
        let (directory, Summary { base, end, size, .. }) = (&self.log.directory, doubt.before);
        let mut sectors = self.sectors(base)?;
        let written_end = sectors.written_end(size)?;
        let mut used = Vec::new();
        for &base in later {
            used.extend((self.sectors(base)?.written_end(0)? > 0).then_some(base));
        }
        if doubt.may_be_torn && written_end <= doubt.first_end && used.is_empty() {
            return Ok(());
        }
        let why = if doubt.may_be_torn { directory.begin_torn_tail()? } else { Aside::Damaged };
        let mut paths = Vec::new();
        // These come first, since they need no room.
        for base in used.into_iter().rev() {
            paths.insert(0, directory.move_aside(base, why)?);
        }
        if written_end > size {
            // The last batch may end in zeros of its own.
            let bytes = size..(written_end + TRAILING_BYTES).min(sectors.limit);
            paths.insert(0, directory.copy_aside(&mut sectors, bytes, end, why)?);
        }
        directory.files().sync_dir(&directory.path).at(&directory.path)?;
        let paths: Vec<_> = paths.iter().map(|path| path.display().to_string()).collect();
        let (name, paths) = (&directory.name, paths.join(", "));
        warn!("{name}: the bytes that are cut from offset {end} on are kept aside in {paths}");
        Ok(())
    }
}
