//! Taking records out of a log for good: its tail, all of it, or the log itself.

use std::io;
use std::path::PathBuf;

use protocol::Offset;
use protocol::records::BatchHeader;
use tracing::warn;

use super::Log;
use crate::encoding::{At, damage, is_damage};
use crate::holes::StandIn;
use crate::names::FileName;
use crate::producers::Producers;
use crate::scrub::Finding;
use crate::segment::{Entry, Index, Piece, Segment, Summary};
use crate::snapshot::Snapshot;

/// What a cut leaves of a segment.
struct Kept {
    summary: Summary,
    /// Of the whole segment.
    index: Index,
    /// The first batch that goes, if it may begin below the cut.
    next: Option<BatchHeader>,
}

impl Log {
    /// Blocking. Durably removes every batch with a record at or above `to`, so the log may end
    /// below `to`. Views stay valid. After an error the log must be opened anew.
    pub fn truncate(&mut self, to: Offset) -> io::Result<()> {
        if to >= self.end() {
            return Ok(());
        }
        if to <= self.start {
            return self.reset(to);
        }
        self.directory.remove_merged()?;
        let place = self.segments_ended_by(to);
        let Kept { summary: kept, index, next } = match self.keep_below(place, to) {
            Err(error) if is_damage(&error) => {
                self.excise(to)?;
                self.keep_below(place, to)?
            }
            kept => kept?,
        };
        let end = kept.end;
        // A stand-in spans batches, of which those below `to` must keep their offsets.
        let split =
            next.and_then(|it| Some((StandIn::of(&it)?, it.base_offset..to, it.leader_epoch)));
        let split = split.filter(|(_, offsets, _)| !offsets.is_empty());
        if end <= self.start && split.is_none() {
            return self.reset(end);
        }

        let directory = self.directory.clone();
        let gate = directory.begin_cut();
        let dropped = self.segments.split_off(place + usize::from(kept.size > 0));
        // Freeing their pages is slow, so the next chore does it.
        self.tidyings.extend(dropped.iter().map(|segment| segment.file.mark_removed()));
        let recorded = self.record_cut(end, &dropped);
        if kept.size > 0 {
            self.segments[place].cut(kept, index);
        }
        self.push_empty_segment(end);
        self.promise();
        drop(gate);
        recorded?;

        self.epochs.confine(self.start, end);
        let kept_end = if split.is_some() { to } else { end };
        self.holes.retain(|hole| hole.offsets.start < kept_end);
        self.holes.iter_mut().for_each(|hole| hole.offsets.end = hole.offsets.end.min(kept_end));
        if let Some((kind, offsets, epoch)) = split {
            self.append_stand_in(kind, offsets, epoch)?;
            self.epochs.confine(self.start, to);
            self.flush().run()?;
        }
        self.high_watermark = self.high_watermark.min(kept_end);
        if !self.producers.undo(kept_end) {
            let replayed = self.replay_producers()?;
            self.producers.repair(kept_end, replayed);
        }
        Ok(())
    }

    /// An empty segment at `end` is the record of the cut: recovery takes nothing at or above its
    /// name from the segment before it. The usual cut therefore costs one sync, of the directory.
    fn record_cut(&self, end: Offset, dropped: &[Segment]) -> io::Result<()> {
        let directory = &self.directory;
        directory.remove_snapshots_beyond(end)?;
        directory.forget_progress_beyond(end)?;

        let bases = || dropped.iter().map(|segment| segment.summary.base);
        if bases().any(|base| base == end) {
            // The name may record an earlier cut, so it must never be missing.
            let (draft, _) = directory.create_draft()?;
            directory.rename(draft, FileName::Segment(end))?;
        } else {
            directory.create_segment(end, false)?;
        }
        bases().try_for_each(|base| directory.remove(FileName::Index(base)))?;
        directory.sync_entries()?;

        // Later segments now lie behind a hole, but new records could close it.
        let mut later = bases().filter(|&base| base > end).rev();
        later.try_for_each(|base| directory.remove(FileName::Segment(base)))?;
        directory.sync_entries()
    }

