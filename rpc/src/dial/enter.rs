//! Getting into another node's listener: TLS, the login, and Hello.

use std::time::Duration;

use host::Host;
use host::net::Stream;
use protocol::messages::{SaslAuthenticateRequest, SaslHandshakeRequest};
use protocol::node::Hello;
use protocol::{Address, quoted};
use tokio::time::Instant;

use super::{CallError, Connection};
use crate::sasl::Login;
use crate::{Identity, Passage};

impl Connection {
    pub(super) async fn greet(mut self, identity: &Identity) -> Result<(Self, Hello), CallError> {
        let lacking = |what| {
            Err(CallError::Security(format!(
                "its listener needs {what}: see listener.security.protocol.map"
            )))
        };
        match self.call(&identity.hello()).await {
            Ok(peer) if peer == Hello::default() => lacking("SASL"),
            Ok(peer) => Ok((self, peer)),
            Err(_) if self.inbox.has_alert() => lacking("TLS"),
            Err(error) => Err(error),
        }
    }

    /// Once the other end has spoken, no failure here may pass for its death.
    pub(super) async fn pass(
        mut stream: Box<dyn Stream>,
        host: &Host,
        identity: &Identity,
        Passage { tls, login }: &Passage,
        address: &Address,
    ) -> Result<(Self, Hello), CallError> {
        if let Some(tls) = tls {
            stream = tls.connect(stream, &address.host).await?;
        }
        let mut connection = Self::over(stream);
        let entered = match login {
            Some(login) => connection.log_in(login, host).await,
            None => Ok(()),
        };
        let has_spoken = tls.is_some() || connection.received > 0 || connection.inbox.has_alert();
        async {
            entered?;
            connection.greet(identity).await
        }
        .await
        .map_err(|error| match error {
            CallError::Io(error) if has_spoken => {
                CallError::Security(format!("it has not let this node in: {error}"))
            }
            other => other,
        })
    }

    pub(super) async fn log_in(&mut self, login: &Login, host: &Host) -> Result<(), CallError> {
        let failed = |why: String| {
            CallError::Security(format!("cannot log in by {}: {why}", login.mechanism()))
        };
        let (mut attempt, mut token) = login.begin(host).await.map_err(failed)?;
        let began = Instant::now();
        self.version = 1;
        let shaken =
            self.call(&SaslHandshakeRequest { mechanism: login.mechanism().into() }).await?;
        if shaken.error.is_error() {
            return Err(failed(format!("{}; it offers {:?}", shaken.error, shaken.mechanisms)));
        }
        loop {
            let reply = self.call(&SaslAuthenticateRequest { token: token.into() }).await?;
            if reply.error.is_error() {
                return Err(failed(quoted(&reply.error_message.unwrap_or_default())));
            }
            if let Some(next) = attempt.answer(&reply.token).map_err(failed)? {
                token = next;
                continue;
            }
            let lifetime_ms = u64::try_from(reply.session_lifetime_ms).ok().filter(|&ms| ms > 0);
            self.stale_at =
                lifetime_ms.and_then(|ms| began.checked_add(Duration::from_millis(ms - ms / 4)));
            self.version = 0;
            return Ok(());
        }
    }
}
