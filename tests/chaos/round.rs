//! One round: a new topic, faults under load, healing, and the evidence.
//!
//! A run is a row of rounds on one cluster, so that its histories and logs stay small.

use std::iter::once;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, ScopedJoinHandle};

use crate::history::{ALARMS, Entry, History, RecordId};
use crate::nemesis::{Blow, Nemesis};
use crate::plan::Fault;
use crate::random::Random;
use crate::stage::Stage;
use crate::support::{Connection, Consumer, Stored, TopicPartition, try_wait_for};
use crate::transactions::Lanes;
use crate::workload::{Interruption, WRITERS_PER_PARTITION, Workload};

/// No broker has every partition, so some leader is always apart from the active controller.
const REPLICAS: &[&[i32]] = &[&[3, 4, 5], &[4, 5, 6], &[5, 6, 3], &[6, 3, 4]];
const TOPIC_SETTINGS: &[&str] = &["min.insync.replicas=2", "internal.segment.bytes=32768"];

#[derive(Default)]
pub struct Round {
    pub blows: Vec<Blow>,
    pub histories: Vec<(TopicPartition, History)>,
    pub interruptions: Vec<Interruption>,
    pub acknowledged_without_quorum: usize,
    pub consumed_from_followers: usize,
    pub transactions: usize,
    pub transaction_anomalies: Vec<String>,
    /// What went wrong outside the histories.
    pub troubles: Vec<String>,
}

/// Stops the clients even if the nemesis panics, as their scope would never end.
struct Curtain<'a>(&'a Workload, &'a Lanes);

impl Drop for Curtain<'_> {
    fn drop(&mut self) {
        self.0.is_over.store(true, SeqCst);
        self.1.stop();
    }
}

impl Round {
    pub fn play(
        stage: &mut Stage,
        topic: &str,
        scenes: impl Iterator<Item = Vec<Fault>>,
        random: &mut Random,
    ) -> Self {
        let partitions = stage.cluster.client().create_topic(topic, REPLICAS, TOPIC_SETTINGS);
        let workload = Workload::new(stage.advertised.clone(), partitions.clone());
        let histories = partitions.into_iter().map(|it| (it, History::default())).collect();
        let mut round = Self { histories, ..Default::default() };
        let lanes = Lanes::new(stage, topic);
        round.under_load(stage, (&workload, &lanes), scenes, random);
        (round.transactions, round.transaction_anomalies) =
            (lanes.committed(), lanes.anomalies(stage));
        round.troubles.append(&mut workload.troubles.lock());
        round.histories.retain_mut(|(partition, history)| {
            round.troubles.extend(read_replicas(&workload, partition, history).err());
            // Without a final log, every record would look lost.
            history.replicas.contains_key(&history.leader)
        });
        round.troubles.extend(stage.cluster.reap());
        let alarms = ALARMS
            .iter()
            .chain(&["panicked at"])
            .flat_map(|alarm| stage.cluster.sandbox.lines_with(alarm));
        round.troubles.extend(alarms);
        round
    }

    fn under_load(
        &mut self,
        stage: &mut Stage,
        (workload, lanes): (&Workload, &Lanes),
        mut scenes: impl Iterator<Item = Vec<Fault>>,
        random: &mut Random,
    ) {
        thread::scope(|scope| {
            let curtain = Curtain(workload, lanes);
            for lane in 0..2 {
                let (net, random) = (Lanes::net(stage), random.fork());
                scope.spawn(move || lanes.run(lane, net, random));
            }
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
            let mut nemesis = Nemesis::new(stage, workload);
            let played = scenes.try_for_each(|scene| nemesis.play(&scene));
            if let Err(why) =
                played.and_then(|()| nemesis.heal()).and_then(|()| lanes.await_commits())
            {
                nemesis.stage.note(&why);
                workload.troubles.lock().push(why);
                // The histories may tell more, and can be read only from running nodes.
                let _ = try_wait_for("the faults' end", || {
                    (nemesis.end_what_is_due().is_err() || nemesis.is_calm()).then_some(())
                });
            }
            self.blows = nemesis.blows;
            drop(curtain);

            for (writer, written) in writers.into_iter().map(join).enumerate() {
                let history = &mut self.histories[writer / WRITERS_PER_PARTITION].1;
                history.sent.insert(writer as u32, written.sent);
                history.acknowledged.extend(written.acknowledged);
                self.interruptions.extend(written.interruptions);
                self.acknowledged_without_quorum += written.without_quorum;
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

    /// What the histories show to be wrong.
    pub fn anomalies(&self) -> Vec<String> {
        let mut found = Vec::new();
        for (partition, history) in &self.histories {
            found.extend(history.faults().iter().map(|fault| format!("{partition}: {fault}")));
        }
        found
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
        record: RecordId::from_value(&value),
    };
    (history.leader, history.isr) = (leader, state.isr);
    for replica in once(leader).chain(state.replicas.into_iter().filter(|&id| id != leader)) {
        let log = Consumer::new(partition, 0).read_to(workload.addresses[&replica], end)?;
        history.replicas.insert(replica, log.into_iter().map(entry).collect());
    }
    Ok(())
}
