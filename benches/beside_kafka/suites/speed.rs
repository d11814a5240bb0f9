//! The headline figures: start, memory, bulk and small writes, and latency.

use super::{BOUNDED, PACED_RATE, PARTITIONS, report_compiling};
use crate::Options;
use crate::cluster::Cluster;
use crate::load::{Content, Flood, GIB, MIB, Paced, Shape, Spread, Until, write_to_each};
use crate::report::{Goal, Report};
use crate::topics::REPLICAS;

pub const BULK: Shape = Shape {
    producers: 1,
    spread: Spread::AllPartitions,
    in_flight: 5,
    // Four such batches just fit the 1 MiB that a fetch takes from a partition.
    batch_records: 250,
    value_bytes: 1024,
    content: Content::Random,
};
pub const SMALL: Shape = Shape {
    producers: 32,
    spread: Spread::OnePartition,
    in_flight: 1,
    batch_records: 1,
    value_bytes: 100,
    content: Content::Random,
};

/// The cluster must have just started.
pub fn measure(cluster: &Cluster, options: &Options, report: &mut Report) {
    let topic = cluster.request_topic("speed", PARTITIONS, REPLICAS, BOUNDED);
    write_to_each(cluster, &topic);
    let start_seconds = cluster.started_at.elapsed().as_secs_f64();
    report.add("Start to first acknowledgement, s", Goal::LowerBy(30.0), start_seconds);
    report.add("Idle memory, MiB", Goal::LowerBy(30.0), cluster.memory_mib());

    let route = cluster.route(&topic).0;
    let whole_bulk = || Until::ValueBytes(options.bulk_bytes());
    if options.warm_up > 0 {
        // Retention begins only once the partitions are full.
        Flood::connect(&route, BULK).run_followed(whole_bulk(), None);
    }
    cluster.warm_up(options.longest_warm_up(), |time| {
        Flood::connect(&route, BULK).run_followed(Until::Time(time), None);
        Flood::connect(&route, SMALL).run(Until::Time(time), None);
        Paced::run_followed(cluster, &topic, PACED_RATE, time);
    });
    for _ in 0..options.rounds {
        let mut bulk = Flood::connect(&route, BULK);
        let (written, cpu) = cluster.metered(|| bulk.run_followed(whole_bulk(), None));
        let (bytes, seconds) = (written.value_bytes, written.seconds);
        report.add("Bulk: MiB a second", Goal::HigherBy(2.0), bytes / MIB / seconds);
        report.add("Bulk: CPU, s/GiB", Goal::LowerBy(3.0), cpu.working_seconds * GIB / bytes);

        let mut small = Flood::connect(&route, SMALL);
        let (written, cpu) = cluster.metered(|| small.run(Until::Time(options.round_time()), None));
        let (count, seconds) = (written.requests, written.seconds);
        report.add("Small: requests a second", Goal::HigherBy(4.0), count / seconds);
        report.add(
            "Small: CPU for each, µs",
            Goal::LowerBy(8.0),
            cpu.working_seconds * 1e6 / count,
        );
        report_compiling(report, "Small", cpu);

        let [acks, reads] = Paced::run_followed(cluster, &topic, PACED_RATE, options.round_time());
        report.add("Paced: acknowledgement p50, ms", Goal::LowerBy(4.0), acks.percentile_ms(50.0));
        report.add("Paced: acknowledgement p99, ms", Goal::LowerBy(10.0), acks.percentile_ms(99.0));
        report.add("Paced: end to end p99, ms", Goal::LowerBy(10.0), reads.percentile_ms(99.0));
        report.add("Loaded memory, MiB", Goal::LowerBy(15.0), cluster.memory_mib());
    }
}
