//! Nodes among themselves.

use std::fs;
use std::thread::sleep;
use std::time::Duration;

use protocol::ErrorCode;
use protocol::messages::{BROKER_RESOURCE, ConfigResource, DescribeConfigsRequest};

use crate::scene::{Scene, create_topics};
use crate::support::{
    COMBINED, Connection, MODULES, PATIENCE, Role, SEPARATE, replace_file, wait_until,
};

#[test]
fn a_quorum_forms_by_scram_and_renews_its_logins() {
    let jaas = format!(
        r#"listener.name.controller.scram-sha-256.sasl.jaas.config={MODULES}.scram.ScramLoginModule required username="node" password="node-secret";"#
    );
    let mut scene = Scene::new(
        COMBINED,
        &[
            "listener.security.protocol.map=PLAINTEXT:SASL_SSL,CONTROLLER:SASL_PLAINTEXT",
            "listener.name.controller.sasl.enabled.mechanisms=SCRAM-SHA-256",
            "sasl.mechanism.controller.protocol=SCRAM-SHA-256",
            "connections.max.reauth.ms=12000",
            &jaas,
        ],
    );
    for round in 0..2 {
        scene.cluster.start_all();
        let client = scene.cluster.client();
        client.await_brokers(3);
        let partition = client
            .create_topic(&format!("t{round}"), &[&[1, 2, 3]], &["min.insync.replicas=3"])
            .remove(0);
        client.write(&partition, &["before"]);
        sleep(Duration::from_millis(12_000 * (1 - round)));
        client.write(&partition, &["after"]);
        assert_eq!(client.read(&partition), ["before", "after"]);
        assert_eq!(scene.cluster.sandbox.lines_with("has expired"), [""; 0]);
        (1..=3).for_each(|id| scene.cluster.kill(id));
    }
}

#[test]
fn a_controller_that_cannot_log_in_at_brokers_still_tells_the_dead_from_the_living() {
    let mut scene = Scene::new(SEPARATE, &[]);
    let file = scene.cluster.file(4);
    let text = fs::read_to_string(&file).unwrap();
    fs::write(
        file,
        text + "sasl.mechanism.inter.broker.protocol=GSSAPI\nbroker.session.timeout.ms=600000\n",
    )
    .unwrap();
    scene.cluster.start_all();
    // In any of these the probe may get through to the dying process.
    let deaths = |scene: &Scene| scene.cluster.sandbox.lines_with("which is dead").len();
    for round in 1..=10 {
        scene.cluster.kill(3);
        wait_until("the fencing", || deaths(&scene) == round);
        scene.cluster.start_all();
    }
    scene.cluster.kill(4);
    scene.cluster.start_all();
    assert_eq!(scene.call("admin", &create_topics(&["t"], 1)).topics[0].error, ErrorCode::NONE);
    assert_eq!(deaths(&scene), 10);
}

#[test]
fn a_node_with_a_certificate_for_another_host_is_not_followed() {
    let mut scene = Scene::new(&[Role::Broker, Role::Controller], &[]);
    replace_file(
        &scene.cluster.sandbox.path("node.pem"),
        &scene.authority.issue_with("node", &["elsewhere.invalid"], |_| {}),
    );
    scene.cluster.start_node(2);
    scene.cluster.spawn(1).await_output("not valid for name");
    scene.cluster.kill(1);
    scene.cluster.configure(&["ssl.endpoint.identification.algorithm="]);
    scene.cluster.start_all();
}

#[test]
fn until_the_acls_are_loaded_only_super_users_are_served() {
    let mut scene = Scene::new(&[Role::Controller; 2], &["allow.everyone.if.no.acl.found=true"]);
    scene.cluster.spawn(1).await_output("listens on");
    let error = |scene: &Scene, user| {
        let credentials = scene.authority.for_controllers(user);
        let mut connection =
            Connection::open_as(scene.cluster.controllers[&1], &credentials, PATIENCE).unwrap();
        let resources =
            vec![ConfigResource { kind: BROKER_RESOURCE, name: "1".into(), keys: None }];
        connection
            .call(&DescribeConfigsRequest { resources, ..Default::default() }, 4)
            .unwrap()
            .resources[0]
            .error
    };
    assert_eq!(
        ["app", "admin"].map(|user| error(&scene, user)),
        [ErrorCode::CLUSTER_AUTHORIZATION_FAILED, ErrorCode::NONE]
    );
    scene.cluster.start_all();
    crate::support::wait_until("the ACLs", || error(&scene, "app") == ErrorCode::NONE);
}
