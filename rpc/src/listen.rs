//! Accepting connections.

use std::collections::BTreeMap;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use host::Host;
use host::net::Listener;
use tokio::task::JoinSet;
use tracing::{debug, info, warn};

use crate::aside::Aside;
use crate::backlog::Backlog;
use crate::complaints::Complaints;
use crate::connection::Served;
use crate::intake::Intake;
use crate::seats::{Door, Seats};
use crate::traffic::Traffic;
use crate::{ApiTraffic, Caps, Gate, Identity, Route, Session};

/// Running out of descriptors makes every accept fail at once.
const ACCEPT_BACKOFF: Duration = Duration::from_millis(100);

/// For one listener.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// `socket.request.max.bytes`
    pub max_request_bytes: usize,
    /// `connections.max.idle.ms`
    pub max_idle: Option<Duration>,
    /// Further ones wait in the listener's backlog, so that they cannot take the logs' descriptors.
    /// Clients are turned away a little earlier, which leaves room for other nodes.
    pub max_connections: usize,
}

/// The memory that all clients of a server may hold, beyond a little for each.
#[derive(Clone, Copy, Debug)]
pub struct Budgets {
    /// For requests that are being read: `queued.max.request.bytes`.
    pub intake_bytes: usize,
    /// For requests that await their answers, and replies that await their readers.
    pub backlog_bytes: usize,
}

impl Default for Budgets {
    fn default() -> Self {
        Self { intake_bytes: 512 << 20, backlog_bytes: 512 << 20 }
    }
}

/// What the listeners of one broker, or of one controller, share.
pub struct Server {
    pub(crate) identity: Arc<Identity>,
    pub(crate) intake: Arc<Intake>,
    pub(crate) backlog: Arc<Backlog>,
    pub(crate) aside: Option<Aside>,
    /// Unset where nobody would read it.
    pub(crate) traffic: OnceLock<Traffic>,
    seats: Arc<Seats>,
    complaints: Complaints,
}

/// [`Server::serve`] for a listener on its own, which handles even large requests in place.
pub async fn serve<S: Session>(
    listener: Box<dyn Listener>,
    identity: Arc<Identity>,
    limits: Limits,
    new_session: impl FnMut(SocketAddr) -> S,
) {
    let server = Server::with(None, identity, Budgets::default());
    server.serve(listener, String::new(), limits, new_session).await;
}

impl Server {
    pub fn new(host: Host, identity: Arc<Identity>, budgets: Budgets) -> Arc<Self> {
        Self::with(Some(Aside::new(host)), identity, budgets)
    }

    fn with(aside: Option<Aside>, identity: Arc<Identity>, budgets: Budgets) -> Arc<Self> {
        Arc::new(Self {
            identity,
            intake: Arc::new(Intake::new(budgets.intake_bytes)),
            backlog: Arc::new(Backlog::new(budgets.backlog_bytes)),
            aside,
            traffic: OnceLock::new(),
            seats: Arc::default(),
            complaints: Complaints::default(),
        })
    }

    /// From now on. All its listeners must serve `S`.
    pub fn count_traffic<S: Session>(&self) {
        self.traffic.get_or_init(|| Traffic::new(S::ROUTES.iter().map(Route::api)));
    }

    /// By the API's name.
    pub fn traffic(&self) -> BTreeMap<&'static str, ApiTraffic> {
        self.traffic.get().map(Traffic::read).unwrap_or_default()
    }

    /// For connections from now on.
    pub fn set_caps(&self, caps: Caps) {
        self.seats.set_caps(caps);
    }

    /// How many connections an address may open in a second. `None` stands for all others.
    pub fn set_address_rates(&self, rates: BTreeMap<Option<IpAddr>, u32>) {
        self.seats.addresses.set_rates(rates);
    }

    /// [`Self::serve_behind`] for a listener that is open to all.
    pub async fn serve<S: Session>(
        self: Arc<Self>,
        listener: Box<dyn Listener>,
        name: String,
        limits: Limits,
        new_session: impl FnMut(SocketAddr) -> S,
    ) {
        self.serve_behind(None, listener, name, limits, new_session).await;
    }

    /// Serves each connection on a task of its own. Dropping the future closes them all.
    pub async fn serve_behind<S: Session>(
        self: Arc<Self>,
        gate: Option<Arc<Gate>>,
        mut listener: Box<dyn Listener>,
        name: String,
        limits: Limits,
        mut new_session: impl FnMut(SocketAddr) -> S,
    ) {
        let max_connections = limits.max_connections.max(1);
        let door = Door::new(self.seats.clone(), name, max_connections);
        let mut connections = JoinSet::new();
        let mut has_warned = false;
        loop {
            let has_room = connections.len() < max_connections;
            if !has_room && !std::mem::replace(&mut has_warned, true) {
                warn!(
                    "port {} has {} connections, and further ones must wait: raise the limit on open files",
                    listener.port(),
                    connections.len()
                );
            }
            let (stream, peer) = tokio::select! {
                biased;
                Some(_) = connections.join_next() => continue,
                accepted = listener.accept(), if has_room => match accepted {
                    Ok(accepted) => accepted,
                    Err(error) => {
                        if let Some(ending) = self.complaints.admit() {
                            warn!("cannot accept a connection: {error}{ending}");
                        }
                        tokio::time::sleep(ACCEPT_BACKOFF).await;
                        continue;
                    }
                },
            };
            let (server, pass) = (self.clone(), door.enter(peer.ip()));
            let mut served = Served::new(stream, new_session(peer), self.clone(), pass, limits);
            let gate = gate.clone();
            // The reason is in the log by the time that the peer sees the end.
            connections.spawn(async move {
                let ended = served.run(gate).await;
                server.report(peer, ended);
            });
        }
    }

    fn report(&self, peer: SocketAddr, ended: io::Result<()>) {
        match ended {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                if let Some(ending) = self.complaints.admit() {
                    info!("closed the connection from {peer}: {error}{ending}");
                }
            }
            Err(error) => debug!("the connection from {peer} ended: {error}"),
            Ok(()) => {}
        }
    }
}
