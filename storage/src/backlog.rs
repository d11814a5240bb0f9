//! The bytes beyond the recovery points of all of a node's logs: what a crash leaves to be checked.
//!
//! A log that would take them past the bound is saved. So no log need be woken for another's sake,
//! and the busier one is, the likelier it is to be the one.

use std::sync::Arc;

use parking_lot::Mutex;

use crate::LogConfig;

/// A log that falls idle with more is saved, and leaves the room to those for which that costs most.
const MAX_IDLE_LOG_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub struct Backlog(Mutex<Tally>);

#[derive(Default)]
struct Tally {
    idle_bytes: u64,
    /// Those that hold any.
    idle_logs: u64,
    busy_bytes: u64,
    busy_logs: u64,
}

/// One log's part of the backlog, as of its last report.
pub struct Share {
    backlog: Arc<Backlog>,
    bytes: u64,
    is_idle: bool,
}

impl Share {
    pub fn new(backlog: Arc<Backlog>) -> Self {
        Self { backlog, bytes: 0, is_idle: true }
    }

    /// True if the log is to be saved. Its bytes then count no more, so that others need not follow.
    pub fn report(&mut self, bytes: u64, is_idle: bool, config: &LogConfig) -> bool {
        let part_bytes = config.max_unsynced_bytes;
        let bound_bytes = part_bytes.saturating_mul(LogConfig::RECOVERY_PARTS);
        let tally = &mut *self.backlog.0.lock();
        tally.remove(self);
        let total_bytes = tally.idle_bytes + tally.busy_bytes + bytes;
        let is_large = match is_idle {
            // The second half is kept for small logs, each of which would otherwise cost a sync.
            true => {
                let is_above_average = bytes * tally.idle_logs > tally.idle_bytes;
                let room_bytes = if is_above_average { part_bytes / 2 } else { part_bytes };
                bytes > MAX_IDLE_LOG_BYTES || tally.idle_bytes + bytes > room_bytes
            }
            // Or a few large logs that now only trickle would have the others saved all the time.
            false => {
                total_bytes > bound_bytes / 4 * 3 && bytes * tally.busy_logs > tally.busy_bytes
            }
        };
        let is_due = bytes > 0 && (is_large || bytes > part_bytes || total_bytes > bound_bytes);
        (self.bytes, self.is_idle) = (if is_due { 0 } else { bytes }, is_idle);
        tally.add(self);
        is_due
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.backlog.0.lock().remove(self);
    }
}

impl Tally {
    fn add(&mut self, share: &Share) {
        if share.is_idle {
            self.idle_bytes += share.bytes;
            self.idle_logs += u64::from(share.bytes > 0);
        } else {
            self.busy_bytes += share.bytes;
            self.busy_logs += 1;
        }
    }

    fn remove(&mut self, share: &Share) {
        if share.is_idle {
            self.idle_bytes -= share.bytes;
            self.idle_logs -= u64::from(share.bytes > 0);
        } else {
            self.busy_bytes -= share.bytes;
            self.busy_logs -= 1;
        }
    }
}

#[test]
fn large_idle_logs_leave_room_for_small_ones() {
    let config = LogConfig { max_unsynced_bytes: 1000, ..LogConfig::default() };
    let (backlog, mut shares) = (Arc::new(Backlog::default()), Vec::new());
    let mut is_saved = |bytes| {
        shares.push(Share::new(backlog.clone()));
        shares.last_mut().unwrap().report(bytes, true, &config)
    };
    assert_eq!([10, 400, 300, 290].map(&mut is_saved), [false, false, true, true]);
    assert_eq!((0..60).filter(|_| is_saved(10)).count(), 1, "only the last finds no room");
}
