//! EndTxn. It is answered once the outcome is committed, and the markers follow.

use coordinator::Producer;
use protocol::messages::{EndTxnReply, EndTxnRequest};
use rpc::{Outcome, Responder, Serve};

use super::{BrokerSession, fenced_before};

const FIRST_VERSION_WITH_FENCED: i16 = 2;
const FIRST_VERSION_THAT_RAISES: i16 = 5;

impl Serve<EndTxnRequest> for BrokerSession {
    fn serve(&mut self, request: EndTxnRequest, responder: Responder<EndTxnRequest>) -> Outcome {
        let (broker, version) = (self.broker.clone(), responder.version());
        responder.later(async move {
            let (id, is_commit) = (&request.transactional_id, request.is_commit);
            let producer = Producer { id: request.producer_id, epoch: request.producer_epoch };
            let ended = broker.ask_transactions(id, |transactions, spare_id, step| {
                match version >= FIRST_VERSION_THAT_RAISES {
                    true => transactions.end_and_raise(id, producer, is_commit, spare_id, step),
                    false => transactions.end(id, producer, is_commit, step),
                }
            });
            match ended.await {
                Ok((Producer { id, epoch }, _)) => {
                    EndTxnReply { producer_id: id, producer_epoch: epoch, ..Default::default() }
                }
                Err(code) => {
                    let error = fenced_before(FIRST_VERSION_WITH_FENCED, version, code);
                    EndTxnReply { error, ..Default::default() }
                }
            }
        })
    }
}
