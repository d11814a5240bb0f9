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
    /// The walk's count of reads before it came to its last batch.
    reads_before: u64,
}

impl Reader {
    /// `None` if the segment has left the log.
    pub fn open(segment: &Segment, plan: &Plan) -> io::Result<Option<Self>> {
        let walk = segment.walk(segment.summary.base, plan.epochs.clone())?;
        let (segment, log_start) = (segment.clone(), plan.log_start);
        Ok(walk.map(|walk| Self { segment, log_start, walk, reads_before: 0 }))
    }

    pub fn advance(&mut self) -> io::Result<Option<BatchHeader>> {
        self.reads_before = self.walk.sectors.reads;
        let why = match self.walk.advance()? {
            None => return Ok(None),
            Some(Piece::Damage(found)) => found.why,
            Some(Piece::Batch(it)) if self.is_hole(&it) => "it has a hole".into(),
            Some(Piece::Batch(header)) => return Ok(Some(header)),
        };
        Err(self.damage(why))
    }

    /// The batch that was just passed. If its bytes may have been read anew, it is verified again.
    pub fn batch(&mut self, header: &BatchHeader) -> io::Result<Batch<'_>> {
        self.walk.bytes_of(header)?;
        let (file, is_verified) =
            (&self.segment.file, self.walk.sectors.reads == self.reads_before);
        let batch = Batch::parse(self.walk.bytes_of(header)?);
        let batch =
            batch.ok().filter(|it| it.header == *header && (is_verified || it.verify().is_ok()));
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
