//! Answering one Fetch: read the partitions with news, and wait until there is enough.

mod reply;

use std::sync::Arc;
use std::time::Duration;

use host::BoxFuture;
use metadata::security::{Access, Operation};
use protocol::messages::{FetchReply, FetchRequest, FetchedPartition, READ_COMMITTED};
use protocol::{BrokerId, ErrorCode, PartitionId, Request, Sender};
use storage::{ColdRead, Read, Slice};
use tokio::time::Instant;

use super::FIRST_VERSION_WITH_IDS;
use super::session::{Entry, Opened, Session, TopicKey};
use crate::Broker;
use crate::alarm::Alarm;
use crate::api::millis;
use crate::partition::{Audience, ConsumerRead, Denial, Sight};
use crate::view::View;
use crate::watcher::{Urgency, Watcher};

const FIRST_VERSION_FROM_FOLLOWERS: i16 = 11;
/// How long past its deadline a fetch waits for a partition that is settling.
const HOLD_GRACE: Duration = Duration::from_secs(1);

pub struct Round {
    broker: Arc<Broker>,
    listener: Arc<str>,
    opened: Opened,
    version: i16,
    max_wait: Duration,
    min_bytes: usize,
    max_bytes: usize,
    reads_committed: bool,
    /// The brokers in the consumer's rack, unless this is one of them.
    nearby: Vec<BrokerId>,
    /// Only Kafka's own brokers fetch as replicas, and they never share a cluster with us.
    claims_to_be_replica: bool,
    /// One who needs Read on each topic.
    reader: Option<Arc<Sender>>,
}

/// One look at the partitions with news.
#[derive(Default)]
struct Harvest {
    found: Vec<Found>,
    bytes: usize,
    /// Waiting would bring nothing better: there is an error, or more than fits.
    is_final: bool,
    has_held: bool,
    /// What it may still take from the disk, if it has begun to and replays are paced.
    allowance_bytes: Option<usize>,
}

struct Found {
    slot: usize,
    topic: TopicKey,
    data: FetchedPartition,
    cold: Option<BoxFuture<'static, Result<Slice, ErrorCode>>>,
    has_records: bool,
    is_held: bool,
}

impl Round {
    pub fn new(
        broker: Arc<Broker>,
        listener: Arc<str>,
        request: &FetchRequest,
        version: i16,
        opened: Opened,
    ) -> Self {
        let max_bytes = (request.max_bytes.max(0) as usize).min(broker.config.fetch_max_bytes);
        Self {
            nearby: nearby(&broker, &request.rack_id, &listener),
            broker,
            listener,
            opened,
            version,
            max_wait: millis(request.max_wait_ms),
            min_bytes: (request.min_bytes.max(0) as usize).min(max_bytes.max(1)),
            max_bytes,
            reads_committed: request.isolation_level == READ_COMMITTED,
            claims_to_be_replica: request.replica_id.is_some()
                || request.replica_state.id.is_some(),
            reader: None,
        }
    }

    pub fn read_by(self, reader: Option<Arc<Sender>>) -> Self {
        Self { reader, ..self }
    }

    pub async fn run(self, alarm: Alarm) -> FetchReply {
        let watcher = self.opened.session.lock().slots.watcher.clone();
        let (mut now, mut slots) = (Instant::now(), Vec::new());
        let deadline = now + self.max_wait;
        loop {
            let Some(harvest) = self.harvest(&watcher, &mut slots) else {
                return FetchReply {
                    error: ErrorCode::INVALID_FETCH_SESSION_EPOCH,
                    ..Default::default()
                };
            };
            let awaits_hold = harvest.has_held && harvest.bytes == 0;
            let deadline = if awaits_hold { deadline + HOLD_GRACE } else { deadline };
            if harvest.is_final
                || (harvest.bytes >= self.min_bytes && !awaits_hold)
                || now >= deadline
            {
                return self.reply(harvest).await;
            }
            // What was found is read again with the news, since its limits may fall differently.
            self.opened.session.lock().revisit(harvest.found.into_iter().map(|found| found.slot));
            alarm.within(deadline, watcher.marked(Urgency::Now)).await;
            now = Instant::now();
        }
    }

