//! The metrics and the examples, with Prometheus itself.

use std::fs;
use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

use crate::http::{Site, open_ports};
use crate::shell::{Shell, lines};
use crate::support::{Cluster, SEPARATE, wait_until};

#[track_caller]
fn promtool(arguments: &[&str], input: &str) {
    let mut tool = Command::new("promtool");
    tool.args(arguments).current_dir(env!("CARGO_MANIFEST_DIR"));
    let mut child =
        tool.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{arguments:?}: {output:?}");
}

/// `None` while Prometheus is not up, and for a query that it refuses.
fn query(prometheus: &Site, expression: &str) -> Option<Vec<Value>> {
    let encoded =
        form_urlencoded::Serializer::new(String::new()).append_pair("query", expression).finish();
    prometheus.try_json(&format!("/api/v1/query?{encoded}"))?["data"]["result"].as_array().cloned()
}

#[test]
#[ignore = "it needs prometheus and promtool"]
fn prometheus_scrapes_a_cluster_and_alerts_when_two_brokers_die() {
    let mut cluster =
        Cluster::new(SEPARATE, &["min.insync.replicas=2", "offsets.topic.num.partitions=1"]);
    let (sites, prometheus) = (open_ports(&mut cluster), Site::at(cluster.sandbox.address()));
    cluster.start_all();
    cluster.client().await_brokers(3);
    let shell = Shell::of(&cluster);
    shell.ok("topic create events -p 3 -r 3");
    shell.feed("produce events", lines(0..10));
    shell.ok("consume events -g \"\\\x1b\n -n 1");
    sites.iter().for_each(|it| promtool(&["check", "metrics"], &it.get("/metrics").1));
    promtool(&["check", "rules", "examples/alerts.yml"], "");
    promtool(&["check", "config", "examples/prometheus.yml"], "");

    let example = include_str!("../../examples/prometheus.yml").replace("15s", "1s");
    let targets = Vec::from_iter(sites.iter().map(|it| it.address.to_string()));
    let config = format!("{}targets: {targets:?}\n", example.split_once("targets: ").unwrap().0);
    fs::write(cluster.sandbox.path("prometheus.yml"), config).unwrap();
    fs::write(cluster.sandbox.path("alerts.yml"), include_str!("../../examples/alerts.yml"))
        .unwrap();
    let mut command = Command::new("prometheus");
    command
        .args(["--config.file=prometheus.yml", "--storage.tsdb.path=tsdb"])
        .arg(format!("--web.listen-address={}", prometheus.address));
    let _server = cluster.sandbox.spawn("prometheus", &mut command);
    let has = |expression: &str| query(&prometheus, expression).is_some_and(|it| !it.is_empty());
    wait_until("all to be scraped", || has("sum(up) == 4"));

    let dashboard: Value = include_str!("../../examples/grafana.json").parse().unwrap();
    for panel in dashboard["panels"].as_array().unwrap() {
        let expression = panel["targets"][0]["expr"]
            .as_str()
            .unwrap()
            .replace("$job", "tidemark")
            .replace("$__rate_interval", "1m");
        wait_until(&expression, || has(&expression));
    }
    assert!(!has(r#"ALERTS{alertstate="firing",severity="critical"}"#));

    let await_alert = |name: &str| {
        wait_until(name, || has(&format!(r#"ALERTS{{alertname="{name}",alertstate="firing"}}"#)))
    };
    [2, 3].into_iter().for_each(|id| cluster.kill(id));
    await_alert("TidemarkUnderMinIsr");
    // As when two of three combined nodes die.
    cluster.kill(4);
    await_alert("TidemarkNoQuorum");
}
