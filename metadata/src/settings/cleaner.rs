//! Compaction: what a topic asks of it, and what a broker spends on it.

use std::time::Duration;

use super::key::items;
use super::table::TOPIC;
use super::{Layers, Overrides};

const BACKOFF: &str = "log.cleaner.backoff.ms";
const BUFFER: &str = "log.cleaner.dedupe.buffer.size";
const RATE: &str = "log.cleaner.io.max.bytes.per.second";
const THREADS: &str = "log.cleaner.threads";
/// They take effect without a restart.
pub(super) const KEYS: [&str; 4] = [BACKOFF, BUFFER, RATE, THREADS];

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CompactionConfig {
    /// `min.cleanable.dirty.ratio`
    pub min_dirty_ratio: f64,
    /// `min.compaction.lag.ms`
    pub min_lag_ms: i64,
    /// `max.compaction.lag.ms`
    pub max_lag_ms: i64,
    /// `delete.retention.ms`
    pub delete_retention_ms: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct CleanerConfig {
    /// How many passes run at once. None do without `log.cleaner.enable`.
    pub threads: usize,
    pub backoff: Duration,
    /// For all passes together, like the next field.
    pub buffer_bytes: usize,
    /// `None` for no limit.
    pub bytes_per_second: Option<u64>,
}

impl Layers<'_> {
    /// `None` unless `cleanup.policy` includes `compact`.
    pub fn compaction_config(&self, topic: &Overrides) -> Option<CompactionConfig> {
        let text = |name| self.topic_value(topic, TOPIC.row(name));
        items(&text("cleanup.policy")?).find(|&item| item == "compact")?;
        Some(CompactionConfig {
            min_dirty_ratio: text("min.cleanable.dirty.ratio")?.parse().ok()?,
            min_lag_ms: text("min.compaction.lag.ms")?.parse().ok()?,
            max_lag_ms: text("max.compaction.lag.ms")?.parse().ok()?,
            delete_retention_ms: text("delete.retention.ms")?.parse().ok()?,
        })
    }

    pub fn cleaner_config(&self) -> CleanerConfig {
        // The casts saturate.
        let number = |name| -> f64 {
            let offer = self.offers(&[name]).next();
            offer.and_then(|it| it.value.parse().ok()).expect("the table gives a numeric default")
        };
        let is_enabled = self.node.text("log.cleaner.enable") == "true";
        CleanerConfig {
            threads: if is_enabled { number(THREADS) as usize } else { 0 },
            backoff: Duration::from_millis(number(BACKOFF) as u64),
            buffer_bytes: number(BUFFER) as usize,
            bytes_per_second: Some(number(RATE) as u64).filter(|rate| (1..u64::MAX).contains(rate)),
        }
    }
}
