//! JoinGroup and LeaveGroup.

use protocol::ErrorCode;
use protocol::messages::{JoinGroupReply, JoinGroupRequest, LeavingMember};

use super::{Classic, Member, Phase, protocols_of, rebalance_timeout_of};
use crate::groups::Ids;
use crate::stored::Value;
use crate::{Caller, Journal, Name, Step, Ticket};

pub const FIRST_VERSION_WITH_INVITATION: i16 = 4;
const FIRST_VERSION_WITH_SKIP_ASSIGNMENT: i16 = 9;
/// An old client that gives up waiting comes back as another member, and must not leave the first
/// behind for a whole rebalance time-out.
const NEW_MEMBER_PATIENCE_MS: u64 = 5 * 60_000;

impl Classic {
    /// Unless it fails, the reply comes under `ticket`.
    pub fn join(
        &mut self,
        request: &JoinGroupRequest,
        caller: Caller<'_>,
        ticket: Ticket,
        ids: &mut Ids,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        let instance_id = request.instance_id.as_deref();
        let predecessor = instance_id.and_then(|it| self.instances.get(it)).cloned();
        let seat = predecessor.as_deref().unwrap_or(&request.member_id);
        if !self.has_room_for(seat, step) {
            if self.members.contains_key(&*request.member_id) {
                self.remove(&request.member_id, step);
                self.complete_join_if_ready(step);
            }
            let full = JoinGroupReply::refused(ErrorCode::GROUP_MAX_SIZE_REACHED, "");
            step.answer_join(ticket, full);
            return Ok(());
        }
        if !self.can_agree_with(request) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if !request.member_id.is_empty() {
            match self.invited.get(&*request.member_id).filter(|_| instance_id.is_none()).cloned() {
                Some(id) => self.admit(id, request, caller, ticket, step),
                None => {
                    let id = self.identify(&request.member_id, instance_id)?.clone();
                    self.rejoin(id, request, caller, ticket, step);
                }
            }
            return Ok(());
        }
        let id = ids.next_classic(instance_id.unwrap_or(caller.client_id));
        if let Some(old) = predecessor {
            self.replace(&old, id, request, caller, ticket, step);
        } else if instance_id.is_none() && caller.version >= FIRST_VERSION_WITH_INVITATION {
            step.answer_join(ticket, JoinGroupReply::refused(ErrorCode::MEMBER_ID_REQUIRED, &id));
            self.deadlines.arm(&id, step.after(request.session_timeout_ms));
            self.invited.insert(id);
        } else {
            self.admit(id, request, caller, ticket, step);
        }
        Ok(())
    }

    fn has_room_for(&self, id: &str, step: &Step<'_>) -> bool {
        let (member, most) = (self.members.get(id), step.config.max_classic_size);
        match self.phase {
            Phase::Empty => true,
            // The first to come stay, which is how a group shrinks to a lowered limit.
            Phase::Gathering { .. } | Phase::Joining => {
                member.is_some_and(|it| it.awaits_join.is_some()) || self.joined_count < most
            }
            Phase::Syncing | Phase::Stable => member.is_some() || self.members.len() < most,
        }
    }

    fn can_agree_with(&self, request: &JoinGroupRequest) -> bool {
        let count = self.members.len();
        !request.protocol_type.is_empty()
            && (count == 0 || request.protocol_type == self.protocol_type)
            && request.protocols.iter().any(|it| self.support.count(&it.name) == count)
    }

    fn admit(
        &mut self,
        id: Name,
        request: &JoinGroupRequest,
        caller: Caller<'_>,
        ticket: Ticket,
        step: &mut Step<'_>,
    ) {
        self.invited.remove(&id);
        self.protocol_type.clone_from(&request.protocol_type);
        if let Phase::Gathering { has_newcomers, .. } = &mut self.phase {
            *has_newcomers = true;
        }
        let blank = Member {
            instance_id: request.instance_id.clone(),
            is_new: true,
            expires_ms: step.now_ms + NEW_MEMBER_PATIENCE_MS,
            ..Default::default()
        };
        self.insert(id.clone(), renewed(blank, request, caller, Some(ticket), step));
        self.rebalance(|| reason(&id, "joins", &request.reason), step);
    }

