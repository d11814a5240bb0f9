//! Idempotent producers: their last batches, and how to take batches back after a cut.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Buf, BufMut};
use protocol::messages::ActiveProducer;
use protocol::records::{BatchHeader, Marker, NO_TIMESTAMP};
use protocol::{ErrorCode, Offset, Refusal};

use crate::encoding::{Decoded, get_list, put_list};
use crate::transactions::Transactions;

/// A producer has at most this many batches in flight, so only these can be sent again.
pub const REMEMBERED_BATCHES: usize = 5;
/// A cut through more producer batches than this replays the log instead.
const MAX_UNDO_STEPS: usize = 2048;
const BUSY_UNDO_STEPS: usize = 128;
/// The producer has written since the last expiry check, which will note the time. This keeps the
/// clock out of appends, and a record's own timestamp, which may be old, out of expiry.
const ACTIVE: i64 = -1;

/// Where a batch that was sent again already is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Duplicate {
    pub base_offset: Offset,
    pub last_offset: Offset,
    pub max_timestamp: i64,
}

/// What decides whether a producer may write within a transaction, or end one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Footing {
    pub epoch: i16,
    /// Of its last batch of any kind.
    pub last_base_offset: Offset,
    pub is_in_transaction: bool,
    /// The highest in its markers, like the next field. It is -1 without one.
    pub coordinator_epoch: i32,
    pub decided_ms: i64,
}

/// What a producer's transactions have left.
#[derive(Clone, Copy)]
struct Traces {
    coordinator_epoch: i32,
    decided_ms: i64,
    last_timestamp: i64,
}

impl Default for Traces {
    fn default() -> Self {
        Self { coordinator_epoch: -1, decided_ms: 0, last_timestamp: NO_TIMESTAMP }
    }
}

#[derive(Clone, Copy, Default)]
struct Written {
    base_offset: Offset,
    max_timestamp: i64,
    base_sequence: i32,
    last_offset_delta: i32,
}

impl Written {
    fn of(header: &BatchHeader) -> Option<Self> {
        (header.base_sequence >= 0 && !header.is_control()).then_some(Self {
            base_offset: header.base_offset,
            max_timestamp: header.max_timestamp,
            base_sequence: header.base_sequence,
            last_offset_delta: header.last_offset_delta,
        })
    }
}

#[derive(Clone, Copy, Default)]
struct Producer {
    epoch: i16,
    idle_since_ms: i64,
    /// Of its last batch of any kind, markers included.
    last_base_offset: Offset,
    traces: Traces,
    count: u8,
    /// Newest first.
    batches: [Written; REMEMBERED_BATCHES],
}

impl Producer {
    fn batches(&self) -> &[Written] {
        &self.batches[..self.count.into()]
    }

    fn next_sequence(&self) -> i32 {
        self.batches().first().map_or(0, |last| {
            last.base_sequence.wrapping_add(last.last_offset_delta).wrapping_add(1) & i32::MAX
        })
    }

    fn push(&mut self, batch: Written) {
        self.batches.copy_within(..REMEMBERED_BATCHES - 1, 1);
        self.batches[0] = batch;
        self.count = (self.count + 1).min(REMEMBERED_BATCHES as u8);
    }
}

struct Undo {
    base_offset: Offset,
    id: i64,
    before: Option<Producer>,
}

#[derive(Default)]
pub struct Producers {
    /// Boxed, as a tree node has room for eleven and most logs have one or two.
    by_id: BTreeMap<i64, Box<Producer>>,
    /// The newest producer batches, oldest first and with none left out.
    trail: VecDeque<Undo>,
    /// `None` until the log has had a batch of one.
    transactions: Option<Box<Transactions>>,
}

