//! Passing the lead on before a planned stop, or after the leader's own removal.

use std::cmp::Reverse;

use futures_util::StreamExt;
use protocol::BrokerId;
use protocol::node::{HandOver, SurveyVoter};
use tokio::time::{Instant, timeout, timeout_at};

use super::voter::Voter;

pub async fn step_down(voter: &Voter) {
    let leading_term = voter.update(|seat, _| {
        seat.is_retired = true;
        seat.leading_term()
    });
    if let Some(term) = leading_term {
        pass_lead(voter, term).await;
    }
}

pub async fn pass_lead(voter: &Voter, term: u64) {
    let _ = timeout(voter.timing.lease, hand_over(voter, term)).await;
    voter.update(|seat, _| seat.is_handing_over = false);
}

async fn hand_over(voter: &Voter, term: u64) {
    for successor in successors(voter).await {
        // A log that grew meanwhile would cost the successor this node's vote.
        voter.update(|seat, _| seat.is_handing_over = true);
        let request = HandOver { leader: voter.id, term, last: voter.log.last() };
        let reply = voter.peers.link(successor).call(&request, voter.timing.silence).await;
        if reply.is_ok_and(|reply| reply.will_stand) {
            return voter
                .leadership
                .wait_until(|now| now.term > term && now.leader.is_some())
                .await;
        }
    }
}

/// The live voters that may stand, with the most complete log first.
async fn successors(voter: &Voter) -> Vec<BrokerId> {
    let (own_last, request) = (voter.log.last(), SurveyVoter { from: voter.id });
    let mut replies = voter.peers.ask_all(&request);
    let deadline = Instant::now() + voter.timing.heartbeat;
    let mut found = Vec::new();
    while let Ok(Some((id, reply))) = timeout_at(deadline, replies.next()).await {
        if let Some(status) = reply.ok().filter(|status| status.may_stand) {
            found.push((Reverse(status.last), id));
            if status.last >= own_last {
                break; // None can be better, so a silent voter need not be waited for.
            }
        }
    }
    found.sort();
    found.into_iter().map(|(_, id)| id).collect()
}
