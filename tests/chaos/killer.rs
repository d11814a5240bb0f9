//! Carries out the plan: brings about each moment, finds the victim and kills it.

use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::Instant;

use crate::plan::{Kill, Moment, Target};
use crate::support::{Cluster, Connection, PartitionState, try_wait_for};
use crate::workload::Workload;

/// A kill as it happened.
pub struct Death {
    pub kill: Kill,
    pub node: i32,
    pub at: Instant,
    pub was_starting: bool,
    /// With this node.
    pub nodes_down: usize,
    /// How many writers were waiting for a reply.
    pub writers_in_flight: usize,
}

pub struct Killer<'a> {
    pub cluster: &'a mut Cluster,
    pub workload: &'a Workload,
    pub deaths: Vec<Death>,
}

impl Killer<'_> {
    pub fn carry_out(&mut self, kill: Kill) -> Result<(), String> {
        self.bring_about(kill)?;
        self.workload.is_surging.store(true, SeqCst);
        sleep(kill.delay);
        let what = format!("a victim for {kill:?} with writes in flight");
        let (node, was_starting, writers_in_flight) = self.wait_for(&what, |killer| {
            let node = killer.victim(kill)?;
            let was_starting = !killer.cluster.process(node).is_ready();
            let awaited = killer.workload.awaited.iter().filter(|it| it.lock().is_some()).count();
            (awaited > 0).then_some((node, was_starting, awaited))
        })?;
        let at = Instant::now();
        self.cluster.kill(node);
        self.workload.is_surging.store(false, SeqCst);
        let nodes_down = self.cluster.down().len();
        self.deaths.push(Death { kill, node, at, was_starting, nodes_down, writers_in_flight });
        Ok(())
    }

    /// Leaves at most one node down, so that there can be a quorum and a leader to kill.
    fn bring_about(&mut self, kill: Kill) -> Result<(), String> {
        let last = self.deaths.last().map(|death| death.node);
        let stays_down = matches!(kill.moment, Moment::Together | Moment::AfterElection);
        if !stays_down {
            sleep(kill.downtime);
        }
        let mut restarted = self.cluster.down();
        restarted.retain(|&id| !(stays_down && Some(id) == last));
        for &id in &restarted {
            self.cluster.spawn(id);
        }
        match kill.moment {
            Moment::Healed => self.wait_for("full ISRs", |it| it.is_healed().then_some(())),
            Moment::Together | Moment::DuringRestart => Ok(()),
            Moment::AfterElection => self.wait_for("elections", |killer| {
                killer.cluster.active_controller()?;
                let partition = killer.workload.partitions.iter();
                let mut states = partition.map(|it| killer.workload.client.state(it));
                states.all(|state| state.is_some_and(|it| it.leader != last)).then_some(())
            }),
            Moment::DuringCatchUp => self.wait_for("a restart", |killer| {
                restarted.iter().all(|&id| killer.cluster.process(id).is_ready()).then_some(())
            }),
        }
    }

    /// A node that has ended by itself, or a writer that has given up, ends the wait too.
    fn wait_for<T>(
        &mut self,
        what: &str,
        mut look: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<T, String> {
        try_wait_for(what, || match self.cluster.reap() {
            ended if !ended.is_empty() => Some(Err(ended.join("; "))),
            _ if self.workload.has_trouble() => Some(Err("so the kills stopped early".to_owned())),
            _ => look(self).map(Ok),
        })?
    }

    pub fn is_healed(&mut self) -> bool {
        let are_ready =
            self.cluster.ids.clone().iter().all(|&id| self.cluster.process(id).is_ready());
        are_ready
            && self.workload.client.all_say(None, |reply| {
                let mut partitions = reply.topics.iter().flat_map(|topic| &topic.partitions);
                partitions.all(|it| it.leader.is_some() && it.isr.len() == it.replicas.len())
            })
    }

    fn victim(&mut self, kill: Kill) -> Option<i32> {
        match kill.target {
            Target::Leader => {
                let writers = self.workload.awaited.len();
                (0..writers).find_map(|at| self.leader_awaited_by((kill.choice + at) % writers))
            }
            Target::ActiveController => self.cluster.active_controller(),
            Target::Any => {
                let mut up = self.cluster.ids.clone();
                up.retain(|&id| self.cluster.is_up(id));
                let mut starting = up.clone();
                starting.retain(|&id| !self.cluster.process(id).is_ready());
                let candidates = if starting.is_empty() { up } else { starting };
                Some(candidates[kill.choice % candidates.len()])
            }
        }
    }

    /// The broker that owes this writer a reply, if it says that it leads and not that it controls.
    fn leader_awaited_by(&self, writer: usize) -> Option<i32> {
        let broker = (*self.workload.awaited[writer].lock())?;
        if !self.cluster.is_up(broker)
            || self.cluster.controller_according_to(broker) == Some(broker)
        {
            return None;
        }
        let mut connection = Connection::open_impatient(self.cluster.brokers[&broker]).ok()?;
        let metadata = connection.metadata(None).ok()?;
        let state = PartitionState::find(&metadata, self.workload.partition_of(writer))?;
        state.leader.filter(|&leader| leader == broker)
    }
}
