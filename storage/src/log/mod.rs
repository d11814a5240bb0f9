//! A partition's log, and the calls on it that are fit for a worker.

mod compact;
mod cut;
mod maintain;
mod recovery;
mod repair;
mod replace;
mod tail;
mod transactions;

use std::io;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use protocol::messages::EpochEnd;
use protocol::records::{Batch, BatchHeader, HEADER_BYTES, Marker};
use protocol::{ErrorCode, LeaderEpoch, Offset, Refusal};

pub use compact::Compacted;
pub use recovery::Recovery;
pub use repair::Offer;

use crate::backlog::Share;
use crate::directory::Directory;
use crate::encoding::At;
use crate::epochs::Epochs;
use crate::holes::{Hole, StandIn};
use crate::producers::Producers;
use crate::segment::{Segment, Summary, Tidying, Wanted, check_offsets};
use crate::{Duplicate, LogConfig, LogName, Read, Slice, Storage, TimeQuery, TimeSearch};

pub struct Log {
    directory: Arc<Directory>,
    has_directory: bool,
    config: LogConfig,
    /// Oldest first; the last is active. Empty only while the log has no files.
    segments: Vec<Segment>,
    start: Offset,
    high_watermark: Offset,
    epochs: Epochs,
    producers: Producers,
    /// In order, and none wholly below the start.
    holes: Vec<Hole>,
    /// In a segment with damage that is no hole. Below the start it loses no record, but a read may
    /// have to step over it.
    obstacle: Option<Offset>,
    /// Rises with each change that a snapshot should record.
    revision: u64,
    /// A random number that sets the active segment's share of `segment_jitter_ms`.
    jitter: u64,
    /// For the next chore.
    tidyings: Vec<Tidying>,
    chores_due_ms: Option<u64>,
    purges: u64,
    backlog: Share,
}

impl Log {
    /// Does no I/O: the log gets its directory, within `dir`, at its first append.
    pub fn create(storage: &Arc<Storage>, dir: &Path, name: LogName, config: LogConfig) -> Self {
        Self {
            directory: Directory::new(storage, dir, name),
            has_directory: false,
            config,
            segments: Vec::new(),
            start: Offset(0),
            high_watermark: Offset(0),
            epochs: Epochs::default(),
            producers: Producers::default(),
            holes: Vec::new(),
            obstacle: None,
            revision: 0,
            jitter: 0,
            tidyings: Vec::new(),
            chores_due_ms: None,
            purges: 0,
            backlog: Share::new(storage.backlog.clone()),
        }
    }

    pub fn name(&self) -> &LogName {
        &self.directory.name
    }

    pub fn set_config(&mut self, config: LogConfig) {
        self.config = config;
    }

    pub fn start(&self) -> Offset {
        self.start
    }

    pub fn end(&self) -> Offset {
        self.segments.last().map_or(self.start, |active| active.summary.end)
    }

    pub fn size_bytes(&self) -> u64 {
        self.segments.iter().map(|segment| segment.summary.size as u64).sum()
    }

    /// Of the last batch, or `NONE` if the log is empty.
    pub fn last_epoch(&self) -> LeaderEpoch {
        self.epochs.last()
    }

    /// The largest stored epoch up to `epoch`, and where it ends. If there is none, `epoch` itself
    /// and the place where the stored ones begin.
    pub fn epoch_end(&self, epoch: LeaderEpoch) -> EpochEnd {
        self.epochs.end_of(epoch, self.end())
    }

    /// Each stored epoch and where it ends, newest first.
    pub fn epoch_ends(&self) -> impl Iterator<Item = EpochEnd> {
        self.epochs.ends(self.end())
    }

    /// The log's end counts as part of its last epoch. `NONE` outside the log.
    pub fn epoch_at(&self, offset: Offset) -> LeaderEpoch {
        if offset <= self.end() { self.epochs.at(offset) } else { LeaderEpoch::NONE }
    }

