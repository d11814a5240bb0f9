//! InitProducerId, for idempotent producers.

use std::time::Duration;

use protocol::ErrorCode;
use protocol::messages::{InitProducerIdReply, InitProducerIdRequest};
use rpc::{Outcome, Responder, Serve};
use tokio::time::timeout;

use super::BrokerSession;

/// Without a quorum, the client is told to try again after this long.
const BLOCK_PATIENCE: Duration = Duration::from_secs(2);

impl Serve<InitProducerIdRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: InitProducerIdRequest,
        responder: Responder<InitProducerIdRequest>,
    ) -> Outcome {
        let failure = |error| InitProducerIdReply { error, ..Default::default() };
        if (request.producer_id == -1) != (request.producer_epoch == -1) {
            return responder.now(&failure(ErrorCode::INVALID_REQUEST));
        }
        match request.transactional_id.as_deref() {
            Some("") => return responder.now(&failure(ErrorCode::INVALID_REQUEST)),
            Some(_) => return responder.now(&failure(ErrorCode::COORDINATOR_NOT_AVAILABLE)),
            None => {}
        }
        let broker = self.broker.clone();
        responder.later(async move {
            match timeout(
                BLOCK_PATIENCE,
                broker.producer_ids.next(broker.epoch().unwrap_or_default()),
            )
            .await
            {
                Ok(producer_id) => {
                    InitProducerIdReply { producer_id, producer_epoch: 0, ..Default::default() }
                }
                Err(_) => failure(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
            }
        })
    }
}
