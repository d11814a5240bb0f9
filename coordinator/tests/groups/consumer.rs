//! The consumer protocol.

use metadata::Record;
use protocol::ErrorCode;
use protocol::messages::{AWAY_EPOCH, ConsumerHeartbeatRequest, LEAVING_EPOCH};

use crate::members::{Consumer, REBALANCE_MS, consumer_group};
use crate::world::{GROUP, OK, World, caller};

const SESSION_MS: u64 = 45_000;

#[test]
fn a_partition_changes_hands_only_after_its_owner_has_let_go() {
    let world = &mut World::new("");
    let [mut a] = consumer_group(world, [Consumer::new("a")]);
    let (first_epoch, mut b) = (a.committer().1, Consumer::new("b"));

    assert_eq!((b.heartbeat(world).heartbeat_interval_ms, b.owned.len()), (100, 0));
    assert_eq!(world.rebalances(), ["group g: rebalancing for epoch 3: member b joins"]);
    assert_eq!((a.heartbeat(world).member_epoch, a.assigned.len()), (first_epoch, 2));
    a.heartbeat(world);
    b.heartbeat(world);
    assert_eq!((b.owned.len(), &*world.state()), (0, "consumer Reconciling"));

    a.act(world);
    assert_eq!(b.heartbeat(world).heartbeat_interval_ms, 1000);
    assert_eq!((a.owned.union(&b.owned).count(), &*world.state()), (4, "consumer Stable"));

    let (kept, lost) = (*a.owned.first().unwrap(), *b.owned.first().unwrap());
    assert_eq!(world.commit(("a", first_epoch), "t", kept, 1), OK, "it crossed a heartbeat");
    assert_eq!(world.commit(("a", first_epoch), "t", lost, 2), ErrorCode::STALE_MEMBER_EPOCH);
    assert_eq!(world.commit(("b", first_epoch), "t", lost, 3), ErrorCode::STALE_MEMBER_EPOCH);
}

#[test]
fn a_steady_heartbeat_writes_nothing_and_repeats_nothing() {
    let world = &mut World::new("");
    let [a] = consumer_group(world, [Consumer::new("a")]);
    let request = ConsumerHeartbeatRequest {
        group_id: GROUP.into(),
        member_id: "a".into(),
        member_epoch: a.committer().1,
        ..Default::default()
    };
    world.can_write = false;
    let reply = world.step(|groups, step| groups.consumer_heartbeat(&request, caller(1), step));
    assert_eq!((reply.error, reply.assignment), (OK, None));
    assert_eq!(Consumer::new("b").heartbeat(world).error, ErrorCode::COORDINATOR_NOT_AVAILABLE);
}

#[test]
fn a_lost_reply_is_forgiven_and_an_older_epoch_is_fenced() {
    let world = &mut World::new("");
    let [mut a, b] = consumer_group(world, ["a", "b"].map(Consumer::new));
    let epoch = a.committer().1;
    b.send(world, LEAVING_EPOCH);
    assert_eq!(a.send(world, epoch).member_epoch, epoch + 1);
    assert_eq!((a.heartbeat(world).error, a.owned.len()), (OK, 4));
    assert_eq!(a.send(world, epoch - 1).error, ErrorCode::FENCED_MEMBER_EPOCH);
    assert_eq!(a.send(world, epoch + 2).error, ErrorCode::FENCED_MEMBER_EPOCH);
    assert_eq!(b.send(world, epoch).error, ErrorCode::UNKNOWN_MEMBER_ID);
}

#[test]
fn a_member_that_will_not_let_go_is_removed_even_across_a_fail_over() {
    let world = &mut World::new("");
    let [mut a] = consumer_group(world, [Consumer::new("a")]);
    let mut b = Consumer::new("b");
    b.heartbeat(world);
    a.heartbeat(world);
    world.fail_over();
    world.pass(REBALANCE_MS - 1);
    assert_eq!((a.heartbeat(world).error, b.heartbeat(world).error), (OK, OK));
    world.pass(1);
    assert!(world.rebalances()[1].ends_with("member a did not give up its partitions in time"));
    b.heartbeat(world);
    assert_eq!((b.owned.len(), a.heartbeat(world).error), (4, ErrorCode::UNKNOWN_MEMBER_ID));
}

#[test]
fn changes_that_come_together_share_one_assignment() {
    let world = &mut World::new("group.consumer.assignment.interval.ms=1000");
    let [a] = consumer_group(world, [Consumer::new("a")]);
    let epochs = ["b", "c", "d"].map(|id| Consumer::new(id).heartbeat(world).member_epoch);
    assert_eq!((epochs, &*world.state()), ([a.committer().1; 3], "consumer Assigning"));
    world.pass(1000);
    let group = world.step(|groups, step| groups.describe_consumer(GROUP, step)).unwrap();
    assert_eq!(group.assignment_epoch, group.epoch);
    assert!(group.members.iter().all(|it| it.target.topics[0].partitions.len() == 1));
}

#[test]
fn a_static_member_finds_its_partitions_kept_for_one_session() {
    let world = &mut World::new("");
    let [a, mut b] = consumer_group(world, [Consumer::with_instance("a", "i"), Consumer::new("b")]);
    let mut heir = Consumer::with_instance("heir", "i");
    assert_eq!(heir.heartbeat(world).error, ErrorCode::UNRELEASED_INSTANCE_ID);
    assert_eq!(a.send(world, AWAY_EPOCH).member_epoch, AWAY_EPOCH);
    world.fail_over();
    heir.heartbeat(world);
    assert_eq!((&heir.owned, &*world.state()), (&a.owned, "consumer Stable"));
    assert_eq!(a.send(world, a.committer().1).error, ErrorCode::FENCED_INSTANCE_ID);
    assert_eq!(world.rebalances(), [""; 0]);

    heir.send(world, AWAY_EPOCH);
    world.pass(SESSION_MS - 1);
    b.heartbeat(world);
    world.pass(1);
    b.heartbeat(world);
    assert_eq!(b.owned.len(), 4);
}

