//! The machines of a run, and the passing of its time.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use host::Watch;
use tidemark::config::{Sources, load};
use tidemark::{Allowance, Node, Stop};

use crate::cues::Cue;
use crate::dice::Random;
use crate::machine::{CLIENTS, Disk, Network, Process};
use crate::oracle::Oracle;
use crate::setup::Setup;
use crate::trace;

/// With nothing in flight, time moves in steps this long. A packet sent in one waits for its end.
const QUIET_STEP_MS: u64 = 8;
/// Well beyond the product's own limits on a stop, with every fault on top.
const STOP_PATIENCE_MS: u64 = 60_000;

#[derive(Default)]
struct Console {
    stop: Option<Stop>,
    is_ready: bool,
    exit: Option<io::Result<()>>,
}

pub struct Machine {
    pub disk: Disk,
    pub process: Option<Process>,
    console: Arc<Watch<Console>>,
    /// When it has no process, it gets one at this time.
    pub start_at_ms: u64,
    /// Its end is near, and this says whether it loses power too.
    pub doom: Option<Doom>,
    /// Its disk has been made to fail since this process started.
    pub has_excuse: bool,
    /// Its disk works again, and a new process will find that out.
    pub is_repaired: bool,
    /// No process has been ready since its disk was empty.
    pub is_unformatted: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Doom {
    pub by_ms: u64,
    pub loses_power: bool,
    pub loses_disk: bool,
    /// It is left to stop by itself.
    pub is_awaited: bool,
    pub downtime_ms: u64,
}

impl Machine {
    pub fn is_ready(&self) -> bool {
        self.process.is_some() && self.console.read(|console| console.is_ready)
    }

    /// `None` if it is down, or on its way there.
    pub fn restart(&mut self, how: Stop, loses_power: bool, downtime_ms: u64) -> Option<()> {
        (self.process.is_some() && self.doom.is_none()).then_some(())?;
        self.console.update(|console| console.stop = Some(how));
        let by_ms = trace::now_ms() + STOP_PATIENCE_MS;
        self.doom =
            Some(Doom { by_ms, loses_power, loses_disk: false, is_awaited: true, downtime_ms });
        Some(())
    }
}

pub struct Cluster {
    pub setup: Setup,
    pub network: Network,
    pub machines: BTreeMap<i32, Machine>,
    pub clients: Process,
    pub oracle: Oracle,
    random: Random,
}

impl Cluster {
    pub fn new(setup: Setup, mut random: Random) -> Self {
        let network = Network::new(random.fork(), setup.max_latency_ms, setup.window_bytes);
        let machine = |id| {
            let machine = Machine {
                disk: Disk::new(random.fork()),
                process: None,
                console: Arc::default(),
                start_at_ms: random.spread(1, 500),
                doom: None,
                has_excuse: false,
                is_repaired: false,
                is_unformatted: true,
            };
            (id, machine)
        };
        let machines: BTreeMap<_, _> = (1..=setup.node_count).map(machine).collect();
        let disks = machines.iter().map(|(&id, it)| (id, it.disk.clone())).collect();
        let oracle = Oracle::new(disks, &setup);
        let clients = Process::new(CLIENTS, &network, &Disk::new(random.fork()), random.fork());
        Self { setup, network, machines, clients, oracle, random }
    }

    pub fn machine(&mut self, id: i32) -> &mut Machine {
        self.machines.get_mut(&id).unwrap()
    }

    /// Moves on by a millisecond or a few, and returns what the nodes have said.
    pub fn step(&mut self) -> Vec<(i32, Cue)> {
        let now_ms = trace::now_ms();
        let (has_delivered, next_ms) = self.network.deliver(now_ms);
        let step_ms = if has_delivered { 1 } else { (next_ms - now_ms).min(QUIET_STEP_MS) };
        let mut cues = Vec::new();
        self.clients.take_turn(now_ms, step_ms);
        for id in 1..=self.setup.node_count {
            let machine = self.machines.get_mut(&id).unwrap();
            let Some(process) = &mut machine.process else {
                if now_ms >= machine.start_at_ms {
                    self.start(id);
                }
                continue;
            };
            process.take_turn(now_ms, step_ms);
            for cue in trace::take_cues() {
                process.life.gave_up_draining.fetch_or(cue.1 == Cue::DrainGivenUp, Relaxed);
                cues.push(cue);
            }
            process.life.has_crashed.fetch_or(process.life.is_over(), Relaxed);
            // Before anything else can change the disk that the messages speak of.
            self.network.take_sighted().iter().for_each(|sighted| self.oracle.hear(sighted));
            self.reap(id, now_ms);
        }
        self.oracle.patrol();
        trace::advance(step_ms);
        cues
    }

