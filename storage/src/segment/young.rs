//! A segment's first page, which is written and read through its file.
//!
//! Reserving blocks, mapping them and giving both back cost several times as much as the write, and
//! of very many logs most never get further.

use std::io;
use std::sync::Arc;

use host::files::Mapping;
use protocol::records::Batch;

use super::copied::Copied;
use super::{SegmentFile, State};

pub const YOUNG_BYTES: usize = 4 << 10;

impl State {
    /// Whether it has no mapping, and all of it was written so lately that it is in memory.
    pub(super) fn is_young(&self) -> bool {
        self.mapping.is_none()
            && self.summary.size <= YOUNG_BYTES
            && (self.summary.size == 0 || self.writer.fresh_from == Some(0))
    }
}

impl SegmentFile {
    #[cold]
    pub(super) fn write_young(
        self: &Arc<Self>,
        state: &mut State,
        batch: &Batch<'_>,
    ) -> io::Result<()> {
        let file = self.descriptor(state)?;
        file.write_pair_at(&batch.header.encode(), &batch.payload, state.summary.size as u64)
            .inspect_err(|_| state.drop_slack(&*file))?;
        state.writer.fresh_from = Some(0);
        Ok(())
    }

    /// Stands in for the mapping of a young segment. An error is left for a cold read to meet.
    #[cold]
    pub(super) fn copy_young(self: &Arc<Self>, state: &mut State) -> Option<Arc<dyn Mapping>> {
        let mut bytes = state.is_young().then(|| vec![0; state.summary.size])?;
        self.descriptor(state).and_then(|file| file.read_exact_at(&mut bytes, 0)).ok()?;
        Some(Arc::new(Copied { position: 0, bytes: bytes.into() }))
    }
}
