//! The clients that write and read under the faults, and what they remember of it.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use protocol::ErrorCode;

use crate::history::{RecordId, Sighting};
use crate::random::Random;
use crate::support::{
    ACKS_ALL, Client, Connection, Consumer, Outcome, PATIENCE, Producer, TopicPartition,
};

/// With two, a batch that is cut and sent again is unlikely to get its old offset.
pub const WRITERS_PER_PARTITION: usize = 2;
const MAX_BATCH_RECORDS: usize = 4;
const POLLS_PER_REPLICA: usize = 4;
const READER_PAUSE: Duration = Duration::from_millis(15);
const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// Of a partition's writers, one soon leaves a silent leader, and the other sees what it does next.
const WRITER_PATIENCE: [Duration; WRITERS_PER_PARTITION] =
    [Duration::from_millis(400), Duration::from_secs(3)];

/// The errors that faults can justify. A broker serves nobody before it knows the topic, and no
/// disk fails, so any other is an anomaly.
const WRITE_ERRORS: &[ErrorCode] = &[
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::REQUEST_TIMED_OUT,
    ErrorCode::NOT_ENOUGH_REPLICAS,
    ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
];
/// A replica may be behind the one that the consumer read before.
const FETCH_ERRORS: &[ErrorCode] = &[
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::OFFSET_NOT_AVAILABLE,
    ErrorCode::OFFSET_OUT_OF_RANGE,
];
const END_ERRORS: &[ErrorCode] = &[
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::OFFSET_NOT_AVAILABLE,
    ErrorCode::FENCED_LEADER_EPOCH,
    ErrorCode::UNKNOWN_LEADER_EPOCH,
];

pub struct Workload {
    pub client: Client,
    pub addresses: BTreeMap<i32, SocketAddr>,
    pub partitions: Vec<TopicPartition>,
    /// For each writer, the broker that owes it a reply.
    pub awaited: Vec<Mutex<Option<i32>>>,
    /// For each writer, how many batches.
    pub acknowledged: Vec<AtomicUsize>,
    pub is_quorum_lost: AtomicBool,
    /// Writers keep their pipelines full around a blow. Doing so always would starve restarts.
    pub is_surging: AtomicBool,
    pub is_over: AtomicBool,
    /// What went wrong outside the history. The first entry ends the faults.
    pub troubles: Mutex<Vec<String>>,
}

/// A batch that a broker was sent and never answered.
pub struct Interruption {
    pub broker: i32,
    pub sent_at: Instant,
    pub noticed_at: Instant,
}

#[derive(Default)]
pub struct Written {
    pub sent: u64,
    pub acknowledged: Vec<Sighting>,
    /// Records that were both sent and acknowledged while the quorum was lost.
    pub without_quorum: usize,
    pub interruptions: Vec<Interruption>,
}

#[derive(Default)]
pub struct Consumed {
    pub sightings: Vec<Sighting>,
    pub from_followers: usize,
}

impl Workload {
    pub fn new(addresses: BTreeMap<i32, SocketAddr>, partitions: Vec<TopicPartition>) -> Self {
        let writers = partitions.len() * WRITERS_PER_PARTITION;
        Self {
            client: Client::new(addresses.values().copied()),
            addresses,
            partitions,
            awaited: (0..writers).map(|_| Mutex::default()).collect(),
            acknowledged: (0..writers).map(|_| AtomicUsize::new(0)).collect(),
            is_quorum_lost: AtomicBool::new(false),
            is_surging: AtomicBool::new(false),
            is_over: AtomicBool::new(false),
            troubles: Mutex::default(),
        }
    }

    pub fn partition_of(&self, writer: usize) -> &TopicPartition {
        &self.partitions[writer / WRITERS_PER_PARTITION]
    }

    pub fn has_trouble(&self) -> bool {
        !self.troubles.lock().is_empty()
    }

    fn judge(&self, error: ErrorCode, justified: &[ErrorCode], request: &str, of: &TopicPartition) {
        if error.is_error() && !justified.contains(&error) {
            self.troubles.lock().push(format!("{request} {of} got {error}"));
        }
    }

