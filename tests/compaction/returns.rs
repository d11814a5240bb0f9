//! A replica that comes back empties its log if compaction has made it unfit, and only then.

use std::fs;

use protocol::messages::{ElectLeadersRequest, TOPIC_RESOURCE, UNCLEAN_ELECTION};
use protocol::records::Codec;

use crate::support::{SEPARATE, wait_until};
use crate::table::*;

const ALL: [i32; 3] = [1, 2, 3];

/// Broker 3 misses `words`, and is unassigned until the others show `shown`.
fn miss_while_unassigned(words: &str, shown: &str, policy: &str) -> Table {
    let mut table = Table::new(SEPARATE, &ALL, &EAGER_TOPIC);
    table.write(&["gone=1", "a=1"]);
    table.cluster.stop(3);
    table.write(&[words]);
    table.reassign(&[1, 2]);
    table.await_shown(&[1, 2], shown);
    table.set(TOPIC_RESOURCE, "table", policy);
    table.reassign(&ALL);
    table.cluster.start_node(3);
    table.cluster.client().await_isr(&table.partition, &ALL);
    table.await_shown(&ALL, shown);
    table
}

#[test]
fn a_replica_that_missed_a_tombstone_while_unassigned_starts_over_whatever_the_policy_is_now() {
    for policy in ["cleanup.policy=compact", "cleanup.policy=delete"] {
        let table = miss_while_unassigned("gone=", "1:a=1", policy);
        assert_eq!(table.cluster.sandbox.lines_with("emptying").len(), 1);
    }
}

#[test]
fn a_replica_that_is_added_again_keeps_its_log_if_all_that_it_missed_is_there() {
    let table = miss_while_unassigned("b=1", "0:gone=1 1:a=1 2:b=1", "cleanup.policy=compact");
    assert!(!table.has_said(3, "emptying"));
}

#[test]
fn a_replica_whose_replacements_an_unclean_election_cuts_starts_over() {
    let mut table = Table::new(SEPARATE, &[1, 2], &EAGER_TOPIC);
    table.write(&["a=old", "b=1"]);
    table.cluster.stop(2);
    table.write(&["a=new"]);
    table.await_shown(&[1], "1:b=1 2:a=new");
    table.cluster.kill(1);
    // Neither need outlast a power cut.
    for file in ["checkpoints", "table-0/compaction.progress"] {
        let _may_not_be_written_yet = fs::remove_file(table.cluster.data_dir(1).join(file));
    }
    table.cluster.start_node(2);
    let request = ElectLeadersRequest { election_type: UNCLEAN_ELECTION, ..Default::default() };
    wait_until("the election", || {
        table.cluster.client().call(&request);
        table.cluster.client().state(&table.partition).is_some_and(|it| it.leader == Some(2))
    });
    table.cluster.start_node(1);
    table.cluster.client().await_isr(&table.partition, &[1, 2]);
    table.await_shown(&[1, 2], "0:a=old 1:b=1");
}

#[test]
fn a_cut_of_what_was_never_committed_empties_no_log() {
    let topic = [&EAGER_TOPIC[..], &["min.insync.replicas=2"]].concat();
    let mut table = Table::new(SEPARATE, &[1, 2], &topic);
    table.write(&["a=1", "a=2"]);
    table.await_shown(&[1, 2], "1:a=2");
    table.cluster.stop(2);
    let tail = keyed("a=3", Codec::None).to_vec().into();
    assert_eq!(table.cluster.connect(1).produce(&table.partition, 1, &tail).unwrap(), Ok(2));
    table.cluster.stop(1);
    table.cluster.start_node(2);
    table.cluster.client().await_isr(&table.partition, &[2]);
    table.cluster.start_node(1);
    table.cluster.client().await_isr(&table.partition, &[1, 2]);
    assert!(table.has_said(1, "truncating from offset 3 to 2") && !table.has_said(1, "emptying"));
}
