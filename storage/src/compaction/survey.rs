//! The first half of a pass: reading every key, and finding the records that are to go.

use std::collections::{BTreeMap, VecDeque};
use std::io;

use protocol::Offset;
use protocol::records::{Batch, BatchHeader, HEADER_BYTES};
use siphasher::sip128::SipHasher13;

use super::progress::Due;
use super::reader::Reader;
use super::recent::{Displaced, Recent};
use super::sorter::Sorter;
use super::{Plan, STEP_BYTES, Source, has_transaction_data};
use crate::holes::StandIn;
use crate::producers::REMEMBERED_BATCHES;

const STEP_RECORDS: usize = 1 << 18;
/// This part of the buffer, at most, is for the recent keys.
const RECENT_SHARE: usize = 16;

/// A record's offset, and whether it is a tombstone that may go. Marks sort by offset.
#[derive(Clone, Copy)]
pub struct Mark(pub u64);

impl Mark {
    fn new(offset: Offset, is_spent: bool) -> Self {
        Self((offset.0 as u64) << 1 | u64::from(is_spent))
    }

    pub fn offset(self) -> Offset {
        Offset((self.0 >> 1) as i64)
    }

    pub fn is_spent(self) -> bool {
        self.0 & 1 != 0
    }
}

/// For each producer that the log remembers, where its last batches begin. They stay, if only as
/// headers, so that any replica can tell a retry of each of them from a new batch. So does its last
/// marker, which has its epoch.
pub struct LastBatches(BTreeMap<i64, (VecDeque<Offset>, Offset)>);

impl LastBatches {
    pub fn of(producers: impl Iterator<Item = i64>) -> Self {
        Self(producers.map(|id| (id, Default::default())).collect())
    }

    /// True if that has pushed out an earlier batch.
    fn record(&mut self, header: &BatchHeader) -> bool {
        let Some((last, marker)) = self.0.get_mut(&header.producer_id) else { return false };
        if header.is_control() {
            return std::mem::replace(marker, header.base_offset).is_some();
        }
        let is_full = last.len() == REMEMBERED_BATCHES;
        last.drain(..usize::from(is_full));
        last.push_back(header.base_offset);
        is_full
    }

    pub fn contains(&self, header: &BatchHeader) -> bool {
        self.0.get(&header.producer_id).is_some_and(|(last, marker)| {
            last.contains(&header.base_offset) || *marker == header.base_offset
        })
    }
}

pub struct Survey {
    /// Clients choose the keys, but cannot know which of them this takes for one.
    hasher: SipHasher13,
    recent: Recent,
    /// For each record that has left `recent` and is not known to go, its key's hash and its mark.
    pub keys: Sorter<3>,
    next_source: usize,
    reader: Option<Reader>,
    /// The batch before this one, if it was a stand-in from an earlier pass.
    last_stand_in: Option<BatchHeader>,
}

impl Survey {
    pub fn new(plan: &Plan, max_bytes: usize) -> Self {
        let offsets = plan.end() - plan.sources[0].segment.summary.base;
        let recent_bytes = max_bytes / RECENT_SHARE;
        Self {
            hasher: SipHasher13::new_with_key(&plan.directory.host().random.bytes()),
            recent: Recent::new(usize::try_from(offsets).unwrap_or(usize::MAX), recent_bytes),
            keys: Sorter::new(&plan.directory, max_bytes - recent_bytes),
            next_source: 0,
            reader: None,
            last_stand_in: None,
        }
    }

    /// True once every segment is read.
    pub fn read(&mut self, plan: &mut Plan, doomed: &mut Sorter<1>) -> io::Result<bool> {
        let enough_bytes = plan.moved_bytes + STEP_BYTES;
        while plan.moved_bytes < enough_bytes {
            let Some(source) = plan.sources.get(self.next_source) else {
                return self.recent.drain().try_for_each(|it| self.keys.push(it)).map(|()| true);
            };
            let reader = match self.reader.take() {
                // Without one, retention has taken the segment, and all before it.
                None => Reader::open(&source.segment, plan)?,
                reader => reader,
            };
            if let Some(mut reader) = reader
                && let Some(header) = reader.advance()?
            {
                plan.moved_bytes += header.size as u64;
                self.note(plan, &reader.batch(&header)?, doomed)?;
                self.reader = Some(reader);
            } else {
                (self.next_source, self.last_stand_in) = (self.next_source + 1, None);
            }
        }
        Ok(false)
    }

