//! Clients that stop half-way, beside one that goes on.

use std::io::Write;
use std::net::TcpStream;
use std::time::Duration;

use crate::support::{Cluster, wait_until};
use crate::{alone, fetch, frame};

const MIB: usize = 1 << 20;

/// Sends as much as the broker takes without a pause, and never reads.
fn offer(cluster: &Cluster, bytes: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(cluster.brokers[&1]).unwrap();
    stream.set_write_timeout(Some(Duration::from_millis(100))).unwrap();
    let _ = stream.write_all(bytes);
    stream
}

#[test]
fn stalled_requests_give_way_to_a_large_write() {
    let (mut cluster, partition) = alone(&["queued.max.request.bytes=2097152"], &[]);
    let start_of = |sent| [&(90 * MIB as u32).to_be_bytes()[..], &vec![0; sent]].concat();
    let _claimants = Vec::from_iter((0..200).map(|_| offer(&cluster, &start_of(10))));
    let _stalled = Vec::from_iter((0..6).map(|_| offer(&cluster, &start_of(900_000))));
    let value = "x".repeat(1_000_000);
    cluster.client().write(&partition, &[&value]);
    assert_eq!(cluster.client().read(&partition), [value]);
    cluster.process(1).await_output("has stalled, while others wait for queued.max.request.bytes");
}

#[test]
fn consumers_that_never_read_pin_only_so_much_and_others_go_on() {
    let (cluster, partition) = alone(&["socket.send.buffer.bytes=65536"], &[]);
    cluster.client().write(&partition, &vec!["x".repeat(1_000_000); 32]);
    let mut reader = cluster.connect(1);
    let mut batches =
        || reader.call(&fetch(1), 12).unwrap().topics[0].partitions[0].records.len() / 1_000_000;
    assert_eq!(batches(), 32);

    let idler = |_| {
        let stream = offer(&cluster, &frame(&fetch(1), 12));
        stream.peek(&mut [0]).unwrap();
        stream
    };
    let idlers = Vec::from_iter((0..200).map(idler));
    assert_eq!(batches(), 2, "fetches are cut to 2 MiB");
    cluster.client().write(&partition, &["more"]);
    drop(idlers);
    wait_until("fetches to be whole again", || batches() == 32);
}
