//! Quorums that no `controller.quorum.voters` describes.

use protocol::Uuid;

use crate::operator::*;
use crate::support::Cluster;
use crate::support::Role::{Broker, Combined, Controller};

fn bootstrapped(cluster: Cluster) -> Cluster {
    let controllers = Vec::from_iter(cluster.controllers.keys().copied());
    cluster.ids.iter().for_each(|&id| bootstrap_from(&cluster, id, &controllers));
    cluster
}

#[test]
fn a_standalone_controller_grows_into_three() {
    let mut cluster = bootstrapped(Cluster::new(&[Broker, Controller, Combined, Controller], &[]));
    format(&cluster, 2, &["--standalone"]).unwrap();
    format(&cluster, 3, &["--no-initial-controllers"]).unwrap();
    cluster.start_all();
    assert_eq!(ids(&await_voters(&cluster, &[2]).observers), [1, 3, 4]);

    add(&cluster, 3);
    add(&cluster, 4);
    await_voters(&cluster, &[2, 3, 4]);
    cluster.kill(2);
    cluster.client().create_topic("events", &[&[1, 3]], &[]);
    cluster.start_node(2);
    await_voters(&cluster, &[2, 3, 4]);
}

#[test]
fn a_standalone_founder_that_loses_its_log_does_not_found_again() {
    let mut cluster = bootstrapped(Cluster::new(&[Controller, Controller], &[]));
    format(&cluster, 1, &["--standalone"]).unwrap();
    cluster.start_node(1);
    cluster.stop(1);
    std::fs::remove_dir_all(cluster.data_dir(1).join("__cluster_metadata")).unwrap();
    cluster.spawn(1).await_output("looks for a running quorum");
}

#[test]
fn initial_controllers_found_a_quorum_together() {
    let mut cluster = bootstrapped(Cluster::new(&[Combined; 3], &[]));
    let own_id = |id: i32| Uuid(100 + id as u128);
    let founders = cluster.controllers.iter().map(|(id, at)| format!("{id}@{at}:{}", own_id(*id)));
    let founders = Vec::from_iter(founders).join(",");
    for id in 1..=3 {
        format(&cluster, id, &["--initial-controllers", &founders]).unwrap();
    }
    cluster.start_all();
    let voters = await_voters(&cluster, &[1, 2, 3]).voters;
    assert!(voters.iter().all(|voter| voter.directory_id == own_id(voter.id.0)), "{voters:?}");
}

#[test]
fn a_controller_that_was_not_told_to_found_a_quorum_waits_for_one() {
    let mut cluster = bootstrapped(Cluster::new(&[Controller; 2], &[]));
    cluster.spawn(2);
    cluster.spawn(1).await_output("format with --standalone or --initial-controllers");
    assert_eq!(cluster.sandbox.lines_with("is elected"), [""; 0]);
}

#[test]
fn flags_that_contradict_the_settings_are_refused() {
    let cluster = Cluster::new(&[Broker, Controller, Controller], &[]);
    bootstrap_from(&cluster, 3, &[2, 3]);
    let without_3 = format!("2@{}:{}", cluster.controllers[&2], Uuid(5));
    let cases: [(i32, &[&str], &str); 5] = [
        (1, &["--standalone"], "not a controller"),
        (2, &["--standalone"], "names the voters already"),
        (3, &["--standalone", "--no-initial-controllers"], "cannot be used with"),
        (3, &["--initial-controllers", "3@localhost:1"], "id@host:port:directory-id"),
        (3, &["--initial-controllers", &without_3], "not among the initial controllers"),
    ];
    for (id, flags, cause) in cases {
        let said = format(&cluster, id, flags).unwrap_err();
        assert!(said.contains(cause), "{said}");
        assert!(!cluster.data_dir(id).exists());
    }
}
