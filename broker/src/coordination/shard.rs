//! The state of one partition of a coordinator's topic, and the way of a decision into its log.

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use coordinator::{Deferred, Effects, Journal, Name, Step, Ticket};
use host::Watch;
use parking_lot::Mutex;
use protocol::ErrorCode;
use protocol::records::{Batch, Codec};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, timeout_at};
use tracing::{info, warn};

use super::Machine;
use super::commit::{Decided, Wait, Written};
use crate::Broker;
use crate::partition::{Append, Denial, Partition};

/// How long a request waits for a shard that is loading or changing hands. Most take far less, and a
/// client that is turned away backs off for longer.
pub(super) const HOLD: Duration = Duration::from_secs(2);

pub(crate) struct Shard<M> {
    pub broker: Weak<Broker>,
    pub partition: Arc<Partition>,
    pub state: Mutex<State<M>>,
    /// Counts the times that the state was loaded, or given up.
    pub changes: Watch<u64>,
    /// Has the shard's task look at the state again.
    pub alarm: Notify,
    pub is_retired: Watch<bool>,
}

pub(crate) enum State<M> {
    Unloaded,
    /// The log cannot be read.
    Broken,
    Loaded(Box<Loaded<M>>),
}

pub(crate) struct Loaded<M> {
    pub machine: M,
    pub written: Written,
    /// Empty between steps, and kept for its buffers.
    pub out: Effects,
    pub waiting: Waiting,
    /// When the shard's task will next tick.
    pub alarm_ms: u64,
    /// After a failed write there is none before this, as each failure costs a load.
    pub writable_ms: u64,
}

/// What a step has beside the machine's own state.
pub(crate) struct Beside<'a> {
    pub waiting: &'a mut Waiting,
    pub written: &'a mut Written,
}

/// The requests that wait for other members, or for the end of a transaction.
#[derive(Default)]
pub(crate) struct Waiting {
    issued: u64,
    senders: BTreeMap<Ticket, oneshot::Sender<Decided<Deferred>>>,
    ends: BTreeMap<Name, Vec<oneshot::Sender<()>>>,
}

impl Waiting {
    pub fn enter(&mut self) -> (Ticket, oneshot::Receiver<Decided<Deferred>>) {
        let (sender, receiver) = oneshot::channel();
        self.issued += 1;
        self.senders.insert(Ticket(self.issued), sender);
        (Ticket(self.issued), receiver)
    }

    /// It resolves, with an error, at [`Self::note_end`] or when the state is unloaded.
    pub fn end_of(&mut self, id: &str) -> oneshot::Receiver<()> {
        let ((sender, receiver), senders) =
            (oneshot::channel(), self.ends.entry(id.into()).or_default());
        senders.retain(|sender| !sender.is_closed());
        senders.push(sender);
        receiver
    }

    pub fn note_end(&mut self, id: &str) {
        self.ends.remove(id);
    }
}

