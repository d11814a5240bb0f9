//! A console's question for the elections that this controller has decided.

use protocol::node::{RecentElections, RecentElectionsReply};
use rpc::{Outcome, Responder, Serve};

use super::ControllerSession;

impl Serve<RecentElections> for ControllerSession {
    fn serve(
        &mut self,
        request: RecentElections,
        responder: Responder<RecentElections>,
    ) -> Outcome {
        let history = self.controller.history.lock();
        let elections =
            history.elections.iter().take(request.most.max(0) as usize).cloned().collect();
        drop(history);
        responder.now(&RecentElectionsReply { elections })
    }
}
