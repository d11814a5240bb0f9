//! Tidemark and Apache Kafka in turn, from the same properties and under the same workloads.
//! docs/performance.md gives the method.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod cluster;
mod cpu;
mod groups;
mod product;
#[allow(dead_code)]
#[path = "../../tests/support/random.rs"]
mod random;
mod report;
#[path = "../../tests/support/mod.rs"]
mod support;

use clap::Parser;

use cluster::Cluster;
use product::{Product, Program};
use report::Report;

/// Measures Tidemark beside Apache Kafka, which needs Java 17 or later and Maven.
///
/// The variable TIDEMARK may name a binary to use in place of the one that Cargo has built.
#[derive(Parser)]
struct Options {
    /// Runs one product alone
    #[arg(long)]
    only: Option<Product>,
    /// How often each figure is measured
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    rounds: u32,
    /// The most seconds that a load runs before it is measured
    #[arg(long, default_value_t = 300)]
    warm_up: u64,
    #[command(flatten)]
    groups: groups::Size,
    /// Cargo passes it to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

fn main() {
    let options = Options::parse();
    let wanted = [Product::Tidemark, Product::Kafka].into_iter();
    let wanted = wanted.filter(|&product| options.only.is_none_or(|only| only == product));
    // All are found first, so that what is missing shows at once.
    let programs = options.groups.check().and_then(|()| wanted.map(Program::find).collect());
    let programs: Vec<Program> = programs.unwrap_or_else(|why| {
        eprintln!("error: {why}");
        std::process::exit(2)
    });
    let mut report = Report::default();
    for program in &programs {
        report.turn_to(program.product);
        groups::measure(&Cluster::start(program), &options, &mut report);
    }
    print!("\n{report}");
}
