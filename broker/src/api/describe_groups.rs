//! DescribeGroups, for classic groups.

use coordinator::Groups;
use protocol::messages::{
    ALL_GROUP_OPERATIONS, DescribeGroupsReply, DescribeGroupsRequest, DescribedGroup, operations_if,
};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<DescribeGroupsRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: DescribeGroupsRequest,
        responder: Responder<DescribeGroupsRequest>,
    ) -> Outcome {
        let (broker, version) = (self.broker.clone(), responder.version());
        let authorized_operations =
            operations_if(request.include_authorized_operations, ALL_GROUP_OPERATIONS);
        responder.later(async move {
            let described = broker.ask_each::<Groups, _, _>(
                request.group_ids,
                String::as_str,
                |id, groups, _| groups.describe_classic(id, version),
            );
            let groups = described.await.into_iter().map(|(group_id, outcome)| match outcome {
                Ok(group) => DescribedGroup { authorized_operations, ..group },
                Err(error) => DescribedGroup { error, group_id, ..Default::default() },
            });
            DescribeGroupsReply { groups: groups.collect(), ..Default::default() }
        })
    }
}
