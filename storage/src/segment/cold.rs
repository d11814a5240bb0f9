//! Reads that may have to wait for the disk, and so run off the workers.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use host::files::File;
use host::sealed::naming;
use protocol::records::HEADER_BYTES;

use super::copied::Copied;
use super::read::Plan;
use super::{Entry, SegmentFile, Slice, State, Wanted};

/// For less, the trip to the disk is too dear not to keep the pages.
const MIN_UNCACHED_BYTES: usize = 64 << 10;

pub struct ColdRead {
    file: Arc<SegmentFile>,
    wanted: Wanted,
    piece_bytes: Option<usize>,
}

struct ColdPlan {
    plan: Plan,
    /// It stops before the wanted offsets end.
    is_short: bool,
    skips_cache: bool,
}

impl ColdRead {
    pub(super) fn new(file: Arc<SegmentFile>, wanted: Wanted) -> Self {
        Self { file, wanted, piece_bytes: None }
    }

    /// The most that it can return, unless its first batch alone is larger.
    pub fn most_bytes(&self) -> usize {
        self.wanted.max_bytes.min(self.file.summary().size)
    }

    /// What it will return, if the segment's records are all of one size.
    pub fn likely_bytes(&self) -> usize {
        let summary = self.file.summary();
        let left = (self.wanted.below.min(summary.end) - self.wanted.from).max(0);
        let share = left as f64 / (summary.end - summary.base).max(1) as f64;
        self.most_bytes().min((summary.size as f64 * share).ceil() as usize)
    }

    /// Makes it one step of a replay. It stops at the index's last entry within `piece_bytes`, or
    /// else at its next, and may leave the page cache alone.
    pub fn in_pieces_of(self, piece_bytes: usize) -> Self {
        Self { piece_bytes: Some(piece_bytes), ..self }
    }

    /// Blocking. If the batches have left the log meanwhile, the slice is empty and `more` is set.
    pub fn run(self) -> io::Result<Slice> {
        let gone = Slice { bytes: Bytes::new(), more: true };
        let Some(file) = self.file.open()? else { return Ok(gone) };
        let planned = self.file.with_state(|state| {
            self.map(state, &file).map_err(|error| naming(&self.file.path(), &error))?;
            Ok(self.plan(state))
        })?;
        let Some(ColdPlan { mut plan, is_short, skips_cache }) = planned else { return Ok(gone) };
        // Until the mapping is let go, no cut changes these bytes in the file.
        if skips_cache
            && !plan.mapping.is_resident(plan.touched.clone())
            && let Some(bytes) = file.read_uncached(plan.touched.clone())
        {
            plan.mapping = Arc::new(Copied { position: plan.touched.start, bytes });
        }
        let slice = plan.mapping.populate(plan.touched.clone()).and_then(|()| plan.run());
        let Slice { bytes, more } = slice.map_err(|error| self.file.failed(&error))?;
        if is_short && bytes.is_empty() && !more {
            // The first batch claims offsets beyond the piece. A whole read will meet the damage.
            return Self { piece_bytes: None, ..self }.run();
        }
        Ok(Slice { bytes, more: more || is_short })
    }

    fn map(&self, state: &mut State, file: &Arc<dyn File>) -> io::Result<()> {
        if state.mapping.is_none() {
            let mapped = self.file.map(state, &**file, state.summary.size);
            // A file that has lost its end cannot be mapped.
            state.is_suspect |=
                mapped.is_err() && file.size().is_ok_and(|size| size < state.summary.size as u64);
            mapped?;
            if state.file.is_none() && state.sends_from_file() {
                self.file.hold(state, file.clone());
            }
        }
        Ok(())
    }

    fn plan(&self, state: &mut State) -> Option<ColdPlan> {
        let Wanted { from, below, max_bytes, .. } = self.wanted;
        let plan = state.plan(self.wanted)?;
        let Some(piece_bytes) = self.piece_bytes else {
            return Some(ColdPlan { plan, is_short: false, skips_cache: false });
        };
        let (first, end) = (plan.first, Entry::after(&state.summary));
        let budget = first.position.saturating_add(piece_bytes.min(max_bytes));
        let index = state.index.as_ref()?;
        let stop = match index.floor(|entry| entry.position <= budget) {
            _ if end.position <= budget => end,
            last if last.offset > from => last,
            _ => index.ceiling(from).unwrap_or(end),
        };
        let mut plan = state.plan(Wanted { below: below.min(stop.offset), ..self.wanted })?;
        plan.touched.end = plan.touched.end.min(stop.position + HEADER_BYTES);
        // What is read and not returned would be read again by the next fetch.
        let is_all_returned = first.offset == from
            && stop.offset <= below
            && stop.position - first.position <= max_bytes;
        // Appends to the active segment would wait for the read.
        let skips_cache = is_all_returned
            && state.sealed_ms.is_some()
            && plan.touched.len() >= MIN_UNCACHED_BYTES;
        Some(ColdPlan { plan, is_short: stop.offset < below, skips_cache })
    }
}
