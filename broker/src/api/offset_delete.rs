//! OffsetDelete.

use coordinator::{Caller, Groups, Step};
use protocol::ErrorCode;
use protocol::messages::{OffsetDeleteReply, OffsetDeleteRequest};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;
use super::for_group::ForGroup;

impl Serve<OffsetDeleteRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: OffsetDeleteRequest,
        responder: Responder<OffsetDeleteRequest>,
    ) -> Outcome {
        self.coordinate(request, responder)
    }
}

impl ForGroup for OffsetDeleteRequest {
    fn group_id(&self) -> &str {
        &self.group_id
    }

    fn decide(&self, _: Caller<'_>, groups: &mut Groups, step: &mut Step<'_>) -> OffsetDeleteReply {
        match groups.delete_offsets(self, step) {
            Ok(topics) => OffsetDeleteReply { topics, ..Default::default() },
            Err(error) => self.refused(error),
        }
    }

    fn refuse(_: OffsetDeleteReply, error: ErrorCode) -> OffsetDeleteReply {
        OffsetDeleteReply { error, ..Default::default() }
    }
}
