//! Serving the members of a consumer group that still speak the classic protocol.
//!
//! To each it looks like a classic group that another member leads. Its JoinGroup says what it owns,
//! and its SyncGroup fetches what it is to hold.

use protocol::ErrorCode;
use protocol::embedded::{Subscription, decode};
use protocol::messages::{
    HeartbeatRequest, JoinGroupReply, JoinGroupRequest, LeavingMember, SyncGroupReply,
    SyncGroupRequest,
};

use super::members::Seat;
use super::{Consumer, Stage};
use crate::assign::by_topic;
use crate::classic::{FIRST_VERSION_WITH_INVITATION, protocols_of, reason, rebalance_timeout_of};
use crate::embedded::{self, CONSUMER, encode_assignment};
use crate::groups::Ids;
use crate::stored::{ClassicTerms, IfClassic, Profile};
use crate::{Caller, Name, Step};

/// As far as the subscription and the terms tell it.
pub fn profile_of(subscription: &Subscription, terms: ClassicTerms) -> Profile {
    let mut topic_names = subscription.topics.clone();
    topic_names.sort_unstable();
    topic_names.dedup();
    Profile {
        rack: subscription.rack.clone().filter(|rack| !rack.is_empty()),
        topic_names,
        classic: IfClassic(Some(terms)),
        ..Default::default()
    }
}

