//! Steps and assertions that several scenarios share.

use std::ops::Range;
use std::process::Command;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{self, TryRecvError};
use std::thread;

use protocol::ErrorCode;
use protocol::messages::{ConfigEdit, EditConfigsRequest, EditedResource, SET_CONFIG};

use crate::support::{
    Cluster, Consumer, Process, Producer, Sandbox, Stored, TopicPartition, batch, wait_until,
};

pub const MIN_ISR_2: &str = "min.insync.replicas=2";
/// A paused broker is then never fenced, and only its lag can take it out of an ISR.
pub const ENDLESS_SESSION: &str = "broker.session.timeout.ms=600000";

pub fn numbered(numbers: Range<usize>) -> Vec<String> {
    numbers.map(|number| format!("record {number}")).collect()
}

/// The one partition of a new topic, which `replicas[0]` leads.
#[track_caller]
pub fn new_partition(cluster: &Cluster, replicas: &[i32], settings: &[&str]) -> TopicPartition {
    cluster.client().create_topic("events", &[replicas], settings).remove(0)
}

#[track_caller]
pub fn write_with_acks_1(cluster: &Cluster, leader: i32, to: &TopicPartition, values: &[String]) {
    let mut connection = cluster.connect(leader);
    for value in values {
        connection.produce(to, 1, &batch(&[value], None)).unwrap().unwrap();
    }
}

#[track_caller]
pub fn await_log_end(cluster: &Cluster, replica: i32, partition: &TopicPartition, end: i64) {
    wait_until(&format!("replica {replica} to end at {end}"), || {
        cluster.connect(replica).log_end(partition).unwrap() == Ok(end)
    });
}

/// Each broker itself shows exactly `values` from offset `start` on, under the same leader epochs.
#[track_caller]
pub fn assert_all_hold(
    cluster: &Cluster,
    partition: &TopicPartition,
    start: i64,
    values: &[String],
) {
    let end = start + values.len() as i64;
    let mut logs: Vec<Vec<Stored>> = Vec::new();
    for (&id, &address) in &cluster.brokers {
        await_log_end(cluster, id, partition, end);
        let log = Consumer::new(partition, start).read_to(address, end).unwrap();
        let held: Vec<_> = log.iter().map(|it| String::from_utf8_lossy(&it.value)).collect();
        assert_eq!(held, values, "on broker {id}");
        logs.push(log);
    }
    assert!(logs.iter().all(|log| *log == logs[0]), "{logs:?}");
}

#[track_caller]
pub fn assert_logged(cluster: &Cluster, text: &str) {
    wait_until(&format!("a line with {text:?}"), || !cluster.sandbox.lines_with(text).is_empty());
}

/// Runs a command to its end, which must be a success, and returns what it printed.
#[track_caller]
pub fn succeed(sandbox: &Sandbox, command: &mut Command) -> String {
    let mut process = sandbox.spawn("command", command);
    assert!(process.await_exit().success(), "{}", process.output());
    process.output()
}

/// The process fails, and ends with its only error line. Ordinary log lines may come first.
#[track_caller]
pub fn assert_halts(process: &mut Process, cause: &[&str], cure: &str) {
    let (status, output) = (process.await_exit(), process.output());
    assert_eq!(status.code(), Some(1), "{output}");
    let errors: Vec<_> = output.lines().filter(|line| line.starts_with("error: ")).collect();
    assert_eq!(errors.len(), 1, "{output}");
    assert_eq!(output.lines().last(), Some(errors[0]), "{output}");
    for part in cause.iter().chain([&cure]) {
        assert!(errors[0].contains(part), "no {part:?} in: {}", errors[0]);
    }
    assert!(!process.is_ready(), "{output}");
}

/// The command fails, and prints one line and nothing else.
#[track_caller]
pub fn assert_refused(sandbox: &Sandbox, command: &mut Command, cause: &[&str], cure: &str) {
    let mut process = sandbox.spawn("refused", command);
    assert_halts(&mut process, cause, cure);
    assert_eq!(process.output().lines().count(), 1, "{}", process.output());
}

#[track_caller]
pub fn set_config(cluster: &Cluster, kind: i8, name: &str, setting: &str) {
    let (key, value) = setting.split_once('=').unwrap();
    let edits =
        vec![ConfigEdit { name: key.into(), operation: SET_CONFIG, value: Some(value.into()) }];
    let resources = vec![EditedResource { kind, name: name.into(), edits }];
    let reply = cluster.client().call(&EditConfigsRequest { resources, validate_only: false });
    assert_eq!(reply.resources[0].error, ErrorCode::NONE, "{reply:?}");
}

/// Writes numbered records for as long as `steps` runs, and returns them. Each must get the next
/// offset. The function that `steps` is given waits until more have been acknowledged.
pub fn while_writing(mut producer: Producer, steps: impl FnOnce(&dyn Fn())) -> Vec<String> {
    let written = &AtomicUsize::new(0);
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
        steps(&|| {
            let before = written.load(SeqCst);
            wait_until("more writes", || written.load(SeqCst) > before + 20);
        });
    });
    numbered(0..written.load(SeqCst))
}
