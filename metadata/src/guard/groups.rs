//! Groups, and their offsets.

use std::collections::BTreeMap;

use protocol::ErrorCode;
use protocol::messages::*;

use super::{Guarded, Verdict, explained, may_see_topic, message, take_refused};
use crate::security::Access;
use crate::security::Operation::{ClusterAction, Delete, Describe, Read};
use crate::security::Resource::{Group, Topic, TransactionalId};

macro_rules! for_members {
    ($($request:ty => $refused:expr;)*) => {$(
        impl Guarded for $request {
            fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
                Verdict::unless(access.require(Read, Group, &self.group_id), $refused)
            }
        }
    )*};
}

for_members! {
    JoinGroupRequest => |error| JoinGroupReply::refused(error, "");
    SyncGroupRequest => SyncGroupReply::refused;
    HeartbeatRequest => |error| HeartbeatReply { error, ..Default::default() };
    LeaveGroupRequest => |error| LeaveGroupReply { error, ..Default::default() };
}

impl Guarded for FindCoordinatorRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let key_type = self.key_type;
        let check = |key: &str| match key_type {
            GROUP_KEY => access.require(Describe, Group, key),
            TRANSACTION_KEY => access.require(Describe, TransactionalId, key),
            _ => access.require_on_cluster(ClusterAction),
        };
        if self.keys.is_empty() {
            return Verdict::unless(check(&self.key), |error| FindCoordinatorReply {
                error,
                error_message: message(error),
                ..Default::default()
            });
        }
        let refuse = |key: &String| {
            let error = check(key).err()?;
            Some(Coordinator {
                key: key.clone(),
                error,
                error_message: message(error),
                ..Default::default()
            })
        };
        Verdict::<Self>::sieve(&mut self.keys, |reply| &mut reply.coordinators, refuse)
    }
}

impl Guarded for ConsumerHeartbeatRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let mut names = self.topic_names.iter().flatten();
        let checked = (access.require(Read, Group, &self.group_id))
            .and_then(|()| names.try_for_each(|name| access.require(Describe, Topic, name)));
        // A pattern matches topics whatever the ACLs say.
        Verdict::<Self>::unless(checked, |code| explained(code).into()).and(|reply, access| {
            if let Some(assignment) = &mut reply.assignment {
                assignment.topics.retain(|it| {
                    access.image.topics.get(&it.id).is_none_or(|it| may_see_topic(access, &it.name))
                });
            }
        })
    }
}

impl Guarded for DescribeConsumerGroupsRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let refused = |id: &str, error| DescribedConsumerGroup {
            error,
            error_message: message(error),
            group_id: id.to_owned(),
            ..Default::default()
        };
        let refuse = |id: &String| Some(refused(id, access.require(Describe, Group, id).err()?));
        let is_asked = self.include_authorized_operations;
        let verdict =
            Verdict::<Self>::sieve(&mut self.group_ids, |reply| &mut reply.groups, refuse);
        verdict.and(move |reply, access| {
            for group in reply.groups.iter_mut().filter(|it| !it.error.is_error()) {
                if is_asked {
                    group.authorized_operations = access.operations(Group, &group.group_id);
                }
                for member in &mut group.members {
                    for topics in [&mut member.assignment.topics, &mut member.target.topics] {
                        topics.retain(|topic| may_see_topic(access, &topic.name));
                    }
                }
                let mut named = group.members.iter().flat_map(|member| &member.topic_names);
                if !named.all(|name| may_see_topic(access, name)) {
                    *group = refused(&group.group_id, ErrorCode::TOPIC_AUTHORIZATION_FAILED);
                }
            }
        })
    }
}

impl Guarded for DescribeGroupsRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let refuse = |id: &String| {
            let error = access.require(Describe, Group, id).err()?;
            Some(DescribedGroup { error, group_id: id.clone(), ..Default::default() })
        };
        let is_asked = self.include_authorized_operations;
        let verdict =
            Verdict::<Self>::sieve(&mut self.group_ids, |reply| &mut reply.groups, refuse);
        verdict.and(move |reply, access| {
            for group in reply.groups.iter_mut().filter(|it| is_asked && !it.error.is_error()) {
                group.authorized_operations = access.operations(Group, &group.group_id);
            }
        })
    }
}

impl Guarded for ListGroupsRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        if access.may_on_cluster(Describe) {
            return Verdict::Pass;
        }
        Verdict::amend(|reply: &mut ListGroupsReply, access| {
            reply.groups.retain(|group| access.may(Describe, Group, &group.group_id));
        })
    }
}

