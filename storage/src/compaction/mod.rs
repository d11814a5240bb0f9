//! A pass of compaction: of each key's records in a log's first segments, only the last stays.
//!
//! It sorts the hashes of all keys to find the records that go, and sorts those by offset. Then it
//! writes anew the segments that change. So it reads the log at most twice, however many keys there
//! are, and it does not rely on what earlier passes did.
//!
//! Invariants:
//! - A record goes only once the one that replaces it is durable.
//! - Segments are replaced oldest first, each durably before the next. So a tombstone never goes
//!   before the records that it deletes.
//! - Aborted records go, and committed ones lose their transactional flag. So a marker is needed
//!   only by a replica that is not yet compacted past it, and goes as a tombstone does.
//! - Offsets stay contiguous, and every leader epoch begins where it did.

mod merge;
mod progress;
mod reader;
mod recent;
mod sorter;
mod survey;

use std::collections::VecDeque;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;

use host::files::File;
use protocol::Offset;
use protocol::records::BatchHeader;
use tracing::info;

pub use merge::Merge;
use progress::Due;
pub use progress::Progress;
use sorter::Sorter;
pub use survey::LastBatches;
use survey::Survey;

use crate::chore::Save;
use crate::directory::Directory;
use crate::encoding::is_full_disk;
use crate::epochs::Epochs;
use crate::holes::StandIn;
use crate::names::FileName;
use crate::segment::{Segment, Tidying};
use crate::transactions::Aborts;
use crate::{Flush, LogConfig};

/// About what a step reads and writes, so that a pass can be paced and stopped.
const STEP_BYTES: u64 = 1 << 20;
/// A log rests for so many times as long as its last pass has worked.
const REST_FACTOR: u64 = 10;

/// A topic's settings, as far as they concern compaction.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CompactionPolicy {
    pub min_dirty_ratio: f64,
    pub min_lag_ms: i64,
    pub max_lag_ms: i64,
    pub delete_retention_ms: i64,
}

/// Keeps a log from being read and sorted again and again, for next to nothing.
#[derive(Clone, Copy, Default)]
pub struct Rest {
    /// On the monotonic clock.
    pub until_ms: u64,
    /// The pass did not finish, so what called for it still does, and must wait too.
    pub is_total: bool,
}

/// Whether a pass has taken records out of the batch, or left it in the place of others.
pub fn is_thinned(header: &BatchHeader) -> bool {
    StandIn::of(header)
        .map_or(header.record_count <= header.last_offset_delta, |it| it == StandIn::Compacted)
}

fn has_transaction_data(header: &BatchHeader) -> bool {
    header.is_transactional() && !header.is_control() && header.record_count > 0
}

/// What a [`Compaction`] needs next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Step,
    /// [`crate::Log::install_compacted`], and then another step.
    Install,
    /// It has finished, or has given way to a cut, a repair, retention or the log's end.
    Nothing,
}

/// It runs beside the log, which goes on serving. A log may have one at a time. It can be dropped
/// between any two steps, which is blocking.
#[must_use]
pub struct Compaction {
    pub(crate) plan: Plan,
    pub(crate) stage: Stage,
    /// The marks of the records that go.
    doomed: Sorter<1>,
    /// Those that are not yet begun.
    pub(crate) groups: VecDeque<Range<usize>>,
    /// Keeps the slow part of a rename, the freeing of the old file's blocks, for a step.
    kept_open: Option<Arc<dyn File>>,
    started_ms: u64,
    /// Within its steps, and so without the waits for a throttle.
    worked_ms: u64,
    has_finished: bool,
    /// It has removed snapshots, and has written none since.
    owes_snapshot: bool,
    pub(crate) removed_records: u64,
    pub(crate) removed_tombstones: u64,
    pub(crate) saved_bytes: i64,
}

pub enum Stage {
    Reading(Survey),
    SortingKeys(Survey),
    Judging(Survey),
    SortingDoomed,
    Copying(Merge),
    /// The draft is durable.
    Ready(Merge),
    /// The log serves from the draft, and its directory has yet to catch up.
    Installed(Vec<Tidying>, Option<Save>),
    Ended,
}

