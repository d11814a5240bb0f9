//! AddPartitionsToTxn. It adds all of them or none.

use coordinator::Producer;
use metadata::is_internal_topic;
use protocol::ErrorCode;
use protocol::messages::{AddPartitionsReply, AddPartitionsRequest, NamedErrors, PartitionError};
use rpc::{Outcome, Responder, Serve};

use super::{BrokerSession, fenced_before};

const FIRST_VERSION_WITH_FENCED: i16 = 2;

impl Serve<AddPartitionsRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: AddPartitionsRequest,
        responder: Responder<AddPartitionsRequest>,
    ) -> Outcome {
        let (broker, version) = (self.broker.clone(), responder.version());
        responder.later(async move {
            let (id, view) = (&request.transactional_id, broker.view.load_full());
            let producer = Producer { id: request.producer_id, epoch: request.producer_epoch };
            let fault = |name: &str, index| match view
                .image
                .topic_named(name)
                .and_then(|it| it.partition(index))
            {
                _ if is_internal_topic(name) => Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED),
                found => found.is_none().then_some(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
            };
            let mut named = Vec::new();
            for topic in &request.topics {
                named.extend(topic.partitions.iter().map(|&index| (&*topic.name, index)));
            }
            let outcome = if named.iter().all(|&(name, index)| fault(name, index).is_none()) {
                let added =
                    broker.ask_transactions(id, |it, _, step| it.add(id, producer, &named, step));
                fenced_before(
                    FIRST_VERSION_WITH_FENCED,
                    version,
                    added.await.err().unwrap_or_default(),
                )
            } else {
                ErrorCode::OPERATION_NOT_ATTEMPTED
            };
            let topics = request.topics.iter().map(|topic| {
                let partitions = topic.partitions.iter().map(|&index| PartitionError {
                    index,
                    error: fault(&topic.name, index).unwrap_or(outcome),
                });
                NamedErrors { name: topic.name.clone(), partitions: partitions.collect() }
            });
            AddPartitionsReply { topics: topics.collect(), ..Default::default() }
        })
    }
}
