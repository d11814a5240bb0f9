//! Metrics, health checks and JSON logs.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;

use host::{BoxFuture, Jobs};
use parking_lot::Mutex;
use protocol::ErrorCode;
use protocol::messages::{
    AddPartitionsRequest, FindCoordinatorRequest, InitProducerIdRequest, TRANSACTION_KEY,
    TopicPartitions,
};
use serde_json::{Value, json};
use tidemark::config::{Sources, load};
use tidemark::{Allowance, Node};

use crate::http::{Site, open_ports};
use crate::shell::{Shell, lines};
use crate::support::{Cluster, Producer, Role, SEPARATE, wait_for, wait_until};

/// Of the samples whose line begins so, on all these nodes.
fn sum(sites: &[Site], series: &str) -> f64 {
    let of_page = |(_, page): (u16, String)| -> Vec<f64> {
        let found = page
            .lines()
            .filter(|it| it.strip_prefix("tidemark_").is_some_and(|it| it.starts_with(series)));
        found.map(|it| it.rsplit(' ').next().unwrap().parse().unwrap()).collect()
    };
    sites.iter().flat_map(|it| of_page(it.get("/metrics"))).sum()
}

#[track_caller]
fn await_sum(sites: &[Site], series: &str, expected: f64) {
    wait_until(&format!("{series} to be {expected}"), || sum(sites, series) == expected);
}

