//! Holding an answer back until the records that it rests on are committed.

use std::sync::Arc;

use protocol::{ErrorCode, LeaderEpoch, Offset};
use tokio::time::Instant;

use crate::alarm::Alarm;
use crate::partition::{Partition, Synced};

/// All that a shard has loaded or written so far.
#[derive(Clone)]
pub(crate) struct Written {
    pub epoch: LeaderEpoch,
    pub end: Offset,
    /// The last sync that the topic's settings called for. It covers those before it.
    pub synced: Option<Synced>,
}

pub(super) struct Wait {
    pub partition: Arc<Partition>,
    pub written: Written,
    pub deadline: Instant,
}

impl Written {
    pub fn extend(&mut self, end: Offset, synced: Option<Synced>) {
        (self.end, self.synced) = (end, synced.or(self.synced.take()));
    }

    /// Waits until it is committed, or can no longer be seen to be.
    pub async fn safety(&self, partition: &Partition) -> Result<(), ErrorCode> {
        if let Some(synced) = &self.synced {
            synced.outcome().await?;
        }
        match partition.acknowledgement(self.epoch, self.end).await {
            // The watermark has passed the records, whatever has become of the ISR since.
            ErrorCode::NONE | ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND => Ok(()),
            code => Err(code),
        }
    }
}

impl Wait {
    async fn outcome(&self, alarm: &Alarm) -> Result<(), ErrorCode> {
        match alarm.within(self.deadline, self.written.safety(&self.partition)).await {
            Some(safety) => safety.map_err(|_| ErrorCode::NOT_COORDINATOR),
            // The state may stay as it is: every later answer waits for these records too.
            None => Err(ErrorCode::COORDINATOR_NOT_AVAILABLE),
        }
    }
}

/// An answer, which nobody may see yet unless it has no wait.
pub struct Decided<T> {
    pub(super) answer: T,
    pub(super) wait: Option<Wait>,
}

impl<T> Decided<T> {
    pub fn if_committed(self) -> Result<T, Self> {
        if self.wait.is_none() { Ok(self.answer) } else { Err(self) }
    }

    pub async fn committed(self) -> Result<T, ErrorCode> {
        let Some(wait) = self.wait else { return Ok(self.answer) };
        wait.outcome(&Alarm::default()).await.map(|()| self.answer)
    }

    pub async fn committed_or(self, alarm: Alarm, refuse: impl FnOnce(T, ErrorCode) -> T) -> T {
        let Some(wait) = self.wait else { return self.answer };
        match wait.outcome(&alarm).await {
            Ok(()) => self.answer,
            Err(error) => refuse(self.answer, error),
        }
    }

    /// For what tells a client nothing.
    pub(super) fn into_uncommitted(self) -> T {
        self.answer
    }
}

impl<T, E> Decided<Result<T, E>> {
    /// For an error that does not rest on the state's records.
    pub(super) fn transpose(self) -> Result<Decided<T>, E> {
        self.answer.map(|answer| Decided { answer, wait: self.wait })
    }
}
