//! How many may connect.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;

use protocol::ErrorCode;
use protocol::messages::{
    BROKER_RESOURCE, ConfigEdit, EditConfigsRequest, EditedResource, SET_CONFIG,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::support::{ACKS_ALL, Cluster, Connection, Role, batch, wait_until};

/// Opens connections until one is turned away, and returns those before it.
fn fill(cluster: &Cluster, most: usize) -> Vec<Connection> {
    let served = |_| {
        let mut connection = cluster.connect(1);
        connection.metadata(None).is_ok().then_some(connection)
    };
    (0..most).map_while(served).collect()
}

#[test]
fn each_setting_caps_the_clients_and_the_log_names_it() {
    for (settings, seats, cause) in [
        (&["max.connections=3"][..], 3, "this node has 3 connections, and max.connections is 3"),
        (&["listener.name.plaintext.max.connections=2"], 2, "its own max.connections is 2"),
        (&["max.connections.per.ip=1"], 1, "and max.connections.per.ip is 1"),
        (
            &["max.connections.per.ip=0", "max.connections.per.ip.overrides=localhost:2"],
            2,
            "max.connections.per.ip.overrides is 2",
        ),
    ] {
        let mut cluster = Cluster::start(&[Role::Combined], settings);
        let mut seated = fill(&cluster, 10);
        assert_eq!(seated.len(), seats, "{settings:?}");
        cluster.process(1).await_output(cause);
        seated.pop();
        assert_eq!(fill(&cluster, 1).len(), 1, "a seat that is given up is free");
    }
}

#[test]
fn a_cap_can_be_set_while_the_broker_runs() {
    let cluster = Cluster::start(&[Role::Combined], &[]);
    let mut admin = cluster.connect(1);
    for (value, admits_another) in [("1", false), ("2", true)] {
        let name = "max.connections".into();
        let edits = vec![ConfigEdit { name, operation: SET_CONFIG, value: Some(value.into()) }];
        let resources = vec![EditedResource { kind: BROKER_RESOURCE, name: String::new(), edits }];
        let reply = admin.call(&EditConfigsRequest { resources, validate_only: false }, 1).unwrap();
        assert_eq!(reply.resources[0].error, ErrorCode::NONE);
        wait_until("the cap to apply", || fill(&cluster, 1).is_empty() != admits_another);
    }
}

#[test]
fn clients_that_take_every_descriptor_shut_out_neither_followers_nor_the_logs() {
    let mut cluster = Cluster::new(&[Role::Broker, Role::Broker, Role::Controller], &[]);
    let usual = cluster.command(1);
    let mut starved = Command::new("sh");
    starved.args(["-c", r#"ulimit -n 256 && exec "$0" "$@""#]);
    cluster.spawn_with(1, starved.arg(usual.get_program()).args(usual.get_args()));
    cluster.start_all();
    let partition =
        cluster.client().create_topic("t", &[&[1, 2]], &["min.insync.replicas=2"]).remove(0);
    cluster.stop(2);

    let mut seated = fill(&cluster, 256);
    assert!((100..128).contains(&seated.len()), "{} were seated", seated.len());
    cluster.process(1).await_output("its share of the limit on open files");
    let _silent = Vec::from_iter((0..100).map(|_| cluster.connect(1)));
    cluster.start_node(2);
    wait_until("a write that needs the follower", || {
        seated[0].produce(&partition, ACKS_ALL, &batch(&["x"], None)).unwrap().is_ok()
    });
}

#[test]
fn thousands_of_clients_are_served_at_once() {
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).unwrap();
    // The tests beside this one need descriptors too.
    let count = maximum.map_or(5000, |most| (most / 4).min(5000)) as usize;
    let cluster = Cluster::start(&[Role::Combined], &[]);
    let mut seated = fill(&cluster, count);
    assert_eq!(seated.len(), count);
    assert!(seated[0].metadata(None).is_ok());
}

#[test]
fn a_flood_of_bad_connections_does_not_flood_the_log() {
    let cluster = Cluster::start(&[Role::Combined], &[]);
    for _ in 0..500 {
        let mut stream = TcpStream::connect(cluster.brokers[&1]).unwrap();
        stream.write_all(&i32::MAX.to_be_bytes()).unwrap();
        assert_eq!(stream.read(&mut [0]).unwrap(), 0);
    }
    let lines = cluster.sandbox.lines_with("claims 2147483647 bytes, and socket.request.max.bytes");
    assert!((50..250).contains(&lines.len()), "{} lines", lines.len());
}
