//! A segment's first page, which is written and read through its file.
//!
//! Reserving blocks, mapping them and giving both back cost several times as much as the write, and
//! of very many logs most never get further.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use host::files::{Mapping, Pace};
use protocol::records::Batch;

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
        file.write_pair_at(&batch.header.encode(), &batch.payload, state.summary.size as u64, 0)
            .inspect_err(|_| state.drop_slack(&*file))?;
        state.writer.fresh_from = Some(0);
        Ok(())
    }

    /// Stands in for the mapping of a young segment. An error is left for a cold read to meet.
    #[cold]
    pub(super) fn copy_young(self: &Arc<Self>, state: &mut State) -> Option<Arc<dyn Mapping>> {
        let mut bytes = state.is_young().then(|| vec![0; state.summary.size])?;
        self.descriptor(state).and_then(|file| file.read_exact_at(&mut bytes, 0)).ok()?;
        Some(Arc::new(Copied(bytes.into())))
    }
}

struct Copied(Bytes);

impl Copied {
    fn slice(&self, range: Range<usize>) -> io::Result<&[u8]> {
        self.0.get(range).ok_or_else(|| io::Error::other("a read passes the segment's end"))
    }
}

impl Mapping for Copied {
    fn capacity(&self) -> usize {
        self.0.len()
    }

    fn append(&self, position: usize, head: &[u8], body: &[u8]) -> io::Result<()> {
        self.include(position, head.len() + body.len())
    }

    fn include(&self, _: usize, _: usize) -> io::Result<()> {
        Err(io::Error::other("a copy of a segment does not grow"))
    }

    fn read_exact_at(&self, into: &mut [u8], position: usize) -> io::Result<()> {
        into.copy_from_slice(self.slice(position..position.saturating_add(into.len()))?);
        Ok(())
    }

    fn view(self: Arc<Self>, range: Range<usize>) -> io::Result<Bytes> {
        Ok(self.0.slice_ref(self.slice(range)?))
    }

    fn is_resident(&self, _: Range<usize>) -> bool {
        true
    }

    fn populate(&self, _: Range<usize>) -> io::Result<()> {
        Ok(())
    }

    fn release(&self, _: Range<usize>) {}

    fn set_pace(&self, _: Pace) {}
}
