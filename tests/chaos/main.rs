//! Faults on real nodes under acks=all writes, and a check that nothing is lost. See `docs/chaos.md`.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

#[path = "../exactly_once/mod.rs"]
mod exactly_once;
mod figures;
mod fingerprint;
#[path = "../history/mod.rs"]
mod history;
#[path = "../history/tests.rs"]
mod history_tests;
mod nemesis;
#[path = "../support/net.rs"]
mod net;
mod partitions;
mod plan;
mod proxy;
#[path = "../support/random.rs"]
mod random;
mod round;
mod stage;
#[path = "../support/mod.rs"]
mod support;
mod tails;
mod transactions;
mod victims;
mod workload;

use std::time::{Duration, Instant};

use figures::Figures;
use plan::{Mix, Plan};
use random::Random;
use round::Round;
use stage::Stage;

const DEFAULT_SEED: u64 = 1;
/// More than a deck, so that every kind comes.
const DEFAULT_FAULTS: u64 = 70;
const FAULTS_PER_ROUND: usize = 100;
const LINES_SHOWN: usize = 8;

fn variable(name: &str) -> Option<u64> {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    std::env::var(name).ok().map(parse)
}

/// The run goes on until it has had both its faults and its time.
struct Run {
    /// What picks its test.
    name: &'static str,
    seed: u64,
    mix: Mix,
    least_faults: usize,
    least_time: Duration,
    started: Instant,
    faults_drawn: usize,
    findings: String,
}

impl Run {
    fn from_variables(name: &'static str) -> Self {
        let (mix, faults) = match (variable("CHAOS_FAULTS"), variable("CHAOS_KILLS")) {
            (Some(_), Some(_)) => panic!("set CHAOS_FAULTS or CHAOS_KILLS, and not both"),
            (None, Some(kills)) => (Mix::OnlyKills, Some(kills)),
            (faults, None) => (Mix::Everything, faults),
        };
        Self {
            name,
            seed: variable("CHAOS_SEED").unwrap_or(DEFAULT_SEED),
            mix,
            least_faults: faults.unwrap_or(DEFAULT_FAULTS) as usize,
            least_time: Duration::from_secs(variable("CHAOS_SECONDS").unwrap_or(0)),
            started: Instant::now(),
            faults_drawn: 0,
            findings: String::new(),
        }
    }

    fn is_done(&self) -> bool {
        self.faults_drawn >= self.least_faults && self.started.elapsed() >= self.least_time
    }

    fn report(&mut self, heading: &str, lines: &[String]) {
        if !lines.is_empty() {
            self.findings += &format!("{heading}: {}\n", lines.len());
            self.findings.extend(lines.iter().take(LINES_SHOWN).map(|line| format!("  {line}\n")));
        }
    }
}

/// Prints the command after any panic, and last of all, below the nodes' logs.
impl Drop for Run {
    fn drop(&mut self) {
        let Self { name, seed, faults_drawn, findings, mix, .. } = self;
        let count = if *mix == Mix::OnlyKills { "CHAOS_KILLS" } else { "CHAOS_FAULTS" };
        if std::thread::panicking() {
            eprintln!(
                "\n{findings}Seed {seed} failed. To replay its faults:\n  CHAOS_SEED={seed} \
                 {count}={faults_drawn} cargo test --test chaos {name} -- --nocapture"
            );
        }
    }
}

#[test]
fn every_acknowledged_record_survives_the_faults() {
    play("survives", Stage::start);
}

#[test]
fn the_same_holds_on_a_secured_cluster() {
    play("secured", Stage::start_secured);
}

fn play(name: &'static str, start: fn() -> Stage) {
    // Each run takes the whole machine.
    static TURN: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
    let _turn = TURN.lock();
    let mut run = Run::from_variables(name);
    let (mut stage, mut random) = (start(), Random(run.seed));
    let (mut plan, mut figures) = (Plan::new(random.fork(), run.mix), Figures::default());
    for number in 1.. {
        let (topic, round_end) = (format!("chaos{number}"), run.faults_drawn + FAULTS_PER_ROUND);
        let scenes = std::iter::from_fn(|| {
            let scene = (run.faults_drawn < round_end && !run.is_done()).then(|| plan.next())??;
            run.faults_drawn += scene.len();
            Some(scene)
        });
        let round = Round::play(&mut stage, &topic, scenes, &mut random);
        figures.add(&round, &stage);
        run.report("Anomalies in the history", &round.anomalies());
        run.report("Anomalies in transactions", &round.transaction_anomalies);
        run.report("Other anomalies", &round.troubles);
        if run.is_done() || !run.findings.is_empty() {
            break;
        }
        println!("{} faults in {:.0?}, and no anomaly", figures.faults, run.started.elapsed());
        for suffix in ["", "-flow", "-table"] {
            stage.cluster.client().delete_topic(&format!("{topic}{suffix}"));
        }
    }
    println!("Seed {}, {:.1?}: {figures:#?}", run.seed, run.started.elapsed());
    assert!(run.findings.is_empty(), "the run has anomalies, listed below");
    run.report("Too seldom", &figures.shortfalls(run.mix));
    assert!(run.findings.is_empty(), "the run did too little, as listed below");
}