    /// Applies Kafka's rules for idempotent producers. `Some` if the batch is already stored.
    pub fn check_sequence(&self, header: &BatchHeader) -> Result<Option<Duplicate>, Refusal> {
        let verdict = self.producers.check(header, self.end() == Offset(0));
        let Some(blind) = self.holes.iter().rfind(|hole| hole.is_blind) else { return verdict };
        let is_known = self.producers.has_written_since(header.producer_id, blind.offsets.end);
        match verdict {
            Ok(Some(_)) => verdict,
            Ok(None) if is_known || !header.has_producer() => verdict,
            // The batch, or the one before it, may be in the hole.
            _ => Err(ErrorCode::KAFKA_STORAGE_ERROR.because(format!(
                "The sequence of producer {} cannot be checked: {}.",
                header.producer_id,
                blind.error()
            ))),
        }
    }

    /// Stores a batch whose offset and leader epoch are set, and whose checksum is verified. It may
    /// leave a gap in the offsets. After an error the log holds what it held before.
    pub fn append(&mut self, batch: &Batch<'_>) -> io::Result<()> {
        let header = &batch.header;
        if let Err(why) = self.check(batch) {
            return self.append_unfit(header, why);
        }
        if self.segments.last().is_none_or(|active| self.must_roll(&active.summary, header)) {
            self.roll()?;
        }
        self.directory.needs_care.store(true, Relaxed);
        let active = self.segments.last_mut().expect("a log that has rolled has a segment");
        active.append(batch, &self.config)?;
        self.epochs.record(header);
        self.producers.record(header, Marker::of(batch));
        self.revision += 1;
        Ok(())
    }

    /// A stand-in may begin before the log's end, where this log has what another has removed.
    #[cold]
    fn append_unfit(&mut self, header: &BatchHeader, why: String) -> io::Result<()> {
        let (end, next) = (self.end(), header.next_offset());
        let kind = StandIn::of(header).filter(|&kind| kind != StandIn::Hole);
        if let Some(kind) = kind.filter(|_| header.base_offset < end && end < next) {
            return self.append_stand_in(kind, end..next, header.leader_epoch);
        }
        Err(io::Error::new(io::ErrorKind::InvalidInput, why)).at(&self.directory.path)
    }

    fn append_stand_in(
        &mut self,
        kind: StandIn,
        offsets: Range<Offset>,
        epoch: LeaderEpoch,
    ) -> io::Result<()> {
        kind.batches(offsets, epoch).try_for_each(|batch| self.append(&batch))
    }

    fn check(&self, batch: &Batch<'_>) -> Result<(), String> {
        let (claimed, size) = (batch.header.size, HEADER_BYTES + batch.payload.len());
        if claimed != size || i32::try_from(size).is_err() {
            return Err(format!("the batch claims {claimed} bytes and has {size}"));
        }
        check_offsets(&batch.header, self.end())?;
        self.check_epoch(&batch.header)
    }

    fn check_epoch(&self, header: &BatchHeader) -> Result<(), String> {
        let (epoch, last) = (header.leader_epoch, self.epochs.last());
        if epoch < last {
            return Err(format!("the batch has leader epoch {epoch}, after epoch {last}"));
        }
        Ok(())
    }

    fn must_roll(&self, active: &Summary, header: &BatchHeader) -> bool {
        if active.size == 0 {
            return false;
        }
        let LogConfig { segment_bytes, segment_ms, segment_jitter_ms, .. } = self.config;
        let age_ms = match active.first_timestamp {
            first @ 0.. => header.max_timestamp.saturating_sub(first),
            _ => self.directory.host().clock.wall_ms().saturating_sub(active.created_ms),
        };
        let jitter_ms = match segment_jitter_ms.min(segment_ms) {
            most_ms @ 1.. => (self.jitter % most_ms as u64) as i64,
            _ => 0,
        };
        (active.size + header.size) as u64 > segment_bytes || age_ms > segment_ms - jitter_ms
    }

