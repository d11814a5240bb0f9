//! Requests that the active controller answers.

use std::sync::Arc;
use std::time::Duration;

use protocol::features::SECURITY_VERSION;
use protocol::node::ForwardFor;
use protocol::{Admin, ErrorCode, Sender};
use rpc::{Outcome, Responder};
use tokio::time::{Instant, timeout_at};

use super::{BrokerSession, millis};
use crate::Broker;

/// For a request with no time-out, or one of 0, which in Kafka does not mean "do nothing".
const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);

impl BrokerSession {
    pub(super) fn forward<R: Admin>(&self, request: R, responder: Responder<R>) -> Outcome {
        let (broker, origin, version) = (self.broker.clone(), self.origin(), responder.version());
        responder.later(async move { broker.forward_from(Some(&origin), &request, version).await })
    }

    pub(super) fn origin(&self) -> Origin {
        Origin { sender: self.sender.clone(), client_id: self.client.id().clone() }
    }
}

/// As whose a request is judged.
pub(super) struct Origin {
    sender: Arc<Sender>,
    client_id: Arc<str>,
}

impl Broker {
    /// For a request of this broker's own.
    pub(crate) async fn forward<R: Admin>(&self, request: &R, version: i16) -> R::Reply {
        self.forward_from(None, request, version).await
    }

    /// `None` where the sender makes no difference, so that a cluster can be upgraded in any order.
    fn envelope(&self, origin: Option<&Origin>) -> Option<ForwardFor> {
        let is_guarded = self.config.security.has_authorizer;
        let is_named = origin.is_some_and(|origin| !origin.sender.is_anonymous());
        let has_feature = self.view.load().image.feature_level(SECURITY_VERSION) > 0;
        (is_guarded || is_named || has_feature).then(|| match origin {
            Some(Origin { sender, client_id }) => ForwardFor {
                principal: Some(sender.principal.to_string()),
                address: sender.address.to_string(),
                client_id: client_id.to_string(),
                is_guarded,
                ..Default::default()
            },
            None => ForwardFor::default(),
        })
    }

    /// Returns once this broker shows the effect too, so that the client's next request sees it.
    pub(super) async fn forward_from<R: Admin>(
        &self,
        origin: Option<&Origin>,
        request: &R,
        version: i16,
    ) -> R::Reply {
        let patience = millis(request.timeout_ms());
        let deadline =
            Instant::now() + if patience.is_zero() { DEFAULT_PATIENCE } else { patience };
        let (reply, offset) = match timeout_at(
            deadline,
            self.forwarder.forward_in(self.envelope(origin), request, version),
        )
        .await
        {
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
