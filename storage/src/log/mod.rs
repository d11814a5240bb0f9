//! A partition's log, and the calls on it that are fit for a worker.

mod cut;
mod maintain;
mod recovery;

use std::io;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use protocol::messages::EpochEnd;
use protocol::records::{Batch, BatchHeader, HEADER_BYTES};
use protocol::{LeaderEpoch, Offset, Refusal};

pub use recovery::Recovery;

use crate::directory::Directory;
use crate::encoding::At;
use crate::epochs::Epochs;
use crate::names::FileName;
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
    /// Rises with each change that a snapshot should record.
    revision: u64,
    /// A random number that sets the active segment's share of `segment_jitter_ms`.
    jitter: u64,
    /// For the next chore.
    tidyings: Vec<Tidying>,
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
            revision: 0,
            jitter: 0,
            tidyings: Vec::new(),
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
        self.producers.check(header, self.end() == Offset(0))
    }

    /// Stores a batch whose offset and leader epoch are set, and whose checksum is verified. It may
    /// leave a gap in the offsets. After an error the log holds what it held before.
    pub fn append(&mut self, batch: &Batch<'_>) -> io::Result<()> {
        let header = &batch.header;
        if let Err(why) = self.check(batch) {
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why)).at(&self.directory.path);
        }
        if self.segments.last().is_none_or(|active| self.must_roll(&active.summary, header)) {
            self.roll()?;
        }
        self.directory.needs_care.store(true, Relaxed);
        let active = self.segments.last_mut().expect("a log that has rolled has a segment");
        active.append(batch, &self.config)?;
        self.epochs.record(header);
        self.producers.record(header);
        self.revision += 1;
        Ok(())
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
        self.directory.create_file(FileName::Segment(self.end()))?;
        self.push_empty_segment(self.end());
        Ok(())
    }

    fn push_empty_segment(&mut self, base: Offset) {
        let segment = Segment::empty(&self.directory, base);
        if let Some(previous) = self.segments.last() {
            previous.file.seal();
            segment.follow(previous);
        }
        self.segments.push(segment);
        self.jitter = self.directory.host().random.next_u64();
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
            self.note_change();
        }
    }

    /// Whole batches from one segment, starting with the one that holds `from`. None of their
    /// records is at or above `below`. With `at_least_one`, the first may pass `max_bytes`.
    pub fn read(
        &self,
        from: Offset,
        below: Offset,
        max_bytes: usize,
        at_least_one: bool,
    ) -> io::Result<Read> {
        let (start, end) = (self.start, self.end());
        if from < start || from > end {
            let why = format!("offset {from} is outside the log, which spans {start} to {end}");
            return Err(io::Error::new(io::ErrorKind::InvalidInput, why)).at(&self.directory.path);
        }
        let below = below.min(end);
        if from >= below {
            return Ok(Read::Ready(Slice::default()));
        }
        let segment = &self.segments[self.segments_ended_by(from)];
        segment.file.read(Wanted { from, below, max_bytes, at_least_one })
    }

    /// Plans a search among the records from the start up to `below`.
    pub fn search(&self, query: TimeQuery, below: Offset) -> TimeSearch {
        let segments = self.segments[self.segments_ended_by(self.start)..].iter();
        let segments = segments.filter(|it| it.summary.base < below && it.summary.size > 0);
        let offsets = self.start..below.min(self.end());
        TimeSearch { query, offsets, segments: segments.cloned().collect() }
    }

    fn segments_ended_by(&self, offset: Offset) -> usize {
        self.segments.partition_point(|segment| segment.summary.end <= offset)
    }
}
