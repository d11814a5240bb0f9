//! Certificates: whose are taken, and replacing them.

use std::io::ErrorKind::InvalidData;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::thread;

use protocol::ErrorCode;
use protocol::messages::*;

use crate::scene::{Scene, create_topics};
use crate::support::{
    ACKS_ALL, Authority, COMBINED, Connection, Credentials, PATIENCE, batch, replace_file,
    wait_until,
};

fn expire(params: &mut rcgen::CertificateParams) {
    params.not_after = rcgen::date_time_ymd(2001, 1, 1);
}

#[test]
fn only_a_trusted_and_current_certificate_names_a_user() {
    let scene = Scene::start(&["listener.name.controller.ssl.client.auth=requested"]);
    let outcome = |own: Option<String>| {
        let credentials =
            Credentials { tls: Some(scene.authority.client(own.as_deref())), login: None };
        let mut connection =
            Connection::open_as(scene.cluster.controllers[&1], &credentials, PATIENCE).ok()?;
        Some(connection.call(&create_topics(&["t"], 1), 7).ok()?.topics[0].error)
    };
    assert_eq!(outcome(None), Some(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    assert_eq!(outcome(Some(Authority::new("authority").issue("admin"))), None);
    assert_eq!(outcome(Some(scene.authority.issue_with("admin", &[], expire))), None);
    assert_eq!(outcome(Some(scene.authority.issue("admin"))), Some(ErrorCode::NONE));
    let in_plain_text =
        Connection::open_as(scene.cluster.brokers[&1], &Credentials::default(), PATIENCE);
    drop(in_plain_text.unwrap().send(&MetadataRequest::default(), 1));
    wait_until("three audit lines", || {
        scene.cluster.sandbox.lines_with("audit: TLS failed").len() == 3
    });
}

#[test]
fn certificates_and_their_authority_are_replaced_under_load_with_no_failed_write() {
    let mut scene = Scene::new(COMBINED, &["broker.session.timeout.ms=60000"]);
    scene.cluster.start_all();
    let client = scene.cluster.client();
    client.await_brokers(3);
    let partitions =
        client.create_topic("t", &[&[1, 2, 3], &[2, 3, 1], &[3, 1, 2]], &["min.insync.replicas=3"]);
    let (is_over, next) = (AtomicBool::new(false), Authority::new("next"));
    let await_changes = |count: usize| {
        wait_until("both listeners of each node", || {
            scene.cluster.sandbox.lines_with("has new keys or trust").len() == 6 * count
        })
    };
    thread::scope(|scope| {
        let mut leaders = [1, 2, 3].map(|id| scene.cluster.connect(id));
        let (is_over, partitions, brokers) = (&is_over, &partitions, &scene.cluster.brokers);
        let credentials = [&scene.authority, &next].map(|it| it.for_brokers("admin"));
        let writer = scope.spawn(move || {
            for offset in (0..).take_while(|_| !is_over.load(SeqCst)) {
                // One connection stays, and the others are made afresh, to either certificate.
                for id in [2, 3] {
                    let open = |it: &_| Connection::open_as(brokers[&id], it, PATIENCE);
                    let either = open(&credentials[0]).or_else(|error| {
                        assert_eq!(error.kind(), InvalidData, "{error}");
                        open(&credentials[1])
                    });
                    leaders[id as usize - 1] = either.unwrap();
                }
                for (leader, partition) in leaders.iter_mut().zip(partitions) {
                    assert_eq!(
                        leader.produce(partition, ACKS_ALL, &batch(&["x"], None)).unwrap(),
                        Ok(offset)
                    );
                }
            }
        });
        let replaced = scope.spawn(|| {
            let trust = scene.cluster.sandbox.path("trust.pem");
            replace_file(&trust, &(scene.authority.pem() + &next.pem()));
            await_changes(1);
            scene.cluster.renew_certificates(&next);
            await_changes(2);
            replace_file(&trust, &next.pem());
            await_changes(3);
        });
        let replaced = replaced.join();
        is_over.store(true, SeqCst);
        replaced.and(writer.join()).unwrap();
    });
    assert!(scene.log_in(None).is_err(), "the old authority's certificate is gone");
    // New connections between nodes work too.
    let brokers = scene.cluster.brokers.clone();
    scene.cluster.keyring.add(brokers.into_values(), &next.for_brokers("admin"));
    scene.cluster.kill(3);
    scene.cluster.start_all();
    scene.cluster.client().await_isr(&partitions[2], &[1, 2, 3]);
}

#[test]
fn a_bad_new_file_leaves_the_old_one_in_use() {
    let mut scene = Scene::start(&[]);
    let (first, path) = (scene.connect("app").certificate, scene.cluster.sandbox.path("node.pem"));
    let [one, other] = [(); 2].map(|()| scene.authority.issue("node"));
    let at = |pem: &str| pem.find("-----BEGIN CERT").unwrap();
    for (contents, cause) in [
        (one[..one.len() - 40].to_owned(), "cut short"),
        ("nonsense".into(), "not PEM, PKCS12 or JKS"),
        (format!("{}{}", &one[..at(&one)], &other[at(&other)..]), "does not belong"),
        (scene.authority.issue_with("node", &["127.0.0.1"], expire), "valid only from"),
        (Authority::new("stranger").issue("node"), "own truststore refuses"),
    ] {
        replace_file(&path, &contents);
        scene.cluster.process(1).await_output(cause);
        assert_eq!(scene.connect("app").certificate, first, "{cause}");
    }

    // Kafka's way is to name another file.
    let value = scene.cluster.sandbox.path("moved.pem");
    replace_file(&value, &one);
    let name = "listener.name.plaintext.ssl.keystore.location".into();
    let edits =
        vec![ConfigEdit { name, operation: SET_CONFIG, value: Some(value.display().to_string()) }];
    let resources = vec![EditedResource { kind: BROKER_RESOURCE, name: "1".into(), edits }];
    assert_eq!(
        scene.call("admin", &EditConfigsRequest { resources, ..Default::default() }).resources[0]
            .error,
        ErrorCode::NONE
    );
    wait_until("the other file", || scene.connect("app").certificate != first);
}

#[test]
fn a_trusted_certificate_that_is_no_authoritys_vouches_only_for_itself() {
    let (mut scene, holder) =
        (Scene::new(&[crate::support::Role::Combined], &[]), Authority::posing("app"));
    replace_file(
        &scene.cluster.sandbox.path("trust.pem"),
        &(scene.authority.pem() + &holder.pem()),
    );
    scene.cluster.start_all();
    let is_served = |own: String| {
        let credentials =
            Credentials { tls: Some(scene.authority.client(Some(&own))), login: None };
        let connection = Connection::open_as(scene.cluster.controllers[&1], &credentials, PATIENCE);
        connection.and_then(|mut it| it.call(&ApiVersionsRequest::default(), 0)).is_ok()
    };
    assert!(is_served(holder.key_pem() + &holder.pem()) && !is_served(holder.issue("admin")));
}
