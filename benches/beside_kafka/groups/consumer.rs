//! A member under the consumer protocol. Like a real client, it acknowledges a new assignment at
//! once, and otherwise waits for as long as it is told.

use std::time::Duration;

use protocol::messages::{ConsumerHeartbeatRequest, LEAVING_EPOCH, PartitionsOfTopic};

use super::member::{Member, REBALANCE_TIMEOUT_MS, has_succeeded};

pub fn run(mut member: Member) {
    member.id = format!("member-{:015}", member.seat);
    let mut request = full(&member);
    while !member.must_leave() {
        let reply = member.call(&request);
        if !has_succeeded(reply.error) {
            request = full(&member);
            continue;
        }
        member.epoch = reply.member_epoch;
        request = steady(&member);
        let assigned = reply.assignment.map(|assignment| {
            let mut all =
                Vec::from_iter(assignment.topics.into_iter().flat_map(|it| it.partitions));
            all.sort_unstable();
            all
        });
        match assigned.filter(|assigned| *assigned != member.owned) {
            Some(assigned) => {
                member.own(assigned);
                request.owned = Some(owned(&member));
            }
            None => member.pass(Duration::from_millis(reply.heartbeat_interval_ms as u64)),
        }
    }
    member.own(Vec::new());
    member.call(&ConsumerHeartbeatRequest { member_epoch: LEAVING_EPOCH, ..steady(&member) });
}

fn steady(member: &Member) -> ConsumerHeartbeatRequest {
    ConsumerHeartbeatRequest {
        group_id: member.board.group_id.clone(),
        member_id: member.id.clone(),
        member_epoch: member.epoch,
        ..Default::default()
    }
}

/// The first, and any after an error.
fn full(member: &Member) -> ConsumerHeartbeatRequest {
    ConsumerHeartbeatRequest {
        rebalance_timeout_ms: REBALANCE_TIMEOUT_MS,
        topic_names: Some(vec![member.board.topic.name.clone()]),
        owned: Some(owned(member)),
        ..steady(member)
    }
}

fn owned(member: &Member) -> Vec<PartitionsOfTopic> {
    let topic = PartitionsOfTopic { id: member.board.topic.id, partitions: member.owned.clone() };
    Vec::from_iter(Some(topic).filter(|topic| !topic.partitions.is_empty()))
}
