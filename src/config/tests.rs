#![allow(clippy::disallowed_methods, reason = "these tests write real files")]

use super::*;

/// An empty `file` means none. Variables are given as `NAME=value`, separated by white space.
fn load_from(file: &str, variables: &str, overrides: &[&str]) -> Result<Loaded, String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join("server.properties");
    std::fs::write(&path, file).unwrap();
    let pairs = variables.split_whitespace().map(|pair| pair.split_once('=').unwrap());
    let sources = Sources {
        file: Some(path).filter(|_| !file.is_empty()),
        environment: pairs.map(|(name, value)| (name.into(), value.into())).collect(),
        overrides: overrides.iter().map(|&text| text.into()).collect(),
    };
    load(&sources).map_err(|error| error.to_string().replace(dir.path().to_str().unwrap(), ""))
}

fn summary(Loaded { config, .. }: &Loaded) -> String {
    let advertised = config.advertised.iter().map(|it| format!("{}={}", it.name, it.address));
    let voters = config.voters.iter().map(|voter| format!("{}@{}", voter.id, voter.address));
    let dirs = config.log_dirs.iter().map(|dir| dir.display().to_string());
    let parts: Vec<_> = advertised.chain(voters).chain(dirs).collect();
    format!("{} {}", config.node_id, parts.join(" "))
}

fn warnings(loaded: &Loaded) -> Vec<&str> {
    let texts = loaded.notices.iter().filter_map(|notice| match notice {
        Notice::Warning(text) => Some(text.as_str()),
        Notice::Info(_) => None,
    });
    texts.collect()
}

#[test]
fn overrides_beat_variables_which_beat_the_file() {
    let cases: [(&str, &[&str], i32); 4] = [
        ("", &[], 2),
        ("KAFKA_NUM_PARTITIONS=3", &[], 3),
        ("KAFKA_CFG_NUM_PARTITIONS=4 KAFKA_NUM_PARTITIONS=3", &[], 4),
        ("KAFKA_CFG_NUM_PARTITIONS=many", &["num.partitions=5", "num.partitions=6"], 6),
    ];
    for (variables, overrides, expected) in cases {
        let loaded = load_from("num.partitions=2", variables, overrides).unwrap();
        assert_eq!(loaded.config.num_partitions, expected, "{variables} {overrides:?}");
    }
}

#[test]
fn the_usual_containers_start_without_a_warning() {
    let cases = [
        ("", "1 PLAINTEXT=localhost:9092 1@localhost:9093 /tmp/kafka-logs", None),
        (
            "KAFKA_BROKER_ID=7 KAFKA_ADVERTISED_LISTENERS=PLAINTEXT://kafka:9092 KAFKA_LOG_DIR=/d
             KAFKA_PORT=tcp://10.0.0.1:9092 KAFKA_SERVICE_HOST=10.0.0.1 KAFKA_UI_SERVICE_PORT_WEB=80
             KAFKA_0_PORT_9092_TCP=tcp://10.0.0.2:9092 KAFKA_0_PORT_9092_TCP_PROTO=tcp PATH=/bin",
            "7 PLAINTEXT=kafka:9092 7@localhost:9093 /d",
            None,
        ),
        (
            "KAFKA_NODE_ID=1 KAFKA_PROCESS_ROLES=broker,controller CLUSTER_ID=abc
             KAFKA_LISTENERS=PLAINTEXT_HOST://0.0.0.0:9092,CONTROLLER://b:29093,PLAINTEXT://b:29092
             KAFKA_ADVERTISED_LISTENERS=PLAINTEXT_HOST://localhost:9092,PLAINTEXT://b:29092
             KAFKA_LISTENER_SECURITY_PROTOCOL_MAP=CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT,PLAINTEXT_HOST:PLAINTEXT,SSL:SSL
             KAFKA_CONTROLLER_QUORUM_VOTERS=1@b:29093 KAFKA_CONTROLLER_LISTENER_NAMES=CONTROLLER
             KAFKA_INTER_BROKER_LISTENER_NAME=PLAINTEXT KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR=1
             KAFKA_JMX_PORT=9101 KAFKA_HEAP_OPTS=-Xmx1G KAFKA_LOG4J_ROOT_LOGLEVEL=WARN",
            "1 PLAINTEXT=b:29092 PLAINTEXT_HOST=localhost:9092 1@b:29093 /tmp/kafka-logs",
            Some("abc"),
        ),
        (
            "KAFKA_CFG_NODE_ID=0 KAFKA_CFG_PROCESS_ROLES=controller,broker KAFKA_ENABLE_KRAFT=yes
             KAFKA_CFG_LISTENERS=PLAINTEXT://:9092,CONTROLLER://:9093 KAFKA_KRAFT_CLUSTER_ID=xyz
             KAFKA_CFG_CONTROLLER_QUORUM_VOTERS=0@kafka:9093
             KAFKA_CFG_CONTROLLER_LISTENER_NAMES=CONTROLLER",
            "0 PLAINTEXT=:9092 0@kafka:9093 /tmp/kafka-logs",
            Some("xyz"),
        ),
    ];
    for (variables, expected, cluster_id) in cases {
        let loaded = load_from("", variables, &[]).unwrap();
        assert_eq!(summary(&loaded), expected);
        assert_eq!(loaded.cluster_id.as_deref(), cluster_id);
        assert_eq!(warnings(&loaded), [""; 0], "{variables}");
    }
}

