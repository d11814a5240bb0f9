//! What a node makes of its own settings.

use std::time::Duration;

use tidemark_metadata::settings::{NodeConfig, Notice, Settings, SettingsError};

const COMBINED: &str =
    "process.roles=broker,controller node.id=1 controller.listener.names=CONTROLLER
    listeners=PLAINTEXT://:9092,CONTROLLER://:9093";

/// Settings are given as `key=value`, separated by white space.
fn parse(text: &str) -> Result<(Settings, Vec<Notice>), SettingsError> {
    let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    Settings::parse(pairs.map(|(key, value)| (key.into(), value.into())))
}

fn combined_with(changes: &str) -> Result<NodeConfig, SettingsError> {
    NodeConfig::new(parse(&format!("{COMBINED} {changes}"))?.0)
}

#[test]
fn defaults_fail_over_fast_and_leave_sockets_to_the_kernel() {
    let config = combined_with("").unwrap();
    assert_eq!(config.heartbeat_interval, Duration::from_millis(250));
    assert_eq!(config.quorum_fetch_timeout, Duration::from_millis(300));
    assert_eq!((config.session_timeout, config.registration_timeout), (None, None));
    assert_eq!((config.send_buffer_bytes, config.listen_backlog), (None, None));
    assert_eq!(config.connections_max_idle, Some(Duration::from_secs(600)));
    assert_eq!(config.metadata_log_dir.to_str(), Some("/tmp/kafka-logs"));
    assert!(config.truncate_on_promotion);
}

#[test]
fn explicit_values_are_honoured() {
    let config = combined_with(
        "broker.session.timeout.ms=9000 socket.send.buffer.bytes=4096 connections.max.idle.ms=-1
        log.dir=/unused log.dirs=/a,/b auto.create.topics.enable=FALSE num.partitions=+03",
    )
    .unwrap();
    assert_eq!(config.session_timeout, Some(Duration::from_secs(9)));
    assert_eq!((config.send_buffer_bytes, config.connections_max_idle), (Some(4096), None));
    assert_eq!(config.log_dirs, ["/a", "/b"].map(std::path::PathBuf::from));
    assert_eq!(config.metadata_log_dir.to_str(), Some("/a"));
    assert_eq!((config.auto_create_topics, config.num_partitions), (false, 3));
}

