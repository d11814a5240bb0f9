//! Connections to other nodes.

use std::future::poll_fn;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use host::Host;
use host::net::Stream;
use protocol::node::{Hello, WIRE_LEVEL};
use protocol::wire::DecodeError;
use protocol::{Address, BrokerId, Request, decode_reply, encode_request};

use crate::Identity;
use crate::frames::{Inbox, Outbox};

const MAX_REPLY_BYTES: usize = i32::MAX as usize;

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
            Self::TimedOut | Self::Malformed(_) => false,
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
    /// Who answered.
    pub peer: Hello,
}

impl Connection {
    /// Fails unless node `id` of this cluster answers, or any of its nodes if `id` is `NONE`. The
    /// caller sets the time limit.
    pub async fn open(
        host: &Host,
        identity: &Identity,
        id: BrokerId,
        address: &Address,
    ) -> Result<Self, CallError> {
        let mut connection = Self {
            stream: host.network.connect(&address.host, address.port).await?,
            inbox: Inbox::new(MAX_REPLY_BYTES),
            outbox: Outbox::default(),
            sent: 0,
            received: 0,
            version: 0,
            peer: Hello::default(),
        };
        let peer = connection.call(&identity.hello()).await?;
        if identity.is_foreign(peer.cluster_id.as_deref()) {
            return Err(CallError::OtherCluster(peer.cluster_id.unwrap_or_default()));
        }
        if id.is_some() && peer.node_id != id {
            return Err(CallError::OtherNode(peer.node_id));
        }
        Ok(Self { version: peer.wire_level.min(WIRE_LEVEL), peer, ..connection })
    }

    /// Queues a request. It leaves while [`Self::receive`] is awaited.
    pub fn send<R: Request>(&mut self, request: &R) {
        self.sent = self.sent.wrapping_add(1);
        self.outbox.push(encode_request(request, self.version, self.sent));
    }

    /// The reply to the oldest request that has none. Dropping the future loses nothing.
    pub async fn receive<R: Request>(&mut self) -> Result<R::Reply, CallError> {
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
    connection: Option<Connection>,
}

impl Peer {
    pub fn new(host: Host, identity: Arc<Identity>, id: BrokerId, address: Address) -> Self {
        Self { host, identity, id, address, connection: None }
    }

    /// Sends the request once. A failure, or dropping the future, closes the connection.
    pub async fn call<R: Request>(
        &mut self,
        request: &R,
        patience: Duration,
    ) -> Result<R::Reply, CallError> {
        let attempt = async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => {
                    Connection::open(&self.host, &self.identity, self.id, &self.address).await?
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
