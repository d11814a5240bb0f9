//! What happens to a consumer group while its assignor runs.

use protocol::messages::{AWAY_EPOCH, LEAVING_EPOCH};

use crate::members::{Consumer, consumer_group};
use crate::world::{GROUP, OK, World};

/// Each member as `id:number of partitions`, and by how many epochs the target is behind.
fn targets(world: &mut World) -> (String, i32) {
    let group = world.step(|groups, step| groups.describe_consumer(GROUP, step)).unwrap();
    let each = group.members.iter().map(|member| {
        let count: usize = member.target.topics.iter().map(|it| it.partitions.len()).sum();
        format!("{}:{count}", member.member_id)
    });
    (Vec::from_iter(each).join(" "), group.epoch - group.assignment_epoch)
}

/// `a` owns all, and the assignor runs for `b`, which has just joined.
fn assigning(world: &mut World, a: Consumer) -> [Consumer; 2] {
    world.assigns_slowly = true;
    let ([a], mut b) = (consumer_group(world, [a]), Consumer::new("b"));
    b.heartbeat(world);
    assert_eq!((targets(world), world.assignments.len()), (("a:4 b:0".into(), 1), 1));
    [a, b]
}

#[test]
fn members_carry_on_and_those_that_come_meanwhile_share_the_next_run() {
    let world = &mut World::new("");
    let [mut a, _] = assigning(world, Consumer::new("a"));
    assert_eq!((a.heartbeat(world).error, world.commit(a.committer(), "t", 0, 1)), (OK, OK));
    for id in ["0", "c"] {
        Consumer::new(id).heartbeat(world);
    }
    assert_eq!(world.assignments.len(), 1);
    world.finish_assignments();
    assert_eq!(targets(world), ("0:0 a:2 b:2 c:0".into(), 2));
    world.finish_assignments();
    assert_eq!(targets(world), ("0:1 a:1 b:1 c:1".into(), 0));
}

#[test]
fn a_static_member_that_restarts_meanwhile_gets_the_share_of_its_old_process() {
    let world = &mut World::new("");
    let [a, _] = assigning(world, Consumer::with_instance("a", "i"));
    a.send(world, AWAY_EPOCH);
    Consumer::with_instance("heir", "i").heartbeat(world);
    world.finish_assignments();
    assert_eq!(targets(world), ("b:2 heir:2".into(), 0));
}

#[test]
fn a_result_that_nobody_waits_for_is_dropped() {
    let world = &mut World::new("");
    let [_, b] = assigning(world, Consumer::new("a"));
    b.send(world, LEAVING_EPOCH);
    assert_eq!(targets(world), ("a:4".into(), 0));
    Consumer::new("c").heartbeat(world);
    world.fail_over();
    let current = world.assignments.pop().unwrap();
    assert_eq!(world.assignments.len(), 2);
    world.finish_assignments();
    assert_eq!(targets(world), ("a:4 c:0".into(), 1));
    world.assignments.push(current);
    world.finish_assignments();
    assert_eq!(targets(world), ("a:2 c:2".into(), 0));
}

#[test]
fn a_result_waits_until_it_can_be_written() {
    let world = &mut World::new("");
    assigning(world, Consumer::new("a"));
    world.can_write = false;
    world.finish_assignments();
    assert_eq!(targets(world), ("a:4 b:0".into(), 1));
    world.can_write = true;
    world.pass(0);
    assert_eq!(targets(world), ("a:2 b:2".into(), 0));
}

#[test]
fn a_run_is_awaited_until_its_group_lets_go_of_it() {
    let world = &mut World::new("");
    world.assigns_slowly = true;
    for id in ["a", "b"] {
        Consumer::new(id).heartbeat(world);
    }
    assert!(world.assignments[0].is_awaited());
    world.fail_over();
    assert_eq!(Vec::from_iter(world.assignments.iter().map(|it| it.is_awaited())), [false, true]);
}
