//! Three kinds of writes that are dearer than plain bulk: keyed, compressed and synced.

use super::{BOUNDED, PARTITIONS, TIGHTLY_BOUNDED, report_compiling};
use crate::Options;
use crate::cluster::Cluster;
use crate::cpu::Cpu;
use crate::load::{Content, Flood, GIB, MIB, Shape, Spread, Until, Written};
use crate::report::{Goal, Report};

const KEYED_PARTITIONS: usize = 48;
/// Keys scatter a producer's records over all partitions, so that its batches stay small.
const KEYED: Shape = Shape {
    producers: 100,
    spread: Spread::AllPartitions,
    in_flight: 1,
    batch_records: 4,
    value_bytes: 256,
    content: Content::Keyed,
};
const ZSTD: Shape = Shape {
    producers: 4,
    spread: Spread::AllPartitions,
    in_flight: 5,
    batch_records: 64,
    value_bytes: 1024,
    content: Content::ZstdText,
};
const DURABLE: Shape = Shape {
    producers: 96,
    spread: Spread::OnePartition,
    in_flight: 1,
    batch_records: 1,
    value_bytes: 1024,
    content: Content::Random,
};

pub fn keyed(cluster: &Cluster, options: &Options, report: &mut Report) {
    let route = cluster.create_replicated("keyed", KEYED_PARTITIONS, TIGHTLY_BOUNDED);
    for (written, cpu) in rounds(cluster, Flood::connect(&route, KEYED), options) {
        let each_micros = cpu.working_seconds * 1e6 / written.records;
        report.add(
            "Keyed: records a second",
            Goal::HigherBy(1.0),
            written.records / written.seconds,
        );
        report.add("Keyed: CPU for each, µs", Goal::LowerBy(1.0), each_micros);
        report.add("Keyed: p99, ms", Goal::Lower, written.delays.percentile_ms(99.0));
        report_compiling(report, "Keyed", cpu);
    }
}

pub fn zstd(cluster: &Cluster, options: &Options, report: &mut Report) {
    let route = cluster.create_replicated("zstd", PARTITIONS, BOUNDED);
    for (written, cpu) in rounds(cluster, Flood::connect(&route, ZSTD), options) {
        let (bytes, seconds) = (written.value_bytes, written.seconds);
        report.add("zstd: uncompressed MiB a second", Goal::HigherBy(1.0), bytes / MIB / seconds);
        report.add("zstd: CPU, s/GiB", Goal::LowerBy(1.0), cpu.working_seconds * GIB / bytes);
        report_compiling(report, "zstd", cpu);
    }
}

pub fn durable(cluster: &Cluster, options: &Options, report: &mut Report) {
    let settings = [BOUNDED, &["flush.messages=1"]].concat();
    let route = cluster.create_replicated("durable", PARTITIONS, &settings);
    for (written, cpu) in rounds(cluster, Flood::connect(&route, DURABLE), options) {
        let (count, seconds) = (written.requests, written.seconds);
        report.add("Durable: requests a second", Goal::HigherBy(2.0), count / seconds);
        report.add("Durable: CPU for each, µs", Goal::Lower, cpu.working_seconds * 1e6 / count);
        report.add("Durable: p99, ms", Goal::Lower, written.delays.percentile_ms(99.0));
        report_compiling(report, "Durable", cpu);
    }
}

/// Flat out, while a consumer follows.
fn rounds(
    cluster: &Cluster,
    mut flood: Flood,
    options: &Options,
) -> impl Iterator<Item = (Written, Cpu)> {
    let mut run = move |time| flood.run_followed(Until::Time(time), None);
    cluster.warm_up(options.longest_warm_up(), |time| drop(run(time)));
    (0..options.rounds).map(move |_| cluster.metered(|| run(options.round_time())))
}
