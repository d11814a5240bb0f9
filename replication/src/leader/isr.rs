//! Proposing changes to the ISR.
//!
//! One proposal is pending at a time. An accepted one takes effect only when it comes back as
//! metadata, so the ISR and the broker epochs are always from the same image.

use protocol::node::IsrMember;
use protocol::{BrokerId, Offset, PartitionEpoch};

use crate::{Effects, IsrChange, Member, Proposal, Replica};

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Pending {
    /// The controller may have added it already, or may never.
    joiner: Option<BrokerId>,
    /// A copy of a refused proposal may still be on its way, and be accepted.
    has_stray_copies: bool,
}

impl Replica {
    fn pending(&self) -> Option<Pending> {
        self.leadership.as_ref()?.pending
    }

    /// The committed ISR with a pending addition, and without regard to pending removals.
    pub(super) fn in_maximal_isr(&self, member: &Member) -> bool {
        member.in_isr || self.pending().is_some_and(|pending| pending.joiner == Some(member.id))
    }

    pub(super) fn consider_adding(&mut self, at: usize, log_end: Offset, out: &mut Effects) {
        let member = self.assignment.members[at];
        if member.in_isr || !member.is_active || self.pending().is_some() {
            return;
        }
        let Some(epoch_start) = self.epoch_start() else { return };
        // A new leader's watermark can trail what its predecessor committed.
        let needed =
            if self.is_draining() { self.log_end } else { self.high_watermark.max(epoch_start) };
        if log_end >= needed && !self.assignment.is_recovering {
            let pending = Pending { joiner: Some(member.id), has_stray_copies: false };
            self.propose(IsrChange::Add(member.id), pending, out);
        }
    }

    pub(super) fn consider_reporting_recovery(&mut self, out: &mut Effects) {
        if self.assignment.is_recovering && self.pending().is_none() {
            self.propose(IsrChange::Confirm, Pending::default(), out);
        }
    }

    /// Whether [`Self::check_lag`] may come to act by the mere passing of time.
    pub fn is_trailed(&self) -> bool {
        self.followers().any(|(member, progress)| match progress.log_end {
            Some(log_end) => log_end != self.log_end,
            None => member.in_isr,
        })
    }

    /// Drops the followers that lag. Call it a few times in each `replica.lag.time.max.ms`.
    pub fn check_lag(&mut self, now_ms: u64, out: &mut Effects) {
        if self.epoch_start().is_some() && self.pending().is_none() {
            let laggards: Vec<BrokerId> = self
                .followers()
                .filter(|(member, progress)| {
                    member.in_isr
                        && !progress.is_caught_up(self.log_end, now_ms, self.policy.max_lag_ms)
                })
                .map(|(member, _)| member.id)
                .collect();
            if !laggards.is_empty() {
                self.propose(IsrChange::Remove(laggards), Pending::default(), out);
            }
        }
        self.review(now_ms, out);
    }

    /// The controller answered INELIGIBLE_REPLICA, the only verdict that proves a proposal was not
    /// applied. After any other, it stays pending until metadata with a higher partition epoch.
    pub fn proposal_refused(
        &mut self,
        based_on: PartitionEpoch,
        was_resent: bool,
        now_ms: u64,
        out: &mut Effects,
    ) {
        let Some(pending) = self.pending().filter(|_| based_on == self.assignment.partition_epoch)
        else {
            return;
        };
        if was_resent || pending.has_stray_copies {
            // Only a higher partition epoch makes the other copies harmless, so ask for one.
            self.propose(IsrChange::Confirm, Pending { has_stray_copies: true, ..pending }, out);
        } else if let Some(leadership) = &mut self.leadership {
            leadership.pending = None;
            out.reconsider = true;
            self.review(now_ms, out);
        }
    }

    pub(super) fn propose(&mut self, change: IsrChange, pending: Pending, out: &mut Effects) {
        let Some(leadership) = &mut self.leadership else { return };
        leadership.pending = Some(pending);
        let isr = self.assignment.members.iter().filter(|member| match &change {
            IsrChange::Add(joiner) => member.in_isr || member.id == *joiner,
            IsrChange::Remove(laggards) => member.in_isr && !laggards.contains(&member.id),
            IsrChange::Confirm | IsrChange::Drained => member.in_isr,
        });
        out.proposal = Some(Proposal {
            leader_epoch: self.assignment.leader_epoch,
            partition_epoch: self.assignment.partition_epoch,
            // Only fetches with these very epochs were counted.
            isr: isr.map(|member| IsrMember { id: member.id, epoch: member.epoch }).collect(),
            change,
        });
    }
}