#[test]
fn requests_lag_and_deaths_show_in_the_metrics() {
    let mut cluster =
        Cluster::new(SEPARATE, &["min.insync.replicas=2", "offsets.topic.num.partitions=1"]);
    let sites = open_ports(&mut cluster);
    cluster.start_all();
    cluster.client().await_brokers(3);
    let (shell, client) = (Shell::of(&cluster), cluster.client());
    // Two of these are not on the group's coordinator.
    client.create_topic("spread", &[&[1], &[2], &[3]], &[]);
    (0..3).for_each(|index| _ = shell.feed(&format!("produce spread -p {index}"), lines(0..10)));
    shell.ok("group reset a\"b -t spread --to 3 -y");
    await_sum(&sites, r#"consumer_lag{group="a\"b",topic="spread"}"#, 21.0);
    assert_eq!(sum(&sites, r#"request_duration_seconds_count{role="broker",api="Produce"}"#), 3.0);
    assert_eq!(
        sum(&sites, r#"request_duration_seconds_bucket{role="broker",api="Produce",le="+Inf"}"#),
        3.0
    );
    assert!(
        (400.0..1000.0)
            .contains(&sum(&sites, r#"request_bytes_total{role="broker",api="Produce"}"#))
    );
    assert!(
        sum(&sites, "log_dir_free_bytes") > 0.0
            && sum(&sites, "log_dir_free_bytes") < sum(&sites, "log_dir_size_bytes")
    );
    assert_eq!(
        ["ready", "quorum_active", "controller_reachable"].map(|it| sum(&sites, it)),
        [4.0, 1.0, 3.0]
    );

    // Each metric is in the manual.
    let pages = String::from_iter(sites.iter().map(|it| it.get("/metrics").1));
    let names = BTreeSet::from_iter(
        pages.lines().filter_map(|it| it.strip_prefix("# TYPE tidemark_")?.split(' ').next()),
    );
    let manual = include_str!("../../docs/monitoring.md");
    assert_eq!(
        Vec::from_iter(names.iter().filter(|it| !manual.contains(&format!("`{it}`")))),
        [&""; 0]
    );
    for example in
        [include_str!("../../examples/alerts.yml"), include_str!("../../examples/grafana.json")]
    {
        for used in example
            .split("tidemark_")
            .skip(1)
            .filter_map(|it| it.split(|it: char| it != '_' && !it.is_alphabetic()).next())
        {
            assert!(
                pages.contains(&format!("\ntidemark_{used}{{"))
                    || pages.contains(&format!("\ntidemark_{used} ")),
                "{used}"
            );
        }
    }

    shell.ok("topic delete spread -y");
    let partition = client.create_topic("events", &[&[2, 3, 1]], &[]).remove(0);
    client.write(&partition, &["first"]);
    let rest = [sites[0].clone(), sites[3].clone()];
    cluster.kill(2);
    cluster.client().await_isr(&partition, &[1, 3]);
    cluster.kill(3);
    await_sum(&rest, "under_min_isr_partitions", 2.0);
    assert_eq!(sum(&rest, "under_replicated_partitions"), 2.0);
    await_sum(&rest, r#"isr_changes_total{direction="shrink"}"#, 4.0);
    assert!(sum(&rest, r#"elections_total{kind="isr"}"#) >= 2.0);
    assert!(sum(&rest[1..], "log_dir_size_bytes") > 0.0);
    cluster.kill(1);
    await_sum(&rest[1..], "cluster_offline_partitions", 2.0);
    await_sum(&rest[1..], r#"elections_total{kind="none"}"#, 2.0);
    assert_eq!(sum(&rest[1..], r#"cluster_brokers{state="fenced"}"#), 3.0);
}

#[test]
fn records_cut_on_promotion_are_counted() {
    let settings = [
        "min.insync.replicas=2",
        "broker.session.timeout.ms=600000",
        "leader.promotion.timeout.ms=600000",
    ];
    let mut cluster = Cluster::new(SEPARATE, &settings);
    let sites = open_ports(&mut cluster);
    cluster.start_all();
    cluster.client().await_brokers(3);
    let partition = cluster.client().create_topic("events", &[&[1, 2, 3]], &[]).remove(0);
    cluster.client().write(&partition, &["kept"]);
    cluster.process(3).pause();
    // The frozen follower's last fetch may still take the first of these.
    let mut producer = Producer::new(&cluster.client(), &partition, 1);
    for end in 2..=4 {
        producer.write_each(&["unreplicated"]);
        wait_until("broker 2 to have it", || {
            cluster.connect(2).log_end(&partition).unwrap() == Ok(end)
        });
    }
    cluster.kill(1);
    cluster.client().await_isr(&partition, &[2, 3]);
    cluster.process(3).resume();
    await_sum(&sites[1..], "promotion_cuts_total", 1.0);
    let left = cluster.client().read(&partition).len();
    assert_eq!(sum(&sites[1..], "promotion_cut_records_total"), (4 - left) as f64);
}

#[test]
fn an_open_transaction_shows_its_age() {
    let mut cluster = Cluster::new(&[Role::Combined], &["transaction.state.log.num.partitions=1"]);
    let sites = open_ports(&mut cluster);
    cluster.start_all();
    cluster.client().create_topic("events", &[], &[]);
    cluster.client().call(&FindCoordinatorRequest {
        key_type: TRANSACTION_KEY,
        keys: vec!["id".into()],
        ..Default::default()
    });
    let request = InitProducerIdRequest {
        transactional_id: Some("id".into()),
        transaction_timeout_ms: 600_000,
        ..Default::default()
    };
    let producer = wait_for("a producer id", || {
        Some(cluster.client().call(&request)).filter(|it| it.error == ErrorCode::NONE)
    });
    assert_eq!(
        sum(&sites, "open_transactions") + sum(&sites, "oldest_open_transaction_seconds"),
        0.0
    );
    let request = AddPartitionsRequest {
        transactional_id: "id".into(),
        producer_id: producer.producer_id,
        producer_epoch: producer.producer_epoch,
        topics: vec![TopicPartitions { name: "events".into(), partitions: vec![0] }],
    };
    cluster.connect(1).call(&request, 3).unwrap();
    assert_eq!(sum(&sites, "open_transactions"), 1.0);
    wait_until("it to age", || {
        (0.05..600.0).contains(&sum(&sites, "oldest_open_transaction_seconds"))
    });
}

#[test]
fn a_broker_without_a_quorum_is_alive_and_not_ready_and_logs_json() {
    let mut cluster = Cluster::new(&[Role::Broker, Role::Controller], &[]);
    let site = open_ports(&mut cluster).remove(0);
    cluster
        .spawn_with(1, cluster.command(1).env("TIDEMARK_LOG_FORMAT", "json"))
        .await_output("serves metrics");
    assert_eq!(site.json("/health/live")["live"], true);
    wait_until("it to wait for the quorum", || {
        site.get("/health/ready") == (503, "{\"ready\":false,\"stage\":\"joining\"}\n".into())
    });
    cluster.start_node(2);
    wait_until("it to be ready", || site.get("/health/ready").0 == 200);

    // Neither idle connections nor nonsense keep a check out.
    let mut idle = Vec::from_iter((0..200).map(|_| TcpStream::connect(site.address).unwrap()));
    idle[199].write_all(b"\x00\xff nonsense\r\n\r\n").unwrap();
    let _ = idle[199].read_to_end(&mut Vec::new());
    assert_eq!(
        [site.get("/health/live").0, site.get("/x").0, site.ask("POST", "/metrics", "").unwrap().0],
        [200, 404, 405]
    );

    // The last words of a node that cannot start are JSON too.
    let twin = cluster.command(1).env("TIDEMARK_LOG_FORMAT", "json").output().unwrap();
    let log = cluster.process(1).output() + &crate::shell::text(&twin.stderr);
    let entries = Vec::from_iter(
        log.lines().filter(|&it| it != "ready").map(|it| it.parse::<Value>().expect(it)),
    );
    assert!(entries.iter().all(|it| it["timestamp"].is_string() && it["message"].is_string()));
    assert_eq!(entries.last().unwrap()["level"], "ERROR");
}

type Job = Box<dyn FnOnce() + Send>;

/// Holds blocking jobs back while it has a list.
struct Gate(Arc<dyn Jobs>, Mutex<Option<Vec<Job>>>);

impl Jobs for Gate {
    fn spawn_blocking(&self, job: Job) {
        match &mut *self.1.lock() {
            Some(held) => held.push(job),
            None => self.0.spawn_blocking(job),
        }
    }

    fn spawn_control(&self, task: BoxFuture<'static, ()>) {
        self.0.spawn_control(task);
    }
}

#[test]
fn readiness_shows_the_progress_of_recovery() {
    let mut cluster = Cluster::new(&[Role::Broker, Role::Controller], &[]);
    let site = open_ports(&mut cluster).remove(0);
    cluster.start_all();
    cluster
        .client()
        .create_topic("events", &[&[1][..]; 5], &[])
        .iter()
        .for_each(|it| cluster.client().write(it, &["x"]));
    cluster.kill(1);

    let runtime = tokio::runtime::Runtime::new().unwrap();
    let mut host = runtime.block_on(async { host::os::host(Default::default()) }).unwrap();
    let gate = Arc::new(Gate(host.jobs.clone(), None.into()));
    host.jobs = gate.clone();
    let config =
        load(&Sources { file: Some(cluster.file(1)), ..Default::default() }).unwrap().config;
    let node = runtime
        .block_on(Node::start(host, config, None, Allowance { descriptors: 1000, mappings: 1000 }))
        .unwrap();
    *gate.1.lock() = Some(Vec::new());
    runtime.spawn(node.run(std::future::pending(), || {}));
    let mut seen = Vec::new();
    wait_until("the node to be ready", || {
        let held = gate.1.lock().replace(Vec::new()).unwrap();
        let (status, body) = site.get("/health/ready");
        seen.push(body.parse::<Value>().unwrap());
        held.into_iter().for_each(|job| job());
        status == 200
    });
    for done in [0, 5] {
        assert!(seen.contains(&json!({ "ready": false, "stage": "recovering", "logs_done": done, "logs_found": 5 })), "{seen:?}");
    }
}
