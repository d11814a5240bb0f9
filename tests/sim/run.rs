//! One seed's run: faults under load, then healing, then the final audit.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use crate::clients::{Desk, Pace, Workload};
use crate::cluster::Cluster;
use crate::dice::Random;
use crate::faults::Nemesis;
use crate::groups::{self, Group};
use crate::setup::{FLEETING, Setup};
use crate::trace::{self, Trace};
use crate::transactions::Lanes;

/// From the last fault until every partition takes writes and has its full ISR. The longest part is
/// a follower's wait for a reply on a connection whose other end lost power.
const HEALING_BOUND_MS: u64 = 30_000;

struct Run {
    cluster: Cluster,
    workload: Workload,
    groups: Vec<Arc<Group>>,
    lanes: Option<Lanes>,
    nemesis: Nemesis,
}

pub fn run(seed: u64, is_verbose: bool) -> Trace {
    trace::record(is_verbose, || {
        let mut random = Random(seed).fork();
        let setup = Setup::draw(&mut random);
        trace::note(format_args!("{setup:?}"));
        let cluster = Cluster::new(setup, random.fork());
        let workload = Workload::new(&cluster, random.fork());
        let nemesis = Nemesis::new(workload.office.clone(), random.fork());
        let groups = groups::start(&cluster, &workload.office, random.fork());
        let lanes = Lanes::start(&cluster, &workload.office, random.fork());
        let _ = Run { cluster, workload, groups, lanes, nemesis }.play();
    })
}

impl Run {
    /// `None` at the first failure.
    fn play(&mut self) -> Option<()> {
        while trace::now_ms() < self.cluster.setup.faults_ms {
            let cues = self.cluster.step();
            self.nemesis.act(&mut self.cluster, &cues);
            self.workload.follow_topics(&self.cluster);
            (!trace::has_failed()).then_some(())?;
        }
        self.nemesis.relent(&mut self.cluster);
        self.lanes.iter().for_each(Lanes::relent);
        let since_ms = trace::now_ms();
        self.wait(|run| run.ailment().or_else(|| run.unwritten(since_ms)))?;
        let seconds = (trace::now_ms() - since_ms).div_ceil(1000).next_power_of_two();
        trace::count(format_args!("runs that healed within {seconds:2} s"), 1);

        if let Some(lanes) = self.lanes.take() {
            let first = lanes.works.attempts.lock().len();
            let has_recovered =
                || !lanes.must_commit_again || lanes.works.has_committed_since(first);
            self.wait(|_| (!has_recovered()).then(|| "a lane does not commit".into()))?;
            let complaint = lanes.audit(&self.cluster);
            self.wait(|_| complaint.lock().clone())?;
        }

        self.workload.office.pace.set(Pace::Over);
        self.wait(|run| {
            let busy = run.desks().find(|desk| desk.progress.lock().busy_writers > 0)?;
            Some(format!(
                "a write to {} is never acknowledged",
                run.cluster.oracle.name_of(busy.id)
            ))
        })?;
        let commits = Vec::from_iter(self.groups.iter().map(|group| group.next_commit()));
        self.wait(|run| {
            run.groups.iter().zip(&commits).find_map(|(it, &from)| it.unsettled(from))
        })?;
        self.wait(|run| run.desks().find_map(|desk| run.unread(desk)))?;
        for desk in Vec::from_iter(self.desks().cloned()) {
            desk.count_acknowledged();
            self.audit(desk)?;
        }
        Some(())
    }

    fn desks(&self) -> impl Iterator<Item = &Arc<Desk>> {
        self.workload.desks.values().map(|(desk, _)| desk)
    }

    /// Runs without faults until `complaint` has none.
    fn wait(&mut self, mut complaint: impl FnMut(&mut Self) -> Option<String>) -> Option<()> {
        let deadline_ms = trace::now_ms() + HEALING_BOUND_MS;
        while let Some(complaint) = complaint(self) {
            if trace::now_ms() > deadline_ms {
                trace::fail(format_args!(
                    "{} s after the faults, {complaint}",
                    HEALING_BOUND_MS / 1000
                ));
            }
            self.cluster.step();
            self.nemesis.make_missing_topics(&self.cluster);
            self.workload.follow_topics(&self.cluster);
            (!trace::has_failed()).then_some(())?;
        }
        Some(())
    }

