//! DescribeCluster: the voters, and which of them is active.

use protocol::messages::{
    ALL_CLUSTER_OPERATIONS, CONTROLLER_ENDPOINTS, DescribeClusterReply, DescribeClusterRequest,
    DescribedNode, operations_if,
};
use rpc::{Outcome, Responder, Serve};

use super::ControllerSession;

impl Serve<DescribeClusterRequest> for ControllerSession {
    fn serve(
        &mut self,
        request: DescribeClusterRequest,
        responder: Responder<DescribeClusterRequest>,
    ) -> Outcome {
        if let Some(refusal) = request.misdirected(CONTROLLER_ENDPOINTS) {
            return responder.now(&refusal);
        }
        let controller = &self.controller;
        let nodes = controller.quorum.voters().into_iter().map(|voter| DescribedNode {
            id: voter.id,
            host: voter.address.host,
            port: voter.address.port.into(),
            ..Default::default()
        });
        responder.now(&DescribeClusterReply {
            endpoint_type: CONTROLLER_ENDPOINTS,
            cluster_id: controller.identity.cluster_id.get().cloned().unwrap_or_default(),
            controller_id: controller.quorum.leadership().get().leader.unwrap_or_default(),
            nodes: nodes.collect(),
            authorized_operations: operations_if(
                request.include_authorized_operations,
                ALL_CLUSTER_OPERATIONS,
            ),
            ..Default::default()
        })
    }
}
