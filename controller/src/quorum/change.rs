//! Adding and removing a voter, one at a time.
//!
//! A change is two entries: one under which the voters from before and after must both agree, and
//! one with the new voters alone. Whoever leads between the two writes the second.

use std::time::Duration;

use futures_util::StreamExt;
use openraft::ChangeMembers;
use protocol::node::{Member, SurveyVoter, VoterStatus};
use protocol::{Address, BrokerId, ErrorCode, Refusal, Uuid};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::info;

use super::peers::list;
use super::voter::Voter;
use super::{NotLeader, roster};

const CATCH_UP_POLL: Duration = Duration::from_millis(20);

pub type Change = ChangeMembers<BrokerId, Address>;

#[derive(Debug, PartialEq, Eq)]
pub enum ChangeError {
    /// The change may or may not come about.
    NotLeader,
    Refused(Refusal),
}

impl From<NotLeader> for ChangeError {
    fn from(_: NotLeader) -> Self {
        Self::NotLeader
    }
}

fn refuse<T>(code: ErrorCode, why: String) -> Result<T, ChangeError> {
    Err(ChangeError::Refused(code.because(why)))
}

/// The caller holds `voter.membership_turn`. A removed voter stays as an observer, so that it
/// learns of its removal.
pub async fn commit(voter: &Voter, change: Change) -> Result<(), NotLeader> {
    let before = voter.leadership.get();
    if !before.is_active {
        return Err(NotLeader);
    }
    let changed = async {
        let index = voter.raft.change_membership(change, true).await.ok()?.log_id.index;
        voter.peers.roster.wait_until(|roster| roster.committed_index >= index).await;
        Some(())
    };
    tokio::select! {
        biased;
        changed = changed => changed.ok_or(NotLeader),
        () = voter.leadership.wait_until(|now| *now != before) => Err(NotLeader),
    }
}

/// Writes the second entry of a change that was interrupted after its first.
pub async fn finish_interrupted(voter: &Voter) -> Result<(), NotLeader> {
    if voter.peers.roster.read(|roster| roster.latest.voter_sets.len() > 1) {
        commit(voter, Change::AddVoterIds([].into())).await?;
    }
    Ok(())
}

/// Has the log copied to `member`, which is not a voter.
pub async fn admit_observer(voter: &Voter, member: &Member) -> Result<(), NotLeader> {
    let is_there =
        |now: &roster::Roster| roster::address(&now.latest, member.id) == Some(&member.address);
    if !voter.peers.roster.read(is_there) {
        commit(voter, Change::SetNodes([(member.id, member.address.clone())].into())).await?;
        info!("copying the quorum's log to controller {} at {}", member.id, member.address);
    }
    Ok(())
}

/// Asks the controller at that very address how it stands.
pub async fn survey(voter: &Voter, member: &Member) -> Result<VoterStatus, rpc::CallError> {
    let mut peer = voter.peers.stranger(member);
    let status = peer.call(&SurveyVoter { from: voter.id }, voter.timing.request).await?;
    voter.sightings.answered(member.id, status.directory_id);
    Ok(status)
}

/// Runs `work` on the present voters, unless another change is under way.
async fn alone<F: Future<Output = Result<(), ChangeError>>>(
    voter: &Voter,
    work: impl FnOnce(Vec<BrokerId>) -> F,
) -> Result<(), ChangeError> {
    let Ok(_only) = voter.voter_change.try_lock() else {
        let why = "Another change of the voters is under way: try again when it has ended.";
        return refuse(ErrorCode::REQUEST_TIMED_OUT, why.into());
    };
    let _turn = voter.membership_turn.lock().await;
    if !voter.leadership.get().is_active {
        return Err(ChangeError::NotLeader);
    }
    finish_interrupted(voter).await?;
    work(voter.peers.voter_ids()).await?;
    info!("the voters of the quorum are now {}", list(&voter.peers.voter_ids()));
    Ok(())
}

