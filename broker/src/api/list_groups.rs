//! ListGroups: those that this broker coordinates.

use coordinator::Groups;
use protocol::messages::{ListGroupsReply, ListGroupsRequest};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<ListGroupsRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: ListGroupsRequest,
        responder: Responder<ListGroupsRequest>,
    ) -> Outcome {
        let broker = self.broker.clone();
        responder.later(async move {
            match broker.ask_shards(|groups: &Groups| groups.list(&request)).await {
                Ok(lists) => ListGroupsReply {
                    groups: lists.into_iter().flatten().collect(),
                    ..Default::default()
                },
                Err(error) => ListGroupsReply { error, ..Default::default() },
            }
        })
    }
}
