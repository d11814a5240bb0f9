//! Which of two processes with one node id is the broker.

use protocol::node::{AdvertisedListener, Hello, RegisterBroker};
use protocol::{Address, BrokerId, ErrorCode, Uuid};

use crate::support::{Cluster, Connection, Role, wait_for};

fn register(cluster: &Cluster, incarnation: Uuid) -> ErrorCode {
    let at = cluster.brokers[&1];
    let address = Address { host: at.ip().to_string(), port: at.port() };
    let request = RegisterBroker {
        id: BrokerId(1),
        incarnation,
        listeners: vec![AdvertisedListener { name: "PLAINTEXT".into(), address }],
        features: protocol::features::supported(),
        ..Default::default()
    };
    wait_for("an active controller", || {
        let mut controller = Connection::open(cluster.controllers[&2]).unwrap();
        controller.call(&Hello::default(), 0).unwrap();
        let error = controller.call(&request, 0).unwrap().error;
        (error != ErrorCode::NOT_CONTROLLER).then_some(error)
    })
}

#[test]
fn a_late_registration_does_not_supersede_a_fenced_process_that_runs() {
    let mut cluster = Cluster::new(&[Role::Broker, Role::Controller], &[]);
    cluster.start_node(2);
    // The broker cannot reach the controller, so the test speaks for it and it stays fenced.
    let elsewhere = format!("controller.quorum.voters=2@{}", cluster.sandbox.address());
    let mut command = cluster.command(1);
    cluster.spawn_with(1, command.args(["--override", &elsewhere])).await_output("listens on");
    let running = cluster.connect(1).call(&Hello::default(), 0).unwrap().incarnation;
    assert_eq!(register(&cluster, running), ErrorCode::NONE);
    // A new controller gives a fenced broker no session.
    cluster.kill(2);
    cluster.start_node(2);

    assert_eq!(register(&cluster, Uuid(7)), ErrorCode::DUPLICATE_BROKER_REGISTRATION);
    cluster.kill(1);
    assert_eq!(register(&cluster, Uuid(7)), ErrorCode::NONE);
}
