//! Committed offsets, and their ends.

use protocol::messages::*;
use protocol::{ErrorCode, LeaderEpoch};

use crate::members::{Classic, Consumer, classic_group, consumer_group};
use crate::world::{GROUP, OK, OUTSIDER, World, commit_request};

const MINUTE_MS: u64 = 60_000;
const SHORT_RETENTION: &str =
    "offsets.retention.minutes=2 offsets.retention.check.interval.ms=1000";

#[test]
fn a_commit_keeps_its_leader_epoch_and_metadata_through_a_fail_over() {
    let world = &mut World::new("");
    let mut request = commit_request(OUTSIDER, "t", 1, 9);
    let partition = &mut request.topics[0].partitions[0];
    (partition.leader_epoch, partition.metadata) = (LeaderEpoch(3), Some("é".repeat(4096)));
    world.step(|groups, step| groups.commit(&request, 9, step));
    world.fail_over();
    let wanted =
        WantedOffsets { id: world.topic_id("t"), partitions: vec![1, 1, 2], ..Default::default() };
    let request = OffsetFetchGroup {
        group_id: GROUP.into(),
        topics: Some(vec![wanted]),
        ..Default::default()
    };
    let found =
        world.step(|groups, step| groups.fetch(&request, 10, step.image)).unwrap().remove(0);
    let summary = |it: &PartitionOffset| {
        (it.offset.0, it.leader_epoch.0, it.metadata.as_ref().unwrap().len())
    };
    assert_eq!(Vec::from_iter(found.partitions.iter().map(summary)), [(9, 3, 8192), (-1, -1, 0)]);
}

