//! Controllers that copy the log without a vote: those to be added, and those that were removed.
//!
//! The leader pushes entries only to the members that the log names. So a controller that hears no
//! leader asks to be named, and the leader strikes out the observers that have long been silent.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use protocol::node::{Member, Observe, VoterStatus};
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::change::{self, Change};
use super::roster::{self, Roster};
use super::seat::FIRST_PAUSE;
use super::voter::Voter;
use super::{Leadership, NotLeader, hand_over};

const MAX_OBSERVERS: usize = 16;
const SILENT_OBSERVER_LIMIT: Duration = Duration::from_secs(30);
/// Long enough for the reply to a leader's own removal to arrive first. A broker that sees a new
/// leader sends its request again, and would be told that there is no such voter.
const TEND_PERIOD: Duration = Duration::from_millis(100);

/// Even a voter asks when it hears nothing for long: it may have been removed while it was away.
pub async fn ask_to_be_named(voter: Arc<Voter>) {
    let is_led = |now: &Leadership| now.is_active || now.leader.is_some_and(|id| id != voter.id);
    let request = Observe { member: Member { id: voter.id, address: voter.address.clone() } };
    voter.seat.wait_until(|_| voter.log.has_joined()).await;
    let (mut pause, mut hints) = (FIRST_PAUSE, Vec::<Member>::new());
    loop {
        voter.leadership.wait_until(|now| !is_led(now)).await;
        if voter.peers.roster.read(|roster| roster.may_stand(voter.id)) {
            pause = voter.timing.lease;
        }
        if timeout(pause, voter.leadership.wait_until(is_led)).await.is_ok() {
            pause = FIRST_PAUSE;
            continue;
        }
        pause = (pause * 2).min(voter.timing.lease);
        let mut targets = voter.peers.seeds();
        let known = voter.peers.located(&voter.peers.voter_ids());
        targets.extend(known.into_iter().chain(hints).map(|it| (it.id, it.address)));
        targets.retain(|(id, _)| *id != voter.id);
        targets.sort();
        targets.dedup();
        let asks = targets.iter().map(|(id, address)| {
            let (mut link, request) = (voter.peers.link_at(*id, address), &request);
            let patience = voter.timing.request;
            async move { link.call(request, patience).await }
        });
        let replies = join_all(asks).await.into_iter().flatten();
        hints = replies.max_by_key(|reply| reply.version).unwrap_or_default().voters;
    }
}

/// It does nothing unless this node leads and can reach `member`, which then asks again.
pub async fn admit(voter: &Voter, member: &Member) {
    let has_place = || {
        voter.peers.roster.read(|now| {
            roster::address(&now.latest, member.id).is_none()
                && now.observers().len() < MAX_OBSERVERS
        })
    };
    let is_wanted = member.id.is_some() && voter.leadership.get().is_active && has_place();
    // One that is ahead of its leader has a later leader, or another history.
    let is_behind = |status: VoterStatus| {
        status.term <= voter.log.ballot().term && status.last <= voter.log.last()
    };
    if is_wanted
        && change::survey(voter, member).await.is_ok_and(is_behind)
        && let Ok(_turn) = voter.membership_turn.try_lock()
        && has_place()
    {
        let _ = change::admit_observer(voter, member).await;
    }
}

/// The leader's chores while the membership is more than one set of voters.
pub async fn tend(voter: Arc<Voter>) {
    let needs_care = |now: &Roster| now.latest.voter_sets.len() > 1 || !now.observers().is_empty();
    loop {
        voter.leadership.wait_until(|now| now.is_active).await;
        let since = Instant::now();
        loop {
            voter.peers.roster.wait_until(needs_care).await;
            sleep(TEND_PERIOD).await;
            if tend_once(&voter, since).await.is_err() {
                break;
            }
        }
    }
}

async fn tend_once(voter: &Voter, leading_since: Instant) -> Result<(), NotLeader> {
    let is_removed = || voter.peers.roster.read(|roster| !roster.may_stand(voter.id));
    // Looked at before the wait for the turn, so that a removal that ends now gets a whole period.
    let was_removed = is_removed();
    let _turn = voter.membership_turn.lock().await;
    let leadership = voter.leadership.get();
    if !leadership.is_active {
        return Err(NotLeader);
    }
    change::finish_interrupted(voter).await?;
    if was_removed {
        sleep(TEND_PERIOD).await;
        if is_removed() {
            hand_over::pass_lead(voter, leadership.term).await;
        }
        return Ok(());
    }
    for id in voter.peers.roster.read(Roster::observers) {
        let heard_at = voter.sightings.of(id).map_or(leading_since, |it| it.at.max(leading_since));
        if id != voter.id && heard_at.elapsed() > SILENT_OBSERVER_LIMIT {
            change::commit(voter, Change::RemoveNodes([id].into())).await?;
            info!("no longer copying the quorum's log to controller {id}, which is silent");
        }
    }
    Ok(())
}
