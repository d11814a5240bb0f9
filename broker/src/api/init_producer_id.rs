//! InitProducerId, for idempotent and transactional producers.

use coordinator::Producer;
use protocol::ErrorCode;
use protocol::messages::{InitProducerIdReply, InitProducerIdRequest};
use rpc::{Outcome, Responder, Serve};

use super::{BrokerSession, fenced_before};
use crate::Broker;

const FIRST_VERSION_WITH_FENCED: i16 = 4;

impl Serve<InitProducerIdRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: InitProducerIdRequest,
        responder: Responder<InitProducerIdRequest>,
    ) -> Outcome {
        let (broker, version) = (self.broker.clone(), responder.version());
        responder.later(async move {
            match init(&broker, request).await {
                Ok(Producer { id, epoch }) => InitProducerIdReply {
                    producer_id: id,
                    producer_epoch: epoch,
                    ..Default::default()
                },
                Err(code) => {
                    let error = fenced_before(FIRST_VERSION_WITH_FENCED, version, code);
                    InitProducerIdReply { error, ..Default::default() }
                }
            }
        })
    }
}

async fn init(broker: &Broker, request: InitProducerIdRequest) -> Result<Producer, ErrorCode> {
    let claimed = match (request.producer_id, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return Err(ErrorCode::INVALID_REQUEST),
        (id, epoch) => Some(Producer { id, epoch }),
    };
    let Some(id) = &request.transactional_id else {
        return Ok(Producer { id: broker.new_producer_id().await?, epoch: 0 });
    };
    let asked = broker.ask_transactions(id, |transactions, spare_id, step| {
        transactions.init(id, request.transaction_timeout_ms, claimed, spare_id, step)
    });
    asked.await.map(|(producer, _)| producer)
}
