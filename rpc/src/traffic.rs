//! Counting a server's requests, with their bytes and the time until their answers.

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

use protocol::Api;
use tokio::time::Instant;

/// The upper bounds of all buckets but the last.
pub const LATENCY_BOUNDS_MICROS: [u64; 14] = [
    100, 250, 500, 1000, 2500, 5000, 10_000, 25_000, 50_000, 100_000, 250_000, 1_000_000,
    5_000_000, 30_000_000,
];
const BUCKETS: usize = LATENCY_BOUNDS_MICROS.len() + 1;
/// Threads count apart, so that they do not contend for a cache line.
const LANES: usize = 16;

/// Of one API, since the server started.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ApiTraffic {
    /// Each has only the requests that the one before has not.
    pub buckets: [u64; BUCKETS],
    pub time: Duration,
    pub request_bytes: u64,
    pub reply_bytes: u64,
}

#[derive(Default)]
#[repr(align(64))]
struct Counters {
    buckets: [AtomicU64; BUCKETS],
    micros: AtomicU64,
    request_bytes: AtomicU64,
    reply_bytes: AtomicU64,
}

struct Row {
    name: &'static str,
    lanes: [OnceLock<Box<Counters>>; LANES],
}

/// A request that awaits its answer.
pub(crate) struct Begun {
    row: usize,
    at: Instant,
    bytes: usize,
}

/// It has a row for each of a dispatch table's.
pub(crate) struct Traffic(Vec<Row>);

impl Begun {
    pub fn now(row: usize, bytes: usize) -> Self {
        Self { row, at: Instant::now(), bytes }
    }
}

impl Traffic {
    pub fn new(apis: impl Iterator<Item = Api>) -> Self {
        Self(apis.map(|api| Row { name: api.name, lanes: Default::default() }).collect())
    }

    pub fn count(&self, Begun { row, at, bytes }: Begun, reply_bytes: usize) {
        static THREADS: AtomicUsize = AtomicUsize::new(0);
        thread_local!(static LANE: usize = THREADS.fetch_add(1, Relaxed) % LANES);
        let Some(row) = self.0.get(row) else { return };
        let counters = row.lanes[LANE.with(|&lane| lane)].get_or_init(Box::default);
        let micros = at.elapsed().as_micros() as u64;
        let bucket = LATENCY_BOUNDS_MICROS.partition_point(|&bound| bound < micros);
        counters.buckets[bucket].fetch_add(1, Relaxed);
        counters.micros.fetch_add(micros, Relaxed);
        counters.request_bytes.fetch_add(bytes as u64, Relaxed);
        counters.reply_bytes.fetch_add(reply_bytes as u64, Relaxed);
    }

    /// Of the APIs that have been used.
    pub fn read(&self) -> BTreeMap<&'static str, ApiTraffic> {
        let mut all = BTreeMap::<_, ApiTraffic>::new();
        for row in &self.0 {
            for counters in row.lanes.iter().filter_map(OnceLock::get) {
                let sum = all.entry(row.name).or_default();
                for (sum, count) in sum.buckets.iter_mut().zip(&counters.buckets) {
                    *sum += count.load(Relaxed);
                }
                sum.time += Duration::from_micros(counters.micros.load(Relaxed));
                sum.request_bytes += counters.request_bytes.load(Relaxed);
                sum.reply_bytes += counters.reply_bytes.load(Relaxed);
            }
        }
        all
    }
}

#[cfg(test)]
#[tokio::test(start_paused = true)]
async fn a_request_is_counted_in_the_first_bucket_that_holds_it() {
    use protocol::Request;
    use protocol::messages::{FetchRequest, ProduceRequest};

    let traffic = Traffic::new([FetchRequest::API, ProduceRequest::API].into_iter());
    for millis in [1, 2, 60_000] {
        let begun = Begun::now(1, 100);
        tokio::time::advance(Duration::from_millis(millis)).await;
        traffic.count(begun, 7);
    }
    let buckets = std::array::from_fn(|at| u64::from([3, 4, BUCKETS - 1].contains(&at)));
    let time = Duration::from_millis(60_003);
    let expected = ApiTraffic { buckets, time, request_bytes: 300, reply_bytes: 21 };
    assert_eq!(traffic.read(), [("Produce", expected)].into());
}