    fn start(&mut self, id: i32) {
        trace::note(format_args!("node {id} starts"));
        let sources = Sources { overrides: self.setup.settings_of(id), ..Sources::default() };
        let (config, cluster_id) = (load(&sources).unwrap().config, self.setup.cluster_id.clone());
        // The small one has segments take descriptors and mappings from each other.
        let mappings = self.random.pick(&[6, 65_530]);
        let allowance = Allowance { descriptors: 1 << 16, mappings };
        let machine = self.machines.get_mut(&id).unwrap();
        let process = Process::new(id, &self.network, &machine.disk, self.random.fork());
        let (host, console) = (process.host.clone(), Arc::<Watch<Console>>::default());
        machine.console = console.clone();
        machine.has_excuse &= !std::mem::take(&mut machine.is_repaired);
        process.spawn(async move {
            let run = async {
                let node = Node::start(host, config, cluster_id, allowance).await?;
                let on_ready = || console.update(|console| console.is_ready = true);
                node.run(console.wait_for(|console| console.stop), on_ready).await
            };
            let exit = run.await;
            console.update(|console| console.exit = Some(exit));
        });
        machine.process = Some(process);
        self.network.power_on(id);
    }

    /// Ends a process that has exited, or whose time has come.
    fn reap(&mut self, id: i32, now_ms: u64) {
        let machine = self.machines.get_mut(&id).unwrap();
        machine.is_unformatted = machine.is_unformatted && !machine.is_ready();
        if machine.is_repaired {
            machine.restart(Stop::HandingOver, false, 0);
        }
        let Some(process) = &machine.process else { return };
        let is_killed = process.life.is_over() || machine.doom.is_some_and(|it| now_ms >= it.by_ms);
        if !is_killed && machine.console.read(|console| console.exit.is_none()) {
            return;
        }
        let exit = machine.console.update(|it| it.exit.take()).filter(|_| !process.life.is_over());
        let doom = machine.doom.take();
        let (failed, dirs) = (machine.disk.take_failed_dirs(), &self.setup.data_dirs);
        let (was_asked, was_ready) = machine.console.read(|it| (it.stop.is_some(), it.is_ready));
        // In service, one failed directory must take only its own replicas.
        let may_fail = failed.len() == dirs.len()
            || (failed.contains(&dirs[0]) && self.setup.voters.contains(&id))
            || (!failed.is_empty() && (was_asked || !was_ready));
        match &exit {
            Some(Ok(())) if was_asked => trace::count("clean stops", 1),
            Some(Ok(())) => trace::fail(format_args!("node {id} stopped unasked")),
            Some(Err(error)) if may_fail => {
                trace::note(format_args!("node {id} stops: {error}"));
                trace::count("stops for a failed disk", 1);
            }
            Some(Err(error))
                if machine.is_unformatted && error.kind() == io::ErrorKind::StorageFull =>
            {
                trace::note(format_args!("node {id} cannot start: {error}"));
            }
            Some(Err(error)) => trace::fail(format_args!("node {id} stopped by itself: {error}")),
            None if doom.is_some_and(|it| it.is_awaited) && !process.life.is_over() => {
                trace::fail(format_args!("node {id} does not stop when it is asked to"));
            }
            None => trace::note(format_args!("node {id} dies")),
        }
        let is_clean = matches!(exit, Some(Ok(())));
        // A directory that fails during a stop makes the next start an unclean one.
        process.life.has_crashed.store(!is_clean || !failed.is_empty(), Relaxed);
        // A power cut that was meant for a synced disk must not hit another.
        let loses_power = doom.is_some_and(|it| {
            it.loses_power && (!it.is_awaited || (is_clean && !machine.has_excuse))
        });
        let loses_disk = doom.is_some_and(|it| it.loses_disk);
        process.life.has_crashed.fetch_or(loses_disk, Relaxed);
        machine.process.take().unwrap().end(&self.network, loses_power);
        if loses_disk {
            machine.disk.wipe();
            machine.is_unformatted = true;
            self.oracle.forget_disk(id);
        } else if loses_power {
            machine.disk.lose_power();
        }
        machine.start_at_ms = now_ms + doom.map_or(500, |doom| doom.downtime_ms);
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        for machine in self.machines.values_mut() {
            machine.process.take().into_iter().for_each(|it| it.end(&self.network, false));
            // A node's parts point at each other and so outlive it, and they point at the disk.
            machine.disk.wipe();
        }
    }
}
