//! What the settings of a topic and of the cleaner do.

use protocol::messages::*;
use protocol::records::Codec;
use protocol::{ErrorCode, Offset};

use crate::support::{Cluster, Role, SEPARATE, wait_until};
use crate::table::*;

const ONE: &[Role] = &[Role::Combined];

fn delete_records(table: &Table, offset: i64) -> ErrorCode {
    let partitions = vec![TrimPartition { index: 0, offset: Offset(offset) }];
    let topics = vec![TrimTopic { name: "table".into(), partitions }];
    let request = DeleteRecordsRequest { topics, timeout_ms: 30_000 };
    table.cluster.client().call(&request).topics[0].partitions[0].error
}

#[test]
fn the_policy_changes_live_and_old_records_without_a_key_stay() {
    let mut table = Table::new(ONE, &[1], &EAGER_TOPIC[1..]);
    table.write(&["a=1 keyless", "a=2", "a=3", "a=4"]);
    table.set(TOPIC_RESOURCE, "table", "cleanup.policy=compact");
    table.await_shown(&[1], "1:=keyless 4:a=4");
    assert_eq!(table.produce(&keyed("a=5 keyless", Codec::None)), Err(ErrorCode::INVALID_RECORD));
    assert_eq!(delete_records(&table, 3), ErrorCode::POLICY_VIOLATION);
    assert!(!table.has_said(1, "tombstones") && !table.has_said(1, "no effect"));

    table.set(TOPIC_RESOURCE, "table", "cleanup.policy=compact,delete");
    wait_until("the new policy", || delete_records(&table, 3) == ErrorCode::NONE);
    table.write(&["b=1", "b=2"]);
    table.await_shown(&[1], "4:a=4 6:b=2");
    table.set(TOPIC_RESOURCE, "table", "retention.ms=1");
    table.cluster.stop(1);
    let eager = ["log.retention.check.interval.ms=10", "log.initial.task.delay.ms=0"];
    let mut command = table.cluster.command(1);
    eager.iter().for_each(|setting| _ = command.args(["--override", setting]));
    table.cluster.spawn_with(1, &mut command).await_ready();
    table.await_shown(&[1], "");
}

#[test]
fn a_new_replica_copies_a_log_that_starts_within_a_stand_in() {
    let topic = [&EAGER_TOPIC[1..], &["cleanup.policy=compact,delete"]].concat();
    let table = Table::new(SEPARATE, &[1], &topic);
    table.write(&["a=1 a=2 a=3", "a=4", "a=5"]);
    table.await_shown(&[1], "4:a=5");
    assert_eq!(delete_records(&table, 2), ErrorCode::NONE);
    table.reassign(&[1, 2]);
    table.cluster.client().await_isr(&table.partition, &[1, 2]);
    table.await_shown(&[2], "4:a=5");
    assert_eq!(table.cluster.connect(2).log_start(&table.partition).unwrap(), Ok(2));
}

#[test]
fn a_pass_waits_for_its_rate_and_goes_on_when_the_limit_is_raised() {
    let cluster = Cluster::start(ONE, &[EAGER_CLEANER, "log.cleaner.io.max.bytes.per.second=1"]);
    let table = Table::on(cluster, &[1], &EAGER_TOPIC);
    table.write(&["a=1 a=2"]);
    let segment = |base: i64| table.cluster.data_dir(1).join(format!("table-0/{base:020}.log"));
    wait_until("the cleaner to close the segment", || segment(2).exists());
    // Reading the batch once has used up more than a minute's worth.
    (0..20).for_each(|_| assert_eq!(table.shown(1).unwrap(), "0:a=1 1:a=2"));
    table.set(BROKER_RESOURCE, "", "log.cleaner.io.max.bytes.per.second=1e9");
    table.await_shown(&[1], "1:a=2");
}
