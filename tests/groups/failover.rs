//! What a group keeps when its coordinator, or its partition's followers, fail.

use std::fs;
use std::os::unix::fs::FileExt;

use protocol::ErrorCode;
use protocol::messages::{JoinGroupRequest, OFFSETS_TOPIC, OffsetCommitRequest};
use protocol::records::batches;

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

/// Commits up to `last`, changes a byte of the third commit on one replica, and has that one lead.
fn fail_over_to_damage(at: usize, last: i64) -> (Cluster, i32) {
    let (mut cluster, mut group) = start(&["log.scrub.enable=false", "offsets.load.buffer.size=1"]);
    (2..=last).for_each(|offset| assert_eq!(group.commit(offset), OK));
    let replicas = cluster.client().state(&offsets()).unwrap().replicas;
    let successor = replicas.into_iter().find(|&id| id != group.coordinator).unwrap();
    let path = cluster.data_dir(successor).join(format!("{OFFSETS_TOPIC}-0/{:020}.log", 0));
    let bytes = fs::read(&path).unwrap();
    let position = at + batches(&bytes).take(2).map(|it| it.unwrap().header.size).sum::<usize>();
    let file = fs::OpenOptions::new().write(true).open(path).unwrap();
    file.write_all_at(&[bytes[position] ^ 1], position as u64).unwrap();

    cluster.kill(group.coordinator);
    (cluster, successor)
}

const IN_OFFSET: usize = 7;
const IN_RECORD: usize = 70;

#[test]
fn a_load_that_meets_damage_has_it_repaired() {
    for at in [IN_RECORD, IN_OFFSET] {
        let (cluster, _) = fail_over_to_damage(at, 6);
        assert_eq!(Group::find_with_offset(&cluster, "g").1, 6);
        let is_repaired = || !cluster.sandbox.lines_with("repaired offsets 2 to").is_empty();
        wait_until("the repair", is_repaired);
    }
}

#[test]
fn a_batch_that_claims_to_be_the_last_does_not_hide_the_last_commit() {
    let (cluster, coordinator) = fail_over_to_damage(IN_OFFSET, 4);
    wait_until("the refusal", || !cluster.sandbox.lines_with("cannot load its groups").is_empty());
    let mut group = Group { id: "g".into(), coordinator, connection: cluster.connect(coordinator) };
    let shown = group.committed();
    assert!(matches!(shown, Ok(4) | Err(_)), "it shows {shown:?}");
}
