//! The set-ups that Kafka's container images have made usual.

use std::net::SocketAddr;

use crate::checks::{MIN_ISR_2, numbered};
use crate::support::{Client, Connection, Process, Sandbox, server};

/// `(id, host, port)`
fn advertised_at(address: SocketAddr) -> Vec<(i32, String, u16)> {
    let brokers = Connection::open(address).unwrap().metadata(None).unwrap().brokers;
    brokers.into_iter().map(|it| (it.id.0, it.host, it.port as u16)).collect()
}

#[test]
fn variables_alone_start_node_0_without_a_cluster_id() {
    for prefix in ["KAFKA_", "KAFKA_CFG_"] {
        let mut sandbox = Sandbox::new();
        let (address, quorum_port) = (sandbox.address(), sandbox.address().port());
        let port = address.port();
        let variables = [
            ("NODE_ID", "0".to_owned()),
            ("PROCESS_ROLES", "controller,broker".to_owned()),
            ("LISTENERS", format!("PLAINTEXT://:{port},CONTROLLER://:{quorum_port}")),
            (
                "ADVERTISED_LISTENERS",
                format!("PLAINTEXT://localhost:{port},CONTROLLER://localhost:{quorum_port}"),
            ),
            ("LISTENER_SECURITY_PROTOCOL_MAP", "CONTROLLER:PLAINTEXT,PLAINTEXT:PLAINTEXT".into()),
            ("CONTROLLER_LISTENER_NAMES", "CONTROLLER".to_owned()),
            ("CONTROLLER_QUORUM_VOTERS", format!("0@localhost:{quorum_port}")),
            ("OFFSETS_TOPIC_REPLICATION_FACTOR", "1".to_owned()),
            // The default directory is shared by the whole machine.
            ("LOG_DIRS", "data".to_owned()),
        ];
        let mut command = server();
        command.envs(variables.map(|(name, value)| (format!("{prefix}{name}"), value)));
        command.env("KAFKA_HEAP_OPTS", "-Xmx1G").env("KAFKA_PORT", format!("tcp://{address}"));
        let mut node = sandbox.spawn("node", &mut command);
        node.await_ready();

        assert_eq!(advertised_at(address), [(0, "localhost".to_owned(), port)]);
        let client = Client::new([address]);
        let partition = client.create_topic("events", &[], &[]).remove(0);
        client.write(&partition, &numbered(0..3));
        let cluster_id = || Connection::open(address).unwrap().metadata(None).unwrap().cluster_id;
        let first_id = cluster_id().filter(|id| !id.is_empty()).expect("it makes up an id");
        let (output, expected) = (node.output(), "is open to the network without authentication");
        let warnings = Vec::from_iter(output.lines().filter(|line| line.contains("WARN")));
        assert!(warnings.len() == 2 && warnings.iter().all(|it| it.contains(expected)), "{output}");

        drop(node);
        let mut node = sandbox.spawn("node", &mut command);
        node.await_ready();
        assert_eq!(cluster_id(), Some(first_id));
        assert_eq!(client.read(&partition), numbered(0..3));
    }
}

#[test]
fn each_listener_advertises_its_own_addresses() {
    let mut sandbox = Sandbox::new();
    let mut three = || [(); 3].map(|()| sandbox.address());
    // Nothing listens on the published ports, so followers that used them would never catch up.
    let (inside, outside, published, quorum) = (three(), three(), three(), three());
    let voters = format!("0@{},1@{},2@{}", quorum[0], quorum[1], quorum[2]);
    let start = |id: usize| {
        let (inside, outside, quorum) = (inside[id], outside[id], quorum[id]);
        let published = format!("localhost:{}", published[id].port());
        let mut command = server();
        command
            .env("CLUSTER_ID", "several-listeners")
            .env("KAFKA_NODE_ID", id.to_string())
            .env("KAFKA_PROCESS_ROLES", "broker,controller")
            .env("KAFKA_LISTENERS", format!("OUT://{outside},IN://{inside},QUORUM://{quorum}"))
            .env("KAFKA_ADVERTISED_LISTENERS", format!("OUT://{published},IN://{inside}"))
            .env(
                "KAFKA_LISTENER_SECURITY_PROTOCOL_MAP",
                "OUT:PLAINTEXT,IN:PLAINTEXT,QUORUM:PLAINTEXT",
            )
            .env("KAFKA_INTER_BROKER_LISTENER_NAME", "IN")
            .env("KAFKA_CONTROLLER_LISTENER_NAMES", "QUORUM")
            .env("KAFKA_CONTROLLER_QUORUM_VOTERS", &voters)
            .env("KAFKA_LOG_DIRS", format!("node-{id}"));
        sandbox.spawn(&format!("node-{id}"), &mut command)
    };
    let mut nodes = [0, 1, 2].map(start);
    nodes.iter_mut().for_each(Process::await_ready);
    let client = Client::new(inside);
    client.await_brokers(3);

    let listed = |host: &str, addresses: [SocketAddr; 3]| -> Vec<_> {
        (0..).zip(addresses).map(|(id, address)| (id, host.to_owned(), address.port())).collect()
    };
    for id in 0..3 {
        assert_eq!(advertised_at(inside[id]), listed("127.0.0.1", inside));
        assert_eq!(advertised_at(outside[id]), listed("localhost", published));
    }
    let partition = client.create_topic("events", &[&[0, 1, 2]], &[MIN_ISR_2]).remove(0);
    client.write(&partition, &numbered(0..3));
    let fetched = Connection::open(outside[0]).unwrap().fetch(&partition, 0, 0).unwrap().unwrap();
    assert_eq!(fetched.records.len(), 3);
}