/// What a pass knows of its log.
pub struct Plan {
    pub directory: Arc<Directory>,
    /// The directory's. A cut, a repair or a close changes it, and so ends the pass.
    pub generation: u64,
    pub config: LogConfig,
    pub epochs: Epochs,
    pub log_start: Offset,
    /// The log's first segments. There is at least one.
    pub sources: Vec<Source>,
    pub flush: Flush,
    pub last_batches: LastBatches,
    pub aborts: Aborts,
    pub now_ms: i64,
    /// For the tombstones that have none.
    pub horizon_ms: i64,
    pub cleared_to: Offset,
    pub due: Option<Due>,
    /// Read from segments and written to them.
    pub moved_bytes: u64,
}

pub struct Source {
    pub segment: Segment,
    records: u64,
    doomed_records: u64,
    /// Or an undated marker.
    has_undated_tombstone: bool,
    has_committed_batch: bool,
    /// Of empty batches that could join their neighbours.
    spare_bytes: usize,
}

impl From<&Segment> for Source {
    fn from(segment: &Segment) -> Self {
        Self {
            segment: segment.clone(),
            records: 0,
            doomed_records: 0,
            has_undated_tombstone: false,
            has_committed_batch: false,
            spare_bytes: 0,
        }
    }
}

/// Ends a pass whose segments have left the log. It is no fault.
fn overtaken() -> io::Error {
    io::Error::new(io::ErrorKind::Interrupted, "the log has changed")
}

impl Compaction {
    pub(crate) fn new(plan: Plan, buffer_bytes: usize) -> Self {
        Self {
            // A key's entry is three times as large as a mark.
            stage: Stage::Reading(Survey::new(&plan, buffer_bytes / 4 * 3)),
            doomed: Sorter::new(&plan.directory, buffer_bytes / 4),
            groups: VecDeque::new(),
            kept_open: None,
            started_ms: plan.monotonic_ms(),
            worked_ms: 0,
            has_finished: false,
            owes_snapshot: false,
            removed_records: 0,
            removed_tombstones: 0,
            saved_bytes: 0,
            plan,
        }
    }

    /// What it has read and written so far.
    pub fn moved_bytes(&self) -> u64 {
        self.plan.moved_bytes + self.doomed.moved_bytes
    }

    /// Blocking. An error ends the pass. Only after a [`host::Fault::Failure`] can the log's files
    /// not be trusted. If a segment was damaged, [`crate::Log::scrub_suspect`] then finds it.
    pub fn step(&mut self) -> io::Result<Next> {
        let stage = std::mem::replace(&mut self.stage, Stage::Ended);
        let began_ms = self.plan.monotonic_ms();
        let advanced = self.advance(stage);
        self.worked_ms += self.plan.monotonic_ms() - began_ms;
        self.stage = match advanced {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Stage::Ended,
            stage => stage?,
        };
        Ok(match self.stage {
            Stage::Ready(_) => Next::Install,
            Stage::Ended => Next::Nothing,
            _ => Next::Step,
        })
    }

    fn advance(&mut self, mut stage: Stage) -> io::Result<Stage> {
        let (plan, doomed) = (&mut self.plan, &mut self.doomed);
        if plan.directory.generation() != plan.generation {
            return Err(overtaken());
        }
        let is_done = match &mut stage {
            Stage::Reading(survey) => survey.read(plan, doomed)?,
            Stage::SortingKeys(survey) => survey.keys.prepare()?,
            Stage::Judging(survey) => survey.judge(&mut plan.sources, doomed)?,
            Stage::SortingDoomed => doomed.prepare()?,
            Stage::Copying(merge) => merge.copy(plan, doomed)?,
            Stage::Ready(_) | Stage::Installed(..) | Stage::Ended => true,
        };
        if let Stage::Reading(survey) | Stage::SortingKeys(survey) | Stage::Judging(survey) =
            &mut stage
        {
            plan.moved_bytes += std::mem::take(&mut survey.keys.moved_bytes);
        }
        match stage {
            _ if !is_done => Ok(stage),
            Stage::Reading(survey) => Ok(Stage::SortingKeys(survey)),
            Stage::SortingKeys(survey) => Ok(Stage::Judging(survey)),
            Stage::Judging(_) => Ok(Stage::SortingDoomed),
            Stage::SortingDoomed => {
                self.groups = merge::groups(plan);
                self.next_group()
            }
            Stage::Copying(mut merge) => {
                merge.rest.take().into_iter().for_each(|rest| self.groups.push_front(rest));
                merge.draft.sync()?;
                self.make_way(merge)
            }
            Stage::Ready(merge) => self.make_way(merge),
            Stage::Installed(tidyings, save) => {
                self.kept_open = None;
                tidyings.into_iter().try_for_each(Tidying::run)?;
                plan.directory.remove_merged()?;
                if let Some(save) = save {
                    save.run_in_background(&plan.directory)?;
                    self.owes_snapshot = false;
                }
                self.next_group()
            }
            Stage::Ended => Ok(Stage::Ended),
        }
    }

