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
        let usage = self.usage().filter(|it| it.fetched.is_some()).cloned();
        if let Some(meter) = usage.as_ref().and_then(|it| it.fetched.as_ref()) {
            request.max_bytes = request.max_bytes.min(meter.per_window().max(1.0) as i32);
        }
        // Its other connections have used the quota up. As in Kafka, it gets nothing but the pause.
        let is_throttled = usage.as_ref().is_some_and(|it| it.charge(&it.fetched, 0));
        if is_throttled && request.session_epoch <= 0 {
            return responder.now(&FetchReply::default());
        }
        let uses_ids = version >= FIRST_VERSION_WITH_IDS;
        let opened =
            match broker.fetch_sessions.open(&request, uses_ids, &broker.host, &mut self.fetched) {
                Ok(opened) if is_throttled => {
                    return responder
                        .now(&FetchReply { session_id: opened.id, ..Default::default() });
                }
                Ok(opened) => opened,
                Err(error) => return responder.now(&FetchReply { error, ..Default::default() }),
            };
        let round = Round::new(broker, self.listener.clone(), &request, version, opened);
        let (round, alarm) = (round.read_by(self.restricted_sender()), self.alarm.clone());
        responder.later(async move {
            let reply = round.run(alarm).await;
            if let Some(usage) = usage {
                let partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
                usage.charge(&usage.fetched, partitions.map(|it| it.records.len()).sum());
            }
            reply
        })
    }
}
