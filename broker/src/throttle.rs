//! A limit on the bytes a second that replicas outside the ISR may take.

use parking_lot::Mutex;

/// Credit builds up for at most this long.
const BURST_MS: u64 = 1000;

#[derive(Default)]
pub struct Throttle(Mutex<Bucket>);

#[derive(Default)]
struct Bucket {
    bytes_per_second: Option<u64>,
    /// In thousandths of a byte. It goes below zero, as a batch is never split.
    credit: i128,
    filled_at_ms: u64,
}

impl Throttle {
    /// A new rate forgives the debt run up under the old.
    pub fn set_rate(&self, bytes_per_second: Option<u64>, now_ms: u64) {
        let mut bucket = self.0.lock();
        if bucket.bytes_per_second != bytes_per_second {
            *bucket = Bucket { bytes_per_second, credit: 0, filled_at_ms: now_ms };
        }
    }

    pub fn allows(&self, now_ms: u64) -> bool {
        let bucket = &mut *self.0.lock();
        let Some(rate) = bucket.bytes_per_second.map(i128::from) else { return true };
        let earned = rate * i128::from(now_ms.saturating_sub(bucket.filled_at_ms));
        bucket.credit = (bucket.credit + earned).min(rate * i128::from(BURST_MS));
        bucket.filled_at_ms = bucket.filled_at_ms.max(now_ms);
        bucket.credit > 0
    }

    pub fn charge(&self, bytes: usize) {
        self.0.lock().credit -= bytes as i128 * 1000;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_average_is_the_rate_and_a_long_rest_earns_only_a_second() {
        let throttle = Throttle::default();
        throttle.set_rate(Some(10_000), 0);
        let sent = |span_ms: std::ops::Range<u64>| {
            span_ms
                .filter(|&now_ms| throttle.allows(now_ms))
                .inspect(|_| throttle.charge(2500))
                .count()
        };
        assert_eq!(sent(0..10_000), 40);
        assert_eq!(sent(100_000..100_100), 5);
        throttle.set_rate(None, 200_000);
        assert_eq!(sent(200_000..200_100), 100);
    }
}
