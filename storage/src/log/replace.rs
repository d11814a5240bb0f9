//! Putting a rewritten segment in the place of the old one.

use std::io;

use protocol::Offset;

use super::Log;
use crate::draft::Draft;
use crate::holes::Hole;
use crate::names::FileName;
use crate::rewrite::{Patch, Rewrite, Rewritten};
use crate::segment::Segment;

impl Log {
    /// Plans to write the segment at `offset` anew, with the patches that belong in it. `None` if
    /// there is no such segment. After an error the log is as it was.
    pub fn rewrite(&mut self, offset: Offset, patches: &[Patch]) -> io::Result<Option<Rewrite>> {
        let place = self.segments_ended_by(offset);
        let Some(segment) = self.segments.get(place).cloned() else { return Ok(None) };
        if place + 1 == self.segments.len() {
            if segment.summary.offsets().is_empty() {
                return Ok(None);
            }
            self.roll()?;
        }
        let still_fits = |patch: &&Patch| self.epoch_at(patch.offsets.end + -1) == patch.epoch;
        let mut patches: Vec<Patch> = patches.iter().filter(still_fits).cloned().collect();
        patches.sort_by_key(|patch| patch.offsets.start);
        Ok(Some(Rewrite {
            directory: self.directory.clone(),
            segment,
            epochs: self.epochs.clone(),
            start: self.start,
            holes: self.holes.clone(),
            patches,
            index_interval_bytes: self.config.index_interval_bytes,
            flush: self.flush(),
        }))
    }

    /// Blocking. False if the rewrite came to nothing: the segment has changed meanwhile, or has
    /// more damage, which is now among the holes. Views stay valid. After an error the log must be
    /// opened anew.
    pub fn install(&mut self, rewritten: Rewritten) -> io::Result<bool> {
        let Rewritten { segment: old, findings, draft, brings_transactions } = rewritten;
        self.note_findings(&old, &findings);
        let (Some(place), Some(draft)) = (self.place_of(&old), draft) else { return Ok(false) };
        // No snapshot will vouch for the log for a moment, and a power cut must find nothing to tear.
        self.flush().run()?;
        self.directory.remove_merged()?;

        let (directory, base) = (self.directory.clone(), old.summary.base);
        // The log has never seen those batches, or has compacted them and forgotten their outcome.
        let compacted_to = self.compaction_reach().max(self.progress().compacted_to);
        let must_replay = draft.unseen.iter().any(|it| it.is_transactional())
            || (brings_transactions && base < compacted_to);
        let gate = directory.begin_cut();
        directory.remove_snapshots_beyond(base)?;
        directory.forget_progress_beyond(base)?;
        directory.remove(FileName::Index(base))?;
        // This also makes the names of the bytes that were kept aside durable.
        directory.sync_entries()?;
        self.tidyings.push(old.file.mark_replaced());
        directory.rename(draft.file.name, FileName::Segment(base))?;
        directory.sync_entries()?;
        drop(gate);

        let (summary, index) = (draft.summary, Some(draft.index.clone()));
        self.segments[place] = Segment::new(&directory, summary, index, summary.size, 0);
        self.segments[place].file.seal();
        self.learn_from(&draft);
        if must_replay {
            let replayed = self.replay_producers()?;
            self.producers.adopt_transactions(replayed);
        }
        self.note_change();
        self.plan_save().map_or(Ok(()), |save| save.run(&directory))?;
        Ok(true)
    }

    fn learn_from(&mut self, draft: &Draft) {
        let offsets = draft.summary.offsets();
        let old: Vec<Hole> = self.holes.extract_if(.., |hole| hole.meets(&offsets)).collect();
        for offsets in draft.holes.iter().cloned() {
            let met = &old[Hole::meeting(&old, &offsets)];
            let is_blind = met.is_empty() || met.iter().any(|hole| hole.is_blind);
            self.add_hole(Hole { offsets, is_blind, is_raw: false });
        }
        self.obstacle.take_if(|offset| offsets.contains(offset));
        self.epochs.splice(offsets, &draft.epochs);
        self.epochs.confine(self.start, self.end());
        for header in &draft.unseen {
            self.producers.record_late(header);
        }
    }
}
