//! A topic's settings, as far as they concern its files.

const DAY_MS: i64 = 24 * 60 * 60 * 1000;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LogConfig {
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub index_interval_bytes: u32,
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    /// The caller flushes after every append, so writing through the mapping would cost more.
    pub sync_every_append: bool,
    pub producer_expiry_ms: i64,
    /// How much may lie beyond the recovery point, to be checked after a crash. All of a node's logs
    /// together may have [`Self::RECOVERY_PARTS`] times that.
    pub max_unsynced_bytes: u64,
}

impl LogConfig {
    /// One thread recovers a log, so none may take up more than one of so many parts of the whole.
    pub const RECOVERY_PARTS: u64 = 8;
}

impl Default for LogConfig {
    fn default() -> Self {
        Self {
            segment_bytes: 1 << 30,
            segment_ms: 7 * DAY_MS,
            segment_jitter_ms: 0,
            index_interval_bytes: 4096,
            retention_ms: Some(7 * DAY_MS),
            retention_bytes: None,
            sync_every_append: false,
            producer_expiry_ms: DAY_MS,
            max_unsynced_bytes: 1 << 30,
        }
    }
}
