//! The second half of a pass: writing what stays of some neighbouring segments into one.

use std::collections::VecDeque;
use std::io;
use std::ops::Range;

use protocol::records::{Batch, BatchHeader, Marker, NO_TIMESTAMP};
use protocol::{LeaderEpoch, Offset};

use super::reader::Reader;
use super::sorter::Sorter;
use super::survey::Mark;
use super::{Plan, STEP_BYTES, Source, has_transaction_data, overtaken};
use crate::draft::Draft;
use crate::encoding::damage;
use crate::holes::StandIn;

/// A segment is written anew for its needless headers alone once they are this part of it.
const SPARE_SHARE: usize = 16;
/// Retention takes whole segments, so merging may keep a record for this part of it longer.
const RETENTION_SHARE: i64 = 8;

impl Source {
    fn changes(&self) -> bool {
        self.doomed_records > 0
            || self.has_undated_tombstone
            || self.has_committed_batch
            || self.spare_bytes * SPARE_SHARE > self.segment.summary.size
    }

    fn keeps_records(&self) -> bool {
        self.records > self.doomed_records
    }

    fn check_room(&self, plan: &Plan) -> io::Result<()> {
        plan.directory.check_room("a new copy of a segment", self.segment.summary.size)
    }

    /// What its records will take, if all are of one size. It can be far more.
    fn kept_bytes(&self) -> u64 {
        let kept_records = u128::from(self.records - self.doomed_records);
        (self.segment.summary.size as u128 * kept_records).div_ceil(self.records.max(1).into())
            as u64
    }
}

/// The places of the sources that are to become one segment each, oldest first.
pub fn groups(plan: &Plan) -> VecDeque<Range<usize>> {
    let (sources, limit_bytes) = (&plan.sources, plan.config.segment_bytes);
    let era = |source: &Source| {
        let (newest_ms, retention_ms) =
            (source.segment.summary.max_timestamp, plan.config.retention_ms?);
        (newest_ms != NO_TIMESTAMP).then(|| newest_ms / (retention_ms / RETENTION_SHARE).max(1))
    };
    let mut groups = VecDeque::<Range<usize>>::new();
    let (mut group_bytes, mut group_era, mut is_closed) = (0, None, true);
    let first = sources.iter().rposition(|it| it.segment.file.is_removed()).map_or(0, |it| it + 1);
    for (place, source) in sources.iter().enumerate().skip(first) {
        let bytes = source.kept_bytes();
        // It would be copied in every pass, only to take in a small neighbour.
        let is_settled = !source.changes() && bytes > limit_bytes / 2;
        let fits = group_bytes + bytes <= limit_bytes && era(source) == group_era && !is_settled;
        // Some clients take many replies without a record for a sign that one is too large.
        match groups.back_mut().filter(|_| !is_closed && (fits || group_bytes.min(bytes) == 0)) {
            Some(group) => group.end = place + 1,
            None => {
                groups.push_back(place..place + 1);
                group_bytes = 0;
            }
        }
        if group_bytes == 0 {
            group_era = era(source);
        }
        (group_bytes, is_closed) = (group_bytes + bytes, is_settled);
    }
    groups.retain(|group| is_worth_writing(&sources[group.clone()]));
    groups
}

fn is_worth_writing(sources: &[Source]) -> bool {
    sources.len() > 1 || sources.iter().any(Source::changes)
}

