//! Fetch, for consumers. Followers have a stream of their own.

mod round;
mod session;

use protocol::ErrorCode;
use protocol::messages::{FetchReply, FetchRequest};
use rpc::{Outcome, Responder, Serve};

use round::Round;
pub use session::FetchSessions;

use super::BrokerSession;

const FIRST_VERSION_WITH_IDS: i16 = 13;

impl Serve<FetchRequest> for BrokerSession {
    fn serve(&mut self, request: FetchRequest, responder: Responder<FetchRequest>) -> Outcome {
        let (broker, version) = (self.broker.clone(), responder.version());
        let opened: Result<_, ErrorCode> =
            broker.fetch_sessions.open(&request, version >= FIRST_VERSION_WITH_IDS, &broker.host);
        match opened {
            Ok(session) => responder
                .later(Round::new(broker, self.listener.clone(), &request, version, session).run()),
            Err(error) => responder.now(&FetchReply { error, ..Default::default() }),
        }
    }
}
