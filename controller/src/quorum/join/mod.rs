//! The rule for a node that starts empty, and so may have lost a voter's promises with a disk.
//!
//! It hears from every other voter before it acknowledges anything. Their highest term is at least
//! any that it ever voted in, and their most complete log holds whatever its acknowledgements
//! helped to commit. So it adopts that term, and votes only once its own log is as complete. On a
//! first start, all logs end in the entry that it has written itself, and it votes at once.

mod rule;

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use host::Watch;
use protocol::node::{EntryId, SurveyVoter, VoterStatus};
use protocol::{Address, BrokerId};
use tokio::time::{Instant, sleep};
use tracing::info;

use super::peers::list;
use super::seat::FIRST_PAUSE;
use super::voter::Voter;
use super::{check, roster};
use rule::Verdict;

/// Voters that start together find each other sooner than this, and log nothing.
const REPORT_PERIOD: Duration = Duration::from_secs(1);
const REMINDER_PERIOD: Duration = Duration::from_secs(60);

/// A bootstrap server has no id.
type Target = (BrokerId, Address);

#[derive(Default)]
struct Survey {
    heard: BTreeMap<BrokerId, VoterStatus>,
    /// Each target that has been tried, with what went wrong last.
    tried: BTreeMap<Target, Option<String>>,
}

pub async fn join(voter: &Voter) {
    if !voter.log.has_joined() {
        let survey = Watch::<Survey>::default();
        let (term, goal) = tokio::select! {
            biased;
            found = hear_enough(voter, &survey) => found,
            never = report(voter, &survey) => match never {},
        };
        if !voter.adopt(term).await || voter.log.join(goal).is_err() {
            return std::future::pending().await; // The node is stopping.
        }
        voter.update(|_, _| ());
    }
    if let Some(EntryId { term, index }) = voter.log.goal() {
        info!(
            "this controller started empty in a quorum that has a log: it gives no vote until a \
             leader has filled it up to entry {index} of term {term}"
        );
    }
}

/// The highest term, and the end of the most complete log.
async fn hear_enough(voter: &Voter, survey: &Watch<Survey>) -> (u64, EntryId) {
    let (mut asked, mut polls) = (BTreeSet::new(), FuturesUnordered::new());
    loop {
        let step = survey.wait_for(|survey| {
            if let Some(found) = conclude(voter, survey) {
                return Some(Ok(found));
            }
            targets(voter, survey).into_iter().find(|target| !asked.contains(target)).map(Err)
        });
        let step = tokio::select! {
            biased;
            step = step => step,
            Some(never) = polls.next() => match never {},
        };
        match step {
            Ok(found) => return found,
            Err(target) => {
                asked.insert(target.clone());
                polls.push(poll(voter, target, survey));
            }
        }
    }
}

fn targets(voter: &Voter, survey: &Survey) -> Vec<Target> {
    let mut targets = voter.peers.seeds();
    if let Some(best) = rule::most_complete(&survey.heard) {
        let locate = |id: &BrokerId| Some((*id, roster::address(&best.membership, *id)?.clone()));
        targets.extend(best.voters.iter().filter(|id| **id != voter.id).filter_map(locate));
    }
    targets
}

fn conclude(voter: &Voter, survey: &Survey) -> Option<(u64, EntryId)> {
    let first = voter.peers.configured_ids();
    match rule::judge(voter.id, &first, &survey.heard) {
        Verdict::Join => {}
        // Only a leader's word counts: any other may have slept through a change of the voters.
        Verdict::Mismatch(id, theirs) if survey.heard[&id].leading_term > 0 => {
            voter.host.halt(format!(
                "controller.quorum.voters lists {}, but voter {id} belongs to a quorum of \
                 {theirs}: set it as on the other controllers or, to add this one, set \
                 controller.quorum.bootstrap.servers instead",
                list(&first)
            ));
            return None;
        }
        _ => return None,
    }
    let term = survey.heard.values().map(|status| status.term).max().unwrap_or(0);
    let goal = survey.heard.values().map(|status| status.last).max().unwrap_or_default();
    // A bootstrap server may know of a quorum that this node must not found a second time.
    let is_tried = |seed: &Target| survey.tried.contains_key(seed);
    (goal.term > 0 || voter.peers.seeds().iter().all(is_tried)).then_some((term, goal))
}

/// Keeps asking, as an answer that settles nothing now may do so later.
async fn poll(voter: &Voter, target: Target, survey: &Watch<Survey>) -> Infallible {
    let mut link = voter.peers.link_at(target.0, &target.1);
    let (request, mut pause) = (SurveyVoter { from: voter.id }, FIRST_PAUSE);
    loop {
        let called = voter.peer_called.notified();
        let answer = link.call(&request, voter.timing.request).await;
        let has_answered = answer.is_ok();
        let answer = answer.map_err(|error| error.to_string()).and_then(|status| {
            let is_sound = check::is_sane(status.term)
                && check::could_precede(status.last, status.term)
                && (status.id == target.0 || !target.0.is_some());
            is_sound.then_some(status).ok_or_else(|| "its reply makes no sense".to_owned())
        });
        survey.update(|survey| {
            survey.tried.insert(target.clone(), answer.as_ref().err().cloned());
            if let Some(status) = answer.ok().filter(|status| status.id != voter.id) {
                survey.heard.insert(status.id, status);
            }
        });
        tokio::select! {
            biased;
            // Two nodes that answer each other would wake each other without end.
            () = called, if !has_answered => pause = FIRST_PAUSE,
            () = sleep(pause) => pause = (pause * 2).min(voter.timing.heartbeat),
        }
    }
}

async fn report(voter: &Voter, survey: &Watch<Survey>) -> Infallible {
    let (mut reported, mut remind_at) = (None, Instant::now());
    loop {
        sleep(REPORT_PERIOD).await;
        let (verdict, line) = survey.read(|survey| {
            let verdict = rule::judge(voter.id, &voter.peers.configured_ids(), &survey.heard);
            let line = explain(voter, survey, &verdict);
            (Some(verdict), line)
        });
        if verdict != reported || Instant::now() >= remind_at {
            info!("{line}");
            (reported, remind_at) = (verdict, Instant::now() + REMINDER_PERIOD);
        }
    }
}

fn explain(voter: &Voter, survey: &Survey, verdict: &Verdict) -> String {
    let name = |target: &Target| {
        let state = match survey.tried.get(target) {
            None => "no reply yet",
            Some(None) => "it answers",
            Some(Some(fault)) => fault,
        };
        match target {
            (id, address) if id.is_some() => format!("voter {id} at {address} ({state})"),
            (_, address) => format!("{address} ({state})"),
        }
    };
    let targets = BTreeSet::from_iter(targets(voter, survey));
    let names = |wanted: &dyn Fn(BrokerId) -> bool| {
        Vec::from_iter(targets.iter().filter(|(id, _)| wanted(*id)).map(name)).join(" and ")
    };
    match verdict {
        Verdict::Await(silent) => format!(
            "this controller is empty, so it must hear from the voters before it takes part: \
             waiting for {}",
            names(&|id| silent.contains(&id))
        ),
        Verdict::Mismatch(id, theirs) => format!(
            "this controller is empty, and waiting for voter {id}: its controller.quorum.voters \
             lists {theirs}, and must be the same as here"
        ),
        Verdict::Search | Verdict::Join => format!(
            "this controller is empty, and looks for a running quorum at {}; to found a new one, \
             empty metadata.log.dir and format with --standalone or --initial-controllers",
            names(&|_| true)
        ),
    }
}
