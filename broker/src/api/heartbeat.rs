//! Heartbeat, of the classic group protocol.

use coordinator::{Caller, Groups, Step};
use protocol::ErrorCode;
use protocol::messages::{HeartbeatReply, HeartbeatRequest};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;
use super::for_group::ForGroup;

impl Serve<HeartbeatRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: HeartbeatRequest,
        responder: Responder<HeartbeatRequest>,
    ) -> Outcome {
        self.coordinate(request, responder)
    }
}

impl ForGroup for HeartbeatRequest {
    fn group_id(&self) -> &str {
        &self.group_id
    }

    fn decide(&self, _: Caller<'_>, groups: &mut Groups, step: &mut Step<'_>) -> HeartbeatReply {
        groups.heartbeat(self, step)
    }

    fn refuse(_: HeartbeatReply, error: ErrorCode) -> HeartbeatReply {
        // Clients do not expect to hear of a load here, and would stop. It renews their sessions.
        let is_loading = error == ErrorCode::COORDINATOR_LOAD_IN_PROGRESS;
        HeartbeatReply {
            error: if is_loading { ErrorCode::NONE } else { error },
            ..Default::default()
        }
    }
}
