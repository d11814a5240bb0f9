//! One hosted partition: its log and its replication rules, joined under one lock.
//!
//! Nothing slow happens under that lock. For a cut the log is taken out; until it is back, every
//! request is held and new metadata waits.

mod commons;
mod compact;
mod coordinate;
mod damage;
mod duties;
mod effects;
mod follow;
mod gather;
mod offline;
mod read;
mod received;
mod seat;
mod syncs;
mod transact;
mod upkeep;
mod write;

use std::future::poll_fn;
use std::io;
use std::sync::{Arc, Weak};
use std::task::{Poll, Waker};

use controller_client::Refused;
use parking_lot::Mutex;
use protocol::messages::{EpochEnd, LeaderHint};
use protocol::node::ReplicaData;
use protocol::{BrokerId, ErrorCode, LeaderEpoch, Offset};
use replication::{Admission, Assignment, Effects, History, Replica};
use storage::{Log, LogName};

pub use commons::Commons;
pub use compact::Question;
pub use coordinate::Term;
use damage::Damage;
pub use damage::Holes;
use duties::Places;
pub use duties::{Agenda, Roll};
pub use follow::Followed;
use gather::Gathering;
pub use read::{Audience, ConsumerRead, FollowerRead, Lookup, Sight, Subscription};
pub use seat::Seat;
use seat::Service;
pub use syncs::Synced;
use syncs::Syncs;
pub use transact::{Barrier, Entrant, Guard, Origin, Permit};
pub use write::Append;

use crate::config::PartitionConfig;
use crate::watcher::{Urgency, Watcher};

pub struct Partition {
    pub name: LogName,
    /// Its place in `log.dirs`.
    pub dir: usize,
    commons: Arc<Commons>,
    state: Mutex<State>,
    /// To queue the partition for background work.
    this: Weak<Self>,
}

struct State {
    replica: Replica,
    log: Whereabouts,
    service: Service,
    damage: Damage,
    config: Arc<PartitionConfig>,
    /// Metadata that came while the log was away.
    deferred: Option<Assignment>,
    /// Likewise, the last reply of a leader that was mere news.
    missed_news: Option<Box<(BrokerId, ReplicaData)>>,
    subscribers: Vec<Subscriber>,
    /// Each is woken when the watermark reaches its offset, and by any change of role.
    waiters: Vec<(Offset, Waker)>,
    /// Counts the times that all waiters were woken.
    wakings: u64,
    /// Where the last flush ended, and when the first record after it came.
    flushed_to: Offset,
    unflushed_since_ms: Option<u64>,
    has_missed_checkpoint: bool,
    places: Places,
    /// The leader's last reply said that its watermark waits for this replica.
    is_awaited: bool,
    /// The last leader epoch in which it offered its seat because of a full disk.
    made_way_in: Option<LeaderEpoch>,
    /// Its log may be from before a time in which it was not assigned.
    may_have_left: bool,
    /// An election may rely on its log: it has a seat, or has lost one by a crash.
    is_counted_on: bool,
    /// The last stable offset when the log was last taken out.
    stable_when_taken: Offset,
    newcomers: transact::Newcomers,
    gathering: Gathering,
    syncs: Syncs,
}

enum Whereabouts {
    Here(Box<Log>),
    Away,
    /// It cannot be vouched for, and is kept only to be deleted.
    Offline(Option<Box<Log>>),
    /// Closed or deleted.
    Gone,
}

struct Subscriber {
    watcher: Arc<Watcher>,
    slot: usize,
    audience: Audience,
}

/// For waiters that only a change of role or ISR can satisfy.
const NEVER: Offset = Offset(i64::MAX);

struct Epochs<'a>(&'a Log);

impl History for Epochs<'_> {
    fn epoch_end(&self, epoch: LeaderEpoch) -> EpochEnd {
        self.0.epoch_end(epoch)
    }
}

impl std::fmt::Display for Partition {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}-{}", self.name.topic, self.name.partition.index)
    }
}

