//! The Raft quorum: a replicated log of opaque entries, and one leader at a time.
//!
//! openraft replicates and counts votes. When to stand, and whether this voter may vote at all, is
//! decided here, in [`seat`] and [`join`]. No openraft type leaves this module, or reaches a file
//! or a message. `docs/quorum.md` describes the files and the rules.
//!
//! The controller's listener routes these messages of `protocol::node` to a [`VoterSession`]:
//! `SurveyVoter`, `PreVote`, `RequestVote`, `AppendEntries`, `InstallSnapshot`, `HandOver` and
//! `Observe`.

mod change;
mod check;
mod elect;
mod hand_over;
mod join;
mod monitor;
mod observers;
mod peers;
mod raft;
mod roster;
mod seat;
mod session;
mod sightings;
mod store;
mod voter;

use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use host::{Host, Watch};
use protocol::messages::QuorumReplica;
use protocol::node::{Member, VoterList};
use protocol::{Address, BrokerId, Uuid};
use rpc::Identity;

pub use change::ChangeError;
pub use session::VoterSession;
use voter::Voter;

#[derive(Clone, Debug)]
pub struct QuorumConfig {
    /// Holds the quorum's files and nothing else. It is made if it is missing.
    pub dir: PathBuf,
    /// Those that found the quorum, this node among them. Empty if it is to join a running one.
    pub voters: Vec<(BrokerId, Address)>,
    pub bootstrap_servers: Vec<Address>,
    /// Where the leader can reach this node while it is not a voter.
    pub address: Address,
    pub directory_id: Uuid,
    /// How long a leader may be silent. It sends about three heartbeats in that time.
    pub fetch_timeout: Duration,
    /// The most that a voter adds to that at random, before it stands.
    pub election_timeout: Duration,
    pub request_timeout: Duration,
    /// How much of the log is applied between one snapshot and the next.
    pub snapshot_after_bytes: u64,
}

/// The state that the log builds. An error halts the node.
pub trait Machine: Send + Sync + 'static {
    /// Takes the committed entries in order, on every voter.
    fn apply(&self, entry: Bytes) -> io::Result<()>;
    /// How far it has come, in the unit that operators are shown.
    fn offset(&self) -> u64;
    /// Captures the state cheaply now. The closure encodes it on another thread.
    fn snapshot(&self) -> Box<dyn FnOnce() -> Bytes + Send>;
    /// Replaces the state. It runs off the control thread, and never beside `apply`.
    fn restore(&self, snapshot: Bytes) -> io::Result<()>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Leadership {
    pub term: u64,
    pub leader: Option<BrokerId>,
    /// This node leads in `term`, has applied every earlier entry, and has lately heard from a
    /// majority. It can be lost and regained in one term; the whole log is then applied again
    /// before it is set.
    pub is_active: bool,
}

/// The entry may have been committed, may be later, or may never be.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this node is not the active controller")]
pub struct NotLeader;

#[derive(Clone)]
pub struct Quorum(Arc<Voter>);

impl Quorum {
    /// Loads this voter's files and restores `machine` from the snapshot. It waits for no peer.
    /// The quorum's tasks run on the caller's runtime until [`Self::shutdown`].
    pub async fn start(
        host: Host,
        identity: Arc<Identity>,
        config: QuorumConfig,
        machine: Arc<dyn Machine>,
    ) -> io::Result<Self> {
        let voter = Voter::load(host, identity, config, machine).await?;
        voter.spawn(monitor::observe(voter.clone()));
        voter.spawn(monitor::send_heartbeats(voter.clone()));
        voter.spawn(monitor::take_snapshots(voter.clone()));
        voter.spawn(elect::probe_suspects(voter.clone()));
        voter.spawn(observers::ask_to_be_named(voter.clone()));
        voter.spawn(observers::tend(voter.clone()));
        let joiner = voter.clone();
        voter.spawn(async move {
            join::join(&joiner).await;
            elect::stand_when_due(&joiner).await;
        });
        Ok(Self(voter))
    }

    /// Whether this voter has once applied its whole log, up to an entry of the leader of the time.
    pub fn has_been_current(&self) -> bool {
        self.0.has_been_current.load(Relaxed)
    }

    pub fn leadership(&self) -> &Watch<Leadership> {
        &self.0.leadership
    }

    /// Succeeds once the entry is committed and applied here, and fails as soon as this node is
    /// not active. Entries take their order from when their futures are first polled.
    pub fn propose(
        &self,
        entry: Bytes,
    ) -> impl Future<Output = Result<(), NotLeader>> + Send + use<> {
        let voter = self.0.clone();
        async move {
            let before = voter.leadership.get();
            if !before.is_active {
                return Err(NotLeader);
            }
            tokio::select! {
                biased;
                written = voter.raft.client_write(raft::Data(entry)) => {
                    written.map(drop).map_err(|_| NotLeader)
                }
                () = voter.leadership.wait_until(|now| *now != before) => Err(NotLeader),
            }
        }
    }

    /// Those that count now, each at the address that this node dials.
    pub fn voters(&self) -> Vec<Member> {
        self.0.peers.located(&self.0.peers.voter_ids())
    }

    pub fn committed_voters(&self) -> VoterList {
        self.0.peers.committed_voters()
    }

    /// Waits until [`Self::committed_voters`] has a later version.
    pub async fn voters_pass(&self, version: u64) {
        self.0.peers.roster.wait_until(|roster| roster.version() > version).await;
    }

    /// The voters, and the controllers that only copy the log. Only a leader knows how far they are.
    pub fn replicas(&self) -> (Vec<QuorumReplica>, Vec<QuorumReplica>) {
        let describe =
            |ids: Vec<_>| ids.into_iter().map(|id| sightings::describe(&self.0, id)).collect();
        let observers = self.0.peers.roster.read(roster::Roster::observers);
        (describe(self.0.peers.voter_ids()), describe(observers))
    }

    /// Gives `new` up to `patience` to catch up, and then makes it a voter.
    pub async fn add_voter(
        &self,
        new: &Member,
        directory_id: Uuid,
        patience: Duration,
    ) -> Result<(), ChangeError> {
        change::add(&self.0, new, directory_id, patience).await
    }

    /// `directory_id` may be `NONE`. A leader that removes itself hands over soon after.
    pub async fn remove_voter(&self, id: BrokerId, directory_id: Uuid) -> Result<(), ChangeError> {
        change::remove(&self.0, id, directory_id).await
    }

    /// The leader whose silence made this node stand, and how long that has lasted. It is told once.
    pub fn take_silent_predecessor(&self) -> Option<(BrokerId, Duration)> {
        self.0.update(|seat, now| seat.take_silent_predecessor(now))
    }

    /// An id heard from another voter, for a first leader that has none of its own.
    pub fn known_cluster_id(&self) -> Option<String> {
        self.0.peers.known_cluster_id()
    }

    /// Never stands again, but still votes and replicates. A leader hands over to the most complete
    /// live voter, and stays active only if none takes over.
    pub async fn step_down(&self) {
        hand_over::step_down(&self.0).await;
    }

    /// Stops the quorum's tasks, and waits for the writes under way.
    pub async fn shutdown(&self) {
        self.0.stop().await;
    }

    /// The state for one connection to the controller's listener. Drop it when that closes.
    pub fn session(&self) -> VoterSession {
        VoterSession::new(self.0.clone())
    }
}
