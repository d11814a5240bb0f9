//! The time from a produce to its acknowledgement on three real nodes, beside a bare loopback echo.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

#[path = "../tests/support/mod.rs"]
mod support;

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::Instant;

use hdrhistogram::Histogram;
use support::{ACKS_ALL, COMBINED, Cluster, batch};

const WARM_UP_ROUNDS: usize = 2000;
const ROUNDS: usize = 20_000;
const VALUE_BYTES: usize = 100;

/// In nanoseconds.
fn measure(mut round_trip: impl FnMut()) -> Histogram<u64> {
    (0..WARM_UP_ROUNDS).for_each(|_| round_trip());
    let mut histogram = Histogram::new(3).unwrap();
    for _ in 0..ROUNDS {
        let start = Instant::now();
        round_trip();
        histogram.record(start.elapsed().as_nanos() as u64).unwrap();
    }
    histogram
}

fn echo() -> Histogram<u64> {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let mut client = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    let (mut server, mut message) = (listener.accept().unwrap().0, [0; VALUE_BYTES]);
    std::thread::spawn(move || {
        while server.read_exact(&mut message).and_then(|()| server.write_all(&message)).is_ok() {}
    });
    measure(|| {
        client.write_all(&message).unwrap();
        client.read_exact(&mut message).unwrap();
    })
}

fn main() {
    let mut rows = vec![("loopback echo", echo())];
    let cluster = Cluster::start(COMBINED, &[]);
    let partition =
        cluster.client().create_topic("ack", &[&[1, 2, 3]], &["min.insync.replicas=2"]).remove(0);
    let (mut leader, batch) = (cluster.connect(1), batch(&[[7; VALUE_BYTES]], None));
    for (name, acks) in [("acks=1", 1), ("acks=all", ACKS_ALL)] {
        rows.push((
            name,
            measure(|| assert!(matches!(leader.produce(&partition, acks, &batch), Ok(Ok(_))))),
        ));
    }
    let micros =
        |histogram: &Histogram<u64>, share| histogram.value_at_quantile(share) as f64 / 1000.0;
    println!("{:16}{:>10}{:>10}{:>14}", "", "p50, us", "p99, us", "p50 / echo");
    for (name, histogram) in &rows {
        let (median, tail) = (micros(histogram, 0.5), micros(histogram, 0.99));
        println!("{name:16}{median:10.1}{tail:10.1}{:14.1}", median / micros(&rows[0].1, 0.5));
    }
}
