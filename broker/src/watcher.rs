//! How a fetch learns which of its partitions have news, so that its cost follows activity and not
//! the number of partitions.

use std::collections::BTreeMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use parking_lot::Mutex;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// Ends any wait.
    Now,
    /// Can ride along with the next reply.
    Whenever,
}

/// A queue of slots with news, each in it at most once.
#[derive(Default)]
pub struct Watcher(Mutex<Marks>);

#[derive(Default)]
struct Marks {
    queue: Vec<usize>,
    is_queued: Vec<bool>,
    has_urgent: bool,
    waiter: Option<(Waker, Urgency)>,
}

impl Watcher {
    pub fn mark(&self, slot: usize, urgency: Urgency) {
        let mut marks = self.0.lock();
        if marks.is_queued.len() <= slot {
            marks.is_queued.resize(slot + 1, false);
        }
        if !std::mem::replace(&mut marks.is_queued[slot], true) {
            marks.queue.push(slot);
        }
        marks.has_urgent |= urgency == Urgency::Now;
        let woken = marks.waiter.take_if(|(_, least)| urgency == Urgency::Now || *least == urgency);
        drop(marks);
        if let Some((waker, _)) = woken {
            waker.wake();
        }
    }

    /// Replaces the contents of `slots` with the queue, oldest mark first.
    pub fn take(&self, slots: &mut Vec<usize>) {
        let marks = &mut *self.0.lock();
        slots.clear();
        std::mem::swap(slots, &mut marks.queue);
        slots.iter().for_each(|&slot| marks.is_queued[slot] = false);
        marks.has_urgent = false;
    }

    /// Waits for a mark that is at least this urgent.
    pub async fn marked(&self, least: Urgency) {
        poll_fn(|context| self.poll_marked(least, context)).await;
    }

    pub fn poll_marked(&self, least: Urgency, context: &Context<'_>) -> Poll<()> {
        let mut marks = self.0.lock();
        if marks.has_urgent || (least == Urgency::Whenever && !marks.queue.is_empty()) {
            return Poll::Ready(());
        }
        marks.waiter = Some((context.waker().clone(), least));
        Poll::Pending
    }
}

/// A fetch's partitions, each in a numbered slot that its [`Watcher`] knows it by.
pub struct Slots<K, E> {
    pub watcher: Arc<Watcher>,
    by_key: BTreeMap<K, usize>,
    entries: Vec<Option<E>>,
    free: Vec<usize>,
}

impl<K, E> Default for Slots<K, E> {
    fn default() -> Self {
        Self {
            watcher: Arc::default(),
            by_key: BTreeMap::new(),
            entries: Vec::new(),
            free: Vec::new(),
        }
    }
}

impl<K: Ord, E> Slots<K, E> {
    pub fn len(&self) -> usize {
        self.by_key.len()
    }

    /// The entry for `key`, made if need be, and marked so that it is looked at.
    pub fn touch(&mut self, key: K, make: impl FnOnce() -> E) -> &mut E {
        let slot = *self.by_key.entry(key).or_insert_with(|| {
            self.free.pop().unwrap_or_else(|| {
                self.entries.push(None);
                self.entries.len() - 1
            })
        });
        self.watcher.mark(slot, Urgency::Whenever);
        self.entries[slot].get_or_insert_with(make)
    }

    pub fn remove(&mut self, key: &K) {
        if let Some(slot) = self.by_key.remove(key) {
            self.entries[slot] = None;
            self.free.push(slot);
        }
    }

    /// `None` if the slot was emptied after it was marked.
    pub fn get(&mut self, slot: usize) -> Option<(&mut E, &Arc<Watcher>)> {
        Some((self.entries.get_mut(slot)?.as_mut()?, &self.watcher))
    }
}
