//! Settings that stop start-up, and those that earn a line.

use std::fs;

use crate::scene::Scene;
use crate::support::{Authority, Cluster, Login, MODULES, Role};

#[test]
fn a_setting_that_cannot_be_honoured_stops_start_up() {
    let jaas = "listener.name.plaintext.plain.sasl.jaas.config";
    let bearer = |option: &str| {
        let trust = Authority::new("provider").pem().replace(['\r', '\n'], " ");
        format!(
            "sasl.enabled.mechanisms=SCRAM-SHA-256,OAUTHBEARER\nsasl.oauthbearer.jwks.endpoint.url=https://127.0.0.1:1\n\
             listener.name.plaintext.oauthbearer.sasl.jaas.config={MODULES}.oauthbearer.OAuthBearerLoginModule \
             required ssl.truststore.certificates=\"{trust}\" {option};"
        )
    };
    for (settings, cause) in [
        ("sasl.enabled.mechanisms=SCRAM-SHA-256,GSSAPI", r#"there is no mechanism "GSSAPI""#),
        ("sasl.enabled.mechanisms=PLAIN", "nodes log in by SCRAM-SHA-256, which is not enabled"),
        ("sasl.enabled.mechanisms=SCRAM-SHA-256,OAUTHBEARER", "jwks.endpoint.url is not set"),
        (
            "sasl.enabled.mechanisms=SCRAM-SHA-256,OAUTHBEARER\nsasl.oauthbearer.jwks.endpoint.url=file:none",
            "meant for others",
        ),
        ("sasl.mechanism.inter.broker.protocol=PLAIN", "a username and a password"),
        (
            &format!(r#"{jaas}={MODULES}.plain.PlainLoginModule required user_a="a-secret""#),
            "[hidden]: for listener PLAINTEXT, a login module must end",
        ),
        (&format!("{jaas}=com.example.Ldap required;"), "not one of Kafka's own"),
        (
            "listener.name.plaintext.plain.sasl.server.callback.handler.class=com.example.Ldap",
            "Java classes",
        ),
        ("ssl.engine.factory.class=com.example.Engine", "Java classes"),
        ("ssl.secure.random.implementation=SHA1PRNG", "Java classes"),
        (&bearer("ssl.keystore.location=own"), "shown no certificate"),
        (&bearer(r#"ssl.enabled.protocols="TLSv1.1""#), "leave nothing to use"),
        ("principal.builder.class=com.example.Builder", "Java classes"),
        ("authorizer.class.name=com.example.Acls", "StandardAuthorizer"),
        ("super.users=admin", "User:one;User:two"),
        ("ssl.keystore.location=missing.pem", "it cannot be read"),
        ("ssl.keystore.location=", "TLS needs a key"),
        ("ssl.keystore.type=PKCS11", "no such store"),
        ("ssl.truststore.location=", "clients' certificates cannot be checked"),
        ("ssl.enabled.protocols=TLSv1.1", "leave nothing to use"),
        ("ssl.principal.mapping.rules=RULE:a", "neither DEFAULT nor RULE"),
    ] {
        let mut scene = Scene::new(&[Role::Combined], &[settings]);
        let process = scene.cluster.spawn(1);
        assert!(!process.await_exit().success(), "{settings}");
        let output = process.output();
        assert!(output.contains(cause) && !output.contains("-secret"), "{settings}: {output}");
    }
}

#[test]
fn users_may_come_from_a_login_file_and_the_audit_may_go_to_a_file() {
    let mut scene = Scene::new(
        &[Role::Combined],
        &[
            "listener.name.plaintext.plain.sasl.jaas.config=",
            "listener.name.typo.ssl.client.auth=required",
        ],
    );
    let [logins, audit] = ["jaas.conf", "audit.log"].map(|name| scene.cluster.sandbox.path(name));
    fs::write(&logins, format!(r#"KafkaServer {{ {MODULES}.plain.PlainLoginModule required user_filed="filed-secret"; }};"#)).unwrap();
    let mut command = scene.cluster.command(1);
    command.env(
        "KAFKA_OPTS",
        format!("-Xmx1g -Djava.security.auth.login.config={}", logins.display()),
    );
    let process = scene.cluster.spawn_with(1, command.env("TIDEMARK_AUDIT_LOG", &audit));
    process.await_ready();
    assert!(process.has_said("listener.name.typo.ssl.client.auth has no effect"));
    assert!(
        scene.log_in(Some(Login::of("filed"))).is_ok()
            && scene.log_in(Some(Login::of("app"))).is_err()
    );
    assert!(
        fs::read_to_string(audit).unwrap().contains(r#"PLAIN as "app": there is no such user"#)
    );
    assert_eq!(scene.cluster.sandbox.lines_with("audit: "), [""; 0]);
}

#[test]
fn an_open_listener_earns_a_warning() {
    // The address is reserved for documentation, so nothing is opened.
    let mut cluster = Cluster::new(&[Role::Combined], &[]);
    cluster.configure(&[format!(
        "listeners=PLAINTEXT://192.0.2.1:9092,CONTROLLER://{}",
        cluster.controllers[&1]
    )]);
    cluster.spawn(1).await_exit();
    let lines = cluster.sandbox.lines_with("open to the network without authentication");
    assert!(lines.len() == 1 && lines[0].contains("PLAINTEXT://192.0.2.1"), "{lines:?}");
}

#[test]
fn a_general_demand_for_certificates_that_a_sasl_listener_does_not_make_earns_a_warning() {
    let scene = Scene::start(&["ssl.client.auth=required"]);
    scene.connect("app");
    let lines = scene.cluster.sandbox.lines_with("no client is asked for a certificate");
    let cure = "listener.name.plaintext.ssl.client.auth";
    assert!(lines.len() == 1 && lines[0].contains(cure), "{lines:?}");
}