impl<M: Machine> Shard<M> {
    /// Waits for a shard that is not ready, as far as a request made at `asked_at` may.
    pub async fn decide<T>(
        self: &Arc<Self>,
        broker: &Broker,
        asked_at: Instant,
        decide: impl Fn(&mut M, &mut Step<'_>, Beside<'_>) -> T,
    ) -> Result<Decided<T>, ErrorCode> {
        loop {
            let seen = self.changes.get();
            match self.attempt(broker, &decide) {
                Ok(decided) => return Ok(decided),
                Err(Denial::Refuse(code)) => return Err(code),
                Err(Denial::Hold) => {}
            }
            let change = async {
                match self.partition.standing() {
                    Ok(standing) if !self.is_loaded_in(standing.epoch) => {
                        self.changes.wait_until(|&count| count != seen).await
                    }
                    _ => self.partition.admits_appends().await,
                }
            };
            if timeout_at(asked_at + HOLD, change).await.is_err() {
                return Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS);
            }
        }
    }

    fn is_loaded_in(&self, epoch: protocol::LeaderEpoch) -> bool {
        matches!(&*self.state.lock(), State::Loaded(loaded) if loaded.written.epoch == epoch)
    }

    /// Takes one step, appends its records, and passes on the replies that it frees.
    pub fn attempt<T>(
        self: &Arc<Self>,
        broker: &Broker,
        decide: impl FnOnce(&mut M, &mut Step<'_>, Beside<'_>) -> T,
    ) -> Result<Decided<T>, Denial> {
        let mut state = self.state.lock();
        let standing = self.partition.standing().map_err(|denial| match denial {
            Denial::Hold => Denial::Hold,
            Denial::Refuse(_) => Denial::Refuse(ErrorCode::NOT_COORDINATOR),
        })?;
        let loaded = match &mut *state {
            State::Loaded(loaded) if loaded.written.epoch == standing.epoch => &mut **loaded,
            State::Broken => return Err(Denial::Refuse(ErrorCode::COORDINATOR_NOT_AVAILABLE)),
            _ => return Err(Denial::Hold),
        };
        // Taken under the lock, so that a shard never sees an older image after a newer.
        let (layout, clock) = (M::coordinator(broker).layout.load(), &broker.host.clock);
        let (now_ms, wall_ms) = (clock.monotonic_ms(), clock.wall_ms());
        let mut step = Step {
            image: &layout.image,
            config: &layout.config,
            now_ms,
            wall_ms,
            max_batch_bytes: standing.max_batch_bytes,
            can_write: standing.takes_writes && now_ms >= loaded.writable_ms,
            out: &mut loaded.out,
        };
        let beside = Beside { waiting: &mut loaded.waiting, written: &mut loaded.written };
        let answer = decide(&mut loaded.machine, &mut step, beside);

        let Loaded { out, written, .. } = loaded;
        if !out.journal.is_empty() {
            let format = (standing.max_batch_bytes, M::codec(&layout.config), wall_ms);
            if let Err(why) = self.write(&out.journal, format, written) {
                warn!(
                    "{}: cannot store its {}s' changes, and loads again: {why}",
                    self.partition,
                    M::NOUN
                );
                *state = State::Unloaded;
                self.alarm.notify_one();
                return Err(Denial::Refuse(ErrorCode::COORDINATOR_NOT_AVAILABLE));
            }
            out.journal.clear();
        }
        out.notes.drain(..).for_each(|note| info!("{note}"));
        M::carry_out(self, broker, loaded);
        let Loaded { out, written, waiting, .. } = loaded;
        written.synced.take_if(|synced| synced.has_succeeded());
        let wait = || {
            (standing.high_watermark < written.end || written.synced.is_some()).then(|| Wait {
                partition: self.partition.clone(),
                written: written.clone(),
                deadline: Instant::now() + Duration::from_millis(layout.config.commit_timeout_ms),
            })
        };
        for (ticket, answer) in out.replies.drain(..) {
            if let Some(sender) = waiting.senders.remove(&ticket) {
                drop(sender.send(Decided { answer, wait: wait() }));
            }
        }
        let decided = Decided { answer, wait: wait() };
        self.advance_alarm(loaded);
        Ok(decided)
    }

    fn write(
        &self,
        journal: &Journal,
        (max_batch_bytes, codec, wall_ms): (usize, Codec, i64),
        written: &mut Written,
    ) -> Result<(), String> {
        for records in journal.batches(max_batch_bytes) {
            let batch = Batch::build(wall_ms, &records, codec.into());
            let mut batch = batch.map_err(|error| error.to_string())?;
            if let Some(producer) = journal.producer {
                batch = batch.into_transaction(producer.id, producer.epoch);
            }
            let appended =
                match self.partition.append_in_term(written.epoch, &mut batch, M::GATHERS) {
                    Append::Done(appended) => appended,
                    Append::Denied(Denial::Hold) => return Err("it is changing hands".to_owned()),
                    Append::Denied(Denial::Refuse(code)) => return Err(code.to_string()),
                    Append::Refused(refusal) => return Err(refusal.to_string()),
                };
            written.extend(appended.end, appended.synced);
        }
        Ok(())
    }

    pub fn advance_alarm(&self, loaded: &mut Loaded<M>) {
        let due_ms = loaded.machine.next_deadline_ms();
        if due_ms < loaded.alarm_ms {
            loaded.alarm_ms = due_ms;
            self.alarm.notify_one();
        }
    }
}
