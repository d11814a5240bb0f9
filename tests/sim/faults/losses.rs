//! Keeping the faults that lose data within the promise.

use std::collections::{BTreeMap, BTreeSet};

use protocol::BrokerId;

use crate::cluster::Cluster;
use crate::cues::Cue;

#[derive(Default)]
pub struct Losses {
    /// Brokers that have lost data and not yet made up for it, each with its last process before.
    wounded: BTreeMap<i32, u64>,
    /// Voters that have started empty, and may not vote yet.
    filling: BTreeSet<i32>,
}

impl Losses {
    pub fn observe(&mut self, cluster: &Cluster, cues: &[(i32, Cue)]) {
        for &(id, cue) in cues {
            match cue {
                Cue::VoterEmpty => drop(self.filling.insert(id)),
                Cue::VoterFilled => drop(self.filling.remove(&id)),
                _ => {}
            }
        }
        let oracle = &cluster.oracle;
        self.wounded.retain(|&id, &mut process| {
            let (machine, id) = (&cluster.machines[&id], BrokerId(id));
            let running = machine.process.as_ref().filter(|_| !machine.has_excuse);
            let has_returned =
                (running.zip(oracle.registered(id))).is_some_and(|(running, known)| {
                    known.number == running.life.number && known.number > process
                });
            let mut its = oracle.partitions().filter(|(_, state)| state.replicas.contains(&id));
            !(has_returned
                && its.all(|(_, state)| state.isr.contains(&id))
                && !oracle.has_damage(id.0))
        });
    }

    /// Whether a batch of that broker may now be damaged. If so, it is counted.
    pub fn admit_damage(&mut self, cluster: &Cluster, id: i32) -> Option<()> {
        (!cluster.setup.is_durable && self.has_room(cluster, id)).then_some(())?;
        self.wounded.entry(id).or_insert(0);
        Some(())
    }

    fn has_room(&self, cluster: &Cluster, id: i32) -> bool {
        self.wounded.keys().filter(|&&other| other != id).count() + 1 < cluster.setup.least_min_isr
    }

    /// Whether that node may now lose its unsynced writes, or all. If so, it is counted.
    pub fn admit(&mut self, cluster: &Cluster, id: i32, loses_disk: bool) -> Option<()> {
        let (setup, machine) = (&cluster.setup, &cluster.machines[&id]);
        let process = machine.process.as_ref().filter(|_| machine.doom.is_none())?.life.number;
        if setup.is_durable {
            return (!loses_disk).then_some(());
        }
        let is_broker = setup.brokers.contains(&id);
        let empties_voter = loses_disk && setup.voters.contains(&id);
        let is_whole = |voter: &i32| {
            let machine = &cluster.machines[voter];
            let is_doomed = machine.doom.is_some_and(|doom| doom.loses_disk);
            !(machine.is_unformatted || is_doomed || self.filling.contains(voter))
        };
        if (is_broker && !self.has_room(cluster, id))
            || (empties_voter && (setup.voters.len() < 3 || !setup.voters.iter().all(is_whole)))
        {
            return None;
        }
        self.wounded.extend(is_broker.then_some((id, process)));
        Some(())
    }
}
