//! LeaveGroup.

use coordinator::{Caller, Groups, Step};
use protocol::ErrorCode;
use protocol::messages::{LeaveGroupReply, LeaveGroupRequest};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;
use super::for_group::ForGroup;

impl Serve<LeaveGroupRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: LeaveGroupRequest,
        responder: Responder<LeaveGroupRequest>,
    ) -> Outcome {
        self.coordinate(request, responder)
    }
}

impl ForGroup for LeaveGroupRequest {
    fn group_id(&self) -> &str {
        &self.group_id
    }

    fn decide(
        &self,
        caller: Caller<'_>,
        groups: &mut Groups,
        step: &mut Step<'_>,
    ) -> LeaveGroupReply {
        groups.leave(self, caller.version, step)
    }

    fn refuse(_: LeaveGroupReply, error: ErrorCode) -> LeaveGroupReply {
        LeaveGroupReply { error, ..Default::default() }
    }
}
