//! Doing the work for a partition's state once, however many partitions have that state.

use std::sync::Arc;

use crate::Partition;

/// A topic's partitions take turns through few placements.
const CAPACITY: usize = 64;

/// What was worked out for the latest states. Equal states from one batch or snapshot are one
/// object. Whether a state is found must decide nothing but speed.
pub struct Memo<T> {
    entries: Vec<(Arc<Partition>, T)>,
    oldest: usize,
}

impl<T> Default for Memo<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), oldest: 0 }
    }
}

impl<T> Memo<T> {
    pub fn get(&self, state: &Arc<Partition>, fits: impl Fn(&T) -> bool) -> Option<&T> {
        self.place_of(state, fits).map(|at| &self.entries[at].1)
    }

    pub fn get_or(&mut self, state: &Arc<Partition>, work_out: impl FnOnce() -> T) -> &T {
        match self.place_of(state, |_| true) {
            Some(at) => &self.entries[at].1,
            None => self.insert(state, work_out()),
        }
    }

    pub fn insert(&mut self, state: &Arc<Partition>, value: T) -> &T {
        let at = self.oldest;
        self.oldest = (at + 1) % CAPACITY;
        match self.entries.get_mut(at) {
            Some(entry) => *entry = (state.clone(), value),
            None => self.entries.push((state.clone(), value)),
        }
        &self.entries[at].1
    }

    fn place_of(&self, state: &Arc<Partition>, fits: impl Fn(&T) -> bool) -> Option<usize> {
        self.entries.iter().position(|(known, value)| Arc::ptr_eq(known, state) && fits(value))
    }
}
