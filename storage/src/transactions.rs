//! A log's transactions: those that are open, and those that were aborted.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;

use bytes::{Buf, BufMut};
use protocol::Offset;
use protocol::messages::AbortedTransaction;

use crate::encoding::{Decoded, get_list, put_list};

/// With more markers above the watermark, the oldest count as replicated. That shows nothing false,
/// since an outcome is durable before its marker is written.
const MAX_UNREPLICATED: usize = 4096;
/// A read stops where its list of aborted transactions would grow beyond about this.
const USUAL_MAX_LISTED: usize = 1024;

#[derive(Clone, Copy)]
struct Ended {
    producer_id: i64,
    first: Offset,
    marker: Offset,
    /// No transaction with a later marker begins below it.
    rest_from: Offset,
}

#[derive(Default)]
pub struct Transactions {
    /// Where each producer's open transaction begins.
    open: BTreeMap<i64, Offset>,
    firsts: BTreeSet<Offset>,
    /// Like `aborted`, in the order of their markers. It has all with a marker from `known_from` on.
    unreplicated: VecDeque<Ended>,
    known_from: Offset,
    aborted: VecDeque<Ended>,
}

/// The aborted transactions in the part of a log that is being compacted.
#[derive(Default)]
pub struct Aborts(BTreeMap<(i64, Offset), Offset>);

impl Aborts {
    pub fn contains(&self, producer_id: i64, offset: Offset) -> bool {
        let next = self.0.range((producer_id, offset)..).next();
        next.is_some_and(|(&(id, _), &first)| id == producer_id && first <= offset)
    }
}

impl Transactions {
    pub fn start_of(&self, producer_id: i64) -> Option<Offset> {
        self.open.get(&producer_id).copied()
    }

    pub fn record_batch(&mut self, producer_id: i64, offset: Offset) {
        if *self.open.entry(producer_id).or_insert(offset) == offset {
            self.firsts.insert(offset);
        }
    }

    pub fn record_marker(&mut self, producer_id: i64, marker: Offset, is_commit: bool) {
        let Some(first) = self.close(producer_id) else { return };
        let rest_from = self.firsts.first().copied().unwrap_or(marker + 1);
        let ended = Ended { producer_id, first, marker, rest_from };
        self.aborted.extend((!is_commit).then_some(ended));
        self.unreplicated.push_back(ended);
        if self.unreplicated.len() > MAX_UNREPLICATED {
            self.commit(self.unreplicated[0].marker + 1);
        }
    }

    pub fn close(&mut self, producer_id: i64) -> Option<Offset> {
        self.open.remove(&producer_id).inspect(|first| _ = self.firsts.remove(first))
    }

    /// Every transaction with a record below it has its marker below `high_watermark`.
    pub fn stable_offset(&self, high_watermark: Offset) -> Offset {
        let place = self.unreplicated.partition_point(|it| it.marker < high_watermark);
        let first = match self.unreplicated.get(place) {
            Some(next) => next.first.min(next.rest_from),
            None => self.firsts.first().copied().unwrap_or(high_watermark),
        };
        first.min(high_watermark)
    }

    /// For a read of `from..below`: the aborted transactions that it may meet, and where it must end.
    pub fn aborted_within(
        &self,
        from: Offset,
        mut below: Offset,
    ) -> (Vec<AbortedTransaction>, Offset) {
        let mut listed = Vec::new();
        for ended in self.aborted.range(self.aborted.partition_point(|it| it.marker < from)..) {
            let Ended { producer_id, first, rest_from, .. } = *ended;
            if first < below {
                listed.push(AbortedTransaction { producer_id, first_offset: first });
            }
            if listed.len() >= USUAL_MAX_LISTED {
                // Behind a long transaction, the next marker is the first place to stop at.
                below = below.min(ended.marker + 1);
            }
            if rest_from >= below {
                break;
            }
        }
        (listed, below)
    }

    /// The offset and the producer of each abort marker that ends a transaction.
    pub fn abort_markers(&self, offsets: &Range<Offset>) -> impl Iterator<Item = (Offset, i64)> {
        let [from, to] = [offsets.start, offsets.end]
            .map(|at| self.aborted.partition_point(|it| it.marker < at));
        self.aborted.range(from..to.max(from)).map(|it| (it.marker, it.producer_id))
    }

    pub fn aborts_below(&self, end: Offset) -> Aborts {
        let aborted = self.aborted.iter().filter(|it| it.first < end);
        Aborts(aborted.map(|it| ((it.producer_id, it.marker), it.first)).collect())
    }

    /// Gives up the cheap way back to anything below `offset`.
    pub fn commit(&mut self, offset: Offset) {
        let count = self.unreplicated.partition_point(|it| it.marker < offset);
        if let Some(ended) = self.unreplicated.drain(..count).next_back() {
            self.known_from = ended.marker + 1;
        }
    }

    /// The log has no aborted record below `offset` any more.
    pub fn forget_aborted_below(&mut self, offset: Offset) {
        self.aborted.drain(..self.aborted.partition_point(|it| it.marker < offset));
        if self.aborted.len() < self.aborted.capacity() / 4 {
            self.aborted.shrink_to_fit();
        }
    }

    /// Takes back the batches from `end` on. False if that takes a replay.
    pub fn undo(&mut self, end: Offset) -> bool {
        self.aborted.truncate(self.aborted.partition_point(|it| it.marker < end));
        self.open.retain(|_, first| *first < end);
        let kept = self.unreplicated.partition_point(|it| it.marker < end);
        for ended in self.unreplicated.drain(kept..) {
            self.open.extend((ended.first < end).then_some((ended.producer_id, ended.first)));
        }
        self.firsts = self.open.values().copied().collect();
        self.known_from <= end
    }

    pub fn encode(&self, to: &mut Vec<u8>) {
        put_list(to, self.open.iter(), |(&id, first), to| {
            to.put_i64(id);
            to.put_i64(first.0);
        });
        to.put_i64(self.known_from.0);
        for list in [&self.unreplicated, &self.aborted] {
            put_list(to, list.iter(), |it, to| {
                let fields = [it.producer_id, it.first.0, it.marker.0, it.rest_from.0];
                fields.into_iter().for_each(|field| to.put_i64(field));
            });
        }
    }

    pub fn decode(from: &mut &[u8]) -> Decoded<Self> {
        let offset = |from: &mut &[u8]| from.try_get_i64().map(Offset);
        let ended = |from: &mut &[u8]| {
            let (producer_id, first) = (from.try_get_i64()?, offset(from)?);
            Ok(Ended { producer_id, first, marker: offset(from)?, rest_from: offset(from)? })
        };
        let open: BTreeMap<_, _> = get_list(from, |from| Ok((from.try_get_i64()?, offset(from)?)))?;
        Ok(Self {
            firsts: open.values().copied().collect(),
            open,
            known_from: offset(from)?,
            unreplicated: get_list(from, ended)?,
            aborted: get_list(from, ended)?,
        })
    }
}
