//! Voters on loopback ports, each on a runtime of its own, so that one can end as a process does.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use bytes::{Buf, BufMut, Bytes};
use host::{BoxFuture, Host, Jobs};
use parking_lot::Mutex;
use protocol::node::{
    AppendEntries, HandOver, InstallSnapshot, Observe, PreVote, RequestVote, SurveyVoter,
    VoterStatus,
};
use protocol::{Address, BrokerId, Request, Uuid};
use rpc::{CallError, Identity, Limits, Outcome, Peer, Responder, Route, Serve, Session, route};
use tempfile::TempDir;
use tidemark_controller::quorum::{Machine, NotLeader, Quorum, QuorumConfig, VoterSession};
use tokio::net::TcpSocket;
use tokio::runtime::{Builder, Runtime};

pub const DEADLINE: Duration = Duration::from_secs(60);

/// Remembers every entry.
#[derive(Default)]
pub struct Ledger {
    pub entries: Mutex<Vec<Bytes>>,
    pub restores: AtomicUsize,
}

impl Machine for Ledger {
    fn apply(&self, entry: Bytes) -> io::Result<()> {
        self.entries.lock().push(entry);
        Ok(())
    }

    fn offset(&self) -> u64 {
        self.entries.lock().len() as u64
    }

    fn snapshot(&self) -> Box<dyn FnOnce() -> Bytes + Send> {
        let entries = self.entries.lock().clone();
        Box::new(move || {
            let mut encoded = Vec::new();
            for entry in entries {
                encoded.put_u32(entry.len() as u32);
                encoded.put_slice(&entry);
            }
            encoded.into()
        })
    }

    fn restore(&self, mut snapshot: Bytes) -> io::Result<()> {
        let mut entries = Vec::new();
        while snapshot.has_remaining() {
            let size = snapshot.get_u32() as usize;
            entries.push(snapshot.split_to(size));
        }
        *self.entries.lock() = entries;
        self.restores.fetch_add(1, Ordering::SeqCst);
        Ok(())
    }
}

struct Listening(VoterSession);

impl<R: Request> Serve<R> for Listening
where
    VoterSession: Serve<R>,
{
    fn serve(&mut self, request: R, responder: Responder<R>) -> Outcome {
        self.0.serve(request, responder)
    }
}

impl Session for Listening {
    const ROUTES: &'static [Route<Self>] = &[
        route::<Self, SurveyVoter>(),
        route::<Self, PreVote>(),
        route::<Self, RequestVote>(),
        route::<Self, AppendEntries>(),
        route::<Self, InstallSnapshot>(),
        route::<Self, HandOver>(),
        route::<Self, Observe>(),
    ];
}

/// Delays each blocking job, as a busy disk would.
struct SlowJobs {
    jobs: Arc<dyn Jobs>,
    delay: Arc<Mutex<Duration>>,
}

impl Jobs for SlowJobs {
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        let delay = *self.delay.lock();
        self.jobs.spawn_blocking(Box::new(move || {
            std::thread::sleep(delay);
            job();
        }));
    }

    fn spawn_control(&self, task: BoxFuture<'static, ()>) {
        self.jobs.spawn_control(task);
    }
}

pub struct Node {
    runtime: Runtime,
    pub host: Host,
    pub quorum: Quorum,
    pub ledger: Arc<Ledger>,
}

impl Node {
    pub fn run<T>(&self, work: impl Future<Output = T>) -> T {
        self.runtime.block_on(async { tokio::time::timeout(DEADLINE, work).await }).unwrap()
    }

    pub fn propose(&self, entry: impl Into<Bytes>) -> Result<(), NotLeader> {
        self.run(self.quorum.propose(entry.into()))
    }

    /// Stops all of the node's tasks, and leaves its sockets open, until the result is dropped.
    pub fn freeze(&self) -> impl Sized + use<> {
        let (thaw, thawed) = std::sync::mpsc::channel::<()>();
        let (report, frozen) = std::sync::mpsc::channel();
        self.runtime.spawn(async move { (report.send(()), thawed.recv()) });
        frozen.recv().unwrap();
        thaw
    }
}

pub struct Cluster {
    nodes: Vec<Option<Node>>,
    pub config: QuorumConfig,
    pub cluster_ids: Vec<Option<&'static str>>,
    /// What has been acknowledged, in order.
    pub written: Vec<Bytes>,
    pub disk_delay: Arc<Mutex<Duration>>,
    /// Bound and not listening: a dial is refused, and no other test can be given the port.
    _ports: Vec<TcpSocket>,
    dir: TempDir,
}

impl Cluster {
    /// Its time-outs outlast [`DEADLINE`], so whatever happens in a test happens without them.
    pub fn patient(size: usize) -> Self {
        let reserve = |_| {
            let socket = TcpSocket::new_v4().unwrap();
            socket.set_reuseaddr(true).unwrap();
            socket.bind(SocketAddr::from((Ipv4Addr::LOCALHOST, 0))).unwrap();
            socket
        };
        let ports: Vec<TcpSocket> = (0..size).map(reserve).collect();
        let address = |socket: &TcpSocket| Address {
            host: Ipv4Addr::LOCALHOST.to_string(),
            port: socket.local_addr().unwrap().port(),
        };
        let config = QuorumConfig {
            dir: PathBuf::new(),
            voters: (0..).map(BrokerId).zip(ports.iter().map(address)).collect(),
            bootstrap_servers: Vec::new(),
            address: Address::default(),
            directory_id: Uuid(1),
            fetch_timeout: DEADLINE * 4,
            election_timeout: DEADLINE * 4,
            request_timeout: DEADLINE * 4,
            snapshot_after_bytes: 1 << 30,
        };
        Self {
            nodes: (0..size).map(|_| None).collect(),
            config,
            cluster_ids: vec![None; size],
            written: Vec::new(),
            disk_delay: Arc::default(),
            _ports: ports,
            dir: tempfile::tempdir().unwrap(),
        }
    }

