//! Appending to one partition's log and reading from it, each beside the plain system call.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

use std::fs::File;
use std::hint::black_box;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput};
use protocol::records::{Batch, Codec, Record};
use protocol::{LeaderEpoch, Offset, PartitionId, Uuid};
use storage::{Limits, Log, LogConfig, LogName, Read, Storage};
use tempfile::TempDir;

const VALUE_SIZES: [usize; 3] = [200, 16 << 10, 512 << 10];
/// Each log is dropped at this size, before the kernel starts to write it back.
const LOG_BYTES: usize = 128 << 20;

/// A log and a plain file, in a directory of their own.
struct Fixture {
    log: Log,
    file: File,
    batch: Batch<'static>,
    encoded: Vec<u8>,
    _dir: TempDir,
}

impl Fixture {
    fn new(value_bytes: usize) -> Self {
        let dir = TempDir::new().unwrap();
        let host = host::os::host(Default::default()).unwrap();
        let storage = Storage::new(host, Limits { max_open_files: 100, max_mappings: 100 });
        let name =
            LogName { topic: "bench".into(), partition: PartitionId { topic: Uuid(1), index: 0 } };
        let value = vec![7; value_bytes];
        let mut batch = Batch::build(0, &[Record::new(0, &value)], Codec::None.into()).unwrap();
        batch.header.leader_epoch = LeaderEpoch(0);
        Self {
            log: Log::create(&storage, dir.path(), name, LogConfig::default()),
            file: File::create_new(dir.path().join("plain")).unwrap(),
            encoded: batch.to_vec(),
            batch,
            _dir: dir,
        }
    }

    fn capacity(&self) -> u64 {
        (LOG_BYTES / self.encoded.len()) as u64
    }

    fn append(&mut self, number: u64) {
        self.batch.header.base_offset = Offset(number as i64);
        self.log.append(&self.batch).unwrap();
    }

    fn pwrite(&mut self, number: u64) {
        self.file.write_all_at(&self.encoded, number * self.encoded.len() as u64).unwrap();
    }

    /// Finds the batch and lends it out. Its bytes are touched only when they are sent.
    fn read(&mut self, number: u64) {
        let slice = match self.log.read(Offset(number as i64), self.log.end(), 1, true).unwrap() {
            Read::Ready(slice) => slice,
            Read::Cold(read) => read.run().unwrap(),
        };
        assert_eq!(black_box(slice).bytes.len(), self.encoded.len());
    }

    fn pread(&mut self, number: u64) {
        let position = number * self.encoded.len() as u64;
        self.file.read_exact_at(&mut self.encoded, position).unwrap();
    }
}

type Operation = fn(&mut Fixture, u64);

fn time_writes(value_bytes: usize, mut left: u64, write: Operation) -> Duration {
    let mut spent = Duration::ZERO;
    while left > 0 {
        let mut fixture = Fixture::new(value_bytes);
        let (count, start) = (left.min(fixture.capacity()), Instant::now());
        (0..count).for_each(|number| write(&mut fixture, number));
        (spent, left) = (spent + start.elapsed(), left - count);
    }
    spent
}

fn appends(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("append");
    for size in VALUE_SIZES {
        group.throughput(Throughput::Bytes(size as u64));
        for (name, write) in [("log", Fixture::append as Operation), ("pwrite", Fixture::pwrite)] {
            group.bench_function(BenchmarkId::new(name, size), |bencher| {
                bencher.iter_custom(|count| time_writes(size, count, write));
            });
        }
    }
}

/// Readers near the log's end, as followers and most consumers are.
fn reads(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("read");
    for size in VALUE_SIZES {
        let mut fixture = Fixture::new(size);
        let count = fixture.capacity() / 16;
        for number in 0..count {
            fixture.append(number);
            fixture.pwrite(number);
        }
        for (name, read) in [("log", Fixture::read as Operation), ("pread", Fixture::pread)] {
            let mut numbers = (0..count).cycle();
            group.bench_function(BenchmarkId::new(name, size), |bencher| {
                bencher.iter(|| read(&mut fixture, numbers.next().unwrap()));
            });
        }
    }
}

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let _entered = runtime.enter();
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(Duration::from_millis(300))
        .measurement_time(Duration::from_secs(1))
        .configure_from_args();
    appends(&mut criterion);
    reads(&mut criterion);
    criterion.final_summary();
}
