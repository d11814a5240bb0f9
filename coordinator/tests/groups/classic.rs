//! The classic protocol.

use protocol::ErrorCode;
use protocol::messages::{GroupProtocol, MemberShare};

use crate::members::{Classic, REBALANCE_MS, SESSION_MS, classic_group};
use crate::world::{GROUP, OK, OUTSIDER, World};

const REBALANCING: ErrorCode = ErrorCode::REBALANCE_IN_PROGRESS;
const UNKNOWN: ErrorCode = ErrorCode::UNKNOWN_MEMBER_ID;

#[test]
fn a_newcomer_makes_all_rejoin_and_only_the_new_generation_commits() {
    let world = &mut World::new("");
    let [mut a] = classic_group(world, [Classic::default()]);
    let (old, mut b) = (a.clone(), Classic::default());

    assert_eq!(b.join(world), None, "it waits for the other");
    assert_eq!(
        world.rebalances(),
        [format!("group g: rebalancing after generation 1: member {} joins", b.id)]
    );
    assert_eq!(a.heartbeat(world), REBALANCING);
    assert_eq!(world.commit(a.committer(), "t", 0, 5), OK, "it may save its place first");
    assert_eq!((a.join(world), b.poll(world)), (Some(OK), Some(OK)));
    assert_eq!(world.commit(a.committer(), "t", 0, 6), REBALANCING);
    assert_eq!(b.sync(world), None, "it waits for the leader");
    assert_eq!((a.sync(world), b.poll(world)), (Some(OK), Some(OK)));

    assert_eq!(world.commit(old.committer(), "t", 0, 7), ErrorCode::ILLEGAL_GENERATION);
    assert_eq!(world.commit(OUTSIDER, "t", 0, 8), UNKNOWN);
    assert_eq!(world.offsets(), ["t-0@5"]);
    assert_eq!(world.rebalances(), [""; 0]);
}

#[test]
fn the_first_member_waits_for_as_long_as_others_keep_coming() {
    let world = &mut World::new("group.initial.rebalance.delay.ms=3000");
    let [mut a, mut b] = [Classic::default(), Classic::default()];
    a.join(world);
    world.pass(2000);
    b.join(world);
    world.pass(3999);
    assert_eq!(a.poll(world), None);
    world.pass(1);
    assert_eq!((a.poll(world), b.poll(world), a.generation), (Some(OK), Some(OK), 1));
}

#[test]
fn a_silent_member_is_removed_and_one_that_waits_is_not() {
    let world = &mut World::new("");
    let [mut a, b] = classic_group(world, [Classic::default(), Classic::default()]);
    world.pass(SESSION_MS - 1);
    assert_eq!(b.heartbeat(world), OK);
    assert_eq!(a.join(world), None);
    world.pass(SESSION_MS - 1);
    assert_eq!(a.poll(world), None);
    world.pass(1);
    assert_eq!((a.poll(world), b.heartbeat(world)), (Some(OK), UNKNOWN));

    assert_eq!(a.sync(world), Some(OK));
    world.notes.clear();
    world.pass(SESSION_MS);
    assert!(world.rebalances()[0].ends_with(&format!("member {} was silent for 10000 ms", a.id)));
    assert_eq!(world.state(), "classic Empty");
}

#[test]
fn heartbeats_do_not_save_a_member_that_never_rejoins_or_never_syncs() {
    let world = &mut World::new("");
    let [a] = classic_group(world, [Classic::default()]);
    let mut b = Classic::default();
    b.join(world);
    for _ in 0..REBALANCE_MS / 5000 {
        assert_eq!(a.heartbeat(world), REBALANCING);
        world.pass(5000);
    }
    assert_eq!((a.heartbeat(world), b.poll(world)), (UNKNOWN, Some(OK)));
    for _ in 0..REBALANCE_MS / 5000 {
        assert_eq!(b.heartbeat(world), OK);
        world.pass(5000);
    }
    assert_eq!(b.heartbeat(world), UNKNOWN);
}

#[test]
fn an_id_that_is_never_used_holds_a_rebalance_up_for_one_session() {
    let world = &mut World::new("");
    let [mut a, mut ghost] = [Classic::default(), Classic::default()];
    ghost.send_join(world, &ghost.join_request(), 9);
    assert_eq!(a.join(world), None);
    world.pass(SESSION_MS);
    assert_eq!(a.poll(world), Some(OK));
}

