//! What a follower does with its leader's replies.

use std::sync::Arc;

use protocol::messages::EpochEnd;
use protocol::node::{EpochHistory, ReplicaData, ReplicaPosition, SurveyedLog};
use protocol::records::Batch;
use protocol::{BrokerId, ErrorCode, LeaderEpoch, Offset};
use replication::Admission;
use tracing::{debug, info, warn};

use super::received::verify;
use super::{Epochs, Partition, State, Synced, Whereabouts};

/// Bounds a survey's reply. The controller needs those since another replica's last batch.
const MAX_SURVEYED_EPOCHS: usize = 64;

/// When to fetch the partition again.
pub enum Followed {
    /// At once, or as soon as this sync has run.
    Again(Option<Synced>),
    /// In a moment: the two sides' metadata differ, or the log is being cut.
    Shortly,
    /// After a fault that will not pass soon.
    Later,
}

impl Partition {
    /// `None` while the log is away, throttled, or to be synced or mended, or if `leader` is not the
    /// one to follow.
    pub fn position(&self, leader: BrokerId) -> Option<ReplicaPosition> {
        let mut state = self.state.lock();
        if self.is_throttled(&state) && !self.commons.follower_throttle.allows(self.now_ms()) {
            return None;
        }
        // A position is this follower's acknowledgement.
        if state.syncs.are_owed() || state.must_mend_first(self.commons.me) {
            return None;
        }
        let (log, replica) = state.admit(|_| Admission::Serve).ok()?;
        replica.follows(leader).then(|| ReplicaPosition {
            partition: self.name.partition,
            leader_epoch: replica.assignment().leader_epoch,
            log_start: log.start(),
            log_end: log.end(),
            last_epoch: log.last_epoch(),
        })
    }

    /// A replica that writes wait for is never held back.
    fn is_throttled(&self, state: &State) -> bool {
        let me = self.commons.me;
        !(state.is_awaited || state.replica.is_in_isr(me))
            && state.config.topic.throttled_followers.contains(self.name.partition.index, me)
    }

    /// The log's extent, if this replica knows that the partition has no leader in `epoch`.
    pub fn survey(&self, epoch: LeaderEpoch) -> Option<(SurveyedLog, EpochHistory)> {
        let mut state = self.state.lock();
        let (log, replica) = state.admit(|_| Admission::Serve).ok()?;
        let surveyed = SurveyedLog {
            partition: self.name.partition,
            last_epoch: log.last_epoch(),
            log_start: log.start(),
            log_end: log.end(),
        };
        let history = EpochHistory { ends: log.epoch_ends().take(MAX_SURVEYED_EPOCHS).collect() };
        (replica.assignment().leader_epoch == epoch).then_some((surveyed, history))
    }

    pub fn follow(self: &Arc<Self>, leader: BrokerId, data: &ReplicaData) -> Followed {
        let mut received = verify(data);
        let state = &mut *self.state.lock();
        if matches!(state.log, Whereabouts::Away) && !data.ends_fetch {
            state.missed_news = Some(Box::new((leader, data.clone())));
        }
        if state.admit(|_| Admission::Serve).is_err()
            || !state.replica.awaits(leader, &data.position)
        {
            return Followed::Shortly;
        }
        state.is_awaited = data.is_awaited;
        if self.is_throttled(state) {
            self.commons.follower_throttle.charge(data.records.len());
        }
        let is_served = !data.error.is_error() && data.diverging.is_none();
        if state.may_have_left && is_served && state.must_start_over(data, &received.batches) {
            return self.start_over(state, data.log_start);
        }
        let spot = (leader, data.position.log_end);
        // The next reply begins with that batch, and may show what follows it.
        if received.ends_in_doubt
            && (received.batches.len() > 1 || state.damage.cleared.take() != Some(spot))
        {
            received.batches.pop();
        }
        match (data.error, data.diverging) {
            (ErrorCode::NONE, Some(diverging)) => {
                self.cut(state, leader, diverging, data.log_start)
            }
            (ErrorCode::NONE, None) if received.batches.is_empty() && !data.records.is_empty() => {
                self.complain(state, spot);
                let Some(fault) = received.fault else { return Followed::Shortly };
                warn!("{self}: broker {leader} sent damaged records at offset {}: {fault}", spot.1);
                Followed::Later
            }
            (ErrorCode::NONE, None) => self.store(state, data, &received.batches),
            // Either the leader has deleted what we lack, or our empty log starts past its end.
            (ErrorCode::OFFSET_OUT_OF_RANGE, ..) if data.log_start.is_some() => {
                self.start_over(state, data.log_start)
            }
            (ErrorCode::KAFKA_STORAGE_ERROR, ..) => Followed::Later,
            (error, ..) => {
                debug!("{self}: broker {leader} answered a fetch with {error}");
                Followed::Shortly
            }
        }
    }

