//! Writing a segment anew: without its damaged bytes, and with other batches in its holes.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use bytes::Bytes;
use protocol::records::{Batch, batches};
use protocol::{LeaderEpoch, Offset};
use tracing::error;

use crate::Flush;
use crate::aside::Aside;
use crate::directory::Directory;
use crate::draft::Draft;
use crate::encoding::damage;
use crate::epochs::Epochs;
use crate::holes::{Hole, StandIn};
use crate::scrub::Finding;
use crate::segment::{Damage, Piece, Segment, Walk};

/// Their stand-ins take 4 MB. Only a false offset or file name claims more, and it could fill the disk.
const MAX_LOST_OFFSETS: i64 = 1 << 47;

/// What is to take the place of some offsets in a hole.
#[derive(Clone, Debug)]
pub struct Patch {
    pub(crate) offsets: Range<Offset>,
    /// Verified batches. `None` gives the offsets up.
    pub(crate) records: Option<Bytes>,
    /// The log's epoch at the last offset, by which a later hole at the same place is told apart.
    pub(crate) epoch: LeaderEpoch,
}

impl Patch {
    pub fn offsets(&self) -> Range<Offset> {
        self.offsets.clone()
    }

    pub fn size_bytes(&self) -> usize {
        self.records.as_ref().map_or(0, Bytes::len)
    }
}

/// It runs beside the log, which goes on serving.
#[must_use]
pub struct Rewrite {
    pub(crate) directory: Arc<Directory>,
    pub(crate) segment: Segment,
    pub(crate) epochs: Epochs,
    pub(crate) start: Offset,
    pub(crate) holes: Vec<Hole>,
    /// In order.
    pub(crate) patches: Vec<Patch>,
    pub(crate) index_interval_bytes: u32,
    /// Leaves the installation, which holds up the log, little to sync.
    pub(crate) flush: Flush,
}

/// Give it to [`crate::Log::install`].
#[must_use]
pub struct Rewritten {
    pub(crate) segment: Segment,
    pub(crate) findings: Vec<Finding>,
    /// `None` if the segment has left the log, or has damage that the log must first hear of.
    pub(crate) draft: Option<Draft>,
    /// Its patches have transactional batches.
    pub(crate) brings_transactions: bool,
}

impl Rewrite {
    /// The segment's.
    pub fn offsets(&self) -> Range<Offset> {
        self.segment.summary.offsets()
    }

    /// Blocking. The outer error is a failed sync, after which the log's files cannot be trusted.
    /// The inner one leaves the log as it was.
    pub fn run(self) -> io::Result<io::Result<Rewritten>> {
        let rewritten = self.write();
        self.flush.run()?;
        Ok(rewritten)
    }

    fn write(&self) -> io::Result<Rewritten> {
        let segment = self.segment.clone();
        let mut rewritten =
            Rewritten { segment, findings: Vec::new(), draft: None, brings_transactions: false };
        let patch_bytes: usize = self.patches.iter().map(Patch::size_bytes).sum();
        let bytes = self.segment.summary.size + patch_bytes;
        self.directory.check_room("a new copy of the segment", bytes)?;
        let walk = self.segment.walk(self.segment.summary.base, self.epochs.clone())?;
        let (Some(mut walk), Some(mut draft)) = (walk, self.create_draft()?) else {
            return Ok(rewritten);
        };
        let damage = self.copy(&mut walk, &mut draft)?;
        // Only what two walks have found is taken out, as a read can fail and then work again.
        if !damage.iter().all(|it| self.is_known(&it.offsets)) {
            let findings = damage.into_iter();
            rewritten.findings =
                findings.map(|it| Finding { offsets: it.offsets, why: Some(it.why) }).collect();
            return Ok(rewritten);
        }
        draft.sync()?;
        for Damage { bytes, offsets, why } in damage {
            let (name, first, last) = (&self.directory.name, offsets.start, offsets.end + -1);
            let bytes = bytes.start..bytes.end.min(walk.sectors.file_bytes);
            if bytes.is_empty() {
                error!("{name}: the bytes of offsets {first} to {last} are missing");
                continue;
            }
            let path =
                self.directory.copy_aside(&mut walk.sectors, bytes, first, Aside::Damaged)?;
            error!(
                "{name}: the damaged bytes of offsets {first} to {last} are kept aside in {} ({why})",
                path.display()
            );
        }
        let patched = self.patches.iter().filter_map(|patch| patch.records.as_deref());
        let brings_transactions =
            patched.flat_map(batches).flatten().any(|it| it.header.is_transactional());
        Ok(Rewritten { draft: Some(draft), brings_transactions, ..rewritten })
    }

