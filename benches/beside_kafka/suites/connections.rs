//! Thousands of producers, each with a connection.

use super::speed::SMALL;
use super::{BOUNDED, PARTITIONS, report_compiling};
use crate::Options;
use crate::cluster::Cluster;
use crate::load::{Flood, Shape, Until};
use crate::report::{Goal, Report};

/// Requests a second from all together. Both products keep up with it.
const PACED_RATE: f64 = 1000.0;

pub fn measure(cluster: &Cluster, options: &Options, report: &mut Report) {
    let route = cluster.create_replicated("connections", PARTITIONS, BOUNDED);
    let count = options.connections as usize;
    let mut flood = Flood::connect(&route, Shape { producers: count, ..SMALL });
    cluster.warm_up(options.longest_warm_up(), |time| {
        flood.run(Until::Time(time), None);
        flood.run(Until::Time(time), Some(PACED_RATE));
    });
    let load = format!("{count} connections");
    let (name, round) = (|what| format!("{load}: {what}"), Until::Time(options.round_time()));
    for _ in 0..options.rounds {
        let (written, cpu) = cluster.metered(|| flood.run(round.clone(), None));
        let rate = written.requests / written.seconds;
        report.add(&name("requests a second"), Goal::HigherBy(1.0), rate);
        report.add(&name("p99 flat out, ms"), Goal::Lower, written.delays.percentile_ms(99.0));
        report_compiling(report, &load, cpu);
        let delays = flood.run(round.clone(), Some(PACED_RATE)).delays;
        report.add(&name("p99 when paced, ms"), Goal::LowerBy(1.0), delays.percentile_ms(99.0));
        report.add(&name("memory, MiB"), Goal::LowerBy(1.0), cluster.memory_mib());
    }
}
