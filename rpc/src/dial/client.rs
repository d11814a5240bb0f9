//! A connection that speaks Kafka's protocol alone, to Tidemark or to Kafka.

use host::Host;
use host::net::Stream;
use protocol::messages::{ApiRange, ApiVersionsRequest};
use protocol::{Address, Api, Request};

use super::{CallError, Connection};
use crate::Passage;

/// The first bytes of another protocol would pass for a larger size.
const MAX_GREETING_BYTES: usize = 1 << 20;

/// After an error it is of no more use.
pub struct ClientConnection {
    connection: Connection,
    apis: Vec<ApiRange>,
}

impl ClientConnection {
    /// Does the TLS handshake and the login. The caller sets the time limit.
    pub async fn enter(
        mut stream: Box<dyn Stream>,
        host: &Host,
        Passage { tls, login }: &Passage,
        address: &Address,
        client_id: &str,
    ) -> Result<Self, CallError> {
        if let Some(tls) = tls {
            let secured = tls.connect(stream, &address.host).await;
            stream = secured.map_err(|error| match error.kind() {
                std::io::ErrorKind::InvalidData => {
                    CallError::Security(format!("TLS failed: {error}"))
                }
                _ => error.into(),
            })?;
        }
        let mut connection = Connection { client_id: client_id.into(), ..Connection::over(stream) };
        connection.inbox.set_limit("the most for a greeting", MAX_GREETING_BYTES);
        let apis = match connection.call(&ApiVersionsRequest::default()).await {
            Err(_) if connection.inbox.has_alert() => {
                return Err(CallError::Security("the listener needs TLS".into()));
            }
            reply => reply?.apis,
        };
        if let Some(login) = login {
            connection.log_in(login, host).await.map_err(|error| match error {
                CallError::Security(why) => CallError::Login(why),
                other => other,
            })?;
        }
        connection.inbox.set_limit("the most for a reply", super::MAX_REPLY_BYTES);
        Ok(Self { connection, apis })
    }

    /// The newest that both sides speak.
    pub fn version_of(&self, api: Api) -> Option<i16> {
        let theirs = self.apis.iter().find(|it| it.key == api.key)?;
        Some(api.newest.min(theirs.newest)).filter(|&it| it >= api.oldest.max(theirs.oldest))
    }

    pub async fn call<R: Request>(
        &mut self,
        request: &R,
        version: i16,
    ) -> Result<R::Reply, CallError> {
        self.connection.version = version;
        let reply = self.connection.call(request).await;
        self.connection.shrink();
        reply
    }

    /// Whether its login is about to expire.
    pub fn is_stale(&self) -> bool {
        self.connection.is_stale()
    }
}