    fn rejoin(
        &mut self,
        id: Name,
        request: &JoinGroupRequest,
        caller: Caller<'_>,
        ticket: Ticket,
        step: &mut Step<'_>,
    ) {
        let Some(member) = self.take(&id, ErrorCode::REBALANCE_IN_PROGRESS, step) else { return };
        let is_same = member.protocols == protocols_of(request);
        let lost_its_reply = match self.phase {
            Phase::Syncing => is_same,
            // A leader asks for a rebalance this way, when the topics have changed.
            Phase::Stable => is_same && self.leader.as_ref() != Some(&id),
            _ => false,
        };
        let waits = Some(ticket).filter(|_| !lost_its_reply);
        self.insert(id.clone(), renewed(member, request, caller, waits, step));
        if lost_its_reply {
            return step.answer_join(ticket, self.join_reply(&id));
        }
        let what = if is_same { "joins again" } else { "joins again with new metadata" };
        self.rebalance(|| reason(&id, what, &request.reason), step);
    }

    /// A static member has restarted. Its new process takes over, and the old one is fenced.
    fn replace(
        &mut self,
        old: &Name,
        id: Name,
        request: &JoinGroupRequest,
        caller: Caller<'_>,
        ticket: Ticket,
        step: &mut Step<'_>,
    ) {
        let Some(member) = self.take(old, ErrorCode::FENCED_INSTANCE_ID, step) else { return };
        let leads = self.leader.take_if(|leader| leader == old).is_some();
        self.insert(id.clone(), renewed(member, request, caller, Some(ticket), step));
        // While the leader assigns, it does so to the old id.
        if self.phase != Phase::Stable || self.choose_protocol() != self.protocol {
            return self.rebalance(|| reason(&id, "has restarted", &request.reason), step);
        }
        let stored = self.to_stored();
        // The rebalance ends in the same refusal as for any group that has grown too large.
        if !Journal::fits(1, self.id.len() + stored.encode().len(), step.max_batch_bytes) {
            let cause = || reason(&id, "has restarted with more metadata", &request.reason);
            return self.rebalance(cause, step);
        }
        if let Some(member) = self.members.get_mut(&id) {
            member.awaits_join = None;
            self.joined_count -= 1;
        }
        step.out.journal.put(&self.id, super::stored::KEY, &stored);
        let mut reply = self.join_reply(&id);
        if leads && caller.version >= FIRST_VERSION_WITH_SKIP_ASSIGNMENT {
            reply.skip_assignment = true;
        } else if leads {
            // An older client would assign afresh, and nobody would hear of it.
            (reply.leader, reply.members) = (old.to_string(), Vec::new());
        }
        step.answer_join(ticket, reply);
    }

    /// The outcome for each.
    pub fn leave(&mut self, leaving: &[LeavingMember], step: &mut Step<'_>) -> Vec<ErrorCode> {
        let mut cause = None;
        let mut leave = |LeavingMember { member_id, instance_id, reason: why }: &LeavingMember| {
            if self.invited.remove(&**member_id) {
                self.deadlines.cancel(member_id);
                return Ok(());
            }
            // An operator removes a static member by its instance id alone.
            let holder = instance_id.as_ref().and_then(|it| self.instances.get(it));
            let named = holder.filter(|_| member_id.is_empty()).map_or(&**member_id, |it| it);
            let id = self.identify(named, instance_id.as_deref())?.clone();
            self.remove(&id, step);
            cause.get_or_insert_with(|| reason(&id, "leaves", why));
            Ok(())
        };
        let outcomes = leaving.iter().map(|it| leave(it).err().unwrap_or_default()).collect();
        match cause {
            Some(cause) => self.rebalance(|| cause, step),
            None => self.complete_join_if_ready(step),
        }
        outcomes
    }
}

fn renewed(
    member: Member,
    request: &JoinGroupRequest,
    caller: Caller<'_>,
    awaits_join: Option<Ticket>,
    step: &Step<'_>,
) -> Member {
    let mut member = Member {
        client_id: caller.client_id.to_owned(),
        client_host: caller.client_host.to_owned(),
        session_timeout_ms: request.session_timeout_ms,
        rebalance_timeout_ms: rebalance_timeout_of(request),
        protocols: protocols_of(request),
        awaits_join,
        ..member
    };
    member.renew_session(step);
    member
}

pub fn reason(member_id: &str, what: &str, own_words: &Option<String>) -> String {
    match own_words.as_deref().filter(|words| !words.is_empty()) {
        Some(words) => format!("member {member_id:.200} {what} ({words:.255})"),
        None => format!("member {member_id:.200} {what}"),
    }
}
