//! Reads that go past the page cache, into a few buffers that are used again and again.

use std::fs::File;
use std::ops::Range;

use bytes::Bytes;
use memmap2::MmapMut;
use parking_lot::Mutex;

use super::platform;

/// What common disks ask of a direct read's address, position and length. Others refuse it.
const ALIGNMENT: usize = 4 << 10;
/// For what a consumer asks of a partition by default, and the ends of its first and last page.
const BUFFER_BYTES: usize = (1 << 20) + 3 * ALIGNMENT;
/// A reply holds its buffers until it is sent, which a stalled client can put off for long.
/// None is ever unmapped, as that would fall to a worker.
const MAX_BUFFERS: usize = 16;

pub static BUFFERS: Buffers = Buffers::new();

pub struct Buffers(Mutex<Stock>);

struct Stock {
    spare: Vec<MmapMut>,
    lent: usize,
}

impl Buffers {
    const fn new() -> Self {
        Self(Mutex::new(Stock { spare: Vec::new(), lent: 0 }))
    }

    /// `None` if no buffer can take `range`, or if the read fails or falls short.
    pub fn read(&'static self, file: &File, range: Range<usize>) -> Option<Bytes> {
        let start = range.start - range.start % ALIGNMENT;
        let within = range.start - start..range.end.checked_sub(start)?;
        let mut loan = self.lend()?;
        let pages = loan.buffer.as_mut()?.get_mut(..within.end.next_multiple_of(ALIGNMENT))?;
        let read_bytes = platform::read_uncached(file, pages, start as u64).ok()?;
        // Beyond what was read lie the bytes of another read.
        (within.start <= within.end && within.end <= read_bytes)
            .then(|| Bytes::from_owner(loan).slice(within))
    }

    fn lend(&'static self) -> Option<Loan> {
        let mut stock = self.0.lock();
        if stock.lent == MAX_BUFFERS {
            return None;
        }
        stock.lent += 1;
        let spare = stock.spare.pop();
        drop(stock);
        Some(Loan { from: self, buffer: spare.or_else(|| MmapMut::map_anon(BUFFER_BYTES).ok()) })
    }
}

struct Loan {
    from: &'static Buffers,
    buffer: Option<MmapMut>,
}

impl AsRef<[u8]> for Loan {
    fn as_ref(&self) -> &[u8] {
        self.buffer.as_deref().unwrap_or_default()
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut stock = self.from.0.lock();
        stock.lent -= 1;
        stock.spare.extend(self.buffer.take());
    }
}

#[cfg(test)]
#[cfg(target_os = "linux")]
mod tests {
    use std::io::Write;

    use super::*;

    /// `None` where the temporary folder's file system has no direct reads.
    fn written(length: usize) -> Option<(File, Vec<u8>)> {
        let contents = Vec::from_iter((0..length).map(|at| (at % 251) as u8));
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&contents).unwrap();
        let mut page = MmapMut::map_anon(ALIGNMENT).unwrap();
        match platform::read_uncached(&file, &mut page, 0) {
            Err(error) if error.kind() == std::io::ErrorKind::InvalidInput => {
                eprintln!("skipped: the temporary folder has no direct reads");
                None
            }
            outcome => outcome.map(|_| Some((file, contents))).unwrap(),
        }
    }

    #[test]
    fn any_range_that_the_file_has_and_a_buffer_holds_is_read_though_unsynced() {
        static BUFFERS: Buffers = Buffers::new();
        let Some((file, contents)) = written(2_000_003) else { return };
        for range in [0..1, 4095..4097, 4096..8192, 4095..4095 + (1 << 20), 1_999_000..2_000_003] {
            assert!(BUFFERS.read(&file, range.clone()).unwrap() == contents[range]);
        }
        for range in [0..BUFFER_BYTES + 1, 1_999_000..2_000_004, 3_000_000..3_000_001] {
            assert_eq!(BUFFERS.read(&file, range), None);
        }
        assert_eq!(BUFFERS.0.lock().lent, 0);
    }

    #[test]
    fn held_reads_keep_their_bytes_and_are_bounded() {
        static BUFFERS: Buffers = Buffers::new();
        let Some((file, contents)) = written(1 << 20) else { return };
        let range = |number| number * 5000..number * 5000 + 100;
        let mut held = Vec::from_iter((0..99).map_while(|it| BUFFERS.read(&file, range(it))));
        assert_eq!(held.len(), MAX_BUFFERS);
        held.pop();
        held.extend(BUFFERS.read(&file, range(MAX_BUFFERS - 1)));
        assert!((0..MAX_BUFFERS).all(|it| held[it] == contents[range(it)]));
        drop(held);
        assert_eq!(BUFFERS.0.lock().spare.len(), MAX_BUFFERS);
    }
}
