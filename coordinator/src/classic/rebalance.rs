//! From one generation to the next, and the deadlines on the way.

use protocol::ErrorCode;
use protocol::messages::{JoinGroupReply, JoinedMember, SyncGroupReply};

use super::stored::KEY;
use super::{Classic, Member, Phase, reason};
use crate::tally::Tally;
use crate::{Name, Step};

impl Classic {
    /// Starts a rebalance, or goes on with the one under way.
    pub(super) fn rebalance(&mut self, cause: impl FnOnce() -> String, step: &mut Step<'_>) {
        if !matches!(self.phase, Phase::Gathering { .. } | Phase::Joining) {
            let (generation, cause) = (self.generation, cause());
            step.note(&self.id, format_args!("rebalancing after generation {generation}: {cause}"));
            self.begin_joining(step);
        }
        self.complete_join_if_ready(step);
    }

    pub(super) fn begin_joining(&mut self, step: &mut Step<'_>) {
        for member in self.members.values_mut() {
            member.owes_sync = false;
            if let Some(ticket) = member.awaits_sync.take() {
                member.renew_session(step);
                step.answer_sync(ticket, SyncGroupReply::refused(ErrorCode::REBALANCE_IN_PROGRESS));
            }
        }
        let (until_ms, delay_ms) = (self.patience(step), step.config.initial_rebalance_delay_ms);
        (self.phase, self.phase_deadline_ms) = match self.phase {
            Phase::Empty if delay_ms > 0 => {
                (Phase::Gathering { until_ms, has_newcomers: false }, Some(step.now_ms + delay_ms))
            }
            _ => (Phase::Joining, Some(until_ms)),
        };
    }

    /// The end of a phase that starts now.
    fn patience(&self, step: &Step<'_>) -> u64 {
        step.after(self.members.values().map(|it| it.rebalance_timeout_ms).max().unwrap_or(0))
    }

    pub(super) fn complete_join_if_ready(&mut self, step: &mut Step<'_>) {
        let is_ready = match self.phase {
            Phase::Joining => self.joined_count == self.members.len() && self.invited.is_empty(),
            Phase::Gathering { .. } => self.members.is_empty(),
            _ => false,
        };
        if is_ready {
            self.complete_join(step);
        }
    }

    fn complete_join(&mut self, step: &mut Step<'_>) {
        // A static member keeps its place until its session ends.
        for id in self.ids_of(|it| it.awaits_join.is_none() && it.instance_id.is_none()) {
            step.note(&self.id, reason(&id, "is removed, as it did not rejoin in time", &None));
            self.remove(&id, step);
        }
        if self.joined_count == 0 && !self.members.is_empty() {
            // Nobody could assign. The time-out may be 0, and a tick must come to an end.
            self.phase = Phase::Joining;
            self.phase_deadline_ms = Some(self.patience(step).max(step.after(1000)));
            return;
        }
        let has_joined = |id: &Name| self.members[id].awaits_join.is_some();
        self.leader =
            self.leader.iter().chain(self.members.keys()).find(|id| has_joined(id)).cloned();
        self.generation = self.generation.saturating_add(1);
        self.protocol = self.choose_protocol();
        if self.members.is_empty() {
            (self.phase, self.phase_deadline_ms) = (Phase::Empty, None);
            (self.changed_ms, self.is_stored) = (step.wall_ms, true);
            return step.out.journal.put(&self.id, KEY, &self.to_stored());
        }
        (self.phase, self.phase_deadline_ms) = (Phase::Syncing, Some(self.patience(step)));
        self.joined_count = 0;
        let mut waiting = Vec::new();
        for (id, member) in &mut self.members {
            (member.is_new, member.owes_sync) = (false, true);
            if let Some(ticket) = member.awaits_join.take() {
                member.renew_session(step);
                self.deadlines.arm(id, member.expires_ms);
                waiting.push((id.clone(), ticket));
            }
        }
        waiting.into_iter().for_each(|(id, ticket)| step.answer_join(ticket, self.join_reply(&id)));
    }

    /// Each member votes for its favourite among the protocols that all have.
    pub(super) fn choose_protocol(&self) -> Option<String> {
        let is_common = |name: &&str| self.support.count(name) == self.members.len();
        let mut votes = Tally::default();
        for member in self.members.values() {
            votes.add(member.protocols.iter().map(|it| &*it.name).find(is_common)?);
        }
        votes.names().max_by_key(|name| votes.count(name)).map(str::to_owned)
    }

    pub(super) fn join_reply(&self, id: &Name) -> JoinGroupReply {
        let listed = self.members.iter().map(|(id, member)| JoinedMember {
            member_id: id.to_string(),
            instance_id: member.instance_id.clone(),
            metadata: member.metadata(self.protocol.as_deref()),
        });
        JoinGroupReply {
            generation: self.generation,
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            leader: self.leader.as_deref().unwrap_or_default().to_owned(),
            member_id: id.to_string(),
            members: if self.leader.as_ref() == Some(id) { listed.collect() } else { Vec::new() },
            ..Default::default()
        }
    }

    fn ids_of(&self, is_wanted: impl Fn(&Member) -> bool) -> Vec<Name> {
        self.members.iter().filter(|(_, it)| is_wanted(it)).map(|(id, _)| id.clone()).collect()
    }

    pub fn tick(&mut self, step: &mut Step<'_>) {
        while let Some(id) = self.deadlines.take_due(step.now_ms) {
            self.review_session(id, step);
        }
        if self.phase_deadline_ms.take_if(|at_ms| *at_ms <= step.now_ms).is_none() {
            return;
        }
        match self.phase {
            Phase::Gathering { until_ms, has_newcomers: true } if step.now_ms < until_ms => {
                let delayed_ms = step.now_ms + step.config.initial_rebalance_delay_ms;
                self.phase = Phase::Gathering { until_ms, has_newcomers: false };
                self.phase_deadline_ms = Some(delayed_ms.min(until_ms));
            }
            Phase::Gathering { .. } | Phase::Joining => self.complete_join(step),
            Phase::Empty | Phase::Syncing | Phase::Stable => {
                let late = self.ids_of(|member| member.owes_sync);
                late.iter().for_each(|id| self.remove(id, step));
                if let Some(first) = late.first() {
                    self.rebalance(|| reason(first, "did not sync in time", &None), step);
                }
            }
        }
    }

    fn review_session(&mut self, id: Name, step: &mut Step<'_>) {
        let Some(member) = self.members.get_mut(&id) else {
            self.invited.remove(&id);
            return self.complete_join_if_ready(step);
        };
        // It cannot send heartbeats while its connection waits for us.
        if member.awaits_join.is_some() || member.awaits_sync.is_some() {
            member.renew_session(step);
        }
        if member.expires_ms > step.now_ms {
            return self.deadlines.arm(&id, member.expires_ms);
        }
        let silence = format!("was silent for {} ms", member.session_timeout_ms);
        let cause = reason(&id, if member.is_new { "waited too long" } else { &silence }, &None);
        if matches!(self.phase, Phase::Gathering { .. } | Phase::Joining) {
            step.note(&self.id, format_args!("{cause}, and is removed"));
        }
        self.remove(&id, step);
        self.rebalance(|| cause, step);
    }
}
