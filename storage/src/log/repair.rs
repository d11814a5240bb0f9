//! Finding a log's holes, and closing them with another replica's batches or for good.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use protocol::records::batches;
use protocol::{LeaderEpoch, Offset};
use tracing::warn;

use super::Log;
use crate::Patch;
use crate::holes::{Hole, StandIn};
use crate::scrub::{Finding, Scrub, Scrubbed};
use crate::segment::{Segment, check_offsets};

/// Another replica's batches for a hole.
pub struct Offer {
    /// These are all its batches from here, and below `to`.
    pub from: Offset,
    pub to: Offset,
    pub records: Bytes,
    /// An epoch of which it holds a batch, or `NONE`.
    pub held_epoch: LeaderEpoch,
    pub high_watermark: Offset,
}

impl Log {
    /// In order.
    pub fn holes(&self) -> &[Hole] {
        &self.holes
    }

    /// An offset in a segment that needs a rewrite, since damaged bytes are still in it.
    pub fn raw_damage(&self) -> Option<Offset> {
        let first = self.segments.first().map_or(self.start, |first| first.summary.base);
        let is_stored = |offset: &Offset| (first..self.end()).contains(offset);
        let raw = self.holes.iter().find(|hole| hole.is_raw);
        raw.map(|hole| hole.offsets.start).or(self.obstacle.filter(is_stored))
    }

    /// Plans to verify about `max_bytes` from `from` on. `None` at the log's end.
    pub fn scrub(&self, from: Offset, max_bytes: usize) -> Option<Scrub> {
        let from = from.max(self.start);
        let segment =
            self.segments.get(self.segments_ended_by(from)).filter(|_| from < self.end())?;
        Some(self.plan_scrub(segment, from..segment.summary.end, max_bytes))
    }

    /// Plans to verify a whole segment in which a read or a search has failed, if there is one.
    pub fn scrub_suspect(&self) -> Option<Scrub> {
        let segment = self.segments.iter().find(|segment| segment.file.take_suspicion())?;
        Some(self.plan_scrub(segment, segment.summary.base..segment.summary.end, usize::MAX))
    }

    /// Plans to verify and copy the first batches that the log has within `offsets`.
    pub fn copy(&self, offsets: Range<Offset>, max_bytes: usize) -> Option<Scrub> {
        let mut from = offsets.start.max(self.start);
        for hole in &self.holes {
            if hole.offsets.contains(&from) {
                from = hole.offsets.end;
            }
        }
        let end = offsets.end.min(self.hole_after(from).map_or(self.end(), |it| it.offsets.start));
        let segment = self.segments.get(self.segments_ended_by(from)).filter(|_| from < end)?;
        Some(Scrub { copies: true, ..self.plan_scrub(segment, from..end, max_bytes) })
    }

    fn plan_scrub(&self, segment: &Segment, offsets: Range<Offset>, max_bytes: usize) -> Scrub {
        let (segment, epochs) = (segment.clone(), self.epochs.clone());
        Scrub { segment, epochs, offsets, max_bytes, copies: false }
    }

    /// The first hole that ends beyond `offset`.
    pub(super) fn hole_after(&self, offset: Offset) -> Option<&Hole> {
        self.holes.get(self.holes.partition_point(|hole| hole.offsets.end <= offset))
    }

    /// Makes holes of what a scrub has found. True if any of it is new.
    pub fn note_damage(&mut self, scrubbed: &Scrubbed) -> bool {
        self.note_findings(&scrubbed.segment, &scrubbed.findings)
    }

    pub(super) fn note_findings(&mut self, segment: &Segment, findings: &[Finding]) -> bool {
        if findings.is_empty() || self.place_of(segment).is_none() {
            return false;
        }
        let mut is_new = false;
        for Finding { offsets, why } in findings {
            if why.is_some() && offsets.end <= self.start {
                self.obstacle = Some(offsets.start);
            }
            // A stand-in that the log did not know of tells nothing of its batches.
            let (is_blind, is_raw) = (why.is_none(), why.is_some());
            if self.add_hole(Hole { offsets: offsets.clone(), is_blind, is_raw }) {
                is_new = true;
                let (name, path) = (self.name(), segment.file.path());
                let why = why.as_deref().unwrap_or("it has a hole");
                let (first, last) = (offsets.start, offsets.end + -1);
                warn!("{name}: offsets {first} to {last} are damaged: {}: {why}", path.display());
            }
        }
        is_new
    }

    /// Where the segment is, unless it has been cut, replaced or removed since.
    pub(super) fn place_of(&self, earlier: &Segment) -> Option<usize> {
        self.segments.iter().position(|segment| {
            std::sync::Arc::ptr_eq(&segment.file, &earlier.file)
                && segment.summary.size >= earlier.summary.size
        })
    }

