//! The keys that a pass has met lately. Most logs repeat a few keys often, and a record whose key
//! comes again while it is still here needs no sorting by key.

/// A key's hash, and a record's mark.
type Entry = [u64; 3];

/// As many as stay in a core's caches.
const MAX_PLACES: usize = 1 << 16;
/// No mark has it, as offsets are not negative.
const VACANT: Entry = [0, 0, u64::MAX];

/// Each key has one place, which it shares with others.
pub struct Recent {
    /// A power of two.
    places: usize,
    /// Empty until the first key, since a pass is planned under its partition's lock.
    entries: Vec<Entry>,
}

#[derive(Debug, PartialEq)]
pub enum Displaced {
    Nothing,
    /// The mark of an earlier record with the same key.
    SameKey(u64),
    OtherKey(Entry),
}

impl Recent {
    pub fn new(records: usize, max_bytes: usize) -> Self {
        let places = records.min(max_bytes / size_of::<Entry>()).clamp(1, MAX_PLACES);
        Self { places: 1 << places.ilog2(), entries: Vec::new() }
    }

    pub fn put(&mut self, entry: Entry) -> Displaced {
        self.entries.resize(self.places, VACANT);
        let place = entry[0] as usize & (self.places - 1);
        match std::mem::replace(&mut self.entries[place], entry) {
            VACANT => Displaced::Nothing,
            [high, low, mark] if [high, low] == entry[..2] => Displaced::SameKey(mark),
            other => Displaced::OtherKey(other),
        }
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Entry> {
        std::mem::take(&mut self.entries).into_iter().filter(|entry| *entry != VACANT)
    }
}

#[test]
fn every_entry_comes_out_once() {
    let mut recent = Recent::new(2, usize::MAX);
    let displaced = [[0, 0, 1], [1, 0, 2], [0, 0, 3], [0, 9, 4]].map(|entry| recent.put(entry));
    let (same, other) = (Displaced::SameKey(1), Displaced::OtherKey([0, 0, 3]));
    assert_eq!(displaced, [Displaced::Nothing, Displaced::Nothing, same, other]);
    assert_eq!(Vec::from_iter(recent.drain()), [[0, 9, 4], [1, 0, 2]]);
    assert_eq!(recent.drain().count(), 0);
}
