//! A leader's appends, and their acknowledgement.

use std::sync::Arc;

use protocol::records::Batch;
use protocol::{ErrorCode, LeaderEpoch, Offset, Refusal};

use super::{Audience, Denial, NEVER, Partition, State, Synced, Whereabouts};
use crate::watcher::Urgency;

pub enum Append {
    Done(Appended),
    Denied(Denial),
    Refused(Refusal),
}

pub struct Appended {
    pub base_offset: Offset,
    pub end: Offset,
    pub max_timestamp: i64,
    pub epoch: LeaderEpoch,
    pub log_start: Offset,
    /// To be awaited before the write is acknowledged.
    pub synced: Option<Synced>,
}

impl Partition {
    /// Gives a validated batch its offsets and stores it, unless it is there already.
    pub fn append(self: &Arc<Self>, batch: &mut Batch<'_>, needs_min_isr: bool) -> Append {
        self.append_under_lock(&mut self.state.lock(), batch, needs_min_isr, Urgency::Now)
    }

    pub(super) fn append_under_lock(
        self: &Arc<Self>,
        state: &mut State,
        batch: &mut Batch<'_>,
        needs_min_isr: bool,
        for_followers: Urgency,
    ) -> Append {
        let syncs_by_count = state.config.topic.flush_messages.is_some();
        let (log, replica) = match state.admit(|replica| replica.admit_append(needs_min_isr)) {
            Ok(admitted) => admitted,
            Err(denial) => return Append::Denied(denial),
        };
        let (epoch, log_start) = (replica.assignment().leader_epoch, log.start());
        match log.check_sequence(&batch.header) {
            Ok(None) => {}
            // Being in the log is not being committed or synced, so it waits like the original.
            Ok(Some(original)) => {
                let flush = syncs_by_count.then(|| log.flush());
                return Append::Done(Appended {
                    base_offset: original.base_offset,
                    end: original.last_offset + 1,
                    max_timestamp: original.max_timestamp,
                    epoch,
                    log_start,
                    synced: flush.map(|flush| self.sync_in_turn(state, flush)),
                });
            }
            Err(refusal) => return Append::Refused(refusal),
        }
        let base_offset = log.end();
        (batch.header.base_offset, batch.header.leader_epoch) = (base_offset, epoch);
        if let Err(error) = self.append_to(log, batch) {
            let why = format!("The leader cannot write: {}.", error.kind());
            return Append::Refused(ErrorCode::KAFKA_STORAGE_ERROR.because(why));
        }
        let end = log.end();
        state.notify(Audience::Followers, for_followers);
        self.react(state, |replica, now_ms, out| replica.appended(end, now_ms, out));
        let synced = self.after_append(state).map(|flush| self.sync_in_turn(state, flush));
        let max_timestamp = batch.header.max_timestamp;
        Append::Done(Appended { base_offset, end, max_timestamp, epoch, log_start, synced })
    }

    /// For what the log has somewhere already. Its writer waits for the whole log.
    pub(super) fn append_nothing(self: &Arc<Self>, state: &mut State) -> Append {
        let syncs_by_count = state.config.topic.flush_messages.is_some();
        let (log, replica) = match state.admit(|replica| replica.admit_append(true)) {
            Ok(admitted) => admitted,
            Err(denial) => return Append::Denied(denial),
        };
        let (epoch, log_start, end) = (replica.assignment().leader_epoch, log.start(), log.end());
        let synced = syncs_by_count.then(|| log.flush()).map(|it| self.sync_in_turn(state, it));
        Append::Done(Appended {
            base_offset: end,
            end,
            max_timestamp: -1,
            epoch,
            log_start,
            synced,
        })
    }

    /// Waits until an append would no longer be held.
    pub async fn admits_appends(&self) {
        self.wait(NEVER, |state| {
            (state.admit(|replica| replica.admit_append(false)).err() != Some(Denial::Hold))
                .then_some(())
        })
        .await;
    }

    /// The answer to an acks=all write.
    pub async fn acknowledgement(&self, epoch: LeaderEpoch, end: Offset) -> ErrorCode {
        self.wait(end, |state| match state.log {
            Whereabouts::Gone => Some(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            Whereabouts::Offline(_) => Some(ErrorCode::KAFKA_STORAGE_ERROR),
            _ => state.replica.acknowledgement(epoch, end),
        })
        .await
    }

    /// Raises the log's start to `offset`, where -1 is the watermark, and returns that offset.
    pub async fn delete_records(self: &Arc<Self>, offset: Offset) -> Result<Offset, ErrorCode> {
        self.wait(NEVER, |state| {
            let (log, replica) =
                match state.admit(|replica| replica.admit_read(LeaderEpoch::NONE, true)) {
                    Ok(admitted) => admitted,
                    Err(Denial::Refuse(code)) => return Some(Err(code)),
                    Err(Denial::Hold) => return None,
                };
            let start = if offset == Offset::NONE { replica.high_watermark() } else { offset };
            if !(Offset(0)..=replica.high_watermark()).contains(&start) {
                return Some(Err(ErrorCode::OFFSET_OUT_OF_RANGE));
            }
            log.advance_start(start);
            self.note_chores(state);
            state.wake_all();
            Some(Ok(start))
        })
        .await
    }

    pub fn begin_stopping(self: &Arc<Self>) {
        self.react(&mut self.state.lock(), |replica, _, out| replica.begin_stopping(out));
    }

    pub fn is_drained(&self) -> bool {
        self.state.lock().replica.is_drained()
    }
}
