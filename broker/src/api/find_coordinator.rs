//! FindCoordinator. There are no coordinators, and it says so.
//!
//! It is served because librdkafka compresses with lz4 only if a broker lists it, and because
//! consumers that assign their own partitions ask it too.

use protocol::ErrorCode;
use protocol::messages::{Coordinator, FindCoordinatorReply, FindCoordinatorRequest};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<FindCoordinatorRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: FindCoordinatorRequest,
        responder: Responder<FindCoordinatorRequest>,
    ) -> Outcome {
        let error = ErrorCode::COORDINATOR_NOT_AVAILABLE;
        let error_message = Some("Tidemark has no consumer groups or transactions.".to_owned());
        let none = |key| Coordinator {
            key,
            error,
            error_message: error_message.clone(),
            ..Default::default()
        };
        let coordinators = request.keys.into_iter().map(none).collect();
        responder.now(&FindCoordinatorReply {
            error,
            error_message,
            coordinators,
            ..Default::default()
        })
    }
}
