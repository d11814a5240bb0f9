//! A partition's background work: flushes, chores, checkpoints and its end.

use std::sync::Arc;
use std::time::Duration;

use host::Fault;
use protocol::ErrorCode;
use storage::{Checkpoint, Chore, Flush, Log};
use tokio::time::sleep;

use super::{Agenda, NEVER, Partition, Roll, State, Whereabouts};

const DESCRIPTOR_BACKOFF: Duration = Duration::from_millis(100);

impl State {
    fn flush(&mut self) -> Option<Flush> {
        let flush = self.log()?.flush();
        (self.flushed_to, self.unflushed_since_ms) = (self.replica.log_end(), None);
        Some(flush)
    }

    fn flush_due_ms(&self) -> Option<u64> {
        Some(self.unflushed_since_ms?.saturating_add(self.config.topic.flush_ms.unwrap_or(0)))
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

    /// Call it after anything that may have changed the log.
    pub(super) fn note_chores(&self, state: &mut State) {
        if !(state.is_enrolled(Roll::Untidy) && state.is_enrolled(Roll::Unrecorded))
            && state.log().is_some_and(|log| log.has_chores())
        {
            self.enrol(state, Roll::Untidy);
            self.enrol(state, Roll::Unrecorded);
        }
    }

    /// Call it after a job that has used the log's files.
    pub fn look_for_chores(&self) {
        self.note_chores(&mut self.state.lock());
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

    /// A visit from [`Roll::Untidy`] or [`Agenda::Chores`]. The flush is the one that `flush.ms` calls for.
    pub fn plan_chores(&self, was_enrolled: bool) -> (Option<Chore>, Option<Flush>) {
        let state = &mut *self.state.lock();
        if was_enrolled {
            state.leave(Roll::Untidy);
        }
        let is_flush_due = state.flush_due_ms().is_some_and(|due_ms| due_ms <= self.now_ms());
        let flush = if is_flush_due { state.flush() } else { None };
        (self.maintain(state, false), flush)
    }

    /// A visit from [`Agenda::Retention`].
    pub fn apply_retention(&self) -> Option<Chore> {
        let state = &mut *self.state.lock();
        let chore = self.maintain(state, true);
        let due_ms = state.log().and_then(|log| log.retention_due_ms());
        self.book_log_work(state, Agenda::Retention, due_ms);
        chore
    }

    fn maintain(&self, state: &mut State, with_retention: bool) -> Option<Chore> {
        let flush_due_ms = state.flush_due_ms();
        let Some(log) = state.log() else {
            self.book(state, Agenda::Chores, None);
            return None;
        };
        let (old_start, chore) = (log.start(), log.maintain(with_retention));
        let due_ms = log.chores_due_ms().into_iter().chain(flush_due_ms).min();
        if log.start() != old_start {
            state.wake_all();
            self.enrol(state, Roll::Unrecorded);
        }
        self.book(state, Agenda::Chores, due_ms.and_then(|due_ms| due_ms.try_into().ok()));
        chore
    }

    /// A visit from [`Roll::Unrecorded`]. `None` while the log is away.
    pub fn take_checkpoint(&self) -> Option<Checkpoint> {
        let state = &mut *self.state.lock();
        state.leave(Roll::Unrecorded);
        state.has_missed_checkpoint = matches!(state.log, Whereabouts::Away);
        self.checkpoint_of(state)
    }

    /// Whether the last of those visits found the log away.
    pub fn has_missed_checkpoint(&self) -> bool {
        self.state.lock().has_missed_checkpoint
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
