//! When to look at each of many things.

use std::collections::{BTreeMap, BTreeSet};

use crate::Name;

/// A deadline here only ever moves closer. One that is put off, as by every heartbeat, costs nothing:
/// its owner finds at the old time that it is not due, and arms it again.
#[derive(Default)]
pub struct Deadlines {
    by_name: BTreeMap<Name, u64>,
    by_time: BTreeSet<(u64, Name)>,
}

impl Deadlines {
    pub fn arm(&mut self, name: &Name, at_ms: u64) {
        if self.by_name.get(name).is_none_or(|&armed_ms| at_ms < armed_ms) {
            self.cancel(name);
            self.by_name.insert(name.clone(), at_ms);
            self.by_time.insert((at_ms, name.clone()));
        }
    }

    pub fn cancel(&mut self, name: &str) {
        if let Some((name, at_ms)) = self.by_name.remove_entry(name) {
            self.by_time.remove(&(at_ms, name));
        }
    }

    pub fn next_ms(&self) -> Option<u64> {
        self.by_time.first().map(|&(at_ms, _)| at_ms)
    }

    pub fn take_due(&mut self, now_ms: u64) -> Option<Name> {
        let (_, name) = self.by_time.first().filter(|&&(at_ms, _)| at_ms <= now_ms)?.clone();
        self.cancel(&name);
        Some(name)
    }
}

pub fn earliest(one: Option<u64>, other: Option<u64>) -> Option<u64> {
    one.into_iter().chain(other).min()
}
