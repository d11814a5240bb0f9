//! Seeded property tests of all that reads bytes from outside. `docs/fuzzing.md` describes them.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod mutate;
#[allow(dead_code)]
#[path = "../support/random.rs"]
mod random;
mod targets;

use std::path::Path;
use std::sync::mpsc;
use std::time::Duration;
use std::{env, fs, thread};

use metadata::settings::Settings;
use mutate::{extreme, mutated, noise, with_extreme};
use random::Random;
use targets::{Edit, requests, settings};

/// For one input. Only a hang should exhaust it.
const PATIENCE: Duration = Duration::from_secs(120);

fn random() -> Random {
    Random(env::var("PARSERS_SEED").map_or(1, |seed| seed.parse().unwrap()))
}

/// Runs each input, and returns how many got past the first checks. It fails with the name of the
/// first that panics or hangs.
fn count_accepted<T: Clone + Send + 'static>(
    inputs: Vec<T>,
    run: impl Fn(&T) -> bool + Send + 'static,
    name: impl Fn(&T) -> String,
) -> usize {
    let ((done, outcomes), all) = (mpsc::channel(), inputs.clone());
    thread::spawn(move || all.iter().try_for_each(|input| done.send(run(input))));
    let is_accepted = |input: &&T| {
        outcomes.recv_timeout(PATIENCE).unwrap_or_else(|_| panic!("it failed on {}", name(input)))
    };
    inputs.iter().filter(is_accepted).count()
}

fn check(target: &'static str, inputs: Vec<Vec<u8>>) -> usize {
    let save = |input: &Vec<u8>| {
        let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("failed-{target}"));
        fs::write(&path, input).unwrap();
        format!("the input in {}", path.display())
    };
    count_accepted(inputs, move |input| (targets::named(target).unwrap().run)(input), save)
}

fn seeds(target: &str) -> Vec<Vec<u8>> {
    (targets::named(target).unwrap().seeds)()
}

/// Every seed is accepted. Of its mutations, and of noise behind its first `kept` bytes, some are
/// and some are not.
fn check_mutations(target: &'static str, kept: usize, per_seed: usize) {
    let (seeds, mut random, mut inputs) = (seeds(target), random(), Vec::new());
    assert_eq!(check(target, seeds.clone()), seeds.len());
    for seed in &seeds {
        inputs.extend((0..per_seed).map(|_| mutated(&mut random, seed, kept)));
        inputs
            .extend((0..per_seed / 4).map(|_| [&seed[..kept], &noise(&mut random, 200)].concat()));
    }
    let (count, accepted) = (inputs.len(), check(target, inputs));
    assert!((count / 100..count).contains(&accepted), "{accepted} of {count} were accepted");
}

#[test]
fn messages_are_refused_or_read_back_as_written() {
    check_mutations("messages", 3, 200);
}

#[test]
fn batches_are_refused_or_stored_as_sent() {
    check_mutations("batches", 2, 400);
}

#[test]
fn metadata_records_are_refused_or_survive_a_snapshot() {
    check_mutations("records", 0, 1000);
}

#[test]
fn settings_are_refused_in_one_line_or_can_be_used() {
    check_mutations("settings", 1, 30);
}

#[test]
fn every_key_takes_or_refuses_odd_values() {
    #[rustfmt::skip]
    const VALUES: [&str; 14] = [
        "", "0", "-1", "-2147483648", "2147483647", "9223372036854775807", "-9223372036854775808",
        "99999999999999999999", "NaN", "true", ",", "1@[:", "a://:1,:", "é\u{0}",
    ];
    let (keys, mut random, mut inputs) = (settings::keys(), random(), Vec::new());
    assert!(keys.len() > 300 && keys.contains("internal.segment.bytes"));
    for key in keys {
        for value in VALUES {
            // A topic's key can only be stored, which is the last way.
            let way = if Settings::is_known(key) {
                random.below(settings::WAYS.into()) as u8
            } else {
                settings::WAYS - 1
            };
            inputs.push(settings::input(way, &format!("{key}={value}")));
        }
    }
    assert!(check("settings", inputs) > 1000);
}

#[test]
fn a_node_bears_the_least_and_the_greatest_value_of_every_number() {
    let has_effect = |key: &str, value: &str| {
        let parsed = || Settings::parse([(String::from(key), value.into())]);
        Settings::is_known(key) && parsed().is_ok_and(|(_, notices)| notices.is_empty())
    };
    let mut inputs = Vec::new();
    // Whatever takes a word may be a path or an address.
    for key in settings::keys().into_iter().filter(|key| !has_effect(key, "word")) {
        for values in [
            ["-2147483648", "-1", "0", "1"],
            ["9223372036854775807", "2147483647", "32767", "1024"],
        ] {
            inputs.extend(
                values.into_iter().find(|value| has_effect(key, value)).map(|it| (key, it)),
            );
        }
    }
    let run = |&(key, value): &(&str, &str)| settings::run_node_with(key, value);
    assert!(count_accepted(inputs, run, |(key, value)| format!("{key}={value}")) > 60);
}

#[test]
fn a_running_node_bears_any_request() {
    let (seeds, mut random) = (seeds("requests"), random());
    let kept = requests::MARK.len() + 2;
    // One node for each route, since another's request may have stopped it.
    let by_route = seeds.chunk_by(|one, next| one[kept - 2] == next[kept - 2]);
    let row = |versions: &[Vec<u8>]| {
        let mut row = versions.concat();
        for (turn, seed) in versions.iter().cycle().take(48).enumerate() {
            let change = if turn % 4 == 0 { mutated } else { with_extreme };
            row.extend(change(&mut random, seed, kept));
        }
        row
    };
    let is_silent = |row: &Vec<u8>| check("requests", vec![row.clone()]) == 0;
    let silent = by_route.map(row).filter(is_silent).map(|row| requests::name_of(row[kept - 2]));
    assert_eq!(Vec::from_iter(silent), [""; 0], "these never answered");
}

#[test]
fn a_node_starts_on_damaged_files_or_says_why_not() {
    let (seeds, mut random, mut inputs) = (seeds("files"), random(), Vec::new());
    assert_eq!(check("files", vec![seeds[0].clone(), seeds[seeds.len() - 1].clone()]), 2);
    for (copy, at_end) in targets::edits_of_each_file() {
        for action in [0, random.below(256) as u8] {
            // Segments are reserved far beyond their batches.
            let position = random.below(usize::from(at_end.position).min(3000) + 1) as u16;
            let edit = Edit { action, position, bytes: &extreme(&mut random), ..at_end };
            inputs.push([&[copy][..], &edit.encode()].concat());
        }
    }
    let (count, started) = (inputs.len(), check("files", inputs));
    assert!((count / 2..count).contains(&started), "{started} of {count} started");
}

#[test]
fn a_log_with_extreme_numbers_in_its_files_gives_errors_or_works() {
    let (mut random, mut inputs) = (random(), Vec::new());
    for (seed, size) in targets::logs::seeds_and_sizes() {
        for _ in 0..20 {
            // Sealed files have a header of six bytes, and then mostly fields of four and eight.
            let position = (2 * random.below(size.min(1000) / 2)) as u16;
            let edit = Edit { file: seed[1], action: 0, position, bytes: &extreme(&mut random) };
            inputs.push([&seed[..1], &edit.encode()].concat());
        }
    }
    let (count, whole) = (inputs.len(), check("logs", inputs));
    assert!((count / 4..count).contains(&whole), "{whole} of {count} lost nothing");
}
