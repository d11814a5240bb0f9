//! Going through a log's segment files batch by batch, and on past damage.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use protocol::records::{Batch, BatchError, BatchHeader, HEADER_BYTES, Records};
use protocol::{LeaderEpoch, Offset};
use storage::StandIn;

use crate::cli::Outcome;

const WINDOW_BYTES: usize = 1 << 20;
/// While looking for the next batch, a larger size is taken for chance.
const MAX_LIKELY_BATCH_BYTES: usize = 16 << 20;

pub struct Segment {
    pub path: PathBuf,
    /// From its name.
    pub base: Option<Offset>,
    /// The next one's. What this one holds from there on has been cut.
    pub next: Option<Offset>,
}

pub enum Piece<'a> {
    /// With its records' bytes.
    Batch(&'a Batch<'a>, &'a [u8]),
    Damage(String),
}

/// Plain reads, since a file that shrinks under a mapping would end the process.
struct Window {
    file: File,
    size: u64,
    start: u64,
    bytes: Vec<u8>,
}

impl Window {
    /// Fewer at the file's end.
    fn at(&mut self, position: u64, length: usize) -> io::Result<&[u8]> {
        let left = usize::try_from(self.size.saturating_sub(position)).unwrap_or(usize::MAX);
        let length = length.min(left);
        if position < self.start || position + length as u64 > self.start + self.bytes.len() as u64
        {
            self.bytes.resize(length.max(WINDOW_BYTES).min(left), 0);
            self.start = position;
            self.file.read_exact_at(&mut self.bytes, position)?;
        }
        Ok(&self.bytes[(position - self.start) as usize..][..length])
    }

    /// Reserved blocks read as zeros.
    fn is_blank_from(&mut self, mut position: u64) -> io::Result<bool> {
        while position < self.size {
            if self.at(position, WINDOW_BYTES)?.iter().any(|&byte| byte != 0) {
                return Ok(false);
            }
            position += WINDOW_BYTES as u64;
        }
        Ok(true)
    }

    fn batch_at(&mut self, position: u64) -> io::Result<Result<Batch<'_>, BatchError>> {
        Ok(match BatchHeader::parse(self.at(position, HEADER_BYTES)?) {
            Ok(header) if position + header.size as u64 > self.size => Err(BatchError::Truncated),
            Ok(header) => Batch::parse(self.at(position, header.size)?)
                .and_then(|it| it.verify().map(|()| it)),
            Err(error) => Err(error),
        })
    }

    /// Where the bad batch says that it ends, if a sound one is there. Otherwise the first sound one.
    fn next_sound(&mut self, bad: u64, end: Offset) -> io::Result<u64> {
        let claimed =
            BatchHeader::parse(self.at(bad, HEADER_BYTES)?).ok().map(|it| bad + it.size as u64);
        for position in claimed.filter(|&it| it < self.size).into_iter().chain(bad + 1..self.size) {
            let header = BatchHeader::parse(self.at(position, HEADER_BYTES)?);
            let is_likely = header.is_ok_and(|it| {
                it.size <= MAX_LIKELY_BATCH_BYTES && (0..1 << 32).contains(&(it.base_offset - end))
            });
            if is_likely && self.batch_at(position)?.is_ok() {
                return Ok(position);
            }
        }
        Ok(self.size)
    }
}

#[derive(Default)]
pub struct Walk {
    end: Offset,
    epoch: LeaderEpoch,
    /// Since damage, it is not known where the next batch should begin.
    is_lost: bool,
}

impl Walk {
    /// Gives `take` each piece, with its position in its file.
    pub fn through(
        log: &[Segment],
        mut take: impl FnMut(&Segment, u64, Piece<'_>) -> Outcome,
    ) -> Outcome {
        let mut walk = Self::default();
        for segment in log {
            match walk.segment(segment, &mut |position, piece| take(segment, position, piece)) {
                Ok(taken) => taken?,
                // Retention has taken it meanwhile.
                Err(error) if error.kind() == io::ErrorKind::NotFound => {}
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    return Err(format!(
                        "cannot read {}: {error}; run this as the node's user",
                        segment.path.display()
                    )
                    .into());
                }
                Err(error) => {
                    take(segment, 0, Piece::Damage(format!("it cannot be read: {error}")))?
                }
            }
        }
        Ok(())
    }

    fn segment(
        &mut self,
        segment: &Segment,
        take: &mut dyn FnMut(u64, Piece<'_>) -> Outcome,
    ) -> io::Result<Outcome> {
        let file = File::open(&segment.path)?;
        let mut window = Window { size: file.metadata()?.len(), file, start: 0, bytes: Vec::new() };
        // Only Tidemark's logs have every offset: its compaction leaves stand-ins.
        let is_dense = segment.base.is_some() && !segment.path.with_extension("timeindex").exists();
        (self.end, self.is_lost) = (segment.base.unwrap_or(Offset(0)), false);
        let mut position = 0;
        while position < window.size && segment.next.is_none_or(|next| self.end < next) {
            let judged = window.batch_at(position)?.map(|batch| {
                (
                    self.judge(&batch, is_dense, |piece| take(position, piece)),
                    batch.header.size as u64,
                )
            });
            let (taken, size) = match judged {
                Ok(judged) => judged,
                Err(error) if !window.is_blank_from(position)? => {
                    let size = window.next_sound(position, self.end)? - position;
                    self.is_lost = true;
                    (
                        take(
                            position,
                            Piece::Damage(format!(
                                "{error}: {size} bytes from offset {} on",
                                self.end
                            )),
                        ),
                        size,
                    )
                }
                Err(_) => break,
            };
            if taken.is_err() {
                return Ok(taken);
            }
            position += size;
        }
        Ok(match segment.next.filter(|&next| is_dense && !self.is_lost && self.end < next) {
            Some(next) => take(
                position,
                Piece::Damage(format!(
                    "offsets {} to {} are missing before the next segment",
                    self.end,
                    next + -1
                )),
            ),
            None => Ok(()),
        })
    }

    /// Checks what a checksum leaves out.
    fn judge(
        &mut self,
        batch: &Batch<'_>,
        is_dense: bool,
        take: impl FnOnce(Piece<'_>) -> Outcome,
    ) -> Outcome {
        let (header, expected) = (&batch.header, self.end);
        let (first, last, plain) = (header.base_offset, header.last_offset(), batch.decompress());
        let is_in_place = first == expected || (first > expected && (self.is_lost || !is_dense));
        let (epoch, count) =
            (std::mem::replace(&mut self.epoch, header.leader_epoch), header.record_count);
        // The next batch is still held against where this one should have ended.
        self.end = if is_in_place {
            header.next_offset()
        } else {
            expected + (header.next_offset() - first)
        };
        self.is_lost = false;
        take(match &plain {
            _ if !is_in_place => Piece::Damage(format!(
                "the batch starts at offset {first}, and the log has reached {expected}"
            )),
            _ if header.leader_epoch < epoch => Piece::Damage(format!(
                "the leader epoch falls from {epoch} to {} at offset {first}",
                header.leader_epoch
            )),
            _ if StandIn::of(header) == Some(StandIn::Hole) => {
                Piece::Damage(format!("offsets {first} to {last} await repair"))
            }
            Ok(plain)
                if Records(plain).try_fold(0, |count, it| it.map(|_| count + 1)) == Ok(count) =>
            {
                Piece::Batch(batch, plain)
            }
            Ok(_) => Piece::Damage(format!(
                "the batch at offset {first} does not hold its {count} records"
            )),
            Err(error) => Piece::Damage(format!(
                "the batch at offset {first} cannot be decompressed: {error}"
            )),
        })
    }
}
