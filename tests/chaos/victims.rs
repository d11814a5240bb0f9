//! Whom a fault hits, and whether it may do so now.

use protocol::BrokerId;

use crate::nemesis::Nemesis;
use crate::plan::{Fault, Kind, Target};
use crate::support::PartitionState;

impl Nemesis<'_> {
    /// `None` while there is nobody who fits.
    pub fn victims(&mut self, fault: Fault) -> Option<Vec<i32>> {
        let mut able = self.stage.cluster.ids.clone();
        able.retain(|&id| self.can_suffer(id, fault.kind));
        let (choice, cluster) = (fault.choice, &self.stage.cluster);
        match fault.target {
            Target::Leader => {
                let writers = self.workload.awaited.len();
                let mut turns = (0..writers).map(|at| (choice + at) % writers);
                let leader = turns.find_map(|writer| self.leader_awaited_by(writer, &able))?;
                able = vec![leader];
            }
            Target::ActiveController => {
                let active = cluster.active_controller()?;
                able.retain(|&id| id == active);
            }
            Target::Any => prefer(&mut able, |id| self.is_unsteady(id)),
            Target::Broker => able.retain(|id| cluster.brokers.contains_key(id)),
            Target::Voter | Target::Majority => {
                able.retain(|id| cluster.controllers.contains_key(id));
            }
            Target::Follower | Target::Replica => {
                let partition = &self.workload.partitions[choice % self.workload.partitions.len()];
                let views = self.stage.views();
                let states = views.iter().filter_map(|view| PartitionState::find(view, partition));
                let state = states.max_by_key(|state| state.leader_epoch)?;
                able.retain(|&id| state.replicas.contains(&id) && !self.ailments.contains_key(&id));
                let wants_leader = fault.target == Target::Replica;
                prefer(&mut able, |id| (state.leader == Some(id)) == wants_leader);
            }
        }
        let voters = self.stage.cluster.controllers.len();
        let count = match fault.target {
            Target::Majority if choice % 4 == 0 => voters,
            Target::Majority => voters / 2 + 1,
            _ => 1,
        };
        let chosen = (0..count).map(|at| able[(choice / 4 + at) % able.len()]);
        (able.len() >= count).then(|| chosen.collect())
    }

    fn can_suffer(&mut self, id: i32, kind: Kind) -> bool {
        let cluster = &mut self.stage.cluster;
        let (is_broker, is_voter) =
            (cluster.brokers.contains_key(&id), cluster.controllers.contains_key(&id));
        let is_free = !self.ailments.contains_key(&id);
        // With min ISR 2, the promise allows one replica to be without its records.
        let may_lose_records = !is_broker || self.short_broker.is_none_or(|short| short == id);
        let may_lose_votes = !is_voter || self.empty_voter.is_none_or(|empty| empty == id);
        cluster.is_up(id)
            && match kind {
                // Earlier, it has no handler for the signal.
                Kind::Terminate => is_free && cluster.process(id).has_said(" listens on "),
                Kind::ShortPause | Kind::LongPause | Kind::QuorumPaused => is_free,
                Kind::LostTail => may_lose_records,
                Kind::WipedBroker | Kind::WipedVoter => may_lose_records && may_lose_votes,
                _ => true,
            }
    }

    fn is_unsteady(&mut self, id: i32) -> bool {
        self.ailments.contains_key(&id) || !self.stage.is_serving(id)
    }

    /// The broker that owes this writer a reply, if it says that it leads and not that it controls.
    fn leader_awaited_by(&mut self, writer: usize, among: &[i32]) -> Option<i32> {
        let broker = self.workload.awaited[writer].lock().filter(|id| among.contains(id))?;
        if self.stage.cluster.controller_according_to(broker) == Some(broker) {
            return None;
        }
        let view = self.stage.view_of(broker)?;
        let state = PartitionState::find(&view, self.workload.partition_of(writer))?;
        state.leader.filter(|&leader| leader == broker)
    }

    /// Whether the cluster has gone on without the node.
    pub fn is_replaced(&mut self, id: i32) -> bool {
        self.stage.cluster.active_controller().is_some_and(|active| active != id)
            && self.stage.views().iter().any(|view| {
                let mut partitions = view.topics.iter().flat_map(|topic| &topic.partitions);
                partitions.all(|it| !it.isr.contains(&BrokerId(id)))
            })
    }

    /// Lifts the ban on further losses for those that have made theirs good.
    pub fn look_for_recoveries(&mut self) {
        self.short_broker.take_if(|&mut id| self.stage.has_rejoined(id));
        self.empty_voter.take_if(|&mut id| self.stage.is_refilled(id));
    }
}

fn prefer(ids: &mut Vec<i32>, mut is_better: impl FnMut(i32) -> bool) {
    let better = Vec::from_iter(ids.iter().copied().filter(|&id| is_better(id)));
    if !better.is_empty() {
        *ids = better;
    }
}
