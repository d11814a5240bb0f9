//! SyncGroup and Heartbeat.

use std::collections::BTreeMap;

use bytes::Bytes;
use protocol::ErrorCode;
use protocol::messages::{HeartbeatRequest, SyncGroupReply, SyncGroupRequest};

use super::stored::KEY;
use super::{Classic, Phase};
use crate::stored::Value;
use crate::{Journal, Step, Ticket};

impl Classic {
    pub fn heartbeat(
        &mut self,
        request: &HeartbeatRequest,
        step: &Step<'_>,
    ) -> Result<(), ErrorCode> {
        let instance_id = request.instance_id.as_deref();
        self.hear_from(&request.member_id, instance_id, request.generation, step)?;
        match self.phase {
            Phase::Syncing | Phase::Stable => Ok(()),
            _ => Err(ErrorCode::REBALANCE_IN_PROGRESS),
        }
    }

    /// Unless it fails, the reply comes under `ticket`.
    pub fn sync(
        &mut self,
        request: &SyncGroupRequest,
        ticket: Ticket,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        let agrees = request.protocol_type.as_ref().is_none_or(|it| *it == self.protocol_type)
            && (request.protocol_name.is_none() || request.protocol_name == self.protocol);
        let (phase, leads) = (self.phase, self.leader.as_deref() == Some(&request.member_id));
        let instance_id = request.instance_id.as_deref();
        let member = self.hear_from(&request.member_id, instance_id, request.generation, step)?;
        match phase {
            _ if !agrees => return Err(ErrorCode::INCONSISTENT_GROUP_PROTOCOL),
            Phase::Stable => {
                member.owes_sync = false;
                let assignment = member.assignment.clone();
                step.answer_sync(ticket, self.sync_reply(assignment));
            }
            Phase::Syncing => {
                step.check_writable().map_err(|refusal| refusal.code)?;
                member.owes_sync = false;
                if let Some(earlier) = member.awaits_sync.replace(ticket) {
                    let superseded = SyncGroupReply::refused(ErrorCode::REBALANCE_IN_PROGRESS);
                    step.answer_sync(earlier, superseded);
                }
                if leads {
                    self.assign(request, step);
                }
            }
            _ => return Err(ErrorCode::REBALANCE_IN_PROGRESS),
        }
        Ok(())
    }

    fn assign(&mut self, request: &SyncGroupRequest, step: &mut Step<'_>) {
        let shares: BTreeMap<&str, &[u8]> =
            request.assignments.iter().map(|it| (&*it.member_id, &*it.assignment)).collect();
        let mut stored = self.to_stored();
        stored.changed_ms = step.wall_ms;
        for member in &mut stored.members {
            let share = shares.get(&*member.id).copied().unwrap_or_default();
            member.assignment = Bytes::copy_from_slice(share);
        }
        let bytes = self.id.len() + stored.encode().len();
        if !Journal::fits(1, bytes, step.max_batch_bytes) {
            for ticket in self.members.values_mut().filter_map(|it| it.awaits_sync.take()) {
                step.answer_sync(ticket, SyncGroupReply::refused(ErrorCode::UNKNOWN_SERVER_ERROR));
            }
            let cause = format!(
                "the assignment from member {:.200} makes a record of {bytes} bytes: raise \
                 max.message.bytes of the offsets topic",
                request.member_id
            );
            return self.rebalance(|| cause, step);
        }
        step.out.journal.put(&self.id, KEY, &stored);
        (self.phase, self.changed_ms, self.is_stored) = (Phase::Stable, step.wall_ms, true);
        let blank = self.sync_reply(Bytes::new());
        for (member, stored) in self.members.values_mut().zip(stored.members) {
            member.assignment = stored.assignment;
            if let Some(ticket) = member.awaits_sync.take() {
                member.renew_session(step);
                let assignment = member.assignment.clone();
                step.answer_sync(ticket, SyncGroupReply { assignment, ..blank.clone() });
            }
        }
    }

    fn sync_reply(&self, assignment: Bytes) -> SyncGroupReply {
        SyncGroupReply {
            protocol_type: Some(self.protocol_type.clone()),
            protocol_name: self.protocol.clone(),
            assignment,
            ..Default::default()
        }
    }
}
