//! The third format: ACLs, SCRAM users and quotas in the metadata, and the users of `format`.

use std::fs;
use std::path::{Path, PathBuf};

use protocol::ErrorCode;
use protocol::messages::*;
use protocol::scram::Scram;

use crate::contents::{BROKER_ADDRESS, CONTROLLER_ADDRESS};
use crate::support::{Cluster, Connection, Credentials, Login, PATIENCE, Role, tidemark};
use crate::{answer_for_the_last_process, copy_tree};

const AUTHORIZER: [&str; 2] = [
    "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer",
    "super.users=User:ANONYMOUS",
];

fn acl(name: &str) -> Acl {
    let (principal, host) = ("User:first".into(), "127.0.0.0/8".into());
    Acl { kind: 2, name: name.into(), pattern: 4, principal, host, operation: 5, permission: 3 }
}

fn entity() -> Vec<EntityPart> {
    [("client-id", None), ("user", Some("first".into()))]
        .map(|(kind, name)| EntityPart { kind: kind.into(), name })
        .into()
}

fn set_quota(cluster: &Cluster) {
    let edits = vec![QuotaEdit { key: "request_percentage".into(), value: 150.5, removes: false }];
    let request = AlterQuotasRequest {
        entries: vec![AlteredQuotas { entity: entity(), edits }],
        validate_only: false,
    };
    assert_eq!(cluster.client().call(&request).entries[0].error, ErrorCode::NONE);
}

fn check_quota(cluster: &Cluster) {
    let values = vec![QuotaValue { key: "request_percentage".into(), value: 150.5 }];
    let described = cluster.client().call(&DescribeQuotasRequest::default()).entries;
    assert_eq!(described, Some(vec![DescribedQuotas { entity: entity(), values }]));
}

/// For a cluster from before the feature.
pub fn check_first_use(cluster: &mut Cluster) {
    set_quota(cluster);
    check_quota(cluster);
    cluster.process(1).await_output("set feature tidemark.security.version to 1");
}

#[test]
fn the_third_format_opens_whole() {
    answer_for_the_last_process();
    for copy in ["formatted", "clean", "killed"] {
        let mut cluster = Cluster::new(&[Role::Combined], &AUTHORIZER);
        let address = cluster.sandbox.address();
        cluster.configure(&[
            &format!("listeners=PLAINTEXT://{},CONTROLLER://{},LOGIN://{address}", cluster.brokers[&1], cluster.controllers[&1]),
            "listener.security.protocol.map=PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,LOGIN:SASL_PLAINTEXT",
            "sasl.enabled.mechanisms=SCRAM-SHA-512",
        ]);
        let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/format-3");
        copy_tree(&stored.join(copy), &cluster.data_dir(1));
        cluster.start_all();
        let login = Some(Login::Scram(Scram::Sha512, "first".into(), "stored".into()));
        let mut first =
            Connection::open_as(address, &Credentials { tls: None, login }, PATIENCE).unwrap();
        let topics = ["kept-1", "removed-1"]
            .map(|name| NewTopic { name: name.into(), ..Default::default() });
        let created = first
            .call(&CreateTopicsRequest { topics: topics.into(), ..Default::default() }, 7)
            .unwrap();
        let made = created.topics.into_iter().filter(|it| !it.error.is_error()).map(|it| it.name);
        assert_eq!(String::from_iter(made), if copy == "formatted" { "" } else { "kept-1" });
        if copy != "formatted" {
            check_quota(&cluster);
        }
    }
}

#[test]
#[ignore = "writes a new stored directory, at the path in STORE_IN"]
fn make_with_security() {
    let target = PathBuf::from(std::env::var_os("STORE_IN").expect("STORE_IN is not set"));
    fs::create_dir(&target).expect("a stored directory is never made again");
    let mut cluster = Cluster::new(&[Role::Combined], &AUTHORIZER);
    cluster.configure(&[
        format!("listeners=PLAINTEXT://{BROKER_ADDRESS},CONTROLLER://{CONTROLLER_ADDRESS}"),
        format!("controller.quorum.voters=1@{CONTROLLER_ADDRESS}"),
    ]);
    cluster.brokers.insert(1, BROKER_ADDRESS.parse().unwrap());
    let mut format = tidemark();
    format.args([
        "format",
        "-t",
        "stored-format",
        "-S",
        "SCRAM-SHA-512=[name=first,password=stored]",
        "-c",
    ]);
    assert!(format.arg(cluster.file(1)).status().unwrap().success());
    copy_tree(&cluster.data_dir(1), &target.join("formatted"));

    cluster.start_all();
    cluster.client().call(&CreateAclsRequest { acls: vec![acl("kept-"), acl("removed-")] });
    let filters = vec![AclFilter { name: Some("removed-".into()), ..Default::default() }];
    cluster.client().call(&DeleteAclsRequest { filters });
    set_quota(&cluster);
    cluster.process(1).pause();
    copy_tree(&cluster.data_dir(1), &target.join("killed"));
    cluster.process(1).resume();
    cluster.stop(1);
    copy_tree(&cluster.data_dir(1), &target.join("clean"));
}
