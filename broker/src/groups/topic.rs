//! Making the offsets topic, and giving it more replicas as a small cluster grows.

use std::time::Duration;

use metadata::{Image, Partition};
use protocol::messages::{
    CreateTopicsRequest, NewConfig, NewTopic, OFFSETS_TOPIC, ReassignPartition, ReassignRequest,
    ReassignTopic,
};
use protocol::{BrokerId, ErrorCode, Request};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use crate::Broker;

/// Kafka's default, which a smaller cluster works its way up to.
const FULL_REPLICATION: usize = 3;
const CREATION_PATIENCE_MS: i32 = 2000;
/// For so long, a failure to make the topic is also the answer to others who ask.
const FAILURE_MEMORY: Duration = Duration::from_millis(100);
const GROWTH_RETRY: Duration = Duration::from_secs(5);

/// The last failure to make the topic, and when it was.
#[derive(Default)]
pub(super) struct Creation(Option<(String, Instant)>);

impl Broker {
    /// Returns once this broker shows the topic, or with why it cannot be made.
    pub(crate) async fn ensure_offsets_topic(&self) -> Result<(), String> {
        let exists = || self.groups.layout.load().partition_count > 0;
        if exists() {
            return Ok(());
        }
        let Creation(failure) = &mut *self.groups.creation.lock().await;
        match failure {
            _ if exists() => return Ok(()),
            Some((why, at)) if at.elapsed() < FAILURE_MEMORY => return Err(why.clone()),
            _ => {}
        }
        let request = CreateTopicsRequest {
            topics: vec![self.new_offsets_topic()],
            timeout_ms: CREATION_PATIENCE_MS,
            validate_only: false,
        };
        let created = self.forward(&request, CreateTopicsRequest::API.newest).await.topics;
        let is_fine = |error| matches!(error, ErrorCode::NONE | ErrorCode::TOPIC_ALREADY_EXISTS);
        let Some(failed) = created.into_iter().find(|it| !is_fine(it.error)) else { return Ok(()) };
        let mut why = failed.error_message.unwrap_or_else(|| failed.error.to_string());
        if failed.error == ErrorCode::INVALID_REPLICATION_FACTOR {
            why += " Start more brokers, or lower offsets.topic.replication.factor.";
        }
        if failure.replace((why.clone(), Instant::now())).is_none_or(|(last, _)| last != why) {
            warn!("groups cannot work until {OFFSETS_TOPIC} is made: {why}");
        }
        Err(why)
    }

    fn new_offsets_topic(&self) -> NewTopic {
        let layout = self.groups.layout.load();
        // A broker that is down still counts, and takes its replicas when it is back.
        let brokers = layout.image.brokers.len() as i16;
        let fitting =
            brokers.max(self.config.default_replication_factor).min(FULL_REPLICATION as i16);
        let settings = [
            ("cleanup.policy", "compact".to_owned()),
            ("compression.type", "producer".to_owned()),
            ("segment.bytes", layout.config.topic_segment_bytes.to_string()),
        ];
        let configs =
            settings.map(|(name, value)| NewConfig { name: name.into(), value: Some(value) });
        NewTopic {
            name: OFFSETS_TOPIC.to_owned(),
            partitions: layout.config.topic_partitions,
            replication_factor: layout.config.topic_replication_factor.unwrap_or(fitting),
            configs: configs.into(),
            ..Default::default()
        }
    }

    /// Run by the leader of the topic's first partition. Without it, a consumer that came before the
    /// second broker would leave every group's offsets on one disk for good.
    pub(super) async fn keep_offsets_replicated(&self) {
        loop {
            let seen = self.status.read(|status| status.metadata_offset);
            let partitions = {
                let layout = self.groups.layout.load();
                let is_left_to_us = layout.config.topic_replication_factor.is_none();
                if is_left_to_us { growth(&layout.image) } else { Vec::new() }
            };
            if partitions.is_empty() {
                self.status.wait_until(|status| status.metadata_offset != seen).await;
                continue;
            }
            info!("adding replicas to {} partition(s) of {OFFSETS_TOPIC}", partitions.len());
            let topics = vec![ReassignTopic { name: OFFSETS_TOPIC.to_owned(), partitions }];
            let request = ReassignRequest { topics, ..Default::default() };
            let reply = self.forward(&request, ReassignRequest::API.newest).await;
            let errors = reply.topics.iter().flat_map(|it| &it.partitions).map(|it| it.error);
            if let Some(error) = errors.chain([reply.error]).find(|error| error.is_error()) {
                warn!("cannot add replicas to {OFFSETS_TOPIC}: {error}");
                sleep(GROWTH_RETRY).await;
            }
        }
    }
}

fn growth(image: &Image) -> Vec<ReassignPartition> {
    let partitions =
        image.topic_named(OFFSETS_TOPIC).into_iter().flat_map(|it| it.each_partition());
    let grown = partitions.filter_map(|(id, state)| {
        let replicas = Some(with_more_replicas(image, state, id.index as usize)?);
        Some(ReassignPartition { index: id.index, replicas })
    });
    grown.collect()
}

/// `turn` varies the choice of brokers and of the preferred leader.
fn with_more_replicas(image: &Image, state: &Partition, turn: usize) -> Option<Vec<BrokerId>> {
    if state.replicas.len() >= FULL_REPLICATION || state.is_reassigning() {
        return None;
    }
    let mut replicas = state.replicas.clone();
    let is_spare = |id: &BrokerId| image.is_active(*id) && !replicas.contains(id);
    let mut spare: Vec<_> = image.brokers.keys().copied().filter(is_spare).collect();
    let first = turn.checked_rem(spare.len())?;
    spare.rotate_left(first);
    let rack = |id: &BrokerId| image.brokers.get(id).map(|broker| &broker.rack);
    while replicas.len() < FULL_REPLICATION {
        let rack_mates =
            |&at: &usize| replicas.iter().filter(|it| rack(it) == rack(&spare[at])).count();
        let Some(best) = (0..spare.len()).min_by_key(rack_mates) else { break };
        replicas.push(spare.remove(best));
    }
    let preferred = turn % replicas.len();
    replicas.rotate_left(preferred);
    Some(replicas)
}
