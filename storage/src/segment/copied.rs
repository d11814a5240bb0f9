//! A copy of part of a segment, which stands in for its mapping during one read.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use host::files::{Mapping, Pace};

pub struct Copied {
    /// Where the bytes lie in the segment.
    pub position: usize,
    pub bytes: Bytes,
}

impl Copied {
    fn slice(&self, range: Range<usize>) -> io::Result<&[u8]> {
        (range.start.checked_sub(self.position))
            .and_then(|start| self.bytes.get(start..)?.get(..range.len()))
            .ok_or_else(|| io::Error::other("a read passes the copied bytes"))
    }
}

impl Mapping for Copied {
    fn capacity(&self) -> usize {
        self.position + self.bytes.len()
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
        Ok(self.bytes.slice_ref(self.slice(range)?))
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
