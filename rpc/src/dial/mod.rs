//! Connections to other nodes, and those of a client.

mod client;
mod enter;

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use host::Host;
use host::net::Stream;
use protocol::node::{AdvertisedListener, Hello, WIRE_LEVEL};
use protocol::wire::DecodeError;
use protocol::{Address, BrokerId, Request, decode_reply, encode_request_from};
use tokio::io::AsyncReadExt;
use tokio::time::{Instant, sleep, timeout};

pub use client::ClientConnection;

use crate::frames::{Inbox, Outbox};
use crate::{Identity, Passage};

const MAX_REPLY_BYTES: usize = i32::MAX as usize;
/// For a process to close all its sockets. Twice this must fit a probe's patience.
const DYING_TIME: Duration = Duration::from_millis(200);

#[derive(Debug, thiserror::Error)]
pub enum CallError {
    #[error(transparent)]
    Io(#[from] io::Error),
    #[error("no reply in time")]
    TimedOut,
    #[error("in the reply, {0}")]
    Malformed(#[from] DecodeError),
    #[error("the node there belongs to cluster {0}")]
    OtherCluster(String),
    #[error("the node there has id {0}")]
    OtherNode(BrokerId),
    #[error("{0}")]
    Security(String),
    /// Only for a client.
    #[error("{0}")]
    Login(String),
}

impl CallError {
    /// Whether the other machine answered for a process that is not there. Silence proves nothing.
    pub fn is_refusal(&self) -> bool {
        use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, UnexpectedEof};
        match self {
            Self::Io(error) => {
                matches!(
                    error.kind(),
                    BrokenPipe | ConnectionRefused | ConnectionReset | UnexpectedEof
                )
            }
            Self::OtherCluster(_) | Self::OtherNode(_) => true,
            Self::TimedOut | Self::Malformed(_) | Self::Security(_) | Self::Login(_) => false,
        }
    }
}

/// A connection on which both nodes have said [`Hello`]. After an error it is of no more use.
pub struct Connection {
    stream: Box<dyn Stream>,
    inbox: Inbox,
    outbox: Outbox,
    sent: i32,
    received: i32,
    version: i16,
    client_id: String,
    /// Shortly before its login expires. Dialling again is the renewal.
    stale_at: Option<Instant>,
    /// Who answered.
    pub peer: Hello,
}

impl Connection {
    /// Fails unless controller `id` of this cluster answers, or any of its nodes if `id` is `NONE`.
    /// The caller sets the time limit.
    pub async fn open(
        host: &Host,
        identity: &Identity,
        id: BrokerId,
        address: &Address,
    ) -> Result<Self, CallError> {
        Self::open_at(host, identity, id, &identity.passages.of_quorum, address).await
    }

    /// The same for any listener.
    pub async fn open_at(
        host: &Host,
        identity: &Identity,
        id: BrokerId,
        listener: &str,
        address: &Address,
    ) -> Result<Self, CallError> {
        // Even without the means to pass, a refusal here tells that the node is dead.
        let connect = || host.network.connect(&address.host, address.port);
        let mut stream = connect().await?;
        let (connection, peer) = match identity.passages.by_listener.get(listener) {
            Some(Ok(Passage { tls: None, login: None })) | None => {
                Self::over(stream).greet(identity).await?
            }
            Some(Ok(passage)) => {
                Box::pin(Self::pass(stream, host, identity, passage, address)).await?
            }
            Some(Err(why)) => {
                // A dying process still takes connections, but ends them together with its listener.
                if timeout(DYING_TIME, stream.read_u8()).await.is_ok() {
                    sleep(DYING_TIME).await;
                    connect().await?;
                }
                return Err(CallError::Security(why.clone()));
            }
        };
        if identity.is_foreign(peer.cluster_id.as_deref()) {
            return Err(CallError::OtherCluster(peer.cluster_id.unwrap_or_default()));
        }
        if id.is_some() && peer.node_id != id {
            return Err(CallError::OtherNode(peer.node_id));
        }
        Ok(Self { version: peer.wire_level.min(WIRE_LEVEL), peer, ..connection })
    }

