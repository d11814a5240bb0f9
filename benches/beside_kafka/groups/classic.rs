//! A member under the classic protocol, with the Java client's times and an eager range assignor.

use std::time::{Duration, Instant};

use protocol::ErrorCode;
use protocol::embedded::{Assignment, Subscription, decode, encode};
use protocol::messages::{
    GroupProtocol, HeartbeatRequest, JoinGroupReply, JoinGroupRequest, LeaveGroupRequest,
    LeavingMember, MemberShare, SyncGroupRequest, TopicPartitions,
};

use super::member::{Member, REBALANCE_TIMEOUT_MS, has_succeeded};
use crate::cluster::Topic;

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(3);
const SESSION_TIMEOUT_MS: i32 = 45_000;
const EMBEDDED_VERSION: i16 = 0;

pub fn run(mut member: Member) {
    while !member.must_leave() {
        if let Some(assigned) = join(&mut member).and_then(|joined| sync(&mut member, &joined)) {
            member.own(assigned);
            stay(&mut member);
            member.own(Vec::new());
        }
    }
    let members = vec![LeavingMember { member_id: member.id.clone(), ..Default::default() }];
    let group_id = member.board.group_id.clone();
    member.call(&LeaveGroupRequest { group_id, members, ..Default::default() });
}

fn join(member: &mut Member) -> Option<JoinGroupReply> {
    let topics = vec![member.board.topic.name.clone()];
    let metadata = encode(&Subscription { topics, ..Default::default() }, EMBEDDED_VERSION);
    let request = JoinGroupRequest {
        group_id: member.board.group_id.clone(),
        session_timeout_ms: SESSION_TIMEOUT_MS,
        rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
        member_id: member.id.clone(),
        protocol_type: "consumer".into(),
        protocols: vec![GroupProtocol { name: "range".into(), metadata }],
        ..Default::default()
    };
    member.board.owners.lock().last_join_at = Some(Instant::now());
    let reply = member.call(&request);
    if reply.error == ErrorCode::MEMBER_ID_REQUIRED {
        member.id = reply.member_id;
        return None;
    }
    member.epoch = reply.generation;
    has_succeeded(reply.error).then_some(reply)
}

fn sync(member: &mut Member, joined: &JoinGroupReply) -> Option<Vec<i32>> {
    let request = SyncGroupRequest {
        group_id: member.board.group_id.clone(),
        generation: member.epoch,
        member_id: member.id.clone(),
        protocol_type: joined.protocol_type.clone(),
        protocol_name: joined.protocol_name.clone(),
        assignments: divide(&member.board.topic, joined),
        ..Default::default()
    };
    let reply = member.call(&request);
    if reply.error == ErrorCode::REBALANCE_IN_PROGRESS || !has_succeeded(reply.error) {
        return None;
    }
    let assignment: Assignment = decode(&reply.assignment).unwrap();
    Some(assignment.topics.into_iter().flat_map(|topic| topic.partitions).collect())
}

/// Only the leader is told of the members.
fn divide(topic: &Topic, joined: &JoinGroupReply) -> Vec<MemberShare> {
    let start = |rank: usize| (rank * topic.partition_count / joined.members.len()) as i32;
    let shares = joined.members.iter().enumerate().map(|(rank, member)| {
        let partitions = (start(rank)..start(rank + 1)).collect();
        let topics = vec![TopicPartitions { name: topic.name.clone(), partitions }];
        let assignment = encode(&Assignment { topics, ..Default::default() }, EMBEDDED_VERSION);
        MemberShare { member_id: member.member_id.clone(), assignment }
    });
    shares.collect()
}

/// Until the next rebalance.
fn stay(member: &mut Member) {
    let request = HeartbeatRequest {
        group_id: member.board.group_id.clone(),
        generation: member.epoch,
        member_id: member.id.clone(),
        instance_id: None,
    };
    loop {
        member.pass(HEARTBEAT_INTERVAL);
        if member.must_leave() {
            return;
        }
        match member.call(&request).error {
            ErrorCode::REBALANCE_IN_PROGRESS => return,
            error => has_succeeded(error),
        };
    }
}
