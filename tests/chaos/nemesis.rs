//! Carries out the plan: waits for each moment, strikes, and ends each fault when its time is up.

use std::collections::BTreeMap;
use std::fs;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::sleep;
use std::time::{Duration, Instant};

use crate::partitions::{Border, ONE_WAY, TWO_WAY, client_flows, from_clients};
use crate::plan::{Fault, Kind, Moment, Target};
use crate::proxy::Lane;
use crate::random::Random;
use crate::stage::Stage;
use crate::support::{Signal, try_wait_for};
use crate::tails;
use crate::workload::Workload;

/// A fault as it happened.
pub struct Blow {
    pub fault: Fault,
    pub victims: Vec<i32>,
    pub at: Instant,
    pub was_starting: bool,
    /// An earlier fault was still in force.
    pub overlapped: bool,
    pub had_writes_in_flight: bool,
    pub logs_shortened: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Stopping,
    Down,
    Paused,
}

/// When a fault ends.
#[derive(Clone, Copy)]
enum End {
    /// So long after the last blow of the scene that is under way.
    AfterScene(Duration),
    At(Instant),
}

impl End {
    fn is_due(self) -> bool {
        matches!(self, Self::At(at) if at <= Instant::now())
    }
}

pub struct Ailment {
    state: State,
    end: End,
}

pub struct Nemesis<'a> {
    pub stage: &'a mut Stage,
    pub workload: &'a Workload,
    pub blows: Vec<Blow>,
    pub ailments: BTreeMap<i32, Ailment>,
    /// It has lost records, and has not been seen back in its ISRs.
    pub short_broker: Option<i32>,
    /// It has lost its disk, and has not been seen with the quorum's whole log.
    pub empty_voter: Option<i32>,
    silences: Vec<(Vec<Lane>, End)>,
    outage: Option<End>,
    /// By broker and partition, where the last tail was lost. Recovery syncs a log that it cuts.
    synced: BTreeMap<(i32, i32), i64>,
}

impl<'a> Nemesis<'a> {
    pub fn new(stage: &'a mut Stage, workload: &'a Workload) -> Self {
        Self {
            stage,
            workload,
            blows: Vec::new(),
            ailments: BTreeMap::new(),
            short_broker: None,
            empty_voter: None,
            silences: Vec::new(),
            outage: None,
            synced: BTreeMap::new(),
        }
    }

    pub fn play(&mut self, scene: &[Fault]) -> Result<(), String> {
        let played = scene.iter().try_for_each(|&fault| self.carry_out(fault));
        let of_nodes = self.ailments.values_mut().map(|ailment| &mut ailment.end);
        let of_lanes = self.silences.iter_mut().map(|(_, end)| end);
        for end in of_nodes.chain(of_lanes).chain(&mut self.outage) {
            if let End::AfterScene(lasts) = *end {
                *end = End::At(Instant::now() + lasts);
            }
        }
        played
    }

    fn carry_out(&mut self, fault: Fault) -> Result<(), String> {
        self.await_moment(fault.moment)?;
        let what = format!("a victim for {fault:?}");
        let find = |nemesis: &mut Self| {
            if matches!(fault.kind, Kind::LostTail | Kind::WipedBroker | Kind::WipedVoter) {
                nemesis.look_for_recoveries();
            }
            nemesis.victims(fault)
        };
        // The first search may be long, and a surge should be short.
        self.wait_for(&what, find)?;
        self.workload.is_surging.store(true, SeqCst);
        sleep(fault.delay);
        let victims = self.wait_for(&what, find)?;
        let mut blow = Blow {
            fault,
            was_starting: !self.stage.cluster.process(victims[0]).is_ready(),
            victims,
            overlapped: !self.is_calm(),
            had_writes_in_flight: self.workload.awaited.iter().any(|it| it.lock().is_some()),
            logs_shortened: 0,
            at: Instant::now(),
        };
        let mut random = Random(fault.details);
        for id in blow.victims.clone() {
            let how = self.strike(id, &mut blow, &mut random);
            let Fault { kind, target, moment, lasts, .. } = fault;
            self.stage
                .note(&format!("{kind:?} of {id} ({target:?}, {moment:?}, {lasts:.0?}){how}"));
        }
        if fault.target == Target::Majority {
            self.outage = Some(End::AfterScene(fault.lasts));
            self.workload.is_quorum_lost.store(true, SeqCst);
        }
        self.workload.is_surging.store(false, SeqCst);
        self.blows.push(blow);
        Ok(())
    }