    /// Starts a segment at the log's end, even if the next batch leaves a gap.
    fn roll(&mut self) -> io::Result<()> {
        if !self.has_directory {
            self.directory.create()?;
            self.has_directory = true;
        }
        let file = self.directory.create_segment(self.end(), self.segments.is_empty())?;
        self.push_empty_segment(self.end());
        self.segments[self.segments.len() - 1].file.keep_open(file);
        Ok(())
    }

    fn push_empty_segment(&mut self, base: Offset) {
        let segment = Segment::empty(&self.directory, base);
        if let Some(previous) = self.segments.last() {
            previous.file.seal();
            segment.follow(previous);
        }
        if self.segments.is_empty() {
            self.segments.reserve_exact(1); // Many logs never have a second.
        }
        self.segments.push(segment);
        if self.config.segment_jitter_ms > 0 {
            self.jitter = self.directory.host().random.next_u64();
        }
        self.note_change();
    }

    fn note_change(&mut self) {
        self.revision += 1;
        self.directory.needs_care.store(true, Relaxed);
    }

    /// Retention stays below it, and a cut at or above it needs no replay.
    pub fn set_high_watermark(&mut self, offset: Offset) {
        self.high_watermark = offset;
        self.producers.commit(offset);
    }

    /// Raises the start, at most to the end. Segments wholly below it go at the next `maintain`.
    pub fn advance_start(&mut self, offset: Offset) {
        let start = offset.min(self.end());
        if start > self.start {
            self.start = start;
            self.epochs.confine(start, self.end());
            let passed = self.holes.extract_if(.., |hole| hole.offsets.end <= start);
            if let Some(blind) = passed.filter(|hole| hole.is_blind).last() {
                self.producers.end_transactions_below(blind.offsets.end);
            }
            self.producers.forget_aborted_below(start);
            self.note_change();
        }
    }

    /// Whole batches from one segment, starting with the one that holds `from`. None of their
    /// records is at or above `below`. With `at_least_one`, the first may pass `max_bytes`.
    /// They end before a hole, and a read in one fails: see [`crate::is_in_hole`].
    pub fn read(
        &self,
        from: Offset,
        below: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> io::Result<Read> {
        self.read_wanted(Wanted { from, below, max_bytes, at_least_one, trims: false })
    }

    /// Like [`Self::read`] up to the log's end, for a replica whose own log ends at `from`. Its
    /// stand-ins have other bounds, so one that begins earlier is trimmed to begin there.
    pub fn read_on(&self, from: Offset, max_bytes: usize, at_least_one: bool) -> io::Result<Read> {
        self.read_wanted(Wanted { from, below: self.end(), max_bytes, at_least_one, trims: true })
    }

    fn read_wanted(&self, wanted: Wanted) -> io::Result<Read> {
        let (Wanted { from, below, .. }, start, end) = (wanted, self.start, self.end());
        if from < start || from > end {
            let why = format!("offset {from} is outside the log, which spans {start} to {end}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why)).at(&self.directory.path);
        }
        let mut below = below.min(end);
        if from >= below {
            return Ok(Read::Ready(Slice::default()));
        }
        if let Some(hole) = self.hole_after(from) {
            if hole.offsets.start <= from {
                return Err(hole.error());
            }
            below = below.min(hole.offsets.start);
        }
        let segment = &self.segments[self.segments_ended_by(from)];
        segment.file.read(Wanted { below, ..wanted })
    }

    /// Plans a search among the records from the start up to `below`. It fails if its answer may
    /// lie in a hole.
    pub fn search(&self, query: TimeQuery, below: Offset) -> TimeSearch {
        let hole =
            self.holes.first().filter(|it| it.offsets.start.max(self.start) < below).cloned();
        let below = hole.as_ref().map_or(below, |hole| hole.offsets.start);
        let segments = self.segments[self.segments_ended_by(self.start)..].iter();
        let segments = segments.filter(|it| it.summary.base < below && it.summary.size > 0);
        let offsets = self.start..below.min(self.end());
        TimeSearch { query, offsets, segments: segments.cloned().collect(), hole }
    }

    fn segments_ended_by(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.summary.end <= offset)
    }
}
