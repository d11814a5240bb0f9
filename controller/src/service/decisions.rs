//! Which decision answers each of the clients' requests.

use protocol::Admin;
use protocol::messages::*;

use super::admin::Decide;
use crate::decide::Draft;

impl Decide for CreateTopicsRequest {
    fn decide(&self, _: i16, draft: &mut Draft) -> CreateTopicsReply {
        draft.create_topics(self)
    }
}

impl Decide for DeleteTopicsRequest {
    fn decide(&self, version: i16, draft: &mut Draft) -> DeleteTopicsReply {
        draft.delete_topics(self, version)
    }
}

impl Decide for CreatePartitionsRequest {
    fn decide(&self, _: i16, draft: &mut Draft) -> CreatePartitionsReply {
        draft.create_partitions(self)
    }
}

impl Decide for AlterConfigsRequest {
    fn decide(&self, _: i16, draft: &mut Draft) -> AlterConfigsReply {
        draft.replace_settings(self)
    }
}

impl Decide for EditConfigsRequest {
    fn decide(&self, _: i16, draft: &mut Draft) -> AlterConfigsReply {
        draft.edit_settings(self)
    }
}

impl Decide for ReassignRequest {
    fn decide(&self, _: i16, draft: &mut Draft) -> ReassignReply {
        draft.reassign(self)
    }
}

impl Decide for ListReassignmentsRequest {
    fn decide(&self, _: i16, draft: &mut Draft) -> ListReassignmentsReply {
        draft.list_reassignments(self)
    }
}

impl Decide for UnregisterBrokerRequest {
    fn decide(&self, _: i16, draft: &mut Draft) -> UnregisterBrokerReply {
        draft
            .unregister(self.id)
            .map_or_else(|refusal| self.refused(&refusal), |()| Default::default())
    }
}
