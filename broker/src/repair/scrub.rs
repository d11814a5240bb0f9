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
        loop {
            let started = Instant::now();
            let mut ids = Vec::from_iter(self.view.load().hosted.keys().copied());
            // Or a broker that is restarted often would never reach the last.
            let first = self.host.random.next_u64() % ids.len().max(1) as u64;
            ids.rotate_left(first as usize);
            // Half of the interval is left for the logs' bytes.
            let share = (config.interval / 2).div_f64(ids.len().max(1) as f64).min(TIME_PER_LOG);
            let (mut bytes, mut logs, mut pacer) = (0, 0, Pacer::default());
            let (mut rested, mut owed) = (started, Duration::ZERO);
            for id in ids {
                pacer.step().await;
                let partition = self.view.load().hosted.get(&id).map(|it| it.partition.clone());
                let Some(partition) = partition else { continue };
                let log_bytes = scrub(&partition, config.bytes_per_second, &mut owed).await;
                drop(partition);
                (bytes, logs) = (bytes + log_bytes, logs + u32::from(log_bytes > 0));
                if log_bytes > 0 && logs % LOGS_PER_REST == 0 {
                    if logs > UNPACED_LOGS {
                        let rest = (share * LOGS_PER_REST).saturating_sub(rested.elapsed());
                        sleep(rest.max(take(&mut owed))).await;
                    }
                    rested = Instant::now();
                }
            }
            debug!("scrubbed {bytes} bytes in {} ms", started.elapsed().as_millis());
            sleep(config.interval.saturating_sub(started.elapsed())).await;
        }
    }
}

/// Stops where the log ended at first, since writers may be faster. Returns the bytes verified,
/// and leaves in `owed` the pause that the rate still asks for.
async fn scrub(partition: &Partition, bytes_per_second: u64, owed: &mut Duration) -> u64 {
    let step_bytes = (bytes_per_second / STEPS_PER_SECOND).clamp(MIN_STEP_BYTES, MAX_STEP_BYTES);
    let end = partition.with_log(|log| Some(log.end())).await.unwrap_or(Offset(0));
    let (mut from, mut total_bytes) = (Offset(0), 0);
    while from < end
        && let Some(step) = partition.with_log(|log| log.scrub(from, step_bytes as usize)).await
        && let Ok(scrubbed) = partition.run_scrub(step).await
    {
        let bytes = scrubbed.checked_bytes as u64;
        (from, total_bytes) = (scrubbed.next, total_bytes + bytes);
        let cost_us = bytes.max(MIN_STEP_BYTES).saturating_mul(1_000_000) / bytes_per_second;
        *owed += Duration::from_micros(cost_us);
        if *owed >= MIN_PAUSE {
            sleep(take(owed)).await;
        }
    }
    total_bytes
}
