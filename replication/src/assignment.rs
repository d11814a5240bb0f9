use protocol::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionEpoch};

/// What the metadata says of a partition and of its replicas' brokers.
///
/// All of it comes from one image: an old ISR paired with new broker epochs would let a follower
/// that restarted with a shorter log speak for its old seat.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Assignment {
    pub leader: BrokerId,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    pub members: Vec<Member>,
    /// From [`protocol::effective_min_isr`].
    pub min_isr: usize,
    /// The leader was elected uncleanly, and must report before the ISR may grow.
    pub is_recovering: bool,
    /// The controller wants another leader, once this one has drained. It lasts out the epoch.
    pub is_handing_over: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Member {
    pub id: BrokerId,
    pub epoch: BrokerEpoch,
    /// Neither fenced nor shutting down, and its log is not offline.
    pub is_active: bool,
    pub in_isr: bool,
}

impl Assignment {
    pub(crate) fn isr(&self) -> impl Iterator<Item = &Member> {
        self.members.iter().filter(|member| member.in_isr)
    }

    pub(crate) fn has_min_isr(&self) -> bool {
        self.isr().count() >= self.min_isr
    }
}
