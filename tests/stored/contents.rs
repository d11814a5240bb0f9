//! What the stored directories hold.

use protocol::records::{Batch, Codec, Record};
use protocol::{LeaderEpoch, Offset};

use crate::support::TopicPartition;

pub const CLUSTER_ID: &str = "stored-format";
/// Where the node was when it wrote them: a loopback address that nothing else uses.
pub const BROKER_ADDRESS: &str = "127.84.77.1:20901";
pub const CONTROLLER_ADDRESS: &str = "127.84.77.1:20902";
pub const CLUSTER_SETTING: &str = "message.max.bytes=777777";
pub const PRODUCER_ID: i64 = 0;
pub const FORMAT_1_TOPIC_IDS: [u128; 3] = [
    0x5a7a84bc25454c62fcdf99432d2cc731,
    0x5fb41a791b3e46eff39c5ed09c8da4c8,
    0x79da66e773564571a60f06973f74fcfd,
];

/// For each log. A third of them came from each of three processes.
pub const BATCHES: usize = 15;
const BATCH_RECORDS: usize = 3;
const EPOCHS: [i32; 3] = [0, 2, 4];
const FIRST_TIMESTAMP: i64 = 1_700_000_000_000;
/// It lies inside a batch, and beyond the first segment.
pub const TRIMMED_START: i64 = 19;

pub struct Topic {
    pub name: &'static str,
    pub partitions: usize,
    pub settings: &'static [&'static str],
}

const FOR_EVER: &str = "retention.ms=-1";
const SMALL_SEGMENTS: &str = "internal.segment.bytes=1024";
pub const TOPICS: [Topic; 3] = [
    Topic { name: "idempotent", partitions: 1, settings: &[FOR_EVER, SMALL_SEGMENTS] },
    // The second partition is empty.
    Topic { name: "packed", partitions: 2, settings: &[FOR_EVER, "index.interval.bytes=200"] },
    Topic { name: "trimmed", partitions: 1, settings: &[FOR_EVER, SMALL_SEGMENTS] },
];

pub struct Log {
    pub partition: TopicPartition,
    pub start: i64,
    pub batches: Vec<Batch<'static>>,
}

impl Log {
    pub fn end(&self) -> i64 {
        self.batches.last().map_or(0, |last| last.header.next_offset().0)
    }
}

pub fn logs() -> Vec<Log> {
    let log = |topic: &Topic, index: usize| {
        let partition = TopicPartition { topic: topic.name.into(), index: index as i32 };
        let stored = |number| {
            let mut batch = sent(&partition, number);
            batch.header.base_offset = Offset((number * BATCH_RECORDS) as i64);
            batch.header.leader_epoch = LeaderEpoch(EPOCHS[number * EPOCHS.len() / BATCHES]);
            batch
        };
        let batches = (0..if index == 0 { BATCHES } else { 0 }).map(stored).collect();
        Log { partition, start: if topic.name == "trimmed" { TRIMMED_START } else { 0 }, batches }
    };
    TOPICS.iter().flat_map(|topic| (0..topic.partitions).map(move |at| log(topic, at))).collect()
}

/// A batch as its producer sent it.
pub fn sent(partition: &TopicPartition, number: usize) -> Batch<'static> {
    let first = number * BATCH_RECORDS;
    let value = |offset| format!("the record at offset {offset} of {partition}");
    let values: Vec<_> = (first..first + BATCH_RECORDS).map(value).collect();
    let records: Vec<_> = (0..).zip(&values).map(|(at, it)| Record::new(at, it.as_ref())).collect();
    let codec = match partition.topic.as_str() {
        "packed" => Codec::ALL[number % Codec::ALL.len()],
        _ => Codec::None,
    };
    let timestamp = FIRST_TIMESTAMP + 1000 * number as i64;
    let mut batch = Batch::build(timestamp, &records, codec.into()).unwrap();
    if partition.topic == "idempotent" {
        let header = &mut batch.header;
        (header.producer_id, header.producer_epoch) = (PRODUCER_ID, 0);
        header.base_sequence = first as i32;
        batch.seal();
    }
    batch
}
