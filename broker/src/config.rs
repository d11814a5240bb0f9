//! A topic's settings, in the forms that its partitions use.

use metadata::Image;
use metadata::settings::{NodeConfig, Overrides, TopicConfig};
use storage::{CompactionPolicy, LogConfig};

#[derive(PartialEq)]
pub struct PartitionConfig {
    pub topic: TopicConfig,
    pub log: LogConfig,
    /// `None` unless `cleanup.policy` includes `compact`.
    pub compaction: Option<CompactionPolicy>,
    /// `max.decompressed.message.bytes`
    pub max_record_bytes: usize,
}

impl PartitionConfig {
    pub fn new(node: &NodeConfig, image: &Image, overrides: &Overrides) -> Self {
        let layers = image.layers(node);
        let topic = layers.topic_config(overrides);
        let log = LogConfig {
            segment_bytes: topic.segment_bytes,
            segment_ms: topic.segment_ms,
            segment_jitter_ms: topic.segment_jitter_ms,
            index_interval_bytes: topic.index_interval_bytes,
            retention_ms: topic.retention_ms,
            retention_bytes: topic.retention_bytes,
            sync_every_append: topic.flush_messages == Some(1) || topic.flush_ms == Some(0),
            producer_expiry_ms: layers.live_config().producer_expiry_ms,
            max_unsynced_bytes: node.max_recovery_bytes / LogConfig::RECOVERY_PARTS,
        };
        let compaction = layers.compaction_config(overrides).map(|it| CompactionPolicy {
            min_dirty_ratio: it.min_dirty_ratio,
            min_lag_ms: it.min_lag_ms,
            max_lag_ms: it.max_lag_ms,
            delete_retention_ms: it.delete_retention_ms,
        });
        Self { topic, log, compaction, max_record_bytes: layers.max_record_bytes(overrides) }
    }
}
