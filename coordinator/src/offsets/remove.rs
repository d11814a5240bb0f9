//! The ends of offsets: by request, by age, and with their topic.

use std::collections::BTreeSet;

use protocol::ErrorCode;
use protocol::messages::{OffsetDeleteRequest, PartitionError, TopicErrors};

use super::Offsets;
use crate::classic::Phase;
use crate::embedded::CONSUMER;
use crate::groups::{Group, Membership, TopicNews};
use crate::membership::check_group_id;
use crate::stored::{Committed, Key};
use crate::{Groups, Step};

impl Offsets {
    /// Returns how many it deleted. A tombstone also voids a partition's pending offsets, so it is
    /// written only if all of them are doomed too.
    pub fn delete_where(
        &mut self,
        group_id: &str,
        step: &mut Step<'_>,
        is_doomed: impl Fn(&str, &Committed) -> bool,
    ) -> usize {
        let mut count = 0;
        self.pending.0.retain(|(topic, index), writers| {
            let settled = self.topics.get(topic).and_then(|it| it.get(*index));
            let goes =
                writers.iter().map(|(_, it)| it).chain(settled).all(|it| is_doomed(topic, it));
            if goes && settled.is_none() {
                step.out.journal.delete(group_id, Key::Offset { topic, index: *index });
                step.out.journal.may_end_batch();
            }
            !goes
        });
        self.topics.retain(|topic, partitions| {
            partitions.retain(|index, committed| {
                let goes = is_doomed(topic, committed) && !self.pending.contains(topic, index);
                if goes {
                    step.out.journal.delete(group_id, Key::Offset { topic, index });
                    step.out.journal.may_end_batch();
                    count += 1;
                }
                !goes
            });
            !partitions.is_empty()
        });
        count
    }

    pub fn drop_deleted_topics(&mut self, group_id: &str, news: &TopicNews, step: &mut Step<'_>) {
        if matches!(news, TopicNews::Of(names) if !self.topics.keys().any(|it| names.contains(it)))
        {
            return;
        }
        let image = step.image;
        let count =
            self.delete_where(group_id, step, |name, it| !it.is_for(image.topic_named(name)));
        if count > 0 {
            step.note(group_id, format_args!("removed {count} offset(s) of deleted topics"));
        }
    }
}

impl Group {
    /// The topics that its members read, or `None` if that cannot be told.
    fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        match &self.membership {
            Membership::Classic(classic) => classic.subscribed_topics(),
            Membership::Consumer(consumer) => {
                Some(consumer.subscriptions.topics().into_iter().map(str::to_owned).collect())
            }
        }
    }

    /// Removes the old offsets that no member needs, and then the group if nothing is left of it.
    pub fn expire(&mut self, step: &mut Step<'_>) {
        let Some(subscribed) = self.subscribed_topics() else { return };
        let emptied_ms = match &self.membership {
            Membership::Classic(classic) if classic.is_empty() => classic.changed_ms,
            // Members that are between two generations may want more than they last said.
            Membership::Classic(classic) if classic.phase != Phase::Stable => return,
            _ => -1,
        };
        let (now_ms, retention_ms) = (step.wall_ms, step.config.retention_ms);
        // An open transaction is about to use them.
        if !self.offsets.pending.0.is_empty() {
            return;
        }
        let count = self.offsets.delete_where(&self.id, step, |topic, committed| {
            let expiry_ms = match committed.expiry_ms.max(committed.old_expiry_ms) {
                -1 => committed.commit_ms.max(emptied_ms).saturating_add(retention_ms),
                own_ms => own_ms,
            };
            expiry_ms <= now_ms && !subscribed.contains(topic)
        });
        if count > 0 {
            step.note(&self.id, format_args!("{count} offset(s) expired"));
        }
        // Whoever holds an invitation is about to join.
        let is_idle = !self.has_members()
            && !matches!(&self.membership, Membership::Classic(it) if it.has_invited());
        if is_idle && self.offsets.is_empty() {
            self.forget_membership(step);
        }
    }
}

impl Groups {
    pub fn delete_offsets(
        &mut self,
        request: &OffsetDeleteRequest,
        step: &mut Step<'_>,
    ) -> Result<Vec<TopicErrors>, ErrorCode> {
        let (id, image) = (&*request.group_id, step.image);
        check_group_id(id)?;
        let group = self.groups.get(id).ok_or(ErrorCode::GROUP_ID_NOT_FOUND)?;
        if let Membership::Classic(classic) = &group.membership
            && group.has_members()
            && classic.protocol_type != CONSUMER
        {
            return Err(ErrorCode::NON_EMPTY_GROUP);
        }
        step.check_writable().map_err(|refusal| refusal.code)?;
        let subscribed = group.subscribed_topics();
        self.with(id, |group, _| {
            let mut delete = |topic: &str, index| {
                if image.topic_named(topic).and_then(|it| it.partition(index)).is_none() {
                    return ErrorCode::UNKNOWN_TOPIC_OR_PARTITION;
                } else if subscribed.as_ref().is_none_or(|topics| topics.contains(topic)) {
                    return ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC;
                } else if group.offsets.remove(topic, index) {
                    step.out.journal.delete(id, Key::Offset { topic, index });
                    step.out.journal.may_end_batch();
                }
                ErrorCode::NONE
            };
            let topics = request.topics.iter().map(|topic| {
                let each = topic.partitions.iter();
                let each =
                    each.map(|&index| PartitionError { index, error: delete(&topic.name, index) });
                TopicErrors {
                    name: topic.name.clone(),
                    partitions: each.collect(),
                    ..Default::default()
                }
            });
            Ok(topics.collect())
        })
    }
}
