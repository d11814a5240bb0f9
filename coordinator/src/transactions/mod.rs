//! The transactional ids of one partition of the transactions topic.
//!
//! An outcome is decided by a record. Once that is committed, the driver has a marker written in each
//! of the transaction's partitions, and reports back. Until then the id begins no other transaction.

mod admin;
mod requests;
mod stored;
mod transaction;

use std::collections::BTreeMap;

use protocol::ErrorCode;
use protocol::messages::TopicPartitions;

pub use admin::TransactionFilter;
pub use stored::TransactionLoader;
use transaction::{Status, Transaction};

use crate::deadlines::Deadlines;
use crate::{Name, Step};

pub struct Transactions {
    by_id: BTreeMap<Name, Transaction>,
    timeouts: Deadlines,
    next_expiry_ms: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Producer {
    pub id: i64,
    pub epoch: i16,
}

/// Why a request has no answer. All but the first call for another attempt.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Setback {
    Refused(ErrorCode),
    /// The id's last transaction has markers to be written.
    Ending,
    NeedsProducerId,
}

impl From<ErrorCode> for Setback {
    fn from(code: ErrorCode) -> Self {
        Self::Refused(code)
    }
}

/// The markers that a decided transaction needs. None may be written before the step's records are
/// committed. [`Transactions::complete`] must follow.
#[derive(Clone, Debug, PartialEq)]
pub struct Ending {
    pub transactional_id: Name,
    pub producer: Producer,
    pub is_commit: bool,
    pub decided_ms: i64,
    pub topics: Vec<TopicPartitions>,
}

impl Transactions {
    /// The markers of the transactions that were decided are asked for again.
    fn new(by_id: BTreeMap<Name, Transaction>, step: &mut Step<'_>) -> Self {
        let mut timeouts = Deadlines::default();
        for transaction in by_id.values() {
            if transaction.status == Status::Ongoing {
                let timeout_ms = i64::from(transaction.timeout_ms.max(0));
                let spent_ms =
                    step.wall_ms.saturating_sub(transaction.start_ms).clamp(0, timeout_ms);
                timeouts.arm(&transaction.id, step.now_ms + (timeout_ms - spent_ms) as u64);
            }
            step.out.endings.extend(transaction.ending());
        }
        let next_expiry_ms = step.now_ms + step.config.transactions.expiry_check_interval_ms;
        Self { by_id, timeouts, next_expiry_ms }
    }

    pub fn count(&self) -> usize {
        self.by_id.len()
    }

    /// All of an [`Ending`]'s markers are committed.
    pub fn complete(&mut self, ending: &Ending, step: &mut Step<'_>) -> Result<(), ErrorCode> {
        writable(step)?;
        let found = self.by_id.get_mut(&ending.transactional_id);
        if let Some(transaction) = found.filter(|it| it.decided_ms == ending.decided_ms) {
            transaction.complete(step);
        }
        Ok(())
    }

    /// When [`Self::tick`] next has something to do.
    pub fn next_deadline_ms(&self) -> u64 {
        self.timeouts.next_ms().unwrap_or(u64::MAX).min(self.next_expiry_ms)
    }

    /// Does all that is due, or nothing if it cannot write.
    pub fn tick(&mut self, step: &mut Step<'_>) {
        if !step.can_write {
            return;
        }
        while let Some(id) = self.timeouts.take_due(step.now_ms) {
            let Some(transaction) = self.by_id.get_mut(&id) else { continue };
            let timeout_ms = transaction.timeout_ms;
            step.note_transaction(&id, format_args!("aborted, as it was open for {timeout_ms} ms"));
            transaction.raise_epoch(true);
            transaction.decide(false, step);
        }
        if self.next_expiry_ms <= step.now_ms {
            let config = &step.config.transactions;
            self.next_expiry_ms = step.now_ms + config.expiry_check_interval_ms;
            let oldest_ms = step.wall_ms.saturating_sub(config.id_expiry_ms);
            self.by_id.retain(|id, transaction| {
                let stays = !transaction.status.is_idle() || transaction.update_ms > oldest_ms;
                if !stays {
                    step.out.journal.put_transaction(id, &[]);
                }
                stays
            });
        }
    }
}

fn writable(step: &Step<'_>) -> Result<(), ErrorCode> {
    step.check_writable().map_err(|refusal| refusal.code)
}
