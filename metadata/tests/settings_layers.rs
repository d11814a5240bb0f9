//! How a topic's, a broker's and the cluster's settings combine.

use protocol::ErrorCode;
use protocol::messages::DescribedConfig;
use protocol::records::{Codec, Compression, Rules};
use tidemark_metadata::settings::{
    Layers, Overrides, Query, Settings, ThrottledReplicas, TopicConfig, check_topic_overrides,
};

/// Settings are given as `key=value`, separated by white space.
fn overrides(text: &str) -> Overrides {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    pairs.map(|(key, value)| (key.into(), value.into())).collect()
}

/// The text is `node | cluster | broker | topic`.
fn with_layers<T>(text: &str, read: impl FnOnce(Layers, &Overrides) -> T) -> T {
    let parts: Vec<_> = text.split('|').map(overrides).collect();
    let node = &Settings::parse(parts[0].clone()).unwrap().0;
    read(Layers { node, cluster: &parts[1], broker: &parts[2] }, &parts[3])
}

fn topic_config(text: &str) -> TopicConfig {
    with_layers(text, |layers, topic| layers.topic_config(topic))
}

/// Each key as `type value source`, and then its synonyms.
fn summary(described: Vec<DescribedConfig>) -> String {
    let show = |value: Option<String>| value.unwrap_or("null".into());
    let mut parts = Vec::new();
    for config in described {
        parts.push(format!("{} {} {}", config.value_type, show(config.value), config.source));
        let synonyms = config.synonyms.into_iter();
        parts.extend(synonyms.map(|it| format!("{}={} {}", it.name, show(it.value), it.source)));
    }
    parts.join(", ")
}

#[test]
fn a_topic_has_kafkas_defaults() {
    let expected = TopicConfig {
        allows_deleting_records: true,
        throttled_leaders: ThrottledReplicas::Listed(Default::default()),
        throttled_followers: ThrottledReplicas::Listed(Default::default()),
        rules: Rules {
            max_batch_bytes: 1_048_588,
            compression: None,
            log_append_time: false,
            max_past_ms: i64::MAX,
            max_future_ms: 3_600_000,
            needs_keys: false,
        },
        min_insync_replicas: 1,
        unclean_leader_election: false,
        segment_bytes: 1 << 30,
        segment_ms: 604_800_000,
        segment_jitter_ms: 0,
        index_interval_bytes: 4096,
        retention_ms: Some(604_800_000),
        retention_bytes: None,
        flush_messages: None,
        flush_ms: None,
    };
    assert_eq!(topic_config("|||"), expected);
}

#[test]
fn the_strongest_layer_wins_and_then_the_finest_unit() {
    let cases = [
        ("log.retention.hours=1 |||", Some(3_600_000)),
        ("log.retention.hours=1 log.retention.minutes=2 |||", Some(120_000)),
        ("log.retention.minutes=2 log.retention.ms=3 |||", Some(3)),
        ("log.retention.hours=-1 |||", None),
        ("log.retention.ms=3 | log.retention.ms=4 ||", Some(4)),
        ("| log.retention.ms=4 | log.retention.ms=5 |", Some(5)),
        ("|| log.retention.ms=5 | retention.ms=0", Some(0)),
        ("|| log.retention.ms=5 | retention.ms=unreadable", Some(5)),
        ("||| retention.ms=6 cleanup.policy=compact", None),
        ("||| retention.ms=6 cleanup.policy=", None),
        ("||| retention.ms=6 cleanup.policy=compact,delete", Some(6)),
    ];
    for (layers, expected) in cases {
        assert_eq!(topic_config(layers).retention_ms, expected, "{layers}");
    }
}

#[test]
fn a_codec_takes_its_own_level() {
    let cases = [
        ("||| compression.type=uncompressed", Codec::None, None),
        ("compression.zstd.level=9 ||| compression.type=gzip", Codec::Gzip, None),
        ("compression.zstd.level=-1 ||| compression.type=zstd", Codec::Zstd, Some(-1)),
        ("compression.type=gzip ||| compression.gzip.level=2", Codec::Gzip, Some(2)),
    ];
    for (layers, codec, level) in cases {
        assert_eq!(topic_config(layers).rules.compression, Some(Compression { codec, level }));
    }
}

