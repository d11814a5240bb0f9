//! What producers ask, and the leaders on their behalf. A refused request changes nothing.

use protocol::ErrorCode;

use super::transaction::{Status, Transaction};
use super::{Producer, Setback, Transactions, writable};
use crate::stored::MAX_ID_BYTES;
use crate::{Journal, Step};

/// The most that a record takes beside its id and its partitions.
const FIXED_RECORD_BYTES: usize = 160;
/// The most that a topic takes in it, beside its name and its partitions' indexes.
const FIXED_TOPIC_BYTES: usize = 8;

/// The id that the driver has fetched after [`Setback::NeedsProducerId`], if `is_needed`.
fn take(spare_id: Option<i64>, is_needed: bool) -> Result<Option<i64>, Setback> {
    is_needed.then(|| spare_id.ok_or(Setback::NeedsProducerId)).transpose()
}

impl Transactions {
    fn find(&mut self, id: &str) -> Result<&mut Transaction, ErrorCode> {
        self.by_id.get_mut(id).ok_or(match id {
            "" => ErrorCode::INVALID_REQUEST,
            _ => ErrorCode::INVALID_PRODUCER_ID_MAPPING,
        })
    }

    /// InitProducerId. An instance that goes on after an error names itself in `claimed`. Any other
    /// fences the one before it.
    pub fn init(
        &mut self,
        id: &str,
        timeout_ms: i32,
        claimed: Option<Producer>,
        spare_id: Option<i64>,
        step: &mut Step<'_>,
    ) -> Result<Producer, Setback> {
        let fits = Journal::fits(1, FIXED_RECORD_BYTES + id.len(), step.max_batch_bytes);
        if id.is_empty() || id.len() > MAX_ID_BYTES || !fits {
            return Err(ErrorCode::INVALID_REQUEST.into());
        } else if !(1..=step.config.transactions.max_timeout_ms).contains(&timeout_ms) {
            return Err(ErrorCode::INVALID_TRANSACTION_TIMEOUT.into());
        }
        writable(step)?;
        let Some(transaction) = self.by_id.get_mut(id) else {
            let fresh = Transaction::new(id, spare_id.ok_or(Setback::NeedsProducerId)?);
            let fresh = Transaction { timeout_ms, former: claimed, ..fresh };
            let transaction = self.by_id.entry(fresh.id.clone()).or_insert(fresh);
            transaction.store(step);
            return Ok(transaction.producer);
        };
        let is_retry = claimed.is_some() && claimed == transaction.former;
        if let Some(claimed) = claimed.filter(|_| !is_retry) {
            transaction.check_holder(claimed).map_err(|_| ErrorCode::PRODUCER_FENCED)?;
        }
        if transaction.status == Status::Ongoing {
            step.note_transaction(id, "aborted, as a producer has started with its id");
            self.timeouts.cancel(id);
            transaction.raise_epoch(claimed.is_some());
            transaction.decide(false, step);
        }
        if transaction.status.is_ending() {
            return Err(Setback::Ending);
        }
        let next_id = take(spare_id, transaction.needs_id((!is_retry).into()))?;
        if !is_retry {
            transaction.raise_epoch(claimed.is_some());
        }
        next_id.into_iter().for_each(|id| transaction.renew_id(id));
        (transaction.status, transaction.timeout_ms) = (Status::Empty, timeout_ms);
        transaction.start_ms = -1;
        transaction.store(step);
        Ok(transaction.producer)
    }

