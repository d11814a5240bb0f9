//! Lining up periodic timers, so that an idle node wakes once for all of them.

use std::time::Duration;

use crate::Host;

/// The control thread's timers lie in slots of this length, counted from the clock's origin. One
/// that is due within a slot wakes the thread twice, and one that is due as it begins only once.
const SLOT_MS: u64 = 64;
/// Rounding would change a shorter period by more than a third.
const MIN_ROUNDED_MS: u64 = SLOT_MS * 3 / 2;

impl Host {
    /// How long to sleep between two rounds of work that is due about every `period`. It is never
    /// more than 32 ms longer than that, and may be much shorter the first time.
    pub fn until_tick(&self, period: Duration) -> Duration {
        until_tick(self.clock.monotonic_ms(), period)
    }
}

fn until_tick(now_ms: u64, period: Duration) -> Duration {
    let Ok(period_ms @ MIN_ROUNDED_MS..) = u32::try_from(period.as_millis()).map(u64::from) else {
        return period;
    };
    let rounded_ms = (period_ms + SLOT_MS / 2) / SLOT_MS * SLOT_MS;
    let step_ms = 1 << rounded_ms.trailing_zeros();
    // The clock rounds down to a millisecond, and timers round up.
    let from_ms = now_ms + 1;
    Duration::from_millis((from_ms + rounded_ms) / step_ms * step_ms - from_ms)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn slower_rounds_fall_on_the_wake_ups_of_faster_ones() {
        let wakes_ms = |mut now_ms: u64, period_ms| {
            [(); 3].map(|()| {
                now_ms += until_tick(now_ms, Duration::from_millis(period_ms)).as_millis() as u64;
                now_ms
            })
        };
        assert_eq!(wakes_ms(1000, 100), [1023, 1151, 1279]);
        assert_eq!(wakes_ms(1030, 250), [1279, 1535, 1791]);
        assert_eq!(wakes_ms(7, 1000), [1023, 2047, 3071]);
        assert_eq!(wakes_ms(7, 50), [57, 107, 157], "a short period is left alone");
    }
}