    fn create_draft(&self) -> io::Result<Option<Draft>> {
        let (old, interval_bytes) = (&self.segment.summary, self.index_interval_bytes);
        let mut draft = Draft::create(&self.directory, old, interval_bytes)?;
        let blind = self.holes.iter().filter(|it| it.is_blind).map(|it| it.offsets.clone());
        if let Some(draft) = &mut draft {
            draft.blind = blind.collect();
        }
        Ok(draft)
    }

    fn is_known(&self, offsets: &Range<Offset>) -> bool {
        let mut covered = offsets.start.max(self.start);
        for hole in &self.holes[Hole::meeting(&self.holes, offsets)] {
            if hole.offsets.contains(&covered) {
                covered = hole.offsets.end;
            }
        }
        covered >= offsets.end
    }

    /// Returns the damage that it left out.
    fn copy(&self, walk: &mut Walk, draft: &mut Draft) -> io::Result<Vec<Damage>> {
        let mut damage: Vec<Damage> = Vec::new();
        // Damage and stand-ins next to each other make one hole, from the draft's end to here.
        let mut hole_end = None;
        while let Some(piece) = walk.advance()? {
            match piece {
                Piece::Damage(found) => {
                    hole_end = Some(found.offsets.end);
                    match damage.last_mut().filter(|last| last.bytes.end == found.bytes.start) {
                        Some(last) => {
                            (last.bytes.end, last.offsets.end) =
                                (found.bytes.end, found.offsets.end);
                        }
                        None => damage.push(found),
                    }
                }
                Piece::Batch(header) if StandIn::of(&header) == Some(StandIn::Hole) => {
                    hole_end = Some(header.next_offset());
                }
                Piece::Batch(header) => {
                    if let Some(end) = hole_end.take() {
                        self.fill(draft, end, header.leader_epoch)?;
                    }
                    draft.push(&header, walk.bytes_of(&header)?)?;
                }
            }
        }
        if let Some(end) = hole_end {
            self.fill(draft, end, self.epochs.at(end.max(self.start)))?;
        }
        Ok(damage)
    }

    /// Fills the draft up to `end`, where a batch of `next_epoch` may follow.
    fn fill(&self, draft: &mut Draft, end: Offset, next_epoch: LeaderEpoch) -> io::Result<()> {
        let passed = self.patches.partition_point(|it| it.offsets.start < draft.summary.end);
        let within = self.patches[passed..].iter().take_while(|it| it.offsets.start < end);
        for Patch { offsets, records, .. } in within {
            let mended: Vec<Batch<'_>> =
                batches(records.as_deref().unwrap_or_default()).flatten().collect();
            let first_epoch = mended.first().map_or(next_epoch, |first| first.header.leader_epoch);
            let is_in_order =
                offsets.start >= draft.summary.end && first_epoch >= draft.epochs.last();
            if !is_in_order || offsets.end > end {
                continue;
            }
            self.stand_in(draft, StandIn::Hole, offsets.start, first_epoch)?;
            for batch in &mended {
                draft.push(&batch.header, &batch.to_vec())?;
            }
            // Only a segment's last batch must end where the segment does.
            if records.is_some() && offsets.end == end && end < self.segment.summary.end {
                return Ok(());
            }
            self.stand_in(draft, StandIn::Gap, offsets.end, next_epoch)?;
        }
        self.stand_in(draft, StandIn::Hole, end, next_epoch)
    }

    fn stand_in(
        &self,
        draft: &mut Draft,
        kind: StandIn,
        end: Offset,
        next_epoch: LeaderEpoch,
    ) -> io::Result<()> {
        if end - draft.summary.end > MAX_LOST_OFFSETS {
            let why = format!("offsets {} to {end} are too many to be lost", draft.summary.end);
            return Err(damage(&self.segment.file.path(), why));
        }
        if kind == StandIn::Hole && draft.summary.end < end {
            draft.note_hole(draft.summary.end..end);
        }
        while draft.summary.end < end {
            let from = draft.summary.end;
            // The epochs below the log's start are forgotten, and need only keep their order.
            let (epoch, epoch_end) = self.epochs.span_at(from);
            let epoch = epoch.min(next_epoch).max(draft.epochs.last());
            for batch in kind.batches(from..epoch_end.min(end), epoch) {
                draft.push(&batch.header, &batch.to_vec())?;
            }
        }
        Ok(())
    }
}
