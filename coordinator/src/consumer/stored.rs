//! A consumer group, to and from its records.

use std::collections::BTreeMap;

use protocol::PartitionId;
use protocol::messages::PartitionsOfTopic;

use super::holding::each_partition;
use super::target::write_target;
use super::{Consumer, FIRST_EPOCH, Holding, Member, Stage};
use crate::assign::by_topic;
use crate::stored::*;
use crate::{Name, Step};

/// The last value of each of a group's keys.
#[derive(Default)]
pub struct StoredConsumer {
    pub epoch: Option<StoredEpoch>,
    pub target_epoch: Option<StoredTargetEpoch>,
    pub profiles: BTreeMap<Name, Profile>,
    pub targets: BTreeMap<Name, StoredTarget>,
    pub holdings: BTreeMap<Name, StoredHolding>,
    pub patterns: BTreeMap<Name, StoredPattern>,
}

impl StoredConsumer {
    pub fn is_empty(&self) -> bool {
        self.epoch.is_none()
            && self.target_epoch.is_none()
            && self.profiles.is_empty()
            && self.targets.is_empty()
            && self.holdings.is_empty()
            && self.patterns.is_empty()
    }
}

impl Holding {
    pub(super) fn to_stored(&self) -> StoredHolding {
        let store = |held: &BTreeMap<PartitionId, i32>| {
            let mut epochs = held.values().copied();
            let with_epochs = |PartitionsOfTopic { id, partitions }| HeldTopic {
                id,
                epochs: Some(epochs.by_ref().take(Vec::len(&partitions)).collect()),
                partitions,
            };
            by_topic(held.keys().copied()).into_iter().map(with_epochs).collect()
        };
        StoredHolding {
            epoch: self.epoch,
            previous_epoch: self.previous_epoch,
            stage: self.stage as i8,
            assigned: store(&self.assigned),
            revoking: store(&self.revoking),
        }
    }

    fn restore(stored: StoredHolding) -> Self {
        let restore = |topics: Vec<HeldTopic>| {
            let each = topics.into_iter().flat_map(|HeldTopic { id, partitions, epochs }| {
                let epochs = epochs.into_iter().flatten().chain(std::iter::repeat(stored.epoch));
                partitions
                    .into_iter()
                    .map(move |index| PartitionId { topic: id, index })
                    .zip(epochs)
            });
            each.collect()
        };
        Self {
            epoch: stored.epoch,
            previous_epoch: stored.previous_epoch,
            stage: match stored.stage {
                0 => Stage::Stable,
                1 => Stage::Revoking,
                _ => Stage::Waiting,
            },
            assigned: restore(stored.assigned),
            revoking: restore(stored.revoking),
        }
    }
}

impl Consumer {
    pub fn restore(id: &Name, mut stored: StoredConsumer, step: &Step<'_>) -> Option<Self> {
        let StoredEpoch { epoch, topics_hash } = stored.epoch?;
        let target_epoch = stored.target_epoch.map_or(FIRST_EPOCH, |it| it.epoch);
        let mut group = Self { topics_hash, ..Self::new(id, epoch, target_epoch) };
        for (id, profile) in stored.profiles {
            let topics = stored.targets.remove(&id).unwrap_or_default().topics;
            let mut target: Vec<_> = each_partition(&topics).collect();
            target.sort_unstable();
            let holding = stored.holdings.remove(&id).map(Holding::restore).unwrap_or_default();
            let profile = profile.into();
            group.adopt(id, Member { profile, target, holding, ..Default::default() }, step);
        }
        for (regex, pattern) in stored.patterns {
            group.subscriptions.restore_pattern(&regex, pattern);
        }
        let is_behind = epoch > target_epoch && !group.members.is_empty();
        group.assignment_due_ms = is_behind.then_some(step.now_ms);
        Some(group)
    }

    /// Takes over from a classic group, with what each member holds as its target.
    pub fn succeed(
        id: &Name,
        generation: i32,
        members: Vec<(Name, Profile, Holding)>,
        step: &mut Step<'_>,
    ) -> Self {
        let epoch = generation.max(FIRST_EPOCH);
        let mut group = Self::new(id, epoch, epoch);
        for (member, profile, holding) in members {
            let target: Vec<_> = holding.assigned.keys().copied().collect();
            step.out.journal.put(id, Key::Profile { member: &member }, &profile);
            write_target(id, &member, &target, step);
            step.out.journal.put(id, Key::Holding { member: &member }, &holding.to_stored());
            let profile = profile.into();
            group.adopt(member, Member { profile, target, holding, ..Default::default() }, step);
        }
        group.write_epoch(step);
        group.write_target_epoch(step);
        group
    }

    /// Starts the clocks of a member that was admitted elsewhere.
    fn adopt(&mut self, id: Name, member: Member, step: &Step<'_>) {
        let duty = (member.holding.stage == Stage::Revoking).then_some("give up its partitions");
        self.insert(id.clone(), member);
        self.set_duty(&id, duty, step);
        self.renew_session(&id, step);
    }

    pub(super) fn delete_member_records(&self, member: &str, step: &mut Step<'_>) {
        for key in [Key::Holding { member }, Key::Target { member }, Key::Profile { member }] {
            step.out.journal.delete(&self.id, key);
        }
    }

    pub fn delete_records(&self, step: &mut Step<'_>) {
        self.members.keys().for_each(|member| self.delete_member_records(member, step));
        let patterns = self.subscriptions.patterns().map(|regex| Key::Pattern { regex });
        for key in patterns.chain([Key::TargetEpoch, Key::Epoch]) {
            step.out.journal.delete(&self.id, key);
        }
    }
}
