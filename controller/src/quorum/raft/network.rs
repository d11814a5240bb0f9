//! openraft's calls to other voters, as our messages.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use host::Watch;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendEntriesResponse, SnapshotResponse, VoteRequest, VoteResponse,
};
use openraft::type_config::alias::{SnapshotOf, VoteOf};
use openraft::{RaftNetworkFactory, RaftNetworkV2};
use protocol::node::{AppendEntries, Ballot, InstallSnapshot, RequestVote};
use protocol::{Address, BrokerId, Request};
use tokio::time::Instant;

use super::{Types, ballot, entry_id, stored_entry, vote};
use crate::quorum::check;
use crate::quorum::peers::{Link, Peers};
use crate::quorum::seat::{FIRST_PAUSE, Seat, Timing};
use crate::quorum::sightings::Sightings;
use crate::quorum::store::Snapshot;

const SNAPSHOT_PIECE_BYTES: usize = 1 << 20;
/// A request gets more time for its size, as if the link and the disk managed only this.
const SLOWEST_BYTES_PER_MS: usize = 1 << 10;

#[derive(Clone)]
pub struct Network {
    pub peers: Arc<Peers>,
    pub seat: Arc<Watch<Seat>>,
    pub sightings: Arc<Sightings>,
    pub timing: Timing,
}

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, target: BrokerId, stored: &Address) -> Client {
        Client { link: self.peers.link_or(target, stored), network: self.clone() }
    }
}

pub struct Client {
    network: Network,
    link: Link,
}

impl Client {
    async fn call<R: Request>(
        &mut self,
        request: &R,
        bytes: usize,
    ) -> Result<R::Reply, Unreachable<Types>> {
        let allowance = Duration::from_millis((bytes / SLOWEST_BYTES_PER_MS) as u64);
        let reply = self.link.call(request, self.network.timing.request + allowance).await;
        reply.map_err(|error| Unreachable::new(&error))
    }

    /// The vote to adopt from a voter that declined a request of `term`, if it is in a later one.
    fn later_vote(&self, theirs: Ballot, term: u64) -> Result<VoteOf<Types>, Unreachable<Types>> {
        if theirs.term <= term || !check::is_sane(theirs.term) {
            return Err(Unreachable::new(&io::Error::other("the voter declined")));
        }
        // Naming the same candidate keeps this node free to vote for it. But a vote for this node
        // would make openraft think that it stands.
        let is_rival = self.network.peers.is_other_voter(theirs.candidate);
        let candidate = if is_rival { theirs.candidate } else { BrokerId::NONE };
        Ok(vote(Ballot { candidate, ..theirs }))
    }

    async fn send_snapshot(
        &mut self,
        own: VoteOf<Types>,
        Snapshot { head, state }: Snapshot,
    ) -> Result<VoteOf<Types>, Unreachable<Types>> {
        let Ballot { term, candidate: leader } = ballot(&own);
        let mut position = 0;
        loop {
            let end = state.len().min(position + SNAPSHOT_PIECE_BYTES);
            let (piece, is_last) = (state.slice(position..end), end == state.len());
            let head = head.clone();
            let request =
                InstallSnapshot { leader, term, head, position: position as u64, piece, is_last };
            // The reply to the last piece waits until the whole is restored and synced.
            let reply = self.call(&request, if is_last { end } else { end - position }).await?;
            self.network.sightings.replicated(self.link.id, &reply, false);
            if !reply.is_accepted {
                return self.later_vote(reply.ballot, term);
            }
            if is_last {
                return Ok(own);
            }
            position = end;
        }
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Snapshot;

    async fn append_entries(
        &mut self,
        request: AppendEntriesRequest<Types>,
        _: RPCOption,
    ) -> Result<AppendEntriesResponse<Types>, RPCError<Types>> {
        let Ballot { term, candidate: leader } = ballot(&request.vote);
        let request = AppendEntries {
            leader,
            term,
            is_cut_off: self.network.seat.read(|seat| seat.is_cut_off(Instant::now())),
            previous: request.prev_log_id.map(entry_id),
            entries: request.entries.into_iter().map(stored_entry).collect(),
            committed: request.leader_commit.map(entry_id),
        };
        let data = request.entries.iter().filter_map(|entry| entry.data.as_ref());
        let reply = self.call(&request, data.map(|data| data.len()).sum()).await?;
        let end = request.previous.map_or(0, |id| id.index + 1) + request.entries.len() as u64;
        let is_caught_up = reply.is_accepted && request.committed.is_none_or(|id| id.index < end);
        self.network.sightings.replicated(self.link.id, &reply, is_caught_up);
        Ok(if reply.is_accepted {
            AppendEntriesResponse::Success
        } else if reply.lacks_previous && request.previous.is_some() {
            AppendEntriesResponse::Conflict
        } else {
            AppendEntriesResponse::HigherVote(self.later_vote(reply.ballot, term)?)
        })
    }

    async fn vote(
        &mut self,
        request: VoteRequest<Types>,
        _: RPCOption,
    ) -> Result<VoteResponse<Types>, RPCError<Types>> {
        let Ballot { term, candidate } = ballot(&request.vote);
        let last = request.last_log_id.map(entry_id).unwrap_or_default();
        let (asked, patience) =
            (RequestVote { candidate, term, last }, self.network.timing.longest_vote());
        let reply = self.link.call(&asked, patience).await.map_err(|it| Unreachable::new(&it))?;
        let vote =
            if reply.is_granted { request.vote } else { self.later_vote(reply.ballot, term)? };
        Ok(VoteResponse::new(vote, None, reply.is_granted))
    }

    async fn full_snapshot(
        &mut self,
        own: VoteOf<Types>,
        snapshot: SnapshotOf<Types, Snapshot>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            biased;
            closed = cancel => Err(closed.into()),
            sent = self.send_snapshot(own, snapshot.snapshot) => Ok(SnapshotResponse::new(sent?)),
        }
    }

    fn backoff(&self) -> Option<Backoff> {
        let longest = self.network.timing.heartbeat;
        let next = move |pause: &Duration| Some((*pause * 2).min(longest));
        Some(Backoff::new(std::iter::successors(Some(FIRST_PAUSE), next)))
    }
}
