//! A member under the classic protocol, with an eager assignor.

use std::time::Duration;

use protocol::embedded::{Assignment, Subscription, decode, encode};
use protocol::messages::*;
use protocol::{ErrorCode, PartitionId};

use super::member::Member;
use crate::setup::FLEETING;

const ASSIGNOR: &str = "rotating";
const EMBEDDED_VERSION: i16 = 1;
const EXPLAINED: [ErrorCode; 5] = [
    ErrorCode::MEMBER_ID_REQUIRED,
    ErrorCode::UNKNOWN_MEMBER_ID,
    ErrorCode::ILLEGAL_GENERATION,
    ErrorCode::REBALANCE_IN_PROGRESS,
    ErrorCode::FENCED_INSTANCE_ID,
];

/// Returns when another has taken its instance id.
pub async fn take_part(member: &mut Member) {
    let mut rejoins = 0u32;
    loop {
        member.own(&[]);
        let ended = async {
            join(member, rejoins).await?;
            hold(member).await
        };
        match ended.await {
            Ok(()) => rejoins += 1,
            Err(ErrorCode::FENCED_INSTANCE_ID) => return,
            Err(ErrorCode::UNKNOWN_MEMBER_ID) => member.id.clear(),
            Err(_) => member.nap(20).await,
        }
    }
}

fn check(member: &Member, api: &str, error: ErrorCode) -> Result<(), ErrorCode> {
    if member.group.accepts(api, error, &EXPLAINED) { Ok(()) } else { Err(error) }
}

/// `rejoins` changes its metadata, without which a follower's JoinGroup starts no rebalance.
async fn join(member: &mut Member, rejoins: u32) -> Result<(), ErrorCode> {
    let group = member.group.clone();
    let user_data = Some(rejoins.to_be_bytes().to_vec().into());
    let subscription =
        Subscription { topics: group.topics.clone(), user_data, ..Default::default() };
    let metadata = encode(&subscription, EMBEDDED_VERSION);
    let request = JoinGroupRequest {
        group_id: group.name.clone(),
        session_timeout_ms: group.session_ms as i32,
        rebalance_timeout_ms: group.rebalance_ms as i32,
        member_id: member.id.clone(),
        instance_id: member.instance_id.clone(),
        protocol_type: "consumer".into(),
        protocols: vec![GroupProtocol { name: ASSIGNOR.into(), metadata }],
        reason: None,
    };
    let hold = Duration::from_millis(group.rebalance_ms);
    let joined = member.line.call(&request, hold, |reply| reply.error).await;
    let joined = joined.ok_or(ErrorCode::REQUEST_TIMED_OUT)?;
    if matches!(joined.error, ErrorCode::NONE | ErrorCode::MEMBER_ID_REQUIRED) {
        member.id = joined.member_id.clone();
    }
    check(member, "JoinGroup", joined.error)?;
    let assigns = joined.leader == member.id && !joined.skip_assignment;
    let request = SyncGroupRequest {
        group_id: group.name.clone(),
        generation: joined.generation,
        member_id: member.id.clone(),
        instance_id: member.instance_id.clone(),
        protocol_type: joined.protocol_type.clone(),
        protocol_name: joined.protocol_name.clone(),
        assignments: if assigns { assign(member, &joined) } else { Vec::new() },
    };
    let synced = member.line.call(&request, hold, |reply| reply.error).await;
    let synced = synced.ok_or(ErrorCode::REQUEST_TIMED_OUT)?;
    check(member, "SyncGroup", synced.error)?;
    let assignment: Assignment = match synced.assignment.is_empty() {
        true => Assignment::default(),
        false => decode(&synced.assignment).unwrap(),
    };
    let image = group.office.image.lock().clone();
    let partitions = assignment.topics.iter().flat_map(|it| {
        let topic = image.topic_named(&it.name).map(|topic| topic.id);
        it.partitions.iter().filter_map(move |&index| Some(PartitionId { topic: topic?, index }))
    });
    member.epoch = joined.generation;
    member.own(&Vec::from_iter(partitions));
    Ok(())
}

/// Every generation moves every partition, so that stale members have most to get wrong.
fn assign(leader: &Member, joined: &JoinGroupReply) -> Vec<MemberShare> {
    let (partitions, image) = (leader.group.partitions(), leader.group.office.image.lock().clone());
    let mut assigned = leader.group.assigned.lock();
    let count = assigned.entry(joined.generation).or_insert(usize::MAX);
    *count = partitions.len().min(*count);
    let mut shares = vec![Assignment::default(); joined.members.len()];
    let fleeting = image.topic_named(FLEETING).map(|it| PartitionId { topic: it.id, index: 0 });
    for (turn, id) in (joined.generation as usize..).zip(partitions.into_iter().chain(fleeting)) {
        let (name, partitions) = (image.topics[&id.topic].name.to_string(), vec![id.index]);
        shares[turn % joined.members.len()].topics.push(TopicPartitions { name, partitions });
    }
    let share = |(to, share): (&JoinedMember, _)| MemberShare {
        member_id: to.member_id.clone(),
        assignment: encode(&share, EMBEDDED_VERSION),
    };
    joined.members.iter().zip(shares).map(share).collect()
}

/// Returns without an error when there are partitions that its generation has not shared out.
async fn hold(member: &mut Member) -> Result<(), ErrorCode> {
    let group = member.group.clone();
    let request = HeartbeatRequest {
        group_id: group.name.clone(),
        generation: member.epoch,
        member_id: member.id.clone(),
        instance_id: member.instance_id.clone(),
    };
    group.read_offsets(&mut member.line).await;
    while group.assigned.lock().get(&member.epoch).is_none_or(|&it| it == group.partitions().len())
    {
        member.commit().await;
        if let Some(reply) = member.line.call(&request, Duration::ZERO, |it| it.error).await {
            if reply.error == ErrorCode::REBALANCE_IN_PROGRESS {
                member.commit().await;
            }
            check(member, "Heartbeat", reply.error)?;
            member.sit();
            member.nap(group.session_ms / 3).await;
        }
    }
    Ok(())
}

pub async fn leave(member: &mut Member) {
    let (member_id, instance_id) = (member.id.clone(), member.instance_id.clone());
    let members = vec![LeavingMember { member_id, instance_id, reason: None }];
    let group_id = member.group.name.clone();
    let request = LeaveGroupRequest { group_id, members, ..Default::default() };
    member.line.call(&request, Duration::ZERO, |reply| reply.error).await;
}
