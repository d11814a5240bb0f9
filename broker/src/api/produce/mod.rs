//! Produce: check each batch, append it, and answer once it is as safe as the client asked.

mod enlist;

use std::sync::Arc;

use bytes::Bytes;
use coordinator::Producer;
use metadata::is_internal_topic;
use protocol::messages::{ProduceReply, ProduceRequest, ProducedPartition, ProducedTopic};
use protocol::records::{Batch, BatchHeader, Rejection, Validator};
use protocol::{ErrorCode, LeaderEpoch, Offset, PartitionId};
use rpc::{Answer, Outcome, Responder, Serve};
use tokio::time::{Instant, timeout_at};

use enlist::Unlisted;

use super::limits::names_too_many;
use super::{BrokerSession, millis};
use crate::Broker;
use crate::alarm::Alarm;
use crate::coordination::Pauses;
use crate::partition::{Append, Denial, Partition, Permit, Synced};
use crate::view::Hosted;

const ACKS_ALL: i16 = -1;
const FIRST_VERSION_WITH_STORAGE_ERROR: i16 = 4;
const FIRST_VERSION_WITH_IDS: i16 = 13;
/// What one request may decompress on a worker. The rest of it is checked elsewhere.
const INLINE_PLAIN_BYTES: usize = 16 << 20;
const MAX_RECORD_ERRORS_PER_REQUEST: usize = 1000;

/// A partition's place in the reply.
#[derive(Clone, Copy)]
struct Place {
    topic: usize,
    partition: usize,
}

/// A batch that is not yet in its log.
struct Item {
    place: Place,
    hosted: Hosted,
    records: Bytes,
    permit: Option<Permit>,
}

struct Wait {
    place: Place,
    partition: Arc<Partition>,
    synced: Option<Synced>,
    /// For acks=all: what the watermark must reach, and in which epoch.
    commit: Option<(LeaderEpoch, Offset)>,
}

struct Production {
    broker: Arc<Broker>,
    listener: Arc<str>,
    version: i16,
    acks: i16,
    transactional_id: Option<String>,
    reply: ProduceReply,
    plain_bytes_left: usize,
    record_errors_left: usize,
    /// Batches for partitions that are settling or draining, and those too costly to check here.
    held: Vec<Item>,
    unlisted: Vec<Unlisted>,
    waits: Vec<Wait>,
}

impl Serve<ProduceRequest> for BrokerSession {
    fn serve(
        &mut self,
        mut request: ProduceRequest,
        responder: Responder<ProduceRequest>,
    ) -> Outcome {
        if let Some(usage) = self.usage() {
            usage.charge(&usage.produced, self.frame_bytes);
        }
        let patience = millis(request.timeout_ms);
        let mut production = Production {
            broker: self.broker.clone(),
            listener: self.listener.clone(),
            version: responder.version(),
            acks: request.acks,
            transactional_id: request.transactional_id.take(),
            reply: ProduceReply::default(),
            plain_bytes_left: INLINE_PLAIN_BYTES,
            record_errors_left: MAX_RECORD_ERRORS_PER_REQUEST,
            held: Vec::new(),
            unlisted: Vec::new(),
            waits: Vec::new(),
        };
        production.begin(request);
        let is_held = production.has_unwritten();
        if !is_held && production.waits.is_empty() {
            return Outcome::Now(production.answer(responder));
        }
        let (alarm, deadline) = (self.alarm.clone(), Instant::now() + patience);
        let answer = Box::pin(async move {
            if is_held {
                // Boxed, as it is rare and would make every waiting request larger.
                Box::pin(production.append_held(deadline)).await;
            }
            production.await_safety(&alarm, deadline).await;
            production.answer(responder)
        });
        // The next request must not overtake a batch that is not yet in the log.
        if is_held { Outcome::Later(answer) } else { Outcome::Overlapped(answer) }
    }
}

