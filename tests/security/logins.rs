//! SASL: PLAIN and SCRAM, both handshakes, and logging in again.

use std::io::ErrorKind::PermissionDenied;
use std::thread::sleep;
use std::time::Duration;

use protocol::messages::*;
use protocol::scram::Scram;
use protocol::{ErrorCode, Request};
use rpc::sasl::scram::salt_password;

use crate::scene::Scene;
use crate::support::Login;

#[test]
fn a_wrong_password_and_a_wrong_name_look_alike_and_no_secret_is_shown() {
    let scene = Scene::start(&[]);
    let refusal = |login| scene.log_in(Some(login)).err().unwrap().to_string();
    let plain =
        ["app", "no\nbody"].map(|user| refusal(Login::Plain(user.into(), "guessed-secret".into())));
    let scram = ["node", "nobody"]
        .map(|user| refusal(Login::Scram(Scram::Sha256, user.into(), "guessed-secret".into())));
    assert!(
        plain[0] == plain[1]
            && scram[0] == scram[1]
            && plain[0].starts_with("SASL_AUTHENTICATION_FAILED")
    );
    assert_eq!(refusal(Login::Bearer("token".into())), "UNSUPPORTED_SASL_MECHANISM");
    let logs = &scene.cluster.sandbox;
    assert_eq!(
        logs.lines_with(r#"audit: login failed for 127.0.0.1: PLAIN as "no\nbody""#).len(),
        1
    );

    let resources = vec![ConfigResource { kind: BROKER_RESOURCE, name: "1".into(), keys: None }];
    let request =
        DescribeConfigsRequest { resources, include_synonyms: true, ..Default::default() };
    let described = format!("{:?}", scene.call("admin", &request));
    assert!(described.contains("plain.sasl.jaas.config") && !described.contains("-secret"));
    assert_eq!(logs.lines_with("-secret"), [""; 0]);
}

#[test]
fn scram_users_come_and_go() {
    let mut scene = Scene::start(&[]);
    let name = || "a,b=c".to_owned();
    let log_in = |scene: &Scene, scram| {
        scene
            .log_in(Some(Login::Scram(scram, name(), "pw".into())))
            .map(drop)
            .map_err(|it| it.kind())
    };
    let upsert = |iterations| {
        let salted_password = salt_password(Scram::Sha512, "pw", b"salt", iterations).into();
        let new = NewCredential {
            name: name(),
            mechanism: 2,
            iterations,
            salt: "salt".into(),
            salted_password,
        };
        scene
            .call("admin", &AlterUsersRequest { upsertions: vec![new], ..Default::default() })
            .users[0]
            .error
    };
    assert_eq!([upsert(100), upsert(5000)], [ErrorCode::UNACCEPTABLE_CREDENTIAL, ErrorCode::NONE]);
    scene.cluster.stop(1);
    scene.cluster.start_all();
    assert_eq!(Scram::ALL.map(|scram| log_in(&scene, scram)), [Err(PermissionDenied), Ok(())]);
    let users = scene.call("admin", &DescribeUsersRequest::default()).users;
    assert_eq!(
        Vec::from_iter(users.iter().map(|it| (&*it.name, it.credentials[0].iterations))),
        [("a,b=c", 5000), ("node", 4096)]
    );

    let removal = AlterUsersRequest {
        deletions: vec![DoomedCredential { name: name(), mechanism: 2 }],
        ..Default::default()
    };
    let errors = [(); 2].map(|()| scene.call("admin", &removal).users[0].error);
    assert_eq!(
        (errors, log_in(&scene, Scram::Sha512)),
        ([ErrorCode::NONE, ErrorCode::RESOURCE_NOT_FOUND], Err(PermissionDenied))
    );
}

#[test]
fn after_the_first_handshake_tokens_come_bare() {
    let scene = Scene::start(&[]);
    for (token, is_right) in [
        (&b"\0app\0app-secret"[..], true),
        (b"\0app\0wrong", false),
        (b"admin\0app\0app-secret", false),
    ] {
        let mut connection = scene.log_in(None).unwrap();
        assert_eq!(
            connection.call(&ApiVersionsRequest::default(), 0).unwrap().error,
            ErrorCode::NONE
        );
        connection.call(&SaslHandshakeRequest { mechanism: "PLAIN".into() }, 0).unwrap();
        assert_eq!(connection.exchange(token).is_ok(), is_right);
        assert_eq!(connection.metadata(None).is_ok(), is_right);
    }
}

#[test]
fn a_login_expires_unless_the_same_user_repeats_it() {
    let scene = Scene::start(&[
        "connections.max.reauth.ms=60000",
        "listener.name.plaintext.plain.connections.max.reauth.ms=5000",
    ]);
    let [mut renewed, mut lapsed, mut swapped] = [(); 3].map(|()| scene.connect("app"));
    assert_eq!(swapped.log_in(&Login::of("admin")).unwrap_err().kind(), PermissionDenied);
    assert!(swapped.metadata(None).is_err());
    sleep(Duration::from_millis(5000));
    assert_eq!(renewed.log_in(&Login::of("app")).unwrap(), 5000);
    assert!(renewed.metadata(None).is_ok() && lapsed.metadata(None).is_err());
}

#[test]
fn before_its_login_a_connection_has_a_size_limit_and_a_deadline() {
    let scene = Scene::start(&["sasl.server.max.receive.size=1000"]);
    let mut silent = scene.log_in(None).unwrap();
    let large = ApiVersionsRequest {
        client_software_name: "a".repeat(2000),
        client_software_version: "1".into(),
        ..Default::default()
    };
    assert!(scene.log_in(None).unwrap().call(&large, 3).is_err());
    assert!(scene.connect("app").call(&large, ApiVersionsRequest::API.newest).is_ok());
    assert_eq!(
        silent.receive::<MetadataRequest>(0).unwrap_err().kind(),
        std::io::ErrorKind::UnexpectedEof
    );
    assert_eq!(scene.cluster.sandbox.lines_with("it has not authenticated within").len(), 1);
}

#[test]
fn no_token_however_mangled_logs_in_or_harms_the_node() {
    let scene = Scene::start(&["connection.failed.authentication.delay.ms=0"]);
    let first = "n,a=node,n=node,r=abc";
    for (mechanism, lead, token) in [
        ("PLAIN", None, "\0app\0app-secre"),
        ("SCRAM-SHA-256", None, first),
        ("SCRAM-SHA-256", Some(first), "c=biws,r=abc,p=AAAA"),
    ] {
        for at in 0..token.len() {
            let (head, tail) = token.as_bytes().split_at(at);
            for mangled in [
                head.to_vec(),
                [head, b"\xff", tail].concat(),
                [head, "é,=".as_bytes(), tail].concat(),
            ] {
                let mut connection = scene.log_in(None).unwrap();
                connection.call(&SaslHandshakeRequest { mechanism: mechanism.into() }, 1).unwrap();
                for token in lead.map(Vec::from).into_iter().chain([mangled]) {
                    connection.call(&SaslAuthenticateRequest { token: token.into() }, 2).unwrap();
                }
                assert!(connection.metadata(None).is_err());
            }
        }
    }
}
