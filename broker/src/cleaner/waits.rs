//! Telling when tombstones have waited for other replicas for longer than a pass can explain.

use std::collections::BTreeMap;

use protocol::PartitionId;

const LONG_MS: u64 = 3_600_000;

/// When each partition's wait will be a long one, or `None` once that has been said.
#[derive(Default)]
pub struct Waits {
    last_round: BTreeMap<PartitionId, Option<u64>>,
    this_round: BTreeMap<PartitionId, Option<u64>>,
}

impl Waits {
    /// True once in each wait that lasts long.
    pub fn note(&mut self, id: PartitionId, now_ms: u64) -> bool {
        let mut long_at_ms = self.last_round.remove(&id).unwrap_or(Some(now_ms + LONG_MS));
        let is_news = long_at_ms.take_if(|at_ms| *at_ms <= now_ms).is_some();
        self.this_round.insert(id, long_at_ms);
        is_news
    }

    /// The waits that were not noted in it are over.
    pub fn end_round(&mut self) {
        self.last_round = std::mem::take(&mut self.this_round);
    }
}

#[cfg(test)]
mod tests {
    use protocol::Uuid;

    use super::*;

    #[test]
    fn a_wait_is_told_once_and_only_if_it_lasts_without_a_break() {
        let (mut waits, id) = (Waits::default(), PartitionId { topic: Uuid(7), index: 0 });
        let told = (0..20).filter(|round| {
            let is_told = ![3, 12].contains(round) && waits.note(id, round * LONG_MS / 4);
            waits.end_round();
            is_told
        });
        assert_eq!(Vec::from_iter(told), [8, 17]);
    }
}