    /// Writes until the round is over and every batch is acknowledged.
    pub fn write(&self, writer: usize, mut random: Random) -> Written {
        let mut producer = Producer::new(&self.client, self.partition_of(writer), ACKS_ALL);
        let (mut written, mut batches) = (Written::default(), VecDeque::<Vec<RecordId>>::new());
        producer.patience = WRITER_PATIENCE[writer % WRITERS_PER_PARTITION];
        let (mut over_since, mut began_without_quorum) = (None, false);
        let trouble = loop {
            let is_over = self.is_over.load(SeqCst);
            if is_over && batches.is_empty() {
                return written;
            }
            if batches.is_empty() {
                sleep(random.up_to_ms(30));
                began_without_quorum = self.is_quorum_lost.load(SeqCst);
            }
            while !is_over
                && producer.has_room()
                && (batches.is_empty() || self.is_surging.load(SeqCst))
            {
                let numbers = (written.sent..).take(1 + random.below(MAX_BATCH_RECORDS));
                let records: Vec<_> =
                    numbers.map(|number| RecordId { writer: writer as u32, number }).collect();
                producer.push(&records.iter().copied().map(RecordId::to_value).collect::<Vec<_>>());
                written.sent += records.len() as u64;
                batches.push_back(records);
            }
            let awaited = producer.send();
            *self.awaited[writer].lock() = awaited;
            let outcome = producer.receive();
            *self.awaited[writer].lock() = None;
            self.judge(producer.last_error, WRITE_ERRORS, "a write to", self.partition_of(writer));
            match outcome {
                Outcome::Acknowledged { base_offset } => {
                    let records = batches.pop_front().unwrap();
                    if began_without_quorum && self.is_quorum_lost.load(SeqCst) {
                        written.without_quorum += records.len();
                    }
                    let placed = (base_offset..).zip(records);
                    let sightings = placed.map(|(offset, record)| Sighting { offset, record });
                    written.acknowledged.extend(sightings);
                    self.acknowledged[writer].fetch_add(1, SeqCst);
                }
                Outcome::Refused(why) => break why,
                _ if is_over
                    && over_since.get_or_insert_with(Instant::now).elapsed() > PATIENCE =>
                {
                    break format!("{} took no write for {PATIENCE:?}", self.partition_of(writer));
                }
                Outcome::Interrupted { broker, sent_at } => {
                    let noticed_at = Instant::now();
                    written.interruptions.push(Interruption { broker, sent_at, noticed_at });
                }
                Outcome::Postponed => sleep(RETRY_PAUSE),
            }
        };
        self.troubles.lock().push(trouble);
        written
    }

    /// Follows the partition's end, moving from replica to replica.
    pub fn consume(&self, partition: &TopicPartition, mut random: Random) -> Consumed {
        let (mut consumer, mut consumed) = (Consumer::new(partition, 0), Consumed::default());
        while !self.is_over.load(SeqCst) {
            sleep(READER_PAUSE);
            let Some(state) = self.client.state(partition) else { continue };
            let replica = random.pick(&state.replicas);
            for _ in 0..POLLS_PER_REPLICA {
                let polled = consumer.poll(self.addresses[&replica]);
                self.judge(consumer.last_error, FETCH_ERRORS, "a fetch from", partition);
                let Some(records) = polled else { break };
                if state.leader != Some(replica) {
                    consumed.from_followers += records.len();
                }
                let sightings = records.iter().map(|stored| Sighting {
                    offset: stored.offset,
                    record: RecordId::from_value(&stored.value),
                });
                consumed.sightings.extend(sightings);
                sleep(READER_PAUSE);
            }
        }
        consumed
    }

    /// Asks each leader in turn for the partition's end, for as long as it answers.
    pub fn watch_end(&self, partition: &TopicPartition) -> Vec<i64> {
        let (mut ends, mut epoch) = (Vec::new(), 0);
        while !self.is_over.load(SeqCst) {
            sleep(READER_PAUSE);
            // A deposed leader may rightly show an older end, so it is never asked again.
            let state = self.client.state(partition).filter(|state| state.leader_epoch >= epoch);
            let Some(state) = state else { continue };
            let Some((_, address)) = state.leader_address() else { continue };
            let Ok(mut leader) = Connection::open_impatient(address) else { continue };
            epoch = state.leader_epoch;
            while !self.is_over.load(SeqCst)
                && let Ok(answer) = leader.visible_end(partition, epoch)
            {
                let error = answer.err().unwrap_or(ErrorCode::NONE);
                self.judge(error, END_ERRORS, "a request for the end of", partition);
                let Ok(end) = answer else { break };
                ends.push(end);
                sleep(READER_PAUSE);
            }
        }
        ends
    }
}
