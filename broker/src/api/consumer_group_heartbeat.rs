//! ConsumerGroupHeartbeat.

use coordinator::{Caller, Groups, Step};
use protocol::ErrorCode;
use protocol::messages::{ConsumerHeartbeatReply, ConsumerHeartbeatRequest};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;
use super::for_group::ForGroup;

impl Serve<ConsumerHeartbeatRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: ConsumerHeartbeatRequest,
        responder: Responder<ConsumerHeartbeatRequest>,
    ) -> Outcome {
        self.coordinate(request, responder)
    }
}

impl ForGroup for ConsumerHeartbeatRequest {
    const WITHOUT_ID: Option<ErrorCode> = Some(ErrorCode::INVALID_REQUEST);

    fn group_id(&self) -> &str {
        &self.group_id
    }

    fn decide(
        &self,
        caller: Caller<'_>,
        groups: &mut Groups,
        step: &mut Step<'_>,
    ) -> ConsumerHeartbeatReply {
        groups.consumer_heartbeat(self, caller, step)
    }

    fn refuse(_: ConsumerHeartbeatReply, error: ErrorCode) -> ConsumerHeartbeatReply {
        ConsumerHeartbeatReply { error, ..Default::default() }
    }
}
