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
            true => bytes > MAX_IDLE_LOG_BYTES || tally.idle_bytes + bytes > part_bytes,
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
        } else {
            self.busy_bytes += share.bytes;
            self.busy_logs += 1;
        }
    }

    fn remove(&mut self, share: &Share) {
        if share.is_idle {
            self.idle_bytes -= share.bytes;
        } else {
            self.busy_bytes -= share.bytes;
            self.busy_logs -= 1;
        }
    }
}
