//! The parts of one running voter, and how they are put together.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Duration;

use host::{Host, Watch};
use openraft::raft::VoteRequest;
use parking_lot::Mutex;
use protocol::node::{Ballot, EntryId, Member, Membership};
use protocol::{Address, BrokerId, Uuid};
use rpc::Identity;
use tokio::sync::Notify;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::peers::{Peers, list};
use super::raft::{self, Raft};
use super::roster::Roster;
use super::seat::{Seat, Timing};
use super::sightings::Sightings;
use super::store::{self, Log, Snapshots};
use super::{Leadership, Machine, QuorumConfig};

pub struct Voter {
    pub id: BrokerId,
    pub address: Address,
    pub directory_id: Uuid,
    pub host: Host,
    pub machine: Arc<dyn Machine>,
    pub sightings: Arc<Sightings>,
    pub timing: Timing,
    pub peers: Arc<Peers>,
    pub log: Arc<Log>,
    pub snapshots: Arc<Snapshots>,
    pub raft: Raft,
    /// Changed only through [`Self::update`].
    pub seat: Arc<Watch<Seat>>,
    pub leadership: Watch<Leadership>,
    pub has_been_current: AtomicBool,
    /// Another voter has called, so it is worth dialling now.
    pub peer_called: Notify,
    /// Held for any change of the membership, since Raft takes one at a time.
    pub membership_turn: tokio::sync::Mutex<()>,
    /// Held while a voter is added or removed. A second such request is refused, and does not wait.
    pub voter_change: tokio::sync::Mutex<()>,
    tasks: Mutex<JoinSet<()>>,
}

impl Voter {
    pub async fn load(
        host: Host,
        identity: Arc<Identity>,
        config: QuorumConfig,
        machine: Arc<dyn Machine>,
    ) -> io::Result<Arc<Self>> {
        let (id, timing) = (identity.node_id, Timing::of(&config));
        let first = first_membership(id, &config)?;
        let (files, dir, restored) = (host.files.clone(), config.dir.clone(), machine.clone());
        let loaded = host.blocking(move || store::load(&*files, &dir, first, &*restored)).await?;
        let log = Log::new(&host, &config.dir, loaded.contents, loaded.file);
        let snapshots = Snapshots::new(&host, &config, loaded.snapshot);
        let latest = store::membership(&log, &snapshots);
        let roster = Roster { committed: latest.clone(), latest, committed_index: 0 };
        let peers = Arc::new(Peers::new(host.clone(), identity, &config, roster));
        let sightings = Arc::new(Sightings::new(host.clone()));
        let seat = Arc::new(Watch::new(Seat::new(id, timing, log.ballot().term, Instant::now())));
        let network = raft::Network {
            peers: peers.clone(),
            seat: seat.clone(),
            sightings: sightings.clone(),
            timing,
        };
        let raft =
            raft::start(id, timing, network, &host, &log, &snapshots, machine.clone()).await?;
        let mut tasks = JoinSet::new();
        tasks.spawn(log.clone().write_forever());
        Ok(Arc::new(Self {
            id,
            address: config.address,
            directory_id: config.directory_id,
            host,
            machine,
            has_been_current: AtomicBool::new(false),
            sightings,
            timing,
            peers,
            log,
            snapshots,
            raft,
            seat,
            leadership: Watch::default(),
            peer_called: Notify::new(),
            membership_turn: Default::default(),
            voter_change: Default::default(),
            tasks: Mutex::new(tasks),
        }))
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) {
        self.tasks.lock().spawn(task);
    }

    /// Changes the seat, and publishes the leadership that follows from it.
    pub fn update<R>(&self, change: impl FnOnce(&mut Seat, Instant) -> R) -> R {
        self.seat.update(|seat| {
            let result = change(seat, Instant::now());
            if self.leadership.get() != seat.leadership() {
                self.leadership.set(seat.leadership());
            }
            result
        })
    }

    pub fn may_stand(&self) -> bool {
        self.log.may_vote() && self.peers.roster.read(|roster| roster.may_stand(self.id))
    }

    /// `NONE` unless this node has heard from that member as its leader.
    pub fn directory_of(&self, id: BrokerId) -> Uuid {
        match self.sightings.of(id) {
            _ if id == self.id => self.directory_id,
            sighting => sighting.map_or(Uuid::NONE, |it| it.replica.directory_id),
        }
    }

    pub fn random_up_to(&self, most: Duration) -> Duration {
        Duration::from_micros(self.host.random.next_u64() % (most.as_micros() as u64 + 1))
    }

    /// Moves on to `term` durably, if it is later, with a vote that nobody can have. False if
    /// Raft has stopped.
    pub async fn adopt(&self, term: u64) -> bool {
        if term <= self.log.ballot().term {
            return true;
        }
        let vote = raft::vote(Ballot { term, candidate: BrokerId::NONE });
        let unbeatable = raft::log_id(EntryId { term: u64::MAX, index: u64::MAX });
        let request =
            VoteRequest { vote, last_log_id: Some(unbeatable), leadership_transfer: true };
        self.raft.vote(request).await.is_ok()
    }

    pub async fn stop(&self) {
        self.update(|seat, _| seat.stop());
        self.log.patience.end();
        self.snapshots.patience.end();
        // Either can fail only on a full disk, or after a fault that has already halted the host.
        let _ = self.raft.shutdown().await;
        let _ = self.log.synced().await;
        let mut tasks = std::mem::take(&mut *self.tasks.lock());
        tasks.shutdown().await;
        self.snapshots.close().await;
    }
}

fn first_membership(id: BrokerId, config: &QuorumConfig) -> io::Result<Option<Membership>> {
    if config.voters.is_empty() {
        return Ok(None);
    }
    let ids: BTreeSet<BrokerId> = config.voters.iter().map(|(id, _)| *id).collect();
    let ids = Vec::from_iter(ids);
    let fault = if ids.len() != config.voters.len() || !ids.iter().all(|id| id.is_some()) {
        "has a repeated or negative id: list each controller once".to_owned()
    } else if !ids.contains(&id) {
        format!("lists {} but not this controller's node.id, {id}: add it", list(&ids))
    } else {
        let member = |(id, address): &(_, Address)| Member { id: *id, address: address.clone() };
        let members = config.voters.iter().map(member).collect();
        return Ok(Some(Membership { voter_sets: vec![ids], members }));
    };
    Err(io::Error::new(io::ErrorKind::InvalidInput, format!("controller.quorum.voters {fault}")))
}
