//! Standing for election, and noticing at once that the leader's process has died.

use std::sync::Arc;

use futures_util::StreamExt;
use protocol::node::{PreVote, SurveyVoter};
use tokio::time::{Instant, sleep, sleep_until, timeout, timeout_at};

use super::seat::{Reason, Seat};
use super::voter::Voter;

pub async fn stand_when_due(voter: &Voter) {
    loop {
        wait_until_due(voter).await;
        let (may_stand, last) = (voter.may_stand(), voter.log.last());
        let turn = voter.update(|seat, now| {
            let invited_by = seat.invited_by.take();
            if invited_by.is_none() && seat.followed().is_some() {
                seat.give_up_on_leader();
                return None; // A rival may be backed meanwhile, so look again at what is due.
            }
            if !may_stand || seat.is_retired {
                return None;
            }
            seat.canvass(last, now);
            Some(invited_by)
        });
        match turn {
            None => continue,
            // The others still hear the leader, and would refuse a pre-vote.
            Some(Some(leader)) => stand(voter, Some(Reason::Invited(leader))).await,
            Some(None) => {
                let highest_term = tokio::select! {
                    biased;
                    () = voter.seat.wait_until(|seat| !seat.is_campaigning()) => None,
                    won = canvass(voter) => won,
                };
                if let Some(term) = highest_term
                    && voter.adopt(term).await
                    && voter.seat.read(Seat::is_campaigning)
                {
                    stand(voter, None).await;
                }
            }
        }
        let extra = voter.random_up_to(voter.timing.jitter);
        voter.update(|seat, now| seat.end_campaign(extra, now));
    }
}

async fn wait_until_due(voter: &Voter) {
    let extra = voter.random_up_to(voter.timing.jitter);
    let due = |seat: &Seat| seat.due(voter.may_stand(), extra);
    loop {
        let at = voter.seat.wait_for(due).await;
        if at <= Instant::now() {
            return;
        }
        tokio::select! {
            biased;
            // Also when it moves later, so that the timer never wakes a follower that is led.
            () = voter.seat.wait_until(|seat| due(seat) != Some(at)) => {}
            () = sleep_until(at) => {}
        }
    }
}

/// The pre-vote. If a majority would vote for this node, the highest term among them.
async fn canvass(voter: &Voter) -> Option<u64> {
    let mut term = voter.log.ballot().term;
    let request = PreVote { candidate: voter.id, term, last: voter.log.last() };
    let mut replies = voter.peers.ask_all(&request);
    let mut deadline = Instant::now() + voter.timing.request;
    let mut granted = vec![voter.id];
    while !voter.peers.is_quorum(&granted) {
        let (id, reply) = timeout_at(deadline, replies.next()).await.ok()??;
        match reply {
            Ok(reply) if reply.is_granted && super::check::is_sane(reply.ballot.term) => {
                granted.push(id);
                term = term.max(reply.ballot.term);
            }
            // That voter may relent in a moment, so do not wait long for a silent one.
            Ok(_) => deadline = deadline.min(Instant::now() + voter.timing.heartbeat),
            Err(_) => voter.update(|seat, _| seat.unreached.push(id)),
        }
    }
    Some(term)
}

async fn stand(voter: &Voter, reason: Option<Reason>) {
    let (term, extra) = (voter.log.ballot().term + 1, voter.random_up_to(voter.timing.jitter));
    let patience = voter.update(|seat, now| {
        seat.standing_reason = reason.unwrap_or(seat.reason);
        seat.stand(extra, now)
    });
    if voter.raft.trigger().elect(false).await.is_err() {
        return;
    }
    let is_decided = |seat: &Seat| {
        let now = seat.leadership();
        now.term > term || (now.term == term && now.leader.is_some())
    };
    let waited = async {
        sleep(patience).await;
        // The others are asked only once this vote is synced, and their disks may be as slow.
        if voter.log.synced().await.is_ok() {
            sleep(2 * voter.log.last_sync_time()).await;
        }
    };
    tokio::select! {
        biased;
        () = voter.seat.wait_until(is_decided) => {}
        _ = timeout(voter.timing.longest_vote(), waited) => {}
    }
}

/// Asks the leader whether it still leads, each time that a connection from it closes.
pub async fn probe_suspects(voter: Arc<Voter>) {
    loop {
        let reign = voter.seat.wait_for(|seat| seat.suspect).await;
        voter.update(|seat, _| seat.suspect = None);
        let (mut link, survey) = (voter.peers.link(reign.leader), SurveyVoter { from: voter.id });
        let reason = match link.call(&survey, voter.timing.silence).await {
            Err(error) if error.is_refusal() => Reason::Dead(reign.leader),
            // No process takes up its predecessor's term, so this unmasks another incarnation too.
            Ok(status) if status.leading_term < reign.term => Reason::Resigned(reign.leader),
            _ => continue,
        };
        voter.update(|seat, now| seat.lose(reign, reason, now));
    }
}
