//! Fetch, for consumers. Followers have a stream of their own.

mod round;
mod session;

use protocol::ErrorCode;
use protocol::messages::{FetchReply, FetchRequest};
use rpc::{Answer, Outcome, Responder, Serve};

use round::Round;
pub use session::{FetchSessions, Recent};

use super::BrokerSession;
use super::limits::names_too_many;

const FIRST_VERSION_WITH_ERROR: i16 = 7;
const FIRST_VERSION_WITH_IDS: i16 = 13;
/// While clients leave much unread. So little needs no share of the memory for replies.
const CROWDED_MAX_BYTES: i32 = 2 << 20;

impl Serve<FetchRequest> for BrokerSession {
    fn serve(&mut self, mut request: FetchRequest, responder: Responder<FetchRequest>) -> Outcome {
        let (broker, version) = (self.broker.clone(), responder.version());
        if names_too_many(request.topics.iter().map(|it| it.partitions.len())) {
            if version < FIRST_VERSION_WITH_ERROR {
                return Outcome::Now(Answer::Close("a Fetch names too many partitions".into()));
            }
            return responder
                .now(&FetchReply { error: ErrorCode::INVALID_REQUEST, ..Default::default() });
        }
        if responder.is_crowded() {
            request.max_bytes = request.max_bytes.min(CROWDED_MAX_BYTES);
        }
        let uses_ids = version >= FIRST_VERSION_WITH_IDS;
        match broker.fetch_sessions.open(&request, uses_ids, &broker.host, &mut self.fetched) {
            Ok(session) => responder.later(
                Round::new(broker, self.listener.clone(), &request, version, session)
                    .run(self.alarm.clone()),
            ),
            Err(error) => responder.now(&FetchReply { error, ..Default::default() }),
        }
    }
}
