//! Reading a segment's batches for a pass: each verified, and none beyond the first damage.

use std::io;

use protocol::Offset;
use protocol::records::{Batch, BatchHeader};

use super::Plan;
use crate::encoding::damage;
use crate::holes::StandIn;
use crate::segment::{Piece, Segment, Walk};

pub struct Reader {
    segment: Segment,
    log_start: Offset,
    pub walk: Walk,
}

impl Reader {
    /// `None` if the segment has left the log.
    pub fn open(segment: &Segment, plan: &Plan) -> io::Result<Option<Self>> {
        let walk = segment.walk(segment.summary.base, plan.epochs.clone())?;
        Ok(walk.map(|walk| Self { segment: segment.clone(), log_start: plan.log_start, walk }))
    }

    pub fn advance(&mut self) -> io::Result<Option<BatchHeader>> {
        let why = match self.walk.advance()? {
            None => return Ok(None),
            Some(Piece::Damage(found)) => found.why,
            Some(Piece::Batch(it)) if self.is_hole(&it) => "it has a hole".into(),
            Some(Piece::Batch(header)) => return Ok(Some(header)),
        };
        Err(self.damage(why))
    }

    /// The batch that was just passed. Its bytes may have been read anew, so it is verified again.
    pub fn batch(&mut self, header: &BatchHeader) -> io::Result<Batch<'_>> {
        let file = &self.segment.file;
        let batch = Batch::parse(self.walk.bytes_of(header)?);
        let batch = batch.ok().filter(|it| it.header == *header && it.verify().is_ok());
        batch.ok_or_else(|| file.suspect(damage(&file.path(), "two reads differ")))
    }

    /// One below the log's start has lost nothing, and is never repaired.
    fn is_hole(&self, header: &BatchHeader) -> bool {
        StandIn::of(header) == Some(StandIn::Hole) && header.next_offset() > self.log_start
    }

    fn damage(&self, why: String) -> io::Error {
        self.segment.file.suspect(damage(&self.segment.file.path(), why))
    }
}
