//! WriteTxnMarkers, by which an operator ends a transaction that no coordinator knows of.

use protocol::ErrorCode;
use protocol::messages::{
    NamedErrors, PartitionError, TRANSACTIONS_TOPIC, WriteMarkersReply, WriteMarkersRequest,
    WrittenMarker,
};
use protocol::records::Marker;
use rpc::{Outcome, Responder, Serve};
use tracing::info;

use super::BrokerSession;
use crate::Broker;
use crate::partition::Origin;

impl Serve<WriteMarkersRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: WriteMarkersRequest,
        responder: Responder<WriteMarkersRequest>,
    ) -> Outcome {
        let broker = self.broker.clone();
        responder.later(async move {
            let mut markers = Vec::new();
            for wanted in request.markers {
                let marker = Marker {
                    producer_id: wanted.producer_id,
                    producer_epoch: wanted.producer_epoch,
                    is_commit: wanted.is_commit,
                    coordinator_epoch: wanted.coordinator_epoch,
                    decided_ms: 0,
                };
                let origin = Origin::Operator { needs_new_epoch: wanted.transaction_version >= 2 };
                let mut topics = Vec::new();
                for topic in wanted.topics {
                    let mut partitions = Vec::new();
                    for index in topic.partitions {
                        let written = write(&broker, (&topic.name, index), &marker, origin).await;
                        partitions.push(PartitionError {
                            index,
                            error: written.err().unwrap_or_default(),
                        });
                    }
                    topics.push(NamedErrors { name: topic.name, partitions });
                }
                markers.push(WrittenMarker { producer_id: marker.producer_id, topics });
            }
            WriteMarkersReply { markers }
        })
    }
}

async fn write(
    broker: &Broker,
    (topic, index): (&str, i32),
    marker: &Marker,
    origin: Origin,
) -> Result<(), ErrorCode> {
    let id = broker.view.load().find_named(topic, index)?.partition.name.partition;
    if topic == TRANSACTIONS_TOPIC {
        return Err(ErrorCode::INVALID_TOPIC_EXCEPTION);
    } else if marker.producer_id < 0 || marker.producer_epoch < 0 {
        return Err(ErrorCode::INVALID_REQUEST);
    } else if !broker.view.load().has_transactions() {
        return Err(ErrorCode::UNSUPPORTED_VERSION);
    }
    broker.place_marker(id, marker, origin).await?;
    let outcome = if marker.is_commit { "committed" } else { "aborted" };
    info!(
        "{topic}-{index}: a client has {outcome} the transaction of producer {}",
        marker.producer_id
    );
    Ok(())
}
