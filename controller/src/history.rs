//! What this controller has decided about partitions since it started, for metrics and the console.

use std::collections::VecDeque;

use protocol::node::PastElection;

use crate::decide::{Election, Note};

const KEPT_ELECTIONS: usize = 200;
/// Where a new leader came from. The last is for a partition that was left without one.
pub const ELECTION_KINDS: [&str; 4] = ["isr", "elr", "unclean", "none"];

/// Each counts partitions.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// By [`ELECTION_KINDS`].
    pub elections: [u64; ELECTION_KINDS.len()],
    pub isr_shrinks: u64,
    pub isr_expansions: u64,
}

#[derive(Default)]
pub struct History {
    pub tally: Tally,
    /// Newest first.
    pub elections: VecDeque<PastElection>,
}

impl History {
    pub fn record(&mut self, note: &Note, time_ms: i64) {
        let Note::Partition { topic, indexes, old, new, election, cause } = note else { return };
        let count = indexes.len() as u64;
        self.tally.isr_shrinks += count * u64::from(old.isr.iter().any(|it| !new.isr.contains(it)));
        self.tally.isr_expansions +=
            count * u64::from(new.isr.iter().any(|it| !old.isr.contains(it)));
        let kind = match election {
            Some(Election::Isr) => 0,
            Some(Election::Elr) => 1,
            Some(Election::Appointed) => 2,
            None if old.leader.is_some() && !new.leader.is_some() => 3,
            None => return,
        };
        self.tally.elections[kind] += count;
        self.elections.truncate(KEPT_ELECTIONS - 1);
        self.elections.push_front(PastElection {
            time_ms,
            topic: topic.to_string(),
            partitions: indexes.clone(),
            previous: old.leader,
            leader: new.leader,
            leader_epoch: new.leader_epoch,
            kind: ELECTION_KINDS[kind].into(),
            cause: cause.to_string(),
        });
    }
}
