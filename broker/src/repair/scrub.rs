//! The background scrub: one log after another, at a limited rate, so that damage is found while
//! other replicas still have the records.

use std::mem::take;
use std::time::Duration;

use metadata::settings::ScrubConfig;
use protocol::Offset;
use tokio::time::{Instant, sleep};
use tracing::debug;

use crate::Broker;
use crate::pacing::Pacer;
use crate::partition::Partition;

const STEPS_PER_SECOND: u64 = 4;
/// A step counts as at least this, for opening the files and for the disk's seek.
const MIN_STEP_BYTES: u64 = 64 << 10;
const MAX_STEP_BYTES: u64 = 4 << 20;
/// After so many logs in a pass, each takes at least [`TIME_PER_LOG`] if the interval allows, or
/// thousands of small ones would keep an idle broker awake.
const UNPACED_LOGS: u32 = 64;
const TIME_PER_LOG: Duration = Duration::from_secs(1);
/// So many logs rest together, as waking costs more than a small log does.
const LOGS_PER_REST: u32 = 16;
/// Likewise, the rate is kept in pauses of at least this.
const MIN_PAUSE: Duration = Duration::from_millis(200);

impl Broker {
    pub(crate) async fn scrub_logs(&self) {
        let config = ScrubConfig::new(&self.config.settings);
        if !config.is_enabled {
            return;
        }
        self.ready().await;
        sleep(config.interval.min(self.config.initial_task_delay)).await;
        let mut rate = Rate::new(config.bytes_per_second);
        loop {
            let started = Instant::now();
            let mut ids = Vec::from_iter(self.view.load().hosted.keys().copied());
            // Or a broker that is restarted often would never reach the last.
            let first = self.host.random.next_u64() % ids.len().max(1) as u64;
            ids.rotate_left(first as usize);
            // Half of the interval is left for the logs' bytes.
            let share = (config.interval / 2).div_f64(ids.len().max(1) as f64).min(TIME_PER_LOG);
            let (mut bytes, mut logs, mut pacer) = (0, 0, Pacer::default());
            let mut rested = started;
            for id in ids {
                pacer.step().await;
                let partition = self.view.load().hosted.get(&id).map(|it| it.partition.clone());
                let Some(partition) = partition else { continue };
                let log_bytes = scrub(&partition, &mut rate).await;
                drop(partition);
                (bytes, logs) = (bytes + log_bytes, logs + u32::from(log_bytes > 0));
                if log_bytes > 0 && logs % LOGS_PER_REST == 0 {
                    if logs > UNPACED_LOGS {
                        rate.rest((share * LOGS_PER_REST).saturating_sub(rested.elapsed())).await;
                    }
                    rested = Instant::now();
                }
            }
            debug!("scrubbed {bytes} bytes in {} ms", started.elapsed().as_millis());
            rate.rest(config.interval.saturating_sub(started.elapsed())).await;
        }
    }
}

/// Stops where the log ended at first, since writers may be faster. Returns the bytes verified.
async fn scrub(partition: &Partition, rate: &mut Rate) -> u64 {
    let end = partition.with_log(|log| Some(log.end())).await.unwrap_or(Offset(0));
    let (mut from, mut total_bytes, step_bytes) = (Offset(0), 0, rate.step_bytes());
    while from < end
        && let Some(step) = partition.with_log(|log| log.scrub(from, step_bytes)).await
        && let Ok(scrubbed) = partition.run_scrub(step).await
    {
        let bytes = scrubbed.checked_bytes as u64;
        (from, total_bytes) = (scrubbed.next, total_bytes + bytes);
        rate.pay(bytes).await;
    }
    total_bytes
}

/// All the scrub's pauses go through this, so that each counts towards the rate.
struct Rate {
    bytes_per_second: u64,
    owed: Duration,
}

impl Rate {
    fn new(bytes_per_second: u64) -> Self {
        Self { bytes_per_second, owed: Duration::ZERO }
    }

    fn step_bytes(&self) -> usize {
        (self.bytes_per_second / STEPS_PER_SECOND).clamp(MIN_STEP_BYTES, MAX_STEP_BYTES) as usize
    }

    async fn pay(&mut self, step_bytes: u64) {
        let bytes = step_bytes.max(MIN_STEP_BYTES);
        self.owed += Duration::from_micros(bytes.saturating_mul(1_000_000) / self.bytes_per_second);
        if self.owed >= MIN_PAUSE {
            self.rest(Duration::ZERO).await;
        }
    }

    async fn rest(&mut self, at_least: Duration) {
        sleep(at_least.max(take(&mut self.owed))).await;
    }
}

#[tokio::test(start_paused = true)]
async fn the_rate_holds_however_short_the_passes_and_their_rests_are() {
    const MIB: u64 = 1 << 20;
    // The steps of a pass and their size, the rest after it, and how long ten passes take.
    for (steps, step_bytes, rest_ms, expected_ms) in [
        (1, MIB, 0, 1250),
        (1, MIB, 10, 1250),
        (1, MIB, 300, 3000),
        (3, MIB, 10, 3750),
        (16, 100, 0, 1250),
    ] {
        let (mut rate, start) = (Rate::new(8 * MIB), Instant::now());
        for _ in 0..10 {
            for _ in 0..steps {
                rate.pay(step_bytes).await;
            }
            rate.rest(Duration::from_millis(rest_ms)).await;
        }
        assert_eq!(start.elapsed().as_millis(), expected_ms, "{steps} steps, {rest_ms} ms");
    }
}
