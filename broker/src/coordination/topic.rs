//! Making a coordinator's topic, and giving it more replicas as a small cluster grows.

use std::time::Duration;

use metadata::{Image, Partition};
use protocol::messages::{
    CreateTopicsRequest, NewConfig, NewTopic, ReassignPartition, ReassignRequest, ReassignTopic,
};
use protocol::{BrokerId, ErrorCode, Request};
use tokio::time::{Instant, sleep};
use tracing::{info, warn};

use super::Machine;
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
    pub(crate) async fn ensure_topic<M: Machine>(&self) -> Result<(), String> {
        let exists = || M::coordinator(self).layout.load().partition_count > 0;
        if exists() {
            return Ok(());
        }
        let Creation(failure) = &mut *M::coordinator(self).creation.lock().await;
        match failure {
            _ if exists() => return Ok(()),
            Some((why, at)) if at.elapsed() < FAILURE_MEMORY => return Err(why.clone()),
            _ => {}
        }
        let request = CreateTopicsRequest {
            topics: vec![self.new_topic::<M>()],
            timeout_ms: CREATION_PATIENCE_MS,
            validate_only: false,
        };
        let created = self.forward(&request, CreateTopicsRequest::API.newest).await.topics;
        let is_fine = |error| matches!(error, ErrorCode::NONE | ErrorCode::TOPIC_ALREADY_EXISTS);
        let Some(failed) = created.into_iter().find(|it| !is_fine(it.error)) else { return Ok(()) };
        let mut why = failed.error_message.unwrap_or_else(|| failed.error.to_string());
        if failed.error == ErrorCode::INVALID_REPLICATION_FACTOR {
            let key = M::topic(&M::coordinator(self).layout.load().config).replication_factor_key;
            why += &format!(" Start more brokers, or lower {key}.");
        }
        if failure.replace((why.clone(), Instant::now())).is_none_or(|(last, _)| last != why) {
            warn!("{}s cannot work until {} is made: {why}", M::NOUN, M::TOPIC);
        }
        Err(why)
    }

    fn new_topic<M: Machine>(&self) -> NewTopic {
        let layout = M::coordinator(self).layout.load();
        // A broker that is down still counts, and takes its replicas when it is back.
        let brokers = layout.image.brokers.len() as i16;
        let fitting =
            brokers.max(self.config.default_replication_factor).min(FULL_REPLICATION as i16);
        let topic = M::topic(&layout.config);
        let configs = topic
            .settings
            .iter()
            .map(|(name, value)| NewConfig { name: name.to_string(), value: Some(value.clone()) });
        NewTopic {
            name: M::TOPIC.to_owned(),
            partitions: topic.partitions,
            replication_factor: topic.replication_factor.unwrap_or(fitting),
            configs: configs.collect(),
            ..Default::default()
        }
    }

    /// Run by the leader of the topic's first partition. Without it, a consumer that came before the
    /// second broker would leave every group's offsets on one disk for good.
    pub(super) async fn keep_replicated<M: Machine>(&self) {
        loop {
            let seen = self.status.read(|status| status.metadata_offset);
            let partitions = {
                let layout = M::coordinator(self).layout.load();
                let is_left_to_us = M::topic(&layout.config).replication_factor.is_none();
                if is_left_to_us { growth(&layout.image, M::TOPIC) } else { Vec::new() }
            };
            if partitions.is_empty() {
                self.status.wait_until(|status| status.metadata_offset != seen).await;
                continue;
            }
            info!("adding replicas to {} partition(s) of {}", partitions.len(), M::TOPIC);
            let topics = vec![ReassignTopic { name: M::TOPIC.to_owned(), partitions }];
            let request = ReassignRequest { topics, ..Default::default() };
            let reply = self.forward(&request, ReassignRequest::API.newest).await;
            let errors = reply.topics.iter().flat_map(|it| &it.partitions).map(|it| it.error);
            if let Some(error) = errors.chain([reply.error]).find(|error| error.is_error()) {
                warn!("cannot add replicas to {}: {error}", M::TOPIC);
                sleep(GROWTH_RETRY).await;
            }
        }
    }
}

fn growth(image: &Image, topic: &str) -> Vec<ReassignPartition> {
    let partitions = image.topic_named(topic).into_iter().flat_map(|it| it.each_partition());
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