impl Producers {
    pub fn check(
        &self,
        header: &BatchHeader,
        log_is_unused: bool,
    ) -> Result<Option<Duplicate>, Refusal> {
        if !header.has_producer() {
            return Ok(None);
        }
        let (id, epoch) = (header.producer_id, header.producer_epoch);
        let expected = match self.by_id.get(&id) {
            Some(known) if epoch < known.epoch => {
                return Err(ErrorCode::INVALID_PRODUCER_EPOCH.because(format!(
                    "Producer {id} sent epoch {epoch}, and has already written in epoch {}.",
                    known.epoch
                )));
            }
            _ if !header.is_transactional() && self.is_in_transaction(id) => {
                return Err(ErrorCode::INVALID_TXN_STATE.because(format!(
                    "Producer {id} has an open transaction, and the batch is not part of it."
                )));
            }
            // A broker's own batches are not numbered.
            _ if header.base_sequence < 0 => return Ok(None),
            Some(known) if epoch == known.epoch => {
                let sent = (header.base_sequence, header.last_offset_delta);
                let mut batches = known.batches().iter();
                if let Some(same) = batches.find(|b| (b.base_sequence, b.last_offset_delta) == sent)
                {
                    return Ok(Some(Duplicate {
                        base_offset: same.base_offset,
                        last_offset: same.base_offset + same.last_offset_delta.into(),
                        max_timestamp: same.max_timestamp,
                    }));
                }
                known.next_sequence()
            }
            // Its earlier batches may have expired, unless there never were any.
            None if !log_is_unused => return Ok(None),
            _ => 0,
        };
        if header.base_sequence == expected {
            return Ok(None);
        }
        Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER.because(format!(
            "Producer {id} sent sequence number {} in epoch {epoch}, and {expected} comes next.",
            header.base_sequence
        )))
    }

    /// `marker` is what the batch holds, if it is a control batch.
    pub fn record(&mut self, header: &BatchHeader, marker: Option<Marker>) {
        if !header.has_producer() {
            return;
        }
        let (id, base_offset) = (header.producer_id, header.base_offset);
        let mut is_known = true;
        let producer = self.by_id.entry(id).or_insert_with(|| {
            is_known = false;
            Box::default()
        });
        if self.trail.len() == MAX_UNDO_STEPS {
            self.trail.pop_front();
        }
        self.trail.push_back(Undo { base_offset, id, before: is_known.then_some(**producer) });
        if producer.epoch != header.producer_epoch {
            (producer.epoch, producer.count) = (header.producer_epoch, 0);
        }
        (producer.idle_since_ms, producer.last_base_offset) = (ACTIVE, base_offset);
        if let Some(batch) = Written::of(header) {
            producer.push(batch);
        }
        if header.is_control() && header.record_count == 0 {
            // What compaction leaves of a producer's last marker.
            producer.traces.decided_ms = producer.traces.decided_ms.max(header.base_timestamp);
        } else if !header.is_transactional() || header.record_count == 0 {
            return;
        }
        let (traces, transactions) =
            (&mut producer.traces, self.transactions.get_or_insert_default());
        traces.last_timestamp = traces.last_timestamp.max(header.max_timestamp);
        if let Some(marker) = marker {
            traces.coordinator_epoch = traces.coordinator_epoch.max(marker.coordinator_epoch);
            traces.decided_ms = traces.decided_ms.max(marker.decided_ms);
            transactions.record_marker(id, base_offset, marker.is_commit);
        } else if !header.is_control() {
            transactions.record_batch(id, base_offset);
        }
    }

    pub fn transactions(&self) -> Option<&Transactions> {
        self.transactions.as_deref()
    }

    fn is_in_transaction(&self, id: i64) -> bool {
        self.transactions().is_some_and(|it| it.start_of(id).is_some())
    }

    pub fn forget_aborted_below(&mut self, offset: Offset) {
        self.transactions.iter_mut().for_each(|it| it.forget_aborted_below(offset));
    }

    /// Batches below `offset` are gone unseen, and markers may have been among them. So the
    /// transactions that have no later batch are taken to be over.
    pub fn end_transactions_below(&mut self, offset: Offset) {
        let Some(transactions) = &mut self.transactions else { return };
        for (&id, _) in self.by_id.iter().filter(|(_, known)| known.last_base_offset < offset) {
            transactions.close(id);
        }
    }

    pub fn footing(&self, id: i64) -> Option<Footing> {
        self.by_id.get(&id).map(|known| Footing {
            epoch: known.epoch,
            last_base_offset: known.last_base_offset,
            is_in_transaction: self.is_in_transaction(id),
            coordinator_epoch: known.traces.coordinator_epoch,
            decided_ms: known.traces.decided_ms,
        })
    }

    pub fn describe(&self) -> Vec<ActiveProducer> {
        let described = self.by_id.iter().map(|(&id, known)| {
            let last = known.batches().first();
            let last_timestamp = last.map_or(NO_TIMESTAMP, |last| last.max_timestamp);
            ActiveProducer {
                producer_id: id,
                producer_epoch: known.epoch.into(),
                last_sequence: last
                    .map_or(-1, |_| known.next_sequence().wrapping_sub(1) & i32::MAX),
                last_timestamp: last_timestamp.max(known.traces.last_timestamp),
                coordinator_epoch: known.traces.coordinator_epoch,
                transaction_start: self
                    .transactions()
                    .and_then(|it| it.start_of(id))
                    .unwrap_or_default(),
            }
        });
        described.collect()
    }

    /// Learns of a batch that was missing when later ones were recorded. For one of a transaction,
    /// [`Self::adopt_transactions`] must follow.
    pub fn record_late(&mut self, header: &BatchHeader) {
        let known = self.by_id.get_mut(&header.producer_id);
        match known.filter(|known| known.last_base_offset >= header.base_offset) {
            None => self.record(header, None),
            Some(known) if known.epoch == header.producer_epoch => {
                let mut batches = known.batches().to_vec();
                batches.extend(Written::of(header));
                batches.sort_by_key(|batch| batch.base_offset);
                batches.dedup_by_key(|batch| batch.base_offset);
                known.count = 0;
                batches.into_iter().for_each(|batch| known.push(batch));
            }
            Some(_) => {}
        }
        // Its steps back lead to states without this batch.
        self.trail.clear();
    }

    pub fn ids(&self) -> impl Iterator<Item = i64> {
        self.by_id.keys().copied()
    }

    /// Whether the producer's last batch is at or above `offset`.
    pub fn has_written_since(&self, id: i64, offset: Offset) -> bool {
        self.by_id.get(&id).is_some_and(|known| known.last_base_offset >= offset)
    }

    /// Gives up the cheap way back to anything below `offset`.
    pub fn commit(&mut self, offset: Offset) {
        while self.trail.front().is_some_and(|undo| undo.base_offset < offset) {
            self.trail.pop_front();
        }
        self.transactions.iter_mut().for_each(|it| it.commit(offset));
    }

    /// Takes back the batches from `end` on. False if some were beyond the trail, in which case
    /// [`Self::repair`] must follow.
    pub fn undo(&mut self, end: Offset) -> bool {
        while self.trail.back().is_some_and(|undo| undo.base_offset >= end) {
            match self.trail.pop_back() {
                Some(Undo { id, before: Some(before), .. }) => self.by_id.insert(id, before.into()),
                Some(Undo { id, .. }) => self.by_id.remove(&id),
                None => None,
            };
        }
        self.transactions.as_mut().is_none_or(|it| it.undo(end))
            && self.by_id.values().all(|producer| producer.last_base_offset < end)
    }

    /// Replaces the producers that reach `end` by their state in a replay up to there. The others
    /// stay, since a replay cannot see batches that retention has removed.
    pub fn repair(&mut self, end: Offset, mut replayed: Self) {
        self.by_id.retain(|id, producer| {
            producer.last_base_offset < end
                || replayed.by_id.remove(id).map(|earlier| *producer = earlier).is_some()
        });
        self.adopt_transactions(replayed);
    }

    /// Takes all that concerns transactions from a replay up to the log's end.
    pub fn adopt_transactions(&mut self, replayed: Self) {
        self.transactions = replayed.transactions;
        for (id, producer) in replayed.by_id {
            if let Some(known) = self.by_id.get_mut(&id) {
                known.traces = producer.traces;
            } else if self.is_in_transaction(id) {
                self.by_id.insert(id, producer);
            }
        }
    }

    pub fn expire(&mut self, now_ms: i64, expiry_ms: i64) {
        let transactions = self.transactions.as_deref();
        self.by_id.retain(|&id, producer| {
            if producer.idle_since_ms == ACTIVE {
                producer.idle_since_ms = now_ms;
            }
            now_ms.saturating_sub(producer.idle_since_ms) < expiry_ms
                || transactions.is_some_and(|it| it.start_of(id).is_some())
        });
    }

    /// When [`Self::expire`] will next have something to do.
    pub fn next_expiry_ms(&self, expiry_ms: i64) -> Option<i64> {
        let mortal = self.by_id.iter().filter(|&(&id, _)| !self.is_in_transaction(id));
        let idle_since_ms = mortal.map(|(_, producer)| producer.idle_since_ms).min()?;
        Some(if idle_since_ms == ACTIVE {
            i64::MIN
        } else {
            idle_since_ms.saturating_add(expiry_ms)
        })
    }

    /// A busy log keeps some room, so that its appends do not allocate.
    pub fn release_memory(&mut self, is_idle: bool) {
        self.trail.shrink_to(if is_idle { 0 } else { BUSY_UNDO_STEPS.max(2 * self.trail.len()) });
    }

    pub fn encode(&self, to: &mut Vec<u8>) {
        put_list(to, self.by_id.iter(), |(&id, producer), to| {
            to.put_i64(id);
            to.put_i16(producer.epoch);
            to.put_i64(producer.idle_since_ms);
            to.put_i64(producer.last_base_offset.0);
            put_list(to, producer.batches().iter().rev(), |batch, to| {
                to.put_i64(batch.base_offset.0);
                to.put_i64(batch.max_timestamp);
                to.put_i32(batch.base_sequence);
                to.put_i32(batch.last_offset_delta);
            });
        });
    }

    pub fn decode(from: &mut &[u8]) -> Decoded<Self> {
        let by_id = get_list(from, |from| {
            let id = from.try_get_i64()?;
            let mut producer = Box::new(Producer {
                epoch: from.try_get_i16()?,
                idle_since_ms: from.try_get_i64()?,
                last_base_offset: Offset(from.try_get_i64()?),
                ..Producer::default()
            });
            for _ in 0..from.try_get_u32()? {
                producer.push(Written {
                    base_offset: Offset(from.try_get_i64()?),
                    max_timestamp: from.try_get_i64()?,
                    base_sequence: from.try_get_i32()?,
                    last_offset_delta: from.try_get_i32()?,
                });
            }
            Ok((id, producer))
        })?;
        Ok(Self { by_id, ..Self::default() })
    }

    /// Nothing for a log that has had none.
    pub fn encode_transactions(&self, to: &mut Vec<u8>) {
        let Some(transactions) = &self.transactions else { return };
        transactions.encode(to);
        for producer in self.by_id.values() {
            to.put_i32(producer.traces.coordinator_epoch);
            to.put_i64(producer.traces.decided_ms);
            to.put_i64(producer.traces.last_timestamp);
        }
    }

    pub fn decode_transactions(&mut self, from: &mut &[u8]) -> Decoded<()> {
        if from.is_empty() {
            return Ok(());
        }
        self.transactions = Some(Box::new(Transactions::decode(from)?));
        for producer in self.by_id.values_mut() {
            producer.traces = Traces {
                coordinator_epoch: from.try_get_i32()?,
                decided_ms: from.try_get_i64()?,
                last_timestamp: from.try_get_i64()?,
            };
        }
        Ok(())
    }
}