impl Production {
    fn begin(&mut self, request: ProduceRequest) {
        let view = self.broker.view.load();
        let is_too_large = names_too_many(request.topics.iter().map(|it| it.partitions.len()));
        self.reply.topics.reserve_exact(request.topics.len());
        for topic in request.topics {
            let id = view.topic_id(&topic.name, topic.id, self.version >= FIRST_VERSION_WITH_IDS);
            let blank = |index| ProducedPartition { index, ..Default::default() };
            let partitions =
                topic.partitions.iter().map(|partition| blank(partition.index)).collect();
            self.reply.topics.push(ProducedTopic {
                name: topic.name,
                id: id.unwrap_or(topic.id),
                partitions,
            });
            for (at, partition) in topic.partitions.into_iter().enumerate() {
                let place = Place { topic: self.reply.topics.len() - 1, partition: at };
                let hosted =
                    id.and_then(|topic| view.find(PartitionId { topic, index: partition.index }));
                match hosted {
                    _ if is_too_large => self.fail(place, ErrorCode::INVALID_REQUEST),
                    _ if !(ACKS_ALL..=1).contains(&self.acks) => {
                        self.fail(place, ErrorCode::INVALID_REQUIRED_ACKS)
                    }
                    Ok(hosted) => {
                        self.append(place, hosted, partition.records.unwrap_or_default(), None)
                    }
                    Err(code) => self.fail(place, code),
                }
            }
        }
    }

    fn has_unwritten(&self) -> bool {
        !self.held.is_empty() || !self.unlisted.is_empty()
    }

    fn append(&mut self, place: Place, hosted: &Hosted, records: Bytes, permit: Option<Permit>) {
        let validator = validator(&self.broker, hosted, self.version);
        match validator.validate_within(&records, &mut self.plain_bytes_left) {
            Some(checked) => self.store(place, hosted, &records, checked, permit),
            None => self.held.push(Item { place, hosted: hosted.clone(), records, permit }),
        }
    }