    /// The producers at the log's end, from the newest usable snapshot and the batches after it.
    pub(super) fn replay_producers(&mut self) -> io::Result<Producers> {
        let (mut producers, mut from) = (Producers::default(), self.segments[0].summary.base);
        let points = self.directory.ledger.lock().snapshots.clone();
        for point in points.iter().rev().take_while(|point| point.offset >= from) {
            match Snapshot::read(&self.directory, point.offset) {
                Err(error) if is_damage(&error) => warn!("Passing over a snapshot: {error}"),
                snapshot => {
                    (producers, from) = (snapshot?.producers, point.offset);
                    break;
                }
            }
        }
        for place in self.segments_ended_by(from)..self.segments.len() {
            let segment = self.segments[place].clone();
            let walk = segment.walk(from, self.epochs.clone())?;
            let (mut walk, mut findings) = (walk.ok_or_else(|| vanished(&segment))?, Vec::new());
            while let Some(piece) = walk.advance()? {
                let lost_to = match &piece {
                    Piece::Batch(it) => {
                        (StandIn::of(it) == Some(StandIn::Hole)).then(|| it.next_offset())
                    }
                    Piece::Damage(it) => Some(it.offsets.end),
                };
                // No repair will come for it.
                if let Some(end) = lost_to.filter(|&end| from < end && end <= self.start) {
                    producers.end_transactions_below(end);
                }
                match piece {
                    Piece::Batch(header) if header.base_offset >= from => {
                        producers.record(&header, walk.marker_of(&header)?);
                    }
                    Piece::Batch(_) => {}
                    Piece::Damage(it) => {
                        findings.push(Finding { offsets: it.offsets, why: Some(it.why) });
                    }
                }
            }
            self.note_findings(&segment, &findings);
        }
        self.holes.iter_mut().for_each(|hole| hole.is_blind |= hole.offsets.end > from);
        producers.commit(self.high_watermark);
        producers.forget_aborted_below(self.start);
        Ok(producers)
    }

    /// Blocking. Durably drops every record, producer and epoch, and goes on, empty, at `start`.
    pub fn reset(&mut self, start: Offset) -> io::Result<()> {
        if start < Offset(0) {
            let why = format!("a log cannot start at offset {start}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why)).at(&self.directory.path);
        }
        let aside = self.set_aside()?;
        let old = self.directory.clone();
        *self = Self::create(&old.storage, old.data_dir(), old.name.clone(), self.config.clone());
        (self.start, self.high_watermark) = (start, start);
        if start > Offset(0) {
            self.roll()?;
            self.flush().run()?;
        }
        self.remove(aside)
    }

    /// Blocking. A crash leaves the log whole or gone, and views stay valid.
    pub fn delete(self) -> io::Result<()> {
        self.remove(self.set_aside()?)
    }

    fn set_aside(&self) -> io::Result<Option<PathBuf>> {
        self.release_segments();
        self.has_directory.then(|| self.directory.set_aside()).transpose()
    }

    fn remove(&self, aside: Option<PathBuf>) -> io::Result<()> {
        let Some(aside) = aside else { return Ok(()) };
        let (files, data_dir) = (self.directory.files(), self.directory.data_dir());
        files.sync_dir(data_dir).at(data_dir)?;
        files.remove_dir_all(&aside).at(&aside)
    }

    /// Leaves out the segment's batches that reach `to`.
    fn keep_below(&self, place: usize, to: Offset) -> io::Result<Kept> {
        let segment = &self.segments[place];
        let index = segment.file.with_index(Index::clone)?.ok_or_else(|| vanished(segment))?;
        // One entry further back, so that the walk passes the last batch that stays.
        let nearest = index.floor(|entry| entry.offset <= to);
        let is_early = |entry: &Entry| entry.position < nearest.position;
        let Entry { offset: end, position: size, max_timestamp } = index.floor(is_early);
        let mut summary = Summary { end, size, max_timestamp, ..segment.summary };
        let walk = segment.walk_by(Some(&index), is_early, self.epochs.clone())?;
        let (mut walk, mut next) = (walk.ok_or_else(|| vanished(segment))?, None);
        while summary.end < to && next.is_none() {
            match walk.advance()? {
                Some(Piece::Batch(header)) if header.next_offset() <= to => summary.record(&header),
                Some(Piece::Batch(header)) => next = Some(header),
                Some(Piece::Damage(it)) => return Err(damage(&segment.file.path(), it.why)),
                None => break,
            }
        }
        Ok(Kept { summary, index, next })
    }
}

fn vanished(segment: &Segment) -> io::Error {
    damage(&segment.file.path(), "an earlier failure took the segment out of its log")
}
