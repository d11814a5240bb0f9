use std::fs::File;
use std::io::{self, IoSlice};
use std::ops::Range;

use memmap2::MmapRaw;
use socket2::SockRef;
use tokio::net::TcpStream;

/// So appends use `pwrite`.
pub fn reserve(_: &File, _: Range<u64>) -> io::Result<bool> {
    Ok(false)
}

pub fn drop_cache(_: &File) -> io::Result<()> {
    Ok(())
}

pub fn read_uncached(_: &File, _: &mut [u8], _: u64) -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn populate(_: &MmapRaw, _: usize, bytes: &[u8]) -> io::Result<()> {
    for page in bytes.chunks(rustix::param::page_size()) {
        std::hint::black_box(page[0]);
    }
    Ok(())
}

pub fn avoid_huge_pages(_: &MmapRaw) {}

pub fn send_file(to: &TcpStream, _: &File, _: u64, bytes: &[u8]) -> io::Result<usize> {
    SockRef::from(to).send(bytes)
}

pub fn send_ahead(to: &TcpStream, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    SockRef::from(to).send_vectored(slices)
}

/// A supervised node still stops when its standard input ends.
pub fn die_with_parent() -> io::Result<()> {
    Ok(())
}

pub fn max_mappings() -> Option<usize> {
    None
}
