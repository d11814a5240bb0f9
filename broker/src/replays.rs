//! Pacing the consumers that read from the disk, so that producers do not notice them.
//!
//! Such a read runs off the workers. But flat out, it and the sending of its records fill the cores
//! and the disk's queue. So while a broker takes writes, they are read in small pieces, at a rate.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// What one paced fetch may take from the disk. The kernel reads it in without a break.
const PIECE_BYTES: usize = 256 << 10;
/// So long after the last write, replays run free.
const QUIET: Duration = Duration::from_secs(1);
/// Each byte written allows this many beyond the rate, so that a consumer can always catch up.
const READS_PER_WRITE: usize = 2;
/// From here on writes only look at the count, so that the workers do not contend for it.
const MAX_COUNTED_BYTES: usize = 16 << 20;
/// However many consumers replay, none waits longer for its piece.
const MAX_REST: Duration = Duration::from_millis(500);
/// Timers ring late. What that costs is made up for, as far as this.
const SLACK: Duration = Duration::from_millis(2);

pub struct Replays {
    /// `None` if they are never paced.
    bytes_per_second: Option<u64>,
    /// Since a replay last looked.
    written_bytes: AtomicUsize,
    pace: Mutex<Pace>,
}

#[derive(Default)]
struct Pace {
    holds_until: Option<Instant>,
    earned_bytes: usize,
    /// When all that has been read is paid for.
    paid_at: Option<Instant>,
}

impl Replays {
    pub fn new(bytes_per_second: Option<u64>) -> Self {
        Self { bytes_per_second, written_bytes: AtomicUsize::new(0), pace: Mutex::default() }
    }

    pub fn note_write(&self, bytes: usize) {
        if self.written_bytes.load(Relaxed) < MAX_COUNTED_BYTES {
            self.written_bytes.fetch_add(bytes, Relaxed);
        }
    }

    /// How much a fetch may take from the disk, if replays are paced now.
    pub fn allowance_bytes(&self, now: Instant) -> Option<usize> {
        self.bytes_per_second?;
        let mut pace = self.pace.lock();
        if let written @ 1.. = self.written_bytes.swap(0, Relaxed) {
            pace.holds_until = Some(now + QUIET);
            pace.earned_bytes =
                (pace.earned_bytes + READS_PER_WRITE * written).min(MAX_COUNTED_BYTES);
        }
        pace.holds_until.filter(|&until| now < until).map(|_| PIECE_BYTES + pace.earned_bytes)
    }

    /// For a paced fetch. Returns when it may answer.
    pub fn charge(&self, bytes: usize, now: Instant) -> Instant {
        let Some(rate) = self.bytes_per_second else { return now };
        let mut pace = self.pace.lock();
        let earned_bytes = bytes.min(pace.earned_bytes);
        pace.earned_bytes -= earned_bytes;
        let cost = Duration::from_secs_f64((bytes - earned_bytes) as f64 / rate as f64);
        let from = pace.paid_at.filter(|&paid_at| paid_at + SLACK >= now).unwrap_or(now);
        *pace.paid_at.insert((from + cost).min(now + MAX_REST))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    #[test]
    fn replays_are_paced_only_while_writes_come() {
        let (replays, now) = (Replays::new(Some(MIB as u64)), Instant::now());
        assert_eq!(replays.allowance_bytes(now), None);
        replays.note_write(100);
        assert_eq!(replays.allowance_bytes(now), Some(PIECE_BYTES + 200));
        assert!(replays.allowance_bytes(now + QUIET / 2).is_some());
        assert_eq!(replays.allowance_bytes(now + QUIET), None);

        let unpaced = Replays::new(None);
        unpaced.note_write(100);
        assert_eq!(unpaced.allowance_bytes(now), None);
    }

    #[test]
    fn readers_share_the_rate_and_twice_what_is_written() {
        let (replays, now) = (Replays::new(Some(10 * MIB as u64)), Instant::now());
        replays.note_write(MIB);
        replays.allowance_bytes(now);
        let rests_ms = [2, 1, 1, 100].map(|mib| (replays.charge(mib * MIB, now) - now).as_millis());
        assert_eq!(rests_ms, [0, 100, 200, MAX_REST.as_millis()]);
        let later = now + 10 * QUIET;
        assert_eq!((replays.charge(MIB, later) - later).as_millis(), 100, "nothing is saved up");
    }
}
