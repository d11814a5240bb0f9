//! Finding the active controller, and calling it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use host::{Host, Watch};
use metadata::settings::{NodeConfig, Voter};
use parking_lot::Mutex;
use protocol::node::{AwaitController, AwaitControllerReply, VoterList};
use protocol::{Address, BrokerId, Request};
use rpc::{CallError, Identity, Peer};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, info, warn};

const WATCH_WAIT: Duration = Duration::from_secs(2);
const WATCH_PATIENCE: Duration = Duration::from_secs(3);
/// While heartbeats are answered, only news is wanted of a voter, and not a sign of life.
const CALM_WATCH_WAIT: Duration = Duration::from_secs(30);
const CALM_WATCH_PATIENCE: Duration = Duration::from_secs(31);
const FIRST_BACKOFF: Duration = Duration::from_millis(2);
const MAX_BACKOFF: Duration = Duration::from_millis(100);
/// How long a voter is out of reach before the log says so.
const COMPLAINT_DELAY: Duration = Duration::from_secs(3);
/// It ends, as a connection to the process before may have died without a sign.
const REELECTION_GRACE: Duration = Duration::from_secs(5);
const RETRY_BACKOFF: Duration = Duration::from_millis(25);
/// How often the configured servers are asked again while no active controller answers.
const REDISCOVERY_PERIOD: Duration = Duration::from_secs(1);

/// The voters to watch.
#[derive(Default)]
struct Roster {
    /// As in [`VoterList`].
    version: u64,
    voters: Vec<Voter>,
}

pub struct Link {
    pub(crate) host: Host,
    pub(crate) identity: Arc<Identity>,
    /// The latest controller to have been active, and its term.
    latest: Watch<Option<(u64, Voter)>>,
    active_heard_at: Mutex<Instant>,
    /// Whether the last heartbeat was accepted.
    is_in_touch: Watch<bool>,
    configured: Vec<Voter>,
    roster: Watch<Roster>,
    foreign_voters: Mutex<BTreeSet<BrokerId>>,
    foreign_servers: Mutex<BTreeSet<Address>>,
}

impl Link {
    /// Starts to look for the voters and to watch each, on the control thread.
    pub fn start(host: Host, identity: Arc<Identity>, config: &NodeConfig) -> Arc<Self> {
        let link = Arc::new(Self {
            host,
            identity,
            latest: Watch::default(),
            active_heard_at: Mutex::new(Instant::now()),
            is_in_touch: Watch::default(),
            configured: config.voters.clone(),
            roster: Watch::default(),
            foreign_voters: Mutex::default(),
            foreign_servers: Mutex::default(),
        });
        if !config.voters.is_empty() {
            link.adopt(1, config.voters.clone());
        }
        let listed = config.voters.iter().map(|voter| &voter.address);
        let servers: BTreeSet<_> = listed.chain(&config.discovery.bootstrap_servers).collect();
        for &server in &servers {
            let discovery = link.clone().discover(server.clone(), servers.len());
            link.host.jobs.spawn_control(Box::pin(discovery));
        }
        link
    }

    /// Whether the active controller accepted the last heartbeat.
    pub fn is_in_touch(&self) -> bool {
        self.is_in_touch.get()
    }

    /// A way to each voter that is known.
    pub fn voters(&self) -> Vec<Peer> {
        self.roster.read(|roster| roster.voters.iter().map(|voter| self.dial(voter)).collect())
    }

    pub(crate) fn term(&self) -> u64 {
        self.latest.read(term_of)
    }

    pub(crate) async fn term_passes(&self, term: u64) {
        self.latest.wait_until(|latest| term_of(latest) > term).await;
    }

    pub(crate) fn set_in_touch(&self, is_in_touch: bool) {
        if is_in_touch {
            *self.active_heard_at.lock() = Instant::now();
        }
        if self.is_in_touch.get() != is_in_touch {
            self.is_in_touch.set(is_in_touch);
        }
    }

    async fn out_of_touch(&self) {
        self.is_in_touch.wait_until(|&is_in_touch| !is_in_touch).await;
    }

    fn dial(&self, voter: &Voter) -> Peer {
        Peer::new(self.host.clone(), self.identity.clone(), voter.id, voter.address.clone())
    }

