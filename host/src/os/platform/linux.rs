use std::fs::{self, File};
use std::io::{self, IoSlice};
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use memmap2::{Advice, MmapRaw};
use rustix::fs::{FallocateFlags, fadvise, fallocate, fstatfs, sendfile};
use rustix::io::{Errno, retry_on_intr};
use rustix::process::{Signal, set_parent_process_death_signal};
use socket2::SockRef;
use tokio::net::TcpStream;

use super::portable;

/// ext4, XFS and tmpfs. Listing those that are known to write in place is safer than listing those
/// that do not: an overlay or a network mount can hide either kind.
const WRITE_IN_PLACE: [u32; 3] = [0xef53, 0x5846_5342, 0x0102_1994];

/// False if the blocks cannot be promised.
pub fn reserve(file: &File, range: Range<u64>) -> io::Result<bool> {
    if !WRITE_IN_PLACE.contains(&(fstatfs(file)?.f_type as u32)) {
        return Ok(false);
    }
    let length = range.end.saturating_sub(range.start);
    match retry_on_intr(|| fallocate(file, FallocateFlags::empty(), range.start, length)) {
        Ok(()) => Ok(true),
        Err(Errno::OPNOTSUPP | Errno::NOSYS) => Ok(false),
        Err(error) => Err(error.into()),
    }
}

pub fn drop_cache(file: &File) -> io::Result<()> {
    Ok(fadvise(file, 0, None, rustix::fs::Advice::DontNeed)?)
}

/// The kernel first writes back what the cache holds of that range, so the disk's bytes are current.
pub fn read_uncached(file: &File, into: &mut [u8], position: u64) -> io::Result<usize> {
    // The flag would hold for all users of the descriptor, and the file's name may be another's now.
    let path = format!("/proc/self/fd/{}", file.as_raw_fd());
    File::options().read(true).custom_flags(libc::O_DIRECT).open(path)?.read_at(into, position)
}

/// Reads in `bytes`, which lie in `map` at `start`.
pub fn populate(map: &MmapRaw, start: usize, bytes: &[u8]) -> io::Result<()> {
    match map.advise_range(Advice::PopulateRead, start, bytes.len()) {
        // Linux before 5.14 does not know this advice.
        Err(error) if error.kind() == io::ErrorKind::InvalidInput => {
            portable::populate(map, start, bytes)
        }
        outcome => outcome,
    }
}

pub fn avoid_huge_pages(map: &MmapRaw) {
    let _ = map.advise(Advice::NoHugePage);
}

/// Sends `bytes`, which lie in `file` at `position`.
pub fn send_file(
    to: &TcpStream,
    file: &File,
    mut position: u64,
    bytes: &[u8],
) -> io::Result<usize> {
    Ok(sendfile(to, file, Some(&mut position), bytes.len())?)
}

/// Sends what may share a packet with the bytes that follow.
pub fn send_ahead(to: &TcpStream, slices: &[IoSlice<'_>]) -> io::Result<usize> {
    SockRef::from(to).send_vectored_with_flags(slices, libc::MSG_MORE | libc::MSG_NOSIGNAL)
}

pub fn die_with_parent() -> io::Result<()> {
    Ok(set_parent_process_death_signal(Some(Signal::KILL))?)
}

/// How many mappings a process may have.
pub fn max_mappings() -> Option<usize> {
    fs::read_to_string("/proc/sys/vm/max_map_count").ok()?.trim().parse().ok()
}
