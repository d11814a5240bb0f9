//! ConsumerGroupHeartbeat, by which a member joins, stays, learns its partitions and leaves.

use protocol::messages::{
    AWAY_EPOCH, ConsumerAssignment, ConsumerHeartbeatReply, ConsumerHeartbeatRequest, JOINING_EPOCH,
};
use protocol::{ErrorCode, Refusal};

use super::holding::each_partition;
use super::members::Seat;
use super::{Consumer, Holding, Stage, pattern};
use crate::assign::by_topic;
use crate::classic::reason;
use crate::groups::Ids;
use crate::stored::{IfClassic, MAX_ID_BYTES, Profile, Value};
use crate::{Caller, Journal, Name, Step};

/// The heartbeat interval while a group is unsettled. A large group takes a millisecond for each
/// member, so that none sends more than a thousand heartbeats a second.
const SHORTEST_INTERVAL_MS: u64 = 100;

/// The checks that need no group.
pub fn check_heartbeat(
    request: &ConsumerHeartbeatRequest,
    caller: Caller<'_>,
    step: &Step<'_>,
) -> Result<(), Refusal> {
    if !step.config.serves_consumer_protocol {
        let why = "group.coordinator.rebalance.protocols leaves out the consumer protocol.";
        return Err(ErrorCode::UNSUPPORTED_VERSION.because(why));
    }
    let is_blank = |text: &str| text.trim().is_empty();
    let joins = request.member_epoch == JOINING_EPOCH;
    let faults = [
        (is_blank(&request.group_id), "The group id is empty."),
        (
            is_blank(&request.member_id) && !(joins && caller.version == 0),
            "The member id is empty.",
        ),
        (request.group_id.len().max(request.member_id.len()) > MAX_ID_BYTES, "An id is too long."),
        (request.instance_id.as_deref().is_some_and(is_blank), "The instance id is empty."),
        (request.rack.as_deref().is_some_and(is_blank), "The rack is empty."),
        (request.member_epoch < AWAY_EPOCH, "The member epoch is below -2."),
        (
            request.member_epoch == AWAY_EPOCH && request.instance_id.is_none(),
            "Only a member with an instance id can leave for a while.",
        ),
        (joins && request.rebalance_timeout_ms == -1, "A joiner must give a rebalance time-out."),
        (
            joins && request.owned.as_ref().is_none_or(|owned| !owned.is_empty()),
            "A joiner must give an empty list of partitions.",
        ),
        (
            joins && request.topic_names.is_none() && request.topic_regex.is_none(),
            "A joiner must give topics or a pattern.",
        ),
    ];
    if let Some((_, why)) = faults.into_iter().find(|&(is_so, _)| is_so) {
        return Err(ErrorCode::INVALID_REQUEST.because(why));
    }
    let known = step.config.assignors.iter().map(|assignor| assignor.name());
    if let Some(name) = request.assignor.as_ref().filter(|&name| known.clone().all(|it| it != name))
    {
        let why =
            format!("There is no assignor {name}: use {}.", Vec::from_iter(known).join(" or "));
        return Err(ErrorCode::UNSUPPORTED_ASSIGNOR.because(why));
    }
    // Before the group is made or changes its protocol, so that a refusal leaves no trace.
    match joins {
        true => check_profile(&updated(&Profile::default(), request, caller), None, step),
        false => Ok(()),
    }
}

fn check_profile(new: &Profile, old: Option<&Profile>, step: &Step<'_>) -> Result<(), Refusal> {
    if !Journal::fits(1, new.encode().len(), step.max_batch_bytes) {
        let why = "The subscription is larger than max.message.bytes of the offsets topic.";
        return Err(ErrorCode::INVALID_REQUEST.because(why));
    }
    match &new.topic_regex {
        Some(regex) if old.is_none_or(|old| old.topic_regex != new.topic_regex) => {
            pattern::compile(regex).map(drop)
        }
        _ => Ok(()),
    }
}

fn updated(old: &Profile, request: &ConsumerHeartbeatRequest, caller: Caller<'_>) -> Profile {
    let either =
        |new: &Option<String>, old: &Option<String>| new.as_ref().or(old.as_ref()).cloned();
    let mut topic_names = request.topic_names.as_ref().unwrap_or(&old.topic_names).clone();
    topic_names.sort_unstable();
    topic_names.dedup();
    Profile {
        instance_id: either(&request.instance_id, &old.instance_id),
        rack: either(&request.rack, &old.rack),
        client_id: caller.client_id.to_owned(),
        client_host: caller.client_host.to_owned(),
        topic_names,
        topic_regex: either(&request.topic_regex, &old.topic_regex).filter(|it| !it.is_empty()),
        rebalance_timeout_ms: match request.rebalance_timeout_ms {
            -1 => old.rebalance_timeout_ms,
            given_ms => given_ms,
        },
        assignor: either(&request.assignor, &old.assignor),
        classic: IfClassic(None),
    }
}

/// Tells without a copy that a steady heartbeat brings no news.
fn surely_repeats(old: &Profile, request: &ConsumerHeartbeatRequest, caller: Caller<'_>) -> bool {
    let same = |new: &Option<String>, old: &Option<String>| {
        new.as_deref().is_none_or(|new| new == old.as_deref().unwrap_or_default())
    };
    same(&request.instance_id, &old.instance_id)
        && same(&request.rack, &old.rack)
        && same(&request.topic_regex, &old.topic_regex)
        && same(&request.assignor, &old.assignor)
        && request.topic_names.as_ref().is_none_or(|names| *names == old.topic_names)
        && [-1, old.rebalance_timeout_ms].contains(&request.rebalance_timeout_ms)
        && (caller.client_id, caller.client_host) == (&old.client_id, &old.client_host)
        && old.classic.0.is_none()
}

