//! What a paced producer has yet to have acknowledged, and which broker it goes to.
//!
//! As Kafka's producer does, it sends at once while a connection has room, gathers records into
//! batches while it has none, and sends a batch again until some leader takes it.

use std::collections::{BTreeMap, VecDeque};
use std::io::Write;
use std::net::{Shutdown, TcpStream};
use std::time::{Duration, Instant};

use bytes::Bytes;
use protocol::messages::{ProduceReply, ProducedPartition};
use protocol::{BrokerId, ErrorCode, LeaderEpoch};

use super::Delays;
use super::link::frame_of;
use super::schedule::Schedule;
use crate::support::{Sequence, batch};
use crate::topics::Topic;

/// These two are the defaults of Kafka's own producer.
const MAX_IN_FLIGHT: usize = 5;
const MAX_BATCH_RECORDS: i64 = 16;
/// After so long without a reply, the leader may have frozen and been replaced.
const SUSPICIOUS_WAIT: Duration = Duration::from_millis(250);
pub const RETRIABLE: [ErrorCode; 7] = [
    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode::UNKNOWN_TOPIC_ID,
    ErrorCode::LEADER_NOT_AVAILABLE,
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::REQUEST_TIMED_OUT,
    ErrorCode::NOT_ENOUGH_REPLICAS,
    ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
];

pub struct Outbox {
    topic: Topic,
    schedule: Schedule,
    producer_id: i64,
    queues: Vec<Queue>,
    lines: BTreeMap<BrokerId, Line>,
    pub delays: Delays,
}

/// One partition's records, by the offsets that they must get.
struct Queue {
    leader: Option<BrokerId>,
    leader_epoch: LeaderEpoch,
    /// It grows whenever all is to be sent again, which makes the replies under way moot.
    attempt: u32,
    acknowledged_end: i64,
    batched_end: i64,
    due_end: i64,
    /// The unacknowledged ones, each with its end.
    batches: VecDeque<(Bytes, i64)>,
    /// How many of those this attempt has sent.
    sent_count: usize,
}

struct Line {
    stream: TcpStream,
    /// For each request, its partitions with their attempts.
    unanswered: VecDeque<Vec<(i32, u32)>>,
}

impl Outbox {
    pub fn new(topic: &Topic, schedule: &Schedule, producer_id: i64) -> Self {
        let queues = schedule.first_offsets.iter().map(|&end| Queue {
            leader: None,
            leader_epoch: LeaderEpoch::NONE,
            attempt: 0,
            acknowledged_end: end,
            batched_end: end,
            due_end: end,
            batches: VecDeque::new(),
            sent_count: 0,
        });
        let (topic, schedule, queues) = (topic.clone(), schedule.clone(), queues.collect());
        let (lines, delays) = (BTreeMap::new(), Delays::default());
        Self { topic, schedule, producer_id, queues, lines, delays }
    }

    pub fn push(&mut self, number: u32) {
        self.queues[number as usize % self.topic.partition_count].due_end += 1;
    }

    /// Where the partitions end, once nothing is left to acknowledge.
    pub fn final_ends(&self) -> Option<Vec<i64>> {
        let end = |it: &Queue| (it.acknowledged_end == it.due_end).then_some(it.due_end);
        self.queues.iter().map(end).collect()
    }

    pub fn doubts_leaders(&self) -> bool {
        self.queues.iter().enumerate().any(|(index, queue)| {
            let oldest = self.schedule.number_at(index, queue.acknowledged_end);
            let is_late = self.schedule.due_at(oldest).elapsed() > SUSPICIOUS_WAIT;
            queue.leader.is_none() || (is_late && queue.acknowledged_end < queue.due_end)
        })
    }

    /// It never goes back to a deposed leader, which lacks the later batches.
    pub fn hear_of(&mut self, index: i32, leader: BrokerId, epoch: LeaderEpoch) {
        let queue = &mut self.queues[index as usize];
        if leader.is_some() && epoch >= queue.leader_epoch {
            queue.leader_epoch = epoch;
            if queue.leader != Some(leader) {
                queue.start_over(Some(leader));
            }
        }
    }

