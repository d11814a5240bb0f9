//! `acl` and `user`, logins from a client's file, and the console on a secured cluster.

use std::fs;

use serde_json::json;

use crate::http::{Site, open_ports};
use crate::shell::{Shell, column, text};
use crate::support::{Cluster, MODULES, Role, wait_for};

fn shell_with(cluster: &Cluster, name: &str, properties: &str) -> Shell {
    let (file, trust) = (cluster.sandbox.path(name), cluster.sandbox.path("trust.pem"));
    fs::write(
        &file,
        format!(
            "ssl.truststore.type=PEM\nssl.truststore.location={}\n{properties}",
            trust.display()
        ),
    )
    .unwrap();
    Shell::of(cluster).with("-F", file.display())
}

fn shell_as(cluster: &Cluster, mechanism: &str, user: &str, password: &str) -> Shell {
    let module = if mechanism == "PLAIN" { "plain.Plain" } else { "scram.Scram" };
    let login = format!(
        r#"sasl.jaas.config={MODULES}.{module}LoginModule required username="{user}" password="{password}";"#
    );
    shell_with(
        cluster,
        &format!("{user}-{mechanism}-{password}"),
        &format!("security.protocol=SASL_SSL\nsasl.mechanism={mechanism}\n{login}"),
    )
}

#[test]
fn users_and_rules_are_managed_over_tls_and_sasl() {
    let mut cluster = Cluster::new(&[Role::Combined], &[]);
    cluster.secure("admin");
    cluster.start_all();
    let admin = shell_as(&cluster, "PLAIN", "admin", "admin-secret");
    Shell::of(&cluster).fails("topic list", &["TLS", "--command-config"]);
    shell_with(&cluster, "tls", "security.protocol=SSL")
        .fails("topic list", &["SASL", "--command-config"]);
    shell_with(&cluster, "bare", "security.protocol=SASL_SSL")
        .fails("topic list", &["sasl.mechanism=GSSAPI", "use PLAIN"]);
    shell_as(&cluster, "PLAIN", "admin", "wrong").fails("topic list", &["invalid credentials"]);

    admin.fails("user set alice", &["password is empty"]);
    admin.feed("user set alice", "first\n");
    assert!(
        admin
            .run_by_hand("user set alice -m SCRAM-SHA-512 --iterations 5000", "second\n")
            .status
            .success()
    );
    assert_eq!(column(&admin.json("user list"), "iterations"), json!([4096, 5000, 4096]));
    admin.ok("topic create orders-1");
    let alice = shell_as(&cluster, "SCRAM-SHA-512", "alice", "second");
    assert_eq!(shell_as(&cluster, "SCRAM-SHA-256", "alice", "first").json("topic list"), json!([]));
    alice.fails_on("produce orders-1", "x", &["TOPIC_AUTHORIZATION_FAILED", "acl create"]);

    admin.fails("acl create --principal alice -t orders-", &["--operation"]);
    admin.ok("acl create --principal alice -t orders- --prefixed -o read,write");
    admin.ok("acl create --principal User:alice --cluster -o describe --deny");
    alice.feed("produce orders-1", "x");
    assert_eq!(alice.ok("consume orders-1 -e"), "x\n");
    alice.fails("cluster status", &["CLUSTER_AUTHORIZATION_FAILED"]);
    let operations = |flags: &str| column(&admin.json(&format!("acl list {flags}")), "operation");
    assert_eq!(
        (operations("--principal alice"), operations("--deny")),
        (json!(["read", "write", "describe"]), json!(["describe"]))
    );
    admin.fails("acl delete -o write", &["--yes"]);
    admin.ok("acl delete -o write -y");
    assert_eq!(operations("--prefixed"), json!(["read"]));
    alice.fails_on("produce orders-1", "x", &["may write to no topic"]);

    admin.fails("user delete alice", &["--yes"]);
    admin.ok("user delete alice -y");
    admin.fails("user delete alice -y", &["RESOURCE_NOT_FOUND"]);
    alice.fails("topic list", &["invalid credentials"]);
}

