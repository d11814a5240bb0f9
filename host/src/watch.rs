use parking_lot::Mutex;
use tokio::sync::Notify;

/// A shared value that tasks can wait on. Unlike tokio's `watch`, it wakes them in a fixed order.
#[derive(Default)]
pub struct Watch<T> {
    value: Mutex<T>,
    changed: Notify,
}

impl<T> Watch<T> {
    pub fn new(value: T) -> Self {
        Self { value: Mutex::new(value), changed: Notify::new() }
    }

    pub fn read<R>(&self, look: impl FnOnce(&T) -> R) -> R {
        look(&self.value.lock())
    }

    pub fn get(&self) -> T
    where
        T: Clone,
    {
        self.read(T::clone)
    }

    pub fn update<R>(&self, change: impl FnOnce(&mut T) -> R) -> R {
        let result = change(&mut self.value.lock());
        self.changed.notify_waiters();
        result
    }

    pub fn set(&self, value: T) {
        self.update(|current| *current = value);
    }

    /// Waits until `pick` finds what it wants in the value.
    pub async fn wait_for<R>(&self, mut pick: impl FnMut(&T) -> Option<R>) -> R {
        loop {
            // Made before the look, so that no change can fall between the two.
            let changed = self.changed.notified();
            if let Some(found) = self.read(&mut pick) {
                return found;
            }
            changed.await;
        }
    }

    pub async fn wait_until(&self, mut holds: impl FnMut(&T) -> bool) {
        self.wait_for(|value| holds(value).then_some(())).await;
    }
}