    /// Returns the details, for the log.
    fn strike(&mut self, id: i32, blow: &mut Blow, random: &mut Random) -> String {
        let (kind, end) = (blow.fault.kind, End::AfterScene(blow.fault.lasts));
        let cluster = &mut self.stage.cluster;
        match kind {
            Kind::Kill | Kind::QuorumKilled => self.kill(id, end),
            Kind::Terminate => {
                cluster.process(id).signal(Signal::TERM);
                self.ailments.insert(id, Ailment { state: State::Stopping, end });
            }
            Kind::ShortPause | Kind::LongPause | Kind::QuorumPaused => {
                cluster.process(id).pause();
                self.ailments.insert(id, Ailment { state: State::Paused, end });
            }
            Kind::TwoWayPartition | Kind::OneWayPartition => {
                let border = Border::draw(cluster, id, random);
                let ways = if kind == Kind::TwoWayPartition { &[TWO_WAY] } else { ONE_WAY };
                let silence = random.pick(ways);
                self.silence(border.lanes(silence), end);
                return format!(": {border:?}, {silence:?}");
            }
            Kind::QuorumCutOff => {
                let lanes = Border::around_voter(cluster, id).lanes(TWO_WAY);
                self.silence(lanes, end);
            }
            Kind::ClientPartition => {
                let flows = client_flows(random);
                self.silence(flows.iter().map(|&flow| (from_clients(id), flow)).collect(), end);
                return format!(": {flows:?}");
            }
            Kind::Reset => {
                let border = Border::draw(cluster, id, random);
                let routes = border.lanes(TWO_WAY).into_iter().map(|(route, _)| route);
                self.stage.proxy.reset(routes.chain([from_clients(id)]).collect());
                return format!(": {border:?}");
            }
            Kind::LostTail => {
                self.kill(id, end);
                let losses = self.lose_tails(id, random);
                blow.logs_shortened = losses.len();
                return format!(": {}", losses.join(", "));
            }
            Kind::WipedBroker | Kind::WipedVoter => {
                self.kill(id, end);
                self.wipe(id);
            }
        }
        String::new()
    }

    fn kill(&mut self, id: i32, end: End) {
        self.stage.cluster.discard(id);
        // A paused voter must not come back early, and end an outage that is still being counted.
        let paused = self.ailments.get(&id).filter(|ailment| ailment.state == State::Paused);
        let end = paused.filter(|_| self.outage.is_some()).map_or(end, |ailment| ailment.end);
        self.ailments.insert(id, Ailment { state: State::Down, end });
    }

    fn silence(&mut self, lanes: Vec<Lane>, end: End) {
        self.silences.push((lanes, end));
        self.update_proxy();
    }

    fn update_proxy(&self) {
        self.stage.proxy.silence(self.silences.iter().flat_map(|(lanes, _)| lanes).copied());
    }

    fn lose_tails(&mut self, id: i32, random: &mut Random) -> Vec<String> {
        self.short_broker = Some(id);
        let losses = self.workload.partitions.iter().filter_map(|partition| {
            let dir = self.stage.cluster.data_dir(id).join(partition.to_string());
            let synced = self.synced.entry((id, partition.index)).or_default();
            *synced = tails::lose(&dir, *synced, &mut random.fork())?;
            Some(format!("{partition} from offset {synced}"))
        });
        losses.collect()
    }

    fn wipe(&mut self, id: i32) {
        let cluster = &self.stage.cluster;
        // A node that was wiped a moment ago may not have made it yet.
        if cluster.data_dir(id).exists() {
            fs::remove_dir_all(cluster.data_dir(id)).unwrap();
        }
        self.synced.retain(|&(broker, _), _| broker != id);
        if cluster.brokers.contains_key(&id) {
            self.short_broker = Some(id);
        }
        if cluster.controllers.contains_key(&id) {
            self.empty_voter = Some(id);
        }
    }