    /// Adds partitions to the producer's transaction, which the first of them begins. Even a repeat is
    /// stored, since a deposed coordinator would answer it from an earlier transaction.
    pub fn add(
        &mut self,
        id: &str,
        producer: Producer,
        partitions: &[(&str, i32)],
        step: &mut Step<'_>,
    ) -> Result<(), Setback> {
        let transaction = self.find(id)?;
        transaction.check_holder(producer)?;
        if transaction.status.is_ending() {
            return Err(Setback::Ending);
        }
        writable(step)?;
        let mut all = transaction.partitions.clone();
        for &(topic, index) in partitions {
            match all.get_mut(topic) {
                Some(indexes) => indexes.insert(index),
                None => all.entry(topic.into()).or_default().insert(index),
            };
        }
        let bytes = all.iter().map(|(name, it)| FIXED_TOPIC_BYTES + name.len() + 4 * it.len());
        let bytes = FIXED_RECORD_BYTES + id.len() + bytes.sum::<usize>();
        if !Journal::fits(1, bytes, step.max_batch_bytes) {
            step.note_transaction(id, "its partitions do not fit in the topic's max.message.bytes");
            return Err(ErrorCode::INVALID_REQUEST.into());
        }
        transaction.partitions = all;
        let begins = transaction.status != Status::Ongoing;
        if begins {
            (transaction.status, transaction.start_ms) = (Status::Ongoing, step.wall_ms);
            transaction.former = None;
        }
        transaction.store(step);
        if begins {
            let (id, due_ms) = (transaction.id.clone(), step.after(transaction.timeout_ms));
            self.timeouts.arm(&id, due_ms);
        }
        Ok(())
    }

    /// For each partition, whether it is in the producer's open transaction.
    pub fn verify(
        &mut self,
        id: &str,
        producer: Producer,
        partitions: &[(&str, i32)],
    ) -> Result<Vec<bool>, Setback> {
        let transaction = self.find(id)?;
        transaction.check_holder(producer)?;
        Ok(partitions.iter().map(|&(topic, index)| transaction.contains(topic, index)).collect())
    }

    /// EndTxn under version 1, where one epoch spans many transactions.
    pub fn end(
        &mut self,
        id: &str,
        producer: Producer,
        is_commit: bool,
        step: &mut Step<'_>,
    ) -> Result<Producer, Setback> {
        let transaction = self.find(id)?;
        transaction.check_holder(producer)?;
        if transaction.status == Status::Ongoing {
            writable(step)?;
            transaction.is_version_two = false;
            transaction.decide(is_commit, step);
            self.timeouts.cancel(id);
        } else if transaction.status.outcome() != Some(is_commit) {
            return Err(ErrorCode::INVALID_TXN_STATE.into());
        } else {
            // A deposed coordinator would speak of an earlier transaction. It cannot commit this record.
            writable(step)?;
            transaction.store(step);
        }
        Ok(producer)
    }

    /// EndTxn under version 2. Returns who the producer is from now on.
    pub fn end_and_raise(
        &mut self,
        id: &str,
        producer: Producer,
        is_commit: bool,
        spare_id: Option<i64>,
        step: &mut Step<'_>,
    ) -> Result<Producer, Setback> {
        let transaction = self.find(id)?;
        if transaction.former == Some(producer) {
            return transaction.end_again(is_commit, spare_id, step);
        }
        transaction.check_holder(producer)?;
        if transaction.status.is_ending() {
            return Err(Setback::Ending);
        } else if is_commit && transaction.status != Status::Ongoing {
            return Err(ErrorCode::INVALID_TXN_STATE.into());
        }
        // A producer may abort without knowing whether any of its writes has come.
        writable(step)?;
        let next_id = take(spare_id, transaction.needs_id(1))?;
        transaction.is_version_two = true;
        transaction.raise_epoch(true);
        transaction.decide_with(is_commit, next_id, step);
        let holder = transaction.holder();
        self.timeouts.cancel(id);
        Ok(holder)
    }
}

impl Transaction {
    /// For a producer that has not heard of its transaction's end.
    fn end_again(
        &mut self,
        is_commit: bool,
        spare_id: Option<i64>,
        step: &mut Step<'_>,
    ) -> Result<Producer, Setback> {
        if self.status.outcome().ok_or(ErrorCode::PRODUCER_FENCED)? != is_commit {
            return Err(ErrorCode::INVALID_TXN_STATE.into());
        }
        // A time-out has taken the last epoch.
        if let Some(id) = take(spare_id, self.needs_id(0))? {
            writable(step)?;
            self.renew_id(id);
            self.store(step);
        }
        Ok(self.holder())
    }
}
