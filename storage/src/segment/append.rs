//! Appending to the active segment, and keeping disk blocks and a mapping ready for it.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use host::files::{File, Pace};
use host::sealed::naming;
use protocol::records::Batch;

use super::young::YOUNG_BYTES;
use super::{Segment, SegmentFile, State};
use crate::LogConfig;

const MIN_STEP_BYTES: usize = 16 << 10;
const STEADY_STEP_BYTES: usize = 128 << 10;
/// From here on a mapping is made large enough to last.
const FAST_STEP_BYTES: usize = 4 << 20;
const MAX_STEP_BYTES: usize = 8 << 20;
/// From about here a system call costs less than the mapping's faults, which zero each page before
/// it is filled.
const LARGE_BATCH_BYTES: usize = 64 << 10;
const RATE_HALF_LIFE_MS: u64 = 2000;
/// Small mappings lie side by side and share page tables, so a slow log gets only this much room.
const MAPPING_GROWTH: usize = 4;
/// Steady logs' reservations end at random multiples of this.
const PHASE_BYTES: usize = 32 << 10;

#[derive(Default)]
pub struct Writer {
    /// Appends that end by here need no preparation.
    ready_bytes: usize,
    /// The file has blocks up to here.
    reserved_bytes: usize,
    /// False where blocks cannot be reserved, since a full disk under a mapping is SIGBUS.
    uses_mapping: bool,
    rate: Rate,
    /// All from here on was written so lately that it is taken to be in memory.
    pub fresh_from: Option<usize>,
    /// The next value of `fresh_from`, and when it was noted.
    pub noted: (usize, u64),
    /// The page tables below this are given up.
    pub released_bytes: usize,
}

impl Writer {
    pub fn forget_mapping(&mut self) {
        (self.ready_bytes, self.fresh_from, self.released_bytes) = (0, None, 0);
    }

    pub fn forget_reservation(&mut self) {
        (self.ready_bytes, self.reserved_bytes) = (0, 0);
    }
}

/// The bytes appended lately, with older ones counting ever less.
#[derive(Clone, Copy, Default)]
struct Rate {
    bytes: usize,
    period: u64,
    usual_batch_bytes: usize,
    has_large_batches: bool,
}

impl Rate {
    /// True if the way of writing must change. That is rare, as mixing both is worse than either.
    fn count(&mut self, batch_bytes: usize) -> bool {
        self.bytes += batch_bytes;
        self.usual_batch_bytes = (self.usual_batch_bytes * 7 + batch_bytes) / 8;
        let threshold =
            if self.has_large_batches { LARGE_BATCH_BYTES / 2 } else { LARGE_BATCH_BYTES };
        let is_large = self.usual_batch_bytes >= threshold;
        std::mem::replace(&mut self.has_large_batches, is_large) != is_large
    }

    /// How far ahead to reserve: never more than was just written, so a burst wastes little.
    fn step_bytes(&mut self, now_ms: u64) -> usize {
        let period = now_ms / RATE_HALF_LIFE_MS;
        self.bytes >>= period.saturating_sub(self.period).min(u64::from(usize::BITS) - 1);
        self.period = period;
        1 << self.bytes.clamp(MIN_STEP_BYTES, MAX_STEP_BYTES).ilog2()
    }
}

/// Where the room that is prepared for `needed` bytes ends.
///
/// A fault zeroes a whole window of read-ahead, and the windows start anew where a reservation has
/// ended. Logs that fill at one pace would meet theirs all at once. So a steady log's reservations end
/// at random places, and the first ones of a segment soon.
fn ready_end(needed: usize, step: usize, random: impl FnOnce() -> u64) -> usize {
    if step < STEADY_STEP_BYTES {
        return needed.next_multiple_of(step);
    }
    let most = step.min(4 * needed.max(STEADY_STEP_BYTES));
    (needed + random() as usize % most).next_multiple_of(PHASE_BYTES)
}

impl Segment {
    /// After an error the segment holds what it held before.
    pub fn append(&mut self, batch: &Batch<'_>, config: &LogConfig) -> io::Result<()> {
        let state = &mut *self.file.state.lock();
        self.file.write(state, batch, config).map_err(|error| naming(&self.file.path(), &error))?;
        if let Some(index) = &mut state.index {
            index.record(&self.summary, config.index_interval_bytes);
        }
        self.summary.record(&batch.header);
        (state.summary, state.idle_since_ms) = (self.summary, None);
        if state.writer.rate.count(batch.header.size) {
            state.writer.ready_bytes = 0;
        }
        Ok(())
    }

