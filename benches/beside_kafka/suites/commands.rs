//! How soon a command answers beside Kafka's tool for the same, and what a scrape of the metrics costs.

use std::fs::OpenOptions;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::process::{Command, Stdio};
use std::time::Instant;

use super::PARTITIONS;
use crate::Options;
use crate::cluster::Cluster;
use crate::product::{Product, Program};
use crate::report::{Goal, Report};
use crate::topics::REPLICAS;

const SCRAPED_TOPICS: usize = 10;
const TOPIC_PARTITIONS: usize = 1000;
/// CPU is counted in ticks, so one scrape would show none.
const SCRAPES: u32 = 50;

/// What it does, Tidemark's words, Kafka's class and words, and something that both must print.
const COMMANDS: [[&str; 5]; 5] = [
    ["Write a record", "produce events", "ConsoleProducer", "--topic events", ""],
    [
        "Read a record",
        "consume events -p 0 -n 1",
        "consumer.ConsoleConsumer",
        "--topic events --partition 0 --offset earliest --max-messages 1",
        "first",
    ],
    ["List topics", "topic list", "TopicCommand", "--list", "events"],
    [
        "Describe a topic",
        "topic describe events",
        "TopicCommand",
        "--describe --topic events",
        "events",
    ],
    [
        "Describe a group",
        "group describe billing",
        "consumer.group.ConsumerGroupCommand",
        "--describe --group billing",
        "events",
    ],
];

pub fn measure(program: &Program, options: &Options, report: &mut Report) {
    let (tidemark, mut sites) = (Program::find(Product::Tidemark).unwrap(), Vec::new());
    let cluster = Cluster::start_with(program, &[], |nodes| {
        for id in nodes.ids.clone().into_iter().filter(|_| program.product == Product::Tidemark) {
            sites.push(nodes.sandbox.address());
            let mut file = OpenOptions::new().append(true).open(nodes.file(id)).unwrap();
            writeln!(file, "\nhttp.listen={}", sites[sites.len() - 1]).unwrap();
        }
    });
    let own = |words: &str, input| run(&cluster, tidemark.bare(), words, input);
    cluster.create_replicated("events", PARTITIONS, &[]);
    own("produce events -p 0", "first");
    own("group reset billing -t events --to start -y", "");
    for [name, words, class, kafkas_words, expected] in COMMANDS {
        // The first fills the page cache, and warms the brokers' paths.
        for round in 0..=options.rounds {
            let start = Instant::now();
            let output = match program.product {
                Product::Tidemark => own(words, "next"),
                Product::Kafka => run(&cluster, program.tool(class), kafkas_words, "next"),
            };
            assert!(output.contains(expected), "{name}: {output}");
            if round > 0 {
                report.add(
                    &format!("{name}, ms"),
                    Goal::LowerBy(10.0),
                    start.elapsed().as_secs_f64() * 1e3,
                );
            }
        }
    }
    if program.product == Product::Tidemark {
        for name in (0..SCRAPED_TOPICS).map(|number| format!("wide-{number}")) {
            cluster.request_topic(&name, TOPIC_PARTITIONS, REPLICAS, &[]);
            own(&format!("topic create {name} --if-not-exists"), "");
            own(&format!("group reset wide -t {name} --to start -y"), "");
        }
        for _ in 0..options.rounds {
            let scrape_all = || String::from_iter(sites.iter().copied().map(scrape));
            let ((), cpu) = cluster
                .metered(|| (0..SCRAPES).for_each(|_| assert!(scrape_all().contains("wide-9"))));
            let each_ms = cpu.working_seconds * 1e3 / f64::from(SCRAPES);
            report.add(
                "Scraping all three nodes at 10,000 partitions: CPU, ms",
                Goal::AtMost(100.0),
                each_ms,
            );
        }
    }
}

/// Returns what it printed.
fn run(cluster: &Cluster, mut command: Command, words: &str, line: &str) -> String {
    command
        .args(words.split(' '))
        .arg("--bootstrap-server")
        .arg(cluster.address(cluster.brokers()[0]).to_string());
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    // Most read none of it.
    let _ = writeln!(child.stdin.take().unwrap(), "{line}");
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{words}: {output:?}");
    String::from_utf8_lossy(&output.stdout).into_owned()
}

fn scrape(address: SocketAddr) -> String {
    let (mut stream, mut page) = (TcpStream::connect(address).unwrap(), String::new());
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    stream.read_to_string(&mut page).unwrap();
    page
}
