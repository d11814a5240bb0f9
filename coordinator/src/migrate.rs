//! Moving a live group between the two protocols.
//!
//! It is a consumer group while any member speaks that protocol. Classic members carry on in it,
//! with their epoch as the generation, and each is rebalanced on its own.

use std::collections::{BTreeMap, BTreeSet};

use protocol::embedded::{Assignment, Subscription, decode};
use protocol::messages::ConsumerHeartbeatRequest;
use protocol::{ErrorCode, PartitionId, Refusal};

use crate::classic::{Classic, Phase};
use crate::consumer::{Consumer, Holding, Stage, check_room, profile_of};
use crate::embedded::{self, CONSUMER};
use crate::groups::{Group, Membership};
use crate::stored::{ClassicTerms, Profile};
use crate::{Name, Step};

impl Group {
    /// Makes it a consumer group, if it is not one. If that cuts a rebalance short, it returns the
    /// epoch that the group must not stay in.
    pub fn upgrade(
        &mut self,
        joiner: &ConsumerHeartbeatRequest,
        step: &mut Step<'_>,
    ) -> Result<Option<i32>, Refusal> {
        let Membership::Classic(classic) = &mut self.membership else { return Ok(None) };
        let members = convert(classic, step).map_err(|why| {
            let why = format!("Group {} cannot leave the classic protocol: {why}.", self.id);
            ErrorCode::GROUP_ID_NOT_FOUND.because(why)
        })?;
        // To refuse the joiner afterwards would take the group back, through a rebalance.
        let is_its_place = |(id, profile, _): &(Name, Profile, Holding)| {
            **id == *joiner.member_id
                || (joiner.instance_id.is_some() && profile.instance_id == joiner.instance_id)
        };
        if !members.iter().any(is_its_place) {
            check_room(members.len(), step)?;
        }
        if !members.is_empty() {
            step.note(&self.id, "moving to the consumer protocol, as a member speaks it");
        }
        let was_rebalancing = !matches!(classic.phase, Phase::Empty | Phase::Stable);
        classic.disband(step);
        let consumer = Consumer::succeed(&self.id, classic.generation, members, step);
        let unfinished =
            (was_rebalancing || !consumer.covers_its_topics(step)).then_some(consumer.epoch);
        self.membership = Membership::Consumer(Box::new(consumer));
        Ok(unfinished)
    }

    pub fn downgrade_if_all_classic(&mut self, step: &mut Step<'_>) {
        let Membership::Consumer(consumer) = &self.membership else { return };
        let count = consumer.members.len();
        if consumer.classic_count == count
            && (1..=step.config.max_classic_size).contains(&count)
            && step.config.allows_downgrade
        {
            step.note(
                &self.id,
                "rebalancing under the classic protocol, which all its members now speak",
            );
            consumer.delete_records(step);
            self.membership = Classic::succeed(consumer, step).into();
        }
    }
}

fn convert(
    classic: &Classic,
    step: &Step<'_>,
) -> Result<Vec<(Name, Profile, Holding)>, &'static str> {
    const MALFORMED: &str = "a member's subscription or assignment is malformed";
    if classic.members.is_empty() {
        return Ok(Vec::new());
    } else if !step.config.allows_upgrade {
        return Err("group.consumer.migration.policy forbids it while the group has members");
    } else if classic.protocol_type != CONSUMER {
        return Err("its members are not consumers");
    } else if classic.members.len() > step.config.max_consumer_size {
        return Err("it has more members than group.consumer.max.size");
    }
    let (epoch, mut taken) = (classic.generation, BTreeSet::new());
    let mut claim = |partitions: &mut dyn Iterator<Item = PartitionId>| -> BTreeMap<_, _> {
        partitions.filter(|&id| taken.insert(id)).map(|id| (id, epoch)).collect()
    };
    let (mut members, mut owned) = (Vec::new(), Vec::new());
    for (id, member) in &classic.members {
        let first = member.protocols.first().ok_or(MALFORMED)?;
        let subscription: Subscription = decode(&first.metadata).ok_or(MALFORMED)?;
        let assignment: Assignment = match member.assignment.is_empty() {
            true => Assignment::default(),
            false => decode(&member.assignment).ok_or(MALFORMED)?,
        };
        if assignment.user_data.is_some_and(|data| !data.is_empty()) {
            return Err("its assignor passes data of its own, which would be lost");
        }
        let terms = ClassicTerms {
            session_timeout_ms: member.session_timeout_ms,
            protocols: member.protocols.clone(),
        };
        let profile = Profile {
            instance_id: member.instance_id.clone(),
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            ..profile_of(&subscription, terms)
        };
        let assigned = claim(&mut embedded::resolve(&assignment.topics, step.image));
        let holding = Holding { epoch, previous_epoch: epoch, assigned, ..Default::default() };
        members.push((id.clone(), profile, holding));
        owned.push(subscription.owned);
    }
    // A cooperative assignor gives a partition to nobody while its last owner lets go of it.
    for ((_, _, holding), owned) in members.iter_mut().zip(owned) {
        holding.revoking = claim(&mut embedded::resolve(&owned, step.image));
        if !holding.revoking.is_empty() {
            holding.stage = Stage::Revoking;
        }
    }
    Ok(members)
}
