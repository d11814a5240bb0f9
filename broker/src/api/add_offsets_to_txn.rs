//! AddOffsetsToTxn: adds a group's partition of the offsets topic.

use coordinator::{Groups, Producer};
use protocol::ErrorCode;
use protocol::messages::{AddOffsetsReply, AddOffsetsRequest, OFFSETS_TOPIC};
use rpc::{Outcome, Responder, Serve};

use super::{BrokerSession, fenced_before};
use crate::Broker;

const FIRST_VERSION_WITH_FENCED: i16 = 2;

impl Serve<AddOffsetsRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: AddOffsetsRequest,
        responder: Responder<AddOffsetsRequest>,
    ) -> Outcome {
        let (broker, version) = (self.broker.clone(), responder.version());
        responder.later(async move {
            let code = add(&broker, &request).await.err().unwrap_or_default();
            let error = fenced_before(FIRST_VERSION_WITH_FENCED, version, code);
            AddOffsetsReply { error, ..Default::default() }
        })
    }
}

async fn add(broker: &Broker, request: &AddOffsetsRequest) -> Result<(), ErrorCode> {
    // It logs its own failure.
    drop(broker.ensure_topic::<Groups>().await);
    let home = broker.view.load().home_of(OFFSETS_TOPIC, &request.group_id);
    let partitions = [(OFFSETS_TOPIC, home.ok_or(ErrorCode::COORDINATOR_NOT_AVAILABLE)?.0.index)];
    let id = &request.transactional_id;
    let producer = Producer { id: request.producer_id, epoch: request.producer_epoch };
    broker
        .ask_transactions(id, |it, _, step| it.add(id, producer, &partitions, step))
        .await
        .map(drop)
}
