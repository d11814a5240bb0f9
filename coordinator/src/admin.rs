//! Listing, describing and deleting groups.

use metadata::Image;
use protocol::messages::*;
use protocol::{ErrorCode, PartitionId, Refusal};

use crate::assign::by_topic;
use crate::classic::{Classic, Phase};
use crate::embedded::CONSUMER;
use crate::groups::Membership;
use crate::{Groups, Step};

const FIRST_DESCRIBE_WITH_NOT_FOUND: i16 = 6;

impl Groups {
    pub fn list(&self, request: &ListGroupsRequest) -> Vec<ListedGroup> {
        // A filter can be long, and there are few things for it to name.
        let passing = |filter: &[String], all: &[&'static str]| -> Vec<&str> {
            let is_named =
                |name: &&str| filter.iter().any(|it| it.trim().eq_ignore_ascii_case(name));
            all.iter().copied().filter(|name| filter.is_empty() || is_named(name)).collect()
        };
        let types = passing(&request.types, &["classic", "consumer"]);
        let states = passing(
            &request.states,
            &[
                "Empty",
                "PreparingRebalance",
                "CompletingRebalance",
                "Assigning",
                "Reconciling",
                "Stable",
            ],
        );
        let listed = self.groups.values().filter_map(|group| {
            let (protocol_type, state, group_type) = match &group.membership {
                Membership::Classic(it) => (&*it.protocol_type, it.state_name(), "classic"),
                Membership::Consumer(it) => (CONSUMER, it.state_name(), "consumer"),
            };
            (states.contains(&state) && types.contains(&group_type)).then(|| ListedGroup {
                group_id: group.id.to_string(),
                protocol_type: protocol_type.to_owned(),
                state: state.to_owned(),
                group_type: group_type.to_owned(),
            })
        });
        listed.collect()
    }

    pub fn describe_classic(&self, id: &str, version: i16) -> DescribedGroup {
        let dead =
            DescribedGroup { group_id: id.to_owned(), state: "Dead".into(), ..Default::default() };
        match self.groups.get(id).map(|group| &group.membership) {
            Some(Membership::Classic(classic)) => describe(classic),
            _ if version < FIRST_DESCRIBE_WITH_NOT_FOUND => dead,
            other => {
                let Refusal { code, message } = not_found(id, other.map(|_| "classic"));
                DescribedGroup { error: code, error_message: Some(message), ..dead }
            }
        }
    }

    pub fn describe_consumer(
        &self,
        id: &str,
        step: &Step<'_>,
    ) -> Result<DescribedConsumerGroup, Refusal> {
        let group = match self.groups.get(id).map(|group| &group.membership) {
            Some(Membership::Consumer(consumer)) => consumer,
            _ if id.is_empty() => {
                return Err(ErrorCode::INVALID_GROUP_ID.because("The group id is empty."));
            }
            other => return Err(not_found(id, other.map(|_| "consumer"))),
        };
        let members = group.members.iter().map(|(id, member)| {
            let profile = (*member.profile).clone();
            DescribedConsumer {
                member_id: id.to_string(),
                instance_id: profile.instance_id,
                rack: profile.rack,
                member_epoch: member.holding.epoch,
                client_id: profile.client_id,
                client_host: profile.client_host,
                topic_names: profile.topic_names,
                topic_regex: profile.topic_regex,
                assignment: named(member.holding.assigned.keys().copied(), step.image),
                target: named(member.target.iter().copied(), step.image),
                member_type: profile.classic.0.is_none().into(),
            }
        });
        Ok(DescribedConsumerGroup {
            group_id: id.to_owned(),
            state: group.state_name().to_owned(),
            epoch: group.epoch,
            assignment_epoch: group.target_epoch,
            assignor: group.assignor(step.config).name().to_owned(),
            members: members.collect(),
            ..Default::default()
        })
    }

    /// With its offsets.
    pub fn delete(&mut self, id: &str, step: &mut Step<'_>) -> Result<(), Refusal> {
        if self.groups.get(id).ok_or_else(|| not_found(id, None))?.has_members() {
            return Err(ErrorCode::NON_EMPTY_GROUP.because(format!("Group {id} has members.")));
        }
        step.check_writable()?;
        self.with(id, |group, _| {
            group.offsets.delete_where(id, step, |_, _| true);
            group.forget_membership(step);
        });
        step.note(id, "deleted");
        Ok(())
    }
}

/// `wanted_type` is given if there is a group, and it is of the other type.
fn not_found(id: &str, wanted_type: Option<&str>) -> Refusal {
    ErrorCode::GROUP_ID_NOT_FOUND.because(match wanted_type {
        Some(wanted) => format!("Group {id} is not a {wanted} group."),
        None => format!("Group {id} not found."),
    })
}

fn describe(classic: &Classic) -> DescribedGroup {
    // During a rebalance the protocol and the assignments are not known.
    let protocol = classic.protocol.as_deref().filter(|_| classic.phase == Phase::Stable);
    let members = classic.members.iter().map(|(id, member)| DescribedMember {
        member_id: id.to_string(),
        instance_id: member.instance_id.clone(),
        client_id: member.client_id.clone(),
        client_host: member.client_host.clone(),
        metadata: member.metadata(protocol),
        assignment: protocol.map(|_| member.assignment.clone()).unwrap_or_default(),
    });
    DescribedGroup {
        group_id: classic.id.to_string(),
        state: classic.state_name().to_owned(),
        protocol_type: classic.protocol_type.clone(),
        protocol_name: protocol.unwrap_or_default().to_owned(),
        members: members.collect(),
        ..Default::default()
    }
}

fn named(partitions: impl Iterator<Item = PartitionId>, image: &Image) -> DescribedAssignment {
    let topics =
        by_topic(partitions).into_iter().filter_map(|PartitionsOfTopic { id, partitions }| {
            Some(AssignedTopic { id, name: image.topics.get(&id)?.name.to_string(), partitions })
        });
    DescribedAssignment { topics: topics.collect() }
}