pub async fn add(
    voter: &Voter,
    new: &Member,
    directory_id: Uuid,
    patience: Duration,
) -> Result<(), ChangeError> {
    let (Member { id, address }, deadline) = (new, Instant::now() + patience);
    alone(voter, |voters| async move {
        if voters.contains(id) {
            let why = format!("Node {id} is already one of the voters {}.", list(&voters));
            return refuse(ErrorCode::DUPLICATE_VOTER, why);
        }
        let found = match survey(voter, new).await {
            Ok(status) => status.directory_id,
            Err(error) => {
                let why = format!("Controller {id} does not answer at {address}: {error}.");
                return refuse(ErrorCode::REQUEST_TIMED_OUT, why);
            }
        };
        if found != directory_id {
            let why = format!("Controller {id} has directory id {found}, not {directory_id}.");
            return refuse(ErrorCode::INVALID_REQUEST, why);
        }
        store_addresses(voter, &voters, new).await?;
        admit_observer(voter, new).await?;
        let Ok(caught_up) = timeout_at(deadline, catch_up(voter, new)).await else {
            let why = format!(
                "Controller {id} has not caught up with the metadata log in time, and is not a \
                 voter: try again when its lag is 0."
            );
            return refuse(ErrorCode::REQUEST_TIMED_OUT, why);
        };
        caught_up?;
        Ok(commit(voter, Change::AddVoterIds([*id].into())).await?)
    })
    .await
}

/// The newcomer will know the others only by what the log says, and settings may have moved them.
async fn store_addresses(
    voter: &Voter,
    voters: &[BrokerId],
    new: &Member,
) -> Result<(), ChangeError> {
    for Member { id, address } in voter.peers.located(voters) {
        if address.is_loopback() && !new.address.is_loopback() {
            let why = format!(
                "Controller {} could not reach voter {id} at {address}: restart that one with an \
                 address that others can reach in controller.quorum.voters.",
                new.id
            );
            return refuse(ErrorCode::INVALID_REQUEST, why);
        }
        if voter.peers.roster.read(|now| roster::address(&now.latest, id) != Some(&address)) {
            commit(voter, Change::SetNodes([(id, address)].into())).await?;
        }
    }
    Ok(())
}

async fn catch_up(voter: &Voter, new: &Member) -> Result<(), NotLeader> {
    let goal = voter.log.last();
    while voter.leadership.get().is_active {
        if survey(voter, new).await.is_ok_and(|status| status.may_stand && status.last >= goal) {
            return Ok(());
        }
        sleep(CATCH_UP_POLL).await;
    }
    Err(NotLeader)
}

/// A leader that removes itself hands over afterwards, in `observers::tend`.
pub async fn remove(voter: &Voter, id: BrokerId, directory_id: Uuid) -> Result<(), ChangeError> {
    alone(voter, |voters| async move {
        let rest: Vec<BrokerId> = voters.iter().copied().filter(|other| *other != id).collect();
        let known = voter.directory_of(id);
        let fault = if !voters.contains(&id) {
            Some(format!("Node {id} is not one of the voters {}.", list(&voters)))
        } else if directory_id.is_some() && known.is_some() && known != directory_id {
            Some(format!("Voter {id} has directory id {known}, not {directory_id}."))
        } else {
            rest.is_empty().then(|| format!("Node {id} is the last voter, and cannot be removed."))
        };
        if let Some(why) = fault {
            return refuse(ErrorCode::VOTER_NOT_FOUND, why);
        }
        if !has_live_majority(voter, &rest).await {
            let why = format!(
                "Without node {id} the quorum would stop, as no majority of the voters {} \
                 answers: start them, or remove one that is down first.",
                list(&rest)
            );
            return refuse(ErrorCode::REQUEST_TIMED_OUT, why);
        }
        Ok(commit(voter, Change::RemoveVoters([id].into())).await?)
    })
    .await
}

async fn has_live_majority(voter: &Voter, voters: &[BrokerId]) -> bool {
    let (request, mut live) = (SurveyVoter { from: voter.id }, vec![voter.id]);
    let mut replies = voter.peers.ask_all(&request);
    while !roster::is_majority(voters, |id| live.contains(&id)) {
        let Some((id, reply)) = replies.next().await else { return false };
        live.extend(reply.is_ok_and(|status| status.may_stand).then_some(id));
    }
    true
}