    pub fn connected(&mut self, broker: BrokerId, stream: TcpStream) {
        self.lines.insert(broker, Line { stream, unanswered: VecDeque::new() });
    }

    pub fn disconnected(&mut self, broker: BrokerId) {
        self.lines.remove(&broker);
        let led = self.queues.iter_mut().filter(|queue| queue.leader == Some(broker));
        led.for_each(|queue| queue.start_over(None));
    }

    pub fn hang_up(&self) {
        self.lines.values().for_each(Line::hang_up);
    }

    pub fn answered(&mut self, broker: BrokerId, reply: &ProduceReply, now: Instant) {
        let asked = self.lines.get_mut(&broker).unwrap().unanswered.pop_front().unwrap();
        for (index, attempt) in asked {
            let produced = reply.topics[0].partitions.iter().find(|it| it.index == index).unwrap();
            if attempt == self.queues[index as usize].attempt {
                self.settle(produced, now);
            }
        }
    }

    fn settle(&mut self, produced: &ProducedPartition, now: Instant) {
        let (name, index, error) = (&self.topic.name, produced.index as usize, produced.error);
        let queue = &mut self.queues[index];
        if error.is_error() {
            assert!(RETRIABLE.contains(&error), "{name}-{index} refused a write with {error}");
            queue.start_over(None);
            let hint = &produced.current_leader;
            if hint.leader_epoch > queue.leader_epoch {
                self.hear_of(produced.index, hint.leader, hint.leader_epoch);
            }
            return;
        }
        let (start, (_, end)) = (queue.acknowledged_end, queue.batches.pop_front().unwrap());
        assert_eq!(produced.base_offset.0, start, "{name}-{index} has lost or doubled records");
        queue.acknowledged_end = end;
        queue.sent_count -= 1;
        for offset in start..end {
            self.schedule.time(self.schedule.number_at(index, offset), now, &mut self.delays);
        }
    }

    /// Sends all that there is room for.
    pub fn send(&mut self) {
        for (&broker, line) in &mut self.lines {
            while line.unanswered.len() < MAX_IN_FLIGHT {
                let (mut batches, mut asked) = (Vec::new(), Vec::new());
                for (index, queue) in self.queues.iter_mut().enumerate() {
                    if queue.leader == Some(broker)
                        && let Some(batch) = queue.next(index, &self.schedule, self.producer_id)
                    {
                        batches.push((index as i32, batch));
                        asked.push((index as i32, queue.attempt));
                    }
                }
                if asked.is_empty() {
                    break;
                }
                line.unanswered.push_back(asked);
                if line.stream.write_all(&frame_of(&self.topic.produce(batches))).is_err() {
                    line.hang_up();
                }
            }
        }
    }
}

impl Line {
    /// The thread that reads the replies notices it.
    fn hang_up(&self) {
        let _ = self.stream.shutdown(Shutdown::Both);
    }
}

impl Queue {
    fn start_over(&mut self, leader: Option<BrokerId>) {
        (self.leader, self.attempt, self.sent_count) = (leader, self.attempt + 1, 0);
    }

    fn next(&mut self, index: usize, schedule: &Schedule, producer_id: i64) -> Option<Bytes> {
        if self.sent_count == self.batches.len() {
            // An unknown producer may start at any sequence, so a second batch could overtake.
            let first_offset = schedule.first_offsets[index];
            let room = if self.acknowledged_end == first_offset { 1 } else { MAX_IN_FLIGHT };
            let (start, end) = (self.batched_end, self.batched_end + MAX_BATCH_RECORDS);
            if start == self.due_end || self.batches.len() == room {
                return None;
            }
            self.batched_end = end.min(self.due_end);
            let numbers = (start..self.batched_end).map(|offset| schedule.number_at(index, offset));
            let values: Vec<_> = numbers.map(Schedule::value_of).collect();
            let sequence = Sequence { producer_id, first: (start - first_offset) as i32 };
            self.batches.push_back((batch(&values, Some(sequence)), self.batched_end));
        }
        self.sent_count += 1;
        Some(self.batches[self.sent_count - 1].0.clone())
    }
}
