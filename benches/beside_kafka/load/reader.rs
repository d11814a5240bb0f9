//! A consumer of all partitions of a topic. It checks each batch's checksum and place.

use std::cell::RefCell;
use std::net::SocketAddr;
use std::rc::Rc;
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::Instant;

use protocol::messages::{FetchPartition, FetchRequest, FetchTopic, FetchedPartition};
use protocol::records::{BatchError, Records, batches};
use protocol::{ErrorCode, Offset};
use tokio::task::{JoinSet, LocalSet};

use super::link::Link;
use super::schedule::Schedule;
use super::{Delays, runtime};
use crate::cluster::PATIENCE;
use crate::topics::{Route, Topic};

/// These three are the defaults of Kafka's own consumer.
const MAX_WAIT_MS: i32 = 500;
const MAX_BYTES: i32 = 50 << 20;
const PARTITION_MAX_BYTES: i32 = 1 << 20;

pub struct Reader {
    ends: Arc<OnceLock<Vec<i64>>>,
    thread: JoinHandle<Read>,
}

pub struct Read {
    /// Of whole batches, as they are stored.
    pub bytes: f64,
    /// When the last record came.
    pub last_at: Instant,
    /// From when each record was due to be sent, if there is a schedule.
    pub delays: Delays,
}

struct Progress {
    topic: Topic,
    positions: Vec<i64>,
    ends: Arc<OnceLock<Vec<i64>>>,
    schedule: Option<Schedule>,
    read: Read,
}

impl Reader {
    pub fn start(route: &Route, offsets: &[i64]) -> Self {
        Self::start_with(route, offsets, None)
    }

    /// It also checks that each record is the one that the schedule has at its offset.
    pub(super) fn start_scheduled(route: &Route, schedule: &Schedule) -> Self {
        Self::start_with(route, &schedule.first_offsets, Some(schedule.clone()))
    }

    fn start_with(route: &Route, offsets: &[i64], schedule: Option<Schedule>) -> Self {
        let (Route { topic, shares }, ends) = (route.clone(), Arc::new(OnceLock::new()));
        let read = Read { bytes: 0.0, last_at: Instant::now(), delays: Delays::default() };
        let positions = offsets.to_vec();
        let progress = Progress { topic, positions, ends: ends.clone(), schedule, read };
        let thread = thread::spawn(move || {
            let progress = Rc::new(RefCell::new(progress));
            LocalSet::new().block_on(&runtime(), async {
                let mut tasks = JoinSet::new();
                for (leader, share) in shares {
                    tasks.spawn_local(read_from(leader, share, progress.clone()));
                }
                tasks.join_all().await;
            });
            Rc::into_inner(progress).unwrap().into_inner().read
        });
        Self { ends, thread }
    }

    /// Waits until it has read up to these offsets.
    pub fn finish(self, ends: &[i64]) -> Read {
        self.ends.set(ends.to_vec()).unwrap();
        self.thread.join().expect("the consumer has failed")
    }
}

async fn read_from(leader: SocketAddr, mut share: Vec<i32>, progress: Rc<RefCell<Progress>>) {
    let mut link = Link::open(leader).await;
    loop {
        let Some(request) = progress.borrow().next_request(&share) else { return };
        let reply = link.call(&request).await;
        assert_eq!(reply.error, ErrorCode::NONE);
        let fetched = reply.topics.iter().flat_map(|topic| &topic.partitions);
        fetched.for_each(|partition| progress.borrow_mut().take(partition));
        share.rotate_left(1);
    }
}

impl Progress {
    fn next_request(&self, share: &[i32]) -> Option<FetchRequest> {
        if let Some(ends) = self.ends.get() {
            if share.iter().all(|&index| self.positions[index as usize] == ends[index as usize]) {
                return None;
            }
            assert!(self.read.last_at.elapsed() < PATIENCE, "acknowledged records do not come");
        }
        let partitions = share.iter().map(|&index| FetchPartition {
            index,
            fetch_offset: Offset(self.positions[index as usize]),
            max_bytes: PARTITION_MAX_BYTES,
            ..Default::default()
        });
        let Topic { name, id, .. } = self.topic.clone();
        Some(FetchRequest {
            max_wait_ms: MAX_WAIT_MS,
            min_bytes: 1,
            max_bytes: MAX_BYTES,
            topics: vec![FetchTopic { name, id, partitions: partitions.collect() }],
            ..Default::default()
        })
    }

    fn take(&mut self, fetched: &FetchedPartition) {
        let (name, index, now) = (&self.topic.name, fetched.index as usize, Instant::now());
        assert_eq!(fetched.error, ErrorCode::NONE, "reading {name}-{index}");
        // A reply may end within a batch.
        for batch in batches(&fetched.records).filter(|it| *it != Err(BatchError::Truncated)) {
            let batch = batch.unwrap();
            batch.verify().unwrap();
            let first = self.positions[index];
            assert_eq!(batch.header.base_offset.0, first, "the next batch of {name}-{index}");
            self.positions[index] = batch.header.next_offset().0;
            self.read.bytes += batch.header.size as f64;
            self.read.last_at = now;
            let Some(schedule) = &self.schedule else { continue };
            for (offset, record) in (first..).zip(Records(&batch.payload)) {
                let number = schedule.number_at(index, offset);
                let is_expected = record.unwrap().value == Some(&Schedule::value_of(number));
                assert!(is_expected, "{name}-{index} has another record at {offset}");
                schedule.time(number, now, &mut self.read.delays);
            }
        }
    }
}
