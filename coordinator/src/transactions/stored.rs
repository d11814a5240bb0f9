//! The records of the transactions topic. They are Kafka's, with tags of our own.

use std::collections::BTreeMap;

use bytes::Bytes;
use protocol::messages::TopicPartitions;
use protocol::records::{Batch, Records};
use protocol::{Offset, messages};

use super::transaction::{Status, Transaction};
use super::{Producer, Transactions};
use crate::stored::{Value, decode, malformed};
use crate::{LoadError, Name, Step};

const VERSION_TWO: i16 = 2;

messages! {
    Stored {
        producer_id: i64;
        producer_epoch: i16;
        timeout_ms: i32;
        status: i8;
        topics: Option<Vec<TopicPartitions>>;
        update_ms: i64;
        start_ms: i64;
        spent_id: i64, in 1.., tag 0, or -1;
        next_id: i64, in 1.., tag 1, or -1;
        client_version: i16, in 1.., tag 2;
        decided_ms: i64, in 1.., tag 10000;
        former_id: i64, in 1.., tag 10001, or -1;
        former_epoch: i16, in 1.., tag 10002;
    }
}

impl Value for Stored {
    const WRITTEN: i16 = 1;
    const NEWEST: i16 = 1;
    const FIRST_FLEXIBLE: i16 = 1;
}

impl Transaction {
    pub(super) fn encode(&self) -> Bytes {
        let stored = Stored {
            producer_id: self.producer.id,
            producer_epoch: self.producer.epoch,
            timeout_ms: self.timeout_ms,
            status: self.status as i8,
            topics: (self.status != Status::Empty).then(|| self.topics()),
            update_ms: self.update_ms,
            start_ms: self.start_ms,
            spent_id: self.spent_id.unwrap_or(-1),
            next_id: self.next_id.unwrap_or(-1),
            client_version: if self.is_version_two { VERSION_TWO } else { 0 },
            decided_ms: self.decided_ms,
            former_id: self.former.map_or(-1, |former| former.id),
            former_epoch: self.former.map_or(0, |former| former.epoch),
        };
        stored.encode()
    }

    fn restore(id: &str, stored: Stored, at: Offset) -> Result<Self, LoadError> {
        let status = Status::ALL.into_iter().find(|&status| status as i8 == stored.status);
        let known = |id: i64| (id >= 0).then_some(id);
        let topics = stored.topics.into_iter().flatten();
        Ok(Self {
            id: id.into(),
            producer: Producer { id: stored.producer_id, epoch: stored.producer_epoch },
            next_id: known(stored.next_id),
            former: known(stored.former_id).map(|id| Producer { id, epoch: stored.former_epoch }),
            spent_id: known(stored.spent_id),
            timeout_ms: stored.timeout_ms,
            status: status.ok_or(LoadError::FromNewerRelease(at))?,
            partitions: topics
                .map(|it| (it.name.into(), it.partitions.into_iter().collect()))
                .collect(),
            start_ms: stored.start_ms,
            update_ms: stored.update_ms,
            decided_ms: stored.decided_ms,
            is_version_two: stored.client_version >= VERSION_TWO,
        })
    }
}

#[derive(Default)]
pub struct TransactionLoader(BTreeMap<Name, Transaction>);

impl TransactionLoader {
    /// Takes the batches in the log's order.
    pub fn replay(&mut self, batch: &Batch<'_>) -> Result<(), LoadError> {
        let at = batch.header.base_offset;
        batch.verify().map_err(malformed(at))?;
        if batch.header.is_control() {
            return Ok(());
        }
        for record in Records(&batch.decompress().map_err(malformed(at))?) {
            let record = record.map_err(malformed(at))?;
            // The key's type, and the id's length.
            let Some([0, 0, _, _, id @ ..]) = record.key else { continue };
            let id = str::from_utf8(id).map_err(malformed(at))?;
            match decode(record.value, at)? {
                Some(stored) => {
                    let transaction = Transaction::restore(id, stored, at)?;
                    self.0.insert(transaction.id.clone(), transaction)
                }
                None => self.0.remove(id),
            };
        }
        Ok(())
    }

    /// It writes nothing.
    pub fn finish(self, step: &mut Step<'_>) -> Transactions {
        Transactions::new(self.0, step)
    }
}
