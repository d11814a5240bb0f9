//! Raising the group's epoch, and assigning for it.

use metadata::settings::{Assignor, GroupsConfig};
use protocol::PartitionId;

use super::Consumer;
use super::assignment::{Assigned, Assignment, Run};
use crate::Step;
use crate::assign::by_topic;
use crate::groups::TopicNews;
use crate::stored::{Key, StoredEpoch, StoredTarget, StoredTargetEpoch};

pub(super) enum Assigning {
    Running(Run),
    /// It waits for a step that can write.
    Done(Assigned),
}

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

    /// Changes that come close together share one run of the assignor, and there is one at a time.
    pub(super) fn assign_if_due(&mut self, step: &mut Step<'_>) {
        self.assignment_due_ms = None;
        // A member that is alone has nobody to share a run with, and takes all in a single pass.
        if self.members.len() <= 1 {
            self.assigning = None;
            if self.epoch != self.target_epoch && !self.members.is_empty() {
                let assigned = self.begin_assignment(step).run();
                self.take_targets(assigned, step);
            }
            return;
        }
        match self.assigning.take() {
            Some(Assigning::Done(assigned)) => self.take_targets(assigned, step),
            running => self.assigning = running,
        }
        if self.epoch == self.target_epoch || self.assigning.is_some() {
            return;
        }
        let interval_ms = step.times_of(&self.id).assignment_interval_ms;
        let due_ms = self.assigned_ms.map(|last_ms| last_ms + interval_ms);
        self.assignment_due_ms = due_ms.filter(|&due_ms| due_ms > step.now_ms);
        if self.assignment_due_ms.is_none() {
            let assignment = self.begin_assignment(step);
            self.assigning = Some(Assigning::Running(assignment.run.clone()));
            step.out.assignments.push(assignment);
        }
    }

    fn begin_assignment(&mut self, step: &Step<'_>) -> Assignment {
        let members = self.members.values_mut().enumerate().map(|(place, member)| {
            member.place = Some(place);
            (member.profile.clone(), member.target.clone())
        });
        Assignment {
            members: members.collect(),
            group_id: self.id.clone(),
            run: Run::new(self.epoch),
            assignor: self.assignor(step.config),
            image: step.image.clone(),
            subscriptions: self.subscriptions.clone(),
        }
    }

    /// Keeps the result for the next tick, unless the group no longer waits for it.
    pub fn note_assigned(&mut self, assigned: Assigned) {
        if matches!(&self.assigning, Some(Assigning::Running(run)) if run.is(&assigned.run)) {
            (self.assigning, self.assignment_due_ms) = (Some(Assigning::Done(assigned)), Some(0));
        }
    }

    /// If the group has changed since the run began, its epoch has risen and another run follows.
    /// To drop this one instead would starve a group that keeps changing.
    fn take_targets(&mut self, mut assigned: Assigned, step: &mut Step<'_>) {
        for (id, member) in &mut self.members {
            let Some(place) = member.place.take() else { continue };
            let target = std::mem::take(&mut assigned.targets[place]);
            if member.target != target {
                write_target(&self.id, id, &target, step);
                member.target = target;
            }
        }
        (self.target_epoch, self.settled_count) = (assigned.run.epoch(), 0);
        self.assigned_ms = Some(step.now_ms);
        self.write_target_epoch(step);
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
