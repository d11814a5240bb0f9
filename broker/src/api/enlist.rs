//! A leader's question to a transaction's coordinator.

use protocol::node::Enlist;
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<Enlist> for BrokerSession {
    fn serve(&mut self, request: Enlist, responder: Responder<Enlist>) -> Outcome {
        let broker = self.broker.clone();
        responder.later(async move { broker.enlist_here(&request).await })
    }
}