#[test]
fn a_pattern_follows_topics_as_they_come_grow_and_go() {
    let world = &mut World::new("");
    let mut a = Consumer::new("a");
    (a.request.topic_names, a.request.topic_regex) = (None, Some("log-.*".into()));
    let mut sizes = |world: &mut World| {
        a.act(world);
        let topics = a.heartbeat(world).assignment.unwrap().topics;
        topics.iter().map(|topic| topic.partitions.len()).collect::<Vec<_>>()
    };
    world.grow_topic("log-a", 1);
    assert_eq!(sizes(world), [1]);
    world.grow_topic("log-b", 2);
    world.grow_topic("old-log-c", 5);
    assert_eq!(sizes(world), [1, 2]);
    world.grow_topic("log-a", 3);
    world.delete_topic("log-b");
    assert_eq!(sizes(world), [3]);

    // The news goes with the coordinator that could not act on it.
    world.can_write = false;
    world.grow_topic("log-d", 6);
    world.can_write = true;
    world.fail_over();
    assert_eq!(sizes(world), [3, 6]);
    world.notes.clear();
    world.fail_over();
    assert_eq!(world.rebalances(), [""; 0]);
}

#[test]
fn the_assignor_is_the_one_that_most_members_ask_for() {
    let world = &mut World::new("");
    let mut members = ["a", "b"].map(Consumer::new);
    members[1].request.assignor = Some("range".into());
    let members = consumer_group(world, members);
    assert_eq!(members.map(|it| Vec::from_iter(it.owned)), [[0, 1], [2, 3]]);
    let group = world.step(|groups, step| groups.describe_consumer(GROUP, step)).unwrap();
    assert_eq!(group.assignor, "range");
}

#[test]
fn a_groups_own_settings_come_before_the_brokers() {
    let world = &mut World::new("");
    for (key, value) in [("heartbeat.interval", "7000"), ("session.timeout", "50000")] {
        let (key, value) = (format!("consumer.{key}.ms"), Some(value.into()));
        world.image.apply(Record::GroupSetting { group: GROUP.into(), key, value }).unwrap();
    }
    assert_eq!(Consumer::new("a").heartbeat(world).heartbeat_interval_ms, 7000);
    world.pass(49_999);
    assert_eq!(world.state(), "consumer Stable");
    world.pass(1);
    assert_eq!(world.state(), "consumer Empty");
}

#[test]
fn a_refused_joiner_leaves_no_trace() {
    type Edit = fn(&mut ConsumerHeartbeatRequest);
    let cases: [(Edit, ErrorCode); 7] = [
        (|it| it.member_id.clear(), ErrorCode::INVALID_REQUEST),
        (|it| it.member_id = "m".repeat(40_000), ErrorCode::INVALID_REQUEST),
        (|it| it.topic_names = None, ErrorCode::INVALID_REQUEST),
        (|it| it.rebalance_timeout_ms = -1, ErrorCode::INVALID_REQUEST),
        (
            |it| it.topic_names = Some((0..2000).map(|n| format!("{n:999}")).collect()),
            ErrorCode::INVALID_REQUEST,
        ),
        (|it| it.assignor = Some("other".into()), ErrorCode::UNSUPPORTED_ASSIGNOR),
        (|it| it.topic_regex = Some("(".into()), ErrorCode::INVALID_REGULAR_EXPRESSION),
    ];
    let world = &mut World::new("group.consumer.max.size=1");
    for (edit, expected) in cases {
        let mut member = Consumer::new("a");
        edit(&mut member.request);
        assert_eq!((member.heartbeat(world).error, world.log.len()), (expected, 0));
    }
    consumer_group(world, [Consumer::new("a")]);
    assert_eq!(Consumer::new("b").heartbeat(world).error, ErrorCode::GROUP_MAX_SIZE_REACHED);
    let classic_only = &mut World::new("group.coordinator.rebalance.protocols=classic");
    assert_eq!(Consumer::new("a").heartbeat(classic_only).error, ErrorCode::UNSUPPORTED_VERSION);
}

#[test]
fn five_hundred_members_settle_in_three_rounds_of_heartbeats() {
    let world = &mut World::new("group.consumer.assignment.interval.ms=1000");
    world.grow_topic("t", 5000);
    let mut members: Vec<_> = (0..500).map(|n| Consumer::new(&format!("member-{n}"))).collect();
    members.iter_mut().for_each(|member| member.act(world));
    world.pass(1000);
    for _ in 0..3 {
        members.iter_mut().rev().for_each(|member| member.act(world));
    }
    assert_eq!(world.state(), "consumer Stable");
    assert!(members.iter().all(|member| member.owned.len() == 10));
    assert!(world.entries().len() < 500 * 8, "records follow the members, and not their square");
}

#[test]
fn a_pattern_too_large_to_keep_compiled_still_follows_topics() {
    let world = &mut World::new("");
    let mut a = Consumer::new("a");
    (a.request.topic_names, a.request.topic_regex) = (None, Some("t|u|(a{999}){9}".into()));
    assert_eq!(a.heartbeat(world).assignment.unwrap().topics.len(), 1);
    world.grow_topic("u", 1);
    assert_eq!(a.heartbeat(world).assignment.unwrap().topics.len(), 2);
}
