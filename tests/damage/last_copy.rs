//! Damage that the running replicas cannot repair.

use protocol::ErrorCode;

use crate::scene::*;
use crate::support::{Cluster, Role, SEPARATE, wait_for};

/// The offsets that a consumer gets from `from` on, in one fetch.
fn fetch(scene: &Scene, id: i32, from: i64) -> Result<Vec<i64>, ErrorCode> {
    let fetched = scene.cluster.connect(id).fetch(&scene.partition, from, 0).unwrap()?;
    Ok(fetched.records.iter().map(|record| record.offset).collect())
}

fn all_but(lost: usize, end: usize) -> Vec<String> {
    (0..end).filter(|&offset| offset != lost).map(value).collect()
}

#[test]
fn a_single_replica_loses_only_the_damaged_batch_and_says_so() {
    for scrub in [EAGER_SCRUB, NO_SCRUB] {
        let mut scene = Scene::new(&[Role::Combined], &[1], scrub);
        if scrub == NO_SCRUB {
            scene.cluster.kill(1);
        }
        let damaged = scene.flip(1, 14, IN_VALUE);
        scene.cluster.start_all();
        scene.await_line(1, "events-0: offsets 14 to 14 are lost");
        scene.assert_kept_aside(1, 14, &damaged);
        assert_eq!(scene.cluster.client().read(&scene.partition), all_but(14, RECORDS));

        scene.cluster.kill(1);
        scene.cluster.start_all();
        scene.cluster.client().write(&scene.partition, &[value(RECORDS)]);
        assert_eq!(scene.cluster.client().read(&scene.partition), all_but(14, RECORDS + 1));
    }
}

#[test]
fn a_hole_waits_for_the_replica_that_may_have_the_last_copy() {
    let mut scene = Scene::new(SEPARATE, &[1, 2, 3], EAGER_SCRUB);
    scene.cluster.stop(3);
    // Broker 2 must not be repaired from broker 1 before that is damaged too.
    scene.cluster.stop(2);
    scene.flip(2, 14, IN_VALUE);
    let damaged = scene.flip(1, 14, IN_VALUE);
    scene.assert_kept_aside(1, 14, &damaged);
    scene.cluster.stop(1);
    scene.cluster.start_node(1);
    scene.cluster.start_node(2);
    scene.await_line(2, "the repair waits for broker(s) 3,");

    // The follower is no worse than its leader, so it joins the ISR and writes can go on.
    let leader = scene.cluster.client().await_isr(&scene.partition, &[1, 2]);
    assert_eq!(fetch(&scene, leader, 12), Ok(vec![12, 13]));
    assert_eq!(fetch(&scene, leader, 14), Err(ErrorCode::KAFKA_STORAGE_ERROR));
    assert_eq!(fetch(&scene, leader, 15), Ok(vec![15, 16, 17]));

    scene.cluster.start_node(3);
    scene.assert_healed();
}

#[test]
fn a_batch_that_every_replica_has_lost_becomes_a_gap_on_all() {
    let mut scene = Scene::new(SEPARATE, &[1, 2, 3], EAGER_SCRUB);
    (1..=3).for_each(|id| scene.cluster.stop(id));
    (1..=3).for_each(|id| drop(scene.flip(id, 14, IN_VALUE)));
    scene.cluster.start_all();
    (1..=3).for_each(|id| scene.await_line(id, "offsets 14 to 14 are lost"));
    scene.cluster.client().await_isr(&scene.partition, &[1, 2, 3]);
    for id in 1..=3 {
        assert_eq!(wait_for("a read", || fetch(&scene, id, 14).ok()), [15, 16, 17]);
        assert_eq!(scene.stored(id), scene.stored(1));
    }
    assert_eq!(scene.cluster.client().read(&scene.partition), all_but(14, RECORDS));
}

#[test]
fn a_leader_that_cannot_tell_its_epochs_makes_no_follower_cut_its_log() {
    let no_checkpoints = "replica.high.watermark.checkpoint.interval.ms=3600000";
    let cluster = Cluster::start(SEPARATE, &[NO_SCRUB, no_checkpoints]);
    let mut scene = Scene::on(cluster, &[1, 2, 3], "min.insync.replicas=1");
    let followers_bytes = scene.bytes.clone();
    // Broker 2 forgets its watermark, so nothing will prove its copy to be the right one.
    scene.cluster.kill(2);
    scene.cluster.client().write(&scene.partition, &[value(40)]);
    scene.cluster.client().write(&scene.partition, &[value(41)]);
    scene.cluster.stop(3);
    scene.cluster.kill(1);
    scene.cluster.start_node(1);
    scene.cluster.client().write(&scene.partition, &[value(42)]);
    scene.cluster.kill(1);

    // The hole holds broker 2's end, and a later epoch begins behind it.
    scene.bytes = scene.stored(1);
    (39..42).for_each(|offset| drop(scene.flip(1, offset, IN_VALUE)));
    scene.cluster.start_node(2);
    scene.cluster.start_node(1);
    scene.cluster.client().await_isr(&scene.partition, &[1]);
    scene.await_line(1, "the repair waits for broker(s) 3,");
    assert_eq!(scene.stored(2), followers_bytes);
}

#[test]
fn a_blind_hole_takes_what_is_left_in_a_log_that_has_lost_its_first_offset_too() {
    let no_checkpoints = "replica.high.watermark.checkpoint.interval.ms=3600000";
    let cluster = Cluster::start(SEPARATE, &[NO_SCRUB, no_checkpoints]);
    let mut scene = Scene::on(cluster, &[1, 2], "min.insync.replicas=1");
    // Broker 2 forgets its watermark, and never sees the epoch that follows the hole.
    scene.cluster.kill(2);
    scene.cluster.client().await_isr(&scene.partition, &[1]);
    scene.cluster.kill(1);
    scene.cluster.start_node(1);
    scene.cluster.client().write(&scene.partition, &[value(RECORDS)]);
    scene.cluster.kill(1);

    (38..40).for_each(|offset| drop(scene.flip(1, offset, IN_VALUE)));
    scene.flip(2, 38, IN_VALUE);
    scene.cluster.start_node(2);
    scene.cluster.start_node(1);
    scene.await_line(1, "repaired offsets 39 to 39 from broker 2");
    scene.await_line(1, "offsets 38 to 38 are lost");
    scene.cluster.client().await_isr(&scene.partition, &[1, 2]);
    assert_eq!(scene.cluster.client().read(&scene.partition), all_but(38, RECORDS + 1));
}
