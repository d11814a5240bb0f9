//! SIGTERM

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, TryRecvError};
use std::thread;

use crate::checks::{MIN_ISR_2, assert_all_hold, assert_logged, new_partition, numbered};
use crate::support::{COMBINED, Cluster, Producer, Role, wait_until};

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
    let (mut producer, written) =
        (Producer::new(&cluster.client(), &partition, 1), &AtomicUsize::new(0));

    thread::scope(|scope| {
        // Dropping the sender ends the writes, also when this thread panics.
        let (_keep_writing, wanted) = mpsc::channel::<()>();
        scope.spawn(move || {
            while wanted.try_recv() == Err(TryRecvError::Empty) {
                let from = written.load(SeqCst);
                let offsets = producer.write_each(&numbered(from..from + 20));
                assert_eq!(offsets, Vec::from_iter(from as i64..from as i64 + 20));
                written.store(from + 20, SeqCst);
            }
        });
        // In the order of the replicas, so that leadership moves again and again.
        for id in [1, 2, 3, 1] {
            let before = written.load(SeqCst);
            wait_until("more writes", || written.load(SeqCst) > before + 20);
            cluster.stop(id);
            cluster.start_node(id);
            cluster.client().await_isr(&partition, &[1, 2, 3]);
        }
    });

    assert!(cluster.client().state(&partition).unwrap().leader_epoch >= 3);
    assert_all_hold(&cluster, &partition, 0, &numbered(0..written.load(SeqCst)));
    assert_eq!(cluster.sandbox.lines_with("unclean"), [""; 0]);
}