    fn ailment(&self) -> Option<String> {
        let Cluster { machines, oracle, setup, .. } = &self.cluster;
        if let Some((id, _)) =
            machines.iter().find(|(_, it)| !it.is_ready() || it.doom.is_some() || it.has_excuse)
        {
            return Some(format!("node {id} is not ready"));
        }
        if let Some(id) = setup.brokers.iter().find(|&&id| oracle.has_damage(id)) {
            return Some(format!("broker {id} has not repaired its logs"));
        }
        if let Some((name, _)) =
            setup.topics.iter().find(|it| oracle.image.topic_named(it.0).is_none())
        {
            return Some(format!("topic {name} cannot be made"));
        }
        let (id, state) = oracle.partitions().find(|(_, state)| {
            state.isr.len() < state.replicas.len()
                || !state.leader.is_some()
                || state.is_reassigning()
                || state.successor.is_some()
        })?;
        Some(format!("{} is not whole: {state:?}", oracle.name_of(id)))
    }

    fn unwritten(&self, since_ms: u64) -> Option<String> {
        let stuck =
            self.desks().find(|desk| desk.progress.lock().acknowledged_since_ms < since_ms)?;
        Some(format!("{} takes no write", self.cluster.oracle.name_of(stuck.id)))
    }

    fn unread(&self, desk: &Desk) -> Option<String> {
        let (oracle, shown) =
            (&self.cluster.oracle, desk.history.lock().visible_ends.last().copied());
        let (name, end) = (|| oracle.name_of(desk.id), oracle.promised(desk.id).end);
        if desk.progress.lock().consumed_to < end {
            Some(format!("the consumer of {} has not reached offset {end}", name()))
        } else {
            (desk.topic != FLEETING && shown < Some(end))
                .then(|| format!("{} does not show its end, {end}", name()))
        }
    }

    /// Asks each replica itself for its log, and holds the clients' history against the answers.
    /// A late request may still move the partition meanwhile, and then it starts again.
    fn audit(&mut self, desk: Arc<Desk>) -> Option<()> {
        let (id, name) = (desk.id, self.cluster.oracle.name_of(desk.id));
        let start = self.cluster.oracle.promised(id).start;
        if desk.progress.lock().forgotten.iter().any(|&last| last >= start) {
            trace::fail(format_args!("{name} has forgotten a producer whose records it still has"));
        }
        let (is_reading, is_read) = (Arc::new(Mutex::new(false)), Arc::new(Mutex::new(false)));
        self.wait(|run| {
            let oracle = &run.cluster.oracle;
            let state = oracle.image.partition(id)?.1.clone();
            let ailment = run.ailment();
            if *is_read.lock() {
                return None;
            } else if ailment.is_some() || std::mem::replace(&mut *is_reading.lock(), true) {
                return ailment
                    .or_else(|| Some(format!("not every replica of {name} shows its log")));
            }
            let (desk, range) = (desk.clone(), oracle.promised(id));
            let (mut history, is_reading, is_read) =
                (desk.history.lock().clone(), is_reading.clone(), is_read.clone());
            history.last_values = oracle.last_values(id);
            let name = name.clone();
            run.cluster.clients.spawn(async move {
                let mut replicas = BTreeMap::new();
                for replica in state.replicas.iter().map(|id| id.0) {
                    let Some(log) = desk.read_replica(replica, range.clone()).await else {
                        return *is_reading.lock() = false;
                    };
                    replicas.insert(replica, log);
                }
                (history.log_start, history.replicas) = (range.start, replicas);
                (history.leader, history.isr) =
                    (state.leader.0, state.isr.iter().map(|id| id.0).collect());
                history
                    .faults()
                    .iter()
                    .take(3)
                    .for_each(|it| trace::fail(format_args!("{name}: {it}")));
                *is_read.lock() = true;
            });
            Some(String::new())
        })
    }
}
