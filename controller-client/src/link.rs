//! Finding the active controller, and calling it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use host::{Host, Watch};
use metadata::settings::Voter;
use parking_lot::Mutex;
use protocol::node::AwaitController;
use protocol::{BrokerId, Request};
use rpc::{CallError, Identity, Peer};
use tokio::time::{Instant, sleep, timeout};
use tracing::{debug, info, warn};

const WATCH_WAIT: Duration = Duration::from_secs(2);
const WATCH_PATIENCE: Duration = Duration::from_secs(3);
const FIRST_BACKOFF: Duration = Duration::from_millis(2);
const MAX_BACKOFF: Duration = Duration::from_millis(100);
/// How long a voter is out of reach before the log says so.
const COMPLAINT_DELAY: Duration = Duration::from_secs(3);
const RETRY_BACKOFF: Duration = Duration::from_millis(25);

pub struct Link {
    pub(crate) host: Host,
    pub(crate) identity: Arc<Identity>,
    /// The latest controller to have been active, and its term.
    latest: Watch<Option<(u64, Voter)>>,
    voter_count: usize,
    foreign_voters: Mutex<BTreeSet<BrokerId>>,
}

impl Link {
    /// Starts to watch every voter, on the control thread.
    pub fn start(host: Host, identity: Arc<Identity>, voters: &[Voter]) -> Arc<Self> {
        let link = Arc::new(Self {
            host,
            identity,
            latest: Watch::default(),
            voter_count: voters.len(),
            foreign_voters: Mutex::default(),
        });
        for voter in voters {
            link.host.jobs.spawn_control(Box::pin(link.clone().watch(voter.clone())));
        }
        link
    }

    pub(crate) fn term(&self) -> u64 {
        self.latest.read(term_of)
    }

    pub(crate) async fn term_passes(&self, term: u64) {
        self.latest.wait_until(|latest| term_of(latest) > term).await;
    }

    fn dial(&self, voter: &Voter) -> Peer {
        Peer::new(self.host.clone(), self.identity.clone(), voter.id, voter.address.clone())
    }

    async fn watch(self: Arc<Self>, voter: Voter) {
        let (mut peer, mut backoff) = (self.dial(&voter), FIRST_BACKOFF);
        let mut complain_at = Some(Instant::now() + COMPLAINT_DELAY);
        loop {
            let request = AwaitController {
                known_term: self.term(),
                max_wait_ms: WATCH_WAIT.as_millis() as u32,
            };
            let error = match peer.call(&request, WATCH_PATIENCE).await {
                Ok(reply) => {
                    self.heard(&voter, reply.active_term);
                    (backoff, complain_at) =
                        (FIRST_BACKOFF, Some(Instant::now() + COMPLAINT_DELAY));
                    continue;
                }
                Err(error) => error,
            };
            if let CallError::OtherCluster(theirs) = &error {
                self.met_foreigner(voter.id, theirs);
            }
            if complain_at.take_if(|at| *at <= Instant::now()).is_some() {
                warn!(
                    "cannot reach controller {} at {}, and will keep trying: {error}",
                    voter.id, voter.address
                );
            }
            sleep(backoff).await;
            backoff = (backoff * 3 / 2).min(MAX_BACKOFF);
        }
    }

    fn heard(&self, voter: &Voter, active_term: u64) {
        self.foreign_voters.lock().remove(&voter.id);
        // All watchers share one thread, so nothing comes between the look and the change.
        if active_term > self.term() {
            self.latest.set(Some((active_term, voter.clone())));
            info!("following controller {} in term {active_term}", voter.id);
        }
    }

    fn met_foreigner(&self, id: BrokerId, theirs: &str) {
        let mut foreign = self.foreign_voters.lock();
        foreign.insert(id);
        if foreign.len() > self.voter_count / 2 {
            self.host.halt(self.identity.wrong_cluster(theirs));
        }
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
}

impl Channel {
    pub fn new(link: Arc<Link>) -> Self {
        Self { link, peer: None, term: 0 }
    }

    /// Sends the request at most once. `None` leaves open whether it had an effect.
    pub async fn call<R: Request>(&mut self, request: &R, patience: Duration) -> Option<R::Reply> {
        let (term, voter) = self.link.latest.wait_for(Option::clone).await;
        self.term = term;
        self.peer.take_if(|peer| peer.id != voter.id);
        let peer = self.peer.get_or_insert_with(|| self.link.dial(&voter));
        tokio::select! {
            biased;
            reply = peer.call(request, patience) => {
                reply.inspect_err(|error| debug!("{} to controller {}: {error}", R::API.name, voter.id)).ok()
            }
            () = self.link.term_passes(term) => None,
        }
    }

    /// Waits a moment after a failed call, or until there is a new controller.
    pub async fn back_off(&mut self) {
        let _ = timeout(RETRY_BACKOFF, self.link.term_passes(self.term)).await;
    }
}
