//! Quotas on real nodes. How closely a client gets its rate is a benchmark's matter.

use std::io::Write;
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use protocol::ErrorCode;
use protocol::messages::*;

use crate::scene::{Scene, create_topics};
use crate::support::{ACKS_ALL, batch};

fn start() -> Scene {
    Scene::start(&["allow.everyone.if.no.acl.found=true"])
}

fn set(scene: &Scene, (kind, name): (&str, Option<&str>), key: &str, value: f64) -> ErrorCode {
    let entity = vec![EntityPart { kind: kind.into(), name: name.map(Into::into) }];
    let edits = vec![QuotaEdit { key: key.into(), value, removes: false }];
    scene
        .call(
            "admin",
            &AlterQuotasRequest {
                entries: vec![AlteredQuotas { entity, edits }],
                ..Default::default()
            },
        )
        .entries[0]
        .error
}

#[test]
fn a_producer_over_its_quota_is_told_to_pause_and_is_made_to() {
    let scene = start();
    let partition = scene.cluster.client().create_topic("t", &[], &[]).remove(0);
    assert_eq!(
        set(&scene, ("user", Some("app")), "producer_byte_rate", 0.5),
        ErrorCode::INVALID_REQUEST
    );
    assert_eq!(
        set(&scene, ("user", Some("app")), "producer_byte_rate", 100_000.0),
        ErrorCode::NONE
    );
    let pauses = ["team", "app"].map(|user| {
        let (mut connection, start) = (scene.connect(user), Instant::now());
        connection.send_batch(&partition, ACKS_ALL, &batch(&[vec![0; 300_000]], None)).unwrap();
        let pause_ms = connection.receive_produced().unwrap().throttle_time_ms;
        connection.metadata(None).unwrap();
        assert!(start.elapsed() >= Duration::from_millis(pause_ms as u64));
        pause_ms
    });
    assert!(pauses[0] == 0 && (1..=2010).contains(&pauses[1]), "{pauses:?}");
}

#[test]
fn a_consumer_cannot_get_round_its_quota_with_another_connection() {
    let scene = start();
    let client = scene.cluster.client();
    client.write(&client.create_topic("t", &[], &[])[0], &[vec![0; 100_000], vec![1; 100_000]]);
    set(&scene, ("client-id", None), "consumer_byte_rate", 1000.0);
    let partitions = vec![FetchPartition {
        fetch_offset: protocol::Offset(0),
        max_bytes: 1 << 20,
        ..Default::default()
    }];
    let topics = vec![FetchTopic { name: "t".into(), partitions, ..Default::default() }];
    let request = FetchRequest { topics, ..Default::default() };
    let [first, second] = [(); 2].map(|()| scene.connect("app").call(&request, 12).unwrap());
    assert!((100_000..101_000).contains(&first.topics[0].partitions[0].records.len()));
    assert!(second.topics.is_empty() && first.throttle_time_ms > 0 && second.throttle_time_ms > 0);
}

#[test]
fn request_time_is_charged() {
    let scene = start();
    set(&scene, ("user", Some("app")), "request_percentage", 0.0001);
    let partition = scene.cluster.client().create_topic("t", &[], &[]).remove(0);
    // Even a reply that is given at once tells of the pause that its own request has earned.
    let pauses = ["team", "app"].map(|user| {
        let mut connection = scene.connect(user);
        connection.send_batch(&partition, 1, &batch(&[vec![0; 500_000]], None)).unwrap();
        connection.receive_produced().unwrap().throttle_time_ms
    });
    assert!(pauses[0] == 0 && (1..=1000).contains(&pauses[1]), "{pauses:?}");
}

#[test]
fn topic_changes_are_refused_while_the_quota_is_overdrawn() {
    let scene = start();
    set(&scene, ("user", None), "controller_mutation_rate", 0.01);
    let reply = scene.call("app", &create_topics(&["a", "b"], 2));
    assert_eq!(
        Vec::from_iter(reply.topics.iter().map(|it| it.error)),
        [ErrorCode::NONE, ErrorCode::THROTTLING_QUOTA_EXCEEDED]
    );
    assert!(reply.throttle_time_ms > 100_000);
    let old = scene.connect("app").call(&create_topics(&["c"], 1), 5).unwrap();
    assert!(old.topics[0].error == ErrorCode::NONE && old.throttle_time_ms > 100_000);
    assert_eq!(
        scene.call("team", &create_topics(&["b"], 1)).topics[0].error,
        ErrorCode::NONE,
        "each user has its own"
    );

    let components =
        vec![QuotaComponent { kind: "user".into(), match_type: MATCH_DEFAULT, name: None }];
    let described = scene
        .call("admin", &DescribeQuotasRequest { components, is_strict: true })
        .entries
        .unwrap();
    assert_eq!(
        described[0].values,
        [QuotaValue { key: "controller_mutation_rate".into(), value: 0.01 }]
    );
}

#[test]
fn an_address_that_connects_too_fast_is_turned_away() {
    let scene = start();
    let mut all = Vec::from_iter((0..20).map(|_| scene.connect("app")));
    set(&scene, ("ip", Some("127.0.0.1")), "connection_creation_rate", 1.0);
    crate::support::wait_until("a refusal", || {
        all.iter_mut().for_each(|it| drop(it.send(&MetadataRequest::default(), 1)));
        all = Vec::from_iter((0..5).map(|_| scene.connect("app")));
        !scene.cluster.sandbox.lines_with("over its connection_creation_rate of 1").is_empty()
    });
}

#[test]
fn an_older_client_that_ignores_its_pause_is_made_to_wait() {
    let scene = start();
    set(&scene, ("user", Some("app")), "controller_mutation_rate", 1.0);
    let (mut app, start) = (scene.connect("app"), Instant::now());
    let pause_ms = app.call(&create_topics(&["a"], 13), 4).unwrap().throttle_time_ms;
    app.metadata(None).unwrap();
    assert!(pause_ms > 0 && start.elapsed() >= Duration::from_millis(pause_ms as u64));
}

#[test]
fn guessing_passwords_keeps_to_the_rate_of_connections() {
    let scene = Scene::start(&["max.connection.creation.rate=2"]);
    let start = Instant::now();
    for _ in 0..8 {
        assert!(scene.log_in(Some(crate::support::Login::of("nobody"))).is_err());
    }
    assert!(start.elapsed() >= Duration::from_secs(2));
}

#[test]
fn clients_that_give_up_leave_the_line_and_the_wait_is_no_part_of_the_deadline() {
    let scene = Scene::start(&["max.connection.creation.rate=1"]);
    let address = scene.cluster.brokers[&1];
    assert!(scene.log_in(Some(crate::support::Login::of("nobody"))).is_err());
    // In the line, these would take far longer than a test waits.
    for _ in 0..300 {
        TcpStream::connect(address).unwrap().write_all(&[22]).unwrap();
    }
    thread::scope(|scope| {
        for _ in 0..13 {
            scope.spawn(|| scene.connect("app"));
        }
    });
}
