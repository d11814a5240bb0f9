//! What a coordinator needs of the partition that holds its state.

use std::sync::Arc;

use bytes::Bytes;
use protocol::records::Batch;
use protocol::{ErrorCode, LeaderEpoch, Offset};
use replication::Admission;
use storage::Read;

use super::{Append, Denial, NEVER, Partition, State, Whereabouts};
use crate::watcher::Urgency;

/// A leader that has settled and is not draining.
pub struct Standing {
    pub epoch: LeaderEpoch,
    pub high_watermark: Offset,
    /// It has its min ISR, and room on its disk.
    pub takes_writes: bool,
    pub max_batch_bytes: usize,
}

/// A settled leader's epoch, and its log at some time in it. Within the epoch the log is never cut.
#[derive(Clone, Copy)]
pub struct Term {
    pub epoch: LeaderEpoch,
    pub start: Offset,
    pub end: Offset,
}

impl State {
    fn term(&mut self, epoch: LeaderEpoch) -> Result<Term, Denial> {
        let (log, replica) = self.admit(|replica| replica.admit_read(epoch, true))?;
        Ok(Term { epoch: replica.assignment().leader_epoch, start: log.start(), end: log.end() })
    }
}

impl Partition {
    pub fn standing(&self) -> Result<Standing, Denial> {
        let mut state = self.state.lock();
        let max_batch_bytes = state.config.topic.rules.max_batch_bytes;
        let (_, replica) = state.admit(|replica| replica.admit_append(false))?;
        Ok(Standing {
            epoch: replica.assignment().leader_epoch,
            high_watermark: replica.high_watermark(),
            takes_writes: replica.admit_append(true) == Admission::Serve
                && !self.commons.dirs[self.dir].is_full(),
            max_batch_bytes,
        })
    }

    /// Waits until this broker leads and has settled. `None` once the log is gone.
    pub async fn term(&self) -> Option<Term> {
        self.wait(NEVER, |state| match state.log {
            Whereabouts::Gone => Some(None),
            _ => state.term(LeaderEpoch::NONE).ok().map(Some),
        })
        .await
    }

    pub async fn end_of_term(&self, epoch: LeaderEpoch) {
        let is_over = |state: &mut State| matches!(state.term(epoch), Err(Denial::Refuse(_)));
        self.wait(NEVER, |state| is_over(state).then_some(())).await;
    }

    /// Reads batches, committed or not. It is empty if they were replaced while it read.
    pub async fn read_in_term(
        self: &Arc<Self>,
        term: Term,
        from: Offset,
        max_bytes: usize,
    ) -> Result<Bytes, ErrorCode> {
        let read = |state: &mut State| match state.admit(|it| it.admit_read(term.epoch, true)) {
            Ok((log, _)) => {
                let read = log.read(from.max(log.start()), term.end, max_bytes, true);
                Some(read.map_err(|error| self.read_failed(state, "read", &error)))
            }
            Err(Denial::Refuse(code)) => Some(Err(code)),
            Err(Denial::Hold) => None,
        };
        match self.wait(NEVER, read).await? {
            Read::Ready(slice) => Ok(slice.bytes),
            Read::Cold(read) => Ok(self.read_cold(read).await?.bytes),
        }
    }

    /// Appends under acks=all, and only in the epoch on whose state the records were decided.
    pub fn append_in_term(
        self: &Arc<Self>,
        epoch: LeaderEpoch,
        batch: &mut Batch<'_>,
        gathers: bool,
    ) -> Append {
        let state = &mut *self.state.lock();
        match state.term(epoch) {
            Ok(_) => {
                let urgency = if gathers { self.gather(state) } else { Urgency::Now };
                self.append_under_lock(state, batch, true, urgency)
            }
            Err(denial) => Append::Denied(denial),
        }
    }
}
