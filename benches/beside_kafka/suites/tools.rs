//! Kafka's own `producer-perf-test` and `consumer-perf-test`, on their defaults.

use std::process::Command;

use super::PARTITIONS;
use crate::Options;
use crate::cluster::{Cluster, wait_for};
use crate::load::GIB;
use crate::product::Program;
use crate::report::{Goal, Report};

const RECORD_BYTES: f64 = 1024.0;
/// The tools are far slower than the bulk load, so they move this part of its bytes.
const BULK_PART: f64 = 0.5;
const WARM_UP_PART: f64 = 0.125;

struct Figure {
    name: &'static str,
    goal: Goal,
    sample: f64,
}

pub fn measure(cluster: &Cluster, kafka: &Program, options: &Options, report: &mut Report) {
    let mut names = (0..).map(|number| format!("tools-{number}"));
    let mut round = |part: f64| {
        let records = (options.bulk_bytes() * part / RECORD_BYTES) as i64;
        write_and_read(cluster, kafka, &names.next().unwrap(), records)
    };
    cluster.warm_up(options.longest_warm_up(), |_| drop(round(WARM_UP_PART)));
    for _ in 0..options.rounds {
        round(BULK_PART).iter().for_each(|it| report.add(it.name, it.goal, it.sample));
    }
}

fn write_and_read(cluster: &Cluster, kafka: &Program, topic: &str, records: i64) -> Vec<Figure> {
    let route = cluster.create_replicated(topic, PARTITIONS, &[]);
    let tool = |class| {
        let (mut tool, bootstrap) = (kafka.tool(class), cluster.address(cluster.brokers()[0]));
        tool.args(["--bootstrap-server", &bootstrap.to_string(), "--topic", topic]);
        tool.args(["--num-records", &records.to_string()]);
        tool
    };
    let gib = records as f64 * RECORD_BYTES / GIB;

    let mut producer = tool("ProducerPerformance");
    producer.args(["--record-size", &RECORD_BYTES.to_string(), "--throughput", "-1"]);
    let (output, writing) = cluster.metered(|| run(cluster, &mut producer));
    let summary = output.lines().rfind(|line| line.contains(" ms 99th")).expect(&output);
    let before = |unit: &str| {
        let number = summary.split_once(unit).and_then(|it| it.0.rsplit([' ', '(']).next());
        number.and_then(|number| number.parse::<f64>().ok()).expect(summary)
    };
    assert_eq!(before(" records sent"), records as f64, "{output}");
    assert_eq!(route.ends().iter().sum::<i64>(), records, "the logs hold what was sent");

    let mut consumer = tool("ConsumerPerformance");
    consumer.args(["--group", topic, "--timeout", "60000"]);
    let (table, reading) = cluster.metered(|| run(cluster, &mut consumer));
    let column = |name: &str| {
        let headings = table.lines().find(|line| line.starts_with("start.time")).expect(&table);
        let width = headings.split(", ").count();
        let row = table.lines().rfind(|line| line.split(", ").count() == width).unwrap();
        let cell = headings.split(", ").zip(row.split(", ")).find(|&(heading, _)| heading == name);
        cell.and_then(|(_, cell)| cell.parse::<f64>().ok()).expect(&table)
    };
    assert_eq!(column("data.consumed.in.nMsg"), records as f64, "{table}");
    cluster.client().delete_topic(topic);

    let (higher, lower) = (Goal::HigherBy(1.0), Goal::LowerBy(1.0));
    let figures = [
        ("producer-perf-test: MiB a second", higher, before(" MB/sec")),
        ("producer-perf-test: p99, ms", Goal::Lower, before(" ms 99th")),
        ("producer-perf-test: nodes' CPU, s/GiB", lower, writing.working_seconds / gib),
        // The time to join the group is a timer that both products obey.
        ("consumer-perf-test: MiB a second", higher, column("fetch.MB.sec")),
        ("consumer-perf-test: nodes' CPU, s/GiB", lower, reading.working_seconds / gib),
    ];
    figures.map(|(name, goal, sample)| Figure { name, goal, sample }).into()
}

/// Returns what the tool printed.
fn run(cluster: &Cluster, tool: &mut Command) -> String {
    let mut process = cluster.sandbox().spawn("tools", tool);
    let status = wait_for("a tool to end", || process.exit_status());
    assert!(status.success(), "a tool ended with {status}:\n{}", process.output());
    process.output()
}
