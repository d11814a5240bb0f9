//! DeleteGroups.

use coordinator::Groups;
use protocol::code_and_message;
use protocol::messages::{DeleteGroupsReply, DeleteGroupsRequest, DeletedGroup};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<DeleteGroupsRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: DeleteGroupsRequest,
        responder: Responder<DeleteGroupsRequest>,
    ) -> Outcome {
        let broker = self.broker.clone();
        responder.later(async move {
            let deleted = broker.ask_each::<Groups, _, _>(
                request.group_ids,
                String::as_str,
                |id, groups, step| groups.delete(id, step),
            );
            let groups = deleted.await.into_iter().map(|(group_id, outcome)| {
                let (error, error_message) =
                    outcome.map_or_else(|error| (error, None), code_and_message);
                DeletedGroup { group_id, error, error_message }
            });
            DeleteGroupsReply { groups: groups.collect(), ..Default::default() }
        })
    }
}
