//! Producers.

use std::collections::VecDeque;
use std::pin::pin;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use protocol::ErrorCode;
use protocol::messages::{InitProducerIdRequest, ProducePartition, ProduceRequest, ProduceTopic};
use protocol::records::{Batch, Codec, Record};
use tokio::time::{Instant, sleep};

use super::keyed::Keyed;
use super::{Connection, Desk, Pace};
use crate::dice::Random;
use crate::history::{RecordId, Sighting};
use crate::machine::WALL_START_MS;
use crate::setup::{is_compacted, is_trimmed};
use crate::trace;

/// A broker recognises a producer's last five batches.
const MAX_IN_FLIGHT: usize = 5;
/// OUT_OF_ORDER_SEQUENCE_NUMBER is not among them: for the oldest batch, it means lost records.
const RETRIABLE: [ErrorCode; 7] = [
    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode::UNKNOWN_TOPIC_ID,
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::REQUEST_TIMED_OUT,
    ErrorCode::NOT_ENOUGH_REPLICAS,
    ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND,
    ErrorCode::KAFKA_STORAGE_ERROR,
];

struct Pending {
    request: ProduceRequest,
    records: Vec<RecordId>,
    since_ms: u64,
}

struct Writer {
    desk: Arc<Desk>,
    number: u32,
    producer_id: Option<i64>,
    written: u64,
    unacknowledged: VecDeque<Pending>,
    max_in_flight: usize,
}

enum Stumble {
    Retry,
    /// The partition has deleted all of this producer's batches, and with them its sequence.
    Forgotten,
}

impl Writer {
    fn new(desk: &Arc<Desk>, producer_id: Option<i64>) -> Self {
        let (desk, unacknowledged) = (desk.clone(), VecDeque::new());
        let number = desk.office.next_client.fetch_add(1, Relaxed);
        // An unknown producer may start at any sequence, so a second batch could overtake the first.
        Self { desk, number, producer_id, written: 0, unacknowledged, max_in_flight: 1 }
    }

    fn next_batch(&mut self, acks: i16, random: &mut Random) -> Pending {
        let first = self.written;
        self.written += random.pick(&[1, 1, 1, 2, 4]);
        self.desk.history.lock().sent.insert(self.number, self.written);
        let ids = (first..self.written).map(|number| RecordId { writer: self.number, number });
        let values = Vec::from_iter(ids.clone().map(RecordId::to_value));
        let keyed = Vec::from_iter(ids.clone().map(Keyed::new));
        let records: Vec<_> = match is_compacted(&self.desk.topic) {
            true => (0..).zip(&keyed).map(|(at, keyed)| keyed.record(at)).collect(),
            false => (0..).zip(&values).map(|(at, value)| Record::new(at, value)).collect(),
        };
        let codec = if random.percent(10) { Codec::Snappy } else { Codec::None };
        let since_ms = trace::now_ms();
        let mut batch =
            Batch::build(WALL_START_MS + since_ms as i64, &records, codec.into()).unwrap();
        if let Some(id) = self.producer_id {
            let header = &mut batch.header;
            (header.producer_id, header.producer_epoch, header.base_sequence) =
                (id, 0, first as i32);
            batch.seal();
        }
        let id = self.desk.id;
        let partitions =
            vec![ProducePartition { index: id.index, records: Some(batch.to_vec().into()) }];
        let request = ProduceRequest {
            transactional_id: None,
            acks,
            timeout_ms: self.desk.office.patience.as_millis() as i32 * 3 / 4,
            topics: vec![ProduceTopic { id: id.topic, partitions, ..Default::default() }],
        };
        Pending { request, records: ids.collect(), since_ms }
    }

