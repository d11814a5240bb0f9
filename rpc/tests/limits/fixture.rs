//! A server with two listeners, whose replies have the size that is asked for.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use host::BoxFuture;
use host::net::{Listener, Stream};
use protocol::node::Hello;
use protocol::{BrokerId, Request, Uuid, api, decode_reply, encode_request, messages};
use tidemark_rpc::{
    Budgets, Caps, Identity, Limits, Outcome, Responder, Route, Serve, Server, Session, route,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

pub const MIB: usize = 1 << 20;
pub const MAX_CONNECTIONS: usize = 2048;
pub const MAX_IDLE: Duration = Duration::from_secs(600);
const SOCKET_BYTES: usize = 16 << 10;

api!(Ask = 1000: Ask => Told, in 0..=0, flexible from 0);

messages! {
    Ask {
        reply_bytes: u32;
        wait_s: u32;
        elements: Vec<i8>;
        padding: Bytes;
    }
    Told {
        was_crowded: bool;
        /// The threads on which it was begun and finished.
        threads: Vec<String>;
        body: Bytes;
    }
}

pub fn padded(bytes: usize) -> Ask {
    Ask { padding: vec![0; bytes].into(), ..Default::default() }
}

pub fn frame<R: Request>(request: &R) -> Bytes {
    encode_request(request, 0, 0).into_bytes()
}

pub fn this_thread() -> String {
    format!("{:?}", std::thread::current().id())
}

/// Every reply's body is a view of the same bytes, and holds a count of this until it is dropped.
struct Teller(Arc<[u8]>);

impl Session for Teller {
    const ROUTES: &'static [Route<Self>] = &[route::<_, Ask>()];
}

impl Serve<Ask> for Teller {
    fn serve(&mut self, ask: Ask, responder: Responder<Ask>) -> Outcome {
        let body = Bytes::from_owner(self.0.clone()).slice(..ask.reply_bytes as usize);
        let mut told =
            Told { was_crowded: responder.is_crowded(), threads: vec![this_thread()], body };
        let wait = Duration::from_secs(ask.wait_s.into());
        if wait.is_zero() {
            return responder.now(&told);
        }
        responder.later(async move {
            sleep(wait).await;
            told.threads.push(this_thread());
            told
        })
    }
}

struct Door(mpsc::UnboundedReceiver<(DuplexStream, SocketAddr)>);

impl Listener for Door {
    fn accept(&mut self) -> BoxFuture<'_, io::Result<(Box<dyn Stream>, SocketAddr)>> {
        Box::pin(async {
            let Some((stream, from)) = self.0.recv().await else {
                return std::future::pending().await;
            };
            Ok((Box::new(stream) as Box<dyn Stream>, from))
        })
    }

    fn port(&self) -> u16 {
        0
    }
}

pub struct Fixture {
    pub server: Arc<Server>,
    doors: [mpsc::UnboundedSender<(DuplexStream, SocketAddr)>; 2],
    body: Arc<[u8]>,
}

impl Fixture {
    /// Its listeners are named A and B.
    pub fn new(budgets: Budgets, caps: Caps) -> Self {
        let identity = Arc::new(Identity::new(BrokerId(1), Uuid(1), Some("ours".into())));
        let server = Server::new(host::os::host(Default::default()).unwrap(), identity, budgets);
        server.set_caps(caps);
        let limits = Limits {
            max_request_bytes: 100 * MIB,
            max_idle: Some(MAX_IDLE),
            max_connections: MAX_CONNECTIONS,
        };
        let body = Arc::<[u8]>::from(vec![0; 16 * MIB]);
        let doors = ["A", "B"].map(|name| {
            let ((door, arrivals), body) = (mpsc::unbounded_channel(), Arc::downgrade(&body));
            let session = move |_| Teller(body.upgrade().unwrap());
            tokio::spawn(server.clone().serve(
                Box::new(Door(arrivals)),
                name.into(),
                limits,
                session,
            ));
            door
        });
        Self { server, doors, body }
    }

    pub fn connect(&self) -> Peer {
        self.connect_from(0, 1)
    }

    pub fn connect_from(&self, listener: usize, last_octet: u8) -> Peer {
        let (ours, theirs) = tokio::io::duplex(SOCKET_BYTES);
        self.doors[listener].send((theirs, ([127, 0, 0, last_octet], 0).into())).unwrap();
        Peer(ours)
    }

    /// Open connections, and the replies with a body that they hold.
    pub async fn connections_and_replies(&self) -> usize {
        sleep(Duration::from_millis(1)).await;
        Arc::strong_count(&self.body) - 1
    }
}

pub struct Peer(pub DuplexStream);

impl Peer {
    /// False if the server has not taken it all within a moment.
    pub async fn offer(&mut self, bytes: &[u8]) -> bool {
        timeout(Duration::from_millis(1), self.0.write_all(bytes)).await.is_ok_and(|it| it.is_ok())
    }

    /// `None` if the connection has closed.
    pub async fn receive<R: Request>(&mut self) -> Option<R::Reply> {
        let mut frame = vec![0; self.0.read_u32().await.ok()? as usize];
        self.0.read_exact(&mut frame).await.ok()?;
        Some(decode_reply::<R>(frame.into(), 0).unwrap().1)
    }

    pub async fn call<R: Request>(&mut self, request: &R) -> Option<R::Reply> {
        self.0.write_all(&frame(request)).await.ok()?;
        self.receive::<R>().await
    }

    pub async fn is_served(&mut self) -> bool {
        self.call(&Ask::default()).await.is_some()
    }

    pub async fn greets(&mut self, cluster_id: &str) -> bool {
        self.call(&Hello { cluster_id: Some(cluster_id.into()), ..Default::default() })
            .await
            .is_some()
    }
}
