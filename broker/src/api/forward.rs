//! Requests that the active controller answers.

use std::time::Duration;

use protocol::{ErrorCode, Refusal, Request};
use tokio::time::{Instant, timeout_at};

use crate::Broker;

/// For a request whose own time-out is 0, which in Kafka does not mean "do nothing".
const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);

impl Broker {
    /// Returns once this broker shows the effect too, so that the client's next request sees it.
    pub(super) async fn forward<R: Request>(
        &self,
        request: &R,
        version: i16,
        patience: Duration,
    ) -> Result<R::Reply, Refusal> {
        let deadline =
            Instant::now() + if patience.is_zero() { DEFAULT_PATIENCE } else { patience };
        let (reply, offset) =
            timeout_at(deadline, self.forwarder.forward(request, version)).await.map_err(
                |_| ErrorCode::REQUEST_TIMED_OUT.because("No controller answered in time."),
            )??;
        let _ =
            timeout_at(deadline, self.status.wait_until(|status| status.metadata_offset >= offset))
                .await;
        Ok(reply)
    }
}
