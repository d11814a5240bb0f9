//! Raising the group's epoch, and assigning for it.

use std::collections::BTreeMap;

use metadata::settings::{Assignor, GroupsConfig};
use protocol::PartitionId;

use super::Consumer;
use crate::Step;
use crate::assign::{Problem, Subscriber, assign, by_topic};
use crate::groups::TopicNews;
use crate::stored::{Key, StoredEpoch, StoredTarget, StoredTargetEpoch};

impl Consumer {
    /// The one that most members ask for.
    pub fn assignor(&self, config: &GroupsConfig) -> Assignor {
        let favourite = config.assignors.iter().rev().max_by_key(|it| self.votes.count(it.name()));
        favourite.copied().unwrap_or(Assignor::Uniform)
    }

    pub fn raise_epoch(&mut self, cause: &str, step: &mut Step<'_>) {
        self.subscriptions.store_patterns(&self.id, step);
        self.epoch = self.epoch.saturating_add(1);
        self.write_epoch(step);
        step.note(&self.id, format_args!("rebalancing for epoch {}: {cause}", self.epoch));
        self.assign_if_due(step);
    }

    pub(super) fn write_epoch(&mut self, step: &mut Step<'_>) {
        self.topics_hash = self.subscriptions.hash(step.image);
        let stored = StoredEpoch { epoch: self.epoch, topics_hash: self.topics_hash };
        step.out.journal.put(&self.id, Key::Epoch, &stored);
    }

    /// Whether the targets add up to as many partitions as the members subscribe to.
    pub fn covers_its_topics(&self, step: &Step<'_>) -> bool {
        let topics = self.subscriptions.topics().into_iter();
        let sizes = topics.filter_map(|name| Some(step.image.topic_named(name)?.partitions.len()));
        sizes.sum::<usize>() == self.members.values().map(|member| member.target.len()).sum()
    }

    pub fn follow_topics(&mut self, news: &TopicNews, step: &mut Step<'_>) {
        if self.subscriptions.follow(&self.id, news, step)
            && self.subscriptions.hash(step.image) != self.topics_hash
        {
            self.raise_epoch("its topics have changed", step);
        }
    }

    /// Changes that come close together share one run of the assignor.
    pub(super) fn assign_if_due(&mut self, step: &mut Step<'_>) {
        self.assignment_due_ms = None;
        if self.epoch == self.target_epoch || self.members.is_empty() {
            return;
        }
        let interval_ms = step.times_of(&self.id).assignment_interval_ms;
        // A member that is alone has nobody to share it with.
        let last_ms = self.assigned_ms.filter(|_| self.members.len() > 1);
        self.assignment_due_ms =
            last_ms.map(|last_ms| last_ms + interval_ms).filter(|&due_ms| due_ms > step.now_ms);
        if self.assignment_due_ms.is_some() {
            return;
        }
        let targets = assign(self.assignor(step.config), &self.problem(step));
        for ((id, member), target) in self.members.iter_mut().zip(targets) {
            if member.target != target {
                write_target(&self.id, id, &target, step);
                member.target = target;
            }
        }
        (self.target_epoch, self.settled_count) = (self.epoch, 0);
        self.assigned_ms = Some(step.now_ms);
        self.write_target_epoch(step);
    }

    fn problem(&self, step: &Step<'_>) -> Problem<'_> {
        let names = self.subscriptions.topics().into_iter();
        let topics: Vec<_> = names.filter_map(|name| step.image.topic_named(name)).collect();
        let place = |name: &str| topics.binary_search_by_key(&name, |topic| &topic.name).ok();
        let (mut known, mut subscriptions) = (BTreeMap::new(), Vec::new());
        let members = self.members.values().map(|member| {
            let profile = &member.profile;
            let key = (&profile.topic_names, &profile.topic_regex);
            let subscription = *known.entry(key).or_insert_with(|| {
                let names = self.subscriptions.topics_of(profile).into_iter();
                subscriptions.push(names.filter_map(place).collect());
                subscriptions.len() - 1
            });
            let instance_id = profile.instance_id.as_deref();
            Subscriber { subscription, instance_id, previous: &member.target }
        });
        let members = members.collect();
        let topics = topics.iter().map(|topic| (topic.id, topic.partitions.len())).collect();
        Problem { topics, subscriptions, members }
    }

    pub(super) fn write_target_epoch(&self, step: &mut Step<'_>) {
        let stored = StoredTargetEpoch { epoch: self.target_epoch, assigned_ms: step.wall_ms };
        step.out.journal.put(&self.id, Key::TargetEpoch, &stored);
    }
}

pub(super) fn write_target(
    group_id: &str,
    member: &str,
    target: &[PartitionId],
    step: &mut Step<'_>,
) {
    let topics = by_topic(target.iter().copied());
    step.out.journal.put(group_id, Key::Target { member }, &StoredTarget { topics });
}
