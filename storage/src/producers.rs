//! Idempotent producers: their last batches, and how to take batches back after a cut.

use std::collections::{BTreeMap, VecDeque};

use bytes::{Buf, BufMut};
use protocol::records::BatchHeader;
use protocol::{ErrorCode, Offset, Refusal};

use crate::encoding::{Decoded, get_list, put_list};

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
            _ if header.is_control() => return Ok(None),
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

    pub fn record(&mut self, header: &BatchHeader) {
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
    }

    /// Learns of a batch that was missing when later ones were recorded.
    pub fn record_late(&mut self, header: &BatchHeader) {
        let known = self.by_id.get_mut(&header.producer_id);
        match known.filter(|known| known.last_base_offset >= header.base_offset) {
            None => self.record(header),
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
        self.by_id.values().all(|producer| producer.last_base_offset < end)
    }

    /// Replaces the producers that reach `end` by their state in a replay up to there. The others
    /// stay, since a replay cannot see batches that retention has removed.
    pub fn repair(&mut self, end: Offset, mut replayed: Self) {
        self.by_id.retain(|id, producer| {
            producer.last_base_offset < end
                || replayed.by_id.remove(id).map(|earlier| *producer = earlier).is_some()
        });
    }

    pub fn expire(&mut self, now_ms: i64, expiry_ms: i64) {
        self.by_id.retain(|_, producer| {
            if producer.idle_since_ms == ACTIVE {
                producer.idle_since_ms = now_ms;
            }
            now_ms.saturating_sub(producer.idle_since_ms) < expiry_ms
        });
    }

    /// When [`Self::expire`] will next have something to do.
    pub fn next_expiry_ms(&self, expiry_ms: i64) -> Option<i64> {
        let idle_since_ms = self.by_id.values().map(|producer| producer.idle_since_ms).min()?;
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
        Ok(Self { by_id, trail: VecDeque::new() })
    }
}
