//! TxnOffsetCommit.

use coordinator::Producer;
use protocol::ErrorCode;
use protocol::messages::{TopicErrors, TxnCommitErrors, TxnCommitReply, TxnCommitRequest};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

const FIRST_VERSION_WITH_ABORTABLE: i16 = 4;
const FIRST_VERSION_THAT_ADDS: i16 = 5;

impl Serve<TxnCommitRequest> for BrokerSession {
    fn serve(
        &mut self,
        mut request: TxnCommitRequest,
        responder: Responder<TxnCommitRequest>,
    ) -> Outcome {
        let (broker, version) = (self.broker.clone(), responder.version());
        let producer = Producer { id: request.producer_id, epoch: request.producer_epoch };
        let (id, request) = (std::mem::take(&mut request.transactional_id), request.into_plain());
        responder.later(async move {
            let transaction = (&*id, producer, version >= FIRST_VERSION_THAT_ADDS);
            let committed =
                broker.ask_group_in_transaction(&request.group_id, transaction, |groups, step| {
                    groups.commit_in_transaction(producer, &request, version, step)
                });
            let outcome = match producer.id.min(producer.epoch.into()) {
                0.. => committed.await,
                _ => Err(ErrorCode::INVALID_PRODUCER_ID_MAPPING),
            };
            let reply = outcome.unwrap_or_else(|error| match error {
                ErrorCode::TRANSACTION_ABORTABLE if version < FIRST_VERSION_WITH_ABORTABLE => {
                    request.answered(ErrorCode::INVALID_TXN_STATE)
                }
                _ => request.answered(error),
            });
            let topics = reply.topics.into_iter();
            let topics = topics.map(|TopicErrors { name, id, partitions }| TxnCommitErrors {
                name,
                id,
                partitions,
            });
            TxnCommitReply { topics: topics.collect(), ..Default::default() }
        })
    }
}
