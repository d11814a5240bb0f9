//! The committed records of a compacted partition, and what a replica may leave out of them.

use std::collections::BTreeMap;

use crate::machine::StoredRecord;
use crate::trace;

#[derive(Default)]
pub struct Keys {
    records: BTreeMap<i64, StoredRecord>,
    last_of: BTreeMap<Vec<u8>, i64>,
    /// Some records below it were removed before any replica had shown them.
    pub unseen_below: i64,
}

impl Keys {
    pub fn learn(&mut self, records: Vec<StoredRecord>) {
        for record in records {
            let last = self.last_of.entry(record.key.clone()).or_default();
            *last = record.offset.max(*last);
            self.records.entry(record.offset).or_insert(record);
        }
    }

    /// The offsets that no replica may remove.
    pub fn last_values(&self) -> impl Iterator<Item = i64> {
        let lasts = self.last_of.values().copied().filter(|&last| last >= self.unseen_below);
        lasts.filter(|last| self.records[last].value.is_some())
    }

    /// Whoever reads `held` from `start` on must end with each key's last value, and no other.
    /// Returns how far that log must be committed for it to be so.
    pub fn check(&self, held: &[StoredRecord], start: i64) -> Result<i64, String> {
        let differs = |it: &&StoredRecord| self.records.get(&it.offset).is_some_and(|of| of != *it);
        if let Some(record) = held.iter().find(differs) {
            return Err(format!("has another record at committed offset {}", record.offset));
        }
        let mut offsets_of = BTreeMap::<_, Vec<i64>>::new();
        for record in held.iter().filter(|record| record.offset >= start) {
            offsets_of.entry(&record.key).or_default().push(record.offset);
        }
        let mut needed_end = 0;
        for (key, &last) in self.last_of.iter().filter(|&(_, &last)| last >= start) {
            let offsets = offsets_of.get(key).map_or(&[][..], Vec::as_slice);
            let may_be_deleted = self.records[&last].value.is_none() || last < self.unseen_below;
            match (offsets.iter().find(|&&at| at >= last), offsets.iter().rfind(|&&at| at < last)) {
                (_, None) if may_be_deleted => {}
                (Some(successor), _) => needed_end = needed_end.max(successor + 1),
                (None, Some(older)) => {
                    return Err(format!("has offset {older}, and not {last}, which replaced it"));
                }
                (None, None) => {
                    return Err(format!("has removed offset {last}, the last value of its key"));
                }
            }
        }
        trace::count("compacted logs checked", 1);
        Ok(needed_end)
    }
}

#[test]
fn a_replica_may_leave_out_only_what_is_replaced_or_deleted() {
    let record = |offset: i64| {
        let (key, value) =
            [(b'a', Some(0)), (b'b', Some(1)), (b'a', Some(2)), (b'b', None)][offset as usize];
        StoredRecord { offset, key: vec![key], value }
    };
    let mut keys = Keys::default();
    keys.learn((0..4).map(record).collect());
    let cases: [(&[i64], i64, &str); 6] = [
        (&[0, 1, 2, 3], 0, ""),
        (&[2], 0, ""),
        (&[3], 3, ""),
        (&[3], 0, "has removed offset 2, the last value of its key"),
        (&[0, 3], 0, "has offset 0, and not 2, which replaced it"),
        (&[1, 2], 0, "has offset 1, and not 3, which replaced it"),
    ];
    for (held, start, expected) in cases {
        let held = Vec::from_iter(held.iter().copied().map(record));
        assert_eq!(keys.check(&held, start).err().unwrap_or_default(), expected);
    }
    assert_eq!(keys.check(&[StoredRecord { offset: 7, ..record(2) }], 0), Ok(8));
}
