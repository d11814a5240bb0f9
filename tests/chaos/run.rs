//! One run: start a cluster, kill nodes under load, heal it, and collect the evidence.

use std::iter::once;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, ScopedJoinHandle};

use crate::history::{Entry, History};
use crate::killer::{Death, Killer};
use crate::plan::{Kill, plan};
use crate::random::Random;
use crate::support::{Cluster, Connection, Consumer, Role, Stored, TopicPartition, try_wait_for};
use crate::workload::{Interruption, WRITERS_PER_PARTITION, Workload, decode};

/// Leaders and the active controller are mostly apart. Node 3 can be both, and die as both.
const ROLES: &[Role] =
    &[Role::Controller, Role::Controller, Role::Combined, Role::Broker, Role::Broker, Role::Broker];
/// No broker has every partition, so some leader is always apart from the active controller.
const REPLICAS: &[&[i32]] = &[&[3, 4, 5], &[4, 5, 6], &[5, 6, 3], &[6, 3, 4]];
const NODE_SETTINGS: &[&str] = &[
    // Few processes live for the usual intervals, and so would never write these.
    "replica.high.watermark.checkpoint.interval.ms=500",
    "metadata.log.max.record.bytes.between.snapshots=16384",
];
const TOPIC_SETTINGS: &[&str] = &["min.insync.replicas=2", "internal.segment.bytes=32768"];
/// Lines in which a node itself owns up to a broken promise.
const ALARMS: &[&str] = &["has lost committed records", "so committed records", "uncleanly"];

pub struct Run {
    pub cluster: Cluster,
    pub deaths: Vec<Death>,
    pub histories: Vec<(TopicPartition, History)>,
    pub interruptions: Vec<Interruption>,
    pub consumed_from_followers: usize,
    pub troubles: Vec<String>,
}

/// Stops the clients even if the killer panics, as their scope would never end.
struct Curtain<'a>(&'a Workload);

impl Drop for Curtain<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
    }
}

pub fn run(seed: u64, kills: usize) -> Run {
    let cluster = Cluster::start(ROLES, NODE_SETTINGS);
    let partitions = cluster.client().create_topic("chaos", REPLICAS, TOPIC_SETTINGS);
    let workload = Workload::new(cluster.brokers.clone(), partitions.clone());
    let mut run = Run {
        cluster,
        deaths: Vec::new(),
        histories: partitions.into_iter().map(|it| (it, History::default())).collect(),
        interruptions: Vec::new(),
        consumed_from_followers: 0,
        troubles: Vec::new(),
    };
    let mut random = Random(seed);
    run.under_load(&workload, &plan(&mut random.fork(), kills), &mut random);
    run.troubles.append(&mut workload.troubles.lock());
    run.histories.retain_mut(|(partition, history)| {
        run.troubles.extend(read_replicas(&workload, partition, history).err());
        // Without a final log, every record would look lost.
        history.replicas.contains_key(&history.leader)
    });
    run.troubles.extend(run.cluster.reap());
    run.troubles.extend(ALARMS.iter().flat_map(|alarm| run.cluster.sandbox.lines_with(alarm)));
    run
}

impl Run {
    fn under_load(&mut self, workload: &Workload, kills: &[Kill], random: &mut Random) {
        thread::scope(|scope| {
            let curtain = Curtain(workload);
            let (mut writers, mut readers) = (Vec::new(), Vec::new());
            for writer in 0..workload.awaited.len() {
                let random = random.fork();
                writers.push(scope.spawn(move || workload.write(writer, random)));
            }
            for partition in &workload.partitions {
                let random = random.fork();
                let consumer = scope.spawn(move || workload.consume(partition, random));
                readers.push((consumer, scope.spawn(|| workload.watch_end(partition))));
            }
            self.kill_and_heal(workload, kills);
            drop(curtain);

            for (writer, written) in writers.into_iter().map(join).enumerate() {
                let history = &mut self.histories[writer / WRITERS_PER_PARTITION].1;
                history.sent.insert(writer as u32, written.sent);
                history.acknowledged.extend(written.acknowledged);
                self.interruptions.extend(written.interruptions);
            }
            for ((consumer, watcher), (_, history)) in readers.into_iter().zip(&mut self.histories)
            {
                let consumed = join(consumer);
                self.consumed_from_followers += consumed.from_followers;
                history.consumed.push(consumed.sightings);
                history.visible_ends = join(watcher);
            }
        });
    }

    fn kill_and_heal(&mut self, workload: &Workload, kills: &[Kill]) {
        let mut killer = Killer { cluster: &mut self.cluster, workload, deaths: Vec::new() };
        let killed = kills.iter().try_for_each(|&kill| killer.carry_out(kill));
        for id in killer.cluster.down() {
            killer.cluster.spawn(id);
        }
        let healed = try_wait_for("full ISRs at the end", || killer.is_healed().then_some(()));
        workload.troubles.lock().extend([killed, healed].into_iter().filter_map(Result::err));
        self.deaths = killer.deaths;
    }

    pub fn faults(&self) -> Vec<String> {
        let mut faults = Vec::new();
        for (partition, history) in &self.histories {
            faults.extend(history.faults().iter().map(|fault| format!("{partition}: {fault}")));
        }
        faults
    }
}

fn join<T>(thread: ScopedJoinHandle<'_, T>) -> T {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Asks each replica itself for its log, once the leader has committed all that it has.
fn read_replicas(
    workload: &Workload,
    partition: &TopicPartition,
    history: &mut History,
) -> Result<(), String> {
    let (state, leader, end) = try_wait_for(&format!("{partition} to commit its log"), || {
        let state = workload.client.state(partition)?;
        let (leader, address) = state.leader_address()?;
        let mut connection = Connection::open(address).ok()?;
        let end = connection.visible_end(partition, state.leader_epoch).ok()?.ok()?;
        (connection.log_end(partition).ok()? == Ok(end)).then_some((state, leader, end))
    })?;
    let entry = |Stored { offset, leader_epoch, value }| Entry {
        offset,
        leader_epoch,
        record: decode(&value),
    };
    (history.leader, history.isr) = (leader, state.isr);
    for replica in once(leader).chain(state.replicas.into_iter().filter(|&id| id != leader)) {
        let log = Consumer::new(partition, 0).read_to(workload.addresses[&replica], end)?;
        history.replicas.insert(replica, log.into_iter().map(entry).collect());
    }
    Ok(())
}