    fn learn(self: &Arc<Self>, list: VoterList) {
        if list.version <= self.roster.read(|roster| roster.version) || list.voters.is_empty() {
            return;
        }
        let mut voters = Vec::from_iter(
            list.voters.into_iter().map(|member| Voter { id: member.id, address: member.address }),
        );
        // This broker may reach a voter at another address than the voters use among themselves.
        let is_elsewhere =
            |own: &&Voter| !voters.contains(own) && voters.iter().any(|it| it.id == own.id);
        let elsewhere = Vec::from_iter(self.configured.iter().filter(is_elsewhere).cloned());
        voters.extend(elsewhere);
        self.adopt(list.version, voters);
    }

    fn adopt(self: &Arc<Self>, version: u64, voters: Vec<Voter>) {
        let roster = Roster { version, voters: voters.clone() };
        let before = self.roster.update(|now| std::mem::replace(now, roster));
        for voter in voters.into_iter().filter(|voter| !before.voters.contains(voter)) {
            let link = self.clone();
            self.host.jobs.spawn_control(Box::pin(async move {
                tokio::select! {
                    biased;
                    () = link.roster.wait_until(|now| !now.voters.contains(&voter)) => {}
                    () = link.watch(&voter) => {}
                }
            }));
        }
    }

    fn question(&self, max_wait: Duration) -> AwaitController {
        AwaitController {
            known_term: self.term(),
            known_voters_version: self.roster.read(|roster| roster.version),
            max_wait_ms: max_wait.as_millis() as u32,
        }
    }

    /// Asks one of `count` configured servers for the voters: at first, and whenever those that
    /// are known lead to no active controller.
    async fn discover(self: Arc<Self>, address: Address, count: usize) {
        let mut retry = Retry::new();
        loop {
            let knows_voters = self.roster.read(|roster| roster.version > 0);
            if knows_voters {
                self.out_of_touch().await;
                sleep(REDISCOVERY_PERIOD).await;
                if self.active_heard_at.lock().elapsed() < WATCH_PATIENCE {
                    continue;
                }
            }
            let server = Voter { id: BrokerId::NONE, address: address.clone() };
            let mut peer = self.dial(&server);
            let error = match peer.call(&self.question(Duration::ZERO), WATCH_PATIENCE).await {
                Ok(reply) => {
                    if knows_voters {
                        // The voters' own addresses may not work from here, and this one does.
                        self.heard(&server, reply.active_term);
                    }
                    self.learn(reply.voters);
                    "it knows no voters yet".to_owned()
                }
                Err(CallError::OtherCluster(theirs)) if !knows_voters => {
                    let mut foreign = self.foreign_servers.lock();
                    foreign.insert(address.clone());
                    if foreign.len() > count / 2 {
                        self.host.halt(self.identity.wrong_cluster(&theirs));
                    }
                    CallError::OtherCluster(theirs).to_string()
                }
                Err(error) => error.to_string(),
            };
            if self.roster.read(|roster| roster.version == 0) {
                if retry.is_time_to_complain() {
                    warn!("cannot learn the voters from {address}, and will keep trying: {error}");
                }
                retry.pause().await;
            }
        }
    }

    async fn watch(self: &Arc<Self>, voter: &Voter) {
        let (mut peer, mut retry) = (self.dial(voter), Retry::new());
        loop {
            let Some(outcome) = self.await_news(&mut peer).await else { continue };
            let error = match outcome {
                Ok(reply) => {
                    self.heard(voter, reply.active_term);
                    self.learn(reply.voters);
                    retry = Retry::new();
                    continue;
                }
                Err(error) => error,
            };
            if let CallError::OtherCluster(theirs) = &error {
                self.met_foreigner(voter.id, theirs);
            }
            if retry.is_time_to_complain() {
                warn!(
                    "cannot reach controller {} at {}, and will keep trying: {error}",
                    voter.id, voter.address
                );
            }
            retry.pause().await;
        }
    }