    /// With the usual time-outs.
    pub fn brisk(size: usize) -> Self {
        let mut cluster = Self::patient(size);
        cluster.config.fetch_timeout = Duration::from_millis(300);
        cluster.config.election_timeout = Duration::from_millis(300);
        cluster.config.request_timeout = Duration::from_secs(2);
        cluster
    }

    pub fn dir_of(&self, id: usize) -> PathBuf {
        self.dir.path().join(id.to_string())
    }

    pub fn try_start(&mut self, id: usize) -> io::Result<()> {
        let runtime = Builder::new_multi_thread().worker_threads(1).enable_all().build()?;
        let mut host = runtime.block_on(async { host::os::host(Default::default()) })?;
        host.jobs = Arc::new(SlowJobs { jobs: host.jobs, delay: self.disk_delay.clone() });
        let incarnation = Uuid::from_random(host.random.bytes());
        let cluster_id = self.cluster_ids[id].map(str::to_owned);
        let identity = Arc::new(Identity::new(BrokerId(id as i32), incarnation, cluster_id));
        let config = QuorumConfig {
            dir: self.dir_of(id),
            address: self.config.voters[id].1.clone(),
            ..self.config.clone()
        };
        let (own_host, ledger) = (host.clone(), Arc::new(Ledger::default()));
        let machine = ledger.clone();
        let started = runtime.spawn(async move {
            let address = &config.voters[id].1;
            let listener = own_host.network.listen(&address.host, address.port).await?;
            let quorum = Quorum::start(own_host, identity.clone(), config, machine).await?;
            let (served, limits) = (
                quorum.clone(),
                Limits { max_request_bytes: 1 << 26, max_idle: None, max_connections: 1000 },
            );
            tokio::spawn(rpc::serve(listener, identity, limits, move |_| {
                Listening(served.session())
            }));
            io::Result::Ok(quorum)
        });
        let quorum = runtime.block_on(started)??;
        self.nodes[id] = Some(Node { runtime, host, quorum, ledger });
        Ok(())
    }

    pub fn start(&mut self, id: usize) {
        self.try_start(id).unwrap();
    }

    pub fn start_all(&mut self) {
        (0..self.nodes.len()).for_each(|id| self.start(id));
    }

    pub fn kill(&mut self, id: usize) {
        assert_eq!(self.nodes[id].take().unwrap().host.halted.get(), None);
    }

    pub fn wipe(&mut self, id: usize) {
        self.kill(id);
        std::fs::remove_dir_all(self.dir_of(id)).unwrap();
    }

    pub fn node(&self, id: usize) -> &Node {
        self.nodes[id].as_ref().unwrap()
    }

    fn live(&self) -> impl Iterator<Item = (usize, &Node)> {
        self.nodes.iter().enumerate().filter_map(|(id, node)| Some((id, node.as_ref()?)))
    }

    /// Waits for an active leader in a later term than `term`.
    pub fn leader_after(&self, term: u64) -> (usize, u64) {
        eventually("an active leader", || {
            let views = self.live().map(|(id, node)| (id, node.quorum.leadership().get()));
            let active = views.filter(|(_, view)| view.is_active && view.term > term);
            active.map(|(id, view)| (id, view.term)).max_by_key(|(_, term)| *term)
        })
    }

    pub fn leader(&self) -> usize {
        self.leader_after(0).0
    }

    /// Commits a new entry of `size` bytes. It may be applied twice if leaders change meanwhile.
    pub fn write(&mut self, size: usize) {
        let entry = Bytes::from(vec![self.written.len() as u8; size]);
        eventually("a commit", || self.node(self.leader()).propose(entry.clone()).ok());
        self.written.push(entry);
    }

    /// Waits until every live node has applied just what was acknowledged, and may vote.
    pub fn converge(&self) {
        for (id, node) in self.live() {
            eventually(&format!("all entries on node {id}"), || {
                assert_eq!(node.host.halted.get(), None);
                let mut entries = node.ledger.entries.lock().clone();
                entries.dedup();
                (entries == self.written && self.status(id).may_stand).then_some(())
            });
        }
    }

    pub fn call<R: Request>(&self, id: usize, request: &R) -> Result<R::Reply, CallError> {
        let (node, (voter, address)) = (self.node(id), self.config.voters[id].clone());
        let identity = Arc::new(Identity::new(BrokerId(99), Uuid(99), None));
        node.run(Peer::new(node.host.clone(), identity, voter, address).call(request, DEADLINE))
    }

    pub fn status(&self, id: usize) -> VoterStatus {
        self.call(id, &SurveyVoter { from: BrokerId(99) }).unwrap()
    }
}

pub fn eventually<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + DEADLINE;
    loop {
        if let Some(found) = look() {
            return found;
        }
        assert!(Instant::now() < deadline, "waited in vain for {what}");
        std::thread::sleep(Duration::from_millis(1));
    }
}
