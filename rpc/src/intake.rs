//! The memory for large requests that are being read: `queued.max.request.bytes`.
//!
//! A buffer is lent in steps, as its bytes come, and a connection that finds none left stops reading.
//! Half-read requests could then wait on each other for ever, so one at a time may overdraw.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use host::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::frames::{MAX_TRUSTED_BYTES, OWN_BUFFER_BYTES};

const UNIT_BYTES: usize = 1024;

pub(crate) struct Intake {
    units: usize,
    free: Arc<Semaphore>,
    overdraft: Arc<Semaphore>,
    waiting: AtomicUsize,
}

enum Grant {
    Units(OwnedSemaphorePermit),
    Overdraft(OwnedSemaphorePermit),
}

struct Waiting(Arc<Intake>);

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.waiting.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Intake {
    pub fn new(max_bytes: usize) -> Self {
        let units = (max_bytes / UNIT_BYTES).min(Semaphore::MAX_PERMITS);
        Self {
            units,
            free: Arc::new(Semaphore::new(units)),
            overdraft: Arc::new(Semaphore::new(1)),
            waiting: AtomicUsize::new(0),
        }
    }

    /// Buffers are lent ahead of their bytes, and kept for the next request, only while that leaves
    /// half free.
    pub fn is_plenty(&self) -> bool {
        self.free.available_permits() > self.units / 2 + 2 * MAX_TRUSTED_BYTES / UNIT_BYTES
    }

    pub fn is_waited_for(&self) -> bool {
        self.waiting.load(Ordering::Relaxed) > 0
    }

    async fn lend(self: Arc<Self>, units: u32) -> Grant {
        const OPEN: &str = "nothing closes the semaphores";
        if let Ok(permit) = self.free.clone().try_acquire_many_owned(units) {
            return Grant::Units(permit);
        }
        self.waiting.fetch_add(1, Ordering::Relaxed);
        let _waiting = Waiting(self.clone());
        tokio::select! {
            biased;
            permit = self.free.clone().acquire_many_owned(units) => Grant::Units(permit.expect(OPEN)),
            permit = self.overdraft.clone().acquire_owned() => Grant::Overdraft(permit.expect(OPEN)),
        }
    }
}

/// What one connection's buffer has of the [`Intake`].
#[derive(Default)]
pub(crate) struct Loan {
    units: Option<OwnedSemaphorePermit>,
    overdraft: Option<OwnedSemaphorePermit>,
    asked: Option<BoxFuture<'static, Grant>>,
}

impl Loan {
    pub fn is_held(&self) -> bool {
        self.units.is_some() || self.overdraft.is_some()
    }

    pub fn is_overdrawn(&self) -> bool {
        self.overdraft.is_some()
    }

    pub fn is_waiting(&self) -> bool {
        self.asked.is_some()
    }

    /// For when it will not be polled, and so would sit on whatever it was given.
    pub fn stop_waiting(&mut self) {
        self.asked = None;
    }

    /// Ready once it covers a buffer of this size.
    pub fn poll_cover(
        &mut self,
        context: &mut Context<'_>,
        intake: &Arc<Intake>,
        bytes: usize,
    ) -> Poll<()> {
        loop {
            let held = self.units.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
            let lacking = units_for(bytes).saturating_sub(held);
            if lacking == 0 || self.is_overdrawn() {
                self.trim(bytes);
                return Poll::Ready(());
            }
            let ask = || Box::pin(intake.clone().lend(lacking as u32)) as BoxFuture<'_, Grant>;
            let grant = ready!(self.asked.get_or_insert_with(ask).as_mut().poll(context));
            self.asked = None;
            match (grant, &mut self.units) {
                (Grant::Units(more), Some(units)) => units.merge(more),
                (Grant::Units(first), units) => *units = Some(first),
                (Grant::Overdraft(permit), _) => self.overdraft = Some(permit),
            }
        }
    }

    /// Gives back what a buffer of this size does not need.
    pub fn trim(&mut self, bytes: usize) {
        let needed = units_for(bytes);
        self.asked = None;
        if needed == 0 {
            *self = Self::default();
        } else if let Some(units) = self.units.as_mut().filter(|it| it.num_permits() >= needed) {
            drop(units.split(units.num_permits() - needed));
            self.overdraft = None;
        }
    }
}

fn units_for(bytes: usize) -> usize {
    if bytes <= OWN_BUFFER_BYTES { 0 } else { bytes.div_ceil(UNIT_BYTES) }
}
