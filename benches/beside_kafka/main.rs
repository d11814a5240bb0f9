//! Tidemark and Apache Kafka in turn, from the same properties and under the same workloads.
//! docs/benchmarks.md gives the method.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod cluster;
mod cpu;
#[path = "../../tests/exactly_once/mod.rs"]
mod exactly_once;
mod footprint;
mod groups;
mod load;
#[path = "../../tests/support/net.rs"]
mod net;
mod options;
mod product;
#[allow(dead_code)]
#[path = "../../tests/support/random.rs"]
mod random;
mod report;
mod suites;
#[path = "../../tests/support/mod.rs"]
mod support;
mod topics;

use std::fs;
use std::panic::{self, AssertUnwindSafe};
use std::process::ExitCode;

use clap::Parser;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use options::Options;
use product::{Product, Program};
use report::Report;
use suites::{Stage, Suite};

/// For all but the connections that `--connections` asks for.
const SPARE_DESCRIPTORS: u64 = 200;

fn main() -> ExitCode {
    run(&Options::parse()).unwrap_or_else(|why| {
        eprintln!("error: {why}");
        ExitCode::from(2)
    })
}

fn run(options: &Options) -> Result<ExitCode, String> {
    let mut report = Report::default();
    let mut failures = Vec::new();
    match &options.figures {
        Some(file) if options.saved => {
            fs::metadata(file).map_err(|error| format!("{}: {error}", file.display()))?;
            report = Report::load(file)?;
            report.keep(&options.suites());
        }
        _ => failures = measure(options, &mut report)?,
    }
    print!("\n{report}");
    failures.iter().for_each(|failure| eprintln!("error: {failure} failed, as told above"));
    if let Some(file) = &options.chart {
        fs::write(file, report.chart()?).map_err(|error| format!("{}: {error}", file.display()))?;
    }
    Ok(if failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Returns the suites that failed. Their figures are dropped, and the others still run.
fn measure(options: &Options, report: &mut Report) -> Result<Vec<String>, String> {
    // All that can be missing shows at once.
    options.groups.check()?;
    if let Some(file) = &options.figures {
        *report = Report::load(file)?;
        report.save(file)?;
    }
    let suites = options.suites();
    let suites_of = |product| suites.iter().filter(move |suite| suite.runs(product, options));
    let products = [Product::Tidemark, Product::Kafka].into_iter();
    let products = products.filter(|&product| suites_of(product).next().is_some());
    let programs = products.map(Program::find).collect::<Result<Vec<_>, _>>()?;
    if programs.is_empty() {
        return Err("floor does not run on Kafka".to_owned());
    }
    let tools =
        suites.contains(&Suite::Tools).then(|| Program::find(Product::Kafka)).transpose()?;
    allow_descriptors(if suites.contains(&Suite::Connections) { options.connections } else { 0 })?;

    let mut failures = Vec::new();
    for program in &programs {
        let mut stage = Stage::new(program, tools.as_ref(), options);
        for &suite in suites_of(program.product) {
            eprintln!("{suite} on {:?}", program.product);
            report.turn_to(suite, program.product);
            if panic::catch_unwind(AssertUnwindSafe(|| stage.play(suite, report))).is_err() {
                report.forget_turn();
                failures.push(format!("{suite} on {:?}", program.product));
            }
            options.figures.iter().try_for_each(|file| report.save(file))?;
        }
    }
    Ok(failures)
}

fn allow_descriptors(connections: u32) -> Result<(), String> {
    let (needed, maximum) =
        (u64::from(connections) + SPARE_DESCRIPTORS, getrlimit(Resource::Nofile).maximum);
    if maximum.is_some_and(|maximum| maximum < needed) {
        return Err(format!("`ulimit -Hn` must be at least {needed}, or --connections lower"));
    }
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum })
        .map_err(|error| format!("cannot raise the limit on open files: {error}"))
}
