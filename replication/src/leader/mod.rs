//! A leader's rules: appends, followers' fetches and the high watermark.

mod drain;
mod isr;
mod settle;

use std::cmp::Ordering;

use protocol::messages::EpochEnd;
use protocol::node::{IsrMember, ReplicaPosition};
use protocol::{BrokerId, ErrorCode, LeaderEpoch, Offset};

pub use drain::DRAIN_TIMEOUT_MS;

use crate::progress::Progress;
use crate::{Effects, History, Member, Replica};

pub(crate) struct Leadership {
    pub phase: Phase,
    /// One for each member of the assignment, in its order. The leader's own is unused.
    pub progress: Vec<Progress>,
    pub pending: Option<isr::Pending>,
    pub is_drain_overdue: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Phase {
    Settling,
    Serving { epoch_start: Offset },
}

/// The answer to a follower's fetch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// Send what the log has from the follower's position.
    Serve,
    /// Ask again after [`Effects::reconsider`].
    Hold,
    Diverged(EpochEnd),
    Refuse(ErrorCode),
}

impl Replica {
    /// The other replicas and their progress. Empty unless this one leads.
    fn followers(&self) -> impl Iterator<Item = (&Member, &Progress)> {
        let progress = self.leadership.as_ref().map_or(&[][..], |leadership| &leadership.progress);
        self.assignment
            .members
            .iter()
            .zip(progress)
            .filter(|(member, _)| member.id != self.policy.me)
    }

    fn epoch_start(&self) -> Option<Offset> {
        match self.leadership.as_ref()?.phase {
            Phase::Serving { epoch_start } => Some(epoch_start),
            Phase::Settling => None,
        }
    }

    /// An admitted batch was appended, and the log now ends at `log_end`.
    pub fn appended(&mut self, log_end: Offset, now_ms: u64, out: &mut Effects) {
        assert!(self.epoch_start().is_some(), "only a settled leader appends");
        for progress in self.leadership.iter_mut().flat_map(|leadership| &mut leadership.progress) {
            progress.leader_appends(self.log_end, now_ms);
        }
        self.log_end = log_end;
        self.advance_high_watermark(now_ms, out);
    }

    /// The answer to an acks=all write that ended at `end` in `epoch`, once there is one.
    pub fn acknowledgement(&self, epoch: LeaderEpoch, end: Offset) -> Option<ErrorCode> {
        // In a later epoch, a cut may have put other records at these offsets.
        if !self.is_leader() || epoch != self.assignment.leader_epoch {
            return Some(ErrorCode::NOT_LEADER_OR_FOLLOWER);
        }
        if self.high_watermark < end {
            return None;
        }
        let members = self.assignment.members.iter().filter(|member| self.in_maximal_isr(member));
        Some(match members.count() >= self.assignment.min_isr {
            true => ErrorCode::NONE,
            false => ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
        })
    }

    /// Whether an earlier leader may have shown consumers a later end than this one can.
    pub fn watermark_may_be_stale(&self) -> bool {
        self.epoch_start().is_some_and(|start| self.high_watermark < start)
    }

    /// Judges a fetch when it comes, and again each time before it is served.
    pub fn follower_fetches(
        &mut self,
        from: IsrMember,
        position: &ReplicaPosition,
        log_start: Offset,
        history: &impl History,
        now_ms: u64,
        out: &mut Effects,
    ) -> Verdict {
        let at = match self.identify(from, position.leader_epoch) {
            Ok(at) => at,
            Err(code) => return Verdict::Refuse(code),
        };
        if let Some(diverging) = self.divergence(position.last_epoch, position.log_end, history) {
            return Verdict::Diverged(diverging);
        }
        // Epochs are forgotten with their records, so nothing shows whether a log that ends where
        // this one starts has diverged. Only a member of the ISR is known not to have.
        let is_unproven = position.log_end == log_start
            && position.log_start < log_start
            && !self.assignment.members[at].in_isr;
        if is_unproven || !(log_start..=self.log_end).contains(&position.log_end) {
            return Verdict::Refuse(ErrorCode::OFFSET_OUT_OF_RANGE);
        }
        if let Some(leadership) = &mut self.leadership {
            leadership.progress[at].fetched(position.log_end, self.log_end, now_ms);
            leadership.progress[at].log_start = position.log_start;
        }
        if self.epoch_start().is_none() {
            self.review(now_ms, out);
            return Verdict::Hold;
        }
        self.consider_adding(at, position.log_end, out);
        self.review(now_ms, out);
        Verdict::Serve
    }

