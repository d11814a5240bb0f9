//! From the batches of a fetch to the records that a consumer is meant to see.

use std::collections::BTreeSet;

use protocol::messages::FetchedPartition;
use protocol::records::{Batch, BatchError, Marker, Record, Records, batches};

/// How much of a batch is copied out. A small one can unpack to millions of records or headers.
#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For each partition in a poll. The rest comes with the next.
    pub records: usize,
    /// What is beyond these two is dropped.
    pub headers: usize,
    pub field_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { records: 200_000, headers: usize::MAX, field_bytes: usize::MAX }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message {
    pub partition: i32,
    pub offset: i64,
    pub timestamp_ms: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(Vec<u8>, Option<Vec<u8>>)>,
}

impl Limits {
    pub fn copy(&self, partition: i32, batch: &Batch<'_>, record: &Record<'_>) -> Message {
        let field = |bytes: &[u8]| bytes[..bytes.len().min(self.field_bytes)].to_vec();
        let headers = record.each_header().take(self.headers);
        Message {
            partition,
            offset: offset_of(batch, record),
            timestamp_ms: batch.header.timestamp_of(record),
            key: record.key.map(field),
            value: record.value.map(field),
            headers: headers.map(|(key, it)| (field(key), it.map(field))).collect(),
        }
    }
}

fn offset_of(batch: &Batch<'_>, record: &Record<'_>) -> i64 {
    (batch.header.base_offset + record.offset_delta.into()).0
}

/// The next offset, and the records from `from` on. A bad batch is an error only if it comes first.
pub fn unpack(
    data: &FetchedPartition,
    from: i64,
    limits: Limits,
    room_bytes: &mut usize,
) -> Result<(i64, Vec<Message>), String> {
    let mut pending = Vec::from_iter(data.aborted_transactions.iter().flatten());
    let (mut next, mut messages, mut aborting) = (from, Vec::new(), BTreeSet::new());
    for batch in batches(&data.records) {
        let is_full = *room_bytes == 0 || messages.len() >= limits.records;
        if is_full || batch.as_ref().is_err_and(|&it| it == BatchError::Truncated) {
            break;
        }
        let opened = batch.and_then(|it| it.verify().map(|()| it)).map_err(|why| why.to_string());
        let opened = opened.and_then(|batch| {
            let begun = pending.extract_if(.., |it| it.first_offset <= batch.header.last_offset());
            aborting.extend(begun.map(|it| it.producer_id));
            let (header, mut records) = (&batch.header, Vec::new());
            if Marker::of(&batch).is_some_and(|it| !it.is_commit) {
                aborting.remove(&header.producer_id);
            }
            if header.is_control()
                || (header.is_transactional() && aborting.contains(&header.producer_id))
            {
                return Ok((header.next_offset().0, records));
            }
            let plain = batch.decompress().map_err(|why| why.to_string())?;
            *room_bytes = room_bytes.saturating_sub(plain.len());
            for record in Records(&plain) {
                let record = record.map_err(|why| why.to_string())?;
                match offset_of(&batch, &record) {
                    offset if offset < from => {}
                    offset if messages.len() + records.len() >= limits.records => {
                        return Ok((offset, records));
                    }
                    _ => records.push(limits.copy(data.index, &batch, &record)),
                }
            }
            Ok((header.next_offset().0, records))
        });
        match opened {
            Ok((end, records)) => {
                messages.extend(records);
                next = next.max(end);
            }
            Err(why) if next == from => return Err(why),
            Err(_) => break,
        }
    }
    Ok((next, messages))
}

#[cfg(test)]
mod tests {
    use protocol::Offset;
    use protocol::messages::AbortedTransaction;

    use super::*;

    fn batch(offset: i64, producer: Option<i64>, value: &str) -> Vec<u8> {
        let mut batch =
            Batch::build(0, &[Record::new(0, value.as_bytes())], Default::default()).unwrap();
        batch = producer.into_iter().fold(batch, |batch, id| batch.into_transaction(id, 0));
        batch.header.base_offset = Offset(offset);
        batch.to_vec()
    }

    fn marker(offset: i64, producer_id: i64, is_commit: bool) -> Vec<u8> {
        let mut batch = Marker { producer_id, is_commit, ..Default::default() }.to_batch(0);
        batch.header.base_offset = Offset(offset);
        batch.to_vec()
    }

    fn read(records: Vec<u8>, from: i64) -> Result<(i64, String), String> {
        let aborted = vec![AbortedTransaction { producer_id: 7, first_offset: Offset(1) }];
        let data = FetchedPartition {
            records: records.into(),
            aborted_transactions: Some(aborted),
            ..Default::default()
        };
        let (next, messages) = unpack(&data, from, Limits::default(), &mut 1000)?;
        Ok((
            next,
            String::from_utf8(messages.into_iter().flat_map(|it| it.value.unwrap()).collect())
                .unwrap(),
        ))
    }

    #[test]
    fn aborted_records_and_markers_are_stepped_over() {
        let log = [
            batch(0, None, "a"),
            batch(1, Some(7), "x"),
            batch(2, Some(8), "b"),
            marker(3, 7, false),
            batch(4, Some(7), "c"),
            marker(5, 7, true),
        ];
        assert_eq!(read(log.concat(), 0), Ok((6, "abc".into())));
        assert_eq!(read(log.concat(), 1), Ok((6, "bc".into())));
    }

    #[test]
    fn no_more_is_copied_than_the_limits_allow() {
        let headers = &Record::encode_headers(&vec![("key".into(), "value".into()); 9]);
        let records =
            Vec::from_iter((0..9).map(|delta| Record { headers, ..Record::new(delta, b"value") }));
        let records = Batch::build(0, &records, Default::default()).unwrap().to_vec().into();
        let limits = Limits { records: 2, headers: 1, field_bytes: 2 };
        let (next, messages) =
            unpack(&FetchedPartition { records, ..Default::default() }, 3, limits, &mut 1000)
                .unwrap();
        assert_eq!((next, messages.len(), messages[0].offset), (5, 2, 3));
        assert_eq!(
            (&messages[1].value, &messages[1].headers[..]),
            (&Some(b"va".into()), &[(b"ke".into(), Some(b"va".into()))][..])
        );
    }

    #[test]
    fn the_records_before_a_bad_or_partial_batch_are_given_first() {
        let (good, mut bad) = (batch(0, None, "a"), batch(1, None, "b"));
        assert_eq!(read([&good, &bad[..30]].concat(), 0), Ok((1, "a".into())));
        *bad.last_mut().unwrap() ^= 1;
        assert_eq!(read([&good[..], &bad].concat(), 0), Ok((1, "a".into())));
        assert_eq!(read(bad, 1), Err("the batch's checksum is wrong".into()));
    }
}