#[test]
fn a_refused_commit_stores_nothing_and_makes_no_group() {
    let world = &mut World::new("offset.metadata.max.bytes=1000");
    assert_eq!(world.commit(OUTSIDER, "t", 4, 1), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!(world.commit(("a", 1), "t", 0, 1), ErrorCode::GROUP_ID_NOT_FOUND);
    world.max_batch_bytes = 500;
    for (length, expected) in [
        (1001, ErrorCode::OFFSET_METADATA_TOO_LARGE),
        (1000, ErrorCode::INVALID_COMMIT_OFFSET_SIZE),
    ] {
        let mut request = commit_request(OUTSIDER, "t", 0, 1);
        request.topics[0].partitions[0].metadata = Some("m".repeat(length));
        let reply = world.step(|groups, step| groups.commit(&request, 9, step));
        assert_eq!(reply.topics[0].partitions[0].error, expected);
    }
    assert_eq!((world.log.len(), &*world.state()), (0, ""));
}

#[test]
fn offsets_outlive_their_members_by_the_retention_and_then_the_group_goes() {
    let world = &mut World::new(SHORT_RETENTION);
    world.grow_topic("other", 1);
    let [a] = classic_group(world, [Classic::default()]);
    world.commit(a.committer(), "t", 0, 1);
    world.commit(a.committer(), "other", 0, 2);
    for _ in 0..3 * MINUTE_MS / 5000 {
        world.pass(5000);
        a.heartbeat(world);
    }
    assert_eq!(world.offsets(), ["t-0@1"], "only a topic that nobody reads expires");
    a.leave(world);
    world.fail_over();
    world.pass(2 * MINUTE_MS - 1);
    assert_eq!(world.offsets(), ["t-0@1"]);
    world.pass(1000);
    assert_eq!((&*world.state(), world.live_keys()), ("", 0));
}

#[test]
fn a_consumer_groups_offsets_expire_by_their_own_age_once_nobody_reads_them() {
    let world = &mut World::new(SHORT_RETENTION);
    let [mut a] = consumer_group(world, [Consumer::new("a")]);
    world.commit(a.committer(), "t", 0, 1);
    for _ in 0..6 {
        world.pass(MINUTE_MS / 2);
        a.heartbeat(world);
    }
    world.commit(a.committer(), "t", 1, 2);
    assert_eq!(world.offsets(), ["t-0@1", "t-1@2"]);
    a.send(world, LEAVING_EPOCH);
    world.pass(1000);
    assert_eq!(world.offsets(), ["t-1@2"]);
    world.pass(2 * MINUTE_MS);
    assert_eq!((&*world.state(), world.live_keys()), ("", 0));
}

#[test]
fn an_old_commit_may_name_its_own_retention() {
    let world = &mut World::new(SHORT_RETENTION);
    let request =
        OffsetCommitRequest { retention_time_ms: 5000, ..commit_request(OUTSIDER, "t", 0, 1) };
    world.step(|groups, step| groups.commit(&request, 2, step));
    world.fail_over();
    world.pass(4999);
    assert_eq!(world.offsets(), ["t-0@1"]);
    world.pass(1);
    assert_eq!(world.live_keys(), 0);
}

#[test]
fn a_topic_takes_its_offsets_with_it_even_if_the_coordinator_misses_that() {
    let world = &mut World::new("");
    world.commit(OUTSIDER, "t", 0, 1);
    world.delete_topic("t");
    assert_eq!(world.live_keys(), 0);

    world.grow_topic("t", 1);
    world.commit(OUTSIDER, "t", 0, 2);
    world.can_write = false;
    world.delete_topic("t");
    world.grow_topic("t", 1);
    assert_eq!(world.offsets(), [""; 0], "they are an earlier namesake's");
    world.can_write = true;
    world.fail_over();
    assert_eq!(world.live_keys(), 0);
}

#[test]
fn an_operator_deletes_only_what_no_member_uses() {
    let world = &mut World::new("");
    world.grow_topic("other", 1);
    let [a] = consumer_group(world, [Consumer::new("a")]);
    assert_eq!(["t", "other"].map(|topic| world.commit(a.committer(), topic, 0, 1)), [OK; 2]);
    let topics = ["t", "other", "none"]
        .map(|name| TopicPartitions { name: name.into(), partitions: vec![0] });
    let request = OffsetDeleteRequest { group_id: GROUP.into(), topics: topics.into() };
    let outcomes = world.step(|groups, step| groups.delete_offsets(&request, step)).unwrap();
    assert_eq!(
        Vec::from_iter(outcomes.iter().map(|topic| topic.partitions[0].error)),
        [ErrorCode::GROUP_SUBSCRIBED_TO_TOPIC, OK, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION]
    );
    assert_eq!(world.offsets(), ["t-0@1"]);

    let delete = |world: &mut World| {
        world.step(|groups, step| groups.delete(GROUP, step)).map_err(|it| it.code)
    };
    assert_eq!(delete(world), Err(ErrorCode::NON_EMPTY_GROUP));
    a.send(world, LEAVING_EPOCH);
    assert_eq!((delete(world), world.live_keys()), (Ok(()), 0));
    assert_eq!(delete(world), Err(ErrorCode::GROUP_ID_NOT_FOUND));
}

#[test]
fn a_subscription_that_lacks_the_fields_of_its_version_still_names_its_topics() {
    let (world, mut a) = (&mut World::new(""), Classic::default());
    world.grow_topic("other", 1);
    assert_eq!(["t", "other"].map(|topic| world.commit(OUTSIDER, topic, 0, 1)), [OK; 2]);
    let mut join = a.join_request();
    // Version 1, the topic `t` and no user data, but no list of owned partitions.
    join.protocols[0].metadata = b"\0\x01\0\0\0\x01\0\x01t\xff\xff\xff\xff"[..].into();
    a.send_join(world, &join, 3);
    assert_eq!(a.poll(world), Some(OK));
    let topics =
        ["t", "other"].map(|name| TopicPartitions { name: name.into(), partitions: vec![0] });
    let request = OffsetDeleteRequest { group_id: GROUP.into(), topics: topics.into() };
    world.step(|groups, step| groups.delete_offsets(&request, step)).unwrap();
    assert_eq!(world.offsets(), ["t-0@1"]);
}

#[test]
fn many_tombstones_are_spread_over_batches_that_fit() {
    let world = &mut World::new("");
    world.grow_topic("t", 200);
    (0..200).for_each(|index| assert_eq!(world.commit(OUTSIDER, "t", index, 1), OK));
    world.max_batch_bytes = 1000;
    world.delete_topic("t");
    assert_eq!(world.live_keys(), 0);
    assert!(world.log.iter().all(|batch| batch.header.size <= 1000));
}
