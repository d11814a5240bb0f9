//! Promotion: learn the true high watermark from the ISR, then truncate to it.

use protocol::LeaderEpoch;

use super::Phase;
use crate::progress::Progress;
use crate::{Effects, Replica, Settlement};

impl Replica {
    fn is_settling(&self) -> bool {
        self.is_leader() && self.epoch_start().is_none()
    }

    pub fn settle_timed_out(&mut self, epoch: LeaderEpoch, now_ms: u64, out: &mut Effects) {
        if self.is_settling() && epoch == self.assignment.leader_epoch {
            self.finish_settling(Settlement::KeptAfterTimeout, out);
            self.review(now_ms, out);
        }
    }

    pub(super) fn try_to_settle(&mut self, out: &mut Effects) {
        if !self.is_settling() {
            return;
        }
        if !self.assignment.has_min_isr() {
            return self.finish_settling(Settlement::KeptBelowMinIsr, out);
        }
        // Every member of the ISR holds all that an earlier leader committed or still can, so
        // nothing promised lies above the lowest report.
        let mut lowest = (self.log_end, self.policy.me);
        for (member, progress) in self.followers().filter(|(member, _)| member.in_isr) {
            let Some(report) = progress.log_end else { return };
            lowest = lowest.min((report, member.id));
        }
        let (report, member) = lowest;
        if report < self.high_watermark {
            return self.finish_settling(Settlement::KeptAboveShortReport { member, report }, out);
        }
        let settlement = match report < self.log_end {
            true => Settlement::Cut { from: self.log_end, to: report },
            false => Settlement::Replicated,
        };
        out.high_watermark_moved |= report > self.high_watermark;
        (self.high_watermark, self.log_end) = (report, report);
        self.finish_settling(settlement, out);
    }

    fn finish_settling(&mut self, settlement: Settlement, out: &mut Effects) {
        let Some(leadership) = &mut self.leadership else { return };
        leadership.phase = Phase::Serving { epoch_start: self.log_end };
        // Those followers hold the cut records, and must not count for their replacements.
        let beyond = |progress: &&mut Progress| progress.log_end > Some(self.log_end);
        leadership.progress.iter_mut().filter(beyond).for_each(Progress::forget_position);
        out.settled = Some(settlement);
        out.reconsider = true;
    }
}
