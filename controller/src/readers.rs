//! The brokers that pull the metadata log from this controller, as DescribeQuorum shows them.

use std::collections::BTreeMap;

use parking_lot::Mutex;
use protocol::messages::QuorumReplica;
use protocol::{BrokerId, Offset};

/// As in Kafka, an observer is listed until it has been silent for five minutes.
const MEMORY_MS: i64 = 300_000;
const MAX_READERS: usize = 1 << 16;

/// Each with where the log ended at its last pull.
#[derive(Default)]
pub struct Readers(Mutex<BTreeMap<BrokerId, (QuorumReplica, u64)>>);

impl Readers {
    /// Broker `id` has `offset` records, and this controller `end`.
    pub fn note(&self, id: BrokerId, offset: u64, end: u64, now_ms: i64) {
        let mut readers = self.0.lock();
        if !id.is_some() || (readers.len() >= MAX_READERS && !readers.contains_key(&id)) {
            return;
        }
        let (reader, earlier_end) = readers.entry(id).or_default();
        if offset >= end {
            reader.last_caught_up_ms = now_ms;
        } else if offset >= *earlier_end {
            // Under steady writes it is never at the end, yet it has all that there was last time.
            reader.last_caught_up_ms = reader.last_fetch_ms;
        }
        (reader.id, reader.log_end) = (id, Offset(offset.min(end) as i64));
        (reader.last_fetch_ms, *earlier_end) = (now_ms, end);
    }

    pub fn recent(&self, now_ms: i64) -> Vec<QuorumReplica> {
        let mut readers = self.0.lock();
        readers.retain(|_, (reader, _)| now_ms.saturating_sub(reader.last_fetch_ms) < MEMORY_MS);
        readers.values().map(|(reader, _)| reader.clone()).collect()
    }
}