    /// Joins it with the holes that it meets. False if the log has no need of it.
    pub(super) fn add_hole(&mut self, mut hole: Hole) -> bool {
        let Range { start, end } = hole.offsets;
        let holds_it = |known: &Hole| known.offsets.start <= start && end <= known.offsets.end;
        if end <= self.start.max(start) || self.hole_after(start).is_some_and(holds_it) {
            return false;
        }
        let place = self.segments_ended_by(start);
        let within = self.segments.get(place).map_or(start..end, |it| it.summary.offsets());
        let reach = within.start.max(start + -1)..within.end.min(end + 1);
        let met = Hole::meeting(&self.holes, &reach);
        for met in self.holes.drain(met) {
            let Range { start, end } = met.offsets;
            hole.offsets = hole.offsets.start.min(start)..hole.offsets.end.max(end);
            hole.is_blind |= met.is_blind;
            hole.is_raw |= met.is_raw;
        }
        let place = self.holes.partition_point(|known| known.offsets.start < hole.offsets.start);
        self.holes.insert(place, hole);
        self.note_change();
        true
    }

    /// Whether one of the log's batches has this leader epoch.
    pub fn holds_epoch(&self, epoch: LeaderEpoch) -> bool {
        epoch.is_some() && self.epoch_at(self.epoch_end(epoch).end + -1) == epoch
    }

    /// The first of the offered batches, as far as they are provably those that a hole has lost.
    ///
    /// Two logs that hold a batch of one leader epoch are both, up to there, beginnings of that
    /// leader's log. So a batch is the lost one if it has the epoch that this log knows for its
    /// offsets. For a blind hole, the other log must hold the epoch that follows the hole, or else
    /// both logs must have the batch below their watermarks.
    pub fn vet(&self, offer: &Offer) -> Option<Patch> {
        self.take_of(offer, false)
    }

    /// For a blind hole that nobody can prove a copy of: the batches that follow the same record in
    /// the other log. If the lost ones were committed, the alternative is to lose them. If not,
    /// these are as good as a gap. `epoch_before` is that of the other log's record before the
    /// hole. Where either log starts later than that record, nothing speaks against the offer.
    pub fn presume(&self, offer: &Offer, epoch_before: LeaderEpoch) -> Option<Patch> {
        let ours = self.epoch_at(self.hole_after(offer.from)?.offsets.start + -1);
        self.take_of(offer, epoch_before == ours || !epoch_before.is_some() || !ours.is_some())
    }

    fn take_of(&self, offer: &Offer, is_presumed: bool) -> Option<Patch> {
        let hole = self.hole_after(offer.from).filter(|hole| hole.offsets.start <= offer.from)?;
        let [least, most] = [hole.offsets.start, hole.offsets.end].map(|it| self.epoch_at(it + -1));
        let committed = offer.high_watermark.min(self.high_watermark);
        let (mut end, mut epoch, mut size) = (offer.from, least, 0);
        for batch in batches(&offer.records).map_while(Result::ok) {
            let header = &batch.header;
            let is_same_history = match hole.is_blind {
                true => {
                    is_presumed || offer.held_epoch == most || header.next_offset() <= committed
                }
                false => self.epochs.allow(header),
            };
            let fits = check_offsets(header, end).is_ok()
                && header.next_offset() <= hole.offsets.end
                && (epoch..=most).contains(&header.leader_epoch)
                && StandIn::of(header) != Some(StandIn::Hole);
            if !is_same_history || !fits || batch.verify().is_err() {
                break;
            }
            (end, epoch, size) = (header.next_offset(), header.leader_epoch, size + header.size);
        }
        // Offsets after the last batch may never have had records.
        let to = offer.to.min(hole.offsets.end);
        if size == offer.records.len() && (offer.held_epoch == most || to <= committed) {
            end = end.max(to);
        }
        (end > offer.from).then(|| self.patch(offer.from..end, Some(offer.records.slice(..size))))
    }

    /// A patch that turns offsets in a hole into a gap, which readers step over.
    pub fn give_up(&self, offsets: Range<Offset>) -> Patch {
        let records = self.gap_with_abort_markers(&offsets);
        self.patch(offsets, records)
    }

    fn patch(&self, offsets: Range<Offset>, records: Option<Bytes>) -> Patch {
        Patch { epoch: self.epoch_at(offsets.end + -1), offsets, records }
    }

    /// Blocking. Takes the damage out of the segment at `offset`, and leaves holes.
    pub(super) fn excise(&mut self, offset: Offset) -> io::Result<()> {
        // The first rewrite may only find the damage, and the second find more.
        for _ in 0..4 {
            let Some(rewrite) = self.rewrite(offset, &[])? else { return Ok(()) };
            if self.install(rewrite.run()??)? {
                return Ok(());
            }
        }
        let why = format!("{}: each read finds other damage", self.directory.path.display());
        Err(io::Error::other(why))
    }
}
