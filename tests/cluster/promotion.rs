//! What a new leader does with records that have not reached the whole ISR.

use crate::checks::{
    ENDLESS_SESSION, MIN_ISR_2, assert_all_hold, assert_logged, await_log_end, new_partition,
    numbered, write_with_acks_1,
};
use crate::support::{Cluster, SEPARATE, TopicPartition};

const CUT: &str = "on becoming leader";

/// Makes broker 2 leader with six records, of which three are committed. Broker 3 has three, or
/// four if a reply to its last fetch was still to come when it was paused.
fn promote_over_a_slow_follower(setting: &str) -> (Cluster, TopicPartition) {
    let one_batch_a_fetch = "replica.fetch.max.bytes=1";
    let mut cluster = Cluster::start(
        SEPARATE,
        &[ENDLESS_SESSION, one_batch_a_fetch, "leader.promotion.timeout.ms=600000", setting],
    );
    let partition = new_partition(&cluster, &[1, 2, 3], &[MIN_ISR_2]);
    cluster.client().write(&partition, &numbered(0..3));

    cluster.process(3).pause();
    write_with_acks_1(&cluster, 1, &partition, &numbered(3..6));
    await_log_end(&cluster, 2, &partition, 6);

    // The controller is held, so that broker 3 is awake to report when the election comes.
    cluster.process(4).pause();
    cluster.kill(1);
    cluster.process(3).resume();
    cluster.process(4).resume();
    assert_eq!(cluster.client().await_isr(&partition, &[2, 3]), 2);
    (cluster, partition)
}

/// The old leader returns with all six records, and must end up like the others.
fn assert_all_go_on_from(mut cluster: Cluster, partition: &TopicPartition, kept: usize) {
    cluster.client().write(partition, &numbered(100..104));
    cluster.start_node(1);
    assert_all_hold(&cluster, partition, 0, &[numbered(0..kept), numbered(100..104)].concat());
}

#[test]
fn a_new_leader_cuts_to_what_the_whole_isr_holds() {
    let (cluster, partition) = promote_over_a_slow_follower("");
    let kept = cluster.client().read(&partition).len();
    assert!(matches!(kept, 3 | 4), "{kept} records were kept");
    assert_logged(&cluster, &format!("truncating from offset 6 to {kept} {CUT}"));
    assert_all_go_on_from(cluster, &partition, kept);
}

#[test]
fn with_truncation_off_a_new_leader_keeps_its_whole_log() {
    let (cluster, partition) =
        promote_over_a_slow_follower("leader.promotion.truncation.enable=false");
    assert_eq!(cluster.client().read(&partition), numbered(0..6));
    assert_eq!(cluster.sandbox.lines_with(CUT), [""; 0]);
    assert_all_go_on_from(cluster, &partition, 6);
}

#[test]
fn a_follower_that_has_cut_its_log_learns_the_watermark_of_an_idle_partition() {
    let (mut cluster, partition) = promote_over_a_slow_follower("");
    let kept = cluster.client().read(&partition);
    // No later record brings the watermark along.
    cluster.start_node(1);
    assert_all_hold(&cluster, &partition, 0, &kept);
    assert!(cluster.process(1).has_said("truncating from offset 6"));
}
