//! How fast clients may connect: in all, and from one address.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

const RATE_WINDOW: Duration = Duration::from_secs(1);
const FAILURE_MEMORY: Duration = Duration::from_secs(10);

/// When the connections so far would have been let in, had they come evenly.
#[derive(Default)]
pub(crate) struct Pace(tokio::sync::Mutex<Option<Instant>>);

impl Pace {
    /// A window's worth may come at once. As in Kafka, a rate of 0 lets one in for each window.
    pub async fn take_turn(&self, per_second: Option<u32>) {
        let Some(rate) = per_second else { return };
        let mut paid_until = self.0.lock().await;
        let now = Instant::now();
        let until = paid_until.map_or(now, |until| until.max(now)) + RATE_WINDOW / rate.max(1);
        if until > now + RATE_WINDOW {
            sleep(until - now - RATE_WINDOW).await;
        }
        *paid_until = Some(until);
    }
}

#[derive(Default)]
pub(crate) struct AddressPaces(Mutex<Addresses>);

#[derive(Default)]
struct Addresses {
    rates: BTreeMap<Option<IpAddr>, u32>,
    /// As in [`Pace`].
    paid_until: BTreeMap<IpAddr, Instant>,
    failed_at: BTreeMap<IpAddr, Instant>,
    swept_at: Option<Instant>,
}

impl AddressPaces {
    pub fn set_rates(&self, rates: BTreeMap<Option<IpAddr>, u32>) {
        self.0.lock().rates = rates;
    }

    pub fn note_failure(&self, address: IpAddr) {
        let mut all = self.0.lock();
        let now = all.sweep();
        all.failed_at.insert(address, now);
    }

    pub fn has_failed_lately(&self, address: IpAddr) -> bool {
        self.0.lock().failed_at.get(&address).is_some_and(|at| at.elapsed() < FAILURE_MEMORY)
    }

    /// As in Kafka, a connection that would wait for more than a window is turned away.
    pub async fn take_turn(&self, address: IpAddr) -> Result<(), String> {
        let wait = self.0.lock().book(address)?;
        if !wait.is_zero() {
            sleep(wait).await;
        }
        Ok(())
    }
}

impl Addresses {
    /// Gives the time.
    fn sweep(&mut self) -> Instant {
        let now = Instant::now();
        if self.swept_at.is_none_or(|at| now >= at + RATE_WINDOW) {
            self.swept_at = Some(now);
            self.paid_until.retain(|_, until| *until > now);
            self.failed_at.retain(|_, at| now < *at + FAILURE_MEMORY);
        }
        now
    }

    fn book(&mut self, address: IpAddr) -> Result<Duration, String> {
        let Some(&rate) = self.rates.get(&Some(address)).or(self.rates.get(&None)) else {
            return Ok(Duration::ZERO);
        };
        let now = self.sweep();
        let paid_until = self.paid_until.entry(address).or_insert(now);
        let until = now.max(*paid_until) + RATE_WINDOW / rate.max(1);
        let wait = until.saturating_duration_since(now + RATE_WINDOW);
        if wait > RATE_WINDOW {
            return Err(format!("its address is over its connection_creation_rate of {rate}"));
        }
        *paid_until = until;
        Ok(wait)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn an_address_gets_a_window_at_once_waits_for_another_and_is_then_refused() {
        let (slow, other) = ([10, 0, 0, 1].into(), [10, 0, 0, 2].into());
        let mut all =
            Addresses { rates: [(Some(slow), 2), (None, 100)].into(), ..Default::default() };
        let waits_ms = [(); 5].map(|()| all.book(slow).ok().map(|wait| wait.as_millis()));
        assert_eq!(waits_ms, [Some(0), Some(0), Some(500), Some(1000), None]);
        assert_eq!(all.book(other), Ok(Duration::ZERO));
        sleep(3 * RATE_WINDOW).await;
        assert_eq!((all.book(slow), all.paid_until.len()), (Ok(Duration::ZERO), 1));
    }
}
