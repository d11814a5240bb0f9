//! The ISR, and the watermark that depends on it.

use protocol::ErrorCode;

use crate::checks::{
    ENDLESS_SESSION, MIN_ISR_2, assert_all_hold, assert_logged, new_partition, numbered,
    write_with_acks_1,
};
use crate::support::{ACKS_ALL, Cluster, SEPARATE, batch};

#[test]
fn below_min_isr_the_watermark_stands_still() {
    let mut cluster = Cluster::start(SEPARATE, &[]);
    let partition = new_partition(&cluster, &[1, 2, 3], &[MIN_ISR_2]);
    cluster.client().write(&partition, &numbered(0..3));
    cluster.kill(2);
    cluster.kill(3);
    cluster.client().await_isr(&partition, &[1]);

    let mut leader = cluster.connect(1);
    let refused = leader.produce(&partition, ACKS_ALL, &batch(&["refused"], None)).unwrap();
    assert_eq!(refused, Err(ErrorCode::NOT_ENOUGH_REPLICAS));
    write_with_acks_1(&cluster, 1, &partition, &numbered(3..5));
    assert_eq!(leader.log_end(&partition).unwrap(), Ok(5));
    let fetched = leader.fetch(&partition, 3, 100).unwrap().unwrap();
    assert_eq!((fetched.high_watermark, fetched.records.len()), (3, 0));
    assert_eq!(cluster.client().read(&partition), numbered(0..3));

    cluster.start_all();
    assert_all_hold(&cluster, &partition, 0, &numbered(0..5));
}

#[test]
fn a_lagging_follower_leaves_the_isr_and_returns() {
    let mut cluster = Cluster::start(SEPARATE, &[ENDLESS_SESSION, "replica.lag.time.max.ms=1000"]);
    let partition = new_partition(&cluster, &[1, 2, 3], &[MIN_ISR_2]);
    cluster.client().write(&partition, &numbered(0..3));

    cluster.process(3).pause();
    cluster.client().write(&partition, &numbered(3..6));
    let leader = cluster.client().await_isr(&partition, &[1, 2]);
    assert_eq!(leader, 1);
    assert!(cluster.client().state(&partition).unwrap().addresses.contains_key(&3), "not fenced");
    assert_logged(&cluster, "lagged for longer than replica.lag.time.max.ms");

    cluster.process(3).resume();
    cluster.client().await_isr(&partition, &[1, 2, 3]);
    assert_all_hold(&cluster, &partition, 0, &numbered(0..6));
}
