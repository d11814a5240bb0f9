//! A group under the classic protocol. All members join, one of them assigns, and all sync.
//!
//! It is stored when a generation has its assignment and when it empties. A rebalance that a
//! fail-over interrupts starts again from the last stored generation.

mod join;
mod rebalance;
mod stored;
mod sync;

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use protocol::ErrorCode;
use protocol::embedded::subscribed_topics;
use protocol::messages::{GroupProtocol, JoinGroupReply, JoinGroupRequest, SyncGroupReply};

pub use join::{FIRST_VERSION_WITH_INVITATION, reason};

use crate::deadlines::{Deadlines, earliest};
use crate::embedded::CONSUMER;
use crate::tally::Tally;
use crate::{Name, Step, Ticket};

pub struct Classic {
    pub id: Name,
    pub phase: Phase,
    pub generation: i32,
    /// Empty until the first member joins.
    pub protocol_type: String,
    pub protocol: Option<String>,
    pub members: BTreeMap<Name, Member>,
    /// When it last became empty or stable, by the wall clock.
    pub changed_ms: i64,
    leader: Option<Name>,
    instances: BTreeMap<String, Name>,
    /// Ids that were handed out, and have yet to be joined with.
    invited: BTreeSet<Name>,
    /// Of the members' protocols.
    support: Tally,
    /// The members that wait for the reply to a JoinGroup.
    joined_count: usize,
    is_stored: bool,
    /// Of sessions and invitations.
    deadlines: Deadlines,
    /// For all to have joined, or to have synced.
    phase_deadline_ms: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Empty,
    /// The first member of an empty group waits for others, and longer while they keep coming.
    Gathering {
        until_ms: u64,
        has_newcomers: bool,
    },
    Joining,
    Syncing,
    Stable,
}

#[derive(Default)]
pub struct Member {
    pub instance_id: Option<String>,
    pub client_id: String,
    pub client_host: String,
    pub session_timeout_ms: i32,
    pub rebalance_timeout_ms: i32,
    pub protocols: Vec<GroupProtocol>,
    /// From the last generation that had one.
    pub assignment: Bytes,
    awaits_join: Option<Ticket>,
    awaits_sync: Option<Ticket>,
    owes_sync: bool,
    /// It has not been part of any generation.
    is_new: bool,
    expires_ms: u64,
}

impl Member {
    pub fn metadata(&self, protocol: Option<&str>) -> Bytes {
        let chosen = self.protocols.iter().find(|it| Some(&*it.name) == protocol);
        chosen.map(|it| it.metadata.clone()).unwrap_or_default()
    }

    fn renew_session(&mut self, step: &Step<'_>) {
        if !self.is_new {
            self.expires_ms = step.after(self.session_timeout_ms);
        }
    }
}

/// Each name once, and copied: a slice would keep the connection's whole buffer alive.
pub fn protocols_of(request: &JoinGroupRequest) -> Vec<GroupProtocol> {
    let mut seen = BTreeSet::new();
    let distinct = request.protocols.iter().filter(|it| seen.insert(&it.name));
    let copy = |it: &GroupProtocol| GroupProtocol {
        name: it.name.clone(),
        metadata: Bytes::copy_from_slice(&it.metadata),
    };
    distinct.map(copy).collect()
}

/// Version 0 has only the session's.
pub fn rebalance_timeout_of(request: &JoinGroupRequest) -> i32 {
    if request.rebalance_timeout_ms < 0 {
        request.session_timeout_ms
    } else {
        request.rebalance_timeout_ms
    }
}

