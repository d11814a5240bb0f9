//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum, value_parser};

use crate::groups;
use crate::product::Product;
use crate::suites::Suite;

/// Measures Tidemark beside Apache Kafka, which needs Java 17 or later and Maven.
///
/// The variable TIDEMARK may name a binary to use in place of the one that Cargo has built.
#[derive(Parser)]
pub struct Options {
    /// What to measure [default: all but scale and soak]
    suites: Vec<Suite>,
    /// Runs one product alone
    #[arg(long)]
    pub only: Option<Product>,
    /// Runs Kafka too in scale, at the first size, and in soak
    #[arg(long, conflicts_with = "only")]
    pub with_kafka: bool,
    /// How often each figure is measured
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u32).range(1..))]
    pub rounds: u32,
    /// The most seconds that a cluster's first load runs before it is measured
    #[arg(long, default_value_t = 300)]
    pub warm_up: u64,
    /// How long a timed load runs in each round
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u64).range(1..))]
    seconds: u64,
    /// How much a bulk load writes in each round
    #[arg(long, default_value_t = 2048, value_parser = value_parser!(u32).range(64..))]
    mib: u32,
    /// How many the suite of that name opens
    #[arg(long, default_value_t = 5000, value_parser = value_parser!(u32).range(1..))]
    pub connections: u32,
    /// The numbers of partitions in scale
    #[arg(long, value_delimiter = ',', default_value = "10000,100000")]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub sizes: Vec<u32>,
    /// How long the steady load of soak runs
    #[arg(long, default_value_t = 900, value_parser = value_parser!(u64).range(15..))]
    pub soak_seconds: u64,
    #[command(flatten)]
    pub groups: groups::Size,
    /// Keeps the figures in this file, beside those that it has from other runs
    #[arg(long, value_name = "FILE")]
    pub figures: Option<PathBuf>,
    /// Measures nothing, and shows what the file has of the suites named, or of all
    #[arg(long, requires = "figures")]
    pub saved: bool,
    /// Draws the ratios as an SVG image
    #[arg(long, value_name = "FILE")]
    pub chart: Option<PathBuf>,
    /// Cargo passes it to every benchmark
    #[arg(long, hide = true)]
    bench: bool,
}

impl Options {
    /// In the order in which they run, however they were named.
    pub fn suites(&self) -> Vec<Suite> {
        let is_wanted = |suite: &Suite| match self.suites.as_slice() {
            [] => self.saved || !suite.is_long(),
            named => {
                named.contains(suite) || (suite.is_workload() && named.contains(&Suite::Workloads))
            }
        };
        let all = Suite::value_variants().iter().copied();
        all.filter(|&suite| suite != Suite::Workloads).filter(is_wanted).collect()
    }

    pub fn longest_warm_up(&self) -> Duration {
        Duration::from_secs(self.warm_up)
    }

    pub fn round_time(&self) -> Duration {
        Duration::from_secs(self.seconds)
    }

    pub fn bulk_bytes(&self) -> f64 {
        f64::from(self.mib) * crate::load::MIB
    }
}
