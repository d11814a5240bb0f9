//! The network: a TCP proxy before every port, which can silence or reset any route.
//!
//! A silenced route holds its bytes, and the news of a closed or refused connection, until it is
//! open again. That is what TCP makes of lost packets.

use std::collections::BTreeSet;
use std::future::pending;
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use bytes::Bytes;
use protocol::node::Hello;
use protocol::{Request, RequestHeader};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::{broadcast, watch};

use crate::fingerprint;

const BUFFER_BYTES: usize = 16 << 10;
const MAX_PENDING_RESETS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Dialler {
    Client,
    Node(i32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Port {
    Broker,
    Controller,
}

/// All connections from one dialler to one port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Route {
    pub from: Dialler,
    pub to: i32,
    pub port: Port,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Flow {
    Requests,
    Replies,
}

pub type Lane = (Route, Flow);

pub struct Proxy {
    /// One for each port. On a busy machine, a single thread would hold up Raft behind the clients.
    runtimes: Vec<Runtime>,
    shared: Arc<Shared>,
}

struct Shared {
    silenced: watch::Sender<BTreeSet<Lane>>,
    resets: broadcast::Sender<Vec<Route>>,
    times_held: AtomicUsize,
    connections_reset: AtomicUsize,
}

impl Proxy {
    pub fn new() -> Self {
        let shared = Shared {
            silenced: watch::Sender::default(),
            resets: broadcast::Sender::new(MAX_PENDING_RESETS),
            times_held: AtomicUsize::new(0),
            connections_reset: AtomicUsize::new(0),
        };
        Self { runtimes: Vec::new(), shared: Arc::new(shared) }
    }

    /// Carries connections from `front` to the port of node `to`, which is at `back`.
    pub fn forward(&mut self, front: SocketAddr, back: SocketAddr, to: i32, port: Port) {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build().unwrap();
        let listener = runtime.block_on(TcpListener::bind(front)).unwrap();
        let shared = self.shared.clone();
        runtime.spawn(async move {
            loop {
                let (near, _) = listener.accept().await.expect("the proxy cannot accept");
                tokio::spawn(shared.clone().serve(near, back, to, port));
            }
        });
        self.runtimes.push(runtime);
    }

    /// Opens all other lanes.
    pub fn silence(&self, lanes: impl IntoIterator<Item = Lane>) {
        self.shared.silenced.send_replace(lanes.into_iter().collect());
    }

    /// Breaks the connections that are open on these routes.
    pub fn reset(&self, routes: Vec<Route>) {
        // It fails only if there is no connection.
        let _ = self.shared.resets.send(routes);
    }

    /// How often a silenced lane kept something back.
    pub fn times_held(&self) -> usize {
        self.shared.times_held.load(SeqCst)
    }

    pub fn connections_reset(&self) -> usize {
        self.shared.connections_reset.load(SeqCst)
    }
}

impl Shared {
    async fn serve(
        self: Arc<Self>,
        mut near: TcpStream,
        back: SocketAddr,
        to: i32,
        port: Port,
    ) -> io::Result<()> {
        let mut resets = self.resets.subscribe();
        let mut head = [0; 5];
        near.read_exact(&mut head).await?;
        let rest_bytes = match head {
            [fingerprint::HANDSHAKE, _, _, high, low] => u16::from_be_bytes([high, low]).into(),
            [size @ .., _] => u32::from_be_bytes(size) as usize - 1,
        };
        let mut first = [&head[..], &vec![0; rest_bytes]].concat();
        near.read_exact(&mut first[head.len()..]).await?;
        let from = match head[0] {
            fingerprint::HANDSHAKE => fingerprint::dialler(&first),
            _ => dialler(&first[4..]),
        };
        let route = Route { from, to, port };

        self.await_open((route, Flow::Requests)).await;
        let Ok(mut far) = TcpStream::connect(back).await else {
            self.await_open((route, Flow::Replies)).await;
            return near.set_zero_linger();
        };
        near.set_nodelay(true)?;
        far.set_nodelay(true)?;
        // If this fails, so does the read of the reply.
        let _ = far.write_all(&first).await;
        let ((from_near, to_near), (from_far, to_far)) = (near.split(), far.split());
        tokio::select! {
            biased;
            () = async { while !resets.recv().await.is_ok_and(|all| all.contains(&route)) {} } => {}
            () = self.carry(from_near, to_far, (route, Flow::Requests)) => return Ok(()),
            () = self.carry(from_far, to_near, (route, Flow::Replies)) => return Ok(()),
        }
        self.connections_reset.fetch_add(1, SeqCst);
        near.set_zero_linger().and(far.set_zero_linger())
    }

    /// Returns when the other side may learn that `from` has closed.
    async fn carry(&self, mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, lane: Lane) {
        let mut buffer = vec![0; BUFFER_BYTES];
        loop {
            let read = from.read(&mut buffer).await;
            self.await_open(lane).await;
            let Ok(count @ 1..) = read else { return };
            if to.write_all(&buffer[..count]).await.is_err() {
                // That news travels by the opposite lane, which may be silenced.
                return pending().await;
            }
        }
    }

    async fn await_open(&self, lane: Lane) {
        if self.silenced.borrow().contains(&lane) {
            self.times_held.fetch_add(1, SeqCst);
            self.silenced.subscribe().wait_for(|lanes| !lanes.contains(&lane)).await.unwrap();
        }
    }
}

fn dialler(first_frame: &[u8]) -> Dialler {
    let (header, rest) = RequestHeader::parse(Bytes::copy_from_slice(first_frame)).unwrap();
    if header.key != Hello::API.key {
        return Dialler::Client;
    }
    Dialler::Node(header.body::<Hello>(rest).unwrap().node_id.0)
}

#[test]
fn a_partition_is_silence_for_one_dialler_and_a_dead_node_is_a_refusal() {
    use io::ErrorKind::{ConnectionReset, WouldBlock};

    use crate::support::{Cluster, Connection, Role};

    let mut cluster = Cluster::start(&[Role::Combined], &[]);
    let (mut proxy, front) = (Proxy::new(), cluster.sandbox.address());
    proxy.forward(front, cluster.brokers[&1], 1, Port::Broker);
    let hello = |id| Hello { node_id: protocol::BrokerId(id), ..Default::default() };
    let greet = |connection: io::Result<Connection>, id| {
        connection.unwrap().call(&hello(id), 0).map(|it| it.node_id.0).map_err(|it| it.kind())
    };
    let route = Route { from: Dialler::Node(7), to: 1, port: Port::Broker };

    proxy.silence([(route, Flow::Replies)]);
    let mut held = Connection::open(front).unwrap();
    held.send(&hello(7), 0).unwrap();
    assert_eq!(greet(Connection::open_impatient(front), 7), Err(WouldBlock));
    assert_eq!(greet(Connection::open(front), 8), Ok(1));
    proxy.silence([]);
    assert_eq!(held.receive::<Hello>(0).unwrap().node_id.0, 1);
    proxy.reset(vec![route]);
    assert_eq!(held.receive::<Hello>(0).unwrap_err().kind(), ConnectionReset);

    cluster.kill(1);
    proxy.silence([(route, Flow::Replies)]);
    assert_eq!(greet(Connection::open_impatient(front), 7), Err(WouldBlock));
    assert_eq!(greet(Connection::open(front), 8), Err(ConnectionReset));
}
