//! The state that leader and follower share, and changes of role.

use std::cmp::Ordering;

use protocol::messages::EpochEnd;
use protocol::{BrokerId, ErrorCode, LeaderEpoch, Offset};

use crate::leader::{Leadership, Phase};
use crate::progress::Progress;
use crate::{Assignment, Effects};

#[derive(Clone, Copy, Debug)]
pub struct Policy {
    pub me: BrokerId,
    /// `replica.lag.time.max.ms`
    pub max_lag_ms: u64,
    /// False keeps the whole log on promotion, as Kafka does.
    pub truncate_on_promotion: bool,
}

/// The leader epochs of the batches in a log.
pub trait History {
    /// The largest epoch not above `epoch`, and where it ends. If there is none: `epoch`, and where
    /// the log's first epoch starts.
    fn epoch_end(&self, epoch: LeaderEpoch) -> EpochEnd;
}

/// What to do with a client's request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Admission {
    Serve,
    /// Ask again after [`Effects::reconsider`].
    Hold,
    Refuse(ErrorCode),
}

pub struct Replica {
    pub(crate) policy: Policy,
    pub(crate) assignment: Assignment,
    pub(crate) log_end: Offset,
    pub(crate) high_watermark: Offset,
    pub(crate) leadership: Option<Leadership>,
    pub(crate) is_stopping: bool,
    pub(crate) is_stop_overdue: bool,
}

impl Replica {
    /// A replica that neither leads nor follows until it is assigned.
    pub fn new(policy: Policy, log_end: Offset, checkpoint: Offset) -> Self {
        Self {
            policy,
            assignment: Assignment::default(),
            log_end,
            high_watermark: checkpoint.min(log_end),
            leadership: None,
            is_stopping: false,
            is_stop_overdue: false,
        }
    }

    pub fn assignment(&self) -> &Assignment {
        &self.assignment
    }

    pub fn log_end(&self) -> Offset {
        self.log_end
    }

    pub fn high_watermark(&self) -> Offset {
        self.high_watermark
    }

    pub fn is_in_isr(&self, id: BrokerId) -> bool {
        self.assignment.isr().any(|member| member.id == id)
    }

    pub fn is_leader(&self) -> bool {
        self.leadership.is_some()
    }

    pub fn assign(&mut self, assignment: Assignment, now_ms: u64, out: &mut Effects) {
        if assignment == self.assignment {
            return;
        }
        let old = std::mem::replace(&mut self.assignment, assignment);
        out.reconsider = true;
        self.leadership = match self.leadership.take() {
            _ if self.assignment.leader != self.policy.me => None,
            Some(sitting) if old.leader_epoch == self.assignment.leader_epoch => {
                Some(self.carry_over(sitting, &old, now_ms))
            }
            sitting => Some(self.begin_epoch(sitting.map(|sitting| sitting.phase), now_ms, out)),
        };
        let was_asked = old.is_handing_over && old.leader_epoch == self.assignment.leader_epoch;
        out.began_draining = self.is_leader() && self.assignment.is_handing_over && !was_asked;
        self.review(now_ms, out);
    }

    /// Forgets every position, even under the same leader.
    fn begin_epoch(&self, sitting: Option<Phase>, now_ms: u64, out: &mut Effects) -> Leadership {
        // A sitting leader that settled would cut its own acks=1 records.
        let is_promotion = !matches!(sitting, Some(Phase::Serving { .. }));
        let may_cut = self.policy.truncate_on_promotion && self.high_watermark < self.log_end;
        let settles = is_promotion && may_cut;
        out.began_settling = settles;
        let fresh =
            self.assignment.members.iter().map(|member| Progress::new(member.in_isr, now_ms));
        Leadership {
            phase: if settles {
                Phase::Settling
            } else {
                Phase::Serving { epoch_start: self.log_end }
            },
            progress: fresh.collect(),
            pending: None,
            is_drain_overdue: false,
        }
    }

    fn carry_over(&self, sitting: Leadership, old: &Assignment, now_ms: u64) -> Leadership {
        let progress = self.assignment.members.iter().map(|member| {
            // What a broker's earlier process held says nothing of this one, and a follower that
            // the controller took out of the ISR must not hold the watermark back.
            let same = old.members.iter().position(|was| {
                (was.id, was.epoch) == (member.id, member.epoch) && (member.in_isr || !was.in_isr)
            });
            same.map_or(Progress::new(member.in_isr, now_ms), |at| sitting.progress[at])
        });
        let is_decided = self.assignment.partition_epoch > old.partition_epoch;
        Leadership {
            phase: sitting.phase,
            progress: progress.collect(),
            pending: sitting.pending.filter(|_| !is_decided),
            is_drain_overdue: sitting.is_drain_overdue,
        }
    }

    /// Holds a request's idea of the leader epoch, if it has one, against ours.
    pub(crate) fn check_epoch(&self, claimed: LeaderEpoch) -> Result<(), ErrorCode> {
        match claimed.cmp(&self.assignment.leader_epoch) {
            _ if claimed == LeaderEpoch::NONE => Ok(()),
            Ordering::Less => Err(ErrorCode::FENCED_LEADER_EPOCH),
            Ordering::Greater => Err(ErrorCode::UNKNOWN_LEADER_EPOCH),
            Ordering::Equal => Ok(()),
        }
    }

    pub fn admit_read(&self, claimed: LeaderEpoch, needs_leader: bool) -> Admission {
        if let Err(code) = self.check_epoch(claimed) {
            return Admission::Refuse(code);
        }
        match &self.leadership {
            Some(Leadership { phase: Phase::Settling, .. }) => Admission::Hold,
            None if needs_leader => Admission::Refuse(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            _ => Admission::Serve,
        }
    }

    pub fn admit_append(&self, needs_min_isr: bool) -> Admission {
        match self.admit_read(LeaderEpoch::NONE, true) {
            // Refusing once the successor is known lets the refusal name it.
            Admission::Serve if self.is_draining() => Admission::Hold,
            Admission::Serve if needs_min_isr && !self.assignment.has_min_isr() => {
                Admission::Refuse(ErrorCode::NOT_ENOUGH_REPLICAS)
            }
            admission => admission,
        }
    }

    /// Where `epoch` ends in this log, if it is not from the future. The current epoch may have no
    /// batch yet; then it starts at the log's end, where the history ends the epoch before it.
    pub fn end_of_epoch(&self, epoch: LeaderEpoch, history: &impl History) -> Option<EpochEnd> {
        match epoch.cmp(&self.assignment.leader_epoch) {
            Ordering::Equal => Some(EpochEnd { epoch, end: self.log_end }),
            Ordering::Less if epoch.is_some() => Some(history.epoch_end(epoch)),
            _ => None,
        }
    }

    /// Where a log that ends at `log_end` in `last_epoch` parts from this one, if it does.
    pub fn divergence(
        &self,
        last_epoch: LeaderEpoch,
        log_end: Offset,
        history: &impl History,
    ) -> Option<EpochEnd> {
        if !last_epoch.is_some() {
            return None;
        }
        let ours = history.epoch_end(last_epoch);
        (ours.epoch < last_epoch || ours.end < log_end).then_some(ours)
    }
}