    /// Sends again all that is unacknowledged, and then goes on, until the work is over.
    async fn pipeline(
        &mut self,
        mut leader: Connection,
        random: &mut Random,
    ) -> Result<(), Stumble> {
        let desk = self.desk.clone();
        let office = &desk.office;
        for pending in &self.unacknowledged {
            leader.send(&pending.request).await.ok_or(Stumble::Retry)?;
        }
        let mut silence = pin!(sleep(office.patience));
        loop {
            let is_over = office.pace.get() == Pace::Over;
            if self.unacknowledged.is_empty() {
                if is_over {
                    return Ok(());
                }
                silence.as_mut().reset(Instant::now() + office.patience);
            }
            let has_room = !is_over && self.unacknowledged.len() < self.max_in_flight;
            tokio::select! {
                biased;
                reply = leader.receive::<ProduceRequest>() => {
                    let produced = reply.ok_or(Stumble::Retry)?.topics.remove(0).partitions.remove(0);
                    self.settle_oldest(leader.broker, produced.error, produced.base_offset.0)?;
                    silence.as_mut().reset(Instant::now() + office.patience);
                }
                () = desk.dawdle(14, 900, random), if has_room => {
                    let pending = self.next_batch(-1, random);
                    self.unacknowledged.push_back(pending);
                    let request = &self.unacknowledged.back().unwrap().request;
                    leader.send(request).await.ok_or(Stumble::Retry)?;
                }
                () = &mut silence => return Err(Stumble::Retry),
            }
        }
    }

    fn settle_oldest(&mut self, broker: i32, error: ErrorCode, base: i64) -> Result<(), Stumble> {
        let Desk { topic, id, history, progress, .. } = &*self.desk;
        if error == ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER && is_trimmed(topic) {
            let acknowledged = &history.lock().acknowledged;
            let last = acknowledged.iter().rfind(|seen| seen.record.writer == self.number);
            progress.lock().forgotten.push(last.map_or(i64::MAX, |last| last.offset));
            return Err(Stumble::Forgotten);
        } else if error.is_error() {
            if !RETRIABLE.contains(&error) {
                let index = id.index;
                trace::fail(format_args!(
                    "{topic}-{index}: broker {broker} refused a write with {error}"
                ));
            }
            return Err(Stumble::Retry);
        }
        let Pending { records, since_ms, .. } = self.unacknowledged.pop_front().unwrap();
        let sightings = (base..).zip(records).map(|(offset, record)| Sighting { offset, record });
        history.lock().acknowledged.extend(sightings);
        let latest_ms = &mut progress.lock().acknowledged_since_ms;
        *latest_ms = since_ms.max(*latest_ms);
        self.max_in_flight = if is_trimmed(topic) { 1 } else { MAX_IN_FLIGHT };
        Ok(())
    }
}

/// Under acks=all, with pipelining, and with retries for ever.
pub async fn write_idempotently(desk: Arc<Desk>, mut random: Random) {
    desk.progress.lock().busy_writers += 1;
    let mut writer = Writer::new(&desk, Some(new_producer_id(&desk, &mut random).await));
    loop {
        let leader = desk.look_up(&mut random).await.leader.0;
        let outcome = match desk.office.connect(leader).await {
            Some(leader) => writer.pipeline(leader, &mut random).await,
            None => Err(Stumble::Retry),
        };
        match outcome {
            Ok(()) => return desk.progress.lock().busy_writers -= 1,
            Err(Stumble::Retry) => desk.dawdle(20, 500, &mut random).await,
            Err(Stumble::Forgotten) => {
                writer = Writer::new(&desk, Some(new_producer_id(&desk, &mut random).await));
            }
        }
    }
}

async fn new_producer_id(desk: &Desk, random: &mut Random) -> i64 {
    loop {
        let (broker, request) =
            (random.pick(&desk.office.brokers), InitProducerIdRequest::default());
        match desk.office.call(broker, &request).await {
            Some(reply) if !reply.error.is_error() => return reply.producer_id,
            _ => sleep(Duration::from_millis(50)).await,
        }
    }
}

/// Under acks=0 or acks=1, which gives logs the tails that elections cut. Each connection is a
/// writer of its own, since a late request on one may follow those on the next.
pub async fn write_carelessly(desk: Arc<Desk>, mut random: Random) {
    let office = &desk.office;
    while office.pace.get() != Pace::Over {
        let (mut writer, acks) = (Writer::new(&desk, None), random.pick(&[0, 1, 1, 1]));
        let leader = desk.look_up(&mut random).await.leader.0;
        let Some(mut leader) = office.connect(leader).await else { continue };
        for _ in 0..random.between(20, 200) {
            desk.dawdle(14, 1500, &mut random).await;
            if office.pace.get() == Pace::Over {
                return;
            }
            let request = writer.next_batch(acks, &mut random).request;
            let went_well = match acks {
                0 => leader.send(&request).await.is_some(),
                _ => (leader.call(&request).await)
                    .is_some_and(|reply| !reply.topics[0].partitions[0].error.is_error()),
            };
            if !went_well {
                break;
            }
        }
    }
}