#[test]
fn descriptions_name_each_values_source() {
    #[rustfmt::skip]
    let cases = [
        ("topic", "max.message.bytes", "||| max.message.bytes=5000",
         "3 5000 1, max.message.bytes=5000 1, message.max.bytes=1048588 5"),
        ("topic", "cleanup.policy", "|||", "7 delete 5, log.cleanup.policy=delete 5"),
        ("topic", "min.insync.replicas", "| min.insync.replicas=2 ||",
         "3 2 3, min.insync.replicas=2 3, min.insync.replicas=1 5"),
        ("topic", "retention.ms", "log.retention.hours=1 |||", "5 3600000 5"),
        ("topic", "internal.segment.bytes", "|||", ""),
        ("broker", "log.retention.ms", "log.retention.hours=1 || log.retention.ms=5 |",
         "5 5 2, log.retention.ms=5 2, log.retention.hours=1 4, log.retention.hours=168 5"),
        ("broker", "log.retention.ms", "|||", "5 null 5"),
        ("broker", "broker.id", "node.id=4 |||", "3 4 4, broker.id=4 4, broker.id=-1 5"),
        ("broker", "ssl.key.password", "ssl.key.password=secret |||", "9 null 4, ssl.key.password=null 4"),
        ("broker", "listener.name.a.plain.sasl.jaas.config", "listener.name.a.plain.sasl.jaas.config=secret |||",
         "9 null 4, listener.name.a.plain.sasl.jaas.config=null 4"),
        ("cluster", "log.roll.ms", "| log.roll.ms=1 | log.roll.ms=2 |", "5 1 3, log.roll.ms=1 3, log.roll.hours=168 5"),
        ("cluster", "num.partitions", "num.partitions=2 |||", ""),
    ];
    for (resource, key, layers, expected) in cases {
        let keys = [key.to_owned(), "no.such.key".to_owned()];
        let query = Query { keys: Some(&keys), synonyms: true, documentation: false };
        let described = with_layers(layers, |layers, topic| match resource {
            "topic" => layers.describe_topic(topic, &query),
            "broker" => layers.describe_broker(&query),
            _ => layers.describe_cluster_defaults(&query),
        });
        assert_eq!(summary(described), expected, "{resource} {key}");
    }
}

#[test]
fn a_topics_settings_are_checked_as_kafka_checks_them() {
    #[rustfmt::skip]
    let cases = [
        ("segment.bytes=1048576 retention.ms=-1 remote.storage.enable=false", Ok(0)),
        ("cleanup.policy=compact preallocate=true leader.replication.throttled.replicas=0:1,1:2", Ok(1)),
        ("retention.mss=1", Err("Unknown topic config name: retention.mss; the nearest is retention.ms")),
        ("log.roll.ms=1", Err("the nearest is segment.ms")),
        ("retention.ms=soon", Err("use a whole number from -1")),
        ("segment.bytes=1048575", Err("from 1048576 to 2147483647")),
        ("compression.gzip.level=0", Err("from 1 to 9, or -1")),
        ("cleanup.policy=delete,", Err("a list out of compact, delete")),
        ("min.cleanable.dirty.ratio=NaN", Err("a number from 0 to 1")),
        ("follower.replication.throttled.replicas=1", Err("partition:broker pairs")),
        ("min.compaction.lag.ms=2 max.compaction.lag.ms=1", Err("exceeds max.compaction.lag.ms=1")),
        ("remote.storage.enable=true", Err("there is no remote storage")),
    ];
    for (text, expected) in cases {
        match (check_topic_overrides(&overrides(text)), expected) {
            (Ok(warnings), Ok(count)) => assert_eq!(warnings.len(), count, "{warnings:?}"),
            (Err(refusal), Err(part)) => {
                assert_eq!(refusal.code, ErrorCode::INVALID_CONFIG);
                assert!(refusal.message.contains(part), "{refusal}");
            }
            (outcome, _) => panic!("{text}: {outcome:?}"),
        }
    }
}

#[test]
fn a_group_inherits_from_the_broker_and_stays_within_its_bounds() {
    let text = "group.consumer.session.timeout.ms=50000 | group.consumer.assignment.interval.ms=7 | | consumer.heartbeat.interval.ms=99000";
    let times = with_layers(text, |layers, group| layers.groups_config().times_of(group));
    assert_eq!(
        (times.session_ms, times.assignment_interval_ms, times.heartbeat_ms),
        (50_000, 7, 15_000)
    );
    let described =
        with_layers(text, |layers, group| layers.describe_group(group, &Query::default()));
    assert_eq!(summary(described), "3 7 3, 3 99000 8, 3 50000 4");
}

#[test]
fn group_settings_that_cannot_be_honoured_are_named() {
    let text = "group.consumer.assignors=com.example.Own,range offsets.topic.compression.codec=9 group.consumer.heartbeat.interval.ms=45000 |||";
    let config = with_layers(text, |layers, _| layers.groups_config());
    assert_eq!(
        (config.assignors[0].name(), config.codec, config.times.heartbeat_ms),
        ("range", Codec::None, 15_000)
    );
    assert_eq!(config.warnings.len(), 3);
    assert_eq!(with_layers("|||", |layers, _| layers.groups_config()).warnings, [""; 0]);
}

#[test]
fn heartbeats_come_every_second_unless_a_setting_says_otherwise() {
    for (text, expected_ms) in [
        ("|||", 1000),
        ("group.consumer.heartbeat.interval.ms=5000 |||", 5000),
        ("group.consumer.min.heartbeat.interval.ms=3000 |||", 3000),
        ("group.consumer.min.heartbeat.interval.ms=10 |||", 1000),
        ("||| consumer.heartbeat.interval.ms=5000", 5000),
    ] {
        let times = with_layers(text, |layers, group| layers.groups_config().times_of(group));
        assert_eq!(times.heartbeat_ms, expected_ms, "{text}");
    }
}
