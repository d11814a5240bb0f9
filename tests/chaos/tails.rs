//! What a power cut does to a log: the bytes that were never synced are cut off, or read as zeros.
//!
//! No file is removed, since the name of a segment may be the synced record of a truncation.

use std::fs::{self, OpenOptions};
use std::path::{Path, PathBuf};

use protocol::records::batches;

use crate::random::Random;

/// Damages the log in `dir` at or above the offset `synced`, and above its newest snapshot. Returns
/// the first offset that is lost, if there was anything to lose.
pub fn lose(dir: &Path, synced: i64, random: &mut Random) -> Option<i64> {
    let synced = synced.max(files(dir, "snapshot").last().map_or(0, |&(offset, _)| offset));
    let most_batches = random.pick(&[3, 30, 1000]);
    let (segments, wanted) = (files(dir, "log"), 1 + random.below(most_batches));
    // Newest first, each as its segment, first offset, position and size.
    let mut unsynced = Vec::new();
    for (at, (base, path)) in segments.iter().enumerate().rev() {
        let next_base = segments.get(at + 1).map_or(i64::MAX, |&(next, _)| next);
        let (bytes, mut position, known) = (fs::read(path).unwrap(), 0, unsynced.len());
        for header in batches(&bytes).map_while(Result::ok).map(|batch| batch.header) {
            if (synced..next_base).contains(&header.base_offset.0) {
                unsynced.push((at, header.base_offset.0, position, header.size));
            }
            position += header.size;
        }
        unsynced[known..].reverse();
        if unsynced.len() >= wanted || *base <= synced {
            break;
        }
    }
    let &(at, offset, position, size) = unsynced.get(wanted - 1).or(unsynced.last())?;
    let torn = random.below(size / 2);
    let (kept_bytes, keeps_size) = (position + random.pick(&[0, torn]), random.below(2) == 0);
    erase_from(&segments[at].1, kept_bytes, keeps_size);
    // Write-back keeps no order, so later segments may have reached the disk.
    if random.below(4) > 0 {
        segments[at + 1..].iter().for_each(|(_, path)| erase_from(path, 0, keeps_size));
    }
    Some(offset)
}

fn erase_from(path: &Path, position: usize, keeps_size: bool) {
    let file = OpenOptions::new().write(true).open(path).unwrap();
    let size = file.metadata().unwrap().len();
    file.set_len(position as u64).unwrap();
    if keeps_size {
        file.set_len(size).unwrap();
    }
}

/// In the order of the offsets that name them. A log that was never written has no directory.
pub fn files(dir: &Path, extension: &str) -> Vec<(i64, PathBuf)> {
    let paths = fs::read_dir(dir).into_iter().flatten().map(|entry| entry.unwrap().path());
    let named = |path: PathBuf| Some((path.file_stem()?.to_str()?.parse().ok()?, path));
    let wanted = paths.filter(|path| path.extension().is_some_and(|it| it == extension));
    let mut files = Vec::from_iter(wanted.filter_map(named));
    files.sort();
    files
}