    /// Starts at the pace that the segment before this one had reached.
    pub fn follow(&self, previous: &Self) {
        let rate = previous.file.state.lock().writer.rate;
        self.file.state.lock().writer.rate = rate;
    }
}

impl State {
    /// A failure gives up all that was reserved: tmpfs then takes back earlier blocks that were not
    /// yet written, and ext4 keeps as many new ones as it could get.
    fn reserve(&mut self, file: &dyn File, range: Range<usize>) -> io::Result<bool> {
        self.has_slack = true;
        let outcome = file.reserve(range.start as u64..range.end as u64);
        match outcome {
            Ok(true) => self.writer.reserved_bytes = range.end,
            Ok(false) => {}
            Err(_) => self.drop_slack(file),
        }
        outcome
    }

    pub(super) fn drop_slack(&mut self, file: &dyn File) {
        self.writer.forget_reservation();
        self.has_slack = file.set_size(self.summary.size as u64).is_err();
    }
}

impl SegmentFile {
    fn write(
        self: &Arc<Self>,
        state: &mut State,
        batch: &Batch<'_>,
        config: &LogConfig,
    ) -> io::Result<()> {
        let (position, size) = (state.summary.size, batch.header.size);
        if position + size > state.writer.ready_bytes {
            if state.is_young() && state.writer.rate.bytes.max(position) + size <= YOUNG_BYTES {
                return self.write_young(state, batch);
            }
            self.prepare(state, position + size, config)?;
        }
        let head = batch.header.encode();
        let uses_mapping = state.writer.uses_mapping;
        if !uses_mapping {
            let file = self.descriptor(state)?;
            file.write_pair_at(&head, &batch.payload, position as u64)
                .inspect_err(|_| state.drop_slack(&*file))?;
        }
        let mapping = state.mapping.as_mut().expect("a ready segment is mapped").get();
        match uses_mapping {
            true => mapping.append(position, &head, &batch.payload),
            false => mapping.include(position, size),
        }
    }

    #[cold]
    fn prepare(
        self: &Arc<Self>,
        state: &mut State,
        needed: usize,
        config: &LogConfig,
    ) -> io::Result<()> {
        let file = self.descriptor(state)?;
        let host = self.directory.host();
        let step = state.writer.rate.step_bytes(host.clock.monotonic_ms());
        let full = usize::try_from(config.segment_bytes).unwrap_or(usize::MAX).max(needed);
        let mut ready = ready_end(needed, step, || host.random.next_u64()).min(full);

        // Finding blocks can wait for a busy disk, so they are reserved only for the mapping.
        let mut uses_mapping = !config.sync_every_append && !state.writer.rate.has_large_batches;
        let reserved = state.writer.reserved_bytes.max(state.summary.size);
        if uses_mapping && ready > reserved {
            uses_mapping =
                state.reserve(&*file, reserved.min(needed - 1)..ready).or_else(|_| {
                    ready = needed; // A nearly full disk may still have room for this batch.
                    state.reserve(&*file, state.summary.size..ready)
                })?;
        }

        let pace = if step >= STEADY_STEP_BYTES { Pace::Steady } else { Pace::Slow };
        if state.mapping.as_ref().is_none_or(|mapping| mapping.peek().capacity() < ready) {
            let room = if step >= FAST_STEP_BYTES { ready.max(1 << 28) } else { ready };
            self.map(state, &*file, room.saturating_mul(MAPPING_GROWTH).min(full))?;
        }
        if let Some(mapping) = &state.mapping {
            mapping.peek().set_pace(pace);
        }
        (state.writer.ready_bytes, state.writer.uses_mapping) = (ready, uses_mapping);
        state.writer.fresh_from.get_or_insert(state.summary.size);
        Ok(())
    }
}

#[test]
fn steady_logs_prepare_in_different_places_and_slow_ones_waste_little() {
    let ends = |needed, step| -> std::collections::BTreeSet<usize> {
        (0..1000).map(|draw| ready_end(needed, step, || draw * 0x9e37_79b9)).collect()
    };
    assert_eq!(ends(100, MIN_STEP_BYTES), [MIN_STEP_BYTES].into());
    for (needed, most) in [(100, 4 * STEADY_STEP_BYTES), (64 << 20, MAX_STEP_BYTES)] {
        let ends = ends(needed, MAX_STEP_BYTES);
        assert!(ends.len() >= 16, "{ends:?}");
        assert!(ends.iter().all(|end| (needed..=needed + most + PHASE_BYTES).contains(end)));
    }
}
