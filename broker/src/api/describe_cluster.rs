//! DescribeCluster.

use metadata::BrokerState;
use protocol::messages::{
    ALL_CLUSTER_OPERATIONS, BROKER_ENDPOINTS, DescribeClusterReply, DescribeClusterRequest,
    DescribedNode, operations_if,
};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;
use super::metadata::Describer;

impl Serve<DescribeClusterRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: DescribeClusterRequest,
        responder: Responder<DescribeClusterRequest>,
    ) -> Outcome {
        if let Some(refusal) = request.misdirected(BROKER_ENDPOINTS) {
            return responder.now(&refusal);
        }
        let view = self.broker.view.load();
        let nodes = view.image.brokers.values().filter_map(|broker| {
            let (address, is_fenced) =
                (broker.address(&self.listener)?, broker.state == BrokerState::Fenced);
            (!is_fenced || request.include_fenced_brokers).then(|| DescribedNode {
                id: broker.id,
                host: address.host.clone(),
                port: address.port.into(),
                rack: broker.rack.clone(),
                is_fenced,
            })
        });
        responder.now(&DescribeClusterReply {
            cluster_id: view.image.cluster_id().unwrap_or_default().to_owned(),
            controller_id: Describer::new(&view, &self.listener)
                .stand_in_controller(self.broker.config.node_id),
            nodes: nodes.collect(),
            authorized_operations: operations_if(
                request.include_authorized_operations,
                ALL_CLUSTER_OPERATIONS,
            ),
            ..Default::default()
        })
    }
}
