//! The rule for a voter that starts empty, and so may have lost its promises with a disk.
//!
//! It hears from every other voter before it acknowledges anything. Their highest term is at least
//! any that it ever voted in, and their most complete log holds whatever its acknowledgements
//! helped to commit. So it adopts that term, and votes only once its own log is as complete. On a
//! first start, all logs end in the entry that it has written itself, and it votes at once.

use std::collections::BTreeMap;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use protocol::BrokerId;
use protocol::node::{EntryId, SurveyVoter, VoterStatus};
use tokio::time::{Instant, sleep};
use tracing::info;

use super::check;
use super::peers::list;
use super::seat::FIRST_PAUSE;
use super::voter::Voter;

/// Voters that start together find each other sooner than this, and log nothing.
const REPORT_PERIOD: Duration = Duration::from_secs(1);
const REMINDER_PERIOD: Duration = Duration::from_secs(60);

/// The voters that have not answered, each with what went wrong last.
type Awaited = Mutex<BTreeMap<BrokerId, String>>;

pub async fn join(voter: &Voter) {
    if !voter.log.has_joined() {
        let others = || voter.peers.others();
        let awaited = Mutex::new(others().map(|id| (id, "no reply yet".to_owned())).collect());
        let statuses = tokio::select! {
            biased;
            statuses = join_all(others().map(|id| survey(voter, id, &awaited))) => statuses,
            never = report(voter, &awaited) => match never {},
        };
        let term = statuses.iter().map(|status| status.term).max().unwrap_or(0);
        let goal = statuses.iter().map(|status| status.last).max().unwrap_or_default();
        if !voter.adopt(term).await || voter.log.join(goal).is_err() {
            return std::future::pending().await; // The node is stopping.
        }
        voter.update(|_, _| ());
    }
    if let Some(EntryId { term, index }) = voter.log.goal() {
        info!(
            "this voter started empty in a quorum that has a log: it votes once a leader has \
             filled it up to entry {index} of term {term}"
        );
    }
}

async fn survey(voter: &Voter, id: BrokerId, awaited: &Awaited) -> VoterStatus {
    let (mut link, request) = (voter.peers.link(id), SurveyVoter { from: voter.id });
    let mut pause = FIRST_PAUSE;
    loop {
        let called = voter.peer_called.notified();
        let answer = link.call(&request, voter.timing.request).await;
        let has_answered = answer.is_ok();
        let fault = match answer {
            Ok(status) => match check_status(voter, id, &status) {
                Ok(()) => {
                    awaited.lock().remove(&id);
                    return status;
                }
                Err(fault) => fault,
            },
            Err(error) => error.to_string(),
        };
        awaited.lock().insert(id, fault);
        tokio::select! {
            biased;
            // Two voters that reject each other's answers would wake each other without end.
            () = called, if !has_answered => pause = FIRST_PAUSE,
            () = sleep(pause) => pause = (pause * 2).min(voter.timing.heartbeat),
        }
    }
}

fn check_status(voter: &Voter, id: BrokerId, status: &VoterStatus) -> Result<(), String> {
    if !check::is_sane(status.term) || !check::could_precede(status.last, status.term) {
        return Err("its reply makes no sense".to_owned());
    }
    let own = voter.peers.ids();
    if status.voters == own {
        return Ok(());
    }
    let theirs = list(&status.voters);
    if status.last.term > 0 {
        voter.host.halt(format!(
            "controller.quorum.voters lists {}, but voter {id} belongs to a quorum of {theirs}: \
             set it as on the other controllers",
            list(&own)
        ));
    }
    Err(format!("its controller.quorum.voters lists {theirs}, and must be the same as here"))
}

async fn report(voter: &Voter, awaited: &Awaited) -> std::convert::Infallible {
    let (mut reported, mut remind_at) = (Vec::new(), Instant::now());
    loop {
        sleep(REPORT_PERIOD).await;
        let awaited = awaited.lock().clone();
        if awaited.keys().eq(&reported) && Instant::now() < remind_at {
            continue;
        }
        let describe = |(id, fault): (&BrokerId, &String)| {
            format!("voter {id} at {} ({fault})", voter.peers.link(*id).address)
        };
        let names: Vec<String> = awaited.iter().map(describe).collect();
        info!(
            "this voter is empty, so it must hear from every other before it takes part: waiting \
             for {}",
            names.join(" and ")
        );
        (reported, remind_at) = (awaited.into_keys().collect(), Instant::now() + REMINDER_PERIOD);
    }
}
