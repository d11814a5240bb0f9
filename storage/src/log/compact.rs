//! Deciding when a log is compacted, and putting a pass's segments in the place of the old ones.

use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use protocol::Offset;

use super::Log;
use crate::compaction::{LastBatches, Plan, Progress, Rest, Stage};
use crate::names::FileName;
use crate::segment::{Segment, Summary};
use crate::{Compaction, CompactionPolicy};

/// How far a log is compacted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Compacted {
    /// Below it, the disk has no record that a later one below it has replaced or deleted.
    pub to: Offset,
    /// Changes whenever that may have ceased to hold.
    pub stamp: i64,
}

impl Log {
    pub(super) fn progress(&self) -> Progress {
        self.directory.ledger.lock().progress
    }

    /// `None` once it is over.
    fn rest(&self) -> Option<Rest> {
        let rest = self.directory.ledger.lock().rest;
        (self.directory.host().clock.monotonic_ms() < rest.until_ms).then_some(rest)
    }

    fn is_whole(&self) -> bool {
        self.holes.is_empty() && self.raw_damage().is_none()
    }

    /// `None` while it is damaged, since a repair may bring back what a slower replica still has.
    pub fn compacted(&self) -> Option<Compacted> {
        let progress = &mut self.directory.ledger.lock().progress;
        let stamp =
            progress.stamp.get_or_insert_with(|| self.directory.host().random.next_u64() as i64);
        let first = self.segments.first().map_or(self.start, |first| first.summary.base);
        self.is_whole().then_some(Compacted { to: progress.compacted_to.max(first), stamp: *stamp })
    }

    /// The records for which this log's own passes have removed others all lie below it. Unlike
    /// [`Self::compacted`] it is never too low, even after a crash or a repair.
    pub fn compaction_reach(&self) -> Offset {
        self.directory.ledger.lock().reaches.last().copied().unwrap_or(Offset(0))
    }

    /// Has the log compacted up to `offset` as soon as it can be, however little of it is dirty.
    pub fn request_compaction(&mut self, offset: Offset) {
        let progress = &mut self.directory.ledger.lock().progress;
        if offset > progress.wanted {
            progress.wanted = offset;
            self.directory.needs_care.store(true, SeqCst);
        }
    }

    /// The end of tombstones that have passed their horizon, and wait for [`Self::clear_tombstones`].
    pub fn waiting_tombstones(&self) -> Option<Offset> {
        self.expired_tombstones().filter(|&end| end > self.progress().cleared_to)
    }

    fn expired_tombstones(&self) -> Option<Offset> {
        let due = self.progress().due?;
        (due.horizon_ms <= self.directory.host().clock.wall_ms()).then_some(due.end)
    }

    /// Lets passes remove the expired tombstones below `everywhere.to`: at one moment all replicas
    /// were compacted up to there, this one under `everywhere.stamp`.
    pub fn clear_tombstones(&mut self, everywhere: Compacted) {
        if self.compacted().is_some_and(|own| own.stamp == everywhere.stamp) {
            let progress = &mut self.directory.ledger.lock().progress;
            progress.cleared_to = progress.cleared_to.max(everywhere.to.min(progress.compacted_to));
        }
    }

    /// Rises whenever tombstones go. A reader that has seen it rise may have missed some.
    pub fn purges(&self) -> u64 {
        self.purges
    }

    /// Closes the active segment if its records must not wait for it to fill: for the maximum lag,
    /// or since another replica waits. After an error the log is as it was.
    pub fn roll_to_compact(&mut self, policy: &CompactionPolicy, stable: Offset) -> io::Result<()> {
        let (now_ms, wanted) = (self.directory.host().clock.wall_ms(), self.progress().wanted);
        let is_due = self.segments.last().is_some_and(|Segment { summary, .. }| {
            let is_wanted = summary.base < wanted && wanted <= stable && self.rest().is_none();
            summary.size > 0 && (is_wanted || is_overdue(summary, policy, now_ms))
        });
        if is_due { self.roll() } else { Ok(()) }
    }

    /// When, by the wall clock, compaction may have work that it does not have now, though nothing
    /// has happened that [`Self::has_chores`] tells of.
    pub fn compaction_due_ms(&self, policy: &CompactionPolicy, stable: Offset) -> Option<i64> {
        let (now_ms, progress) = (self.directory.host().clock.wall_ms(), self.progress());
        let is_waited_for = progress.compacted_to < progress.wanted;
        if is_waited_for || stable < self.end() || self.rest().is_some() || !self.is_whole() {
            return Some(i64::MIN);
        }
        let summaries = self.segments.iter().map(|segment| &segment.summary);
        let dirty = summaries.filter(|it| it.size > 0 && it.end > progress.compacted_to);
        let moments = dirty.flat_map(|summary| {
            let cleanable_ms = summary.max_timestamp.saturating_add(policy.min_lag_ms);
            let cleanable_ms =
                Some(cleanable_ms).filter(|&ms| policy.min_lag_ms > 0 && ms > now_ms);
            cleanable_ms
                .into_iter()
                .chain([waits_since_ms(summary).saturating_add(policy.max_lag_ms)])
        });
        moments.chain(progress.due.map(|due| due.horizon_ms)).min().filter(|&ms| ms < i64::MAX)
    }

