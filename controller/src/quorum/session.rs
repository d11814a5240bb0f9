//! Answering the other voters.

use std::pin::pin;
use std::sync::Arc;

use bytes::Bytes;
use openraft::raft::{AppendEntriesRequest, AppendEntriesResponse, VoteRequest};
use protocol::BrokerId;
use protocol::node::{
    AppendEntries, AppendReply, Ballot, EntryId, HandOver, HandOverReply, InstallSnapshot, Observe,
    PreVote, RequestVote, SnapshotHead, SurveyVoter, VoteReply, VoterStatus,
};
use rpc::{Answer, Outcome, Responder, Serve};
use tokio::time::timeout;

use super::seat::Reign;
use super::store::Snapshot;
use super::voter::Voter;
use super::{check, observers, raft, roster, store};

/// The quorum's part of one connection to the controller's listener.
pub struct VoterSession {
    voter: Arc<Voter>,
    /// The leader that has sent entries or heartbeats on this connection.
    reign: Option<Reign>,
    partial_snapshot: Option<(SnapshotHead, Vec<u8>)>,
}

impl VoterSession {
    pub(super) fn new(voter: Arc<Voter>) -> Self {
        Self { voter, reign: None, partial_snapshot: None }
    }

    /// Closes the connection unless the sender is another voter, in a term of at least `least`.
    /// A log that ends before the sender's `reach` may lack the entry that made the sender a voter.
    fn refusal(&self, sender: BrokerId, term: u64, least: u64, reach: EntryId) -> Option<Outcome> {
        let voter = &self.voter;
        // A leader that has removed itself is an observer, and leads until it has handed over.
        let leads = voter.log.ballot().term == term
            && reach.index == 0
            && voter.peers.roster.read(|now| now.observers().contains(&sender));
        // Nothing changes without an only voter, so whoever is ahead of it has another history.
        let is_alone =
            voter.log.may_vote() && voter.peers.roster.read(|now| now.is_only_voter(voter.id));
        let may_be_new = !is_alone && reach > voter.log.last();
        let is_entitled = voter.peers.is_other_voter(sender) || leads || may_be_new;
        if !is_entitled || !sender.is_some() || sender == voter.id {
            return Some(close(format!("node {sender} is not another voter of this quorum")));
        }
        (term < least || !check::is_sane(term)).then(|| impossible(sender))
    }

    /// A voter that asks around has just come back, so there is no need to wait to try it again.
    fn greet(&self, sender: BrokerId) -> impl Future<Output = ()> + use<> {
        let voter = self.voter.clone();
        voter.peer_called.notify_waiters();
        async move {
            if voter.seat.read(|seat| seat.leading_term().is_some()) {
                let _ = voter.raft.trigger().reset_backoff([sender]).await;
                let _ = voter.raft.trigger().heartbeat().await;
            }
        }
    }
}

impl Drop for VoterSession {
    fn drop(&mut self) {
        if self.reign.is_some() && self.voter.seat.read(|seat| seat.followed()) == self.reign {
            self.voter.update(|seat, _| seat.suspect = self.reign);
        }
    }
}

/// The least that the leader of `term` has reached.
fn opening(term: u64) -> EntryId {
    EntryId { term, index: 0 }
}

fn close(why: String) -> Outcome {
    Outcome::Now(Answer::Close(why))
}

fn impossible(sender: BrokerId) -> Outcome {
    close(format!("voter {sender} sent a message that contradicts itself or the committed log"))
}

impl Serve<SurveyVoter> for VoterSession {
    fn serve(&mut self, request: SurveyVoter, responder: Responder<SurveyVoter>) -> Outcome {
        let voter = &self.voter;
        let (leading_term, is_retired) =
            voter.seat.read(|seat| (seat.leading_term(), seat.is_retired));
        // The log is read first, and directly, so that the membership is never older than `last`.
        let last = voter.log.last();
        let mut membership = store::membership(&voter.log, &voter.snapshots);
        let (mut voters, has_changed) =
            voter.peers.roster.read(|now| (roster::voters(&now.committed), now.has_changed()));
        voters.extend(roster::voters(&membership));
        voters.sort();
        voters.dedup();
        for member in &mut membership.members {
            member.address = voter.peers.address(member.id).unwrap_or(member.address.clone());
        }
        let status = VoterStatus {
            id: voter.id,
            directory_id: voter.directory_id,
            last,
            term: voter.log.ballot().term,
            leading_term: leading_term.unwrap_or(0),
            may_stand: voter.log.may_vote_after_restart() && !is_retired,
            membership,
            voters,
            has_changed,
        };
        let greeted = self.greet(request.from);
        responder.later(async move {
            greeted.await;
            status
        })
    }
}

