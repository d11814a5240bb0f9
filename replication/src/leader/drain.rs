//! Planned hand-over: take no more appends, and wait until a successor would lose nothing.

use protocol::{BrokerId, LeaderEpoch};

use super::isr::Pending;
use crate::{Effects, IsrChange, Replica};

/// How long a draining leader holds writes for a slow follower, before it drops it from the ISR.
pub const DRAIN_TIMEOUT_MS: u64 = 3000;

impl Replica {
    /// The broker is shutting down, so this replica appends nothing in any epoch from now on.
    pub fn begin_stopping(&mut self, out: &mut Effects) {
        self.is_stopping = true;
        out.began_draining = !self.is_drained();
    }

    pub(crate) fn is_draining(&self) -> bool {
        self.is_stopping || self.assignment.is_handing_over
    }

    /// A successor cuts to the slowest member of the ISR, so every one must hold the whole log.
    fn undrained(&self) -> impl Iterator<Item = BrokerId> {
        let behind = self.followers().filter(|(member, progress)| {
            self.high_watermark < self.log_end
                && self.in_maximal_isr(member)
                && progress.log_end != Some(self.log_end)
        });
        behind.map(|(member, _)| member.id)
    }

    /// A leader that is alone in its ISR also waits for a running follower to join it. Otherwise a
    /// member of the ELR would take over, which is complete only up to the watermark.
    pub fn is_drained(&self) -> bool {
        let awaits_joiner = self.high_watermark < self.log_end
            && self.followers().all(|(member, _)| !member.in_isr)
            && self.followers().any(|(member, _)| member.is_active);
        self.undrained().next().is_none() && !awaits_joiner
    }

    pub fn drain_timed_out(&mut self, epoch: LeaderEpoch, now_ms: u64, out: &mut Effects) {
        // A shutdown's time runs on through new epochs.
        self.is_stop_overdue = self.is_stopping;
        if let Some(leadership) = &mut self.leadership {
            leadership.is_drain_overdue |= epoch == self.assignment.leader_epoch;
        }
        self.review(now_ms, out);
    }

    pub(super) fn pursue_drain(&mut self, out: &mut Effects) {
        let Some(leadership) =
            self.leadership.as_ref().filter(|it| self.is_draining() && it.pending.is_none())
        else {
            return;
        };
        let change = match self.undrained().next().is_none() {
            true if self.assignment.is_handing_over => IsrChange::Drained,
            false if leadership.is_drain_overdue || self.is_stop_overdue => {
                IsrChange::Remove(self.undrained().collect())
            }
            _ => return,
        };
        self.propose(change, Pending::default(), out);
    }
}
