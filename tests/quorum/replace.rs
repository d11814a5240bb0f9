//! Replacing voters while clients write.

use std::fs;

use crate::operator::*;
use crate::support::Cluster;
use crate::support::Role::{Broker, Controller};

/// Broker 1, the voters 2 to 4, and controller 5, which is not started.
fn with_a_spare() -> Cluster {
    let roles = [Broker, Controller, Controller, Controller, Controller];
    let mut cluster = Cluster::new(&roles, &[SMALL_SNAPSHOTS]);
    (1..=4).for_each(|id| list_voters(&cluster, id, &[2, 3, 4]));
    bootstrap_from(&cluster, 5, &[2, 3, 4]);
    start(&mut cluster, &[1, 2, 3, 4]);
    cluster
}

fn wipe_and_refill(cluster: &mut Cluster, id: i32) {
    cluster.kill(id);
    fs::remove_dir_all(cluster.data_dir(id)).unwrap();
    cluster.spawn(id).await_output("may vote from now on");
    cluster.process(id).await_ready();
}

#[test]
fn every_voter_in_turn_loses_its_disk() {
    let mut cluster = with_a_spare();
    let partition = cluster.client().create_topic("events", &[&[1]], &[]).remove(0);
    under_load(&mut cluster, &partition, |cluster, progress| {
        for id in 2..=4 {
            wipe_and_refill(cluster, id);
            progress();
        }
    });
    await_voters(&cluster, &[2, 3, 4]);
}

#[test]
fn a_new_voter_replaces_the_leader_and_outdated_lists_still_work() {
    let mut cluster = with_a_spare();
    let partition = cluster.client().create_topic("events", &[&[1]], &[]).remove(0);
    let mut voters = vec![2, 3, 4, 5];
    under_load(&mut cluster, &partition, |cluster, progress| {
        cluster.start_node(5);
        assert!(ids(&describe(cluster).observers).contains(&5));
        add(cluster, 5);
        let old = describe(cluster).leader.0.min(4);
        remove(cluster, old);
        voters.retain(|id| *id != old);
        await_voters(cluster, &voters);
        cluster.kill(old);
        progress();

        wipe_and_refill(cluster, voters[0]);
        // Only with the new voter is there a majority now.
        cluster.kill(voters[1]);
    });

    [1, voters[0], 5].into_iter().for_each(|id| cluster.kill(id));
    start(&mut cluster, &[1, voters[1], 5]);
    assert_eq!(ids(&describe(&cluster).voters), voters);
}

#[test]
fn a_dead_voter_is_replaced_and_learns_so_when_it_returns() {
    let mut cluster = with_a_spare();
    cluster.kill(4);
    cluster.start_node(5);
    add(&cluster, 5);
    remove(&cluster, 4);
    await_voters(&cluster, &[2, 3, 5]);

    cluster.start_node(4);
    add(&cluster, 4);
    await_voters(&cluster, &[2, 3, 4, 5]);
}

#[test]
fn a_voter_that_slept_through_a_change_follows_a_leader_that_it_never_knew() {
    let mut cluster = with_a_spare();
    await_voters(&cluster, &[2, 3, 4]);
    cluster.kill(4);
    cluster.start_node(5);
    add(&cluster, 5);
    remove(&cluster, 3);
    cluster.kill(3);
    cluster.client().create_topic("before", &[&[1]], &[]);

    // Of the voters 2, 4 and 5, only the newcomer has the log, and it needs the sleeper's vote.
    cluster.kill(2);
    cluster.start_node(4);
    cluster.client().create_topic("after", &[&[1]], &[]);
    assert_eq!(ids(&describe(&cluster).voters), [2, 4, 5]);
}

#[test]
fn a_broker_follows_when_its_only_voter_is_replaced() {
    let mut cluster = Cluster::new(&[Broker, Controller, Controller], &[]);
    [1, 2].into_iter().for_each(|id| list_voters(&cluster, id, &[2]));
    bootstrap_from(&cluster, 3, &[2]);
    cluster.start_all();
    let partition = cluster.client().create_topic("events", &[&[1]], &[]).remove(0);
    under_load(&mut cluster, &partition, |cluster, _| {
        add(cluster, 3);
        remove(cluster, 2);
        await_voters(cluster, &[3]);
        assert!(cluster.process(3).has_said("leader 2 handed over"));
        cluster.kill(2);
    });
    cluster.stop(3);
    cluster.start_node(3);
    await_voters(&cluster, &[3]);
}
