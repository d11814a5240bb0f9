//! Finding a record by its timestamp.

use std::io;
use std::ops::Range;

use protocol::records::{BatchHeader, NO_TIMESTAMP, Records};
use protocol::{LeaderEpoch, Offset};

use crate::holes::Hole;
use crate::segment::{Scan, Segment};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TimeQuery {
    /// The first record whose timestamp is at least this.
    AtOrAfter(i64),
    /// The first record with the greatest timestamp.
    Max,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Found {
    pub offset: Offset,
    pub timestamp: i64,
    pub leader_epoch: LeaderEpoch,
}

pub struct TimeSearch {
    pub(crate) query: TimeQuery,
    pub(crate) offsets: Range<Offset>,
    pub(crate) segments: Vec<Segment>,
    /// The first among the offsets, which then end before it.
    pub(crate) hole: Option<Hole>,
}

#[derive(Debug)]
struct Replaced;

impl std::fmt::Display for Replaced {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.write_str("a repair or a compaction has replaced a segment")
    }
}

impl std::error::Error for Replaced {}

impl TimeSearch {
    /// Whether a search failed only because it has to be planned anew.
    pub fn is_outdated(error: &io::Error) -> bool {
        error.get_ref().is_some_and(|inner| inner.is::<Replaced>())
    }

    /// Blocking.
    pub fn run(self) -> io::Result<Option<Found>> {
        let target = match self.query {
            TimeQuery::Max if self.hole.is_some() => return self.found_nothing(),
            TimeQuery::AtOrAfter(target) => target,
            TimeQuery::Max => {
                let mut max = NO_TIMESTAMP;
                for segment in self.segments.iter().rev() {
                    if segment.summary.max_timestamp > max {
                        let found = unless_cut(segment, self.max_in(segment))?;
                        max = max.max(found.unwrap_or(NO_TIMESTAMP));
                    }
                }
                max.max(0)
            }
        };
        for segment in self.segments.iter().filter(|it| it.summary.max_timestamp >= target) {
            if let Some(found) = unless_cut(segment, self.first_in(segment, target))? {
                return Ok(Some(found));
            }
        }
        self.found_nothing()
    }

    fn found_nothing(&self) -> io::Result<Option<Found>> {
        self.hole.as_ref().map_or(Ok(None), |hole| Err(hole.error()))
    }

    fn first_in(&self, segment: &Segment, target: i64) -> io::Result<Option<Found>> {
        let Range { start, end } = self.offsets;
        let from = segment.file.with_index(|index| {
            index.floor(|entry| entry.offset <= start || entry.max_timestamp < target)
        })?;
        let Some(from) = from else { return Ok(None) };
        let Some(mut scan) = segment.file.scan(from)? else { return Ok(None) };
        while let Some(header) = scan.advance()?.filter(|header| header.base_offset < end) {
            if header.max_timestamp >= target && header.next_offset() > start {
                let mut first = None;
                self.visit(&mut scan, &header, |record| {
                    first = first.or((record.timestamp >= target).then_some(record));
                })?;
                if first.is_some() {
                    return Ok(first);
                }
            }
        }
        Ok(None)
    }

    fn max_in(&self, segment: &Segment) -> io::Result<Option<i64>> {
        let Range { start, end } = self.offsets;
        // The index knows maxima only from the segment's beginning.
        let is_from_beginning = segment.summary.base >= start;
        if is_from_beginning && segment.summary.end <= end {
            return Ok(Some(segment.summary.max_timestamp));
        }
        let known = if is_from_beginning { end } else { start };
        let from = segment.file.with_index(|index| index.floor(|entry| entry.offset <= known))?;
        let Some(from) = from else { return Ok(None) };
        let Some(mut scan) = segment.file.scan(from)? else { return Ok(None) };
        let mut max = if is_from_beginning { from.max_timestamp } else { NO_TIMESTAMP };
        while let Some(header) = scan.advance()?.filter(|header| header.base_offset < end) {
            if header.base_offset >= start && header.next_offset() <= end {
                max = max.max(header.max_timestamp);
            } else if header.next_offset() > start {
                self.visit(&mut scan, &header, |record| max = max.max(record.timestamp))?;
            }
        }
        Ok(Some(max))
    }

    /// Shows `see` the current batch's records, as far as they are within the searched offsets.
    fn visit(
        &self,
        scan: &mut Scan,
        header: &BatchHeader,
        mut see: impl FnMut(Found),
    ) -> io::Result<()> {
        let outcome = scan.batch()?.decompress().and_then(|plain| {
            for record in Records(&plain) {
                let record = record.map_err(io::Error::other)?;
                let offset = header.base_offset + record.offset_delta.into();
                if self.offsets.contains(&offset) {
                    let timestamp = header.timestamp_of(&record);
                    see(Found { offset, timestamp, leader_epoch: header.leader_epoch });
                }
            }
            Ok(())
        });
        outcome.map_err(|why| scan.damage(why))
    }
}

/// A file that shrank under the search is no fault of the disk.
fn unless_cut<T>(segment: &Segment, outcome: io::Result<Option<T>>) -> io::Result<Option<T>> {
    match outcome {
        Ok(None) | Err(_) if segment.file.is_replaced() => {
            Err(io::Error::new(io::ErrorKind::ResourceBusy, Replaced))
        }
        Err(_) if segment.file.summary().size < segment.summary.size => Ok(None),
        outcome => outcome.map_err(|error| segment.file.suspect(error)),
    }
}