impl Guarded for DeleteGroupsRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let refuse = |id: &String| {
            let error = access.require(Delete, Group, id).err()?;
            Some(DeletedGroup { group_id: id.clone(), error, error_message: None })
        };
        Verdict::<Self>::sieve(&mut self.group_ids, |reply| &mut reply.groups, refuse)
    }
}

pub(super) fn failing(indexes: impl Iterator<Item = i32>, error: ErrorCode) -> Vec<PartitionError> {
    indexes.map(|index| PartitionError { index, error }).collect()
}

impl Guarded for OffsetCommitRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        if let Err(error) = access.require(Read, Group, &self.group_id) {
            return Verdict::Refuse(self.answered(error));
        }
        let refuse = |CommitTopic { name, id, partitions }: &CommitTopic| {
            let error = access.require_on_topic(Read, name, *id).err()?;
            let partitions = failing(partitions.iter().map(|it| it.index), error);
            Some(TopicErrors { name: name.clone(), id: *id, partitions })
        };
        Verdict::<Self>::sieve(&mut self.topics, |reply| &mut reply.topics, refuse)
    }
}

impl Guarded for OffsetDeleteRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        if let Err(error) = access.require(Delete, Group, &self.group_id) {
            return Verdict::Refuse(OffsetDeleteReply { error, ..Default::default() });
        }
        let refuse = |TopicPartitions { name, partitions }: &TopicPartitions| {
            let partitions =
                failing(partitions.iter().copied(), access.require(Read, Topic, name).err()?);
            Some(TopicErrors { name: name.clone(), partitions, ..Default::default() })
        };
        Verdict::<Self>::sieve(&mut self.topics, |reply| &mut reply.topics, refuse)
    }
}

fn refused_offsets(
    WantedOffsets { name, id, partitions }: &WantedOffsets,
    error: ErrorCode,
) -> TopicOffsets {
    let each =
        partitions.iter().map(|&index| PartitionOffset { index, error, ..Default::default() });
    TopicOffsets { name: name.clone(), id: *id, partitions: each.collect() }
}

fn take_hidden(wanted: &mut Option<Vec<WantedOffsets>>, access: &Access<'_>) -> Vec<TopicOffsets> {
    let refuse = |it: &WantedOffsets| {
        Some(refused_offsets(it, access.require_on_topic(Describe, &it.name, it.id).err()?))
    };
    wanted.as_mut().map(|wanted| take_refused(wanted, refuse)).unwrap_or_default()
}

/// All of a group's topics may have been asked for.
fn amend_offsets(topics: &mut Vec<TopicOffsets>, refused: Vec<TopicOffsets>, access: &Access<'_>) {
    topics.retain(|it| {
        let by_id = access.image.topics.get(&it.id).filter(|_| it.name.is_empty());
        may_see_topic(access, by_id.map_or(&it.name, |topic| &topic.name))
    });
    topics.extend(refused);
}

impl Guarded for OffsetFetchRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        if self.groups.is_empty() {
            if let Err(error) = access.require(Describe, Group, &self.group_id) {
                // Version 1 has no error for the whole group.
                let topics = self.topics.iter().flatten().map(|it| refused_offsets(it, error));
                return Verdict::Refuse(OffsetFetchReply {
                    error,
                    topics: topics.collect(),
                    ..Default::default()
                });
            }
            let refused = take_hidden(&mut self.topics, access);
            return Verdict::amend(|reply: &mut OffsetFetchReply, access| {
                amend_offsets(&mut reply.topics, refused, access);
            });
        }
        let refuse = |OffsetFetchGroup { group_id, .. }: &OffsetFetchGroup| {
            let error = access.require(Describe, Group, group_id).err()?;
            Some(GroupOffsets { group_id: group_id.clone(), error, topics: Vec::new() })
        };
        let verdict = Verdict::<Self>::sieve(&mut self.groups, |reply| &mut reply.groups, refuse);
        let mut refused = BTreeMap::<String, Vec<TopicOffsets>>::new();
        for OffsetFetchGroup { group_id, topics, .. } in &mut self.groups {
            refused.entry(group_id.clone()).or_default().extend(take_hidden(topics, access));
        }
        verdict.and(move |reply, access| {
            for GroupOffsets { group_id, topics, .. } in &mut reply.groups {
                amend_offsets(topics, refused.remove(group_id).unwrap_or_default(), access);
            }
        })
    }
}