    /// A leader tells of its watermark only once, and that may have been while the log was away.
    pub(super) fn take_missed_news(self: &Arc<Self>, state: &mut State) {
        if let Some((leader, data)) = state.missed_news.take().map(|news| *news)
            && state.replica.awaits(leader, &data.position)
        {
            self.store(state, &data, &[]);
        }
    }

    fn store(
        self: &Arc<Self>,
        state: &mut State,
        data: &ReplicaData,
        batches: &[Batch<'_>],
    ) -> Followed {
        let Some(log) = state.log() else { return Followed::Shortly };
        // The leader's log starts inside a batch, and batches are stored whole.
        if let Some(first) = batches.first().filter(|first| first.header.base_offset < log.end())
            && log.start() == log.end()
        {
            let (base, start) = (first.header.base_offset, log.start());
            if self.commons.dirs[self.dir].is_full() {
                return Followed::Later;
            }
            let (first, partition) = (first.clone().into_owned(), self.clone());
            self.rework_log(state, "truncate", move |log| {
                log.reset(base)?;
                // Without the batch the log is empty and sound, and starts over once more.
                if partition.append_to(log, &first).is_ok() {
                    log.advance_start(start);
                }
                Ok(())
            });
            return Followed::Shortly;
        }
        let stored = batches.iter().take_while(|batch| self.append_to(log, batch).is_ok()).count();
        let end = log.end();
        log.advance_start(data.log_start.min(data.high_watermark));
        self.react(state, |replica, _, out| replica.replicated(end, data.high_watermark, out));
        // Even a part of the reply needs its flush before the next position speaks for it.
        if stored > 0 {
            let flush = self.after_append(state);
            return Followed::Again(flush.map(|flush| self.sync_in_turn(state, flush)));
        }
        self.note_chores(state);
        if batches.is_empty() { Followed::Again(None) } else { Followed::Later }
    }

    fn cut(
        self: &Arc<Self>,
        state: &mut State,
        leader: BrokerId,
        diverging: EpochEnd,
        leader_start: Offset,
    ) -> Followed {
        let Ok((log, replica)) = state.admit(|_| Admission::Serve) else {
            return Followed::Shortly;
        };
        let (from, to) = (log.end(), replica.cut_for(diverging, &Epochs(log)).max(Offset(0)));
        let line = format_args!(
            "{self}: truncating from offset {from} to {to}: leader {leader} ends epoch {} at {}",
            diverging.epoch, diverging.end
        );
        if to < replica.high_watermark() {
            warn!("{line}, so committed records up to {} are lost", replica.high_watermark());
        } else {
            info!("{line}");
        }
        // Keys would be left without a value, though the leader has one.
        if !state.is_counted_on && state.cuts_replacements(to) {
            return self.start_over(state, leader_start);
        }
        self.rework_log(state, "truncate", move |log| log.truncate(to));
        Followed::Shortly
    }

    fn start_over(self: &Arc<Self>, state: &mut State, start: Offset) -> Followed {
        let end = state.replica.log_end();
        // That would free nothing, and a disk that was full from the first has no ballast for it.
        let is_empty = state.log().is_some_and(|log| log.start() == log.end());
        if is_empty && self.commons.dirs[self.dir].is_full() {
            return Followed::Later;
        }
        info!(
            "{self}: emptying the log, which ends at offset {end}: the leader's starts at {start}"
        );
        self.rework_log(state, "truncate", move |log| log.reset(start));
        Followed::Shortly
    }
}
