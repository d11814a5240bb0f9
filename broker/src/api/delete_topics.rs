//! DeleteTopics.

use protocol::messages::{DeleteTopicsReply, DeleteTopicsRequest, DeletedTopic};
use rpc::{Outcome, Responder, Serve};

use super::{BrokerSession, millis};

impl Serve<DeleteTopicsRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: DeleteTopicsRequest,
        responder: Responder<DeleteTopicsRequest>,
    ) -> Outcome {
        let (broker, version) = (self.broker.clone(), responder.version());
        responder.later(async move {
            let deleted = match broker.config.delete_topics {
                true => broker.forward(&request, version, millis(request.timeout_ms)).await,
                false => Err(DeleteTopicsRequest::disabled(version)),
            };
            deleted.unwrap_or_else(|refusal| {
                let topics = request
                    .doomed()
                    .into_iter()
                    .map(|topic| DeletedTopic::refused(topic, refusal.clone()));
                DeleteTopicsReply { topics: topics.collect(), ..Default::default() }
            })
        })
    }
}
