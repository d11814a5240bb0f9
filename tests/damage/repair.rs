//! Replicas that find damage give up their seats, and are repaired from the others.

use protocol::ErrorCode;

use crate::scene::*;
use crate::support::SEPARATE;

const RESIGNED: &str = "has given up its seat";

#[test]
fn the_scrub_finds_damage_on_a_follower_and_on_the_leader() {
    let scene = Scene::new(SEPARATE, &[1, 2, 3], EAGER_SCRUB);
    for (id, offset) in [(3, 39), (1, 14)] {
        scene.cluster.client().await_isr(&scene.partition, &[1, 2, 3]);
        let damaged = scene.flip(id, offset, IN_VALUE);
        scene.await_line(id, &format!("repaired offsets {offset} to {offset} from broker"));
        scene.assert_kept_aside(id, offset, &damaged);
        assert!(scene.has_said(id, RESIGNED));
    }
    scene.assert_healed();
    assert_ne!(scene.cluster.client().await_isr(&scene.partition, &[1, 2, 3]), 1);
}

#[test]
fn recovery_finds_damage_on_a_follower_and_on_the_leader() {
    let mut scene = Scene::new(SEPARATE, &[1, 2, 3], NO_SCRUB);
    for (id, offset) in [(3, 8), (1, 23)] {
        scene.cluster.client().await_isr(&scene.partition, &[1, 2, 3]);
        scene.cluster.kill(id);
        let damaged = scene.flip(id, offset, IN_VALUE);
        scene.cluster.start_node(id);
        scene.await_line(id, &format!("repaired offsets {offset} to {offset} from broker"));
        scene.assert_kept_aside(id, offset, &damaged);
    }
    scene.assert_healed();
}

#[test]
fn a_read_that_meets_damage_has_it_repaired() {
    let scene = Scene::new(SEPARATE, &[1, 2, 3], NO_SCRUB);
    scene.flip(1, 14, IN_MAGIC);
    let refused = scene.cluster.connect(1).fetch(&scene.partition, 14, 0).unwrap();
    assert_eq!(refused.unwrap_err(), ErrorCode::KAFKA_STORAGE_ERROR);
    scene.assert_healed();
}

#[test]
fn a_follower_that_is_sent_damage_has_its_leader_repaired() {
    // The last batch of a segment is the last of a reply, so nothing after it shows its offset wrong.
    for (offset, at) in [(14, IN_VALUE), (11, IN_OFFSET)] {
        let mut scene = Scene::new(SEPARATE, &[1, 2, 3], NO_SCRUB);
        scene.cluster.kill(3);
        std::fs::remove_dir_all(scene.cluster.data_dir(3)).unwrap();
        scene.flip(1, offset, at);
        scene.cluster.start_node(3);
        scene.assert_healed();
        assert!(scene.has_said(1, RESIGNED) && !scene.has_said(3, "are damaged"));
    }
}

#[test]
fn three_replicas_damaged_in_different_places_heal_each_other() {
    let scene = Scene::new(SEPARATE, &[1, 2, 3], EAGER_SCRUB);
    // Each also shares a damaged batch with one other.
    for (id, offsets) in [(1, [3, 20, 21]), (2, [4, 21, 33]), (3, [5, 33, 20])] {
        offsets.into_iter().for_each(|offset| drop(scene.flip(id, offset, IN_VALUE)));
    }
    scene.assert_healed();
}

#[test]
fn all_replicas_recover_with_damage_and_lose_nothing() {
    let mut scene = Scene::new(SEPARATE, &[1, 2, 3], NO_SCRUB);
    (1..=3).for_each(|id| scene.cluster.kill(id));
    (1..=3).for_each(|id| drop(scene.flip(id, 7 * i64::from(id), IN_VALUE)));
    scene.cluster.start_all();
    scene.assert_healed();
}

#[test]
fn two_replicas_heal_each_other_while_the_third_is_down() {
    let mut scene = Scene::new(SEPARATE, &[1, 2, 3], EAGER_SCRUB);
    scene.cluster.kill(3);
    scene.flip(1, 9, IN_VALUE);
    scene.flip(2, 30, IN_VALUE);
    scene.await_line(1, "repaired offsets 9 to 9 from broker 2");
    scene.await_line(2, "repaired offsets 30 to 30 from broker 1");
    scene.cluster.client().await_isr(&scene.partition, &[1, 2]);
    scene.cluster.start_node(3);
    scene.assert_healed();
}

#[test]
fn a_damaged_replica_serves_on_while_no_controller_answers() {
    let mut scene = Scene::new(SEPARATE, &[1, 2, 3], EAGER_SCRUB);
    scene.cluster.kill(4);
    for (id, offset) in [(1, 14), (3, 20)] {
        scene.flip(id, offset, IN_VALUE);
        scene.await_line(id, &format!("offsets {offset} to {offset} are damaged"));
    }
    scene.cluster.client().write(&scene.partition, &[value(RECORDS)]);

    scene.cluster.start_node(4);
    for (id, offset) in [(1, 14), (3, 20)] {
        scene.await_line(id, &format!("repaired offsets {offset} to {offset} from broker"));
    }
    let client = scene.cluster.client();
    client.await_isr(&scene.partition, &[1, 2, 3]);
    assert_eq!(client.read(&scene.partition), Vec::from_iter((0..=RECORDS).map(value)));
}