impl Consumer {
    pub fn heartbeat(
        &mut self,
        request: &ConsumerHeartbeatRequest,
        caller: Caller<'_>,
        ids: &mut Ids,
        step: &mut Step<'_>,
    ) -> Result<ConsumerHeartbeatReply, Refusal> {
        let seat = match request.member_epoch {
            ..JOINING_EPOCH => return self.leave(request, step),
            JOINING_EPOCH => self.seat_of_joiner(request, ids, step)?,
            _ => Seat::Own(self.check_epoch(request)?),
        };
        if let Seat::Own(id) = &seat {
            self.renew_session(id, step);
        }
        let old = seat.holder().and_then(|id| self.members.get(id)).map(|it| &*it.profile);
        let id = match (&seat, old) {
            (Seat::Own(id), Some(old))
                if surely_repeats(old, request, caller)
                    || updated(old, request, caller) == *old =>
            {
                id.clone()
            }
            _ => {
                let profile = updated(old.unwrap_or(&Profile::default()), request, caller);
                if request.member_epoch != JOINING_EPOCH {
                    check_profile(&profile, old, step)?;
                }
                step.check_writable()?;
                let id = self.take_seat(seat, profile, step);
                self.renew_session(&id, step);
                id
            }
        };
        let next = self.next_holding(&self.members[&id], request.owned.as_deref(), step);
        let has_moved = next.is_some();
        if let Some(next) = next {
            step.check_writable()?;
            let duty = (next.stage == Stage::Revoking).then_some("give up its partitions");
            self.hold(&id, next, step);
            self.set_duty(&id, duty, step);
        }
        Ok(self.reply(&id, has_moved, request, step))
    }

    fn seat_of_joiner(
        &self,
        request: &ConsumerHeartbeatRequest,
        ids: &mut Ids,
        step: &Step<'_>,
    ) -> Result<Seat, Refusal> {
        let id: Name = match request.member_id.trim() {
            "" => ids.next().to_string().into(),
            _ => request.member_id.as_str().into(),
        };
        let holder = request.instance_id.as_ref().and_then(|it| self.instances.get(it));
        let Some(from) = holder.filter(|&holder| *holder != id).cloned() else {
            return self.seat_for(id, step);
        };
        // A classic member cannot say that it leaves for a while.
        let old = &self.members[&from];
        if (old.holding.epoch != AWAY_EPOCH && !old.is_classic()) || self.members.contains_key(&id)
        {
            let why = format!("Member {from} has this instance id, and has not left.");
            return Err(ErrorCode::UNRELEASED_INSTANCE_ID.because(why));
        }
        Ok(Seat::Inherited { from, id })
    }

    fn check_epoch(&self, request: &ConsumerHeartbeatRequest) -> Result<Name, Refusal> {
        let (id, member) = self.identify(&request.member_id, request.instance_id.as_deref())?;
        let (Holding { epoch, previous_epoch, .. }, claimed) =
            (&member.holding, request.member_epoch);
        // It may have missed the reply that raised its epoch, but then it holds nothing of another's.
        let lost_a_reply = || {
            let is_own = |id| member.holding.held_since(id).is_some();
            claimed == *previous_epoch
                && request.owned.as_ref().is_some_and(|owned| each_partition(owned).all(is_own))
        };
        if member.is_classic() || !(claimed == *epoch || lost_a_reply()) {
            return Err(ErrorCode::FENCED_MEMBER_EPOCH.because(format!(
                "The member's epoch is {epoch}, not {claimed}: give up all partitions, and rejoin."
            )));
        }
        Ok(id.clone())
    }

    fn reply(
        &self,
        id: &Name,
        has_moved: bool,
        request: &ConsumerHeartbeatRequest,
        step: &Step<'_>,
    ) -> ConsumerHeartbeatReply {
        let holding = &self.members[id].holding;
        // A client sends every field after an error, and may then have missed an assignment.
        let is_full = request.rebalance_timeout_ms != -1
            && request.owned.is_some()
            && (request.topic_names.is_some() || request.topic_regex.is_some());
        let assignment = (has_moved || is_full || request.member_epoch != holding.epoch)
            .then(|| ConsumerAssignment { topics: by_topic(holding.assigned.keys().copied()) });
        let usual_ms = step.times_of(&self.id).heartbeat_ms;
        let interval_ms = match self.is_settled() {
            true => usual_ms,
            false => usual_ms.min(SHORTEST_INTERVAL_MS.max(self.members.len() as u64)),
        };
        ConsumerHeartbeatReply {
            member_id: Some(id.to_string()),
            member_epoch: holding.epoch,
            heartbeat_interval_ms: interval_ms as i32,
            assignment,
            ..Default::default()
        }
    }

    fn leave(
        &mut self,
        request: &ConsumerHeartbeatRequest,
        step: &mut Step<'_>,
    ) -> Result<ConsumerHeartbeatReply, Refusal> {
        let (id, member) = self.identify(&request.member_id, request.instance_id.as_deref())?;
        step.check_writable()?;
        let id = id.clone();
        if request.member_epoch == AWAY_EPOCH {
            self.hold(&id, member.holding.kept_for_return(AWAY_EPOCH), step);
            self.set_duty(&id, None, step);
        } else {
            self.remove(&id, step);
            self.raise_epoch(&reason(&id, "leaves", &None), step);
        }
        let (member_id, member_epoch) = (Some(id.to_string()), request.member_epoch);
        Ok(ConsumerHeartbeatReply { member_id, member_epoch, ..Default::default() })
    }
}
