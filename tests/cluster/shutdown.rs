//! SIGTERM

use crate::checks::{
    MIN_ISR_2, assert_all_hold, assert_logged, new_partition, numbered, while_writing,
};
use crate::support::{COMBINED, Cluster, Producer, Role};

#[test]
fn only_sigterm_makes_the_next_start_clean() {
    let mut cluster = Cluster::start(&[Role::Combined], &[]);
    let partition = new_partition(&cluster, &[1], &[]);
    cluster.client().write(&partition, &numbered(0..5));

    cluster.stop(1);
    assert_logged(&cluster, "node 1 has stopped cleanly");
    cluster.start_node(1);
    assert!(cluster.process(1).has_said("recovered 1 log(s) after a clean shutdown"));
    assert_eq!(cluster.sandbox.lines_with("unclean"), [""; 0]);
    cluster.client().write(&partition, &numbered(5..10));

    // The marker of the earlier stop must be gone.
    cluster.kill(1);
    cluster.start_node(1);
    assert!(cluster.process(1).has_said("recovered 1 log(s) after an unclean shutdown"));
    assert_eq!(cluster.client().read(&partition), numbered(0..10));
}

#[test]
fn a_rolling_restart_loses_no_acks_1_record() {
    let mut cluster = Cluster::start(COMBINED, &[]);
    let partition = new_partition(&cluster, &[1, 2, 3], &[MIN_ISR_2]);
    let written = while_writing(Producer::new(&cluster.client(), &partition, 1), |await_writes| {
        // In the order of the replicas, so that leadership moves again and again.
        for id in [1, 2, 3, 1] {
            await_writes();
            cluster.stop(id);
            cluster.start_node(id);
            cluster.client().await_isr(&partition, &[1, 2, 3]);
        }
    });

    assert!(cluster.client().state(&partition).unwrap().leader_epoch >= 3);
    assert_all_hold(&cluster, &partition, 0, &written);
    assert_eq!(cluster.sandbox.lines_with("unclean"), [""; 0]);
}