impl State {
    /// The log, if the rules let the request through.
    fn admit(
        &mut self,
        rule: impl FnOnce(&Replica) -> Admission,
    ) -> Result<(&mut Log, &mut Replica), Denial> {
        match (&mut self.log, rule(&self.replica)) {
            (Whereabouts::Gone, _) => Err(Denial::Refuse(ErrorCode::NOT_LEADER_OR_FOLLOWER)),
            (Whereabouts::Offline(_), _) => Err(Denial::Refuse(ErrorCode::KAFKA_STORAGE_ERROR)),
            _ if self.service == Service::Resigned => {
                Err(Denial::Refuse(ErrorCode::NOT_LEADER_OR_FOLLOWER))
            }
            _ if self.service == Service::Withdrawn => Err(Denial::Hold),
            (Whereabouts::Away, _) | (_, Admission::Hold) => Err(Denial::Hold),
            (_, Admission::Refuse(code)) => Err(Denial::Refuse(code)),
            (Whereabouts::Here(log), Admission::Serve) => Ok((log, &mut self.replica)),
        }
    }

    fn log(&mut self) -> Option<&mut Log> {
        match &mut self.log {
            Whereabouts::Here(log) => Some(log),
            _ => None,
        }
    }

    fn take_log(&mut self, leaving: Whereabouts) -> Option<Box<Log>> {
        let high_watermark = self.replica.high_watermark();
        self.stable_when_taken = self.log()?.stable_offset(high_watermark);
        match std::mem::replace(&mut self.log, leaving) {
            Whereabouts::Here(log) => Some(log),
            _ => None,
        }
    }

    fn notify(&self, audience: Audience, urgency: Urgency) {
        for subscriber in
            self.subscribers.iter().filter(|subscriber| subscriber.audience == audience)
        {
            subscriber.watcher.mark(subscriber.slot, urgency);
        }
    }

    fn wake_all(&mut self) {
        self.wakings += 1;
        self.waiters.drain(..).for_each(|(_, waker)| waker.wake());
        self.notify(Audience::Followers, Urgency::Now);
        self.notify(Audience::Consumers, Urgency::Now);
    }
}

/// Why a request is not served now.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    Hold,
    Refuse(ErrorCode),
}

impl Partition {
    /// It holds every request until [`Self::return_log`].
    pub fn new(
        commons: Arc<Commons>,
        name: LogName,
        dir: usize,
        config: Arc<PartitionConfig>,
        replica: Replica,
    ) -> Arc<Self> {
        let state = State {
            flushed_to: replica.log_end(),
            replica,
            log: Whereabouts::Away,
            service: Service::Given,
            damage: Damage::default(),
            config,
            deferred: None,
            missed_news: None,
            subscribers: Vec::new(),
            waiters: Vec::new(),
            wakings: 0,
            unflushed_since_ms: None,
            has_missed_checkpoint: false,
            places: commons.duties.new_places(),
            is_awaited: false,
            made_way_in: None,
            may_have_left: false,
            is_counted_on: false,
            stable_when_taken: Offset(0),
            newcomers: Default::default(),
            gathering: Gathering::default(),
            syncs: Syncs::default(),
        };
        Arc::new_cyclic(|this| Self { name, dir, commons, state: state.into(), this: this.clone() })
    }

    fn now_ms(&self) -> u64 {
        self.commons.host.clock.monotonic_ms()
    }

    /// Puts an event through the rules, and carries out its effects.
    fn react(
        self: &Arc<Self>,
        state: &mut State,
        event: impl FnOnce(&mut Replica, u64, &mut Effects),
    ) {
        let mut effects = Effects::default();
        event(&mut state.replica, self.now_ms(), &mut effects);
        self.carry_out(state, effects);
    }

