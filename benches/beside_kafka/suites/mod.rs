//! The suites, and the clusters that they run on.

mod catch_up;
mod commands;
mod connections;
mod failover;
mod floor;
mod scale;
mod security;
mod soak;
mod speed;
mod tools;
mod transactions;
mod writes;

use std::fmt;
use std::fs::File;

use clap::ValueEnum;

use crate::cluster::Cluster;
use crate::cpu::Cpu;
use crate::product::{Product, Program};
use crate::report::{Goal, Report};
use crate::{Options, groups};

const PARTITIONS: usize = 12;
/// Retention then recycles the page cache within a round, as on a broker that has run for days.
const PROMPT_RETENTION: &[&str] = &[
    "log.retention.check.interval.ms=500",
    "log.segment.delete.delay.ms=100",
    "log.initial.task.delay.ms=0",
];
/// Segments of 32 MiB, and 128 MiB for a partition.
const BOUNDED: &[&str] = &["segment.bytes=33554432", "retention.bytes=134217728"];
/// Segments of 8 MiB, and 32 MiB for a partition.
const TIGHTLY_BOUNDED: &[&str] = &["segment.bytes=8388608", "retention.bytes=33554432"];
/// Records a second. Both products keep up with it at ease.
const PACED_RATE: u32 = 500;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, ValueEnum)]
pub enum Suite {
    /// Start, memory, bulk and small writes, and latency
    Speed,
    /// Short for the next six
    Workloads,
    /// Keyed records from 100 producers
    Keyed,
    /// Compressed batches
    Zstd,
    /// Every write synced on every replica
    Durable,
    /// A reader of old records on a cold cache, beside a paced producer
    CatchUp,
    /// Thousands of producers
    Connections,
    /// Kafka's own producer-perf-test and consumer-perf-test
    Tools,
    /// The stalls after kill -9, a freeze and SIGTERM
    Failover,
    /// Offset commits, and how soon a large group settles
    Groups,
    /// Small transactions under both protocols
    Transactions,
    /// Bulk writes over TLS, and what ACLs cost and quotas give
    Security,
    /// Commands beside Kafka's tools, and the cost of a scrape
    Commands,
    /// Tidemark's bulk CPU beside the kernel's own cost
    Floor,
    /// Very many partitions
    Scale,
    /// A long steady load, and then saturated cores
    Soak,
}

impl Suite {
    pub fn is_workload(self) -> bool {
        (Self::Keyed..=Self::Tools).contains(&self)
    }

    /// These run only if they are named, and on Kafka only if that is asked for.
    pub fn is_long(self) -> bool {
        matches!(self, Self::Scale | Self::Soak)
    }

    pub fn runs(self, product: Product, options: &Options) -> bool {
        match (product, options.only) {
            (Product::Kafka, _) if self == Self::Floor => false,
            (_, Some(only)) => product == only,
            (Product::Kafka, None) => options.with_kafka || !self.is_long(),
            (Product::Tidemark, None) => true,
        }
    }
}

impl fmt::Display for Suite {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(self.to_possible_value().unwrap().get_name())
    }
}

/// Where one product plays its suites.
pub struct Stage<'a> {
    program: &'a Program,
    /// Kafka's jars, if its tools are needed.
    tools: Option<&'a Program>,
    options: &'a Options,
    /// The suites that harm no node share it, and so share most of a JVM's warm-up.
    shared: Option<Cluster>,
}

impl<'a> Stage<'a> {
    pub fn new(program: &'a Program, tools: Option<&'a Program>, options: &'a Options) -> Self {
        Self { program, tools, options, shared: None }
    }

    pub fn play(&mut self, suite: Suite, report: &mut Report) {
        let Self { program, options, .. } = *self;
        // It is put back only if the suite succeeds on it.
        let kept = self.shared.take().filter(|_| suite.is_workload());
        let fresh = |settings| Cluster::start(program, settings);
        let on_shared = |measure: &mut dyn FnMut(&Cluster, &Options, &mut Report), report| {
            let cluster = kept.unwrap_or_else(|| fresh(PROMPT_RETENTION));
            cluster.delete_topics();
            write_back(&cluster);
            measure(&cluster, options, report);
            Some(cluster)
        };
        match suite {
            Suite::Speed => {
                let cluster = fresh(PROMPT_RETENTION);
                speed::measure(&cluster, options, report);
                self.shared = Some(cluster);
            }
            Suite::Keyed => self.shared = on_shared(&mut writes::keyed, report),
            Suite::Zstd => self.shared = on_shared(&mut writes::zstd, report),
            Suite::Durable => self.shared = on_shared(&mut writes::durable, report),
            Suite::CatchUp => self.shared = on_shared(&mut catch_up::measure, report),
            Suite::Connections => self.shared = on_shared(&mut connections::measure, report),
            Suite::Tools => {
                let kafka = self.tools.unwrap();
                let mut measure = |cluster: &Cluster, options: &Options, report: &mut Report| {
                    tools::measure(cluster, kafka, options, report);
                };
                self.shared = on_shared(&mut measure, report);
            }
            Suite::Failover => failover::measure(&mut fresh(&[]), options, report),
            Suite::Groups => groups::measure(&fresh(&[]), options, report),
            Suite::Transactions => transactions::measure(&fresh(&[]), options, report),
            Suite::Security => security::measure(program, options, report),
            Suite::Commands => commands::measure(program, options, report),
            Suite::Floor => floor::measure(&fresh(PROMPT_RETENTION), options, report),
            Suite::Scale => scale::measure(program, options, report),
            Suite::Soak => soak::measure(&fresh(PROMPT_RETENTION), options, report),
            Suite::Workloads => unreachable!("it stands for others"),
        }
    }
}

/// Syncs the nodes' file system, so that a load does not pay for the dirty pages of the last.
fn write_back(cluster: &Cluster) {
    rustix::fs::syncfs(File::open(cluster.sandbox().path("")).unwrap()).unwrap();
}

/// It tells whether the warm-up was long enough.
fn report_compiling(report: &mut Report, load: &str, cpu: Cpu) {
    let name = format!("{load}: compilers' CPU, left out, %");
    report.add(&name, Goal::None, cpu.compiling_share() * 100.0);
}