/// A batch that stays, in the form that needs no marker.
fn settled(batch: Batch<'_>) -> Batch<'_> {
    if has_transaction_data(&batch.header) { batch.out_of_transaction() } else { batch }
}

pub struct Merge {
    pub group: Range<usize>,
    /// What was planned for the group, and is left for the next since the draft was full.
    pub rest: Option<Range<usize>>,
    pub draft: Draft,
    pub removed_records: u64,
    /// Those among them that had passed their horizon.
    pub removed_tombstones: u64,
    next_source: usize,
    reader: Option<Reader>,
    /// Batches that are gone, and have no stand-in yet.
    run: Option<(Range<Offset>, LeaderEpoch)>,
    /// The offset deltas of the current batch's doomed records.
    removed: Vec<i32>,
}

impl Merge {
    pub fn begin(plan: &Plan, group: Range<usize>) -> io::Result<Self> {
        let first = &plan.sources[group.start].segment;
        let interval_bytes = plan.config.index_interval_bytes;
        let draft = Draft::create(&plan.directory, &first.summary, interval_bytes)?;
        Ok(Self {
            next_source: group.start,
            group,
            rest: None,
            draft: draft.ok_or_else(overtaken)?,
            removed_records: 0,
            removed_tombstones: 0,
            reader: None,
            run: None,
            removed: Vec::new(),
        })
    }

    /// True once the draft is whole.
    pub fn copy(&mut self, plan: &mut Plan, doomed: &mut Sorter<1>) -> io::Result<bool> {
        let enough_bytes = plan.moved_bytes + STEP_BYTES;
        while self.next_source < self.group.end && plan.moved_bytes < enough_bytes {
            let (source, size) = (&plan.sources[self.next_source], self.draft.summary.size);
            let mut reader = match self.reader.take() {
                Some(reader) => reader,
                None if source.keeps_records()
                    && (self.is_full(plan) || self.must_free_room(plan)) =>
                {
                    let rest = self.next_source..self.group.end;
                    self.group.end = rest.start;
                    self.rest = is_worth_writing(&plan.sources[rest.clone()]).then_some(rest);
                    break;
                }
                None => {
                    // Dropping a whole segment may be the only way to make room.
                    if source.keeps_records() {
                        source.check_room(plan)?;
                    }
                    Reader::open(&source.segment, plan)?.ok_or_else(overtaken)?
                }
            };
            let Some(header) = reader.advance()? else {
                // Until the later segments' names are gone, recovery ends the new file at each.
                self.end_run()?;
                self.next_source += 1;
                continue;
            };
            self.take_doomed(&header, doomed)?;
            self.copy_batch(plan, &mut reader, &header)?;
            plan.moved_bytes += (header.size + self.draft.summary.size - size) as u64;
            self.reader = Some(reader);
        }
        Ok(self.next_source == self.group.end)
    }

    /// The next source may fit once the draft has replaced those before it.
    fn must_free_room(&self, plan: &Plan) -> bool {
        self.next_source > self.group.start
            && plan.sources[self.next_source].check_room(plan).is_err()
    }

    /// Stand-ins alone never fill a segment.
    fn is_full(&self, plan: &Plan) -> bool {
        self.draft.summary.size as u64 >= plan.config.segment_bytes
            && plan.sources[self.group.start..self.next_source].iter().any(Source::keeps_records)
    }

    fn take_doomed(&mut self, header: &BatchHeader, doomed: &mut Sorter<1>) -> io::Result<()> {
        self.removed.clear();
        while let Some(mark) = doomed.peek().map(|[mark]| Mark(mark))
            && mark.offset() < header.next_offset()
        {
            doomed.take()?;
            // Earlier ones are of segments that retention has taken.
            if mark.offset() >= header.base_offset {
                self.removed.push((mark.offset() - header.base_offset) as i32);
                self.removed_records += 1;
                self.removed_tombstones += u64::from(mark.is_spent());
            }
        }
        Ok(())
    }

    fn copy_batch(
        &mut self,
        plan: &Plan,
        reader: &mut Reader,
        header: &BatchHeader,
    ) -> io::Result<()> {
        let source = &plan.sources[self.next_source];
        let is_loss = matches!(StandIn::of(header), Some(StandIn::Gap | StandIn::Hole));
        let is_aborted = plan.is_aborted(header);
        self.removed_records += if is_aborted { header.record_count as u64 } else { 0 };
        if is_aborted
            || (!is_loss && usize::try_from(header.record_count) == Ok(self.removed.len()))
        {
            return match plan.last_batches.contains(header) {
                true if header.is_control() && header.record_count > 0 => {
                    let mut emptied = header.emptied();
                    let marker = Marker::of(&reader.batch(header)?).unwrap_or_default();
                    emptied.header.base_timestamp = marker.decided_ms;
                    emptied.seal();
                    self.push(&emptied)
                }
                true if header.is_control() => self.push(&reader.batch(header)?),
                true => self.push(&header.emptied()),
                false => self.remove(header),
            };
        }
        let may_need_date = source.has_undated_tombstone && header.delete_horizon_ms().is_none();
        if !is_loss && (may_need_date || !self.removed.is_empty()) {
            let batch = reader.batch(header)?;
            match batch.unpack().map(|it| it.thinned(&self.removed, plan.horizon_ms)).transpose()? {
                Some(Some(thinned)) => return self.push(&settled(thinned)),
                _ if self.removed.is_empty() => {}
                // To go on could remove a tombstone, and leave the record that it deletes.
                _ => {
                    let why = format!("the batch at offset {} has changed", header.base_offset);
                    return Err(damage(&source.segment.file.path(), why));
                }
            }
        }
        if has_transaction_data(header) {
            return self.push(&settled(reader.batch(header)?));
        }
        self.end_run()?;
        self.draft.push(header, reader.walk.bytes_of(header)?)
    }

    fn push(&mut self, batch: &Batch<'_>) -> io::Result<()> {
        self.end_run()?;
        self.draft.push(&batch.header, &batch.to_vec())
    }

    fn remove(&mut self, header: &BatchHeader) -> io::Result<()> {
        // A stand-in ends where a batch did, since a follower goes on from there with any leader.
        let can_span = |offsets: &Range<_>| header.next_offset() - offsets.start <= i32::MAX.into();
        match &mut self.run {
            Some((offsets, epoch)) if *epoch == header.leader_epoch && can_span(offsets) => {
                offsets.end = header.next_offset();
            }
            _ => {
                self.end_run()?;
                self.run = Some((header.base_offset..header.next_offset(), header.leader_epoch));
            }
        }
        Ok(())
    }

    fn end_run(&mut self) -> io::Result<()> {
        let Some((offsets, epoch)) = self.run.take() else { return Ok(()) };
        StandIn::Compacted.batches(offsets, epoch).try_for_each(|batch| self.push(&batch))
    }
}
