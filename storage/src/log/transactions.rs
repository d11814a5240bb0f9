//! What a log knows of transactions, and what it lets them write.

use std::ops::Range;

use bytes::Bytes;
use protocol::messages::{AbortedTransaction, ActiveProducer};
use protocol::records::Marker;
use protocol::{ErrorCode, Offset};

use super::Log;
use crate::holes::StandIn;
use crate::producers::Footing;

impl Log {
    /// Below it, every transaction has ended, and its marker is below `high_watermark`.
    pub fn stable_offset(&self, high_watermark: Offset) -> Offset {
        let Some(transactions) = self.producers.transactions() else { return high_watermark };
        transactions.stable_offset(high_watermark).max(self.start.min(high_watermark))
    }

    /// A hole whose batches were never seen may hold a marker, or the start of a transaction.
    fn check_sight(&self) -> Result<(), ErrorCode> {
        let is_blind = self.holes.iter().any(|hole| hole.is_blind);
        if is_blind { Err(ErrorCode::KAFKA_STORAGE_ERROR) } else { Ok(()) }
    }

    /// For a read of `from..below`, which is stable: the aborted transactions that it may meet, and
    /// where it must end for the list to be whole.
    pub fn aborted_within(
        &self,
        from: Offset,
        below: Offset,
    ) -> Result<(Vec<AbortedTransaction>, Offset), ErrorCode> {
        let Some(transactions) = self.producers.transactions() else {
            return Ok((Vec::new(), below));
        };
        self.check_sight().map(|()| transactions.aborted_within(from, below))
    }

    /// Where a producer stands in this log. It fails while that cannot be told.
    pub fn footing(&self, producer_id: i64) -> Result<Option<Footing>, ErrorCode> {
        self.check_sight().map(|()| self.producers.footing(producer_id))
    }

    /// What stands in for lost offsets, if the log knows of abort markers among them. Without those,
    /// readers would take a producer's next transaction for a part of the aborted one.
    pub(super) fn gap_with_abort_markers(&self, offsets: &Range<Offset>) -> Option<Bytes> {
        let (mut bytes, mut next) = (Vec::new(), offsets.start);
        let fill = |bytes: &mut Vec<u8>, mut from: Offset, to: Offset| {
            while from < to {
                let (epoch, end) = self.epochs.span_at(from);
                bytes.extend(
                    StandIn::Gap.batches(from..end.min(to), epoch).flat_map(|it| it.to_vec()),
                );
                from = end;
            }
        };
        for (offset, producer_id) in self.producers.transactions()?.abort_markers(offsets) {
            fill(&mut bytes, next, offset);
            let producer_epoch = self.producers.footing(producer_id).map_or(0, |it| it.epoch);
            let marker =
                Marker { producer_id, producer_epoch, coordinator_epoch: -1, ..Marker::default() };
            let mut batch = marker.to_batch(0);
            (batch.header.base_offset, batch.header.leader_epoch) = (offset, self.epoch_at(offset));
            bytes.extend(batch.to_vec());
            next = offset + 1;
        }
        (next > offsets.start).then(|| {
            fill(&mut bytes, next, offsets.end);
            bytes.into()
        })
    }

    pub fn describe_producers(&self) -> Vec<ActiveProducer> {
        self.producers.describe()
    }
}