#[test]
fn underscores_stand_for_dots_underscores_and_dashes() {
    let loaded = load_from("", "KAFKA_LISTENER_NAME_A__B___C_SSL_PROTOCOL=TLS", &[]).unwrap();
    assert!(loaded.config.settings.is_explicit("listener.name.a_b-c.ssl.protocol"));
}

#[test]
fn what_may_be_a_mistake_gets_a_warning() {
    let cases = [
        ("", "KAFKA_CLIENT_PASSWORDS=secret", "ignoring KAFKA_CLIENT_PASSWORDS: only an image's"),
        ("", "KAFKA_NUM_PARTITION=3", "the nearest name is num.partitions"),
        ("# node.id=1", "", "server.properties holds no settings"),
        ("log.dirs=\"/data\"", "", ":1: the quotes are part of the value of log.dirs"),
        ("broker.rack=a # west", "", ":1: the # and what follows it are part of the value"),
    ];
    for (file, variables, expected) in cases {
        let loaded = load_from(file, variables, &[]).unwrap();
        let warnings = warnings(&loaded);
        assert!(matches!(warnings[..], [only] if only.contains(expected)), "{warnings:?}");
    }
}

#[test]
fn an_error_says_where_the_value_came_from() {
    let cases: [(&str, &str, &[&str], &str); 7] = [
        ("\nnode.id=one", "", &[], "/server.properties:2: node.id=one: the value is not valid"),
        ("a=\\u12", "", &[], "/server.properties:1: a \\u escape is malformed"),
        ("", "KAFKA_ZOOKEEPER_CONNECT=z:2181", &[], "KAFKA_ZOOKEEPER_CONNECT: zookeeper.connect="),
        ("", "CLUSTER_ID=a KAFKA_CLUSTER_ID=b", &[], "KAFKA_CLUSTER_ID: CLUSTER_ID names another"),
        ("", "", &["node.id=-1"], "--override: node.id=-1: the value is not valid"),
        ("", "", &["node.id"], "--override: \"node.id\" is not a setting"),
        ("process.roles=broker", "", &[], "node.id is not set"),
    ];
    for (file, variables, overrides, expected) in cases {
        let error = load_from(file, variables, overrides).unwrap_err();
        assert!(error.starts_with(expected), "{error}");
    }
    let missing = Sources { file: Some("absent.properties".into()), ..Sources::default() };
    assert!(load(&missing).unwrap_err().to_string().starts_with("cannot read absent.properties"));
}

#[test]
fn the_examples_make_one_cluster() {
    let files = [
        include_str!("../../examples/node-1.properties"),
        include_str!("../../examples/node-2.properties"),
        include_str!("../../examples/node-3.properties"),
    ];
    let voters = "1@127.0.0.1:19092 2@127.0.0.1:19093 3@127.0.0.1:19094";
    for (id, file) in (1..).zip(files) {
        let loaded = load_from(file, "", &[]).unwrap();
        let expected = format!("{id} PLAINTEXT=127.0.0.1:{} {voters} data/node-{id}", 9091 + id);
        assert_eq!(summary(&loaded), expected);
        assert_eq!(loaded.config.listeners[1].bind, loaded.config.voters[id - 1].address);
        assert_eq!(loaded.config.default_replication_factor, 3);
        assert_eq!(loaded.config.min_insync_replicas, 2);
        assert_eq!(loaded.notices, []);
    }
}
