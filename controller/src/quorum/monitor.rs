//! The tasks that follow Raft's state and keep its time.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::StreamExt;
use openraft::async_runtime::WatchReceiver;
use openraft::{Instant as _, RaftMetrics, ServerState};
use protocol::node::SurveyVoter;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};
use tracing::info;

use super::raft::{self, Types};
use super::seat::Progress;
use super::voter::Voter;

/// Copies Raft's state into the seat, and halts the node if Raft fails.
pub async fn observe(voter: Arc<Voter>) {
    let mut metrics = voter.raft.metrics();
    let (mut is_catching_up, mut memberships) = (false, None);
    let failure = loop {
        let (term, progress) = {
            let now = metrics.borrow_and_update();
            if let Err(fatal) = &now.running_state {
                break fatal.to_string();
            }
            let ids = (*now.membership_config.log_id(), *now.committed_membership_config.log_id());
            if memberships.replace(ids) != Some(ids) && ids.0.is_some() {
                voter.peers.roster.set(raft::roster(&now));
            }
            if now.current_leader.is_some()
                && voter.log.goal().is_none()
                && now.last_applied.is_some_and(|it| {
                    it.leader_id.term == now.current_term && Some(it.index) == now.last_log_index
                })
            {
                voter.has_been_current.store(true, Relaxed);
            }
            (now.current_term, progress(&voter, &now))
        };
        let elected = |seat: &mut super::seat::Seat, now| {
            seat.observe(term, progress, now).then_some(seat.standing_reason)
        };
        if let Some(reason) = voter.update(elected) {
            info!("node {} is elected leader of the quorum in term {term}: {reason}", voter.id);
        }
        if std::mem::replace(&mut is_catching_up, voter.log.goal().is_some()) && !is_catching_up {
            info!("this controller has caught up with the quorum's log, and may vote from now on");
        }
        if metrics.changed().await.is_err() {
            break "its task ended".to_owned();
        }
    };
    if !voter.seat.read(|seat| seat.is_stopped) {
        let failure = failure.replace('\n', " ");
        voter.host.halt(format!("the Raft quorum failed ({failure}): restart this node"));
        voter.update(|seat, _| seat.stop());
    }
}

fn progress(voter: &Voter, metrics: &RaftMetrics<Types>) -> Option<Progress> {
    (metrics.state == ServerState::Leader).then(|| Progress {
        majority_at: match voter.peers.roster.read(|roster| roster.is_only_voter(voter.id)) {
            true => Some(Instant::now()),
            false => {
                metrics.last_quorum_acked.and_then(|at| Instant::now().checked_sub(at.elapsed()))
            }
        },
        has_applied_all: metrics.last_applied.is_some_and(|applied| {
            applied.leader_id.term == metrics.current_term
                && Some(applied.index) == metrics.last_log_index
        }),
    })
}

/// Stands in for openraft's own ticker, which would wake every voter fifty times a second.
pub async fn send_heartbeats(voter: Arc<Voter>) {
    let mut surveys = JoinSet::new();
    loop {
        voter.peers.roster.wait_until(|roster| roster.latest.members.len() > 1).await;
        voter.leadership.wait_until(|now| now.leader == Some(voter.id)).await;
        if !voter.peers.roster.read(|roster| roster.is_only_voter(voter.id)) {
            voter.update(|seat, now| seat.expire_lease(now));
        }
        if voter.raft.trigger().heartbeat().await.is_err() {
            return;
        }
        while surveys.try_join_next().is_some() {}
        if let Some(term) = voter.seat.read(|seat| seat.lagging_term(Instant::now())) {
            surveys.spawn(timeout(voter.timing.lease, reach_majority(voter.clone(), term)));
        }
        sleep(voter.host.until_tick(voter.timing.heartbeat)).await;
    }
}

/// Tells followers that wait for their disks from followers that are gone. Turning inactive for the
/// former would fail the change that they are syncing, which is then sent again and meets itself.
async fn reach_majority(voter: Arc<Voter>, term: u64) {
    let (request, asked_at) = (SurveyVoter { from: voter.id }, Instant::now());
    let (mut replies, mut reached) = (voter.peers.ask_all(&request), vec![voter.id]);
    while let Some((id, reply)) = replies.next().await {
        reached.extend(reply.is_ok_and(|status| status.term == term).then_some(id));
        if voter.peers.is_quorum(&reached) {
            return voter.update(|seat, _| seat.reach(term, asked_at));
        }
    }
}

pub async fn take_snapshots(voter: Arc<Voter>) {
    loop {
        voter.snapshots.is_due.notified().await;
        if voter.raft.trigger().snapshot().await.is_err() {
            return;
        }
    }
}
