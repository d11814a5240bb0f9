//! SyncGroup. The reply waits until the leader's assignment is committed.

use coordinator::Deferred;
use protocol::ErrorCode;
use protocol::messages::{SyncGroupReply, SyncGroupRequest};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<SyncGroupRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: SyncGroupRequest,
        responder: Responder<SyncGroupRequest>,
    ) -> Outcome {
        let broker = self.broker.clone();
        responder.later(async move {
            let synced = broker.wait_in_group(&request.group_id, |groups, ticket, step| {
                groups.sync(&request, ticket, step)
            });
            match synced.await {
                Ok(Deferred::Sync(reply)) => reply,
                Ok(other) => unreachable!("a sync was answered with {other:?}"),
                // Clients do not expect this one here, and would stop.
                Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS) => {
                    SyncGroupReply::refused(ErrorCode::REBALANCE_IN_PROGRESS)
                }
                Err(error) => SyncGroupReply::refused(error),
            }
        })
    }
}
