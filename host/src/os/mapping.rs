//! A file mapped into memory. This is the only module with `unsafe`.
//!
//! Bytes below `filled` are shared and never written again; bytes above it are never lent out.
//! What this module cannot check is that the file keeps its shared bytes: see [`Mapping`].
#![allow(unsafe_code)]

use std::fs;
use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;
use memmap2::{Advice, MmapOptions, MmapRaw, UncheckedAdvice};
use parking_lot::Mutex;

use super::platform;
use super::zero_copy::Listing;
use crate::files::{Mapping, Pace};

/// How many pages one `mincore` call asks about.
const PROBED_PAGES: usize = 1024;

pub struct OsMapping {
    /// Declared first, so that it is dropped before the addresses are given up.
    _listing: Option<Listing>,
    map: MmapRaw,
    filled: AtomicUsize,
    /// Runs ahead of `filled` during an append, which keeps a second appender out.
    claimed: AtomicUsize,
    pace: Mutex<Option<Pace>>,
}

impl OsMapping {
    pub fn new(file: &Arc<fs::File>, filled: usize, capacity: usize) -> io::Result<Self> {
        let size = file.metadata()?.len();
        if size < filled as u64 {
            let why = format!("the file has {size} bytes, and should have {filled}");
            return Err(io::Error::new(io::ErrorKind::UnexpectedEof, why));
        }
        let map = MmapOptions::new().len(capacity.max(filled)).map_raw(&**file)?;
        let _listing = Listing::new(map.as_ptr().addr(), map.len(), file);
        Ok(Self { _listing, map, filled: filled.into(), claimed: filled.into(), pace: None.into() })
    }

    fn shared(&self) -> &[u8] {
        // SAFETY: `filled` is within the mapping, and nothing below it is written again.
        unsafe {
            std::slice::from_raw_parts(self.map.as_ptr(), self.filled.load(Ordering::Acquire))
        }
    }

    fn slice(&self, range: Range<usize>) -> io::Result<&[u8]> {
        self.shared().get(range).ok_or_else(|| io::Error::other("a read passes the mapped bytes"))
    }

    /// Takes the next `length` bytes for the caller alone, and returns where they end.
    fn claim(&self, position: usize, length: usize) -> io::Result<usize> {
        let end = position.saturating_add(length);
        let is_ours = end <= self.map.len()
            && self.filled.load(Ordering::Acquire) == position
            && (self.claimed.compare_exchange(position, end, Ordering::AcqRel, Ordering::Acquire))
                .is_ok();
        if is_ours { Ok(end) } else { Err(io::Error::other("an append misses the mapping's end")) }
    }
}

impl Mapping for OsMapping {
    fn capacity(&self) -> usize {
        self.map.len()
    }

    fn append(&self, position: usize, head: &[u8], body: &[u8]) -> io::Result<()> {
        let end = self.claim(position, head.len() + body.len())?;
        // SAFETY: the claimed range is within the mapping, and no reference covers it.
        unsafe {
            let to = self.map.as_mut_ptr().add(position);
            to.copy_from_nonoverlapping(head.as_ptr(), head.len());
            to.add(head.len()).copy_from_nonoverlapping(body.as_ptr(), body.len());
        }
        self.filled.store(end, Ordering::Release);
        Ok(())
    }

    fn include(&self, position: usize, length: usize) -> io::Result<()> {
        self.filled.store(self.claim(position, length)?, Ordering::Release);
        Ok(())
    }

    fn read_exact_at(&self, into: &mut [u8], position: usize) -> io::Result<()> {
        into.copy_from_slice(self.slice(position..position.saturating_add(into.len()))?);
        Ok(())
    }

    fn view(self: Arc<Self>, range: Range<usize>) -> io::Result<Bytes> {
        self.slice(range.clone())?;
        Ok(Bytes::from_owner(View { mapping: self, range }))
    }

    fn is_resident(&self, range: Range<usize>) -> bool {
        let page_bytes = rustix::param::page_size();
        let Ok(pages) = self.slice(range.start - range.start % page_bytes..range.end) else {
            return false;
        };
        let mut flags = [0u8; PROBED_PAGES];
        pages.chunks(PROBED_PAGES * page_bytes).all(|chunk| {
            let address = chunk.as_ptr().cast_mut().cast();
            // SAFETY: the chunk is mapped and page-aligned, and `flags` has a byte for each page.
            let status = unsafe { libc::mincore(address, chunk.len(), flags.as_mut_ptr().cast()) };
            let flags = &flags[..chunk.len().div_ceil(page_bytes)];
            status == 0 && flags.iter().all(|flag| flag & 1 == 1)
        })
    }

    fn populate(&self, range: Range<usize>) -> io::Result<()> {
        let bytes = self.slice(range.clone())?;
        if bytes.is_empty() {
            return Ok(());
        }
        // Under `Pace::Slow` the faults alone would read one page at a time.
        let _ = self.map.advise_range(Advice::WillNeed, range.start, bytes.len());
        platform::populate(&self.map, range.start, bytes)
    }

    fn release(&self, range: Range<usize>) {
        if let Ok(bytes) = self.slice(range.clone()) {
            // SAFETY: the mapping is shared, so the next touch finds the same bytes in the file.
            let _ = unsafe {
                self.map.unchecked_advise_range(UncheckedAdvice::DontNeed, range.start, bytes.len())
            };
        }
    }

    fn set_pace(&self, pace: Pace) {
        // Advice waits for every other thread that is reading in or unmapping, in the whole process.
        if self.pace.lock().replace(pace) == Some(pace) {
            return;
        }
        // Advice changes only speed, so a kernel that refuses it does no harm.
        let _ = self.map.advise(if pace == Pace::Slow { Advice::Random } else { Advice::Normal });
        // A huge page is zeroed without a break, which on a virtual machine can take 20 ms.
        platform::avoid_huge_pages(&self.map);
    }
}

struct View {
    mapping: Arc<OsMapping>,
    range: Range<usize>,
}

impl AsRef<[u8]> for View {
    fn as_ref(&self) -> &[u8] {
        &self.mapping.shared()[self.range.clone()]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn mapped() -> (Arc<fs::File>, Arc<OsMapping>) {
        let file = Arc::new(tempfile::tempfile().unwrap());
        file.set_len(8).unwrap();
        let mapping = Arc::new(OsMapping::new(&file, 0, 8).unwrap());
        mapping.append(0, b"ab", b"cd").unwrap();
        (file, mapping)
    }

    #[test]
    fn shared_bytes_are_never_written_and_unwritten_ones_never_shared() {
        let (_file, mapping) = mapped();
        assert!(mapping.append(2, b"x", b"").is_err());
        assert!(mapping.append(4, b"too ", b"long").is_err());
        assert!(mapping.clone().view(0..5).is_err());
        assert!(mapping.is_resident(1..4));
        mapping.release(0..4);
        assert_eq!(mapping.view(1..4).unwrap(), b"bcd"[..]);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn a_file_that_lost_its_bytes_gives_errors_and_no_signal() {
        let (file, mapping) = mapped();
        file.set_len(0).unwrap();
        assert!(!mapping.is_resident(0..4));
        assert!(mapping.populate(0..4).is_err());
        assert!(OsMapping::new(&file, 4, 8).is_err());
    }
}
