//! When each record of a paced load is due, and where it belongs.

use std::time::{Duration, Instant};

use super::Delays;

/// Its records open the connections, and are not timed.
pub const LEAD_IN: Duration = Duration::from_secs(1);
const VALUE_BYTES: usize = 1024;

/// Records are numbered from 0, and go to the partitions in turn.
#[derive(Clone)]
pub struct Schedule {
    pub start: Instant,
    pub gap: Duration,
    /// Where each partition ended at the start.
    pub first_offsets: Vec<i64>,
}

impl Schedule {
    pub fn due_at(&self, number: u32) -> Instant {
        self.start + self.gap * number
    }

    pub fn number_at(&self, partition: usize, offset: i64) -> u32 {
        let turn = (offset - self.first_offsets[partition]) as usize;
        (turn * self.first_offsets.len() + partition) as u32
    }

    pub fn value_of(number: u32) -> [u8; VALUE_BYTES] {
        let mut value = [0; VALUE_BYTES];
        value[..4].copy_from_slice(&number.to_be_bytes());
        value
    }

    /// It counts from when the record was due and not from when it was sent, so a stall that holds
    /// up the sender is not hidden.
    pub fn time(&self, number: u32, now: Instant, delays: &mut Delays) {
        if self.gap * number >= LEAD_IN {
            delays.add(now - self.due_at(number));
        }
    }
}
