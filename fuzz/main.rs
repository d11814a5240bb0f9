//! Runs the target that `FUZZ_TARGET` names under libFuzzer. Start it with `fuzz/run`.
#![no_main]
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

#[allow(dead_code, unused_imports)]
#[path = "../tests/parsers/targets/mod.rs"]
mod targets;

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

static TARGET: LazyLock<&targets::Target> = LazyLock::new(|| {
    let name = env::var("FUZZ_TARGET").unwrap_or_default();
    targets::named(&name).expect("FUZZ_TARGET names a target")
});

fn write_seeds() {
    let Some(corpus) = env::var_os("FUZZ_CORPUS") else { return };
    for (number, seed) in (TARGET.seeds)().into_iter().enumerate() {
        fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: write_seeds(), |input: &[u8]| {
    (TARGET.run)(input);
});