impl Serve<Observe> for VoterSession {
    fn serve(&mut self, request: Observe, responder: Responder<Observe>) -> Outcome {
        let voter = self.voter.clone();
        responder.later(async move {
            observers::admit(&voter, &request.member).await;
            voter.peers.committed_voters()
        })
    }
}

impl Serve<PreVote> for VoterSession {
    fn serve(&mut self, request: PreVote, responder: Responder<PreVote>) -> Outcome {
        if let Some(refusal) = self.refusal(request.candidate, request.term, 0, request.last) {
            return refusal;
        }
        let log = &self.voter.log;
        let (last, ballot) = (log.last(), log.ballot());
        let is_granted = log.may_vote()
            && self.voter.update(|seat, now| !seat.is_stopped && seat.back(&request, last, now));
        let greeted = self.greet(request.candidate);
        responder.later(async move {
            greeted.await;
            VoteReply { is_granted, ballot }
        })
    }
}

impl Serve<RequestVote> for VoterSession {
    fn serve(&mut self, request: RequestVote, responder: Responder<RequestVote>) -> Outcome {
        let RequestVote { candidate, term, last } = request;
        if let Some(refusal) = self.refusal(candidate, term, 1, last) {
            return refusal;
        }
        if !check::could_precede(last, term - 1) {
            return impossible(candidate);
        }
        let request = VoteRequest {
            vote: raft::vote(Ballot { term, candidate }),
            last_log_id: Some(raft::log_id(last)),
            // A majority has found the old leader gone, so openraft's lease must not shield it.
            leadership_transfer: true,
        };
        let voter = self.voter.clone();
        responder.later(async move {
            let is_granted = voter.log.may_vote()
                && voter.raft.vote(request).await.is_ok_and(|reply| reply.vote_granted);
            if is_granted {
                voter.update(|seat, now| seat.vote(term, now));
            }
            VoteReply { is_granted, ballot: voter.log.ballot() }
        })
    }
}

impl Serve<AppendEntries> for VoterSession {
    fn serve(&mut self, request: AppendEntries, responder: Responder<AppendEntries>) -> Outcome {
        let reign = Reign { term: request.term, leader: request.leader };
        if let Some(refusal) = self.refusal(reign.leader, reign.term, 1, opening(reign.term)) {
            return refusal;
        }
        let voter = self.voter.clone();
        if is_stale(&voter, reign) {
            return responder.now(&declined(&voter));
        }
        if !voter.log.read(|log| check::is_sound_append(&request, log)) {
            return impossible(reign.leader);
        }
        self.reign = Some(reign);
        responder.later(async move {
            let response = append(&voter, reign, request).await;
            AppendReply {
                is_accepted: matches!(response, Some(AppendEntriesResponse::Success)),
                lacks_previous: matches!(response, Some(AppendEntriesResponse::Conflict)),
                ..declined(&voter)
            }
        })
    }
}

