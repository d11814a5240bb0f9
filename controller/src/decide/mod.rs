//! The controller's decisions. They are pure: an image and a request go in, records come out.

pub mod brokers;
mod election;
mod features;
mod group_settings;
mod isr;
pub mod moves;
mod note;
mod partitions;
mod placement;
pub mod recovery;
mod resignation;
mod security;
mod settings;
mod topics;

#[cfg(test)]
mod tests;

use std::sync::Arc;

use host::Random;
use metadata::settings::{NodeConfig, TopicConfig};
use metadata::{Cluster, Image, Memo, Partition, Record, Topic};
use protocol::features::METADATA_VERSION;
use protocol::node::{AllocateProducerIds, ProducerIdBlock};
use protocol::{BrokerEpoch, BrokerId, ErrorCode, PartitionId, TopicId, Uuid};

pub use election::Election;
use election::{Occasion, Standing};
pub use features::VoterFeatures;
use note::Change;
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
    shortcuts: Shortcuts,
}

/// What holds for partition after partition, until a record of another kind.
#[derive(Default)]
struct Shortcuts {
    min_isr: Option<(TopicId, i32)>,
    revisions: Memo<Revision>,
}

struct Revision {
    asked: (Partition, Occasion, i32),
    outcome: Option<(Arc<Partition>, Option<Election>)>,
}

impl Draft {
    pub fn new(image: Image, config: Arc<NodeConfig>, random: Arc<dyn Random>) -> Self {
        Self {
            image,
            records: Vec::new(),
            approximate_bytes: 0,
            notes: Vec::new(),
            config,
            random,
            shortcuts: Shortcuts::default(),
        }
    }

    fn push(&mut self, record: Record) {
        assert!(
            record.first_metadata_version() <= self.image.feature_level(METADATA_VERSION),
            "not every node can read {record:?}"
        );
        self.image.apply(record.clone()).expect("a decision fits the image that it was made on");
        self.approximate_bytes += USUAL_RECORD_BYTES;
        self.approximate_bytes += match &record {
            Record::Setting { value: Some(value), .. } => value.len(),
            Record::Acl { acl, .. } => acl.name.len() + acl.principal.len() + acl.host.len(),
            _ => 0,
        };
        if !matches!(record, Record::Partition { .. }) {
            self.shortcuts = Shortcuts::default();
        }
        self.records.push(record);
    }

    fn new_id(&self) -> Uuid {
        Uuid::from_random(self.random.bytes())
    }

    fn note(&mut self, line: String) {
        self.notes.push(Note::Line(line));
    }

    fn warn(&mut self, line: String) {
        self.notes.push(Note::Warning(line));
    }

    fn topic_config(&self, topic: &Topic) -> TopicConfig {
        self.image.layers(&self.config).topic_config(&topic.settings)
    }

    fn is_current(&self, id: BrokerId, epoch: BrokerEpoch) -> bool {
        self.image.brokers.get(&id).is_some_and(|broker| broker.epoch == epoch)
    }

    /// Moves a partition to `wanted`, with the leader and the ELR that follow from that.
    fn revise(&mut self, id: PartitionId, wanted: Partition, occasion: Occasion, cause: &Arc<str>) {
        let Some((topic, old)) = self.image.partition(id) else { return };
        let Shortcuts { min_isr, revisions } = &mut self.shortcuts;
        min_isr.take_if(|(of, _)| *of != id.topic);
        let &mut (_, configured_min_isr) = min_isr.get_or_insert_with(|| {
            (id.topic, self.image.layers(&self.config).min_insync_replicas(&topic.settings))
        });
        let asked = (wanted, occasion, configured_min_isr);
        let outcome = match revisions.get(old, |known| known.asked == asked) {
            Some(known) => known.outcome.clone(),
            None => {
                let standing = Standing {
                    configured_min_isr,
                    has_elr: self.image.has_elr(),
                    is_active: &|broker| self.image.is_active(broker),
                };
                let outcome = election::revise(old, asked.0.clone(), occasion, &standing);
                let outcome = outcome.map(|(new, election)| (Arc::new(new), election));
                revisions.insert(old, Revision { asked, outcome }).outcome.clone()
            }
        };
        let Some((new, election)) = outcome else { return };
        let change = Change { topic: &topic.name, old, new: &new, election, cause };
        change.note(id.index, &mut self.notes);
        self.push(Record::Partition { id, state: new });
    }

    /// Revises each partition for which `wanted` has something.
    fn revise_all(
        &mut self,
        cause: String,
        occasion: Occasion,
        wanted: impl Fn(&Topic, &Partition) -> Option<Partition>,
    ) {
        self.revise_among(self.image.topics.clone().values(), cause, occasion, wanted);
    }

    fn revise_among<'a>(
        &mut self,
        topics: impl Iterator<Item = &'a Topic>,
        cause: String,
        occasion: Occasion,
        wanted: impl Fn(&Topic, &Partition) -> Option<Partition>,
    ) {
        let cause = cause.into();
        for topic in topics {
            for (id, partition) in topic.each_partition() {
                if let Some(wanted) = wanted(topic, partition) {
                    self.revise(id, wanted, occasion, &cause);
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
        self.turn_on_features();
        for (name, scram, credential) in self.config.security.initial_users.clone() {
            self.set_credential(&name, scram, Some(credential));
        }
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
