//! Who is in the quorum, according to this node's log.

use std::collections::BTreeSet;

use protocol::node::Membership;
use protocol::{Address, BrokerId};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Roster {
    /// The newest in the log. In Raft it counts from the moment that it is written.
    pub latest: Membership,
    /// The newest that is known to be committed, or else the first.
    pub committed: Membership,
    /// The index of the entry that holds `committed`.
    pub committed_index: u64,
}

impl Roster {
    /// Whether the quorum has moved on from the first entry, which the settings describe.
    pub fn has_changed(&self) -> bool {
        self.committed_index > 0
    }

    /// Rises with each committed change. 0 while this node knows no voters.
    pub fn version(&self) -> u64 {
        if self.committed.voter_sets.is_empty() { 0 } else { self.committed_index + 1 }
    }

    /// A voter whose removal is not committed may hold the longest log, and so must still stand.
    pub fn may_stand(&self, id: BrokerId) -> bool {
        is_voter(&self.latest, id) || is_voter(&self.committed, id)
    }

    pub fn is_only_voter(&self, id: BrokerId) -> bool {
        is_quorum(&self.latest, |voter| voter == id)
    }

    /// The members that only copy the log.
    pub fn observers(&self) -> Vec<BrokerId> {
        let ids = self.latest.members.iter().map(|member| member.id);
        ids.filter(|id| !is_voter(&self.latest, *id)).collect()
    }
}

/// Sorted. During a change, those from before it and after it.
pub fn voters(membership: &Membership) -> Vec<BrokerId> {
    Vec::from_iter(membership.voter_sets.iter().flatten().copied().collect::<BTreeSet<_>>())
}

pub fn is_voter(membership: &Membership, id: BrokerId) -> bool {
    membership.voter_sets.iter().any(|set| set.contains(&id))
}

pub fn address(membership: &Membership, id: BrokerId) -> Option<&Address> {
    membership.members.iter().find(|member| member.id == id).map(|member| &member.address)
}

pub fn is_majority(set: &[BrokerId], agrees: impl Fn(BrokerId) -> bool) -> bool {
    set.iter().filter(|id| agrees(**id)).count() > set.len() / 2
}

/// Whether those that agree can decide.
pub fn is_quorum(membership: &Membership, agrees: impl Fn(BrokerId) -> bool) -> bool {
    let sets = &membership.voter_sets;
    !sets.is_empty() && sets.iter().all(|set| is_majority(set, &agrees))
}
