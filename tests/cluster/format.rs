//! `tidemark format`, and where a node's cluster id comes from.

use std::process::Command;

use crate::checks::{assert_refused, succeed};
use crate::support::{Cluster, Role, tidemark};

fn format(cluster: &Cluster, id: i32, cluster_id: &str) -> Command {
    let mut command = tidemark();
    command.args(["format", "--cluster-id", cluster_id, "--config"]).arg(cluster.file(id));
    command
}

#[test]
fn any_string_is_an_id_and_an_empty_broker_takes_the_quorums() {
    let mut cluster = Cluster::new(&[Role::Controller, Role::Broker], &[]);
    let said = succeed(&cluster.sandbox, &mut format(&cluster, 1, "-not base64!"));
    assert!(said.contains("for node 1 of cluster -not base64!"), "{said}");

    cluster.start_all();
    let metadata = cluster.connect(2).metadata(None).unwrap();
    assert_eq!(metadata.cluster_id.as_deref(), Some("-not base64!"));

    cluster.stop(2);
    let cause = ["belongs to cluster -not base64!"];
    assert_refused(&cluster.sandbox, &mut format(&cluster, 2, "other"), &cause, "correct the id");
}

#[test]
fn formatting_again_needs_a_flag_and_the_same_id() {
    let cluster = Cluster::new(&[Role::Combined], &[]);
    let (sandbox, flag) = (&cluster.sandbox, "--ignore-formatted");
    succeed(sandbox, &mut format(&cluster, 1, "first"));

    assert_refused(sandbox, &mut format(&cluster, 1, "first"), &["already formatted"], flag);
    let cause = ["cluster first", "second"];
    assert_refused(sandbox, format(&cluster, 1, "second").arg(flag), &cause, "correct the id");
    succeed(sandbox, format(&cluster, 1, "first").arg(flag));
}
