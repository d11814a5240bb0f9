//! A partition with keys, and ways to write to it and to see what each replica keeps.

use std::time::{SystemTime, UNIX_EPOCH};

use bytes::Bytes;
use protocol::messages::*;
use protocol::records::{Batch, Codec, Record, Records, batches};
use protocol::{BrokerId, ErrorCode, Offset};

use crate::support::{ACKS_ALL, Cluster, Role, TopicPartition, try_wait_for, wait_for};

pub const EAGER_CLEANER: &str = "log.cleaner.backoff.ms=10";
/// Every record is compacted at once, and a tombstone goes as soon as it may.
pub const EAGER_TOPIC: [&str; 3] =
    ["cleanup.policy=compact", "max.compaction.lag.ms=1", "delete.retention.ms=0"];

pub struct Table {
    pub cluster: Cluster,
    pub partition: TopicPartition,
}

/// Each word is `key=value`, `key=` for a tombstone, or a value without a key.
pub fn keyed(words: &str, codec: Codec) -> Batch<'static> {
    let records = words.split(' ').zip(0..).map(|(word, delta)| {
        let (key, value) = word.split_once('=').map_or((None, word), |(k, v)| (Some(k), v));
        let value = Some(value.as_bytes()).filter(|value| !value.is_empty());
        Record { key: key.map(str::as_bytes), value, ..Record::new(delta, &[]) }
    });
    let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis() as i64;
    Batch::build(now_ms, &Vec::from_iter(records), codec.into()).unwrap()
}

impl Table {
    pub fn new(roles: &[Role], replicas: &[i32], settings: &[&str]) -> Self {
        Self::on(Cluster::start(roles, &[EAGER_CLEANER]), replicas, settings)
    }

    pub fn on(cluster: Cluster, replicas: &[i32], settings: &[&str]) -> Self {
        let partition = cluster.client().create_topic("table", &[replicas], settings).remove(0);
        cluster.client().await_isr(&partition, replicas);
        Self { cluster, partition }
    }

    /// Gives the batch's offset. It is sent again only if it was not stored.
    #[track_caller]
    pub fn produce(&self, batch: &Batch<'_>) -> Result<i64, ErrorCode> {
        wait_for("a leader", || {
            let leader = self.cluster.client().state(&self.partition)?.leader?;
            let mut leader = self.cluster.is_up(leader).then(|| self.cluster.connect(leader))?;
            let answer = leader.produce(&self.partition, ACKS_ALL, &batch.to_vec().into()).unwrap();
            Some(answer).filter(|&it| it != Err(ErrorCode::NOT_LEADER_OR_FOLLOWER))
        })
    }

    #[track_caller]
    pub fn write(&self, batches: &[&str]) {
        batches.iter().for_each(|words| _ = self.produce(&keyed(words, Codec::None)).unwrap());
    }

    fn fetch(&self, id: i32, offset: Offset) -> Option<(Bytes, Offset)> {
        let wanted = FetchPartition { fetch_offset: offset, max_bytes: 1, ..Default::default() };
        let (name, partitions) = (self.partition.topic.clone(), vec![wanted]);
        let topics = vec![FetchTopic { name, partitions, ..Default::default() }];
        let request = FetchRequest { topics, ..Default::default() };
        let mut reply = self.cluster.connect(id).call(&request, 12).unwrap();
        let data = reply.topics.remove(0).partitions.remove(0);
        (!data.error.is_error()).then_some((data.records, data.high_watermark))
    }

    /// Each record as `offset:key=value`, read a batch at a time up to the replica's watermark.
    pub fn shown(&self, id: i32) -> Option<String> {
        let start = self.cluster.connect(id).log_start(&self.partition).unwrap().ok()?;
        let (mut position, mut words) = (Offset(start), Vec::new());
        loop {
            let (bytes, high_watermark) = self.fetch(id, position)?;
            if position >= high_watermark {
                return Some(words.join(" "));
            }
            let batch = batches(&bytes).next()?.unwrap();
            batch.verify().unwrap();
            let text = |bytes: Option<&[u8]>| {
                String::from_utf8_lossy(bytes.unwrap_or_default()).into_owned()
            };
            for record in Records(&batch.decompress().unwrap()).map(Result::unwrap) {
                let offset = batch.header.base_offset + record.offset_delta.into();
                let word = format!("{offset}:{}={}", text(record.key), text(record.value));
                words.extend((offset >= position).then_some(word));
            }
            assert!(batch.header.next_offset() > position, "a consumer is stuck");
            position = batch.header.next_offset();
        }
    }

    #[track_caller]
    pub fn await_shown(&self, ids: &[i32], wanted: &str) {
        for &id in ids {
            let mut last = None;
            let waited = try_wait_for(wanted, || {
                last = self.shown(id);
                (last.as_deref() == Some(wanted)).then_some(())
            });
            assert_eq!(waited, Ok(()), "broker {id} shows {last:?}");
        }
    }

    #[track_caller]
    pub fn set(&self, kind: i8, name: &str, setting: &str) {
        let (key, value) = setting.split_once('=').unwrap();
        let edit =
            ConfigEdit { name: key.into(), operation: SET_CONFIG, value: Some(value.into()) };
        let resources = vec![EditedResource { kind, name: name.into(), edits: vec![edit] }];
        let request = EditConfigsRequest { resources, ..Default::default() };
        assert_eq!(self.cluster.client().call(&request).resources[0].error, ErrorCode::NONE);
    }

    #[track_caller]
    pub fn reassign(&self, target: &[i32]) {
        let replicas = Some(target.iter().copied().map(BrokerId).collect());
        let partitions = vec![ReassignPartition { index: 0, replicas }];
        let topics = vec![ReassignTopic { name: self.partition.topic.clone(), partitions }];
        let reply = self.cluster.client().call(&ReassignRequest { topics, ..Default::default() });
        assert_eq!(reply.topics[0].partitions[0].error, ErrorCode::NONE);
    }

    pub fn has_said(&self, id: i32, text: &str) -> bool {
        let lines = self.cluster.sandbox.lines_with(text);
        lines.iter().any(|line| line.starts_with(&format!("node-{id}:")))
    }
}
