//! JoinGroup. The reply waits until all members have joined.

use coordinator::Deferred;
use protocol::messages::{JoinGroupReply, JoinGroupRequest};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

const FIRST_VERSION_WITH_NULL_PROTOCOL: i16 = 7;

impl Serve<JoinGroupRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: JoinGroupRequest,
        responder: Responder<JoinGroupRequest>,
    ) -> Outcome {
        let (broker, client, version) =
            (self.broker.clone(), self.client.clone(), responder.version());
        responder.later(async move {
            let joined = broker.wait_in_group(&request.group_id, |groups, ticket, step| {
                groups.join(&request, client.caller(version), ticket, step)
            });
            let mut reply = match joined.await {
                Ok(Deferred::Join(reply)) => reply,
                Ok(other) => unreachable!("a join was answered with {other:?}"),
                Err(error) => JoinGroupReply::refused(error, &request.member_id),
            };
            if version >= FIRST_VERSION_WITH_NULL_PROTOCOL && reply.error.is_error() {
                reply.protocol_name = None;
            }
            reply
        })
    }
}
