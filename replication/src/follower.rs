//! A follower's rules.

use protocol::messages::EpochEnd;
use protocol::node::ReplicaPosition;
use protocol::{BrokerId, Offset};

use crate::{Effects, History, Replica};

impl Replica {
    pub fn follows(&self, leader: BrokerId) -> bool {
        self.assignment.leader == leader && !self.is_leader()
    }

    /// Whether a reply to the fetch at `position` still applies.
    pub fn awaits(&self, leader: BrokerId, position: &ReplicaPosition) -> bool {
        self.follows(leader)
            && position.leader_epoch == self.assignment.leader_epoch
            && position.log_end == self.log_end
    }

    /// A reply without divergence was appended, and the log now ends at `log_end`.
    pub fn replicated(&mut self, log_end: Offset, leader_watermark: Offset, out: &mut Effects) {
        self.log_end = log_end;
        let high_watermark = leader_watermark.min(log_end);
        out.high_watermark_moved |= high_watermark != self.high_watermark;
        self.high_watermark = high_watermark;
    }

    /// Where to cut before asking again. Never at the own watermark: it is stale, and this replica
    /// may be the next leader.
    pub fn cut_for(&self, diverging: EpochEnd, history: &impl History) -> Offset {
        diverging.end.min(history.epoch_end(diverging.epoch).end)
    }

    /// The log was cut or emptied, and now spans these offsets.
    pub fn log_replaced(&mut self, log_start: Offset, log_end: Offset, out: &mut Effects) {
        self.log_end = log_end;
        self.high_watermark = self.high_watermark.max(log_start).min(log_end);
        out.reconsider = true;
    }
}