    pub fn is_calm(&self) -> bool {
        self.ailments.is_empty() && self.silences.is_empty()
    }

    fn await_moment(&mut self, moment: Moment) -> Result<(), String> {
        let Some(last) = self.blows.last().filter(|_| moment != Moment::Healed) else {
            return self.heal();
        };
        let (id, was_network) = (last.victims[0], !self.ailments.contains_key(&last.victims[0]));
        let is_over = |it: &Self| match was_network {
            true => it.silences.is_empty(),
            false => !it.ailments.contains_key(&id),
        };
        self.wait_for(&format!("the moment {moment:?} for node {id}"), |it| {
            let has_come = match moment {
                Moment::Healed | Moment::Together => true,
                Moment::AfterElection => is_over(it) || it.is_replaced(id),
                Moment::DuringRestart => is_over(it),
                Moment::DuringCatchUp => is_over(it) && it.stage.is_serving(id),
            };
            has_come.then_some(())
        })
    }

    /// Lets every fault run out, and demands that the cluster then recover in full.
    pub fn heal(&mut self) -> Result<(), String> {
        self.wait_for("nodes to obey SIGTERM", |it| it.is_calm().then_some(()))?;
        let counts = || self.workload.acknowledged.iter().map(|count| count.load(SeqCst));
        let before = Vec::from_iter(counts());
        self.wait_for("ready nodes and full ISRs", |it| it.stage.is_whole().then_some(()))?;
        self.wait_for("those that lost data to catch up", |it| {
            it.look_for_recoveries();
            it.short_broker.or(it.empty_voter).is_none().then_some(())
        })?;
        self.wait_for("every writer to be served", |it| {
            let mut counts = it.workload.acknowledged.iter().zip(&before);
            counts.all(|(now, &before)| now.load(SeqCst) > before).then_some(())
        })?;
        self.stage.note("healed");
        Ok(())
    }

    /// Time passes only here. A node that ends by itself, or a client's trouble, ends the wait too.
    fn wait_for<T>(
        &mut self,
        what: &str,
        mut look: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<T, String> {
        try_wait_for(what, || match self.end_what_is_due() {
            Err(why) => Some(Err(why)),
            _ if self.workload.has_trouble() => Some(Err("so the run stopped early".to_owned())),
            _ => look(self).map(Ok),
        })?
    }

    pub fn end_what_is_due(&mut self) -> Result<(), String> {
        if self.outage.take_if(|end| end.is_due()).is_some() {
            self.workload.is_quorum_lost.store(false, SeqCst);
        }
        if self.silences.extract_if(.., |(_, end)| end.is_due()).count() > 0 {
            self.update_proxy();
            self.stage.note(&format!("a partition ends, and {} remain", self.silences.len()));
        }
        for id in self.stage.cluster.ids.clone() {
            self.notice_exit(id)?;
            match self.ailments.get(&id).filter(|it| it.end.is_due()).map(|it| it.state) {
                Some(State::Down) => _ = self.stage.cluster.spawn(id),
                Some(State::Paused) => self.stage.cluster.process(id).resume(),
                Some(State::Stopping) | None => continue,
            }
            self.ailments.remove(&id);
            self.stage.note(&format!("node {id} runs again"));
        }
        Ok(())
    }

    /// No fault entitles a node to end, but for SIGTERM, and then with success.
    fn notice_exit(&mut self, id: i32) -> Result<(), String> {
        let cluster = &mut self.stage.cluster;
        let Some(status) = cluster.is_up(id).then(|| cluster.process(id).exit_status()).flatten()
        else {
            return Ok(());
        };
        let output = cluster.process(id).output();
        cluster.discard(id);
        match self.ailments.get_mut(&id) {
            Some(ailment) if ailment.state == State::Stopping && status.success() => {
                ailment.state = State::Down;
                Ok(())
            }
            _ => {
                self.ailments
                    .insert(id, Ailment { state: State::Down, end: End::At(Instant::now()) });
                let last = output.lines().last().unwrap_or_default();
                Err(format!("node {id} ended by itself ({status}): {last}"))
            }
        }
    }
}
