//! What a group keeps when its coordinator, or its partition's followers, fail.

use protocol::ErrorCode;
use protocol::messages::{JoinGroupRequest, OFFSETS_TOPIC, OffsetCommitRequest};

use crate::group::{Group, OK, QUICK};
use crate::support::{Cluster, SEPARATE, TopicPartition, wait_until};

const UNAVAILABLE: ErrorCode = ErrorCode::COORDINATOR_NOT_AVAILABLE;

fn offsets() -> TopicPartition {
    TopicPartition { topic: OFFSETS_TOPIC.into(), index: 0 }
}

/// With the offset 1 committed on all three brokers.
fn start(settings: &[&str]) -> (Cluster, Group) {
    let cluster =
        Cluster::start(SEPARATE, &[&QUICK[..], &["min.insync.replicas=2"], settings].concat());
    cluster.client().await_brokers(3);
    cluster.client().create_topic("t", &[&[1, 2, 3]], &[]);
    let mut group = Group::find(&cluster, "g");
    cluster.client().await_isr(&offsets(), &[1, 2, 3]);
    assert_eq!(group.commit(1), OK);
    (cluster, group)
}

fn followers(group: &Group) -> Vec<i32> {
    (1..=3).filter(|&id| id != group.coordinator).collect()
}

#[test]
fn members_of_both_protocols_carry_on_after_a_kill_and_after_a_hand_over() {
    let (mut cluster, mut group) =
        start(&["offsets.topic.compression.codec=3", "offsets.load.buffer.size=1"]);
    let classic = group.join_classic();
    let (consumer, joined) = Group::find(&cluster, "other").join_consumer("t");
    for (offset, end) in [(2, Cluster::kill as fn(&mut Cluster, i32)), (3, Cluster::stop)] {
        assert_eq!(group.commit_as((&classic.member_id, classic.generation), offset), OK);
        let old = group.coordinator;
        end(&mut cluster, old);
        let shown;
        (group, shown) = Group::find_with_offset(&cluster, "g");
        assert_eq!((shown, group.call(&classic).error), (offset, OK));
        assert_eq!(group.call(&consumer), joined);
        cluster.start_node(old);
        cluster.client().await_isr(&offsets(), &[1, 2, 3]);
    }
}

#[test]
fn a_commit_is_neither_answered_nor_shown_before_it_is_replicated() {
    let (mut cluster, mut group) =
        start(&["offsets.commit.timeout.ms=2000", "broker.session.timeout.ms=600000"]);
    let mut reader = Group::find(&cluster, "g");
    let follower = followers(&group)[0];
    cluster.process(follower).pause();
    assert_eq!(group.commit(2), UNAVAILABLE);
    assert_eq!(reader.committed(), Err(UNAVAILABLE));
    cluster.process(follower).resume();
    assert_eq!(Group::find_with_offset(&cluster, "g").1, 2);
}

#[test]
fn below_min_isr_commits_are_refused_and_members_stay() {
    let (mut cluster, mut group) = start(&[]);
    let member = group.join_classic();
    let committer = (&*member.member_id, member.generation);
    followers(&group).into_iter().for_each(|id| cluster.kill(id));
    cluster.client().await_isr(&offsets(), &[group.coordinator]);
    assert_eq!(group.commit_as(committer, 2), UNAVAILABLE);
    assert_eq!((group.committed(), group.call(&member).error), (Ok(1), OK));
    cluster.start_all();
    wait_until("a commit", || group.commit_as(committer, 3) == OK);
    assert_eq!(group.committed(), Ok(3));
}

#[test]
fn a_coordinator_with_a_stale_watermark_shows_nothing_rather_than_too_little() {
    let (mut cluster, mut group) = start(&[
        "replica.high.watermark.checkpoint.interval.ms=600000",
        "leader.promotion.truncation.enable=false",
    ]);
    let [first, second] = followers(&group)[..] else { unreachable!() };
    // No checkpoint is written, so each restarts with its watermark at 0.
    assert_eq!(group.commit(2), OK);
    [first, second, group.coordinator].into_iter().for_each(|id| cluster.kill(id));
    cluster.start_all();
    assert_eq!(Group::find_with_offset(&cluster, "g").1, 2);
}

#[test]
fn a_join_that_waits_is_sent_on_when_the_coordinator_changes() {
    let (mut cluster, mut group) = start(&[]);
    let member = group.join_classic();
    let mut joiner = Group::find(&cluster, "g");
    let request = joiner.join_request();
    joiner.connection.send(&request, 3).unwrap();
    wait_until("the rebalance", || group.call(&member).error == ErrorCode::REBALANCE_IN_PROGRESS);
    cluster.process(group.coordinator).pause();
    cluster.client().await_isr(&offsets(), &followers(&group));
    cluster.process(group.coordinator).resume();
    let reply = joiner.connection.receive::<JoinGroupRequest>(3).unwrap();
    assert_eq!(reply.error, ErrorCode::NOT_COORDINATOR);
    assert_eq!(group.committed(), Err(ErrorCode::NOT_COORDINATOR));
}

#[test]
fn pipelined_commits_take_effect_in_order_and_are_synced_if_the_topic_says_so() {
    let (_cluster, mut group) = start(&["log.flush.interval.messages=1"]);
    for offset in 0..50 {
        let request = group.commit_request(("", -1), offset);
        group.connection.send(&request, 9).unwrap();
    }
    for _ in 0..50 {
        let reply = group.connection.receive::<OffsetCommitRequest>(9).unwrap();
        assert_eq!(reply.topics[0].partitions[0].error, OK);
    }
    assert_eq!(group.committed(), Ok(49));
}