    /// The follower's place in the assignment, if both sides agree on who leads and who asks.
    fn identify(&self, from: IsrMember, claimed: LeaderEpoch) -> Result<usize, ErrorCode> {
        self.check_epoch(claimed)?;
        let members = &self.assignment.members;
        let at = members
            .iter()
            .position(|member| member.id == from.id && member.id != self.policy.me)
            .filter(|_| self.is_leader() && claimed.is_some())
            .ok_or(ErrorCode::NOT_LEADER_OR_FOLLOWER)?;
        match from.epoch.cmp(&members[at].epoch) {
            // It describes a log that may be gone.
            Ordering::Less => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
            // Our ISR may still hold the seat of its earlier process. It retries shortly.
            Ordering::Greater => Err(ErrorCode::UNKNOWN_LEADER_EPOCH),
            Ordering::Equal => Ok(at),
        }
    }

    /// Does whatever a change in the ISR, or the passing of time, has made possible.
    pub(crate) fn review(&mut self, now_ms: u64, out: &mut Effects) {
        self.try_to_settle(out);
        if self.epoch_start().is_some() {
            self.consider_reporting_recovery(out);
            self.advance_high_watermark(now_ms, out);
            self.pursue_drain(out);
        }
    }

    fn holds_watermark(&self, member: &Member, progress: &Progress, now_ms: u64) -> bool {
        // Unless it is waited for, a follower about to join never catches a busy leader.
        let is_joining = member.is_active
            && progress.log_end.is_some()
            && progress.is_caught_up(self.log_end, now_ms, self.policy.max_lag_ms);
        self.in_maximal_isr(member) || is_joining
    }

    /// Whether writes wait for this follower.
    pub fn waits_for(&self, id: BrokerId, now_ms: u64) -> bool {
        self.followers().any(|(member, progress)| {
            member.id == id && self.holds_watermark(member, progress, now_ms)
        })
    }

    fn advance_high_watermark(&mut self, now_ms: u64, out: &mut Effects) {
        if !self.assignment.has_min_isr() {
            return; // Holding still here is what makes ELR members safe to elect.
        }
        let mut replicated = self.log_end;
        for (member, progress) in self.followers() {
            if self.holds_watermark(member, progress, now_ms) {
                let Some(log_end) = progress.log_end else { return };
                replicated = replicated.min(log_end);
            }
        }
        if replicated > self.high_watermark {
            self.high_watermark = replicated;
            out.high_watermark_moved = true;
        }
    }

    /// The lowest log start among the running replicas, once each has told it.
    pub fn low_watermark(&self, own_start: Offset) -> Offset {
        let running = self.followers().filter(|(member, _)| member.is_active);
        running.map(|(_, progress)| progress.log_start).fold(own_start, Offset::min)
    }

    /// The most advanced of the `wanted` followers that is in sync and holds `offset`.
    pub fn follower_holding(&self, offset: Offset, wanted: &[BrokerId]) -> Option<BrokerId> {
        let able = self.followers().filter(|(member, progress)| {
            member.in_isr
                && wanted.contains(&member.id)
                && progress.log_start <= offset
                && progress.log_end >= Some(offset)
        });
        able.max_by_key(|(_, progress)| progress.log_end).map(|(member, _)| member.id)
    }
}