    pub fn assign(self: &Arc<Self>, assignment: Assignment, config: &Arc<PartitionConfig>) {
        let state = &mut *self.state.lock();
        let is_reconfigured =
            !Arc::ptr_eq(&std::mem::replace(&mut state.config, config.clone()), config);
        if is_reconfigured {
            self.enrol(state, Roll::Untidy);
            self.book_compaction_now(state);
        }
        let Some(log) = state.log() else {
            state.deferred = Some(assignment);
            return;
        };
        if is_reconfigured {
            log.set_config(config.log.clone());
        }
        self.react(state, |replica, now_ms, out| replica.assign(assignment, now_ms, out));
    }

    pub fn proposal_refused(self: &Arc<Self>, refused: &Refused) {
        self.react(&mut self.state.lock(), |replica, now_ms, out| {
            replica.proposal_refused(refused.based_on, refused.was_resent, now_ms, out);
        });
    }

    /// For a partition taken off [`Roll::Trailed`].
    pub fn check_lag(self: &Arc<Self>) {
        let state = &mut *self.state.lock();
        state.leave(Roll::Trailed);
        // Followers are not to blame for a leader that does not serve them.
        if state.admit(|_| Admission::Serve).is_ok() {
            self.react(state, Replica::check_lag);
        } else if !matches!(state.log, Whereabouts::Gone) {
            self.watch_followers(state);
        }
    }

    fn watch_followers(&self, state: &mut State) {
        if !state.is_enrolled(Roll::Trailed) && state.replica.is_trailed() {
            self.enrol(state, Roll::Trailed);
        }
    }

    pub fn leader_hint(&self) -> LeaderHint {
        let state = self.state.lock();
        let assignment = state.deferred.as_ref().unwrap_or(state.replica.assignment());
        LeaderHint { leader: assignment.leader, leader_epoch: assignment.leader_epoch }
    }

    /// Does slow work on the log, off the workers and outside the lock.
    fn rework_log(
        self: &Arc<Self>,
        state: &mut State,
        action: &'static str,
        work: impl FnOnce(&mut Log) -> io::Result<()> + Send + 'static,
    ) {
        let Some(mut log) = state.take_log(Whereabouts::Away) else { return };
        let done = self.commons.host.blocking(move || (work(&mut log), log));
        let partition = self.clone();
        tokio::spawn(async move {
            let (outcome, log) = done.await;
            outcome.unwrap_or_else(|error| partition.fail(action, &error));
            partition.return_log(*log);
        });
    }

    pub fn return_log(self: &Arc<Self>, mut log: Log) {
        let state = &mut *self.state.lock();
        if self.commons.dirs[self.dir].has_failed() {
            state.go_offline();
        }
        if let Whereabouts::Offline(kept) = &mut state.log {
            *kept = Some(Box::new(log));
            return;
        }
        let (start, end, deferred) = (log.start(), log.end(), state.deferred.take());
        log.set_config(state.config.log.clone());
        state.log = Whereabouts::Here(Box::new(log));
        state.flushed_to = state.flushed_to.min(end);
        // A visit may have found the log away.
        self.enrol(state, Roll::Untidy);
        self.enrol(state, Roll::Unrecorded);
        self.look_for_holes(state);
        self.sync_what_was_found(state);
        self.react(state, |replica, now_ms, out| {
            replica.log_replaced(start, end, out);
            if let Some(assignment) = deferred {
                replica.assign(assignment, now_ms, out);
            }
        });
        self.take_missed_news(state);
    }

    /// Waits until `check` gives an answer. It is asked again when the watermark reaches `offset`,
    /// and after each change of role or ISR.
    async fn wait<T>(&self, offset: Offset, mut check: impl FnMut(&mut State) -> Option<T>) -> T {
        let mut registered = None;
        poll_fn(|context| {
            let mut state = self.state.lock();
            if let Some(answer) = check(&mut state) {
                return Poll::Ready(answer);
            }
            // A connection's task is polled for many reasons, and needs only one entry.
            if registered.replace(state.wakings) != Some(state.wakings) {
                state.waiters.push((offset, context.waker().clone()));
            }
            Poll::Pending
        })
        .await
    }
}
