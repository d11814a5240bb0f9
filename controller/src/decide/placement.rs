//! Where a new topic's replicas go.
//!
//! In order of weight: a partition spans as many racks as it can; the topic is even over the
//! brokers; the cluster is. A fenced broker can take a replica, so that a topic can be made while a
//! node is down, but it is the last choice within its rack and never leads.

use metadata::{BrokerState, Image};
use protocol::{BrokerId, ErrorCode, Refusal};

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Count {
    in_topic: usize,
    in_cluster: usize,
}

impl Count {
    fn add(&mut self) {
        self.in_topic += 1;
        self.in_cluster += 1;
    }
}

struct Candidate {
    id: BrokerId,
    rack: Option<String>,
    is_fenced: bool,
    leaders: Count,
    replicas: Count,
}

pub struct Placer {
    /// In order of id.
    candidates: Vec<Candidate>,
}

impl Placer {
    pub fn new(image: &Image) -> Self {
        let usable =
            image.brokers.values().filter(|broker| broker.state != BrokerState::ShuttingDown);
        let candidates = usable.map(|broker| Candidate {
            id: broker.id,
            rack: broker.rack.clone(),
            is_fenced: broker.state == BrokerState::Fenced,
            leaders: Count { in_topic: 0, in_cluster: image.load_of(broker.id).preferred },
            replicas: Count { in_topic: 0, in_cluster: image.load_of(broker.id).replicas },
        });
        Self { candidates: candidates.collect() }
    }

    /// Each partition's replicas, the preferred leader first.
    pub fn place(
        &mut self,
        partitions: usize,
        factor: usize,
    ) -> Result<Vec<Vec<BrokerId>>, Refusal> {
        let refuse = |why: String| ErrorCode::INVALID_REPLICATION_FACTOR.because(why);
        if factor > self.candidates.len() {
            let brokers = self.candidates.len();
            return Err(refuse(format!(
                "The replication factor is {factor}, but only {brokers} broker(s) are registered."
            )));
        }
        for candidate in &mut self.candidates {
            (candidate.leaders.in_topic, candidate.replicas.in_topic) = (0, 0);
        }
        // Leaders first, so that followers can even out around all of them.
        let leaders: Option<Vec<_>> = (0..partitions).map(|_| self.next_leader()).collect();
        let leaders = leaders.ok_or_else(|| refuse("Every broker is fenced.".to_owned()))?;
        Ok(leaders
            .into_iter()
            .map(|(leader, turn)| self.replicas_for(leader, turn, factor))
            .collect())
    }

    /// A candidate, and how many partitions it led before.
    fn next_leader(&mut self) -> Option<(usize, usize)> {
        let active =
            self.candidates.iter_mut().enumerate().filter(|(_, candidate)| !candidate.is_fenced);
        let (at, leader) = active.min_by_key(|(_, candidate)| candidate.leaders)?;
        let turn = leader.leaders.in_cluster;
        leader.leaders.add();
        leader.replicas.add();
        Some((at, turn))
    }

    fn replicas_for(&mut self, leader: usize, turn: usize, factor: usize) -> Vec<BrokerId> {
        let (mut chosen, count) = (vec![leader], self.candidates.len());
        while chosen.len() < factor {
            let free =
                (1..count).map(|step| (leader + step) % count).filter(|at| !chosen.contains(at));
            let best = free.min_by_key(|&at| {
                let candidate = &self.candidates[at];
                let rack_mates =
                    chosen.iter().filter(|&&other| self.candidates[other].rack == candidate.rack);
                (rack_mates.count(), candidate.is_fenced, candidate.replicas)
            });
            let Some(best) = best else { break };
            self.candidates[best].replicas.add();
            chosen.push(best);
        }
        // The second replica takes over, so vary it: a dead broker's load then spreads.
        let followers = &mut chosen[1..];
        followers.sort_by_key(|&at| (at + count - leader) % count);
        followers.rotate_left(turn % followers.len().max(1));
        chosen.into_iter().map(|at| self.candidates[at].id).collect()
    }
}