    async fn check_slowly(
        broker: &Broker,
        hosted: &Hosted,
        records: Bytes,
        version: i16,
    ) -> Result<Batch<'static>, Rejection> {
        let turn = broker.slow_checks.clone().acquire_owned().await;
        let validator = validator(broker, hosted, version);
        let check = move || {
            let _held_until_checked = turn;
            validator.validate(&records).map(Batch::into_owned)
        };
        broker.host.blocking(check).await
    }

    fn store(
        &mut self,
        place: Place,
        hosted: &Hosted,
        records: &Bytes,
        batch: Result<Batch<'_>, Rejection>,
        permit: Option<Permit>,
    ) {
        let (partition, config) = (&hosted.partition, &hosted.config.topic);
        let mut batch = match batch
            .and_then(|batch| check_against_topic(&batch.header, hosted).map(|()| batch))
        {
            Ok(batch) => batch,
            Err(rejection) => return self.reject(place, rejection),
        };
        let item = || Item { place, hosted: hosted.clone(), records: records.clone(), permit };
        let (header, needs_min_isr) = (batch.header, self.acks == ACKS_ALL);
        let append = match header.is_transactional().then(|| self.entrant(permit)) {
            None => Ok(partition.append(&mut batch, needs_min_isr)),
            Some(Ok(entrant)) => {
                partition.append_in_transaction(&mut batch, needs_min_isr, &entrant)
            }
            Some(Err(refusal)) => Ok(Append::Refused(refusal)),
        };
        let appended = match append {
            Err(guard) => {
                let producer = Producer { id: header.producer_id, epoch: header.producer_epoch };
                return self.unlisted.push(Unlisted { item: item(), producer, guard });
            }
            Ok(Append::Done(appended)) => appended,
            Ok(Append::Refused(refusal)) => return self.reject(place, refusal.into()),
            Ok(Append::Denied(Denial::Refuse(code))) => return self.fail(place, code),
            Ok(Append::Denied(Denial::Hold)) => return self.held.push(item()),
        };
        self.broker.replays.note_write(records.len());
        let entry = self.entry(place);
        (entry.base_offset, entry.log_start_offset) = (appended.base_offset, appended.log_start);
        if config.rules.log_append_time {
            entry.log_append_time_ms = appended.max_timestamp;
        }
        let commit = (self.acks == ACKS_ALL).then_some((appended.epoch, appended.end));
        if commit.is_some() || appended.synced.is_some() {
            let (partition, synced) = (partition.clone(), appended.synced);
            self.waits.push(Wait { place, partition, synced, commit });
        }
    }

    async fn append_held(&mut self, deadline: Instant) {
        let mut pauses = Pauses::new();
        while self.has_unwritten() {
            self.enlist(deadline, &mut pauses).await;
            for Item { place, hosted, records, permit } in std::mem::take(&mut self.held) {
                if timeout_at(deadline, hosted.partition.admits_appends()).await.is_err() {
                    self.fail(place, ErrorCode::NOT_LEADER_OR_FOLLOWER);
                } else if self.plain_bytes_left > 0 {
                    self.append(place, &hosted, records, permit);
                } else if Instant::now() > deadline {
                    self.fail(place, ErrorCode::REQUEST_TIMED_OUT);
                } else {
                    let checked =
                        Self::check_slowly(&self.broker, &hosted, records.clone(), self.version)
                            .await;
                    self.store(place, &hosted, &records, checked, permit);
                }
            }
        }
    }

    async fn await_safety(&mut self, alarm: &Alarm, deadline: Instant) {
        for Wait { place, partition, synced, commit } in std::mem::take(&mut self.waits) {
            let safe = async {
                if let Some(synced) = synced
                    && let Err(code) = synced.outcome().await
                {
                    return code;
                }
                match commit {
                    Some((epoch, end)) => partition.acknowledgement(epoch, end).await,
                    None => ErrorCode::NONE,
                }
            };
            self.entry(place).error =
                alarm.within(deadline, safe).await.unwrap_or(ErrorCode::REQUEST_TIMED_OUT);
        }
    }

    fn entry(&mut self, place: Place) -> &mut ProducedPartition {
        &mut self.reply.topics[place.topic].partitions[place.partition]
    }

    fn fail(&mut self, place: Place, code: ErrorCode) {
        self.entry(place).error = code;
    }

    fn reject(&mut self, place: Place, Rejection { refusal, mut records }: Rejection) {
        records.truncate(self.record_errors_left);
        records.shrink_to_fit();
        self.record_errors_left -= records.len();
        let entry = self.entry(place);
        (entry.error, entry.error_message, entry.record_errors) =
            (refusal.code, Some(refusal.message), records);
    }

    fn answer(mut self, responder: Responder<ProduceRequest>) -> Answer {
        let ProduceReply { topics, node_endpoints, .. } = &mut self.reply;
        for ProducedTopic { id, partitions, .. } in topics {
            for entry in partitions.iter_mut().filter(|entry| entry.error.is_error()) {
                if self.acks == 0 {
                    return Answer::Close(format!("an acks=0 write failed with {}", entry.error));
                }
                entry.base_offset = Offset::NONE;
                if entry.error == ErrorCode::NOT_LEADER_OR_FOLLOWER {
                    let id = PartitionId { topic: *id, index: entry.index };
                    entry.current_leader =
                        self.broker.view.load().redirect(id, &self.listener, node_endpoints);
                } else if entry.error == ErrorCode::KAFKA_STORAGE_ERROR
                    && self.version < FIRST_VERSION_WITH_STORAGE_ERROR
                {
                    entry.error = ErrorCode::NOT_LEADER_OR_FOLLOWER;
                }
            }
        }
        if self.acks == 0 { Answer::Silence } else { responder.answer(&self.reply) }
    }
}

fn validator(broker: &Broker, hosted: &Hosted, produce_version: i16) -> Validator {
    Validator {
        rules: hosted.config.topic.rules,
        max_record_bytes: hosted.config.max_record_bytes,
        produce_version,
        now_ms: broker.host.clock.wall_ms(),
    }
}

fn check_against_topic(header: &BatchHeader, hosted: &Hosted) -> Result<(), Rejection> {
    let (topic, segment_bytes) = (&hosted.partition.name.topic, hosted.config.topic.segment_bytes);
    let refusal = if is_internal_topic(topic) {
        ErrorCode::INVALID_TOPIC_EXCEPTION.because(format!("Clients may not write to {topic}."))
    } else if header.size as u64 > segment_bytes {
        let why =
            format!("The batch has {} bytes, and segment.bytes is {segment_bytes}.", header.size);
        ErrorCode::RECORD_LIST_TOO_LARGE.because(why)
    } else {
        return Ok(());
    };
    Err(refusal.into())
}
