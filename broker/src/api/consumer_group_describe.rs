//! ConsumerGroupDescribe.

use coordinator::Groups;
use protocol::messages::{
    ALL_GROUP_OPERATIONS, DescribeConsumerGroupsReply, DescribeConsumerGroupsRequest,
    DescribedConsumerGroup, operations_if,
};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<DescribeConsumerGroupsRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: DescribeConsumerGroupsRequest,
        responder: Responder<DescribeConsumerGroupsRequest>,
    ) -> Outcome {
        let broker = self.broker.clone();
        let authorized_operations =
            operations_if(request.include_authorized_operations, ALL_GROUP_OPERATIONS);
        responder.later(async move {
            let described = broker.ask_each::<Groups, _, _>(
                request.group_ids,
                String::as_str,
                |id, groups, step| groups.describe_consumer(id, step),
            );
            let groups = described.await.into_iter().map(|(group_id, outcome)| {
                let (error, error_message) = match outcome {
                    Ok(Ok(group)) => {
                        return DescribedConsumerGroup { authorized_operations, ..group };
                    }
                    Ok(Err(refusal)) => (refusal.code, Some(refusal.message)),
                    Err(error) => (error, None),
                };
                DescribedConsumerGroup { error, error_message, group_id, ..Default::default() }
            });
            DescribeConsumerGroupsReply { groups: groups.collect(), ..Default::default() }
        })
    }
}