#[test]
fn a_key_that_a_clients_file_has_in_vain_is_named() {
    let cluster = Cluster::start(&[Role::Combined], &[]);
    let output = shell_with(&cluster, "client", "linger.ms=5").run("topic list", "");
    assert!(
        output.status.success()
            && text(&output.stderr).contains("ignoring linger.ms, ssl.truststore.location"),
        "{output:?}"
    );
}

#[test]
fn the_console_needs_a_login_and_obeys_that_users_acls() {
    let mut cluster =
        Cluster::new(&[Role::Combined, Role::Broker], &["offsets.topic.num.partitions=1"]);
    let (authority, site) = (cluster.secure("admin"), open_ports(&mut cluster).remove(0));
    let refused = cluster.command(1).output().unwrap();
    assert!(text(&refused.stderr).contains("set http.tls.enable=true"), "{refused:?}");
    cluster.configure(&["http.tls.enable=true"]);
    let refused = cluster
        .command(1)
        .args(["--override", "listener.name.plaintext.ssl.client.auth=required"])
        .output()
        .unwrap();
    assert!(
        text(&refused.stderr).contains("set listener.name.http.ssl.client.auth=required"),
        "{refused:?}"
    );
    cluster.start_all();
    cluster.client().await_brokers(2);
    let admin = shell_as(&cluster, "PLAIN", "admin", "admin-secret");
    for topic in ["open", "listed", "secret"] {
        cluster.client().create_topic(topic, &[&[2, 1]], &[]);
        admin.feed(&format!("produce {topic}"), format!("in {topic}"));
        admin.ok(&format!("group reset of-{topic} -t {topic} --to start -y"));
    }
    admin.feed("user set alice -m SCRAM-SHA-512", "pass:word");
    for rule in ["-t open -o read", "-t listed -o describe", "-g of-open -o describe"] {
        admin.ok(&format!("acl create --principal alice {rule}"));
    }
    cluster.kill(2);

    let site_as = |login: Option<&str>| Site {
        tls: Some(authority.client(None)),
        login: login.map(Into::into),
        ..site.clone()
    };
    for path in [
        "/",
        "/console.js",
        "/api/cluster",
        "/api/groups",
        "/api/topic?name=open",
        "/api/records?topic=open",
    ] {
        assert_eq!(
            [None, Some("alice:wrong"), Some("alice")].map(|it| site_as(it).get(path).0),
            [401; 3],
            "{path}"
        );
    }
    assert_eq!(site_as(None).get("/health/live").0, 200);
    let (alice, root) = (site_as(Some("alice:pass:word")), site_as(Some("admin:admin-secret")));
    wait_for("the elections", || {
        root.try_json("/api/cluster").filter(|it| it["elections"].to_string().contains("secret"))
    });
    let seen = wait_for("alice's view", || {
        alice.try_json("/api/cluster").filter(|it| it["elections"].to_string().contains("open"))
    });
    assert_eq!(column(&seen["topics"], "name"), json!(["listed", "open"]));
    assert!(!seen.to_string().contains("secret") && seen["quorum"]["error"].is_string(), "{seen}");
    let groups = wait_for("the groups", || {
        alice.try_json("/api/groups").filter(|it| it["complete"] == true)
    });
    assert_eq!(column(&groups["groups"], "id"), json!(["of-open"]));
    assert_eq!(
        wait_for("records", || alice.try_json("/api/records?topic=open"))["records"][0]["value"],
        "in open"
    );
    for path in ["/api/records?topic=listed", "/api/records?topic=secret", "/api/topic?name=secret"]
    {
        assert_eq!(alice.get(path).0, 403, "{path}");
    }

    // The other groups are then listed without their lag, also once the denials are remembered.
    admin.ok("acl create --principal alice --cluster -o describe");
    for _ in 0..2 {
        let groups = wait_for("the groups", || {
            alice.try_json("/api/groups").filter(|it| it["complete"] == true)
        });
        assert_eq!(column(&groups["groups"], "lag"), json!([1, null, null]));
    }
}

#[test]
fn a_console_that_would_have_the_nodes_rights_is_refused() {
    let mut cluster = Cluster::new(
        &[Role::Combined],
        &["authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer"],
    );
    open_ports(&mut cluster);
    let refused = cluster.command(1).output().unwrap();
    assert!(
        text(&refused.stderr).contains("needs a login, and PLAINTEXT has no SASL"),
        "{refused:?}"
    );
}
