//! A partition's background work: flushes, chores, checkpoints and its end.

use std::sync::Arc;
use std::time::Duration;

use host::Fault;
use protocol::ErrorCode;
use storage::{Checkpoint, Chore, Flush, Log};
use tokio::time::sleep;

use super::{NEVER, Partition, State, Whereabouts};

const DESCRIPTOR_BACKOFF: Duration = Duration::from_millis(100);

impl State {
    fn flush(&mut self) -> Option<Flush> {
        let flush = self.log()?.flush();
        (self.flushed_to, self.unflushed_since_ms) = (self.replica.log_end(), None);
        Some(flush)
    }
}

impl Partition {
    /// The flush that `flush.messages` now calls for, if any.
    pub(super) fn after_append(self: &Arc<Self>, state: &mut State) -> Option<Flush> {
        let unflushed = (state.replica.log_end() - state.flushed_to) as u64;
        let flush = match (state.config.topic.flush_messages, state.config.topic.flush_ms) {
            (Some(most), _) if unflushed >= most => state.flush(),
            (_, Some(0)) => state.flush(),
            (_, Some(_)) if state.unflushed_since_ms.is_none() => {
                state.unflushed_since_ms = Some(self.now_ms());
                None
            }
            _ => None,
        };
        self.note_chores(state);
        flush
    }

    pub(super) fn note_chores(self: &Arc<Self>, state: &mut State) {
        if !state.is_untidy
            && (state.unflushed_since_ms.is_some()
                || state.log().is_some_and(|log| log.has_chores()))
        {
            state.is_untidy = true;
            self.commons.untidy.lock().push(self.clone());
        }
    }

    /// Syncs, or takes the replica offline: a sync that failed once must never be taken to have
    /// worked. It starts at once.
    pub fn sync(
        self: &Arc<Self>,
        flush: Flush,
    ) -> impl Future<Output = Result<(), ErrorCode>> + use<> {
        let partition = self.clone();
        let attempt = move || {
            let (owner, flush) = (partition.clone(), flush.clone());
            partition.commons.host.blocking(move || match flush.run() {
                Ok(()) => Some(Ok(())),
                // The file could not be opened, so no sync has been tried.
                Err(error) if Fault::of(&error) == Fault::NoDescriptors => {
                    owner.report("sync", &error);
                    None
                }
                Err(error) => {
                    owner.fail("sync", &error);
                    Some(Err(ErrorCode::KAFKA_STORAGE_ERROR))
                }
            })
        };
        let first = attempt();
        async move {
            let mut outcome = first.await;
            loop {
                if let Some(outcome) = outcome {
                    return outcome;
                }
                sleep(DESCRIPTOR_BACKOFF).await;
                outcome = attempt().await;
            }
        }
    }

    /// The flush that `flush.ms` calls for. For a partition taken off the untidy list.
    pub fn due_flush(self: &Arc<Self>) -> Option<Flush> {
        let state = &mut *self.state.lock();
        let age_ms = state.unflushed_since_ms.map(|since_ms| self.now_ms() - since_ms)?;
        if state.config.topic.flush_ms.is_some_and(|most_ms| age_ms < most_ms) {
            None
        } else {
            state.flush()
        }
    }

    pub fn plan_chore(&self, with_retention: bool) -> Option<Chore> {
        let mut state = self.state.lock();
        let log = state.log()?;
        let old_start = log.start();
        let chore = log.maintain(with_retention);
        if log.start() != old_start {
            state.wake_all();
        }
        chore
    }

    /// Puts the partition back on the untidy list, if it belongs there.
    pub fn relist(self: &Arc<Self>, was_taken_off: bool) {
        let state = &mut *self.state.lock();
        state.is_untidy &= !was_taken_off;
        self.note_chores(state);
    }

    /// `None` while the log is away.
    pub fn checkpoint(&self) -> Option<Checkpoint> {
        self.checkpoint_of(&mut self.state.lock())
    }

    fn checkpoint_of(&self, state: &mut State) -> Option<Checkpoint> {
        let (log_start, high_watermark) = (state.log()?.start(), state.replica.high_watermark());
        Some(Checkpoint { partition: self.name.partition, high_watermark, log_start })
    }

    /// Ends all service, and hands over the log with its last checkpoint, if it is here.
    pub fn try_retire(&self) -> Option<(Log, Checkpoint)> {
        self.retire_now(&mut self.state.lock())
    }

    /// Like [`Self::try_retire`], but waits for a log that is away.
    pub async fn retire(&self) -> Option<(Log, Checkpoint)> {
        self.wait(NEVER, |state| {
            (!matches!(state.log, Whereabouts::Away)).then(|| self.retire_now(state))
        })
        .await
    }

    fn retire_now(&self, state: &mut State) -> Option<(Log, Checkpoint)> {
        let checkpoint = self.checkpoint_of(state)?;
        let log = state.take_log(Whereabouts::Gone)?;
        state.unflushed_since_ms = None;
        state.wake_all();
        Some((*log, checkpoint))
    }
}
