//! Whether memory and latency stay flat under retention, and brokers stay in under overload.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::Duration;

use super::speed::BULK;
use super::{BOUNDED, PACED_RATE, PARTITIONS, TIGHTLY_BOUNDED};
use crate::Options;
use crate::cluster::{Cluster, Topic, wait_for};
use crate::load::{Flood, Paced, Shape, Until};
use crate::product::Product;
use crate::report::{Goal, Report, median};
use crate::topics::Route;

/// By default each is a minute.
const PERIODS: usize = 15;
const SATURATED_PERIODS: u32 = 2;
/// With three leaders a request has 64 KiB, so together these give 20 MiB a second.
const STEADY: Shape = Shape { batch_records: 16, ..BULK };
const STEADY_RATE: f64 = 320.0;
/// More than the topic retains.
const FILL_BYTES: f64 = (512 << 20) as f64;
/// The probes' topic comes under retention within the first minutes too.
const PROBE_SETTINGS: &[&str] = &["segment.bytes=1048576", "retention.bytes=2097152"];
/// The last third over the first. A percentile is far noisier than memory.
const FLAT_MEMORY: f64 = 1.1;
const FLAT_P99: f64 = 1.5;
const SPINNERS_PER_CORE: usize = 2;
/// How Tidemark's controller gives its reason for fencing a broker.
const FENCING_WORDS: [&str; 2] = [", which is dead", ", which sent no heartbeat"];

/// Threads that run until a flag is raised end even if the measuring fails.
struct RaiseOnDrop(Arc<AtomicBool>);

impl Drop for RaiseOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

pub fn measure(cluster: &Cluster, options: &Options, report: &mut Report) {
    let period = Duration::from_secs(options.soak_seconds) / PERIODS as u32;
    let steady = cluster.create_replicated("steady", PARTITIONS, TIGHTLY_BOUNDED);
    let probes = cluster.create_replicated("probes", PARTITIONS, PROBE_SETTINGS).topic;
    Flood::connect(&steady, BULK).run(Until::ValueBytes(FILL_BYTES), None);
    let starts = steady.starts();
    let (memories, p99s): (Vec<f64>, Vec<f64>) = beside_steady_load(&steady, || {
        let p99_ms =
            |time| Paced::run_followed(cluster, &probes, PACED_RATE, time)[0].percentile_ms(99.0);
        cluster.warm_up(options.longest_warm_up(), |time| _ = p99_ms(time));
        let measure_period = |number| {
            let (p99_ms, memory_mib) = (p99_ms(period), cluster.memory_mib());
            report.add(&format!("Period {number}: memory, MiB"), Goal::None, memory_mib);
            report.add(&format!("Period {number}: p99, ms"), Goal::None, p99_ms);
            (memory_mib, p99_ms)
        };
        (1..=PERIODS).map(measure_period).unzip()
    });
    let has_trimmed = steady.starts().iter().zip(starts).all(|(&now, before)| now > before);
    assert!(has_trimmed, "retention has not trimmed every partition");
    report.add("Memory, last third over first", Goal::AtMost(FLAT_MEMORY), drift(&memories));
    report.add("p99, last third over first", Goal::AtMost(FLAT_P99), drift(&p99s));
    saturate(cluster, &probes, period * SATURATED_PERIODS, report);
}

fn beside_steady_load<T>(route: &Route, work: impl FnOnce() -> T) -> T {
    thread::scope(|scope| {
        let is_over = RaiseOnDrop(Arc::default());
        let until = Until::Raised(is_over.0.clone());
        scope.spawn(|| Flood::connect(route, STEADY).run_followed(until, Some(STEADY_RATE)));
        work()
    })
}

fn drift(samples: &[f64]) -> f64 {
    let third = samples.len() / 3;
    median(&samples[samples.len() - third..]) / median(&samples[..third])
}

fn saturate(cluster: &Cluster, probes: &Topic, time: Duration, report: &mut Report) {
    let bulk = cluster.create_replicated("saturating", PARTITIONS, BOUNDED);
    // Every broker leads some of these partitions, so none is fenced without a new epoch.
    assert_eq!(bulk.shares.len(), cluster.brokers().len());
    let epochs = || -> i32 {
        let partitions = wait_for("the leader epochs", || cluster.describe(&bulk.topic));
        partitions.iter().map(|partition| partition.leader_epoch.0).sum()
    };
    let (epochs_before, mut flood) = (epochs(), Flood::connect(&bulk, BULK));
    let paced = Paced::start(cluster, probes, PACED_RATE);
    let flooded = thread::scope(|scope| {
        let is_over = RaiseOnDrop(Arc::default());
        for _ in 0..thread::available_parallelism().unwrap().get() * SPINNERS_PER_CORE {
            let is_over = is_over.0.clone();
            scope.spawn(move || while !is_over.load(Relaxed) {});
        }
        scope.spawn(|| flood.run_followed(Until::Time(time), None)).join()
    });
    let delays = paced.finish().delays;
    let new_epochs = epochs() - epochs_before;
    report.add("Saturated: new leader epochs", Goal::AtMost(0.0), new_epochs.into());
    if cluster.product() == Product::Tidemark {
        let fencings = FENCING_WORDS.iter().flat_map(|words| cluster.sandbox().lines_with(words));
        let fencings = fencings.inspect(|line| eprintln!("  {line}")).count();
        report.add("Fencings in the logs", Goal::AtMost(0.0), fencings as f64);
    }
    report.add("Saturated: p99, ms", Goal::Lower, delays.percentile_ms(99.0));
    // The bulk load does not outlive a change of leader, which the figures then tell of.
    assert!(flooded.is_ok() || new_epochs > 0, "the bulk load has failed");
}
