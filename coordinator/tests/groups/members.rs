//! Clients of both protocols, which do one thing at a time when a test tells them to.

use std::collections::BTreeSet;

use bytes::Bytes;
use protocol::ErrorCode;
use protocol::embedded::{Assignment, Subscription, decode, encode};
use protocol::messages::*;
use protocol::wire::Wire;
use tidemark_coordinator::{Deferred, Ticket};

use crate::world::{GROUP, OK, World, caller};

/// Of the topic `t`.
pub type Partitions = BTreeSet<i32>;

pub const SESSION_MS: u64 = 10_000;
pub const REBALANCE_MS: u64 = 30_000;

pub fn embed(value: &impl Wire) -> Bytes {
    encode(value, 1)
}

fn extract<T: Wire + Default>(bytes: &Bytes) -> T {
    if bytes.is_empty() { T::default() } else { decode(bytes).unwrap() }
}

fn named(partitions: &Partitions) -> Vec<TopicPartitions> {
    vec![TopicPartitions { name: "t".into(), partitions: partitions.iter().copied().collect() }]
}

fn indexes(topics: Vec<TopicPartitions>) -> Partitions {
    topics.into_iter().flat_map(|topic| topic.partitions).collect()
}

/// A cooperative consumer of the classic protocol.
#[derive(Clone, Default)]
pub struct Classic {
    pub id: String,
    pub instance_id: Option<String>,
    pub generation: i32,
    /// It gives up what it was not assigned only as it rejoins.
    pub owned: Partitions,
    pub assigned: Partitions,
    /// As the leader, the number of partitions that it has dealt out.
    pub dealt: Option<usize>,
    pub waits: Option<Ticket>,
    pub joined: Option<JoinGroupReply>,
}

impl Classic {
    pub fn with_instance(instance_id: &str) -> Self {
        Self { instance_id: Some(instance_id.into()), ..Default::default() }
    }

    pub fn committer(&self) -> (&str, i32) {
        (&self.id, self.generation)
    }

    pub fn join_request(&self) -> JoinGroupRequest {
        let subscription = Subscription {
            topics: vec!["t".into()],
            owned: named(&self.owned),
            ..Default::default()
        };
        JoinGroupRequest {
            group_id: GROUP.into(),
            session_timeout_ms: SESSION_MS as i32,
            rebalance_timeout_ms: REBALANCE_MS as i32,
            member_id: self.id.clone(),
            instance_id: self.instance_id.clone(),
            protocol_type: "consumer".into(),
            protocols: vec![GroupProtocol { name: "even".into(), metadata: embed(&subscription) }],
            reason: None,
        }
    }

    pub fn send_join(&mut self, world: &mut World, request: &JoinGroupRequest, version: i16) {
        let ticket = *self.waits.insert(world.ticket());
        world.step(|groups, step| groups.join(request, caller(version), ticket, step));
    }

    /// Asks for an id first, if it needs one.
    pub fn join(&mut self, world: &mut World) -> Option<ErrorCode> {
        self.owned = self.assigned.clone();
        self.send_join(world, &self.join_request(), 9);
        match self.poll(world) {
            Some(ErrorCode::MEMBER_ID_REQUIRED) => self.join(world),
            outcome => outcome,
        }
    }

    /// As the leader it deals the partitions out, but none that another member still owns.
    pub fn sync(&mut self, world: &mut World) -> Option<ErrorCode> {
        let JoinGroupReply { members, skip_assignment, .. } =
            self.joined.take().unwrap_or_default();
        let owned = |it: &JoinedMember| indexes(extract::<Subscription>(&it.metadata).owned);
        let count = world.image.topic_named("t").unwrap().partitions.len() as i32;
        self.dealt =
            (!members.is_empty()).then_some(if skip_assignment { 0 } else { count as usize });
        let assignments = (0..).zip(&members).map(|(rank, member)| {
            let others = members.iter().filter(|it| it.member_id != member.member_id);
            let taken: Partitions = others.flat_map(owned).collect();
            let share = (rank..count).step_by(members.len()).filter(|it| !taken.contains(it));
            let assignment =
                embed(&Assignment { topics: named(&share.collect()), user_data: None });
            MemberShare { member_id: member.member_id.clone(), assignment }
        });
        self.send_sync(world, assignments.collect())
    }

    pub fn send_sync(
        &mut self,
        world: &mut World,
        assignments: Vec<MemberShare>,
    ) -> Option<ErrorCode> {
        let request = SyncGroupRequest {
            group_id: GROUP.into(),
            generation: self.generation,
            member_id: self.id.clone(),
            instance_id: self.instance_id.clone(),
            assignments,
            ..Default::default()
        };
        let ticket = *self.waits.insert(world.ticket());
        world.step(|groups, step| groups.sync(&request, ticket, step));
        self.poll(world)
    }

    /// Takes in the reply that it waits for, if that has come.
    pub fn poll(&mut self, world: &mut World) -> Option<ErrorCode> {
        let reply = world.replies.remove(&self.waits?)?;
        self.waits = None;
        Some(match reply {
            Deferred::Join(reply) if reply.error == OK => {
                (self.id, self.generation) = (reply.member_id.clone(), reply.generation);
                self.joined.insert(reply).error
            }
            Deferred::Join(JoinGroupReply { error, member_id, .. }) => {
                if error == ErrorCode::MEMBER_ID_REQUIRED {
                    self.id = member_id;
                }
                error
            }
            Deferred::Sync(reply) => {
                if reply.error == OK {
                    self.assigned = indexes(extract::<Assignment>(&reply.assignment).topics);
                    self.owned.extend(&self.assigned);
                }
                reply.error
            }
        })
    }

