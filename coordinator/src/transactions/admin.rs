//! Listing and describing transactions.

use std::collections::BTreeSet;

use protocol::ErrorCode;
use protocol::messages::{DescribedTxn, ListTxnsRequest, ListedTxn};
use regex::bytes::Regex;

use super::Transactions;
use super::transaction::{Status, Transaction};
use crate::consumer::compile;

/// Kafka's, in which no id is ever seen.
const PASSING_STATES: [&str; 2] = ["Dead", "PrepareEpochFence"];

pub struct TransactionFilter {
    pub unknown_states: Vec<String>,
    states: Vec<Status>,
    producer_ids: BTreeSet<i64>,
    duration_ms: i64,
    pattern: Option<Regex>,
}

impl TransactionFilter {
    pub fn new(request: ListTxnsRequest) -> Result<Self, ErrorCode> {
        let ListTxnsRequest { mut states, producer_ids, duration_ms, pattern } = request;
        let is_wanted = |it: &Status| states.is_empty() || states.contains(&it.name());
        let wanted = Status::ALL.into_iter().filter(is_wanted).collect();
        let known = Status::ALL.map(Status::name);
        states.retain(|name| !known.contains(name) && !PASSING_STATES.contains(&&**name));
        let pattern = pattern.filter(|it| !it.is_empty()).map(|it| compile(&it));
        Ok(Self {
            unknown_states: states,
            states: wanted,
            producer_ids: producer_ids.into_iter().collect(),
            duration_ms,
            pattern: pattern.transpose().map_err(|refusal| refusal.code)?,
        })
    }

    fn passes(&self, transaction: &Transaction, wall_ms: i64) -> bool {
        // Patterns know every other character by this one byte.
        let as_byte = |it: char| if it.is_ascii() { it as u8 } else { u8::MAX };
        let id = || Vec::from_iter(transaction.id.chars().map(as_byte));
        self.states.contains(&transaction.status)
            && (self.producer_ids.is_empty()
                || self.producer_ids.contains(&transaction.producer.id))
            && (self.duration_ms < 0
                || wall_ms.saturating_sub(transaction.start_ms) > self.duration_ms)
            && self.pattern.as_ref().is_none_or(|pattern| pattern.is_match(&id()))
    }
}

impl Transactions {
    pub fn list(&self, filter: &TransactionFilter, wall_ms: i64) -> Vec<ListedTxn> {
        let listed =
            self.by_id.values().filter(|it| filter.passes(it, wall_ms)).map(|it| ListedTxn {
                transactional_id: it.id.to_string(),
                producer_id: it.producer.id,
                state: it.status.name(),
            });
        listed.collect()
    }

    /// When each transaction began that is open, or whose markers are not all written.
    pub fn open_since_ms(&self) -> Vec<i64> {
        let open =
            self.by_id.values().filter(|it| it.status == Status::Ongoing || it.status.is_ending());
        open.map(|it| it.start_ms).filter(|&start_ms| start_ms >= 0).collect()
    }

    pub fn describe(&self, id: &str) -> Result<DescribedTxn, ErrorCode> {
        let transaction = self.by_id.get(id).ok_or(match id {
            "" => ErrorCode::INVALID_REQUEST,
            _ => ErrorCode::TRANSACTIONAL_ID_NOT_FOUND,
        })?;
        Ok(DescribedTxn {
            error: ErrorCode::NONE,
            transactional_id: id.to_owned(),
            state: transaction.status.name(),
            timeout_ms: transaction.timeout_ms,
            start_ms: transaction.start_ms,
            producer_id: transaction.producer.id,
            producer_epoch: transaction.producer.epoch,
            topics: transaction.topics(),
        })
    }
}
