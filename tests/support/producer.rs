//! An idempotent producer for one partition, with pipelining and retries.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::thread::sleep;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use protocol::ErrorCode;
use protocol::records::{Batch, Compression, Record};

use super::client::address_of;
use super::{Client, Connection, PATIENCE, TopicPartition};

pub const ACKS_ALL: i16 = -1;
/// A broker recognises a producer's last five batches.
const MAX_IN_FLIGHT: usize = 5;
const BACKOFF: Duration = Duration::from_millis(5);
/// OUT_OF_ORDER_SEQUENCE_NUMBER is not among them: for the oldest batch, it means lost records.
const RETRIABLE: [ErrorCode; 5] = [
    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::REQUEST_TIMED_OUT,
    ErrorCode::NOT_ENOUGH_REPLICAS,
    ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
];

#[derive(Clone, Copy, Debug)]
pub struct Sequence {
    pub producer_id: i64,
    pub first: i32,
}

pub fn batch(values: &[impl AsRef<[u8]>], sequence: Option<Sequence>) -> Bytes {
    let records: Vec<_> = (0..).zip(values).map(|(at, it)| Record::new(at, it.as_ref())).collect();
    let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    let mut batch = Batch::build(now_ms, &records, Compression::default()).unwrap();
    if let Some(Sequence { producer_id, first }) = sequence {
        let header = &mut batch.header;
        (header.producer_id, header.producer_epoch, header.base_sequence) = (producer_id, 0, first);
        batch.seal();
    }
    batch.to_vec().into()
}

/// What became of the oldest unacknowledged batch.
#[derive(Debug)]
pub enum Outcome {
    Acknowledged {
        base_offset: i64,
    },
    /// The connection broke with the batch unanswered. It will be sent again.
    Interrupted {
        broker: i32,
        sent_at: Instant,
    },
    /// It will be sent again.
    Postponed,
    /// No retry can help.
    Refused(String),
}

pub struct Producer {
    /// How long it waits for a reply before it looks for the leader again.
    pub patience: Duration,
    /// The error in the last reply.
    pub last_error: ErrorCode,
    client: Client,
    partition: TopicPartition,
    acks: i16,
    next: Sequence,
    unacknowledged: VecDeque<Bytes>,
    /// For those at the front of `unacknowledged` that the current connection has carried.
    sent_at: VecDeque<Instant>,
    leader: Option<(i32, Connection)>,
    hint: Option<(i32, SocketAddr)>,
    /// The highest that it has heard of. As Kafka's clients do, it never goes back to a deposed
    /// leader, which lacks its later batches and would call the next one out of order.
    leader_epoch: i32,
    is_known_to_leader: bool,
}

impl Producer {
    #[track_caller]
    pub fn new(client: &Client, partition: &TopicPartition, acks: i16) -> Self {
        Self {
            patience: PATIENCE,
            last_error: ErrorCode::NONE,
            client: client.clone(),
            partition: partition.clone(),
            acks,
            next: Sequence { producer_id: client.producer_id(), first: 0 },
            unacknowledged: VecDeque::new(),
            sent_at: VecDeque::new(),
            leader: None,
            hint: None,
            leader_epoch: 0,
            is_known_to_leader: false,
        }
    }

    pub fn unacknowledged(&self) -> usize {
        self.unacknowledged.len()
    }

    pub fn has_room(&self) -> bool {
        // An unknown producer may start at any sequence, so a second batch could overtake the first.
        self.unacknowledged() < if self.is_known_to_leader { MAX_IN_FLIGHT } else { 1 }
    }

    /// Queues one batch.
    pub fn push(&mut self, values: &[impl AsRef<[u8]>]) {
        assert!(self.has_room());
        self.unacknowledged.push_back(batch(values, Some(self.next)));
        self.next.first += values.len() as i32;
    }

    /// Sends what is queued. Returns the broker that now owes a reply, if there is one.
    pub fn send(&mut self) -> Option<i32> {
        if self.leader.is_none() {
            let (id, address) = self.hint.take().or_else(|| self.look_up_leader())?;
            self.leader = Some((id, Connection::open_with(address, self.patience).ok()?));
        }
        let (id, connection) = self.leader.as_mut()?;
        for batch in self.unacknowledged.range(self.sent_at.len()..) {
            // `receive` meets the same error, after the replies that came before it.
            let _ = connection.send_batch(&self.partition, self.acks, batch);
            self.sent_at.push_back(Instant::now());
        }
        (!self.sent_at.is_empty()).then_some(*id)
    }

    fn look_up_leader(&mut self) -> Option<(i32, SocketAddr)> {
        let state = self.client.state(&self.partition)?;
        state.leader_address().filter(|_| self.is_latest(state.leader_epoch))
    }

    fn is_latest(&mut self, leader_epoch: i32) -> bool {
        self.leader_epoch = self.leader_epoch.max(leader_epoch);
        self.leader_epoch == leader_epoch
    }

    /// Waits for one reply. Call [`Self::send`] first.
    pub fn receive(&mut self) -> Outcome {
        let (Some((broker, connection)), Some(sent_at)) =
            (&mut self.leader, self.sent_at.pop_front())
        else {
            return self.start_over(Outcome::Postponed);
        };
        let broker = *broker;
        let Ok(reply) = connection.receive_produced() else {
            return self.start_over(Outcome::Interrupted { broker, sent_at });
        };
        let produced = &reply.topics[0].partitions[0];
        self.last_error = produced.error;
        match produced.error {
            ErrorCode::NONE => {
                self.unacknowledged.pop_front();
                self.is_known_to_leader = true;
                Outcome::Acknowledged { base_offset: produced.base_offset.0 }
            }
            error if RETRIABLE.contains(&error) => {
                let named = produced.current_leader.leader;
                let node = reply.node_endpoints.iter().find(|node| node.id == named);
                let is_latest = self.is_latest(produced.current_leader.leader_epoch.0);
                self.hint = node.filter(|_| is_latest).map(|node| (named.0, address_of(node)));
                self.start_over(Outcome::Postponed)
            }
            error => Outcome::Refused(format!(
                "broker {broker} refused a write to {} with {error}: {}",
                self.partition,
                produced.error_message.as_deref().unwrap_or_default()
            )),
        }
    }

    /// Later replies on this connection are moot, as everything is sent again in order.
    fn start_over(&mut self, outcome: Outcome) -> Outcome {
        self.leader = None;
        self.sent_at.clear();
        sleep(BACKOFF);
        outcome
    }

    /// Retries until the oldest batch is acknowledged, and returns its base offset.
    #[track_caller]
    pub fn acknowledgement(&mut self) -> i64 {
        let deadline = Instant::now() + PATIENCE;
        loop {
            self.send();
            match self.receive() {
                Outcome::Acknowledged { base_offset } => return base_offset,
                Outcome::Refused(why) => panic!("{why}"),
                _ => assert!(Instant::now() < deadline, "{} takes no write", self.partition),
            }
        }
    }

    /// Writes each value as a batch, with the pipeline full, and returns the offsets.
    #[track_caller]
    pub fn write_each(&mut self, values: &[impl AsRef<[u8]>]) -> Vec<i64> {
        let mut offsets = Vec::new();
        for value in values {
            if !self.has_room() {
                offsets.push(self.acknowledgement());
            }
            self.push(&[value]);
        }
        while self.unacknowledged() > 0 {
            offsets.push(self.acknowledgement());
        }
        offsets
    }
}