impl Consumer {
    pub fn join_classic(
        &mut self,
        request: &JoinGroupRequest,
        caller: Caller<'_>,
        ids: &mut Ids,
        step: &mut Step<'_>,
    ) -> Result<JoinGroupReply, ErrorCode> {
        let protocols = protocols_of(request);
        let is_common = |name| self.classic_support.count(name) == self.classic_count;
        let can_agree =
            request.protocol_type == CONSUMER && protocols.iter().any(|it| is_common(&it.name));
        let subscription: Subscription = (protocols.first().filter(|_| can_agree))
            .and_then(|first| decode(&first.metadata))
            .ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
        let seat = self.seat_of_classic(request, caller, ids, step)?;
        let may_migrate = step.config.allows_upgrade || step.config.allows_downgrade;
        if !may_migrate && seat.holder().is_none_or(|id| !self.members[id].is_classic()) {
            return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL);
        }
        if let Seat::New(id) = &seat
            && request.member_id.is_empty()
            && request.instance_id.is_none()
            && caller.version >= FIRST_VERSION_WITH_INVITATION
        {
            return Ok(JoinGroupReply::refused(ErrorCode::MEMBER_ID_REQUIRED, id));
        }
        let protocol_name = Some(protocols[0].name.clone());
        let terms = ClassicTerms { session_timeout_ms: request.session_timeout_ms, protocols };
        let profile = Profile {
            instance_id: request.instance_id.clone(),
            client_id: caller.client_id.to_owned(),
            client_host: caller.client_host.to_owned(),
            rebalance_timeout_ms: rebalance_timeout_of(request),
            ..profile_of(&subscription, terms)
        };
        let id = self.take_seat(seat, profile, step);
        // Its partitions of a deleted topic have no id any more, and count as given up.
        let owned = by_topic(embedded::resolve(&subscription.owned, step.image));
        if let Some(next) = self.next_holding(&self.members[&id], Some(&owned), step) {
            self.hold(&id, next, step);
        }
        self.set_duty(&id, Some("sync"), step);
        self.renew_session(&id, step);
        Ok(JoinGroupReply {
            generation: self.members[&id].holding.epoch,
            protocol_type: Some(CONSUMER.to_owned()),
            protocol_name,
            member_id: id.to_string(),
            ..Default::default()
        })
    }

    fn seat_of_classic(
        &self,
        request: &JoinGroupRequest,
        caller: Caller<'_>,
        ids: &mut Ids,
        step: &Step<'_>,
    ) -> Result<Seat, ErrorCode> {
        let seat = match (&*request.member_id, request.instance_id.as_deref()) {
            ("", instance_id) => {
                let id = ids.next_classic(instance_id.unwrap_or(caller.client_id));
                match instance_id.and_then(|it| self.instances.get(it)) {
                    Some(from) => Ok(Seat::Inherited { from: from.clone(), id }),
                    None => self.seat_for(id, step),
                }
            }
            // Invitations are not remembered here, so any id will do.
            (id, None) => self.seat_for(id.into(), step),
            (id, instance_id) => {
                self.identify(id, instance_id).map(|(id, _)| Seat::Own(id.clone()))
            }
        };
        seat.map_err(|refusal| refusal.code)
    }

    /// Lets in only a classic member in its current epoch, and takes its request as a sign of life.
    fn hear_from(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
        generation: i32,
        step: &Step<'_>,
    ) -> Result<Name, ErrorCode> {
        let (id, member) = self.identify(member_id, instance_id).map_err(|refusal| refusal.code)?;
        if !member.is_classic() {
            return Err(ErrorCode::UNKNOWN_MEMBER_ID);
        } else if member.holding.epoch != generation {
            return Err(ErrorCode::ILLEGAL_GENERATION);
        }
        let id = id.clone();
        self.renew_session(&id, step);
        Ok(id)
    }

    pub fn sync_classic(
        &mut self,
        request: &SyncGroupRequest,
        step: &Step<'_>,
    ) -> Result<SyncGroupReply, ErrorCode> {
        let instance_id = request.instance_id.as_deref();
        let id = self.hear_from(&request.member_id, instance_id, request.generation, step)?;
        let (profile, holding) = (&self.members[&id].profile, &self.members[&id].holding);
        let mut protocols = profile.classic.0.iter().flat_map(|terms| &terms.protocols);
        let protocol = protocols
            .find(|it| request.protocol_name.as_ref().is_none_or(|name| *name == it.name))
            .filter(|_| request.protocol_type.as_ref().is_none_or(|it| it == CONSUMER))
            .ok_or(ErrorCode::INCONSISTENT_GROUP_PROTOCOL)?;
        // One that is revoking must first hear what to give up.
        if holding.epoch < self.target_epoch && holding.stage != Stage::Revoking {
            return Err(ErrorCode::REBALANCE_IN_PROGRESS);
        }
        let assigned = holding.assigned.keys().copied();
        let reply = SyncGroupReply {
            protocol_type: Some(CONSUMER.to_owned()),
            protocol_name: Some(protocol.name.clone()),
            assignment: encode_assignment(assigned, &protocol.metadata, step.image),
            ..Default::default()
        };
        self.set_duty(&id, None, step);
        Ok(reply)
    }

    pub fn heartbeat_classic(
        &mut self,
        request: &HeartbeatRequest,
        step: &Step<'_>,
    ) -> Result<(), ErrorCode> {
        let instance_id = request.instance_id.as_deref();
        let id = self.hear_from(&request.member_id, instance_id, request.generation, step)?;
        let member = &self.members[&id];
        let must_rejoin = member.holding.epoch < self.target_epoch
            || member.holding.stage == Stage::Revoking
            || self.can_complete(member);
        if must_rejoin && member.duty.is_none() {
            self.set_duty(&id, Some("rejoin"), step);
        }
        if must_rejoin { Err(ErrorCode::REBALANCE_IN_PROGRESS) } else { Ok(()) }
    }

    /// The outcome for each. Operators remove members of either protocol this way.
    pub fn leave_classic(
        &mut self,
        leaving: &[LeavingMember],
        step: &mut Step<'_>,
    ) -> Vec<ErrorCode> {
        let mut causes = Vec::new();
        let mut leave = |LeavingMember { member_id, instance_id, reason: why }: &LeavingMember| {
            let holder = instance_id.as_ref().and_then(|it| self.instances.get(it));
            let named = holder.filter(|_| member_id.is_empty()).map_or(&**member_id, |it| it);
            let id = self.identify(named, instance_id.as_deref()).map_err(|it| it.code)?.0.clone();
            self.remove(&id, step);
            causes.push(reason(&id, "leaves", why));
            Ok(())
        };
        let outcomes = leaving.iter().map(|it| leave(it).err().unwrap_or_default()).collect();
        if !causes.is_empty() {
            self.raise_epoch(&causes.join("; "), step);
        }
        outcomes
    }
}
