//! Electing when no replica is known to be complete: ask them all, and take the longest log.

use std::collections::BTreeMap;

use metadata::Partition;
use protocol::messages::EpochEnd;
use protocol::node::{EpochHistory, IsrMember, Leaderless, SurveyedLog};
use protocol::{BrokerId, ErrorCode, Refusal};

use super::note::list;
use super::{Draft, Occasion};

/// One replica's answer.
pub type Answer = (IsrMember, SurveyedLog, EpochHistory);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Patience {
    /// Wait for every replica.
    Full,
    /// The few seconds for those that are unlikely to have the most are over.
    Spent,
    /// An operator has asked for a leader now.
    Overridden,
}

impl Draft {
    /// The leaderless partitions that will not get a leader just by a broker's return.
    pub fn recoverable(&self) -> Vec<Leaderless> {
        let (mut found, mut allows_unclean) = (Vec::new(), BTreeMap::new());
        for (partition, topic, state) in self.image.leaderless() {
            let look_up = || self.topic_config(topic).unclean_leader_election;
            if has_no_seats(state) || *allows_unclean.entry(topic.id).or_insert_with(look_up) {
                found.push(Leaderless { partition, leader_epoch: state.leader_epoch });
            }
        }
        found
    }

    /// Elects, or says what it waits for.
    pub fn recover(
        &mut self,
        asked: Leaderless,
        answers: &[Answer],
        patience: Patience,
    ) -> Result<(), Refusal> {
        let current = self
            .image
            .partition(asked.partition)
            .filter(|(_, it)| it.leader_epoch == asked.leader_epoch);
        let Some((topic, state)) = current.filter(|(_, state)| !state.leader.is_some()) else {
            return Err(
                ErrorCode::ELECTION_NOT_NEEDED.because("The partition has changed meanwhile.")
            );
        };
        // An earlier process's answer describes a log that may be gone.
        let counts = |(from, ..): &&Answer| {
            self.is_current(from.id, from.epoch)
                && self.image.can_serve(state, from.id)
                && state.replicas.contains(&from.id)
        };
        let answers: Vec<&Answer> = answers.iter().filter(counts).collect();
        let is_silent = |id: &BrokerId| answers.iter().all(|(from, ..)| from.id != *id);
        let allows_unclean = self.topic_config(topic).unclean_leader_election;
        if !(has_no_seats(state) || allows_unclean || patience == Patience::Overridden) {
            return Err(
                ErrorCode::ELECTION_NOT_NEEDED.because("Unclean election has been turned off.")
            );
        }
        let is_awaited = |id: &BrokerId| match patience {
            Patience::Full => has_no_seats(state) || self.image.can_serve(state, *id),
            Patience::Spent => !allows_unclean && state.once_complete.contains(id),
            Patience::Overridden => false,
        };
        let silent: Vec<BrokerId> = state.replicas.iter().copied().filter(is_silent).collect();
        let awaited: Vec<BrokerId> = silent.iter().copied().filter(is_awaited).collect();
        let Some(&(winner, log, _)) = longest(&answers, state).filter(|_| awaited.is_empty())
        else {
            let why = match awaited.is_empty() {
                true => format!("one of brokers {}", list(&silent)),
                false => format!("brokers {}, which may hold the longest log", list(&awaited)),
            };
            return Err(
                ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE.because(format!("It waits for {why}."))
            );
        };
        let unheard = if silent.is_empty() {
            String::new()
        } else {
            format!(" (brokers {} did not answer)", list(&silent))
        };
        let passes_over_a_complete_one =
            !has_no_seats(state) || silent.iter().any(|id| state.once_complete.contains(id));
        let (end, manner) =
            (log.log_end, if passes_over_a_complete_one { "chosen uncleanly, as " } else { "" });
        let cause = format!(
            "{manner}its log is the longest{unheard}; records from offset {end} on may be lost"
        );
        let mut wanted = Partition::clone(state);
        // Otherwise they still count: the winner may lose its disk before any has caught up.
        if passes_over_a_complete_one {
            wanted.once_complete.clear();
        }
        self.revise(asked.partition, wanted, Occasion::Appointment(winner.id), &cause.into());
        Ok(())
    }
}

fn has_no_seats(state: &Partition) -> bool {
    state.isr.is_empty() && state.elr.is_empty()
}

/// The highest last epoch and then the highest end. Of equals, the earliest in the assignment.
///
/// A later epoch alone proves nothing: a deposed leader may hold a batch of its own where the others
/// have since committed older ones. So a replica that had no seat must also hold all of the best log
/// among those that had one, which is complete unless every one of them has lost records.
fn longest<'a>(answers: &[&'a Answer], state: &Partition) -> Option<&'a Answer> {
    // A log that retention has emptied has no epoch to rank it by. But only committed records are
    // ever deleted, so a log that ends before it starts lacks some.
    let emptied = answers.iter().filter(|(_, log, _)| !log.last_epoch.is_some());
    let committed = emptied.map(|(_, log, _)| log.log_start).max().unwrap_or_default();
    let candidates = || answers.iter().copied().filter(|(_, log, _)| log.log_end >= committed);
    let rank = |(from, log, _): &&Answer| {
        let place = state.replicas.iter().position(|&id| id == from.id);
        (log.last_epoch, log.log_end, std::cmp::Reverse(place))
    };
    let had_seat = |(from, ..): &&Answer| state.once_complete.contains(&from.id);
    let best_seated = candidates().filter(had_seat).max_by_key(rank);
    let is_safe = |answer: &&Answer| best_seated.is_none_or(|(_, best, _)| holds(answer, best));
    candidates().filter(is_safe).max_by_key(rank)
}

/// Whether the answer shows that its log has all of `other`, or had it until retention took it.
fn holds((_, log, history): &Answer, other: &SurveyedLog) -> bool {
    // Two logs agree as far as both have batches of one epoch.
    let last = EpochEnd { epoch: log.last_epoch, end: log.log_end };
    let reaches = |it: &EpochEnd| it.epoch == other.last_epoch && it.end >= other.log_end;
    // An emptied log names no epoch, so nothing shows that records below its end are the right ones.
    log.log_start >= other.log_end
        || (other.last_epoch.is_some() && (reaches(&last) || history.ends.iter().any(reaches)))
}
