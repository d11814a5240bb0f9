//! Finding whole batches in a segment's mapping, and lending them out.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use host::files::Mapping;
use host::sealed::naming;
use protocol::Offset;
use protocol::records::{Batch, BatchHeader, HEADER_BYTES};

use super::{ColdRead, Entry, SegmentFile, State, check_offsets};
use crate::holes::StandIn;
use crate::pool::Held;

/// Fresh bytes this near a segment's end are read without asking whether they are in memory.
/// It must be little: where memory is short, the kernel drops pages within seconds of their write.
const TAIL_BYTES: usize = 64 << 10;

pub enum Read {
    Ready(Slice),
    Cold(ColdRead),
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slice {
    pub bytes: Bytes,
    /// Records below the read's limit were left out.
    pub more: bool,
}

#[derive(Clone, Copy)]
pub struct Wanted {
    pub from: Offset,
    /// No higher than the log's end.
    pub below: Offset,
    pub max_bytes: usize,
    pub at_least_one: bool,
    /// A stand-in must not begin before `from`.
    pub trims: bool,
}

/// What the index tells about a read, before any batch is touched.
pub(super) struct Plan {
    pub mapping: Arc<dyn Mapping>,
    wanted: Wanted,
    /// At or before the first batch.
    pub first: Entry,
    /// The batches from the first up to here are all wanted.
    sure: Entry,
    end: Entry,
    /// Covers every byte that the read touches or returns.
    pub touched: Range<usize>,
}

impl SegmentFile {
    pub fn read(self: &Arc<Self>, wanted: Wanted) -> io::Result<Read> {
        let mut state = self.state.lock();
        let plan = state
            .plan(wanted)
            .or_else(|| self.copy_young(&mut state).and_then(|copy| state.plan_on(copy, wanted)));
        let fresh_from = state.writer.fresh_from;
        drop(state);
        let is_in_memory = |plan: &Plan| {
            let start = plan.touched.start;
            let is_fresh = fresh_from.is_some_and(|fresh_from| start >= fresh_from);
            (is_fresh && plan.end.position - start <= TAIL_BYTES)
                || plan.mapping.is_resident(plan.touched.clone())
        };
        match plan.filter(is_in_memory) {
            Some(plan) => plan.run().map(Read::Ready).map_err(|error| self.failed(&error)),
            None => Ok(Read::Cold(ColdRead::new(self.clone(), wanted))),
        }
    }

    #[cold]
    pub(super) fn failed(&self, error: &io::Error) -> io::Error {
        self.suspect(naming(&self.path(), error))
    }
}

impl State {
    /// `None` without a mapping and an index, or if a cut has taken the first batch.
    pub(super) fn plan(&mut self, wanted: Wanted) -> Option<Plan> {
        let mapping = self.mapping.as_mut()?.get().clone();
        // The view may leave through the descriptor, so the pool must not take that for unused.
        self.file.as_mut().map(Held::get);
        self.plan_on(mapping, wanted)
    }

    fn plan_on(&mut self, mapping: Arc<dyn Mapping>, wanted: Wanted) -> Option<Plan> {
        let index = self.index.as_ref().filter(|_| wanted.from < self.summary.end)?;
        self.idle_since_ms = None;
        let end = Entry::after(&self.summary);
        let first = index.floor(|entry| entry.offset <= wanted.from);
        let budget = first.position.saturating_add(wanted.max_bytes);
        let is_wanted = |entry: &Entry| entry.offset <= wanted.below && entry.position <= budget;
        let (sure, reach) = if is_wanted(&end) {
            (end, end.position)
        } else {
            let ceiling = |offset| index.ceiling(offset).unwrap_or(end).position;
            let by_size = ceiling(wanted.from).saturating_add(wanted.max_bytes);
            let reach = by_size.min(ceiling(wanted.below)) + HEADER_BYTES;
            (index.floor(is_wanted), reach.min(end.position))
        };
        Some(Plan { mapping, wanted, first, sure, end, touched: first.position..reach })
    }
}

impl Plan {
    pub fn run(self) -> io::Result<Slice> {
        let Wanted { from, below, max_bytes, at_least_one, trims } = self.wanted;
        let mut at = self.first;
        while let after = self.step(at)?
            && after.offset <= from
        {
            at = after;
        }
        let start = at.position;
        if trims
            && at.offset < from
            && let Some(trimmed) = self.trimmed(at)?
        {
            return Ok(trimmed);
        }
        if self.sure.position > start {
            at = self.sure;
        }
        let mut more = at.offset < below;
        while more && at.position < self.end.position {
            let after = self.step(at)?;
            let fits =
                after.position - start <= max_bytes || (at_least_one && at.position == start);
            if after.offset > below || !fits {
                more = after.offset <= below;
                break;
            }
            (at, more) = (after, after.offset < below);
        }
        let is_empty = at.position == start;
        // A watermark that is stale can lie within a stand-in, and a consumer must still reach it.
        if is_empty
            && !more
            && let Some(trimmed) = self.trimmed(at)?
        {
            return Ok(trimmed);
        }
        let bytes = if is_empty { Bytes::new() } else { self.mapping.view(start..at.position)? };
        Ok(Slice { bytes, more })
    }

    /// The wanted part of the batch that starts at `at`, if that is a stand-in.
    #[cold]
    fn trimmed(&self, at: Entry) -> io::Result<Option<Slice>> {
        let Wanted { from, below, max_bytes, at_least_one, .. } = self.wanted;
        let mut bytes = [0; HEADER_BYTES];
        self.mapping.read_exact_at(&mut bytes, at.position)?;
        // Damage must not be given a new checksum.
        let Some(Batch { header, .. }) = Batch::parse(&bytes).ok().filter(|it| it.verify().is_ok())
        else {
            return Ok(None);
        };
        let Some(kind @ (StandIn::Gap | StandIn::Compacted)) = StandIn::of(&header) else {
            return Ok(None);
        };
        // A raised offset shows only in the next batch, and trimming would hide it from the reader.
        if let after = self.step(at)?
            && after.position < self.end.position
        {
            self.step(after)?;
        }
        let offsets = header.base_offset.max(from)..header.next_offset().min(below);
        let fits = at_least_one || max_bytes >= HEADER_BYTES;
        let more = !fits || offsets.end < below;
        let batches = kind.batches(offsets, header.leader_epoch).filter(|_| fits);
        Ok(Some(Slice { bytes: batches.flat_map(|batch| batch.to_vec()).collect(), more }))
    }

    /// The boundary after the batch that starts at `at`.
    fn step(&self, at: Entry) -> io::Result<Entry> {
        let damage = |why: String| {
            io::Error::new(io::ErrorKind::InvalidData, format!("at byte {}, {why}", at.position))
        };
        if at.position + HEADER_BYTES > self.touched.end {
            return Err(damage("the batches disagree with the index".into()));
        }
        let mut bytes = [0; HEADER_BYTES];
        self.mapping.read_exact_at(&mut bytes, at.position)?;
        let header = BatchHeader::parse(&bytes).map_err(|why| damage(why.to_string()))?;
        check_offsets(&header, at.offset).map_err(damage)?;
        let (offset, position) = (header.next_offset(), at.position + header.size);
        if position > self.end.position || offset > self.end.offset {
            return Err(damage("the batch passes the segment's end".into()));
        }
        Ok(Entry { offset, position, ..at })
    }
}