    /// Plans a pass over the closed segments below `stable`, if one is due. That is the high
    /// watermark, or where an open transaction begins. The pass sorts in about `buffer_bytes`.
    pub fn plan_compaction(
        &self,
        policy: &CompactionPolicy,
        stable: Offset,
        buffer_bytes: usize,
    ) -> Option<Compaction> {
        let (now_ms, progress) = (self.directory.host().clock.wall_ms(), self.progress());
        let (_, closed) = self.segments.split_last().filter(|_| self.is_whole())?;
        let clean_count = closed.partition_point(|it| it.summary.end <= progress.compacted_to);
        let is_cleanable = |Segment { summary, .. }: &&Segment| {
            let age_ms = now_ms.saturating_sub(summary.max_timestamp);
            summary.end <= stable && (policy.min_lag_ms == 0 || age_ms >= policy.min_lag_ms)
        };
        let count = clean_count + closed[clean_count..].iter().take_while(is_cleanable).count();
        let (all, dirty) = (&closed[..count], &closed[clean_count..count]);

        let bytes = |part: &[Segment]| part.iter().map(|it| it.summary.size as f64).sum::<f64>();
        let end = all.last()?.summary.end;
        let is_dirty = bytes(dirty) > policy.min_dirty_ratio * bytes(all)
            || dirty.iter().any(|it| is_overdue(&it.summary, policy, now_ms));
        let is_for_tombstones = (progress.compacted_to < progress.wanted && progress.wanted <= end)
            || self.expired_tombstones().is_some_and(|end| end <= progress.cleared_to);
        let is_due = match self.rest() {
            Some(rest) => is_dirty && !rest.is_total,
            None => is_dirty || is_for_tombstones,
        };
        let plan = is_due.then(|| Plan {
            directory: self.directory.clone(),
            generation: self.directory.generation(),
            config: self.config.clone(),
            epochs: self.epochs.clone(),
            log_start: self.start,
            sources: all.iter().map(Into::into).collect(),
            flush: self.flush(),
            last_batches: LastBatches::of(self.producers.ids()),
            aborts: self
                .producers
                .transactions()
                .map(|it| it.aborts_below(end))
                .unwrap_or_default(),
            now_ms,
            horizon_ms: now_ms.saturating_add(policy.delete_retention_ms),
            cleared_to: progress.cleared_to,
            due: None,
            moved_bytes: 0,
        })?;
        Some(Compaction::new(plan, buffer_bytes))
    }

    /// Blocking, but only for a rename: the pass does the syncs, before and after. Views stay valid.
    /// After an error the log must be opened anew.
    pub fn install_compacted(&mut self, pass: &mut Compaction) -> io::Result<()> {
        let Stage::Ready(merge) = std::mem::replace(&mut pass.stage, Stage::Ended) else {
            return Ok(());
        };
        let (directory, summary) = (self.directory.clone(), merge.draft.summary);
        let first = &pass.plan.sources[merge.group.start].segment;
        let is_current = Arc::ptr_eq(&directory, &pass.plan.directory)
            && directory.generation() == pass.plan.generation
            && self.is_whole();
        let Some(place) = self.place_of(first).filter(|_| is_current) else { return Ok(()) };
        let places = place..place + merge.group.len();

        let gate = directory.begin_cut();
        pass.plan.generation = directory.generation();
        // A chore has written another meanwhile.
        if directory.ledger.lock().snapshots.iter().any(|point| point.offset > summary.base) {
            pass.stage = Stage::Ready(merge);
            return Ok(());
        }
        directory.remove(FileName::Index(summary.base))?;
        // Nothing else would tell the old index from the new after a power cut.
        if first.summary.fingerprint() == summary.fingerprint() {
            directory.sync_entries()?;
        }
        let old = &self.segments[places.clone()];
        let tidyings = old.iter().map(|segment| segment.file.mark_replaced()).collect();
        directory.rename(merge.draft.file.name, FileName::Segment(summary.base))?;
        directory.merged.lock().extend(old[1..].iter().map(|segment| segment.summary.base));
        drop(gate);

        let old_bytes: usize = old.iter().map(|segment| segment.summary.size).sum();
        let new = Segment::new(&directory, summary, Some(merge.draft.index), summary.size, 0);
        new.file.seal();
        self.segments.splice(places, [new]);
        self.producers.forget_aborted_below(summary.end);
        self.purges += u64::from(merge.removed_tombstones > 0);
        self.note_change();
        pass.removed_records += merge.removed_records;
        pass.removed_tombstones += merge.removed_tombstones;
        pass.saved_bytes += old_bytes as i64 - summary.size as i64;
        // It lists every segment and producer, which is too much to do for each group.
        let save = pass.groups.is_empty().then(|| self.plan_save()).flatten();
        pass.stage = Stage::Installed(tidyings, save);
        Ok(())
    }
}

/// Whether the segment's first batch has waited for compaction for as long as it may.
fn is_overdue(summary: &Summary, policy: &CompactionPolicy, now_ms: i64) -> bool {
    now_ms.saturating_sub(waits_since_ms(summary)) > policy.max_lag_ms
}

fn waits_since_ms(summary: &Summary) -> i64 {
    if summary.first_timestamp >= 0 { summary.first_timestamp } else { summary.created_ms }
}