    /// `None` if a long wait was given up. Its connection may have died without a sign, and must not
    /// keep a broker that has lost its controller from hearing of the next.
    async fn await_news(&self, peer: &mut Peer) -> Option<Result<AwaitControllerReply, CallError>> {
        if !self.is_in_touch.get() {
            return Some(peer.call(&self.question(WATCH_WAIT), WATCH_PATIENCE).await);
        }
        let (question, asked_at) = (self.question(CALM_WATCH_WAIT), Instant::now());
        let doubted = async {
            self.out_of_touch().await;
            // The news of a fail-over is mostly on its way.
            sleep_until((asked_at + WATCH_WAIT).max(Instant::now() + MAX_BACKOFF)).await;
        };
        tokio::select! {
            biased;
            outcome = peer.call(&question, CALM_WATCH_PATIENCE) => Some(outcome),
            () = doubted => None,
        }
    }

    fn heard(&self, voter: &Voter, active_term: u64) {
        self.foreign_voters.lock().remove(&voter.id);
        if active_term >= self.term().max(1) {
            *self.active_heard_at.lock() = Instant::now();
        }
        // All watchers share one thread, so nothing comes between the look and the change.
        if active_term > self.term() {
            self.latest.set(Some((active_term, voter.clone())));
            let name = if voter.id.is_some() {
                voter.id.to_string()
            } else {
                format!("at {}", voter.address)
            };
            info!("following controller {name} in term {active_term}");
        }
    }

    fn met_foreigner(&self, id: BrokerId, theirs: &str) {
        let ids: BTreeSet<_> = self.roster.read(|now| now.voters.iter().map(|it| it.id).collect());
        let mut foreign = self.foreign_voters.lock();
        foreign.insert(id);
        if foreign.intersection(&ids).count() > ids.len() / 2 {
            self.host.halt(self.identity.wrong_cluster(theirs));
        }
    }
}

/// One run of failures to reach a controller.
struct Retry {
    backoff: Duration,
    complain_at: Option<Instant>,
}

impl Retry {
    fn new() -> Self {
        Self { backoff: FIRST_BACKOFF, complain_at: Some(Instant::now() + COMPLAINT_DELAY) }
    }

    /// True once at most.
    fn is_time_to_complain(&mut self) -> bool {
        self.complain_at.take_if(|at| *at <= Instant::now()).is_some()
    }

    async fn pause(&mut self) {
        sleep(self.backoff).await;
        self.backoff = (self.backoff * 3 / 2).min(MAX_BACKOFF);
    }
}

fn term_of(latest: &Option<(u64, Voter)>) -> u64 {
    latest.as_ref().map_or(0, |(term, _)| *term)
}

/// A connection that follows the active controller, for one call at a time.
pub(crate) struct Channel {
    pub link: Arc<Link>,
    peer: Option<Peer>,
    term: u64,
    /// How long a call goes on once the controller that has it is known to be elected again.
    grace: Duration,
}

impl Channel {
    pub fn new(link: Arc<Link>) -> Self {
        Self { link, peer: None, term: 0, grace: Duration::ZERO }
    }

    /// For requests that must not be sent twice without need. A controller that has just restarted
    /// may be serving one already when the news of its term arrives.
    pub fn patient(link: Arc<Link>) -> Self {
        Self { grace: REELECTION_GRACE, ..Self::new(link) }
    }

    /// Sends the request at most once. `None` leaves open whether it had an effect.
    pub async fn call<R: Request>(&mut self, request: &R, patience: Duration) -> Option<R::Reply> {
        let (term, voter) = self.link.latest.wait_for(Option::clone).await;
        self.term = term;
        self.peer.take_if(|peer| peer.id != voter.id || peer.address != voter.address);
        let peer = self.peer.get_or_insert_with(|| self.link.dial(&voter));
        let superseded = async {
            self.link.term_passes(term).await;
            if !self.grace.is_zero() {
                let is_elsewhere =
                    |latest: &Option<(u64, Voter)>| latest.as_ref().is_none_or(|it| it.1 != voter);
                let _ = timeout(self.grace, self.link.latest.wait_until(is_elsewhere)).await;
            }
        };
        tokio::select! {
            biased;
            reply = peer.call(request, patience) => {
                reply.inspect_err(|error| debug!("{} to controller {}: {error}", R::API.name, voter.id)).ok()
            }
            () = superseded => None,
        }
    }

    /// Waits a moment after a failed call, or until there is a new controller.
    pub async fn back_off(&mut self) {
        let _ = timeout(RETRY_BACKOFF, self.link.term_passes(self.term)).await;
    }
}
