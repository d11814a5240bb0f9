//! A limit on the log lines that clients can cause.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const BURST_LINES: u32 = 50;
const LINE_INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Complaints {
    interval: Duration,
    burst_lines: u32,
    state: Mutex<State>,
}

impl Default for Complaints {
    fn default() -> Self {
        Self::every(LINE_INTERVAL, BURST_LINES)
    }
}

#[derive(Default)]
struct State {
    /// When the lines so far would have been written, at one in each interval.
    paid_until: Option<Instant>,
    left_out: u64,
}

impl Complaints {
    pub fn every(interval: Duration, burst_lines: u32) -> Self {
        Self { interval, burst_lines, state: Mutex::default() }
    }

    /// If a line may be written now: what to end it with.
    pub fn admit(&self) -> Option<String> {
        let (now, mut state) = (Instant::now(), self.state.lock());
        let paid_until = state.paid_until.map_or(now, |until| until.max(now)) + self.interval;
        if paid_until > now + self.interval * self.burst_lines {
            state.left_out += 1;
            return None;
        }
        state.paid_until = Some(paid_until);
        Some(match std::mem::take(&mut state.left_out) {
            0 => String::new(),
            count => format!(" ({count} more such lines were left out)"),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_flood_of_lines_is_cut_short_and_counted() {
        let complaints = Complaints::default();
        assert_eq!((0..1000).filter_map(|_| complaints.admit()).count(), 50);
        tokio::time::sleep(LINE_INTERVAL).await;
        assert_eq!(complaints.admit().unwrap(), " (950 more such lines were left out)");
        assert_eq!(complaints.admit(), None);
    }
}
