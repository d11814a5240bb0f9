//! The clients that write and read while nodes die, and what they remember of it.

use std::collections::{BTreeMap, VecDeque};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::thread::sleep;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::history::{RecordId, Sighting};
use crate::random::Random;
use crate::support::{
    ACKS_ALL, Client, Connection, Consumer, Outcome, PATIENCE, Producer, TopicPartition,
};

/// With two, a batch that is cut and sent again is unlikely to get its old offset.
pub const WRITERS_PER_PARTITION: usize = 2;
const MAX_BATCH_RECORDS: usize = 4;
const POLLS_PER_REPLICA: usize = 4;
const READER_PAUSE: Duration = Duration::from_millis(5);

pub struct Workload {
    pub client: Client,
    pub addresses: BTreeMap<i32, SocketAddr>,
    pub partitions: Vec<TopicPartition>,
    /// For each writer, the broker that owes it a reply.
    pub awaited: Vec<Mutex<Option<i32>>>,
    /// Writers keep their pipelines full around a kill. Doing so always would starve restarts.
    pub is_surging: AtomicBool,
    pub is_over: AtomicBool,
    /// What went wrong outside the history. The first entry ends the kills.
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
    pub interruptions: Vec<Interruption>,
}

#[derive(Default)]
pub struct Consumed {
    pub sightings: Vec<Sighting>,
    pub from_followers: usize,
}

/// The id, and then padding that follows from it.
fn encode(RecordId { writer, number }: RecordId) -> Vec<u8> {
    let padding = vec![number as u8; (number * 37 % 100) as usize];
    [&writer.to_be_bytes()[..], &number.to_be_bytes(), &padding].concat()
}

pub fn decode(value: &[u8]) -> RecordId {
    let writer = u32::from_be_bytes(value[..4].try_into().unwrap());
    let record = RecordId { writer, number: u64::from_be_bytes(value[4..12].try_into().unwrap()) };
    assert_eq!(value, encode(record), "{record} is damaged");
    record
}

impl Workload {
    pub fn new(addresses: BTreeMap<i32, SocketAddr>, partitions: Vec<TopicPartition>) -> Self {
        let writers = partitions.len() * WRITERS_PER_PARTITION;
        Self {
            client: Client::new(addresses.values().copied()),
            addresses,
            partitions,
            awaited: (0..writers).map(|_| Mutex::default()).collect(),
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

    /// Writes until the run is over and every batch is acknowledged.
    pub fn write(&self, writer: usize, mut random: Random) -> Written {
        let mut producer = Producer::new(&self.client, self.partition_of(writer), ACKS_ALL);
        let (mut written, mut batches) = (Written::default(), VecDeque::<Vec<RecordId>>::new());
        let mut last_progress = Instant::now();
        let trouble = loop {
            let is_over = self.is_over.load(SeqCst);
            if is_over && batches.is_empty() {
                return written;
            }
            if batches.is_empty() {
                sleep(random.up_to_ms(16));
            }
            while !is_over
                && producer.has_room()
                && (batches.is_empty() || self.is_surging.load(SeqCst))
            {
                let numbers = (written.sent..).take(1 + random.below(MAX_BATCH_RECORDS));
                let records: Vec<_> =
                    numbers.map(|number| RecordId { writer: writer as u32, number }).collect();
                producer.push(&records.iter().copied().map(encode).collect::<Vec<_>>());
                written.sent += records.len() as u64;
                batches.push_back(records);
            }
            let awaited = producer.send();
            *self.awaited[writer].lock() = awaited;
            let outcome = producer.receive();
            *self.awaited[writer].lock() = None;
            match outcome {
                Outcome::Acknowledged { base_offset } => {
                    let placed = (base_offset..).zip(batches.pop_front().unwrap());
                    let sightings = placed.map(|(offset, record)| Sighting { offset, record });
                    written.acknowledged.extend(sightings);
                    last_progress = Instant::now();
                }
                Outcome::Refused(why) => break why,
                _ if last_progress.elapsed() > PATIENCE => {
                    break format!("{} took no write for {PATIENCE:?}", self.partition_of(writer));
                }
                Outcome::Interrupted { broker, sent_at } => {
                    let noticed_at = Instant::now();
                    written.interruptions.push(Interruption { broker, sent_at, noticed_at });
                }
                Outcome::Postponed => {}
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
                let Some(records) = consumer.poll(self.addresses[&replica]) else { break };
                if state.leader != Some(replica) {
                    consumed.from_followers += records.len();
                }
                let sightings = records.iter().map(|stored| Sighting {
                    offset: stored.offset,
                    record: decode(&stored.value),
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
                && let Ok(Ok(end)) = leader.visible_end(partition, epoch)
            {
                ends.push(end);
                sleep(READER_PAUSE);
            }
        }
        ends
    }
}
