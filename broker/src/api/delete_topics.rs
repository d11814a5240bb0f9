//! DeleteTopics.

use protocol::Admin;
use protocol::messages::DeleteTopicsRequest;
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<DeleteTopicsRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: DeleteTopicsRequest,
        responder: Responder<DeleteTopicsRequest>,
    ) -> Outcome {
        if self.broker.config.delete_topics {
            return self.forward(request, responder);
        }
        let refused = request.refused(&DeleteTopicsRequest::disabled(responder.version()));
        responder.now(&refused)
    }
}
