//! The fitting of openraft to our files, messages and runtime.

mod machine;
mod network;
mod runtime;
mod storage;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;
use host::Host;
use openraft::impls::leader_id_std::LeaderId;
use openraft::type_config::alias::{EntryOf, LogIdOf, SnapshotOf, StoredMembershipOf, VoteOf};
use openraft::vote::RaftLeaderId;
use openraft::{
    Config, EntryPayload, LogId, RaftMetrics, SnapshotMeta, SnapshotPolicy, StepDownPolicy,
    StoredMembership, Vote,
};
use protocol::node::{Ballot, EntryId, Member, Membership, RaftEntry, SnapshotHead};
use protocol::{Address, BrokerId};

pub use network::Network;

use super::Machine;
use super::roster::Roster;
use super::seat::{Reign, Timing};
use super::store::{Log, Snapshot, Snapshots};

openraft::declare_raft_types!(
    pub Types:
        D = Data,
        R = (),
        NodeId = BrokerId,
        Node = Address,
        // The default allows several leaders in one term.
        LeaderId = LeaderId<u64, BrokerId>,
        AsyncRuntime = runtime::OrderedRuntime,
);

pub type Raft = openraft::Raft<Types, machine::Applier>;

#[derive(Clone)]
pub struct Data(pub Bytes);

impl fmt::Display for Data {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{} bytes", self.0.len())
    }
}

impl fmt::Debug for Data {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

pub async fn start(
    id: BrokerId,
    timing: Timing,
    network: Network,
    host: &Host,
    log: &Arc<Log>,
    snapshots: &Arc<Snapshots>,
    machine: Arc<dyn Machine>,
) -> io::Result<Raft> {
    let [lease_ms, vote_ms] = [timing.lease, timing.longest_vote()].map(|it| it.as_millis() as u64);
    let config = Config {
        // We start every election and heartbeat, so openraft's times serve only as limits: on the
        // replies to heartbeats and votes, and on the lease under which it takes writes. Ours must
        // end first.
        enable_tick: false,
        enable_elect: false,
        heartbeat_interval: lease_ms,
        // A range of one value, so that its random numbers decide nothing.
        election_timeout_min: vote_ms,
        election_timeout_max: vote_ms + 1,
        enable_leader_restore: Some(false),
        allow_log_reversion: Some(true),
        removed_leader_step_down: StepDownPolicy::Never,
        snapshot_policy: SnapshotPolicy::Never,
        max_in_snapshot_log_to_keep: 0,
        ..Config::default()
    };
    let config = Arc::new(config.validate().map_err(io::Error::other)?);
    let storage = storage::Storage::new(log.clone(), snapshots.clone());
    let applier = machine::Applier::new(host.clone(), machine, snapshots.clone())?;
    Raft::new(id, config, network, storage, applier).await.map_err(io::Error::other)
}

pub fn log_id(id: EntryId) -> LogIdOf<Types> {
    LogId::new(LeaderId::new(id.term, BrokerId::NONE).to_committed(), id.index)
}

fn entry_id(id: LogIdOf<Types>) -> EntryId {
    EntryId { term: id.leader_id.term, index: id.index }
}

pub fn vote(ballot: Ballot) -> VoteOf<Types> {
    Vote::new(ballot.term, ballot.candidate)
}

pub fn leader_vote(reign: Reign) -> VoteOf<Types> {
    Vote::new_committed(reign.term, reign.leader)
}

fn ballot(vote: &VoteOf<Types>) -> Ballot {
    Ballot { term: vote.leader_id.term, candidate: vote.leader_id.voted_for }
}

pub fn entry(index: u64, stored: &RaftEntry) -> io::Result<EntryOf<Types>> {
    let payload = match (&stored.data, &stored.membership) {
        (Some(data), _) => EntryPayload::Normal(Data(data.clone())),
        (None, Some(stored)) => EntryPayload::Membership(membership(stored)?),
        (None, None) => EntryPayload::Blank,
    };
    Ok(openraft::Entry { log_id: log_id(EntryId { term: stored.term, index }), payload })
}

fn stored_entry(entry: EntryOf<Types>) -> RaftEntry {
    let (data, membership) = match entry.payload {
        EntryPayload::Normal(data) => (Some(data.0), None),
        EntryPayload::Membership(membership) => (None, Some(stored_membership(&membership))),
        EntryPayload::Blank => (None, None),
    };
    RaftEntry { term: entry.log_id.leader_id.term, data, membership }
}

fn membership(stored: &Membership) -> io::Result<openraft::Membership<BrokerId, Address>> {
    let sets = stored.voter_sets.iter().map(|set| set.iter().copied().collect()).collect();
    let nodes: BTreeMap<_, _> =
        stored.members.iter().map(|member| (member.id, member.address.clone())).collect();
    openraft::Membership::new(sets, nodes).map_err(io::Error::other)
}

fn stored_membership(membership: &openraft::Membership<BrokerId, Address>) -> Membership {
    let sets = membership.get_joint_config().iter();
    let member =
        |(id, address): (&BrokerId, &Address)| Member { id: *id, address: address.clone() };
    Membership {
        voter_sets: sets.map(|set| set.iter().copied().collect()).collect(),
        members: membership.nodes().map(member).collect(),
    }
}

pub fn roster(metrics: &RaftMetrics<Types>) -> Roster {
    let (latest, committed) = (&metrics.membership_config, &metrics.committed_membership_config);
    // The first entry needs no commit: every founder has written the same.
    let settled = if committed.log_id().is_some() { committed } else { latest };
    Roster {
        latest: stored_membership(latest.membership()),
        committed: stored_membership(settled.membership()),
        committed_index: committed.log_id().map_or(0, |id| id.index),
    }
}

pub fn snapshot(stored: Snapshot) -> io::Result<SnapshotOf<Types, Snapshot>> {
    let head = &stored.head;
    let set_by = Some(log_id(head.membership_entry));
    let last_membership = StoredMembership::new(set_by, membership(&head.membership)?);
    let meta = SnapshotMeta { last_log_id: Some(log_id(head.last)), last_membership };
    Ok(openraft::Snapshot { meta, snapshot: stored })
}

fn snapshot_head(
    last: Option<LogIdOf<Types>>,
    membership: &StoredMembershipOf<Types>,
) -> Option<SnapshotHead> {
    Some(SnapshotHead {
        last: entry_id(last?),
        membership_entry: entry_id((*membership.log_id())?),
        membership: stored_membership(membership.membership()),
    })
}
