//! Very many partitions of three replicas, each with a record.

use std::fs;
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::failover::{
    self, AFTERMATH, await_full_isrs, await_replacement, bring_back, restore_leaders,
};
use super::{PACED_RATE, PARTITIONS};
use crate::cluster::{Cluster, Fault, Topic};
use crate::load::{Paced, write_to_each};
use crate::product::{Product, Program};
use crate::report::{Goal, Report, median};
use crate::topics::REPLICAS;
use crate::{Options, footprint};

const TOPIC_PARTITIONS: u32 = 1000;
/// Up to here the targets are ratios to Kafka. Beyond, they are bounds.
const MOST_COMPARED_PARTITIONS: u32 = 10_000;
/// A cost may grow by so much more than the number of partitions does.
const GROWTH_PERCENT: f64 = 120.0;
/// Linux's default for `vm.max_map_count`.
const MAX_MAPPINGS: f64 = 65_530.0;
/// CPU is counted in ticks, so an idle cluster may show none.
const TICK_SECONDS: f64 = 0.01;
/// A virtual machine's host takes free pages back, and their next touch costs extra. Without a rest,
/// a small cluster would fit in those that the last program has left, and a large one would not.
const REST: Duration = Duration::from_secs(60);

/// The costs whose growth is judged, by name.
type Costs = [(&'static str, f64); 4];

pub fn measure(program: &Program, options: &Options, report: &mut Report) {
    let count = if program.product == Product::Kafka { 1 } else { options.sizes.len() };
    let mut last: Option<(u32, Costs)> = None;
    for &size in &options.sizes[..count] {
        if options.warm_up > 0 {
            sleep(REST);
        }
        let costs = measure_size(&mut Cluster::start(program, &[]), size, options, report);
        if let Some((last_size, last_costs)) = last.replace((size, costs)) {
            let most = GROWTH_PERCENT * f64::from(size) / f64::from(last_size) / 100.0;
            for ((what, cost), (_, last_cost)) in costs.into_iter().zip(last_costs) {
                let name = format!("Growth from {last_size} to {size}: {what}");
                report.add(&name, Goal::AtMost(most), cost / last_cost);
            }
        }
    }
}

fn measure_size(cluster: &mut Cluster, size: u32, options: &Options, report: &mut Report) -> Costs {
    let mut add = |what: &str, compared: Goal, beyond: Goal, sample: f64| {
        let goal = if size <= MOST_COMPARED_PARTITIONS { compared } else { beyond };
        report.add(&format!("{size} partitions: {what}"), goal, sample);
    };
    let start = Instant::now();
    let mut topics = create(cluster, size);
    let create_seconds = start.elapsed().as_secs_f64();
    add("create, s", Goal::LowerBy(20.0), Goal::None, create_seconds);

    let busy = cluster.create_replicated("busy", PARTITIONS, &[]).topic;
    let p99_ms = |time| {
        let paced = Paced::start(cluster, &busy, PACED_RATE);
        sleep(time);
        paced.finish().delays.percentile_ms(99.0)
    };
    cluster.warm_up(options.longest_warm_up() / 3, |time| _ = p99_ms(time));
    for _ in 0..options.rounds {
        let p99_ms = p99_ms(options.round_time());
        add("acknowledgement p99, ms", Goal::LowerBy(500.0), Goal::None, p99_ms);
    }

    let idle_time = options.round_time() * 2;
    let idle_seconds = cluster.metered(|| sleep(idle_time)).1.working_seconds.max(TICK_SECONDS);
    let idle_percent = idle_seconds / idle_time.as_secs_f64() * 100.0;
    add("idle CPU, % of a core", Goal::LowerBy(100.0), Goal::None, idle_percent);
    let memory_mib = cluster.memory_mib();
    add("memory, MiB", Goal::LowerBy(10.0), Goal::AtMost(1024.0), memory_mib);
    add("descriptors", Goal::Lower, Goal::None, cluster.largest(footprint::descriptors));
    add("mappings", Goal::Lower, Goal::AtMost(MAX_MAPPINGS), cluster.largest(footprint::mappings));

    topics.push(busy.clone());
    await_full_isrs(cluster, &topics);
    let (mut led, mut returned, mut most_mib) = (Vec::new(), Vec::new(), 0.0);
    for _ in 0..options.rounds {
        let outage = kill_and_restart(cluster, &topics, &busy);
        add("kill -9 until all have a leader, s", Goal::Lower, Goal::None, outage.led_seconds);
        add(
            "kill -9 until all were seen served, s",
            Goal::Lower,
            Goal::None,
            outage.served_seconds,
        );
        add("stall after kill -9, ms", Goal::LowerBy(40.0), Goal::None, outage.stall_ms);
        add("restart to full ISR, s", Goal::LowerBy(30.0), Goal::None, outage.return_seconds);
        most_mib = outage.memory_mib.max(most_mib);
        led.push(outage.led_seconds);
        returned.push(outage.return_seconds);
    }
    let longest = led.iter().copied().fold(0.0, f64::max);
    add("the longest until all had a leader, s", Goal::Lower, Goal::AtMost(3.0), longest);
    add("the most memory after a restart, MiB", Goal::Lower, Goal::AtMost(1024.0), most_mib);
    [
        ("create", create_seconds),
        ("memory", memory_mib),
        ("kill -9 until all have a leader", median(&led)),
        ("restart to full ISR", median(&returned)),
    ]
}

struct Outage {
    led_seconds: f64,
    served_seconds: f64,
    stall_ms: f64,
    return_seconds: f64,
    memory_mib: f64,
}

fn kill_and_restart(cluster: &mut Cluster, topics: &[Topic], busy: &Topic) -> Outage {
    topics.iter().for_each(|topic| restore_leaders(cluster, topic));
    // The worst case: the survivors must first elect a controller.
    let victim = cluster.active_controller();
    let paced = Paced::start(cluster, busy, failover::RATE);
    let start = Instant::now();
    cluster.strike(victim, Fault::Kill);
    await_replacement(cluster, victim, topics);
    let led_seconds = start.elapsed().as_secs_f64();
    topics.iter().for_each(|topic| check_records(cluster, topic));
    let served_seconds = start.elapsed().as_secs_f64();
    sleep(AFTERMATH);
    let ledger = paced.finish();
    let stall_ms = ledger.delays.percentile_ms(100.0);

    read_in(&cluster.data_dir(victim));
    let return_seconds = bring_back(cluster, victim, topics);
    let memory_mib = cluster.memory_mib();
    ledger.audit(cluster);
    Outage { led_seconds, served_seconds, stall_ms, return_seconds, memory_mib }
}

/// One topic after the other.
fn create(cluster: &Cluster, size: u32) -> Vec<Topic> {
    let topic = |first: u32| {
        let partitions = TOPIC_PARTITIONS.min(size - first) as usize;
        let topic = cluster.request_topic(&format!("from-{first}"), partitions, REPLICAS, &[]);
        write_to_each(cluster, &topic);
        topic
    };
    (0..size).step_by(TOPIC_PARTITIONS as usize).map(topic).collect()
}

fn check_records(cluster: &Cluster, topic: &Topic) {
    let empty = cluster.route(topic).1.iter().position(|&end| end == 0);
    assert_eq!(empty, None, "a partition of {} has lost its record", topic.name);
}

/// A machine that trims idle memory keeps a small cluster's files cached, and not a large one's.
/// The growth would then be the disk's.
fn read_in(dir: &Path) {
    let logs = fs::read_dir(dir).unwrap().flatten().filter_map(|it| fs::read_dir(it.path()).ok());
    for file in logs.flatten().flatten().filter(|it| it.file_name() != "ballast") {
        fs::read(file.path()).unwrap();
    }
}
