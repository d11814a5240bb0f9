//! One pass over a log in which every key was written twice, for ten times the keys again and again.
//!
//! With the default buffer the keys are sorted in memory up to 4 million records. With the small
//! one they never fit.
#![allow(clippy::disallowed_methods)]

use std::time::{Duration, Instant};

use protocol::records::{Batch, Codec, Record};
use protocol::{LeaderEpoch, PartitionId, Uuid};
use storage::{CompactionPolicy, Limits, Log, LogConfig, LogName, Next, Storage};
use tempfile::TempDir;

const KEY_COUNTS: [u64; 3] = [100_000, 1_000_000, 10_000_000];
const BUFFER_SIZES: [usize; 2] = [128 << 20, 1 << 20];
const BATCH_RECORDS: u64 = 200;
const VALUE: [u8; 20] = [7; 20];
/// The best of so many runs counts, since the disk's syncs vary.
const RUNS: usize = 3;
const POLICY: CompactionPolicy = CompactionPolicy {
    min_dirty_ratio: 0.5,
    min_lag_ms: 0,
    max_lag_ms: i64::MAX,
    delete_retention_ms: 0,
};

/// Half of all records are replaced, and they are spread over every batch.
fn fill(log: &mut Log, key_count: u64) {
    for first in (0..2 * key_count).step_by(BATCH_RECORDS as usize) {
        let key = |number: u64| {
            let early = (number / 2 * 7919 + 1) % key_count;
            format!("key-{:012}", if number.is_multiple_of(2) { early } else { number / 2 })
        };
        let keys = Vec::from_iter((first..first + BATCH_RECORDS).map(key));
        let records = keys
            .iter()
            .zip(0..)
            .map(|(key, delta)| Record { key: Some(key.as_bytes()), ..Record::new(delta, &VALUE) });
        let mut batch = Batch::build(0, &Vec::from_iter(records), Codec::None.into()).unwrap();
        (batch.header.base_offset, batch.header.leader_epoch) = (log.end(), LeaderEpoch(0));
        log.append(&batch).unwrap();
    }
    log.request_compaction(log.end());
    log.roll_to_compact(&POLICY, log.end()).unwrap();
    log.flush().run().unwrap();
}

/// The time, the log's size before, and the bytes that the pass read and wrote.
fn run(key_count: u64, buffer_bytes: usize) -> (Duration, u64, u64) {
    let dir = TempDir::new().unwrap();
    let host = host::os::host(Default::default()).unwrap();
    let storage = Storage::new(host, Limits { max_open_files: 100, max_mappings: 100 });
    let name =
        LogName { topic: "bench".into(), partition: PartitionId { topic: Uuid(1), index: 0 } };
    let config = LogConfig { segment_bytes: 100 << 20, retention_ms: None, ..Default::default() };
    let mut log = Log::create(&storage, dir.path(), name, config);
    fill(&mut log, key_count);

    let (bytes, started) = (log.size_bytes(), Instant::now());
    let mut pass = log.plan_compaction(&POLICY, log.end(), buffer_bytes).unwrap();
    loop {
        match pass.step().unwrap() {
            Next::Step => {}
            Next::Install => log.install_compacted(&mut pass).unwrap(),
            Next::Nothing => break,
        }
    }
    let took = started.elapsed();
    assert!((49..52).contains(&(log.size_bytes() * 100 / bytes)), "half of the log should be left");
    (took, bytes, pass.moved_bytes())
}

fn main() {
    let runtime = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let _entered = runtime.enter();
    println!("| Buffer | Keys | Log | Read and written | Time | Times the row before |");
    println!("|---|---|---|---|---|---|");
    for buffer_bytes in BUFFER_SIZES {
        let mut before = None;
        for key_count in KEY_COUNTS {
            let (took, bytes, moved) =
                (0..RUNS).map(|_| run(key_count, buffer_bytes)).min().unwrap();
            let factor = before.replace(took).map(|it| format!("{:.1}", took.div_duration_f64(it)));
            println!(
                "| {} MiB | {key_count} | {} MiB | {} MiB | {} ms | {} |",
                buffer_bytes >> 20,
                bytes >> 20,
                moved >> 20,
                took.as_millis(),
                factor.unwrap_or_default()
            );
        }
    }
}
