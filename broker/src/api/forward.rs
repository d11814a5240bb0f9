//! Requests that the active controller answers.

use std::time::Duration;

use protocol::{Admin, ErrorCode};
use rpc::{Outcome, Responder};
use tokio::time::{Instant, timeout_at};

use super::{BrokerSession, millis};
use crate::Broker;

/// For a request with no time-out, or one of 0, which in Kafka does not mean "do nothing".
const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);

impl BrokerSession {
    pub(super) fn forward<R: Admin>(&self, request: R, responder: Responder<R>) -> Outcome {
        let (broker, version) = (self.broker.clone(), responder.version());
        responder.later(async move { broker.forward(&request, version).await })
    }
}

impl Broker {
    /// Returns once this broker shows the effect too, so that the client's next request sees it.
    pub(crate) async fn forward<R: Admin>(&self, request: &R, version: i16) -> R::Reply {
        let patience = millis(request.timeout_ms());
        let deadline =
            Instant::now() + if patience.is_zero() { DEFAULT_PATIENCE } else { patience };
        let (reply, offset) =
            match timeout_at(deadline, self.forwarder.forward(request, version)).await {
                Ok(Ok(answered)) => answered,
                Ok(Err(refusal)) => return request.refused(&refusal),
                Err(_) => {
                    return request.refused(
                        &ErrorCode::REQUEST_TIMED_OUT.because("No controller answered in time."),
                    );
                }
            };
        let _ =
            timeout_at(deadline, self.status.wait_until(|status| status.metadata_offset >= offset))
                .await;
        reply
    }
}
