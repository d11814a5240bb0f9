//! What a member holds, and its next step towards its target.

use std::collections::BTreeMap;

use protocol::PartitionId;
use protocol::messages::PartitionsOfTopic;

use super::{Consumer, Member};
use crate::Step;

/// The numbers are those of the records.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stage {
    #[default]
    Stable = 0,
    /// It stays in its epoch until it has given up some partitions.
    Revoking = 1,
    /// Others have yet to give up some of its target.
    Waiting = 2,
}

/// Each partition has the member's epoch when it was assigned.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub epoch: i32,
    pub previous_epoch: i32,
    pub stage: Stage,
    pub assigned: BTreeMap<PartitionId, i32>,
    pub revoking: BTreeMap<PartitionId, i32>,
}

impl Holding {
    pub fn held_since(&self, id: PartitionId) -> Option<i32> {
        self.assigned.get(&id).or_else(|| self.revoking.get(&id)).copied()
    }

    pub(super) fn partitions(&self) -> impl Iterator<Item = PartitionId> {
        self.assigned.keys().chain(self.revoking.keys()).copied()
    }

    pub(super) fn is_settled_at(&self, target_epoch: i32) -> bool {
        self.stage == Stage::Stable && self.epoch == target_epoch
    }

    /// For a static member whose process is gone, and so has nothing left to give up.
    pub(super) fn kept_for_return(&self, epoch: i32) -> Self {
        let assigned = self.assigned.keys().map(|&id| (id, 0)).collect();
        Self { epoch, assigned, ..Default::default() }
    }
}

pub(super) fn each_partition(topics: &[PartitionsOfTopic]) -> impl Iterator<Item = PartitionId> {
    topics.iter().flat_map(|topic| {
        topic.partitions.iter().map(|&index| PartitionId { topic: topic.id, index })
    })
}

impl Consumer {
    /// `None` if nothing changes. `owned` is what the member says that it has, if it says.
    pub(super) fn next_holding(
        &self,
        member: &Member,
        owned: Option<&[PartitionsOfTopic]>,
        step: &Step<'_>,
    ) -> Option<Holding> {
        let (now, is_stale) = (&member.holding, self.epoch > self.target_epoch);
        let owns_any = |some: &BTreeMap<PartitionId, i32>| {
            !some.is_empty()
                && owned.is_none_or(|owned| each_partition(owned).any(|id| some.contains_key(&id)))
        };
        if (now.is_settled_at(self.target_epoch) && !is_stale) || owns_any(&now.revoking) {
            return None;
        }
        // Until the assignor has run, the target may hold topics that the member no longer wants.
        let is_wanted = |id: &PartitionId| {
            let topic = || step.image.topics.get(&id.topic);
            !is_stale
                || topic().is_some_and(|it| self.subscriptions.covers(&member.profile, &it.name))
        };
        let stays = |id: &PartitionId| member.target.binary_search(id).is_ok() && is_wanted(id);
        let (assigned, revoking) = now.assigned.iter().partition(|(id, _)| stays(id));
        let mut next = Holding { stage: Stage::Revoking, assigned, revoking, ..*now };
        if owns_any(&next.revoking) {
            return Some(next);
        }
        next.revoking.clear();
        next.stage = Stage::Stable;
        if next.epoch != self.target_epoch {
            (next.previous_epoch, next.epoch) = (next.epoch, self.target_epoch);
        }
        for id in member.target.iter().filter(|id| !now.assigned.contains_key(id) && is_wanted(id))
        {
            if self.held.contains(id) && !now.revoking.contains_key(id) {
                next.stage = Stage::Waiting;
            } else {
                next.assigned.insert(*id, next.epoch);
            }
        }
        (next != *now).then_some(next)
    }

    /// Whether all that a member still lacks has been given up.
    pub(super) fn can_complete(&self, member: &Member) -> bool {
        let is_free = |id| member.holding.assigned.contains_key(id) || !self.held.contains(id);
        member.holding.stage == Stage::Waiting && member.target.iter().all(is_free)
    }
}
