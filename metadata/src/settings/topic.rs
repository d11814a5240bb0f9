//! A topic's settings, in the form that a partition acts on.

use std::collections::BTreeSet;

use protocol::BrokerId;
use protocol::records::{Codec, Compression, Rules};

use super::key::items;
use super::table::TOPIC;
use super::{Layers, Overrides};

#[derive(Clone, Debug, PartialEq)]
pub struct TopicConfig {
    pub rules: Rules,
    pub min_insync_replicas: i32,
    pub unclean_leader_election: bool,
    pub segment_bytes: u64,
    pub segment_ms: i64,
    pub segment_jitter_ms: i64,
    pub index_interval_bytes: u32,
    /// `None` when unlimited, or when `cleanup.policy` lacks `delete`; the next field likewise.
    pub retention_ms: Option<i64>,
    pub retention_bytes: Option<u64>,
    /// `None` for never; the next field likewise.
    pub flush_messages: Option<u64>,
    pub flush_ms: Option<u64>,
    /// `cleanup.policy` is empty or includes `delete`.
    pub allows_deleting_records: bool,
    pub throttled_leaders: ThrottledReplicas,
    pub throttled_followers: ThrottledReplicas,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ThrottledReplicas {
    All,
    /// Pairs of a partition and a broker.
    Listed(BTreeSet<(i32, BrokerId)>),
}

impl ThrottledReplicas {
    fn parse(list: &str) -> Self {
        let pair = |item: &str| {
            let (index, broker) = item.split_once(':')?;
            Some((index.parse().ok()?, BrokerId(broker.parse().ok()?)))
        };
        if list == "*" { Self::All } else { Self::Listed(items(list).filter_map(pair).collect()) }
    }

    pub fn contains(&self, index: i32, broker: BrokerId) -> bool {
        match self {
            Self::All => true,
            Self::Listed(pairs) => pairs.contains(&(index, broker)),
        }
    }
}

impl Layers<'_> {
    /// `max.decompressed.message.bytes`
    pub fn max_record_bytes(&self, topic: &Overrides) -> usize {
        let value = self.topic_value(topic, TOPIC.row("max.decompressed.message.bytes"));
        value.and_then(|text| text.parse().ok()).unwrap_or(usize::MAX)
    }

    pub fn min_insync_replicas(&self, topic: &Overrides) -> i32 {
        let value = self.topic_value(topic, TOPIC.row("min.insync.replicas"));
        value
            .and_then(|text| text.parse().ok())
            .expect("the table gives this key a numeric default")
    }

    pub fn topic_config(&self, topic: &Overrides) -> TopicConfig {
        let text = |name| self.topic_value(topic, TOPIC.row(name)).unwrap_or_default();
        let optional = |name| text(name).parse::<i64>().ok();
        // The table's types and ranges make the casts below exact.
        let number = |name| optional(name).expect("the table gives this key a numeric default");
        let policy = text("cleanup.policy");
        let has_policy = |wanted| items(&policy).any(|item| item == wanted);
        let retention = |name| Some(number(name)).filter(|&n| n >= 0 && has_policy("delete"));
        let flush = |name| Some(number(name)).filter(|&n| n < i64::MAX).map(|n| n as u64);
        let levelled = |codec, name| {
            let level = text(name);
            let is_default = TOPIC.row(name).default == Some(&level);
            Some(Compression { codec, level: level.parse().ok().filter(|_| !is_default) })
        };
        let compression = match text("compression.type").as_str() {
            "uncompressed" => Some(Codec::None.into()),
            "gzip" => levelled(Codec::Gzip, "compression.gzip.level"),
            "snappy" => Some(Codec::Snappy.into()),
            "lz4" => Some(Codec::Lz4.into()),
            "zstd" => levelled(Codec::Zstd, "compression.zstd.level"),
            _ => None,
        };
        let segment_bytes = optional("internal.segment.bytes").unwrap_or(number("segment.bytes"));
        TopicConfig {
            rules: Rules {
                max_batch_bytes: number("max.message.bytes") as usize,
                compression,
                log_append_time: text("message.timestamp.type") == "LogAppendTime",
                max_past_ms: number("message.timestamp.before.max.ms"),
                max_future_ms: number("message.timestamp.after.max.ms"),
                needs_keys: has_policy("compact"),
            },
            min_insync_replicas: self.min_insync_replicas(topic),
            unclean_leader_election: text("unclean.leader.election.enable") == "true",
            segment_bytes: segment_bytes as u64,
            segment_ms: number("segment.ms"),
            segment_jitter_ms: number("segment.jitter.ms"),
            index_interval_bytes: number("index.interval.bytes") as u32,
            retention_ms: retention("retention.ms"),
            retention_bytes: retention("retention.bytes").map(|bytes| bytes as u64),
            flush_messages: flush("flush.messages"),
            flush_ms: flush("flush.ms"),
            allows_deleting_records: policy.is_empty() || has_policy("delete"),
            throttled_leaders: ThrottledReplicas::parse(&text(
                "leader.replication.throttled.replicas",
            )),
            throttled_followers: ThrottledReplicas::parse(&text(
                "follower.replication.throttled.replicas",
            )),
        }
    }
}
