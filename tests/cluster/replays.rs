//! Consumers that read old records from the disk.

use crate::checks::new_partition;
use crate::support::{Cluster, Role};

const RECORD_BYTES: usize = 100_000;
const RECORDS: usize = 8;

/// How many old records the first fetch after a restart gets.
fn first_piece(setting: &str, is_written_to: bool) -> usize {
    let mut cluster = Cluster::start(&[Role::Combined], &[setting]);
    let old = new_partition(&cluster, &[1], &[]);
    let live = cluster.client().create_topic("live", &[&[1]], &[]).remove(0);
    (0..RECORDS).for_each(|_| cluster.client().write(&old, &["x".repeat(RECORD_BYTES)]));
    cluster.stop(1);
    cluster.start_node(1);
    cluster.client().await_isr(&old, &[1]);
    if is_written_to {
        cluster.client().write(&live, &["new"]);
    }
    let fetched = cluster.connect(1).fetch(&old, 0, 1000).unwrap().unwrap();
    assert_eq!(cluster.client().read(&old).len(), RECORDS);
    fetched.records.len()
}

#[test]
fn a_replay_comes_in_pieces_only_beside_writes() {
    const PACED: &str = "log.replay.max.bytes.per.second=10000000";
    assert_eq!(first_piece(PACED, true), (256 << 10) / RECORD_BYTES);
    assert_eq!(first_piece(PACED, false), RECORDS);
    assert_eq!(first_piece("log.replay.max.bytes.per.second=-1", true), RECORDS);
}