#[test]
fn a_static_member_restarts_without_a_rebalance_and_its_old_process_is_fenced() {
    let world = &mut World::new("");
    let [leader, other] = classic_group(world, ["a", "b"].map(Classic::with_instance));
    let mut heir = Classic::with_instance("a");
    assert_eq!(heir.join(world), Some(OK));
    let joined = heir.joined.clone().unwrap();
    assert_eq!((joined.skip_assignment, joined.leader == heir.id), (true, true));
    assert_eq!((heir.sync(world), &heir.assigned), (Some(OK), &leader.assigned));

    world.fail_over();
    assert_eq!([&heir, &other].map(|member| member.heartbeat(world)), [OK; 2]);
    assert_eq!(leader.heartbeat(world), ErrorCode::FENCED_INSTANCE_ID);

    let mut old_client = Classic::with_instance("a");
    old_client.send_join(world, &old_client.join_request(), 5);
    old_client.poll(world);
    assert_ne!(old_client.joined.unwrap().leader, old_client.id, "so it does not assign");
    assert_eq!(world.rebalances(), [""; 0]);

    assert_eq!(Classic::with_instance("a").leave(world), OK, "an operator names only the instance");
    assert_eq!(other.heartbeat(world), REBALANCING);
}

#[test]
fn the_protocol_is_the_favourite_of_most_among_those_that_all_have() {
    let world = &mut World::new("group.initial.rebalance.delay.ms=1");
    let mut members =
        [["x", "y", "z"], ["w", "z", "y"], ["z", "y", "x"], ["x", "w", "v"]].map(|names| {
            let (mut member, metadata) = (Classic::default(), bytes::Bytes::new());
            let mut request = member.join_request();
            request.protocols = names
                .map(|name| GroupProtocol { name: name.into(), metadata: metadata.clone() })
                .into();
            member.send_join(world, &request, 0);
            member
        });
    world.pass(2);
    assert_eq!(members[3].poll(world), Some(ErrorCode::INCONSISTENT_GROUP_PROTOCOL));
    members[0].poll(world);
    assert_eq!(members[0].joined.take().unwrap().protocol_name.unwrap(), "z");
}

#[test]
fn a_full_group_turns_joiners_away_and_shrinks_to_a_lower_limit() {
    let world = &mut World::new("group.max.size=2");
    let [mut a, mut b] = classic_group(world, [Classic::default(), Classic::default()]);
    assert_eq!(Classic::default().join(world), Some(ErrorCode::GROUP_MAX_SIZE_REACHED));
    assert_eq!(a.heartbeat(world), OK);

    world.config.max_classic_size = 1;
    world.fail_over();
    assert_eq!((a.heartbeat(world), b.join(world)), (REBALANCING, None));
    assert_eq!((a.join(world), b.poll(world)), (Some(ErrorCode::GROUP_MAX_SIZE_REACHED), Some(OK)));
}

#[test]
fn an_assignment_too_large_to_store_is_refused_and_the_log_says_why() {
    let world = &mut World::new("");
    let mut a = Classic::default();
    a.join(world);
    let share = MemberShare { member_id: a.id.clone(), assignment: vec![0; 1 << 20].into() };
    assert_eq!(a.send_sync(world, vec![share]), Some(ErrorCode::UNKNOWN_SERVER_ERROR));
    assert!(world.rebalances()[1].contains("raise max.message.bytes"));
    assert_eq!(world.live_keys(), 0);
}

#[test]
fn members_carry_on_under_a_new_coordinator_with_fresh_sessions() {
    let world = &mut World::new("");
    let members = classic_group(world, [Classic::default(), Classic::default()]);
    let before = world.step(|groups, _| groups.describe_classic(GROUP, 6));
    world.pass(SESSION_MS - 1);
    world.fail_over();
    world.pass(SESSION_MS - 1);
    assert_eq!(members.each_ref().map(|member| member.heartbeat(world)), [OK; 2]);
    assert_eq!(world.step(|groups, _| groups.describe_classic(GROUP, 6)), before);
}

#[test]
fn while_nothing_can_be_written_members_stay_and_changes_wait() {
    let world = &mut World::new("");
    let [a, b] = classic_group(world, [Classic::default(), Classic::default()]);
    let unavailable = ErrorCode::COORDINATOR_NOT_AVAILABLE;
    world.can_write = false;
    world.pass(SESSION_MS * 2);
    assert_eq!(a.heartbeat(world), OK);
    assert_eq!([a.leave(world), world.commit(a.committer(), "t", 0, 1)], [unavailable; 2]);
    assert_eq!(Classic::default().join(world), Some(unavailable));
    world.can_write = true;
    world.pass(0);
    assert_eq!((a.heartbeat(world), b.heartbeat(world)), (REBALANCING, UNKNOWN));
}

#[test]
fn static_members_cannot_grow_the_record_past_its_limit_by_restarting() {
    let world = &mut World::new("");
    classic_group(world, ["a", "b"].map(Classic::with_instance));
    let outcomes = ["a", "b"].map(Classic::with_instance).map(|mut heir| {
        let mut request = heir.join_request();
        request.protocols[0].metadata = vec![0; 600_000].into();
        heir.send_join(world, &request, 9);
        heir.poll(world)
    });
    assert_eq!((outcomes, &*world.state()), ([Some(OK), None], "classic PreparingRebalance"));
    assert!(world.log.iter().all(|batch| batch.header.size <= world.max_batch_bytes));
}
