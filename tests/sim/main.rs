//! Whole clusters on simulated time, network and disks. See `docs/testing.md`.
#![allow(clippy::disallowed_methods)]

mod clients;
mod cluster;
mod cues;
mod dice;
#[path = "../exactly_once/mod.rs"]
mod exactly_once;
mod faults;
mod groups;
#[path = "../history/mod.rs"]
mod history;
mod machine;
mod oracle;
#[allow(dead_code)]
#[path = "../support/random.rs"]
mod random;
mod run;
mod series;
mod setup;
mod trace;
mod transactions;

use std::hash::Hasher;
use std::ops::Range;

use series::Series;

const USUAL_SEEDS: Range<u64> = 0..24;
/// A series of this many must have met every fault and every rare path.
const LONG_SERIES: u64 = 200;

/// `SIM_SEEDS` is one seed, which is then logged in full, or a range such as `0..2000`.
fn chosen_seeds() -> Range<u64> {
    let Ok(text) = std::env::var("SIM_SEEDS") else { return USUAL_SEEDS };
    let number = |text: &str| text.parse().expect("SIM_SEEDS is a number, or a range like 0..100");
    match text.split_once("..") {
        Some((first, end)) => number(first)..number(end),
        None => number(&text)..number(&text) + 1,
    }
}

#[test]
fn seeds_keep_the_promise() {
    let seeds = chosen_seeds();
    assert!(!seeds.is_empty(), "SIM_SEEDS names no seed");
    let series = Series::run(seeds.clone());
    println!("{series}");
    assert!(series.failed.is_empty(), "{}", series.report());
    assert_eq!(series.passed, seeds.end - seeds.start, "every seed must have run");
    if series.passed >= LONG_SERIES {
        assert_eq!(series.never_met(), [""; 0], "a long series must meet these");
    }
}

#[test]
fn a_seed_fixes_the_trace() {
    let hash_of = |seed| {
        let run = std::thread::spawn(move || run::run(seed, false).hasher.finish());
        move || run.join().unwrap()
    };
    let [first, again, other] = [1, 1, 2].map(hash_of).map(|join| join());
    assert_eq!(first, again);
    assert_ne!(first, other);
}