#[test]
fn connections_are_capped_for_the_node_for_a_listener_and_for_hosts() {
    let caps = combined_with(
        "max.connections=9 listener.name.plaintext.max.connection.creation.rate=5
        max.connections.per.ip=0 max.connections.per.ip.overrides=[::1]:2,::2:3,gateway:4",
    )
    .unwrap()
    .connection_caps();
    assert_eq!((caps.all.count, caps.all.per_second, caps.per_address), (Some(9), None, Some(0)));
    let own = caps.by_listener["PLAINTEXT"];
    assert_eq!((own.count, own.per_second), (None, Some(5)));
    assert_eq!(format!("{:?}", caps.by_host), r#"{"::1": 2, "::2": 3, "gateway": 4}"#);
}

#[test]
fn listeners_and_voters_follow_from_the_roles() {
    #[rustfmt::skip]
    let cases = [
        ("", "PLAINTEXT=:9092 1@localhost:9093"),
        ("controller.quorum.bootstrap.servers=localhost:9093,localhost:9094", "PLAINTEXT=:9092"),
        ("controller.quorum.bootstrap.servers=localhost:9093
          advertised.listeners=PLAINTEXT://localhost:9092,CONTROLLER://localhost:9093",
         "PLAINTEXT=localhost:9092 1@localhost:9093"),
        ("process.roles=controller listeners=CONTROLLER://:9093 controller.quorum.bootstrap.servers=c:9093
          advertised.listeners=CONTROLLER://c:9093", "1@c:9093"),
        ("process.roles=broker listeners=plaintext://[::1]:0 controller.quorum.voters=0@a:1,2@[::2]:2",
         "PLAINTEXT=[::1]:0 0@a:1 2@[::2]:2"),
        ("listeners=A://127.0.0.1:1,B://[::1]:1,C://:3,CONTROLLER://c:4 inter.broker.listener.name=c
          listener.security.protocol.map=a:plaintext,B:PLAINTEXT,C:PLAINTEXT,CONTROLLER:PLAINTEXT,D:SSL
          advertised.listeners=A://x:9,C://y:9", "C=y:9 A=x:9 1@c:4"),
    ];
    for (changes, expected) in cases {
        let config = combined_with(changes).unwrap();
        let advertised = config.advertised.iter().map(|it| format!("{}={}", it.name, it.address));
        let voters = config.voters.iter().map(|voter| format!("{}@{}", voter.id, voter.address));
        assert_eq!(advertised.chain(voters).collect::<Vec<_>>().join(" "), expected);
    }
}

#[test]
fn a_setting_that_cannot_work_stops_the_node() {
    const BROKER: &str = "process.roles=broker listeners=PLAINTEXT://:9092";
    const MAP: &str = "listener.security.protocol.map=PLAINTEXT:PLAINTEXT";
    #[rustfmt::skip]
    let cases: &[(&str, &str)] = &[
        ("num.partitions=0", "num.partitions=0: the value is not valid; use a whole number from 1 to"),
        ("num.io.threads=many", "num.io.threads=many: the value is not valid"),
        ("process.roles=", "the node has no role"),
        ("broker.id=2", "another name for node.id, which is 1"),
        ("authorizer.class.name=Acls", "use one of org.apache.kafka.metadata.authorizer.StandardAuthorizer"),
        ("max.connections.per.ip=0", "no client could connect"),
        ("max.connections.per.ip.overrides=a:1,b", "use a list of host:count pairs"),
        ("remote.log.storage.system.enable=true", "there is no remote storage"),
        ("listeners=SSL://:1,CONTROLLER://:2", "the listener CONTROLLER has no protocol"),
        (&format!("{MAP},CONTROLLER:SSL,controller:PLAINTEXT"), "CONTROLLER has two protocols"),
        (MAP, "the listener CONTROLLER has no protocol"),
        ("listeners=localhost:9092", "localhost:9092 is not a listener"),
        ("listeners=PLAINTEXT://:65536", "is not a listener"),
        ("listeners=PLAINTEXT://:1,plaintext://:2", "PLAINTEXT is named twice"),
        ("listeners=PLAINTEXT://a:1,CONTROLLER://b:1", "PLAINTEXT and CONTROLLER share port 1"),
        ("listeners=PLAINTEXT://:1", "a controller must listen on CONTROLLER"),
        ("controller.listener.names=QUORUM", "a controller must listen on QUORUM"),
        ("controller.listener.names='CONTROLLER'", "that cannot name a listener"),
        ("listeners=CONTROLLER://:1", "a broker needs a listener"),
        ("process.roles=broker", "this node is only a broker"),
        ("process.roles=controller", "this node is only a controller"),
        ("listeners=PLAINTEXT://0.0.0.0:1,CONTROLLER://:2", "reach PLAINTEXT at 0.0.0.0"),
        (&format!("{MAP},CONTROLLER:PLAINTEXT,X:PLAINTEXT advertised.listeners=X://a:1"), "X is not among"),
        ("inter.broker.listener.name=CONTROLLER", "not an advertised broker listener; set it to PLAINTEXT"),
        (BROKER, "a broker must know its controllers"),
        (&format!("{BROKER} controller.quorum.voters=1@a:1"), "node 1 is a voter but not a controller"),
        ("controller.quorum.voters=2@a:1", "node 1 is a controller but not a voter"),
        ("controller.quorum.voters=1@a:1,1@b:1", "node 1 is listed twice"),
        ("controller.quorum.voters=a:1", "a:1 is not a voter"),
        ("controller.quorum.bootstrap.servers=other", "other is not a server"),
        ("log.dirs=/a,/a/", "/a/ is named twice"),
        ("log.dirs=", "nowhere to keep data"),
        ("log.retention.hours=0", "no record would be kept"),
        ("replica.lag.time.max.ms=499", "idle followers would leave the ISR"),
        ("broker.session.timeout.ms=250", "fenced between two heartbeats"),
    ];
    for (changes, expected) in cases {
        let error = combined_with(changes).unwrap_err().to_string();
        assert!(error.contains(expected), "{changes}: {error}");
    }
}

#[test]
fn nothing_is_ignored_in_silence() {
    let info = |text: &str| vec![Notice::Info(text.into())];
    let warning = |text: &str| vec![Notice::Warning(text.into())];
    #[rustfmt::skip]
    let cases = [
        ("num.partitions=2 authorizer.class.name= max.connections=2147483647", vec![]),
        ("listener.name.plaintext.max.connections=5 queued.max.request.bytes=1", vec![]),
        ("listener.name.a.max.connections.per.ip=1",
         info("listener.name.a.max.connections.per.ip has no effect here: all listeners share one set of settings")),
        ("group.share.max.size=1 share.coordinator.threads=1",
         info("group.share.max.size, share.coordinator.threads have no effect here: there are no share groups")),
        ("listener.name.a.num.network.threads=1",
         info("listener.name.a.num.network.threads has no effect here: all listeners share one set of settings")),
        ("log.retension.ms=1", warning("log.retension.ms is unknown and is ignored; the nearest name is log.retention.ms")),
        ("segment.ms=1", warning("segment.ms is a topic's setting and is ignored; a node's name for it is log.roll.ms")),
        ("log.cleanup.policy=compact log.cleaner.threads=2", vec![]),
    ];
    for (text, expected) in cases {
        assert_eq!(parse(text).unwrap().1, expected);
    }
}

#[test]
fn any_value_of_any_key_gives_a_node_or_one_short_line() {
    use tidemark_metadata::settings::{Layers, Overrides, Query};
    let (node, none) = (&parse(COMBINED).unwrap().0, &Overrides::new());
    let keys = Layers { node, cluster: none, broker: none }.describe_broker(&Query::default());
    let long = "é\n".repeat(40_000);
    let values = ["", "-1", "0", "2147483647", "9223372036854775807", "-2147483648", ",", &long];
    let base = COMBINED.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    for (key, value) in keys.iter().flat_map(|key| values.map(|value| (&*key.name, value))) {
        let pairs = base.clone().chain([(key, value)]).map(|(k, v)| (k.into(), v.into()));
        match Settings::parse(pairs).and_then(|(settings, _)| NodeConfig::new(settings)) {
            Ok(config) => {
                let layers = Layers { node: &config.settings, cluster: none, broker: none };
                let topic = layers.topic_config(none);
                assert!(topic.segment_ms > 0 && topic.segment_bytes >= 1 << 20, "{key}");
            }
            Err(error) => {
                let line = error.to_string();
                assert!(!line.contains('\n') && line.len() < 2000, "{key}: {line}");
            }
        }
    }
}
