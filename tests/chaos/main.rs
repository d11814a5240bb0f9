//! Kills real nodes under acks=all writes, and checks that nothing is lost. See `docs/testing.md`.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod figures;
#[path = "../history/mod.rs"]
mod history;
#[path = "../history/tests.rs"]
mod history_tests;
mod killer;
mod plan;
#[path = "../support/random.rs"]
mod random;
mod run;
#[path = "../support/mod.rs"]
mod support;
mod workload;

use std::time::Instant;

use figures::Figures;

const DEFAULT_KILLS: u64 = 100;
const DEFAULT_SEED: u64 = 1;
const LINES_SHOWN: usize = 8;

fn variable(name: &str, default: u64) -> u64 {
    let parse = |text: String| text.parse().unwrap_or_else(|_| panic!("{name} must be a number"));
    std::env::var(name).map_or(default, parse)
}

/// Prints the command after any panic, and last of all, below the nodes' logs.
struct Replay {
    seed: u64,
    kills: usize,
    findings: String,
}

impl Drop for Replay {
    fn drop(&mut self) {
        let Self { seed, kills, findings } = self;
        if std::thread::panicking() {
            eprintln!(
                "\n{findings}Seed {seed} failed. To replay its kills:\n  CHAOS_SEED={seed} \
                 CHAOS_KILLS={kills} cargo test --test chaos survives -- --nocapture"
            );
        }
    }
}

fn first_of(heading: &str, lines: &[String]) -> String {
    let shown: String = lines.iter().take(LINES_SHOWN).map(|line| format!("  {line}\n")).collect();
    format!("{heading}: {}\n{shown}", lines.len())
}

#[test]
fn every_acknowledged_record_survives_kill_9() {
    let seed = variable("CHAOS_SEED", DEFAULT_SEED);
    let kills = variable("CHAOS_KILLS", DEFAULT_KILLS) as usize;
    let (mut replay, started) = (Replay { seed, kills, findings: String::new() }, Instant::now());

    let run = run::run(seed, kills);
    let (faults, figures) = (run.faults(), Figures::of(&run));
    println!("Seed {seed}, {:.1?}: {figures:#?}", started.elapsed());
    replay.findings = format!("After {} kills.\n", run.deaths.len())
        + &first_of("Faults in the history", &faults)
        + &first_of("Other trouble", &run.troubles);
    assert!(faults.is_empty() && run.troubles.is_empty(), "the run has faults, listed below");
    figures.assert_enough(kills);
}