    fn note(
        &mut self,
        plan: &mut Plan,
        batch: &Batch<'_>,
        doomed: &mut Sorter<1>,
    ) -> io::Result<()> {
        let (header, source) = (&batch.header, &mut plan.sources[self.next_source]);
        let is_stand_in = StandIn::of(header) == Some(StandIn::Compacted);
        let before = std::mem::replace(&mut self.last_stand_in, is_stand_in.then_some(*header));
        let joins = is_stand_in && before.is_some_and(|it| it.leader_epoch == header.leader_epoch);
        source.records += header.record_count.max(0) as u64;
        let ends_another = plan.last_batches.record(header);
        if header.record_count == 0 {
            let is_needless = ends_another || !plan.last_batches.contains(header);
            let is_spare = joins || (header.has_producer() && is_needless);
            source.spare_bytes += if is_spare { HEADER_BYTES } else { 0 };
            return Ok(());
        }
        if plan.is_aborted(header) {
            plan.sources[self.next_source].doomed_records += header.record_count as u64;
            return Ok(());
        }
        plan.sources[self.next_source].has_committed_batch |= has_transaction_data(header);
        let Some(unpacked) = batch.unpack() else { return Ok(()) };
        let horizon_ms = header.delete_horizon_ms();
        let has_expired = horizon_ms.is_some_and(|horizon_ms| horizon_ms <= plan.now_ms);
        for record in unpacked.records() {
            let Some(key) = record.key else { continue };
            let offset = header.base_offset + record.offset_delta.into();
            let is_mortal = record.is_tombstone() || header.is_control();
            let is_spent = is_mortal && has_expired && offset < plan.cleared_to;
            if is_mortal && !is_spent {
                plan.sources[self.next_source].has_undated_tombstone |= horizon_ms.is_none();
                // Those that have expired all count as due together.
                let horizon_ms = horizon_ms.unwrap_or(plan.horizon_ms).max(plan.now_ms);
                if plan.due.is_none_or(|due| horizon_ms <= due.horizon_ms) {
                    plan.due = Some(Due { horizon_ms, end: offset + 1 });
                }
            }
            if header.is_control() {
                if is_spent {
                    doom(Mark::new(offset, true), &mut plan.sources, doomed)?;
                }
                continue;
            }
            let (high, low) = self.hasher.hash(key).as_u64();
            match self.recent.put([high, low, Mark::new(offset, is_spent).0]) {
                Displaced::Nothing => {}
                Displaced::SameKey(mark) => doom(Mark(mark), &mut plan.sources, doomed)?,
                Displaced::OtherKey(entry) => self.keys.push(entry)?,
            }
        }
        Ok(())
    }

    /// Goes through the sorted keys, and passes on the marks of all but each key's last record,
    /// and of that too if it is spent. True once it is through.
    pub fn judge(&mut self, sources: &mut [Source], doomed: &mut Sorter<1>) -> io::Result<bool> {
        for _ in 0..STEP_RECORDS {
            let Some([high, low, mark]) = self.keys.take()? else { return Ok(true) };
            let is_replaced = self.keys.peek().is_some_and(|next| next[..2] == [high, low]);
            if is_replaced || Mark(mark).is_spent() {
                doom(Mark(mark), sources, doomed)?;
            }
        }
        Ok(false)
    }
}

fn doom(mark: Mark, sources: &mut [Source], doomed: &mut Sorter<1>) -> io::Result<()> {
    let place = sources.partition_point(|it| it.segment.summary.end <= mark.offset());
    sources[place].doomed_records += 1;
    doomed.push([mark.0])
}
