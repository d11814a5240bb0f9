//! The control batch that ends a transaction in one partition.

use super::batch::{CONTROL_BIT, TRANSACTIONAL_BIT};
use super::{Batch, BatchHeader, Compression, Record, Records};

const ABORT: i16 = 0;
const COMMIT: i16 = 1;
/// A record's headers, up to the eight bytes of the only one's value. Its key is `d`.
const DECISION_HEADER: [u8; 4] = [2, 2, b'd', 16];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marker {
    pub producer_id: i64,
    pub producer_epoch: i16,
    pub is_commit: bool,
    pub coordinator_epoch: i32,
    /// Rises with each of a producer's transactions, and is the same in every copy of its marker. It
    /// is 0 where no coordinator has decided. It is stored as the batch's base timestamp, which no
    /// reader sees, and in a header once compaction needs that field.
    pub decided_ms: i64,
}

impl Marker {
    /// `None` for any other batch, and for a marker that compaction has emptied.
    pub fn of(batch: &Batch<'_>) -> Option<Self> {
        let header = Some(&batch.header).filter(|it| it.is_control() && it.has_producer())?;
        let record = Records(&batch.payload).next()?.ok()?;
        // Key and value each begin with a version.
        let kind = i16::from_be_bytes(*record.key?.get(2..)?.first_chunk()?);
        let coordinator_epoch = i32::from_be_bytes(*record.value?.get(2..)?.first_chunk()?);
        let moved = record.headers.strip_prefix(&DECISION_HEADER).and_then(|it| it.try_into().ok());
        matches!(kind, ABORT | COMMIT).then(|| Self {
            producer_id: header.producer_id,
            producer_epoch: header.producer_epoch,
            is_commit: kind == COMMIT,
            coordinator_epoch,
            decided_ms: header
                .delete_horizon_ms()
                .map_or(header.base_timestamp, |_| moved.map_or(0, i64::from_be_bytes)),
        })
    }

    pub(super) fn headers_for(decided_ms: i64) -> Vec<u8> {
        [&DECISION_HEADER[..], &decided_ms.to_be_bytes()].concat()
    }

    pub fn to_batch(&self, now_ms: i64) -> Batch<'static> {
        let kind = if self.is_commit { COMMIT } else { ABORT };
        let key = i32::from(kind).to_be_bytes();
        let value = &i64::from(self.coordinator_epoch as u32).to_be_bytes()[2..];
        let timestamp_delta = now_ms.wrapping_sub(self.decided_ms);
        let record = Record { key: Some(&key), timestamp_delta, ..Record::new(0, value) };
        let mut batch = Batch::build(self.decided_ms, &[record], Compression::default())
            .expect("only compression can fail");
        batch.header.attributes |= CONTROL_BIT;
        batch.into_transaction(self.producer_id, self.producer_epoch)
    }
}

impl Batch<'_> {
    /// For a batch that a broker writes on a producer's behalf. It has no sequence number.
    pub fn into_transaction(mut self, producer_id: i64, producer_epoch: i16) -> Self {
        let attributes = self.header.attributes | TRANSACTIONAL_BIT;
        self.header = BatchHeader { attributes, producer_id, producer_epoch, ..self.header };
        self.seal();
        self
    }

    /// A committed batch as one that needs no marker.
    pub fn out_of_transaction(mut self) -> Self {
        self.header.attributes &= !TRANSACTIONAL_BIT;
        self.seal();
        self
    }
}

#[test]
fn a_marker_has_kafkas_bytes_and_shows_the_time_of_its_writing() {
    for (is_commit, coordinator_epoch) in [(true, 7), (false, -1)] {
        let marker = Marker {
            producer_id: 3,
            producer_epoch: 2,
            is_commit,
            coordinator_epoch,
            decided_ms: 90,
        };
        let batch = marker.to_batch(100);
        let record = Records(&batch.payload).next().unwrap().unwrap();
        assert_eq!(record.key.unwrap(), [0, 0, 0, is_commit.into()]);
        assert_eq!(record.value.unwrap(), [&[0, 0][..], &coordinator_epoch.to_be_bytes()].concat());
        let header = batch.header;
        assert_eq!((header.attributes, header.base_sequence), (0x30, -1));
        assert_eq!((header.max_timestamp, header.timestamp_of(&record)), (100, 100));
        assert_eq!((batch.verify(), Marker::of(&batch)), (Ok(()), Some(marker)));
        assert_eq!(Marker::of(&header.emptied()), None);
        let dated = batch.unpack().unwrap().thinned(&[], 5000).unwrap().unwrap();
        assert_eq!(
            (dated.header.delete_horizon_ms(), Marker::of(&dated)),
            (Some(5000), Some(marker))
        );
    }
}
