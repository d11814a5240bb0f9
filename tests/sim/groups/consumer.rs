//! A member under the consumer protocol (KIP-848).

use std::time::Duration;

use protocol::messages::{
    AWAY_EPOCH, ConsumerHeartbeatRequest, JOINING_EPOCH, LEAVING_EPOCH, PartitionsOfTopic,
};
use protocol::{ErrorCode, PartitionId};

use super::member::Member;
use crate::trace;

const EXPLAINED: [ErrorCode; 5] = [
    ErrorCode::UNKNOWN_MEMBER_ID,
    ErrorCode::FENCED_MEMBER_EPOCH,
    ErrorCode::GROUP_ID_NOT_FOUND,
    ErrorCode::UNRELEASED_INSTANCE_ID,
    ErrorCode::FENCED_INSTANCE_ID,
];

/// A heartbeat that says "as before".
fn bare(member: &Member) -> ConsumerHeartbeatRequest {
    ConsumerHeartbeatRequest {
        group_id: member.group.name.clone(),
        member_id: member.id.clone(),
        member_epoch: member.epoch,
        instance_id: member.instance_id.clone(),
        ..Default::default()
    }
}

/// Returns when another has taken its instance id.
pub async fn take_part(member: &mut Member) {
    let group = member.group.clone();
    member.id = format!("member-{}", member.number);
    let has_pattern = member.random.percent(30);
    let assignor = member.random.pick(&[None, Some("uniform"), Some("range")]);
    // As in real clients, a field is sent when it has changed, and every field after a failure.
    let (mut sends_all, mut sends_owned) = (true, true);
    // An assignment, and when the application will have taken it up. Heartbeats go on meanwhile.
    let mut next: Option<(Vec<PartitionId>, u64)> = None;
    loop {
        let is_due = |(_, due_ms): &mut (_, u64)| member.is_calm() || *due_ms <= trace::now_ms();
        if let Some((partitions, _)) = next.take_if(is_due) {
            // For those that it is about to give up.
            member.commit().await;
            member.own(&partitions);
            sends_owned = true;
            group.read_offsets(&mut member.line).await;
        }
        let mut request = bare(member);
        if sends_all {
            request.rebalance_timeout_ms = group.rebalance_ms as i32;
            request.topic_names = (!has_pattern).then(|| group.topics.clone());
            request.topic_regex = has_pattern.then(|| group.topics.join("|"));
            request.assignor = assignor.map(str::to_owned);
        }
        let one = |id: &PartitionId| PartitionsOfTopic { id: id.topic, partitions: vec![id.index] };
        request.owned = (sends_all || sends_owned).then(|| member.owned.keys().map(one).collect());
        sends_all = true;
        let hold = Duration::from_millis(group.session_ms / 3);
        let Some(reply) = member.line.call(&request, hold, |it| it.error).await else { continue };
        if !group.accepts("ConsumerGroupHeartbeat", reply.error, &EXPLAINED) {
            member.own(&[]);
            (member.epoch, next) = (JOINING_EPOCH, None);
            if reply.error == ErrorCode::FENCED_INSTANCE_ID {
                return;
            }
            member.nap(300).await;
            continue;
        }
        (member.epoch, sends_all, sends_owned) = (reply.member_epoch, false, false);
        if let Some(assignment) = reply.assignment {
            let each = assignment.topics.iter().flat_map(|it| {
                it.partitions.iter().map(|&index| PartitionId { topic: it.id, index })
            });
            let slow_ms = member.random.spread(50, 2 * group.rebalance_ms);
            let due_ms = trace::now_ms() + member.random.pick(&[0, 0, slow_ms]);
            next = Some((each.collect(), next.map_or(due_ms, |(_, due_ms)| due_ms)));
            continue;
        }
        member.sit();
        if reply.heartbeat_interval_ms > 100 || member.random.percent(30) {
            member.commit().await;
        }
        member.nap(reply.heartbeat_interval_ms as u64).await;
    }
}

pub async fn leave(member: &mut Member) {
    let is_back_soon = member.instance_id.is_some() && member.random.percent(70);
    let member_epoch = if is_back_soon { AWAY_EPOCH } else { LEAVING_EPOCH };
    let request = ConsumerHeartbeatRequest { member_epoch, ..bare(member) };
    member.line.call(&request, Duration::ZERO, |reply| reply.error).await;
}