    /// `None` if a later request has taken over the session.
    fn harvest(&self, watcher: &Watcher, slots: &mut Vec<usize>) -> Option<Harvest> {
        let (view, mut session) = (self.broker.view.load(), self.opened.session.lock());
        if session.epoch != self.opened.epoch {
            return None;
        }
        let mut harvest = Harvest { is_final: session.slots.len() == 0, ..Harvest::default() };
        watcher.take(slots);
        let mut look = |access: Option<&Access<'_>>| {
            slots
                .iter()
                .for_each(|&slot| self.look_at(&view, access, &mut session, slot, &mut harvest));
        };
        match &self.reader {
            Some(reader) => self.broker.with_access(reader, FetchRequest::API, |it| look(Some(it))),
            None => look(None),
        }
        Some(harvest)
    }

    fn look_at(
        &self,
        view: &View,
        access: Option<&Access<'_>>,
        session: &mut Session,
        slot: usize,
        harvest: &mut Harvest,
    ) {
        let Some((entry, watcher)) = session.slots.get(slot) else { return };
        let room = self
            .max_bytes
            .saturating_sub(harvest.bytes)
            .min(entry.wanted.max_bytes.max(0) as usize);
        let (id, name) = &entry.topic;
        let read = match access.map_or(Ok(()), |it| it.require_on_topic(Operation::Read, name, *id))
        {
            // The first batch is sent whatever its size, or the consumer would be stuck behind it.
            Ok(()) => self.read(view, entry, (watcher, slot), room, harvest.bytes == 0),
            Err(code) => Err(Denial::Refuse(code)),
        };
        let data = FetchedPartition { index: entry.wanted.index, ..Default::default() };
        let mut found = Found {
            slot,
            topic: entry.topic.clone(),
            data,
            cold: None,
            has_records: false,
            is_held: false,
        };
        match read {
            Ok(read) => {
                let ConsumerRead {
                    high_watermark,
                    stable_offset,
                    aborted,
                    log_start,
                    diverging,
                    nearer,
                    records,
                } = read;
                if records.is_none()
                    && diverging.is_none()
                    && nearer.is_none()
                    && entry.told == Some((high_watermark, log_start))
                {
                    return;
                }
                let data = &mut found.data;
                (data.high_watermark, data.last_stable_offset) = (high_watermark, stable_offset);
                (data.log_start_offset, data.diverging_epoch) =
                    (log_start, diverging.unwrap_or_default());
                data.aborted_transactions = self.reads_committed.then_some(aborted);
                found.has_records = records.is_some();
                data.preferred_read_replica = nearer.unwrap_or_default();
                harvest.is_final |= diverging.is_some() || nearer.is_some();
                match records.zip(entry.subscription.as_ref()) {
                    Some((Read::Ready(slice), _)) => {
                        harvest.bytes += slice.bytes.len();
                        harvest.is_final |= slice.more;
                        data.records = slice.bytes;
                    }
                    Some((Read::Cold(read), subscription)) => {
                        let read = self.admit_cold(read, harvest);
                        found.cold =
                            read.map(|it| Box::pin(subscription.partition.read_cold(it)) as _);
                    }
                    None => {}
                }
            }
            Err(Denial::Hold) => {
                (harvest.has_held, found.is_held) = (true, true);
                // If a full reply cannot wait for it, it has no records yet.
                let known = entry.subscription.as_ref().map(|it| it.partition.visible_ends());
                (found.data.high_watermark, found.data.last_stable_offset) =
                    known.unwrap_or_default();
            }
            Err(Denial::Refuse(code)) => (found.data.error, harvest.is_final) = (code, true),
        }
        harvest.found.push(found);
    }

    /// `None` if it must wait for the next fetch.
    fn admit_cold(&self, mut read: ColdRead, harvest: &mut Harvest) -> Option<ColdRead> {
        harvest.is_final = true;
        let ask = || self.broker.replays.allowance_bytes(Instant::now());
        if let Some(bytes) = harvest.allowance_bytes.or_else(ask) {
            read = Some(read).filter(|_| bytes > 0)?.in_pieces_of(bytes);
            harvest.allowance_bytes = Some(bytes.saturating_sub(read.likely_bytes()));
        }
        harvest.bytes += read.most_bytes().max(1);
        Some(read)
    }

    fn read(
        &self,
        view: &View,
        entry: &mut Entry,
        (watcher, slot): (&Arc<Watcher>, usize),
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<ConsumerRead, Denial> {
        if let Some(subscription) = &entry.subscription {
            let needs_leader = self.version < FIRST_VERSION_FROM_FOLLOWERS;
            let read = subscription.partition.read_for_consumer(
                &entry.wanted,
                Sight { needs_leader, reads_committed: self.reads_committed },
                &self.nearby,
                max_bytes,
                at_least_one,
            );
            // Next time the topic may be gone, or another of the same name.
            entry.subscription.take_if(|_| matches!(read, Err(Denial::Refuse(_))));
            return read;
        }
        let hosted =
            self.partition_id(view, &entry.topic, entry.wanted.index).and_then(|id| view.find(id));
        let partition = &hosted.map_err(Denial::Refuse)?.partition;
        if self.claims_to_be_replica {
            return Err(Denial::Refuse(ErrorCode::NOT_LEADER_OR_FOLLOWER));
        }
        entry.subscription = Some(partition.subscribe(watcher, slot, Audience::Consumers));
        self.read(view, entry, (watcher, slot), max_bytes, at_least_one)
    }

    fn partition_id(
        &self,
        view: &View,
        (id, name): &TopicKey,
        index: i32,
    ) -> Result<PartitionId, ErrorCode> {
        Ok(PartitionId {
            topic: view.topic_id(name, *id, self.version >= FIRST_VERSION_WITH_IDS)?,
            index,
        })
    }
}

fn nearby(broker: &Broker, rack: &str, listener: &str) -> Vec<BrokerId> {
    if rack.is_empty()
        || !broker.config.steers_by_rack
        || broker.config.rack.as_deref() == Some(rack)
    {
        return Vec::new();
    }
    let view = broker.view.load();
    let in_rack = view
        .image
        .brokers
        .values()
        .filter(|it| it.rack.as_deref() == Some(rack) && it.address(listener).is_some());
    in_rack.map(|it| it.id).collect()
}
