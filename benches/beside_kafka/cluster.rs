//! Three combined nodes of either product on loopback, and what can be done to them.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::sleep;
use std::time::{Duration, Instant};

use protocol::BrokerId;

use crate::cpu::Cpu;
use crate::footprint;
use crate::product::{Product, Program};
use crate::support::{self, COMBINED, Client, Sandbox, Signal};
pub use crate::topics::Topic;

const CLUSTER_ID: &str = "YmVzaWRlLWthZmthLTAwMQ";
/// Beside roles, addresses and folders. All else is each product's default.
const SETTINGS: &[&str] = &["offsets.topic.replication.factor=3", "min.insync.replicas=2"];
/// Cold JVMs on few cores are slow to start, and to make thousands of logs.
pub const PATIENCE: Duration = Duration::from_secs(600);
/// A wait looks again after this part of its time so far, which bounds the error of a timed one.
const PAUSE_DIVISOR: u32 = 30;
const MIN_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_millis(200);

/// A product is warm once its compilers take less than this share of its CPU.
const WARM_COMPILING_SHARE: f64 = 0.05;
/// Compilers work in bursts, so one quiet step may be chance.
const QUIET_STEPS: u32 = 2;
const WARM_UP_STEP: Duration = Duration::from_secs(4);
/// Loads share most of their code, so those after a cluster's first get this part of the warm-up.
const LATER_WARM_UP_DIVISOR: u32 = 6;

pub struct Cluster {
    nodes: support::Cluster,
    program: Program,
    /// Of the nodes that have not ended.
    process_ids: BTreeMap<BrokerId, u32>,
    has_warmed_up: AtomicBool,
    pub started_at: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Fault {
    Freeze,
    Terminate,
    Kill,
}

/// Asks `look` until it has an answer. `what` completes "waiting for ...".
#[track_caller]
pub fn wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        match look() {
            Some(found) => return found,
            None => assert!(start.elapsed() < PATIENCE, "gave up waiting for {what}"),
        }
        sleep((start.elapsed() / PAUSE_DIVISOR).clamp(MIN_PAUSE, MAX_PAUSE));
    }
}

impl Cluster {
    /// Returns when every broker knows of the others. The nodes end when this is dropped.
    pub fn start(program: &Program, more_settings: &[&str]) -> Self {
        Self::start_with(program, more_settings, |_| {})
    }

    /// The same, after `prepare` has had the nodes' files.
    pub fn start_with(
        program: &Program,
        more_settings: &[&str],
        prepare: impl FnOnce(&mut support::Cluster),
    ) -> Self {
        eprintln!("starting {:?}", program.product);
        let mut nodes = support::Cluster::new(COMBINED, &[SETTINGS, more_settings].concat());
        prepare(&mut nodes);
        for &id in &nodes.ids {
            let mut format = program.format(CLUSTER_ID, &nodes.file(id));
            let mut process = nodes.sandbox.spawn(&format!("node-{id}"), &mut format);
            let status = wait_for("a node to be formatted", || process.exit_status());
            assert!(status.success(), "formatting node {id} ended with {status}");
        }
        let mut cluster = Self {
            nodes,
            program: program.clone(),
            process_ids: BTreeMap::new(),
            has_warmed_up: AtomicBool::new(false),
            started_at: Instant::now(),
        };
        let brokers = cluster.brokers();
        brokers.iter().for_each(|&broker| cluster.revive(broker));
        wait_for("all brokers", || {
            assert_eq!(cluster.nodes.reap(), [""; 0]);
            let all = cluster.client().all_say(None, |reply| reply.brokers.len() == brokers.len());
            all.then_some(())
        });
        cluster
    }

    pub fn product(&self) -> Product {
        self.program.product
    }

    pub fn brokers(&self) -> Vec<BrokerId> {
        self.nodes.ids.iter().copied().map(BrokerId).collect()
    }

    pub fn client(&self) -> Client {
        self.nodes.client()
    }

    pub fn address(&self, broker: BrokerId) -> SocketAddr {
        self.nodes.brokers[&broker.0]
    }

    pub fn data_dir(&self, broker: BrokerId) -> PathBuf {
        self.nodes.data_dir(broker.0)
    }

    pub fn sandbox(&self) -> &Sandbox {
        &self.nodes.sandbox
    }

    pub fn active_controller(&self) -> BrokerId {
        BrokerId(wait_for("an active controller", || self.nodes.active_controller()))
    }

    /// Of all nodes together, since they started.
    pub fn cpu(&self) -> Cpu {
        Cpu::of(&Vec::from_iter(self.process_ids.values().copied()))
    }

    /// What `work` returns, and the nodes' CPU meanwhile.
    pub fn metered<T>(&self, work: impl FnOnce() -> T) -> (T, Cpu) {
        let before = self.cpu();
        (work(), self.cpu() - before)
    }

    /// The most that `figure` gives for any node's process.
    pub fn largest(&self, figure: fn(u32) -> f64) -> f64 {
        self.process_ids.values().copied().map(figure).fold(0.0, f64::max)
    }

    pub fn memory_mib(&self) -> f64 {
        self.largest(footprint::memory_mib)
    }

    pub fn disk_read_bytes(&self) -> f64 {
        self.process_ids.values().copied().map(footprint::disk_read_bytes).sum()
    }

    /// Repeats `load`, which runs for the time that it is given, until little is left to compile.
    pub fn warm_up(&self, most: Duration, mut load: impl FnMut(Duration)) {
        let is_later = self.has_warmed_up.swap(true, Ordering::Relaxed);
        let most = if is_later { most / LATER_WARM_UP_DIVISOR } else { most };
        let (start, mut quiet_steps) = (Instant::now(), 0);
        while start.elapsed() < most && quiet_steps < QUIET_STEPS {
            let ((), cpu) = self.metered(|| load(WARM_UP_STEP.min(most)));
            let is_quiet = cpu.compiling_share() < WARM_COMPILING_SHARE;
            quiet_steps = if is_quiet { quiet_steps + 1 } else { 0 };
        }
        eprintln!("  warmed up for {} s", start.elapsed().as_secs());
    }

    /// Returns at once, or after SIGTERM when the node has ended.
    pub fn strike(&mut self, victim: BrokerId, fault: Fault) {
        let process = self.nodes.process(victim.0);
        match fault {
            Fault::Freeze => return process.pause(),
            Fault::Kill => process.signal(Signal::KILL),
            Fault::Terminate => {
                process.signal(Signal::TERM);
                wait_for("a node to stop", || process.exit_status());
            }
        }
        self.nodes.discard(victim.0);
        self.process_ids.remove(&victim);
    }

    /// Thaws or starts the node, and does not wait for it.
    pub fn revive(&mut self, broker: BrokerId) {
        if self.nodes.is_up(broker.0) {
            return self.nodes.process(broker.0).resume();
        }
        let mut server = self.program.server(&self.nodes.file(broker.0));
        self.process_ids.insert(broker, self.nodes.spawn_with(broker.0, &mut server).id());
    }
}