    fn next_group(&mut self) -> io::Result<Stage> {
        match self.groups.pop_front() {
            Some(group) => Merge::begin(&self.plan, group).map(Stage::Copying),
            None => {
                self.finish()?;
                self.has_finished = true;
                Ok(Stage::Ended)
            }
        }
    }

    /// Does all the slow work that must come before the draft's rename.
    fn make_way(&mut self, merge: Merge) -> io::Result<Stage> {
        let (directory, base) = (&self.plan.directory, merge.draft.summary.base);
        self.plan.make_durable()?;
        self.kept_open = self.plan.sources[merge.group.start].segment.file.open()?;
        let gate = self.plan.enter()?;
        directory.extend_reach(self.plan.end())?;
        self.owes_snapshot = true;
        directory.remove_snapshots_beyond(base)?;
        drop(gate);
        directory.sync_entries()?;
        self.plan.enter().and_then(|_gate| directory.remove_shorter_reaches())?;
        Ok(Stage::Ready(merge))
    }

    fn finish(&mut self) -> io::Result<()> {
        let Plan { directory, sources, due, .. } = &self.plan;
        let (from, to) = (sources[0].segment.summary.base, self.plan.end());
        self.plan.make_durable()?;
        let gate = self.plan.enter()?;
        let mut ledger = directory.ledger.lock();
        let progress = &mut ledger.progress;
        (progress.compacted_to, progress.due) = (progress.compacted_to.max(to), *due);
        let contents = progress.encode();
        drop(ledger);
        (directory.overwrite(FileName::Progress, &contents))
            .or_else(|error| if is_full_disk(&error) { Ok(()) } else { Err(error) })?;
        drop(gate);

        let records: u64 = sources.iter().map(|source| source.records).sum();
        let bytes: i64 = sources.iter().map(|source| source.segment.summary.size as i64).sum();
        let tombstones = match self.removed_tombstones {
            0 => String::new(),
            count => format!(", {count} of them expired tombstones"),
        };
        info!(
            "{}: compacted offsets {from} to {} in {} ms, from {bytes} to {} bytes: removed {} of {records} records{tombstones}",
            directory.name,
            to + -1,
            self.plan.monotonic_ms() - self.started_ms,
            bytes - self.saved_bytes,
            self.removed_records,
        );
        Ok(())
    }
}

impl Drop for Compaction {
    fn drop(&mut self) {
        let until_ms = self.plan.monotonic_ms() + self.worked_ms * REST_FACTOR;
        let directory = &self.plan.directory;
        let mut ledger = directory.ledger.lock();
        ledger.rest = Rest { until_ms, is_total: !self.has_finished };
        ledger.owes_snapshot |= self.owes_snapshot;
        directory.needs_care.fetch_or(self.owes_snapshot, SeqCst);
    }
}

impl Plan {
    fn end(&self) -> Offset {
        self.sources[self.sources.len() - 1].segment.summary.end
    }

    /// Below the log's start, outcomes are forgotten, and a crash can bring the start back.
    fn is_aborted(&self, header: &BatchHeader) -> bool {
        has_transaction_data(header)
            && (header.next_offset() <= self.log_start
                || self.aborts.contains(header.producer_id, header.base_offset))
    }

    fn monotonic_ms(&self) -> u64 {
        self.directory.host().clock.monotonic_ms()
    }

    /// The records that replace others, and all that earlier groups and retention have removed.
    fn make_durable(&self) -> io::Result<()> {
        self.directory.remove_merged()?;
        self.flush.clone().run()
    }

    fn enter(&self) -> io::Result<parking_lot::MutexGuard<'_, ()>> {
        let gate = self.directory.enter();
        gate.filter(|_| self.directory.generation() == self.generation).ok_or_else(overtaken)
    }
}
