//! Carrying out faults on processes, the network, clocks and disks.

use std::sync::atomic::Ordering::Relaxed;

use protocol::Request;
use protocol::messages::ProduceRequest;
use protocol::node::{AlterPartition, AppendEntries, Heartbeat, PullMetadata, ReplicaFetch};
use tidemark::Stop;

use super::{AFTERMATH_MS, Fault, Nemesis, Step};
use crate::cluster::{Cluster, Doom, Machine};
use crate::machine::{Breakage, CLIENTS, Jam};
use crate::trace;

/// Less than the hour by which a record's timestamp may be ahead.
const MAX_SKEW_MS: u64 = 1_800_000;

impl Nemesis {
    pub(super) fn strike(&mut self, cluster: &mut Cluster, fault: Fault, victim: i32) {
        if self.try_strike(cluster, fault, victim).is_some() {
            trace::note(format_args!("fault: {fault:?}, at node {victim}"));
            trace::count(format_args!("fault: {fault:?}"), 1);
            self.keep_busy(AFTERMATH_MS);
        }
    }

    /// `None` if it cannot be done now, or would go beyond the promise.
    fn try_strike(&mut self, cluster: &mut Cluster, fault: Fault, victim: i32) -> Option<()> {
        let (everyone, length_ms) = (1..=cluster.setup.node_count, self.length_ms());
        let (machine, until_ms) = (cluster.machine(victim), trace::now_ms() + length_ms);
        match fault {
            Fault::Kill => self.kill(machine, false, false)?,
            Fault::KillAll => {
                everyone.for_each(|id| _ = self.kill(cluster.machine(id), false, false))
            }
            Fault::PowerCut | Fault::EmptyDisk => {
                let loses_disk = fault == Fault::EmptyDisk;
                self.losses.admit(cluster, victim, loses_disk)?;
                let is_silent = !loses_disk || self.random.percent(50);
                self.kill(cluster.machine(victim), is_silent, loses_disk)?;
            }
            Fault::PowerCutAll => {
                cluster.setup.is_durable.then_some(())?;
                everyone.for_each(|id| _ = self.kill(cluster.machine(id), true, false));
            }
            Fault::Restart => self.restart(machine, Stop::HandingOver)?,
            Fault::RestartAll => {
                let how = self.random.pick(&[Stop::HandingOver, Stop::InPlace]);
                everyone.for_each(|id| _ = self.restart(cluster.machine(id), how));
            }
            Fault::Pause => machine.process.as_mut()?.paused_until_ms = until_ms,
            Fault::Partition | Fault::OneWayPartition => {
                self.partition(cluster, victim, fault == Fault::Partition, until_ms);
            }
            Fault::Delay => {
                let (replication, metadata) = (ReplicaFetch::API.key, PullMetadata::API.key);
                let others =
                    [AlterPartition::API, Heartbeat::API, AppendEntries::API, ProduceRequest::API];
                let other = self.random.pick(&others).key;
                let api = self.random.pick(&[replication, replication, metadata, other]);
                self.delay(cluster, victim, api, until_ms);
            }
            Fault::Reset => cluster.network.reset(victim, self.random.pick(&[20, 50, 100])),
            Fault::ClockSkew => {
                let process = machine.process.as_mut()?;
                let offset_ms =
                    self.random.spread(1, MAX_SKEW_MS) as i64 * self.random.pick(&[-1, 1]);
                process.life.clock_offset_ms.store(offset_ms, Relaxed);
                process.clock_percent = self.random.pick(&[101, 120, 200, 400]);
                self.plan(4 * length_ms, Step::MendClock(victim));
            }
            Fault::SlowDisk => {
                machine.disk.slow_down(self.random.spread(8, 1024));
                self.plan(length_ms, Step::MendDisk(victim));
            }
            Fault::FullDisk => {
                machine.disk.set_free_bytes(Some(self.random.pick(&[0, 100, 5000])));
                self.plan(2 * length_ms, Step::MendDisk(victim));
            }
            Fault::Corruption => {
                let (oracle, id) = (&cluster.oracle, self.focus?);
                let end = oracle.promised(id).end as u64;
                let offset = end.checked_sub(self.random.spread(1, 512))? as i64;
                let batch = oracle.lasting_batch(victim, id, offset)?;
                let log = oracle.log(victim, id).filter(|_| !oracle.has_damage(victim))?;
                self.losses.admit_damage(cluster, victim)?;
                log.corrupt(batch, &mut self.random)?;
                self.office.corrupted.lock().insert(victim);
            }
            Fault::FailedDisk => {
                // What a failed sync did not write is lost.
                self.losses.admit(cluster, victim, false)?;
                let breakage = Breakage {
                    dir: self.random.any(&cluster.setup.data_dirs)?.clone(),
                    spares_all_but_syncs: self.random.percent(50),
                    after_calls: self.random.spread(1, 16) - 1,
                    failing_calls: self.random.pick(&[1, 1, u64::MAX]),
                };
                let machine = cluster.machine(victim);
                (machine.has_excuse, machine.is_repaired) = (true, false);
                machine.disk.set_breakage(Some(breakage));
                self.plan(2 * length_ms, Step::MendDisk(victim));
            }
            _ => self.run_errand(cluster, fault, victim)?,
        }
        Some(())
    }

