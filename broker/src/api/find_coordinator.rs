//! FindCoordinator. It is the leader of the key's partition of the offsets or the transactions topic.

use coordinator::{Groups, Transactions};
use protocol::features::{GROUP_VERSION, supports};
use protocol::messages::{
    Coordinator, FindCoordinatorReply, FindCoordinatorRequest, GROUP_KEY, NodeEndpoint,
    OFFSETS_TOPIC, TRANSACTION_KEY, TRANSACTIONS_TOPIC,
};
use protocol::{ErrorCode, Refusal};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;
use crate::view::View;

const SHARE_KEY: i8 = 2;

impl Serve<FindCoordinatorRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: FindCoordinatorRequest,
        responder: Responder<FindCoordinatorRequest>,
    ) -> Outcome {
        let (broker, listener) = (self.broker.clone(), self.listener.clone());
        responder.later(async move {
            let is_served =
                match request.key_type {
                    GROUP_KEY => {
                        broker.ensure_topic::<Groups>().await.map(|()| OFFSETS_TOPIC).map_err(
                            |why| unavailable(&format!("The offsets topic cannot be made: {why}")),
                        )
                    }
                    TRANSACTION_KEY if !broker.view.load().has_transactions() => {
                        Err(unavailable("Transactions work once every broker is upgraded."))
                    }
                    TRANSACTION_KEY => broker
                        .ensure_topic::<Transactions>()
                        .await
                        .map(|()| TRANSACTIONS_TOPIC)
                        .map_err(|why| {
                            unavailable(&format!("The transactions topic cannot be made: {why}"))
                        }),
                    SHARE_KEY => Err(unavailable("Tidemark has no share groups.")),
                    other => Err(ErrorCode::INVALID_REQUEST
                        .because(format!("There is no key type {other}."))),
                };
            let view = broker.view.load();
            let answer = |key: String| match is_served
                .clone()
                .and_then(|topic| find(&view, topic, &key, &listener))
            {
                Ok(NodeEndpoint { id, host, port, .. }) => {
                    Coordinator { key, node_id: id, host, port, ..Default::default() }
                }
                Err(Refusal { code, message }) => Coordinator {
                    key,
                    error: code,
                    error_message: Some(message),
                    ..Default::default()
                },
            };
            // Each version writes only one of the two forms.
            let Coordinator { node_id, host, port, error, error_message, .. } = answer(request.key);
            let coordinators = request.keys.into_iter().map(answer).collect();
            let throttle_time_ms = 0;
            FindCoordinatorReply {
                throttle_time_ms,
                error,
                error_message,
                node_id,
                host,
                port,
                coordinators,
            }
        })
    }
}

fn unavailable(why: &str) -> Refusal {
    ErrorCode::COORDINATOR_NOT_AVAILABLE.because(why)
}

fn find(view: &View, topic: &str, key: &str, listener: &str) -> Result<NodeEndpoint, Refusal> {
    let endpoint = view.home_of(topic, key).and_then(|(_, leader)| view.endpoint(leader, listener));
    let endpoint =
        endpoint.ok_or_else(|| unavailable("The coordinator's partition has no leader."))?;
    // A client gives up for good on a coordinator that does not list the group APIs.
    match view.image.brokers.get(&endpoint.id) {
        Some(leader) if supports(&leader.features, GROUP_VERSION, 1) => Ok(endpoint),
        _ => {
            Err(unavailable("The group's partition is led by a broker that is yet to be upgraded."))
        }
    }
}
