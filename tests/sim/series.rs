//! Running many seeds on all cores, and summing them up.

use std::collections::BTreeMap;
use std::fmt;
use std::hash::Hasher;
use std::ops::Range;
use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::cues::CUES;
use crate::faults::FAULTS;
use crate::run::run;
use crate::trace::Trace;

/// A task that never waits stops simulated time, so only real time can show it.
const REAL_PATIENCE: Duration = Duration::from_secs(600);
/// Every seed that is a multiple of this is run twice, and must give the same trace.
const REPLAY_INTERVAL: u64 = 50;

/// Counts which show that faults took effect, and that checks had something to check.
const EFFECTS: [&str; 17] = [
    "failed syncs",
    "other failed disk calls",
    "calls refused by a full disk",
    "hand-overs checked",
    "records consumed from followers",
    "topics deleted",
    "settings changed",
    "partitions added",
    "reassignments called off",
    "compacted logs checked",
    "members: Classic",
    "members: Consumer",
    "commits of former members refused",
    "reads of committed offsets checked",
    "transactions: Done",
    "transactions: Failed",
    "transactions: Unknown",
];

#[derive(Default)]
pub struct Series {
    pub passed: u64,
    pub failed: BTreeMap<u64, Trace>,
    simulated_ms: u64,
    took: Duration,
    counts: BTreeMap<String, u64>,
}

fn variable(name: &str) -> Option<usize> {
    let text = std::env::var(name).ok()?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

impl Series {
    /// It stops after `SIM_FAILURES` failed seeds, by default one.
    pub fn run(seeds: Range<u64>) -> Self {
        let (is_alone, started) = (seeds.end - seeds.start == 1, Instant::now());
        let (left, (done, results)) = (Arc::new(Mutex::new(seeds)), mpsc::channel());
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        let running = Arc::new(Mutex::new(BTreeMap::new()));
        for worker in 0..variable("SIM_THREADS").unwrap_or(cores) {
            let (left, done, running) = (left.clone(), done.clone(), running.clone());
            std::thread::spawn(move || {
                for seed in std::iter::from_fn(|| left.lock().next()) {
                    running.lock().insert(worker, seed);
                    let _ = done.send((seed, run_and_replay(seed, is_alone)));
                    running.lock().remove(&worker);
                }
            });
        }
        drop(done);
        let mut series = Self::default();
        loop {
            match results.recv_timeout(REAL_PATIENCE) {
                Ok((seed, trace)) => series.add(seed, trace),
                Err(mpsc::RecvTimeoutError::Timeout) => {
                    panic!("a node spins, in seeds {:?}", running.lock().values())
                }
                Err(mpsc::RecvTimeoutError::Disconnected) => break,
            }
            if series.failed.len() >= variable("SIM_FAILURES").unwrap_or(1) {
                *left.lock() = 0..0;
            }
        }
        Self { took: started.elapsed(), ..series }
    }

    fn add(&mut self, seed: u64, mut trace: Trace) {
        self.simulated_ms += trace.now_ms;
        for (what, count) in std::mem::take(&mut trace.counts) {
            *self.counts.entry(what).or_default() += count;
        }
        match trace.failures.first() {
            Some(failure) => {
                println!("seed {seed} failed: {failure}");
                self.failed.insert(seed, trace);
            }
            None => self.passed += 1,
        }
    }

    pub fn never_met(&self) -> Vec<String> {
        let faults = FAULTS.iter().map(|(fault, _)| format!("fault: {fault:?}"));
        let paths = CUES.iter().map(|(cue, _)| format!("path: {cue:?}"));
        faults
            .chain(paths)
            .chain(EFFECTS.map(str::to_owned))
            .filter(|what| !self.counts.contains_key(what))
            .collect()
    }

    /// Of the lowest seed that failed.
    pub fn report(&self) -> String {
        let Some((seed, trace)) = self.failed.first_key_value() else { return String::new() };
        let lines: String = trace.lines.iter().map(|line| format!("{line}\n")).collect();
        format!(
            "{lines}\nSeed {seed} failed: {}\nTo replay it, with its whole log:\n  \
             SIM_SEEDS={seed} cargo test --test sim seeds -- --nocapture\n",
            trace.failures[0]
        )
    }
}

fn run_and_replay(seed: u64, is_alone: bool) -> Trace {
    let mut trace = run(seed, is_alone);
    let hash = trace.hasher.finish();
    if is_alone {
        println!("trace hash {hash:016x}");
    }
    let is_due = is_alone || seed % REPLAY_INTERVAL == REPLAY_INTERVAL - 1;
    if is_due && run(seed, false).hasher.finish() != hash {
        trace.failures.push("a second run gave another trace".into());
    }
    trace
}

impl fmt::Display for Series {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (what, count) in &self.counts {
            writeln!(out, "{count:>10}  {what}")?;
        }
        let (hours, failed) = (self.simulated_ms as f64 / 3_600_000.0, self.failed.len());
        let Self { passed, took, .. } = self;
        write!(
            out,
            "{passed} seeds passed and {failed} failed: {hours:.2} simulated hours in {took:.0?}"
        )
    }
}