    fn over(stream: Box<dyn Stream>) -> Self {
        Self {
            stream,
            inbox: Inbox::new(MAX_REPLY_BYTES),
            outbox: Outbox::default(),
            sent: 0,
            received: 0,
            version: 0,
            client_id: String::new(),
            stale_at: None,
            peer: Hello::default(),
        }
    }

    /// Whether it takes no more calls, as its login is about to expire.
    pub fn is_stale(&self) -> bool {
        self.stale_at.is_some_and(|at| Instant::now() >= at)
    }

    /// Queues a request. It leaves while [`Self::receive`] is awaited.
    pub fn send<R: Request>(&mut self, request: &R) {
        self.sent = self.sent.wrapping_add(1);
        self.outbox.push(encode_request_from(&self.client_id, request, self.version, self.sent));
    }

    /// The reply to the oldest request that has none. Dropping the future loses nothing.
    pub async fn receive<R: Request>(&mut self) -> Result<R::Reply, CallError> {
        if !self.outbox.is_empty() && self.is_stale() {
            return Err(CallError::Security("its login is due for renewal".into()));
        }
        loop {
            let open = poll_fn(|context| {
                let _ = self.outbox.poll_flush(context, &mut *self.stream, usize::MAX)?;
                if self.inbox.has_frame()? {
                    return Ok(true).into();
                }
                self.inbox.poll_fill(context, &mut *self.stream)
            });
            if !open.await? {
                return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
            }
            if let Some(frame) = self.inbox.take_frame()? {
                let (correlation_id, reply) = decode_reply::<R>(frame, self.version)?;
                self.received = self.received.wrapping_add(1);
                if correlation_id != self.received {
                    return Err(io::Error::other("a reply came out of turn").into());
                }
                return Ok(reply);
            }
        }
    }

    pub async fn call<R: Request>(&mut self, request: &R) -> Result<R::Reply, CallError> {
        self.send(request);
        self.receive::<R>().await
    }

    /// How many requests await their replies.
    pub fn in_flight(&self) -> i32 {
        self.sent.wrapping_sub(self.received)
    }

    /// Gives back the memory that large replies took. For when the peer has gone quiet.
    pub fn shrink(&mut self) {
        self.inbox.shrink_if_empty();
    }
}

/// Another node, dialled when needed, for one call at a time.
pub struct Peer {
    host: Host,
    identity: Arc<Identity>,
    pub id: BrokerId,
    pub address: Address,
    listener: String,
    connection: Option<Connection>,
}

impl Peer {
    /// For a controller.
    pub fn new(host: Host, identity: Arc<Identity>, id: BrokerId, address: Address) -> Self {
        let name = identity.passages.of_quorum.clone();
        Self::at(host, identity, id, AdvertisedListener { name, address })
    }

    pub fn at(
        host: Host,
        identity: Arc<Identity>,
        id: BrokerId,
        AdvertisedListener { name, address }: AdvertisedListener,
    ) -> Self {
        Self { host, identity, id, address, listener: name, connection: None }
    }

    /// Sends the request once. A failure, or dropping the future, closes the connection.
    pub async fn call<R: Request>(
        &mut self,
        request: &R,
        patience: Duration,
    ) -> Result<R::Reply, CallError> {
        let attempt = async {
            let mut connection = match self.connection.take().filter(|it| !it.is_stale()) {
                Some(connection) => connection,
                None => {
                    let Self { host, identity, id, listener, address, .. } = &*self;
                    Connection::open_at(host, identity, *id, listener, address).await?
                }
            };
            let reply = connection.call(request).await?;
            connection.shrink();
            self.connection = Some(connection);
            Ok(reply)
        };
        tokio::time::timeout(patience, attempt).await.unwrap_or(Err(CallError::TimedOut))
    }
}
