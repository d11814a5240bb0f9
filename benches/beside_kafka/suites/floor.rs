//! Tidemark's bulk CPU beside what the kernel alone charges for moving the same bytes.
//!
//! The floor has no protocol, checksum or acknowledgement. A leader writes a producer's chunks to a
//! file, and sends them from there to a consumer and two followers, which write them too.

use std::fs::File;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::unix::fs::FileExt;
use std::thread;

use rustix::fs::{FallocateFlags, fallocate, sendfile};

use super::speed::BULK;
use super::{BOUNDED, PARTITIONS};
use crate::Options;
use crate::cluster::Cluster;
use crate::cpu::Cpu;
use crate::load::{Flood, GIB, Until};
use crate::report::{Goal, Report, median};

const MIN_ROUNDS: u32 = 5;
/// Until the partitions are full, and retention gives back as much memory as the writes take.
const WARM_UP_ROUNDS: u32 = 3;
/// As large as a batch of the bulk load.
const CHUNK_BYTES: u64 = 256 << 10;
const SEGMENT_BYTES: u64 = 64 << 20;

pub fn measure(cluster: &Cluster, options: &Options, report: &mut Report) {
    let route = cluster.create_replicated("floor", PARTITIONS, BOUNDED);
    let (mut flood, bytes) = (Flood::connect(&route, BULK), options.bulk_bytes());
    let mut round = || {
        let floor = kernel_seconds_per_gib(bytes as u64 / CHUNK_BYTES);
        let (written, cpu) = cluster.metered(|| flood.run_followed(Until::ValueBytes(bytes), None));
        (floor, cpu.working_seconds * GIB / written.value_bytes)
    };
    if options.warm_up > 0 {
        (0..WARM_UP_ROUNDS).for_each(|_| _ = round());
    }
    let (mut floors, mut bulks) = (Vec::new(), Vec::new());
    for _ in 0..options.rounds.max(MIN_ROUNDS) {
        let (floor, bulk) = round();
        report.add("The kernel alone: CPU, s/GiB", Goal::None, floor);
        report.add("Bulk: CPU, s/GiB", Goal::None, bulk);
        floors.push(floor);
        bulks.push(bulk);
    }
    report.add("Bulk over the kernel alone", Goal::AtMost(1.3), median(&bulks) / median(&floors));
}

/// Of the leader and the followers. As with a cluster, the clients are not charged.
fn kernel_seconds_per_gib(chunk_count: u64) -> f64 {
    let [
        (from_producer, producer),
        (to_consumer, consumer),
        (to_first, first),
        (to_second, second),
    ] = [(); 4].map(|()| connected_pair());
    let seconds: f64 = thread::scope(|scope| {
        scope.spawn(move || produce(producer, chunk_count));
        scope.spawn(move || receive(consumer, chunk_count, |_, _| {}));
        let replicas = [
            (from_producer, vec![to_first, to_second, to_consumer]),
            (first, Vec::new()),
            (second, Vec::new()),
        ];
        let replicas = replicas
            .map(|(source, readers)| scope.spawn(move || replicate(source, &readers, chunk_count)));
        replicas.into_iter().map(|replica| replica.join().unwrap()).sum()
    });
    seconds * GIB / (chunk_count * CHUNK_BYTES) as f64
}

fn connected_pair() -> (TcpStream, TcpStream) {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let far = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    (listener.accept().unwrap().0, far)
}

/// The kernel copies fastest to and from the start of a page.
#[repr(align(4096))]
struct Chunk([u8; CHUNK_BYTES as usize]);

fn produce(mut leader: TcpStream, chunk_count: u64) {
    let mut chunk = Chunk([1; _]);
    for number in 0..chunk_count {
        chunk.0[..8].copy_from_slice(&number.to_be_bytes());
        leader.write_all(&chunk.0).unwrap();
    }
}

fn receive(mut source: TcpStream, chunk_count: u64, mut each: impl FnMut(u64, &[u8])) {
    let mut chunk = Chunk([0; _]);
    for number in 0..chunk_count {
        source.read_exact(&mut chunk.0).unwrap();
        assert_eq!(chunk.0[..8], number.to_be_bytes());
        each(number, &chunk.0);
    }
}

/// Returns its thread's CPU seconds.
fn replicate(source: TcpStream, readers: &[TcpStream], chunk_count: u64) -> f64 {
    let mut segment: Option<File> = None;
    receive(source, chunk_count, |number, chunk| {
        let start = number * CHUNK_BYTES % SEGMENT_BYTES;
        if start == 0 {
            // The full one goes, as under retention, so its memory is used again.
            segment = None;
        }
        let file = segment.get_or_insert_with(|| {
            let file = tempfile::tempfile().unwrap();
            fallocate(&file, FallocateFlags::empty(), 0, SEGMENT_BYTES).unwrap();
            file
        });
        file.write_all_at(chunk, start).unwrap();
        for reader in readers {
            let (mut position, end) = (start, start + CHUNK_BYTES);
            while position < end {
                let left = (end - position) as usize;
                assert!(sendfile(reader, &*file, Some(&mut position), left).unwrap() > 0);
            }
        }
    });
    drop(segment);
    Cpu::seconds_of_this_thread()
}
