//! Members' requests: the checks that need no group, and the way to the right kind of group.

use protocol::messages::*;
use protocol::{ErrorCode, Refusal};

use crate::classic::reason;
use crate::consumer::check_heartbeat;
use crate::groups::{Group, Ids, Membership};
use crate::stored::MAX_ID_BYTES;
use crate::{Caller, Groups, Journal, Step, Ticket};

const FIRST_LEAVE_WITH_MEMBERS: i16 = 3;

pub fn check_group_id(id: &str) -> Result<(), ErrorCode> {
    if (1..=MAX_ID_BYTES).contains(&id.len()) { Ok(()) } else { Err(ErrorCode::INVALID_GROUP_ID) }
}

impl Groups {
    /// The reply comes under `ticket`.
    pub fn join(
        &mut self,
        request: &JoinGroupRequest,
        caller: Caller<'_>,
        ticket: Ticket,
        step: &mut Step<'_>,
    ) {
        let joined = check_join(request, step).and_then(|()| {
            self.with(&request.group_id, |group, ids| {
                group.join(request, caller, ticket, ids, step)
            })
        });
        if let Err(error) = joined {
            step.answer_join(ticket, JoinGroupReply::refused(error, &request.member_id));
        }
    }

    /// The reply comes under `ticket`.
    pub fn sync(&mut self, request: &SyncGroupRequest, ticket: Ticket, step: &mut Step<'_>) {
        let synced = self.with_members(&request.group_id, |group| match &mut group.membership {
            Membership::Classic(classic) => classic.sync(request, ticket, step),
            Membership::Consumer(consumer) => {
                consumer.sync_classic(request, step).map(|reply| step.answer_sync(ticket, reply))
            }
        });
        if let Err(error) = synced {
            step.answer_sync(ticket, SyncGroupReply::refused(error));
        }
    }

    pub fn heartbeat(&mut self, request: &HeartbeatRequest, step: &mut Step<'_>) -> HeartbeatReply {
        let outcome = self.with_members(&request.group_id, |group| match &mut group.membership {
            Membership::Classic(classic) => classic.heartbeat(request, step),
            Membership::Consumer(consumer) => consumer.heartbeat_classic(request, step),
        });
        HeartbeatReply { error: outcome.err().unwrap_or_default(), ..Default::default() }
    }

    pub fn leave(
        &mut self,
        request: &LeaveGroupRequest,
        version: i16,
        step: &mut Step<'_>,
    ) -> LeaveGroupReply {
        let sole = [LeavingMember { member_id: request.member_id.clone(), ..Default::default() }];
        let leaving = if version < FIRST_LEAVE_WITH_MEMBERS { &sole } else { &request.members[..] };
        let outcomes = self.with_members(&request.group_id, |group| {
            step.check_writable().map_err(|refusal| refusal.code)?;
            let outcomes = match &mut group.membership {
                Membership::Classic(classic) => classic.leave(leaving, step),
                Membership::Consumer(consumer) => consumer.leave_classic(leaving, step),
            };
            group.downgrade_if_all_classic(step);
            Ok(outcomes)
        });
        let outcomes = match outcomes {
            Ok(outcomes) => outcomes,
            Err(error @ ErrorCode::UNKNOWN_MEMBER_ID) => vec![error; leaving.len()],
            Err(error) => return LeaveGroupReply { error, ..Default::default() },
        };
        if version < FIRST_LEAVE_WITH_MEMBERS {
            return LeaveGroupReply { error: outcomes[0], ..Default::default() };
        }
        let members = leaving.iter().zip(outcomes).map(|(member, error)| LeftMember {
            member_id: member.member_id.clone(),
            instance_id: member.instance_id.clone(),
            error,
        });
        LeaveGroupReply { members: members.collect(), ..Default::default() }
    }

    pub fn consumer_heartbeat(
        &mut self,
        request: &ConsumerHeartbeatRequest,
        caller: Caller<'_>,
        step: &mut Step<'_>,
    ) -> ConsumerHeartbeatReply {
        let reply = check_heartbeat(request, caller, step).and_then(|()| {
            self.with(&request.group_id, |group, ids| {
                group.consumer_heartbeat(request, caller, ids, step)
            })
        });
        reply.unwrap_or_else(Into::into)
    }

    /// For a request that only a member of an existing group can make.
    fn with_members<T>(
        &mut self,
        id: &str,
        change: impl FnOnce(&mut Group) -> Result<T, ErrorCode>,
    ) -> Result<T, ErrorCode> {
        check_group_id(id)?;
        self.with(id, |group, _| change(group))
    }
}

fn check_join(request: &JoinGroupRequest, step: &Step<'_>) -> Result<(), ErrorCode> {
    check_group_id(&request.group_id)?;
    let session_ms = u64::try_from(request.session_timeout_ms);
    if !session_ms.is_ok_and(|ms| step.config.classic_session_ms.contains(&ms)) {
        return Err(ErrorCode::INVALID_SESSION_TIMEOUT);
    }
    if request.member_id.len() > MAX_ID_BYTES {
        return Err(ErrorCode::UNKNOWN_MEMBER_ID);
    }
    // Such a member could never be stored, and would keep its whole group from settling.
    let bytes = request.protocols.iter().map(|it| it.name.len() + it.metadata.len()).sum();
    if !Journal::fits(1, bytes, step.max_batch_bytes) {
        return Err(ErrorCode::MESSAGE_TOO_LARGE);
    }
    step.check_writable().map_err(|refusal| refusal.code)
}

impl Group {
    fn join(
        &mut self,
        request: &JoinGroupRequest,
        caller: Caller<'_>,
        ticket: Ticket,
        ids: &mut Ids,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        if matches!(&self.membership, Membership::Consumer(it) if it.members.is_empty()) {
            self.forget_membership(step);
        }
        match &mut self.membership {
            Membership::Classic(classic) => classic.join(request, caller, ticket, ids, step),
            Membership::Consumer(consumer) => {
                let mut reply = consumer.join_classic(request, caller, ids, step)?;
                // A static member may just have replaced the last that spoke the other protocol.
                self.downgrade_if_all_classic(step);
                if let Membership::Classic(classic) = &self.membership {
                    reply.protocol_name.clone_from(&classic.protocol);
                }
                step.answer_join(ticket, reply);
                Ok(())
            }
        }
    }

    fn consumer_heartbeat(
        &mut self,
        request: &ConsumerHeartbeatRequest,
        caller: Caller<'_>,
        ids: &mut Ids,
        step: &mut Step<'_>,
    ) -> Result<ConsumerHeartbeatReply, Refusal> {
        let mut unfinished_epoch = None;
        if request.member_epoch == JOINING_EPOCH {
            step.check_writable()?;
            unfinished_epoch = self.upgrade(request, step)?;
        }
        let Membership::Consumer(consumer) = &mut self.membership else {
            let why = format!("There is no consumer group {}.", self.id);
            return Err(ErrorCode::GROUP_ID_NOT_FOUND.because(why));
        };
        let reply = consumer.heartbeat(request, caller, ids, step);
        // A joiner raises the epoch, unless it only takes a static member's place.
        if unfinished_epoch == Some(consumer.epoch) {
            consumer
                .raise_epoch(&reason(&request.member_id, "joins during a rebalance", &None), step);
        }
        if request.member_epoch <= JOINING_EPOCH && step.can_write {
            self.downgrade_if_all_classic(step);
        }
        reply
    }
}
