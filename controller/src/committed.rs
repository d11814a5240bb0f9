//! The committed metadata, as every voter holds it.

use std::collections::VecDeque;
use std::io;

use bytes::Bytes;
use host::Watch;
use metadata::{Image, RecordBatch};

use crate::quorum::Machine;

/// A broker that is further behind than this gets a snapshot.
const TAIL_BYTES: usize = 1 << 20;
/// On top of that, so that the tail holds a fail-over's batch and those that follow it at once.
const TAIL_BYTES_PER_PARTITION: usize = 128;

#[derive(Default)]
pub struct Committed {
    pub image: Image,
    /// Of the last batch that took effect.
    pub nonce: u64,
    /// The latest batches, each with its base offset.
    tail: VecDeque<(u64, Bytes)>,
    tail_bytes: usize,
}

impl Committed {
    /// The batches from `offset` on, if they are still here.
    pub fn batches_from(&self, offset: u64) -> Option<Vec<Bytes>> {
        let first = self.tail.binary_search_by_key(&offset, |&(base, _)| base).ok()?;
        Some(self.tail.range(first..).map(|(_, batch)| batch.clone()).collect())
    }

    fn append(&mut self, batch: RecordBatch, encoded: Bytes) -> io::Result<()> {
        // A proposal that outlived its controller's term was decided on another image.
        if batch.base_offset != self.image.offset {
            return Ok(());
        }
        let mut image = self.image.clone();
        batch
            .records
            .into_iter()
            .try_for_each(|record| image.apply(record))
            .map_err(io::Error::other)?;
        (self.image, self.nonce) = (image, batch.nonce);
        let max_tail_bytes = TAIL_BYTES + TAIL_BYTES_PER_PARTITION * self.image.partition_count();
        while self.tail_bytes > max_tail_bytes
            && let Some((_, oldest)) = self.tail.pop_front()
        {
            self.tail_bytes -= oldest.len();
        }
        self.tail_bytes += encoded.len();
        self.tail.push_back((batch.base_offset, encoded));
        Ok(())
    }
}

impl Machine for Watch<Committed> {
    fn apply(&self, entry: Bytes) -> io::Result<()> {
        let batch = RecordBatch::decode(&entry).map_err(io::Error::other)?;
        // A copy, as the entry may be a slice that would keep a far larger buffer alive.
        self.update(|committed| committed.append(batch, Bytes::copy_from_slice(&entry)))
    }

    fn offset(&self) -> u64 {
        self.read(|committed| committed.image.offset)
    }

    fn snapshot(&self) -> Box<dyn FnOnce() -> Bytes + Send> {
        let image = self.read(|committed| committed.image.clone());
        Box::new(move || image.to_snapshot())
    }

    fn restore(&self, snapshot: Bytes) -> io::Result<()> {
        let image = Image::from_snapshot(&snapshot).map_err(io::Error::other)?;
        self.set(Committed { image, ..Committed::default() });
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use metadata::Record;

    use super::*;

    fn batch(base_offset: u64, next_producer_id: i64) -> Bytes {
        let records = vec![Record::NextProducerId(next_producer_id)];
        RecordBatch { base_offset, nonce: next_producer_id as u64, records }.encode()
    }

    #[test]
    fn a_batch_decided_on_another_image_is_void() {
        let machine = Watch::<Committed>::default();
        for entry in [batch(0, 10), batch(0, 20), batch(1, 30)] {
            machine.apply(entry).unwrap();
        }
        machine.read(|committed| {
            assert_eq!((committed.image.offset, committed.image.next_producer_id), (2, 30));
            assert_eq!(committed.batches_from(0), Some(vec![batch(0, 10), batch(1, 30)]));
        });
    }

    #[test]
    fn a_restored_voter_has_the_image_and_no_tail() {
        let (first, second) = (Watch::<Committed>::default(), Watch::<Committed>::default());
        first.apply(batch(0, 10)).unwrap();
        second.restore(first.snapshot()()).unwrap();
        assert_eq!(second.read(|it| it.image.clone()), first.read(|it| it.image.clone()));
        assert_eq!(second.read(|it| it.batches_from(0)), None);
    }
}
