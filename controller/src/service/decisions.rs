//! Which decision answers each of the clients' requests.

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
