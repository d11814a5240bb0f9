use protocol::node::IsrMember;
use protocol::{BrokerId, LeaderEpoch, Offset, PartitionEpoch};

/// What the driver must do after an event. The common ones need no allocation.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Effects {
    /// Wake consumers, and the produces that it passed.
    pub high_watermark_moved: bool,
    /// Put every waiting fetch and produce through the rules again.
    pub reconsider: bool,
    /// Call [`crate::Replica::settle_timed_out`] when clients have been held for long enough.
    pub began_settling: bool,
    /// Call [`crate::Replica::drain_timed_out`] after [`crate::DRAIN_TIMEOUT_MS`].
    pub began_draining: bool,
    pub settled: Option<Settlement>,
    /// Send this until the controller gives a verdict.
    pub proposal: Option<Proposal>,
}

/// How a new leader's settling ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Settlement {
    /// The whole ISR holds the whole log.
    Replicated,
    /// Cut the log durably before any other event.
    Cut {
        from: Offset,
        to: Offset,
    },
    KeptBelowMinIsr,
    KeptAfterTimeout,
    /// A member of the ISR lacks committed records, so someone has lost data.
    KeptAboveShortReport {
        member: BrokerId,
        report: Offset,
    },
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Proposal {
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    pub isr: Vec<IsrMember>,
    pub change: IsrChange,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum IsrChange {
    Add(BrokerId),
    Remove(Vec<BrokerId>),
    /// The same ISR: it ends a recovery, or outdates the copies of a refused proposal.
    Confirm,
    /// The same ISR, all of which holds the whole log.
    Drained,
}