async fn append(
    voter: &Voter,
    reign: Reign,
    request: AppendEntries,
) -> Option<AppendEntriesResponse<raft::Types>> {
    await_joining(voter, reign).await?;
    let is_cut_off = request.is_cut_off;
    if !is_cut_off {
        voter.update(|seat, now| seat.hear(reign, now));
    }
    let first_index = request.previous.map_or(0, |id| id.index + 1);
    let entries = (first_index..).zip(request.entries).map(|(index, mut entry)| {
        // The log keeps it for long, and a slice would keep the connection's buffer with it.
        entry.data = entry.data.as_deref().map(Bytes::copy_from_slice);
        raft::entry(index, &entry)
    });
    let request = AppendEntriesRequest {
        vote: raft::leader_vote(reign),
        prev_log_id: request.previous.map(raft::log_id),
        entries: entries.collect::<Result<_, _>>().ok()?,
        leader_commit: request.committed.map(raft::log_id),
    };
    // The answer waits for the disk, and the leader's next heartbeat for the answer.
    let mut answer = pin!(voter.raft.append_entries(request));
    loop {
        match timeout(voter.timing.heartbeat, &mut answer).await {
            Ok(answer) => return answer.ok(),
            Err(_) if is_cut_off => {}
            Err(_) => voter.update(|seat, now| seat.keep_waiting(reign, now)),
        }
    }
}

impl Serve<InstallSnapshot> for VoterSession {
    fn serve(
        &mut self,
        request: InstallSnapshot,
        responder: Responder<InstallSnapshot>,
    ) -> Outcome {
        let InstallSnapshot { leader, term, head, position, piece, is_last } = request;
        if let Some(refusal) = self.refusal(leader, term, 1, opening(term)) {
            return refusal;
        }
        let (voter, reign) = (self.voter.clone(), Reign { term, leader });
        let earlier = self.partial_snapshot.take().filter(|(earlier, _)| *earlier == head);
        let mut state = earlier.filter(|_| position > 0).unwrap_or_default().1;
        if is_stale(&voter, reign) || position != state.len() as u64 {
            return responder.now(&declined(&voter));
        }
        if !check::is_sound_head(&head, term)
            || !voter.log.read(|log| log.allows(head.last))
            || state.try_reserve(piece.len()).is_err()
        {
            return impossible(leader);
        }
        state.extend_from_slice(&piece);
        let whole = if is_last {
            Some(Snapshot { head, state: state.into() })
        } else {
            self.partial_snapshot = Some((head, state));
            None
        };
        responder.later(async move {
            let is_accepted = install(&voter, reign, whole).await.is_some();
            AppendReply { is_accepted, ..declined(&voter) }
        })
    }
}

async fn install(voter: &Voter, reign: Reign, whole: Option<Snapshot>) -> Option<()> {
    await_joining(voter, reign).await?;
    let Some(snapshot) = whole else { return Some(()) };
    let (vote, snapshot) = (raft::leader_vote(reign), raft::snapshot(snapshot).ok()?);
    let reply = voter.raft.install_full_snapshot(vote, snapshot).await.ok()?;
    (reply.vote == vote).then_some(())
}

fn is_stale(voter: &Voter, reign: Reign) -> bool {
    reign.term < voter.log.ballot().term
}

fn declined(voter: &Voter) -> AppendReply {
    AppendReply {
        is_accepted: false,
        lacks_previous: false,
        ballot: voter.log.ballot(),
        directory_id: voter.directory_id,
        applied_offset: voter.machine.offset(),
    }
}

/// An empty voter acknowledges nothing until it has joined. That is often a moment away, and
/// holding the request spares the leader a retry.
async fn await_joining(voter: &Voter, reign: Reign) -> Option<()> {
    let joined = voter.seat.wait_until(|_| voter.log.has_joined());
    timeout(voter.timing.heartbeat, joined).await.ok().filter(|()| !is_stale(voter, reign))
}

impl Serve<HandOver> for VoterSession {
    fn serve(&mut self, request: HandOver, responder: Responder<HandOver>) -> Outcome {
        let HandOver { leader, term, last } = request;
        if let Some(refusal) = self.refusal(leader, term, 1, opening(term)) {
            return refusal;
        }
        let voter = self.voter.clone();
        responder.later(async move {
            let filled = voter.seat.wait_until(|_| voter.log.last() >= last);
            let will_stand = timeout(voter.timing.silence, filled).await.is_ok()
                && voter.may_stand()
                && voter.log.ballot().term == term
                && voter.update(|seat, _| {
                    seat.invited_by = (!seat.is_retired).then_some(leader);
                    !seat.is_retired
                });
            HandOverReply { will_stand }
        })
    }
}
