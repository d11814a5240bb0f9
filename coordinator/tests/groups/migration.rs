//! Moving a group between the protocols.

use protocol::ErrorCode;
use protocol::embedded::Assignment;
use protocol::messages::{LEAVING_EPOCH, MemberShare};

use crate::members::{Classic, Consumer, classic_group, consumer_group, embed};
use crate::world::{OK, World};

fn settle(world: &mut World, old: &mut [&mut Classic], new: &mut [&mut Consumer]) -> Vec<usize> {
    for _ in 0..20 {
        old.iter_mut().for_each(|member| member.act(world));
        new.iter_mut().for_each(|member| member.act(world));
    }
    old.iter().map(|it| it.owned.len()).chain(new.iter().map(|it| it.owned.len())).collect()
}

#[test]
fn a_live_group_moves_over_member_by_member_and_back() {
    let world = &mut World::new("");
    let [mut a, b] = classic_group(world, [Classic::default(), Classic::default()]);
    assert_eq!(world.commit(a.committer(), "t", 0, 5), OK);

    let (mut new, first_id) = (Consumer::new("new"), a.id.clone());
    new.heartbeat(world);
    assert_eq!((new.owned.len(), &*world.state()), (0, "consumer Reconciling"));
    assert_eq!(world.commit(a.committer(), "t", 0, 6), OK, "its generation is its epoch");
    assert_eq!(b.leave(world), OK);
    assert_eq!(settle(world, &mut [&mut a], &mut [&mut new]), [2, 2]);
    assert_eq!(world.state(), "consumer Stable");

    new.send(world, LEAVING_EPOCH);
    assert_eq!(world.state(), "classic PreparingRebalance");
    // Or the partitions of the member that left would stay with nobody.
    world.fail_over();
    assert_eq!(a.heartbeat(world), ErrorCode::REBALANCE_IN_PROGRESS);
    assert_eq!(settle(world, &mut [&mut a], &mut []), [4]);
    assert_eq!((a.id, world.offsets(), world.live_keys()), (first_id, vec!["t-0@6".to_owned()], 2));
}

#[test]
fn a_partition_that_a_cooperative_member_is_giving_up_is_not_handed_on() {
    let world = &mut World::new("");
    let [mut a] = classic_group(world, [Classic::default()]);
    let mut b = Classic::default();
    b.join(world);
    a.join(world);
    a.sync(world);
    assert_eq!((a.owned.len(), a.assigned.len()), (4, 2));
    let mut new = Consumer::new("new");
    new.heartbeat(world);
    assert_eq!(new.owned.len(), 0);
    assert_eq!(settle(world, &mut [&mut a, &mut b], &mut [&mut new]).iter().sum::<usize>(), 4);
}

#[test]
fn a_static_member_upgrades_unnoticed_and_can_go_back() {
    let world = &mut World::new("");
    let [a, mut b] = classic_group(world, ["a", "b"].map(Classic::with_instance));
    let mut upgraded = Consumer::with_instance("new", "a");
    upgraded.heartbeat(world);
    assert_eq!((&upgraded.owned, b.heartbeat(world)), (&a.owned, OK));

    assert_eq!(world.rebalances(), [""; 0]);

    let mut back = Classic::with_instance("a");
    assert_eq!(settle(world, &mut [&mut back, &mut b], &mut []), [2, 2]);
    assert_eq!(world.state(), "classic Stable");
}

#[test]
fn a_full_group_upgrades_only_for_a_joiner_that_takes_a_static_members_place() {
    let world = &mut World::new("group.consumer.max.size=2");
    let [a, b] = classic_group(world, [Classic::with_instance("a"), Classic::default()]);
    let written = world.log.len();
    for mut joiner in [Consumer::new("new"), Consumer::with_instance("new", "c")] {
        assert_eq!(joiner.heartbeat(world).error, ErrorCode::GROUP_MAX_SIZE_REACHED);
        assert_eq!((b.heartbeat(world), &*world.state()), (OK, "classic Stable"));
    }
    assert_eq!(world.log.len(), written);
    let mut upgraded = Consumer::with_instance("new", "a");
    assert_eq!((upgraded.heartbeat(world).error, &upgraded.owned), (OK, &a.owned));
}

#[test]
fn an_empty_group_takes_either_protocol_whatever_the_policy() {
    let world = &mut World::new("group.consumer.migration.policy=disabled");
    let [old] = classic_group(world, [Classic::default()]);
    assert_eq!(Consumer::new("a").heartbeat(world).error, ErrorCode::GROUP_ID_NOT_FOUND);
    old.leave(world);
    let [new] = consumer_group(world, [Consumer::new("a")]);
    assert_eq!(Classic::default().join(world), Some(ErrorCode::INCONSISTENT_GROUP_PROTOCOL));
    new.send(world, LEAVING_EPOCH);
    classic_group(world, [Classic::default()]);
    assert_eq!(world.live_keys(), 1);
}

#[test]
fn a_group_whose_assignments_cannot_be_carried_over_stays_classic() {
    let with_data = embed(&Assignment { topics: Vec::new(), user_data: Some("own".into()) });
    for (assignment, why) in [(with_data, "data of its own"), ("noise".into(), "malformed")] {
        let (world, mut a) = (&mut World::new(""), Classic::default());
        a.join(world);
        let ticket = world.ticket();
        let request = protocol::messages::SyncGroupRequest {
            group_id: crate::world::GROUP.into(),
            generation: a.generation,
            member_id: a.id.clone(),
            assignments: vec![MemberShare { member_id: a.id.clone(), assignment }],
            ..Default::default()
        };
        world.step(|groups, step| groups.sync(&request, ticket, step));
        assert!(Consumer::new("new").heartbeat(world).error_message.unwrap().contains(why));
        assert_eq!((a.heartbeat(world), &*world.state()), (OK, "classic Stable"));
    }
}

#[test]
fn a_removed_classic_member_that_rejoins_cannot_commit_what_it_has_lost() {
    let world = &mut World::new("");
    let [mut old] = classic_group(world, [Classic::default()]);
    let mut new = Consumer::new("new");
    new.heartbeat(world);
    world.pass(crate::members::SESSION_MS);
    new.heartbeat(world);
    assert_eq!((old.join(world), old.owned.len(), new.owned.len()), (Some(OK), 4, 4));
    assert_eq!(world.commit(old.committer(), "t", 0, 1), ErrorCode::ILLEGAL_GENERATION);
}

#[test]
fn a_rebalance_that_an_upgrade_cuts_short_is_finished() {
    let world = &mut World::new("");
    let [_, b] = classic_group(world, ["a", "b"].map(Classic::with_instance));
    b.leave(world);
    let mut upgraded = Consumer::with_instance("new", "a");
    assert_eq!(settle(world, &mut [], &mut [&mut upgraded]), [4]);
}