impl Classic {
    pub fn new(id: &Name) -> Self {
        Self {
            id: id.clone(),
            phase: Phase::Empty,
            generation: 0,
            protocol_type: String::new(),
            protocol: None,
            members: BTreeMap::new(),
            changed_ms: -1,
            leader: None,
            instances: BTreeMap::new(),
            invited: BTreeSet::new(),
            support: Tally::default(),
            joined_count: 0,
            is_stored: false,
            deadlines: Deadlines::default(),
            phase_deadline_ms: None,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.phase == Phase::Empty
    }

    pub fn is_void(&self) -> bool {
        self.is_empty() && !self.is_stored && !self.has_invited()
    }

    pub fn has_invited(&self) -> bool {
        !self.invited.is_empty()
    }

    pub fn state_name(&self) -> &'static str {
        match self.phase {
            Phase::Empty => "Empty",
            Phase::Gathering { .. } | Phase::Joining => "PreparingRebalance",
            Phase::Syncing => "CompletingRebalance",
            Phase::Stable => "Stable",
        }
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        earliest(self.deadlines.next_ms(), self.phase_deadline_ms)
    }

    /// The topics that members read, or `None` if they do not say in a form that we know.
    pub fn subscribed_topics(&self) -> Option<BTreeSet<String>> {
        let mut topics = BTreeSet::new();
        for member in self.members.values() {
            let first = member.protocols.first().filter(|_| self.protocol_type == CONSUMER)?;
            topics.extend(subscribed_topics(&first.metadata)?);
        }
        Some(topics)
    }

    /// A member's id, if the instance id that came with it is still its own.
    fn identify(&self, member_id: &str, instance_id: Option<&str>) -> Result<&Name, ErrorCode> {
        match instance_id.map(|instance_id| self.instances.get(instance_id)) {
            Some(None) => Err(ErrorCode::UNKNOWN_MEMBER_ID),
            Some(Some(holder)) if **holder != *member_id => Err(ErrorCode::FENCED_INSTANCE_ID),
            _ => {
                let found = self.members.get_key_value(member_id);
                found.map(|(id, _)| id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)
            }
        }
    }

    /// Lets in only a member of the current generation, and takes its request as a sign of life.
    pub fn hear_from(
        &mut self,
        member_id: &str,
        instance_id: Option<&str>,
        generation: i32,
        step: &Step<'_>,
    ) -> Result<&mut Member, ErrorCode> {
        self.identify(member_id, instance_id)?;
        if generation != self.generation {
            return Err(ErrorCode::ILLEGAL_GENERATION);
        }
        let member = self.members.get_mut(member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
        member.renew_session(step);
        Ok(member)
    }

    fn insert(&mut self, id: Name, member: Member) {
        member.protocols.iter().for_each(|it| self.support.add(&it.name));
        self.instances.extend(member.instance_id.clone().map(|instance| (instance, id.clone())));
        self.joined_count += usize::from(member.awaits_join.is_some());
        self.deadlines.arm(&id, member.expires_ms);
        self.leader.get_or_insert_with(|| id.clone());
        self.members.insert(id, member);
    }

    /// Takes a member out, and answers what it waits for with `error`. It stays the leader, if it is.
    fn take(&mut self, id: &str, error: ErrorCode, step: &mut Step<'_>) -> Option<Member> {
        let mut member = self.members.remove(id)?;
        member.protocols.iter().for_each(|it| self.support.remove(&it.name));
        if let Some(instance_id) = &member.instance_id {
            self.instances.remove(instance_id);
        }
        self.deadlines.cancel(id);
        if let Some(ticket) = member.awaits_join.take() {
            self.joined_count -= 1;
            step.answer_join(ticket, JoinGroupReply::refused(error, id));
        }
        if let Some(ticket) = member.awaits_sync.take() {
            step.answer_sync(ticket, SyncGroupReply::refused(error));
        }
        Some(member)
    }

    fn remove(&mut self, id: &str, step: &mut Step<'_>) {
        self.take(id, ErrorCode::UNKNOWN_MEMBER_ID, step);
        if self.leader.as_deref() == Some(id) {
            self.leader = self.members.keys().next().cloned();
        }
    }

    /// Ends the group. Each member that waits is told to join again.
    pub fn disband(&mut self, step: &mut Step<'_>) {
        for id in self.members.keys().cloned().collect::<Vec<_>>() {
            self.take(&id, ErrorCode::REBALANCE_IN_PROGRESS, step);
        }
        self.delete_record(step);
    }
}