    fn kill(&mut self, machine: &mut Machine, loses_power: bool, loses_disk: bool) -> Option<()> {
        let life = &machine.process.as_ref()?.life;
        machine.doom.is_none_or(|doom| doom.is_awaited).then_some(())?;
        let mut by_ms = trace::now_ms();
        if self.random.percent(30) {
            life.die_at_change(self.random.spread(1, 32));
            by_ms += 100;
        }
        let downtime_ms = self.length_ms();
        machine.doom =
            Some(Doom { by_ms, loses_power, loses_disk, is_awaited: false, downtime_ms });
        Some(())
    }

    /// The power may go once it has stopped cleanly, which must lose nothing.
    fn restart(&mut self, machine: &mut Machine, how: Stop) -> Option<()> {
        machine.restart(how, self.random.percent(40), self.length_ms())
    }

    /// Parts the victim and perhaps one more from the rest, or from some of the rest.
    fn partition(&mut self, cluster: &Cluster, victim: i32, is_two_way: bool, until_ms: u64) {
        let mut side = vec![victim];
        side.extend(self.random.percent(30).then(|| self.draw_victim(cluster)));
        let (percent, is_deaf) = (self.random.pick(&[50, 100, 100]), self.random.percent(50));
        for other in (CLIENTS..=cluster.setup.node_count).filter(|id| !side.contains(id)) {
            if !self.random.percent(if other == CLIENTS { 25 } else { percent }) {
                continue;
            }
            for &own in &side {
                for (from, to, is_cut) in [(other, own, is_deaf), (own, other, !is_deaf)] {
                    if is_cut || is_two_way {
                        let (from, to) = (Some(from), Some(to));
                        cluster.network.jam(Jam { from, to, until_ms, ..Jam::default() });
                    }
                }
            }
        }
    }

    /// Holds up one kind of traffic, on its way to the victim or from it.
    pub(super) fn delay(&mut self, cluster: &Cluster, victim: i32, api: i16, until_ms: u64) {
        let (own, other) =
            (Some(victim), self.random.percent(30).then(|| self.draw_victim(cluster)));
        let (from, to) = if self.random.percent(50) { (own, other) } else { (other, own) };
        let spares_new_links = self.random.percent(50);
        let jam = Jam { from, to, api: Some(api), spares_new_links, until_ms };
        trace::note(format_args!("{jam:?}"));
        cluster.network.jam(jam);
    }
}

pub fn mend_disk(machine: &mut Machine) {
    machine.disk.slow_down(0);
    machine.disk.set_free_bytes(None);
    machine.disk.set_breakage(None);
    machine.is_repaired = machine.has_excuse;
}

pub fn mend_clock(machine: &mut Machine) {
    if let Some(process) = &mut machine.process {
        process.life.clock_offset_ms.store(0, Relaxed);
        process.clock_percent = 100;
    }
}
