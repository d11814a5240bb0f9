//! Verifying stored batches with plain reads: to find damage, or to copy them for another replica.

use std::io;
use std::ops::Range;

use bytes::Bytes;
use protocol::Offset;

use crate::epochs::Epochs;
use crate::holes::StandIn;
use crate::segment::{Piece, Segment};

/// One step of a scrub, within one segment.
#[must_use]
pub struct Scrub {
    pub(crate) segment: Segment,
    pub(crate) epochs: Epochs,
    pub(crate) offsets: Range<Offset>,
    pub(crate) max_bytes: usize,
    pub(crate) copies: bool,
}

/// Show it to [`crate::Log::note_damage`].
pub struct Scrubbed {
    /// Where the next step starts.
    pub next: Offset,
    pub checked_bytes: usize,
    /// For a copy: all the batches within these offsets.
    pub copied: Bytes,
    pub copied_offsets: Range<Offset>,
    /// False if damage, or the segment's removal, ended the copy. The log may then have more below
    /// `next`.
    pub is_whole_copy: bool,
    pub(crate) segment: Segment,
    pub(crate) findings: Vec<Finding>,
}

/// Offsets for which a segment has no sound batch.
pub struct Finding {
    pub offsets: Range<Offset>,
    /// `None` for a hole's stand-in.
    pub why: Option<String>,
}

impl Scrubbed {
    pub fn is_sound(&self) -> bool {
        self.findings.is_empty()
    }
}

impl Scrub {
    /// Blocking. An error is one of the disk as a whole, or of the node's limits.
    pub fn run(self) -> io::Result<Scrubbed> {
        let Self { segment, epochs, offsets, max_bytes, copies } = self;
        let (mut next, mut copied_offsets) = (segment.summary.end, offsets.start..offsets.start);
        let (mut copied, mut findings, mut checked_bytes) = (Vec::new(), Vec::new(), 0);
        let mut walk = segment.walk(offsets.start, epochs)?;
        let mut is_whole_copy = walk.is_some();
        let first_position = walk.as_ref().map_or(0, |walk| walk.at.position);
        let mut lead_in_bytes = 0;
        while let Some(walk) = &mut walk
            && let Some(piece) = walk.advance()?
        {
            let (is_wanted, had_findings) = (walk.at.offset > offsets.start, findings.len());
            let mut ends_copy = false;
            match piece {
                Piece::Damage(it) => {
                    findings.push(Finding { offsets: it.offsets, why: Some(it.why) });
                }
                Piece::Batch(it) => match StandIn::of(&it) {
                    Some(StandIn::Hole) => {
                        let offsets = it.base_offset..it.next_offset();
                        findings.push(Finding { offsets, why: None });
                    }
                    _ if !copies || !is_wanted => {}
                    // Another replica may yet have what this one has given up.
                    Some(StandIn::Gap) => ends_copy = true,
                    // The asker's hole may begin or end within it.
                    Some(kind @ StandIn::Compacted) => {
                        let end = it.next_offset().min(offsets.end);
                        for part in
                            kind.batches(it.base_offset.max(offsets.start)..end, it.leader_epoch)
                        {
                            copied.extend(part.to_vec());
                        }
                        copied_offsets.end = end;
                    }
                    None if it.next_offset() <= offsets.end => {
                        copied_offsets = copied_offsets.start.min(it.base_offset)..it.next_offset();
                        copied.extend_from_slice(walk.bytes_of(&it)?);
                    }
                    None => {
                        copied_offsets.end = it.base_offset.clamp(copied_offsets.end, offsets.end);
                    }
                },
            }
            if copies && is_wanted && findings.len() > had_findings {
                (is_whole_copy, ends_copy) = (false, true);
            }
            checked_bytes = walk.at.position - first_position;
            if !is_wanted {
                lead_in_bytes = checked_bytes;
                continue;
            }
            // Without an index each step walks from the segment's start, so it must go as far again.
            let step_bytes = if copies { max_bytes } else { max_bytes.max(lead_in_bytes) };
            let is_spent = checked_bytes - lead_in_bytes >= step_bytes;
            if ends_copy || is_spent || walk.at.offset >= offsets.end {
                next = walk.at.offset;
                break;
            }
        }
        let copied = copied.into();
        Ok(Scrubbed {
            next,
            checked_bytes,
            copied,
            copied_offsets,
            is_whole_copy,
            segment,
            findings,
        })
    }
}