    pub fn heartbeat(&self, world: &mut World) -> ErrorCode {
        let request = HeartbeatRequest {
            group_id: GROUP.into(),
            generation: self.generation,
            member_id: self.id.clone(),
            instance_id: self.instance_id.clone(),
        };
        world.step(|groups, step| groups.heartbeat(&request, step)).error
    }

    pub fn leave(&self, world: &mut World) -> ErrorCode {
        let (member_id, instance_id) = (self.id.clone(), self.instance_id.clone());
        let members = vec![LeavingMember { member_id, instance_id, reason: Some("done".into()) }];
        let request = LeaveGroupRequest { group_id: GROUP.into(), members, ..Default::default() };
        let reply = world.step(|groups, step| groups.leave(&request, 5, step));
        reply.members.first().map_or(reply.error, |member| member.error)
    }

    /// Does what a real client would do next.
    pub fn act(&mut self, world: &mut World) {
        let count = world.image.topic_named("t").unwrap().partitions.len();
        let outcome = match self.waits {
            Some(_) => self.poll(world),
            None if self.joined.is_some() => self.sync(world),
            None if self.generation == 0 || self.owned != self.assigned => self.join(world),
            None if self.dealt.is_some_and(|dealt| dealt != count) => self.join(world),
            None => Some(self.heartbeat(world)),
        };
        match outcome {
            None | Some(OK) => {}
            Some(ErrorCode::UNKNOWN_MEMBER_ID) => {
                *self = Self { instance_id: self.instance_id.take(), ..Default::default() }
            }
            Some(ErrorCode::ILLEGAL_GENERATION) => {
                (self.generation, self.owned, self.assigned) = Default::default()
            }
            Some(_) => {
                if self.join(world) == Some(ErrorCode::UNKNOWN_MEMBER_ID) {
                    *self = Self { instance_id: self.instance_id.take(), ..Default::default() }
                }
            }
        }
    }
}

/// Members of a stable classic group. The first leads.
pub fn classic_group<const N: usize>(world: &mut World, mut members: [Classic; N]) -> [Classic; N] {
    for _ in 0..20 {
        members.iter_mut().for_each(|member| member.act(world));
    }
    assert_eq!(world.state(), "classic Stable");
    world.notes.clear();
    members
}

/// A member of the consumer protocol.
#[derive(Clone, Default)]
pub struct Consumer {
    /// Sent whole each time.
    pub request: ConsumerHeartbeatRequest,
    pub owned: Partitions,
    pub assigned: Partitions,
}

impl Consumer {
    pub fn new(id: &str) -> Self {
        let request = ConsumerHeartbeatRequest {
            group_id: GROUP.into(),
            member_id: id.into(),
            rebalance_timeout_ms: REBALANCE_MS as i32,
            topic_names: Some(vec!["t".into()]),
            ..Default::default()
        };
        Self { request, ..Default::default() }
    }

    pub fn with_instance(id: &str, instance_id: &str) -> Self {
        let mut member = Self::new(id);
        member.request.instance_id = Some(instance_id.into());
        member
    }

    pub fn committer(&self) -> (&str, i32) {
        (&self.request.member_id, self.request.member_epoch)
    }

    /// Sends a heartbeat in this epoch, and learns nothing from the reply.
    pub fn send(&self, world: &mut World, member_epoch: i32) -> ConsumerHeartbeatReply {
        let partitions = self.owned.iter().copied().collect();
        let id = world.image.topic_ids.get("t").copied().unwrap_or_default();
        let owned = (member_epoch > 0).then_some(PartitionsOfTopic { id, partitions });
        let owned = Some(owned.into_iter().collect());
        let request = ConsumerHeartbeatRequest { member_epoch, owned, ..self.request.clone() };
        world.step(|groups, step| groups.consumer_heartbeat(&request, caller(1), step))
    }

    /// Takes on new partitions at once, and gives up none.
    pub fn heartbeat(&mut self, world: &mut World) -> ConsumerHeartbeatReply {
        let reply = self.send(world, self.request.member_epoch);
        match (reply.error, &reply.assignment) {
            (OK, assignment) => {
                self.request.member_epoch = reply.member_epoch;
                let topics = assignment.iter().flat_map(|it| &it.topics);
                self.assigned = topics.flat_map(|it| it.partitions.clone()).collect();
                self.owned.extend(&self.assigned);
            }
            (ErrorCode::COORDINATOR_NOT_AVAILABLE, _) => {}
            _ => (self.request.member_epoch, self.owned, self.assigned) = Default::default(),
        }
        reply
    }

    pub fn release(&mut self) {
        self.owned = self.assigned.clone();
    }

    pub fn act(&mut self, world: &mut World) {
        self.release();
        self.heartbeat(world);
    }
}

pub fn consumer_group<const N: usize>(
    world: &mut World,
    mut members: [Consumer; N],
) -> [Consumer; N] {
    for _ in 0..4 {
        members.iter_mut().for_each(|member| member.act(world));
    }
    assert_eq!(world.state(), "consumer Stable");
    world.notes.clear();
    members
}
