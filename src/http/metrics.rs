//! Every metric of a node. No label is for a partition or a client, so a scrape's size is bounded.

use std::cmp::Reverse;

use broker::{Census, DirCensus, Lags, Stage};
use controller::{Controller, ELECTION_KINDS};
use host::Host;
use metadata::{BrokerState, Image};
use rpc::{ApiTraffic, LATENCY_BOUNDS_MICROS};

use super::exposition::Page;
use super::{Parts, health};

/// Those that lag the most.
const MAX_LAG_SERIES: usize = 1000;
/// A group's id may have 32,767 bytes.
const MAX_GROUP_BYTES: usize = 255;

pub async fn scrape(host: &Host, parts: &Parts) -> String {
    let lags = match &parts.broker {
        Some((broker, _)) => broker.lags().await,
        None => Lags::default(),
    };
    let (own_host, parts) = (host.clone(), parts.clone());
    host.blocking(move || render(&own_host, &parts, &lags)).await
}

fn render(host: &Host, parts: &Parts, lags: &Lags) -> String {
    let page = &mut Page::default();
    page.family("build_info", "The release, in its label.")
        .sample(&[("version", env!("CARGO_PKG_VERSION"))], 1);
    page.single(
        "ready",
        "1 if /health/ready says so.",
        u8::from(health::stage(parts) == Stage::Serving),
    );
    requests(page, parts);
    let mut dirs = Vec::new();
    if let Some((controller, _)) = &parts.controller {
        quorum(page, controller);
    }
    match (&parts.broker, &parts.controller) {
        (Some((broker, _)), _) => {
            page.single(
                "controller_reachable",
                "1 if the active controller accepted this broker's last heartbeat.",
                u8::from(broker.hears_controller()),
            );
            cluster(page, &broker.image());
            let census = broker.census();
            replicas(page, &census);
            dirs = census.dirs;
            consumers(page, lags);
        }
        (None, Some((controller, _))) => cluster(page, &controller.image()),
        (None, None) => {}
    }
    if let Some(path) =
        parts.quorum_dir.clone().filter(|path| dirs.iter().all(|it| it.path != *path))
    {
        // Its failure would have stopped the node.
        dirs.push(DirCensus { space: host.files.space(&path).ok(), path, has_failed: false });
    }
    disks(page, &dirs);
    std::mem::take(&mut page.text)
}

fn requests(page: &mut Page, parts: &Parts) {
    let servers = [
        ("broker", parts.broker.as_ref().map(|it| &it.1)),
        ("controller", parts.controller.as_ref().map(|it| &it.1)),
    ];
    let mut rows = Vec::<([(&str, &str); 2], ApiTraffic)>::new();
    for (role, server) in servers {
        rows.extend(
            server
                .into_iter()
                .flat_map(|it| it.traffic())
                .map(|(api, it)| ([("role", role), ("api", api)], it)),
        );
    }
    page.histogram(
        "request_duration_seconds",
        "From reading a request to its answer, with the waits for replicas and records.",
    );
    for ([role, api], traffic) in &rows {
        let bounds = LATENCY_BOUNDS_MICROS.iter().map(|&micros| (micros as f64 / 1e6).to_string());
        let mut count = 0;
        for (bound, more) in bounds.chain(["+Inf".into()]).zip(traffic.buckets) {
            count += more;
            page.part("_bucket", &[*role, *api, ("le", &bound)], count);
        }
        page.part("_sum", &[*role, *api], traffic.time.as_secs_f64());
        page.part("_count", &[*role, *api], count);
    }
    page.family("request_bytes_total", "Bytes of requests.");
    rows.iter().for_each(|(labels, it)| page.sample(labels, it.request_bytes));
    page.family("response_bytes_total", "Bytes of replies.");
    rows.iter().for_each(|(labels, it)| page.sample(labels, it.reply_bytes));
}

fn quorum(page: &mut Page, controller: &Controller) {
    let (leadership, tally) = (controller.leadership(), controller.tally());
    page.single("quorum_active", "1 on the active controller.", u8::from(leadership.is_active));
    page.single(
        "quorum_leader_id",
        "The leader that this controller knows of, or -1.",
        leadership.leader.unwrap_or_default(),
    );
    page.single("quorum_term", "The Raft term.", leadership.term);
    page.family(
        "elections_total",
        "Partitions whose leaders this controller elected, by where they came from.",
    );
    for (kind, count) in ELECTION_KINDS.iter().zip(tally.elections) {
        page.sample(&[("kind", kind)], count);
    }
    page.family("isr_changes_total", "Changes to an ISR that this controller committed.");
    page.sample(&[("direction", "shrink")], tally.isr_shrinks);
    page.sample(&[("direction", "expand")], tally.isr_expansions);
}

