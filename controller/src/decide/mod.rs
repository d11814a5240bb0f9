//! The controller's decisions. They are pure: an image and a request go in, records come out.

pub mod brokers;
mod election;
pub mod isr;
mod note;
mod placement;
pub mod topics;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use host::Random;
use metadata::settings::{NodeConfig, TopicConfig};
use metadata::{Cluster, Image, Partition, Record, Scope, Topic};
use protocol::node::{AllocateProducerIds, ProducerIdBlock};
use protocol::{BrokerEpoch, BrokerId, ErrorCode, PartitionId, Uuid, effective_min_isr};

use election::{Revision, Standing};
pub use note::Note;

const USUAL_RECORD_BYTES: usize = 64;
const PRODUCER_IDS_PER_BLOCK: i64 = 1000;

/// Decisions that are not yet committed. Each sees the effects of those before it.
pub struct Draft {
    pub image: Image,
    pub records: Vec<Record>,
    /// Of the records, once encoded.
    pub approximate_bytes: usize,
    /// To be logged once the records are committed.
    pub notes: Vec<Note>,
    config: Arc<NodeConfig>,
    random: Arc<dyn Random>,
}

impl Draft {
    pub fn new(image: Image, config: Arc<NodeConfig>, random: Arc<dyn Random>) -> Self {
        Self { image, records: Vec::new(), approximate_bytes: 0, notes: Vec::new(), config, random }
    }

    fn push(&mut self, record: Record) {
        self.image.apply(record.clone()).expect("a decision fits the image that it was made on");
        self.approximate_bytes += USUAL_RECORD_BYTES;
        if let Record::Setting { value: Some(value), .. } = &record {
            self.approximate_bytes += value.len();
        }
        self.records.push(record);
    }

    fn new_id(&self) -> Uuid {
        Uuid::from_random(self.random.bytes())
    }

    fn note(&mut self, line: String) {
        self.notes.push(Note::Line(line));
    }

    fn topic_config(&self, topic: &Topic) -> TopicConfig {
        self.image.layers(&self.config.settings).topic_config(&topic.settings)
    }

    fn is_current(&self, id: BrokerId, epoch: BrokerEpoch) -> bool {
        self.image.brokers.get(&id).is_some_and(|broker| broker.epoch == epoch)
    }

    /// Gives a partition a new ISR, and the leader and ELR that follow from it.
    fn revise(
        &mut self,
        id: PartitionId,
        config: &TopicConfig,
        revision: &Revision,
        cause: &Arc<str>,
    ) {
        let Some((topic, old)) = self.image.partition(id) else { return };
        let standing = Standing {
            min_isr: effective_min_isr(config.min_insync_replicas, old.replicas.len()),
            allows_unclean: config.unclean_leader_election,
            is_active: &|broker| self.image.is_active(broker),
        };
        let Some((new, election)) = election::revise(old, revision, &standing) else { return };
        let (topic, old, new) = (topic.name.clone(), old.clone(), Arc::new(new));
        self.push(Record::Partition { id, state: new.clone() });
        self.notes.push(Note::Partition {
            topic,
            index: id.index,
            old,
            new,
            election,
            cause: cause.clone(),
        });
    }

    /// Revises each partition for which `revision` has something.
    fn revise_all(&mut self, cause: String, revision: impl Fn(&Partition) -> Option<Revision>) {
        let cause = cause.into();
        for topic in self.image.topics.clone().values() {
            let mut config = None;
            for (id, partition) in topic.each_partition() {
                if let Some(revision) = revision(partition) {
                    let config = config.get_or_insert_with(|| self.topic_config(topic));
                    self.revise(id, config, &revision, &cause);
                }
            }
        }
    }

    /// Writes a new cluster's first records.
    pub fn found_cluster(&mut self, id: Option<String>) {
        let cluster =
            Cluster { id: id.unwrap_or_else(|| self.new_id().to_string()), origin: self.new_id() };
        self.note(format!("founded cluster {}", cluster.id));
        self.push(Record::Cluster(cluster));
        // The ELR is right only if every node uses the same minimum, whatever its own file says.
        self.push(Record::Setting {
            scope: Scope::Cluster,
            key: "min.insync.replicas".to_owned(),
            value: Some(self.config.min_insync_replicas.to_string()),
        });
    }

    pub fn allocate_producer_ids(&mut self, request: &AllocateProducerIds) -> ProducerIdBlock {
        if !self.is_current(request.id, request.epoch) {
            return ProducerIdBlock { error: ErrorCode::STALE_BROKER_EPOCH, ..Default::default() };
        }
        let first = self.image.next_producer_id;
        self.push(Record::NextProducerId(first + PRODUCER_IDS_PER_BLOCK));
        ProducerIdBlock { error: ErrorCode::NONE, first, count: PRODUCER_IDS_PER_BLOCK }
    }
}
