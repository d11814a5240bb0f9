//! OffsetCommit.

use coordinator::{Caller, Groups, Step};
use protocol::ErrorCode;
use protocol::messages::{OffsetCommitReply, OffsetCommitRequest};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;
use super::for_group::ForGroup;

impl Serve<OffsetCommitRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: OffsetCommitRequest,
        responder: Responder<OffsetCommitRequest>,
    ) -> Outcome {
        self.coordinate(request, responder)
    }
}

impl ForGroup for OffsetCommitRequest {
    const WITHOUT_ID: Option<ErrorCode> = None;

    fn group_id(&self) -> &str {
        &self.group_id
    }

    fn decide(
        &self,
        caller: Caller<'_>,
        groups: &mut Groups,
        step: &mut Step<'_>,
    ) -> OffsetCommitReply {
        groups.commit(self, caller.version, step)
    }

    fn refuse(mut reply: OffsetCommitReply, error: ErrorCode) -> OffsetCommitReply {
        let outcomes = reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
        outcomes.for_each(|outcome| outcome.error = error);
        reply
    }

    fn refused(&self, error: ErrorCode) -> OffsetCommitReply {
        self.answered(error)
    }
}
