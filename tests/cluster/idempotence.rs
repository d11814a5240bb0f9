//! A batch that is sent again is stored once, whoever leads by then.

use protocol::ErrorCode;

use crate::checks::{MIN_ISR_2, assert_all_hold, new_partition, numbered};
use crate::support::{ACKS_ALL, Cluster, SEPARATE, Sequence, batch};

#[test]
fn a_retry_is_recognised_after_fail_over_and_restarts() {
    let mut cluster = Cluster::start(SEPARATE, &[]);
    let partition = new_partition(&cluster, &[1, 2, 3], &[MIN_ISR_2]);
    let producer_id = cluster.client().producer_id();
    let send = |cluster: &Cluster, leader, first: usize| {
        let sequence = Sequence { producer_id, first: first as i32 };
        let batch = batch(&numbered(first..first + 2), Some(sequence));
        cluster.connect(leader).produce(&partition, ACKS_ALL, &batch).unwrap()
    };
    // Sends every earlier batch again, then one with a gap before it, and then the next.
    let retry_and_go_on = |cluster: &Cluster, isr: &[i32], next: usize| {
        let leader = cluster.client().await_isr(&partition, isr);
        for first in (0..next).step_by(2) {
            assert_eq!(send(cluster, leader, first), Ok(first as i64));
        }
        assert_eq!(send(cluster, leader, next + 2), Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
        assert_eq!(send(cluster, leader, next), Ok(next as i64));
    };
    assert_eq!(send(&cluster, 1, 0), Ok(0));

    cluster.kill(1);
    retry_and_go_on(&cluster, &[2, 3], 2);

    // Recovery finds the sequences in the batches.
    (2..=4).for_each(|id| cluster.kill(id));
    cluster.start_all();
    retry_and_go_on(&cluster, &[1, 2, 3], 4);

    // A clean start finds them in a snapshot.
    (1..=4).for_each(|id| cluster.stop(id));
    cluster.start_all();
    retry_and_go_on(&cluster, &[1, 2, 3], 6);

    assert_all_hold(&cluster, &partition, 0, &numbered(0..8));
    assert_ne!(cluster.client().producer_id(), producer_id);
}
