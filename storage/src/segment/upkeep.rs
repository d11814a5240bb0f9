//! Giving back what a segment no longer needs: mappings, page tables, its index and reserved blocks.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use host::files::{File, Mapping};

use super::{SegmentFile, State};
use crate::encoding::At;
use crate::pool::Held;

const SEALED_IDLE_MS: u64 = 3_000;
const ACTIVE_IDLE_MS: u64 = 30_000;
/// Bytes count as fresh for one to two times this long.
const FRESH_MS: u64 = 10_000;
/// Nothing tells when the last view of cut bytes goes.
const VIEW_POLL_MS: u64 = 500;
/// Page tables are given up in steps of this size, one step behind the end.
const RELEASE_STEP_BYTES: usize = 32 << 20;

/// Work on one segment that is too slow for a worker.
#[derive(Default)]
pub struct Tidying {
    unmap: Option<Arc<dyn Mapping>>,
    close: Option<Arc<dyn File>>,
    release: Option<(Arc<dyn Mapping>, Range<usize>)>,
    shrink: Option<Arc<SegmentFile>>,
}

impl Tidying {
    pub(super) fn dropping(
        unmap: Option<Arc<dyn Mapping>>,
        close: Option<Held<Arc<dyn File>>>,
    ) -> Self {
        Self { unmap, close: close.map(|file| file.peek().clone()), ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.unmap.is_none()
            && self.close.is_none()
            && self.release.is_none()
            && self.shrink.is_none()
    }

    /// Blocking.
    pub fn run(self) -> io::Result<()> {
        drop((self.unmap, self.close));
        if let Some((mapping, range)) = self.release {
            mapping.release(range);
        }
        self.shrink.map_or(Ok(()), |segment| segment.shrink())
    }
}

/// What a look at a segment found.
pub struct Review {
    pub tidying: Tidying,
    pub is_idle: bool,
    /// When another look will find something to do, even if the segment is not used meanwhile.
    pub next_ms: Option<u64>,
    pub sealed_ms: Option<u64>,
    pub is_indexed: bool,
}

impl SegmentFile {
    pub fn review(self: &Arc<Self>, now_ms: u64) -> Review {
        let state = &mut *self.state.lock();
        let is_sealed = state.sealed_ms.is_some();
        let idle_at_ms = *state.idle_since_ms.get_or_insert(now_ms)
            + if is_sealed { SEALED_IDLE_MS } else { ACTIVE_IDLE_MS };
        let is_idle = now_ms >= idle_at_ms;
        let mut tidying = match is_idle {
            true => Tidying::dropping(state.unmap(), state.file.take()),
            false => Tidying { release: state.age(now_ms), ..Tidying::default() },
        };
        if (is_sealed || is_idle) && state.can_shrink() {
            tidying.shrink = Some(self.clone());
        }
        let is_fresh = state.writer.fresh_from.is_some_and(|from| from < state.summary.size);
        let looks = [
            (!is_idle).then_some(idle_at_ms),
            is_fresh.then_some(state.writer.noted.1 + FRESH_MS),
            ((is_sealed || is_idle) && state.has_slack).then_some(now_ms + VIEW_POLL_MS),
        ];
        Review {
            tidying,
            is_idle,
            next_ms: looks.into_iter().flatten().min(),
            sealed_ms: state.sealed_ms,
            is_indexed: state.indexed_bytes == state.summary.size,
        }
    }

    /// Blocking. Ends the file with its last batch, unless a view holds bytes beyond that.
    pub fn shrink(&self) -> io::Result<()> {
        if !self.state.lock().can_shrink() {
            return Ok(());
        }
        let Some(file) = self.open()? else { return Ok(()) };
        let mut state = self.state.lock();
        if !state.can_shrink() || state.is_removed {
            return Ok(());
        }
        state.has_slack = false;
        state.writer.forget_reservation();
        let size = state.summary.size as u64;
        // An append must wait, or it would lose its bytes. Readers of a sealed segment need not.
        let _appends_wait = state.sealed_ms.is_none().then_some(state);
        file.set_size(size).at(&self.path())
    }
}

impl State {
    fn can_shrink(&mut self) -> bool {
        self.lent_before_cut.retain(|mapping| mapping.strong_count() > 0);
        self.has_slack && self.lent_before_cut.is_empty()
    }

    /// Moves the bounds of what is fresh, and returns what has fallen far behind the end.
    fn age(&mut self, now_ms: u64) -> Option<(Arc<dyn Mapping>, Range<usize>)> {
        let (writer, size) = (&mut self.writer, self.summary.size);
        let fresh_from = writer.fresh_from.as_mut()?;
        let (noted_bytes, noted_ms) = writer.noted;
        if now_ms.saturating_sub(noted_ms) >= FRESH_MS {
            *fresh_from = noted_bytes.max(*fresh_from);
            writer.noted = (size, now_ms);
        }
        let behind = (size / RELEASE_STEP_BYTES).saturating_sub(1) * RELEASE_STEP_BYTES;
        let range = std::mem::replace(&mut writer.released_bytes, behind)..behind;
        let mapping = self.mapping.as_ref().filter(|_| !range.is_empty())?;
        Some((mapping.peek().clone(), range))
    }
}
