//! Serves clients' requests and fetches from leaders, by joining storage, replication and metadata.
//!
//! A request is handled on its connection's task: there is no queue and no hand-off. It finds its
//! partitions in an immutable [`view::View`], and takes only their locks. Syncs, cold reads, cuts and
//! deletions run off the workers, and never under a partition's lock.

mod alarm;
mod api;
mod checkpoints;
mod cleaner;
mod closing;
mod config;
mod coordination;
mod deletion;
mod disk_watch;
mod fetcher;
mod fetchers;
mod housekeeping;
mod insight;
mod lanes;
mod life;
mod log_dirs;
mod pacing;
mod partition;
mod reconcile;
mod recovery;
mod repair;
mod replays;
mod throttle;
mod view;
mod watcher;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arc_swap::ArcSwap;
use controller_client::{Forwarder, Link, ProducerIds, Status};
use host::{Host, Watch};
use metadata::BrokerState;
use metadata::security::Meters;
use metadata::settings::NodeConfig;
use protocol::{BrokerEpoch, BrokerId};
use rpc::{Identity, Peer};
use storage::{DataDir, Storage};

pub use api::BrokerSession;
use api::FetchSessions;
use coordination::{Assignors, Coordinator, Peers};
pub use insight::{Census, DirCensus, Lags, Stage};
use log_dirs::LogDirs;
use partition::Commons;
use replays::Replays;
use view::View;

/// Each may hold a whole decompressed batch.
const MAX_SLOW_CHECKS: usize = 2;

pub struct Broker {
    host: Host,
    identity: Arc<Identity>,
    config: Arc<NodeConfig>,
    storage: Arc<Storage>,
    commons: Arc<Commons>,
    view: ArcSwap<View>,
    link: Arc<Link>,
    status: Arc<Watch<Status>>,
    forwarder: Forwarder,
    producer_ids: ProducerIds,
    fetch_sessions: FetchSessions,
    replays: Replays,
    meters: Meters,
    /// The threads that serve requests.
    workers: usize,
    groups: Coordinator<coordinator::Groups>,
    assignors: Arc<Assignors>,
    transactions: Coordinator<coordinator::Transactions>,
    /// Apart, since a leader's question may wait for markers.
    enlisting_peers: Peers,
    marker_peers: Peers,
    /// Turns at checking the batches that are too large to check on a worker.
    slow_checks: Arc<tokio::sync::Semaphore>,
    /// Set when this process is first unfenced. Only then does it answer clients.
    is_ready: Watch<bool>,
    is_draining: AtomicBool,
    recovery: Arc<recovery::Progress>,
    /// What each directory's checkpoints last said. Held while they are written, so that newer ones
    /// are not overwritten by older.
    checkpoints: Arc<tokio::sync::Mutex<Vec<checkpoints::Checkpoints>>>,
}

impl Broker {
    /// It answers other nodes' Hello from now on, and the rest once [`Self::run`] has got it ready.
    /// Those of `log.dirs` that are not among `dirs` are offline.
    pub fn new(
        host: Host,
        identity: Arc<Identity>,
        config: Arc<NodeConfig>,
        dirs: Vec<Arc<DataDir>>,
        limits: storage::Limits,
    ) -> Arc<Self> {
        let link = Link::start(host.clone(), identity.clone(), &config);
        let status = Arc::<Watch<Status>>::default();
        let storage = Storage::new(host.clone(), limits);
        dirs.iter().for_each(|dir| storage.use_ballast_of(dir));
        let dirs = LogDirs::new(host.clone(), &config, &dirs);
        let workers = tokio::runtime::Handle::current().metrics().num_workers();
        let replay_rate = config.replay_rate.map(|rate| rate.saturating_mul(workers as u64));
        let coordinating = Arc::new(metadata::Image::default().layers(&config).groups_config());
        coordinating.warnings.iter().for_each(|warning| tracing::warn!("{warning}"));
        Arc::new(Self {
            storage,
            replays: Replays::new(replay_rate),
            meters: Meters::new(config.security.quota_windows),
            workers,
            commons: Arc::new(Commons::new(host.clone(), &config, status.clone(), dirs)),
            view: ArcSwap::default(),
            status,
            forwarder: Forwarder::new(link.clone()),
            producer_ids: ProducerIds::new(link.clone()),
            fetch_sessions: FetchSessions::new(config.fetch_session_slots),
            groups: Coordinator::new(coordinating.clone()),
            assignors: Arc::new(Assignors::new()),
            transactions: Coordinator::new(coordinating),
            enlisting_peers: Peers::default(),
            marker_peers: Peers::default(),
            slow_checks: Arc::new(tokio::sync::Semaphore::new(MAX_SLOW_CHECKS)),
            is_ready: Watch::default(),
            is_draining: AtomicBool::new(false),
            recovery: Arc::default(),
            checkpoints: Arc::new(vec![Default::default(); config.log_dirs.len()].into()),
            host,
            identity,
            config,
            link,
        })
    }

    /// For a new connection to the listener of this name.
    pub fn session(self: &Arc<Self>, listener: Arc<str>) -> BrokerSession {
        BrokerSession::new(self.clone(), listener)
    }

    /// The quorum's cluster id, once this broker has registered.
    pub async fn cluster_id(&self) -> String {
        self.status.wait_for(|status| status.registration.clone()).await.1
    }

    pub fn image(&self) -> metadata::Image {
        self.view.load().image.clone()
    }

    pub async fn ready(&self) {
        self.is_ready.wait_until(|&is_ready| is_ready).await;
    }

    fn epoch(&self) -> Option<BrokerEpoch> {
        self.status.read(|status| status.registration.as_ref().map(|&(epoch, _)| epoch))
    }

    /// `None` for a broker that is fenced, and so not worth waiting for.
    fn peer(&self, id: BrokerId) -> Option<Peer> {
        let view = self.view.load();
        let other = view.image.brokers.get(&id).filter(|it| it.state != BrokerState::Fenced)?;
        let listener = self.identity.listener_among(&other.listeners)?.clone();
        Some(Peer::at(self.host.clone(), self.identity.clone(), id, listener))
    }

    fn is_draining(&self) -> bool {
        self.is_draining.load(Ordering::Relaxed)
    }
}
