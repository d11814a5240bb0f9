//! How much of their quotas clients have used on one node.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::{Quota, Quotas};
use crate::settings::QuotaWindows;

/// Clients choose their ids. Beyond so many meters, a user's further ids share one.
const MAX_METERS: usize = 100_000;
const SWEEP_INTERVAL_MS: u64 = 10_000;
/// What a reply can tell.
const MAX_WAIT_MS: f64 = i32::MAX as f64;

/// A bucket that fills at the quota's rate, and may be overdrawn.
pub struct Meter(Mutex<Bucket>);

struct Bucket {
    per_ms: f64,
    windows: QuotaWindows,
    balance: f64,
    at_ms: u64,
}

impl Bucket {
    fn capacity(&self) -> f64 {
        self.per_ms * self.windows.length_ms as f64 * f64::from(self.windows.count)
    }

    fn fill(&mut self, now_ms: u64) {
        let earned = now_ms.saturating_sub(self.at_ms) as f64 * self.per_ms;
        (self.balance, self.at_ms) =
            ((self.balance + earned).min(self.capacity()), now_ms.max(self.at_ms));
    }
}

impl Meter {
    /// Returns the milliseconds until nothing is owed.
    pub fn charge(&self, amount: f64, now_ms: u64) -> u64 {
        let mut bucket = self.0.lock();
        bucket.fill(now_ms);
        bucket.balance -= amount;
        (-bucket.balance / bucket.per_ms).clamp(0.0, MAX_WAIT_MS).ceil() as u64
    }

    /// What one window brings in.
    pub fn per_window(&self) -> f64 {
        let bucket = self.0.lock();
        bucket.per_ms * bucket.windows.length_ms as f64
    }
}

/// A quota, and the user and client id that share it, as far as it mentions them.
type Key = (Quota, Option<String>, Option<String>);

pub struct Meters {
    windows: QuotaWindows,
    /// With the time of the next sweep.
    all: Mutex<(BTreeMap<Key, Arc<Meter>>, u64)>,
}

impl Meters {
    pub fn new(windows: QuotaWindows) -> Self {
        Self { windows, all: Mutex::default() }
    }

    /// `None` if no such quota applies to the client.
    pub fn of(
        &self,
        quotas: &Quotas,
        quota: Quota,
        (user, client_id): (&str, &str),
        now_ms: u64,
    ) -> Option<Arc<Meter>> {
        let share = quotas.share_of(quota, user, client_id)?;
        let (all, sweep_at_ms) = &mut *self.all.lock();
        if now_ms >= *sweep_at_ms {
            *sweep_at_ms = now_ms + SWEEP_INTERVAL_MS;
            all.retain(|_, meter| {
                let mut bucket = meter.0.lock();
                bucket.fill(now_ms);
                Arc::strong_count(meter) > 1 || bucket.balance < bucket.capacity()
            });
        }
        let mut key = (quota, share.user.map(str::to_owned), share.client_id.map(short));
        if all.len() >= MAX_METERS && !all.contains_key(&key) {
            key.2 = Some(String::new());
        }
        // So that a newcomer keeps to its rate from the start. Topics are made in bursts.
        let first_windows = if quota == Quota::Mutations { self.windows.count } else { 1 };
        let per_ms = share.rate / 1000.0;
        let balance = per_ms * self.windows.length_ms as f64 * f64::from(first_windows);
        let new = || Bucket { per_ms, windows: self.windows, balance, at_ms: now_ms };
        let meter = all.entry(key).or_insert_with(|| Arc::new(Meter(Mutex::new(new()))));
        let mut bucket = meter.0.lock();
        bucket.fill(now_ms);
        bucket.per_ms = per_ms;
        Some(meter.clone())
    }
}

/// Ids that differ only beyond this share a meter.
fn short(client_id: &str) -> String {
    client_id[..client_id.floor_char_boundary(256)].to_owned()
}
