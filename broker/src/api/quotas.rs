//! Holding a client to its quotas. As in Kafka, a reply tells it how long to pause, and its
//! connection is not read for that long.

use std::future::poll_fn;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use host::{BoxFuture, Clock};
use metadata::guard::Guarded;
use metadata::security::{Meter, Quota, Quotas};
use parking_lot::Mutex;
use protocol::Sender;
use protocol::wire::Wire;
use rpc::{Answer, Outcome, Responder};
use tokio::time::{Instant, sleep};

use crate::Broker;

/// A connection's meters, and what they were found for.
#[derive(Default)]
pub(super) struct Applying {
    found_for: Option<(Arc<Quotas>, Arc<str>)>,
    usage: Option<Arc<Usage>>,
}

pub(super) struct Usage {
    pub produced: Option<Arc<Meter>>,
    pub fetched: Option<Arc<Meter>>,
    time: Option<Arc<Meter>>,
    /// As in Kafka, request time pauses a client for at most a window at a time.
    window_ms: u64,
    clock: Arc<dyn Clock>,
    paused_until_ms: AtomicU64,
    /// While work is on the clock: up to when it has been charged for.
    charged_until: Mutex<Option<Instant>>,
}

impl Applying {
    /// Whether the cluster has quotas at all.
    pub fn follow(&mut self, broker: &Broker, sender: &Sender, client_id: &Arc<str>) -> bool {
        let quotas = &broker.view.load().image.quotas;
        if quotas.is_empty() {
            return false;
        }
        if !self
            .found_for
            .as_ref()
            .is_some_and(|it| Arc::ptr_eq(&it.0, quotas) && it.1 == *client_id)
        {
            let clock = broker.host.clock.clone();
            let meter = |quota| {
                broker.meters.of(quotas, quota, (sender.name(), client_id), clock.monotonic_ms())
            };
            let meters =
                [Quota::ProducedBytes, Quota::FetchedBytes, Quota::RequestPercent].map(meter);
            // The controller keeps that meter, and its replies tell of the pause.
            let is_rationed = meter(Quota::Mutations).is_some();
            self.usage = (is_rationed || meters.iter().any(Option::is_some)).then(|| {
                let ([produced, fetched, time], window_ms) =
                    (meters, broker.config.security.quota_windows.length_ms);
                Arc::new(Usage {
                    produced,
                    fetched,
                    time,
                    window_ms,
                    clock,
                    paused_until_ms: 0.into(),
                    charged_until: Mutex::default(),
                })
            });
            self.found_for = Some((quotas.clone(), client_id.clone()));
        }
        true
    }

    pub fn usage(&self) -> Option<&Arc<Usage>> {
        self.usage.as_ref()
    }
}

impl Usage {
    /// Whether the client is now over that quota.
    pub fn charge(&self, meter: &Option<Arc<Meter>>, bytes: usize) -> bool {
        meter.as_ref().is_some_and(|meter| self.charge_within(meter, bytes as f64, u64::MAX))
    }

    fn charge_within(&self, meter: &Meter, amount: f64, most_ms: u64) -> bool {
        let now_ms = self.clock.monotonic_ms();
        let wait_ms = meter.charge(amount, now_ms).min(most_ms);
        self.paused_until_ms.fetch_max(now_ms + wait_ms, Relaxed);
        wait_ms > 0
    }

    fn pause_ms(&self) -> u64 {
        self.paused_until_ms.load(Relaxed).saturating_sub(self.clock.monotonic_ms())
    }

    /// Charges for the time that `work` takes.
    fn timed<T>(&self, work: impl FnOnce() -> T) -> T {
        if self.time.is_none() {
            return work();
        }
        *self.charged_until.lock() = Some(Instant::now());
        let outcome = work();
        self.charge_time_so_far();
        *self.charged_until.lock() = None;
        outcome
    }

    fn charge_time_so_far(&self) {
        if let Some(meter) = &self.time
            && let Some(until) = &mut *self.charged_until.lock()
        {
            let spent = until.elapsed();
            *until += spent;
            self.charge_within(meter, spent.as_secs_f64() * 100.0, self.window_ms);
        }
    }

    /// Has a request served on the clock, and its reply tell of the pause.
    pub fn watch<R: Guarded>(
        self: Arc<Self>,
        responder: Responder<R>,
        serve: impl FnOnce(Responder<R>) -> Outcome,
    ) -> Outcome {
        let usage = self.clone();
        let responder = responder.amended(move |reply| {
            if let Some(field) = reply.throttle_time_ms() {
                usage.charge_time_so_far();
                let asked_ms = u64::try_from(*field).unwrap_or(0);
                usage.paused_until_ms.fetch_max(usage.clock.monotonic_ms() + asked_ms, Relaxed);
                *field = usage.pause_ms().max(asked_ms).try_into().unwrap_or(i32::MAX);
            }
        });
        match self.timed(|| serve(responder)) {
            Outcome::Later(answer) if self.time.is_some() => Outcome::Later(self.timing(answer)),
            Outcome::Overlapped(answer) if self.time.is_some() => {
                Outcome::Overlapped(self.timing(answer))
            }
            outcome => outcome,
        }
    }

    fn timing(
        self: Arc<Self>,
        mut answer: BoxFuture<'static, Answer>,
    ) -> BoxFuture<'static, Answer> {
        Box::pin(poll_fn(move |context| self.timed(|| answer.as_mut().poll(context))))
    }

    /// Some requests are charged only when they are answered, which is before the wait begins.
    pub fn pause(self: &Arc<Self>, may_grow: bool) -> Option<BoxFuture<'static, ()>> {
        let usage = (may_grow || self.pause_ms() > 0).then(|| self.clone())?;
        Some(Box::pin(async move {
            if let pause_ms @ 1.. = usage.pause_ms() {
                sleep(Duration::from_millis(pause_ms)).await;
            }
        }))
    }
}
