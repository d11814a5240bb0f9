//! Reading a segment's batches for a pass: each verified, and none beyond the first damage.

use std::io;

use protocol::records::{Batch, BatchHeader};

use crate::encoding::damage;
use crate::epochs::Epochs;
use crate::holes::StandIn;
use crate::segment::{Piece, Segment, Walk};

pub struct Reader {
    segment: Segment,
    pub walk: Walk,
}

impl Reader {
    /// `None` if the segment has left the log.
    pub fn open(segment: &Segment, epochs: &Epochs) -> io::Result<Option<Self>> {
        let walk = segment.walk(segment.summary.base, epochs.clone())?;
        Ok(walk.map(|walk| Self { segment: segment.clone(), walk }))
    }

    pub fn advance(&mut self) -> io::Result<Option<BatchHeader>> {
        let why = match self.walk.advance()? {
            None => return Ok(None),
            Some(Piece::Damage(found)) => found.why,
            Some(Piece::Batch(it)) if StandIn::of(&it) == Some(StandIn::Hole) => {
                "it has a hole".into()
            }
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

    fn damage(&self, why: String) -> io::Error {
        self.segment.file.suspect(damage(&self.segment.file.path(), why))
    }
}
