//! A coordinator's markers for the partitions that this broker leads.

use protocol::node::PlaceMarkers;
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;

impl Serve<PlaceMarkers> for BrokerSession {
    fn serve(&mut self, request: PlaceMarkers, responder: Responder<PlaceMarkers>) -> Outcome {
        let broker = self.broker.clone();
        responder.later(async move { broker.place_markers(&request).await })
    }
}
