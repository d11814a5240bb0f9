//! Batches large enough to take another way to the log.

use protocol::ErrorCode;
use protocol::records::{Batch, Codec, Record};

use crate::checks::{MIN_ISR_2, assert_all_hold, await_log_end, new_partition, numbered};
use crate::support::{Cluster, Role, SEPARATE};

#[test]
fn a_log_written_both_through_its_mapping_and_around_it_recovers_whole() {
    let mut cluster = Cluster::start(SEPARATE, &[]);
    let partition = new_partition(&cluster, &[1, 2, 3], &[MIN_ISR_2]);
    let large = Vec::from_iter(numbered(0..5).into_iter().map(|value| value.repeat(40_000)));
    let values = [numbered(0..30), large.clone(), numbered(30..60), large].concat();
    cluster.client().write(&partition, &values);

    (1..=3).for_each(|id| cluster.kill(id));
    cluster.start_all();
    cluster.client().await_isr(&partition, &[1, 2, 3]);
    assert_all_hold(&cluster, &partition, 0, &values);
}

#[test]
fn a_batch_too_costly_for_a_worker_is_checked_elsewhere_and_keeps_its_place() {
    let cluster = Cluster::start(&[Role::Combined], &[]);
    let partition = new_partition(&cluster, &[1], &[]);
    let mut leader = cluster.connect(1);
    for value_bytes in [20 << 20, 1, 129 << 20, 1] {
        let batch =
            Batch::build(0, &[Record::new(0, &vec![0; value_bytes])], Codec::Zstd.into()).unwrap();
        leader.send_batch(&partition, -1, &batch.to_vec().into()).unwrap();
    }
    let mut next = || {
        let produced = leader.receive_produced().unwrap().topics.remove(0).partitions.remove(0);
        (produced.error, produced.base_offset.0)
    };
    let stored = |offset| (ErrorCode::NONE, offset);
    assert_eq!(
        [next(), next(), next(), next()],
        [stored(0), stored(1), (ErrorCode::MESSAGE_TOO_LARGE, -1), stored(2)]
    );
    await_log_end(&cluster, 1, &partition, 3);
}
