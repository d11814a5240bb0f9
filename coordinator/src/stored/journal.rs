//! The records that a step has decided on.

use bytes::BufMut;
use protocol::records::{HEADER_BYTES, Record};

use super::{Committed, Key, Value};
use crate::Producer;

/// The most that a record takes beside its key and value.
const RECORD_OVERHEAD_BYTES: usize = 21;

/// Keys and values, end to end in one buffer that is used again.
#[derive(Default)]
pub struct Journal {
    bytes: Vec<u8>,
    entries: Vec<Entry>,
    /// Set if the records are part of this producer's transaction.
    pub producer: Option<Producer>,
}

struct Entry {
    start: usize,
    key_end: usize,
    /// The same as `key_end` for a tombstone.
    end: usize,
    may_end_batch: bool,
}

impl Journal {
    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn clear(&mut self) {
        /// What a rare large step leaves allocated.
        const KEPT_BYTES: usize = 64 << 10;
        self.producer = None;
        self.bytes.clear();
        self.bytes.shrink_to(KEPT_BYTES);
        self.entries.clear();
        self.entries.shrink_to(KEPT_BYTES / size_of::<Entry>());
    }

    fn push(&mut self, group_id: &str, key: Key<'_>, value: impl FnOnce(&mut Vec<u8>)) {
        self.push_with(|to| key.encode(group_id, to), value);
    }

    fn push_with(&mut self, key: impl FnOnce(&mut Vec<u8>), value: impl FnOnce(&mut Vec<u8>)) {
        let start = self.bytes.len();
        key(&mut self.bytes);
        let key_end = self.bytes.len();
        value(&mut self.bytes);
        self.entries.push(Entry { start, key_end, end: self.bytes.len(), may_end_batch: false });
    }

    pub(crate) fn put(&mut self, group_id: &str, key: Key<'_>, value: &impl Value) {
        self.push(group_id, key, |to| to.extend_from_slice(&value.encode()));
    }

    pub(crate) fn put_commit(&mut self, group_id: &str, key: Key<'_>, value: &Committed) {
        self.push(group_id, key, |to| value.encode_to(to));
    }

    pub(crate) fn delete(&mut self, group_id: &str, key: Key<'_>) {
        self.push(group_id, key, |_| {});
    }

    /// An empty value deletes the id.
    pub(crate) fn put_transaction(&mut self, id: &str, value: &[u8]) {
        let key = |to: &mut Vec<u8>| {
            to.put_i16(0);
            to.put_i16(id.len().try_into().expect("longer ids are refused"));
            to.put_slice(id.as_bytes());
        };
        self.push_with(key, |to| to.put_slice(value));
        self.may_end_batch();
    }

    /// The records so far make sense without those that follow.
    pub(crate) fn may_end_batch(&mut self) {
        if let Some(last) = self.entries.last_mut() {
            last.may_end_batch = true;
        }
    }

    /// Whether one batch can hold so many records, with so many bytes in their keys and values.
    pub(crate) fn fits(records: usize, bytes: usize, max_batch_bytes: usize) -> bool {
        HEADER_BYTES + records * RECORD_OVERHEAD_BYTES + bytes <= max_batch_bytes
    }

    /// The records of each batch. A batch is committed whole or not at all, so records that belong
    /// together stay together, even beyond `max_batch_bytes`.
    pub fn batches(&self, max_batch_bytes: usize) -> impl Iterator<Item = Vec<Record<'_>>> {
        let mut rest = &self.entries[..];
        std::iter::from_fn(move || {
            let (start, mut count) = (rest.first()?.start, 0);
            for run in rest.split_inclusive(|entry| entry.may_end_batch) {
                let bytes = run[run.len() - 1].end - start;
                if count > 0 && !Self::fits(count + run.len(), bytes, max_batch_bytes) {
                    break;
                }
                count += run.len();
            }
            let records = (0..).zip(rest.split_off(..count)?).map(|(delta, entry)| Record {
                key: Some(&self.bytes[entry.start..entry.key_end]),
                value: Some(&self.bytes[entry.key_end..entry.end]).filter(|it| !it.is_empty()),
                ..Record::new(delta, &[])
            });
            Some(records.collect())
        })
    }
}