fn cluster(page: &mut Page, image: &Image) {
    page.single(
        "metadata_offset",
        "The metadata records that this node has applied.",
        image.offset,
    );
    page.family("cluster_brokers", "Registered brokers.");
    for (name, state) in [
        ("active", BrokerState::Active),
        ("fenced", BrokerState::Fenced),
        ("stopping", BrokerState::ShuttingDown),
    ] {
        page.sample(
            &[("state", name)],
            image.brokers.values().filter(|it| it.state == state).count(),
        );
    }
    page.single("cluster_topics", "Topics in the cluster.", image.topics.len());
    page.single("cluster_partitions", "Partitions in the cluster.", image.partition_count());
    page.single(
        "cluster_offline_partitions",
        "Partitions in the cluster that have no leader.",
        image.leaderless().count(),
    );
}

fn replicas(page: &mut Page, census: &Census) {
    page.single("replicas", "Replicas on this broker.", census.replicas);
    page.single("led_partitions", "Partitions that this broker leads.", census.led);
    page.single(
        "under_replicated_partitions",
        "Led partitions with a replica out of sync, other than one that a move is filling.",
        census.under_replicated,
    );
    page.single(
        "under_min_isr_partitions",
        "Led partitions that refuse acks=all.",
        census.under_min_isr,
    );
    page.single(
        "promotion_cuts_total",
        "Logs that were cut to the watermark on becoming leader.",
        census.cuts_on_promotion,
    );
    page.single(
        "promotion_cut_records_total",
        "Records in those cuts. None was acknowledged under acks=all.",
        census.records_cut_on_promotion,
    );
    page.single(
        "open_transactions",
        "Unfinished transactions that this broker coordinates.",
        census.open_transactions,
    );
    page.single(
        "oldest_open_transaction_seconds",
        "The age of the oldest of them, or 0.",
        census.oldest_transaction.as_secs_f64(),
    );
}

fn disks(page: &mut Page, dirs: &[DirCensus]) {
    let dirs = Vec::from_iter(dirs.iter().map(|it| (it.path.to_string_lossy(), it)));
    let spaces = || dirs.iter().filter_map(|(path, it)| Some((path, it.space?)));
    page.family("log_dir_failed", "1 if the log directory has failed.");
    dirs.iter().for_each(|(path, it)| page.sample(&[("dir", path)], u8::from(it.has_failed)));
    page.family("log_dir_size_bytes", "The size of its volume.");
    spaces().for_each(|(path, (size, _))| page.sample(&[("dir", path)], size));
    page.family("log_dir_free_bytes", "What is free on its volume.");
    spaces().for_each(|(path, (_, free))| page.sample(&[("dir", path)], free));
}

fn consumers(page: &mut Page, lags: &Lags) {
    let mut all = Vec::from_iter(&lags.known);
    all.sort_by_key(|&((group, _), &lag)| (group.len() > MAX_GROUP_BYTES, Reverse(lag)));
    let count = all
        .iter()
        .take(MAX_LAG_SERIES)
        .take_while(|((group, _), _)| group.len() <= MAX_GROUP_BYTES)
        .count();
    page.family("consumer_lag", "Offsets between a group's commits and the watermarks, for the groups that this broker coordinates.");
    for ((group, topic), lag) in &all[..count] {
        page.sample(&[("group", group), ("topic", topic)], lag);
    }
    let others = all[count..].iter().fold(0, |sum: i64, it| sum.saturating_add(*it.1));
    page.single("consumer_lag_unlisted", "The lag that has no series of its own.", others);
    page.single(
        "consumer_lag_unknown_partitions",
        "Commits that are left out, as their partition's watermark could not be had.",
        lags.unknown,
    );
}

#[test]
fn lag_has_a_bounded_number_of_series_and_loses_none_of_its_sum() {
    let groups = (0..1500).map(|lag| (format!("g{lag}"), lag)).chain([("x".repeat(256), 5000)]);
    let lags = Lags {
        known: groups.map(|(group, lag)| ((group.into(), "t".into()), lag)).collect(),
        unknown: 0,
    };
    let mut page = Page::default();
    consumers(&mut page, &lags);
    assert_eq!(page.text.matches("{group=").count(), MAX_LAG_SERIES);
    assert!(page.text.contains("{group=\"g1499\",topic=\"t\"} 1499\n"));
    assert!(page.text.contains(&format!("_unlisted {}\n", (0..500).sum::<i64>() + 5000)));
}
