//! A topic is made exactly once, and one that is made again under an old name has nothing of the old.

use crate::checks::{MIN_ISR_2, assert_all_hold, new_partition, numbered};
use crate::support::{Cluster, Role, SEPARATE, wait_until};

#[test]
fn a_topic_made_again_starts_empty() {
    let mut cluster = Cluster::start(SEPARATE, &[]);
    let client = cluster.client();
    // Each is shorter than the one before, so that a leftover would show at its end.
    for values in [numbered(0..9), numbered(10..16), numbered(20..23)] {
        let partition = new_partition(&cluster, &[1, 2, 3], &[MIN_ISR_2]);
        client.write(&partition, &values);
        assert_all_hold(&cluster, &partition, 0, &values);
        client.delete_topic(&partition.topic);
    }
    let is_stored = |&id: &i32| cluster.data_dir(id).join("events-0").exists();
    wait_until("the files to go", || !cluster.ids.iter().any(is_stored));

    let partition = new_partition(&cluster, &[1, 2, 3], &[MIN_ISR_2]);
    client.write(&partition, &numbered(30..32));
    (1..=3).for_each(|id| cluster.kill(id));
    cluster.start_all();
    assert_all_hold(&cluster, &partition, 0, &numbered(30..32));
}

#[test]
fn a_broker_that_was_down_meanwhile_drops_the_old_topic() {
    let mut cluster = Cluster::start(SEPARATE, &[]);
    let partition = new_partition(&cluster, &[1, 2, 3], &[MIN_ISR_2]);
    let gone = cluster.client().create_topic("gone", &[&[3]], &[]).remove(0);
    cluster.client().write(&gone, &numbered(0..3));
    cluster.client().write(&partition, &numbered(0..3));
    cluster.stop(3);
    assert!(cluster.data_dir(3).join("gone-0").exists());

    cluster.client().delete_topic("gone");
    cluster.client().delete_topic(&partition.topic);
    let partition = new_partition(&cluster, &[1, 2, 3], &[MIN_ISR_2]);
    // The same offsets in the same leader epoch: only the topic's id tells the two logs apart.
    cluster.client().write(&partition, &numbered(10..15));

    cluster.start_node(3);
    cluster.client().await_isr(&partition, &[1, 2, 3]);
    assert_all_hold(&cluster, &partition, 0, &numbered(10..15));
    wait_until("the files to go", || !cluster.data_dir(3).join("gone-0").exists());
}

/// The broker may send the request before it hears of the new term, and hear of it before the reply.
#[test]
fn a_request_to_a_controller_that_has_just_restarted_does_not_meet_its_own_effect() {
    let mut cluster = Cluster::start(&[Role::Broker, Role::Controller], &[]);
    for round in 0..40 {
        cluster.kill(2);
        let client = cluster.client();
        let creation =
            std::thread::spawn(move || client.create_topic(&format!("t{round}"), &[], &[]));
        cluster.start_node(2);
        creation.join().unwrap();
    }
}
