//! The cluster as of one offset in the metadata log.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet, Vector};
use protocol::features::ELR_VERSION;
use protocol::messages::{FeatureRange, FinalizedFeature};
use protocol::node::AdvertisedListener;
use protocol::{
    Address, BrokerEpoch, BrokerId, ErrorCode, LeaderEpoch, PartitionEpoch, PartitionId, Refusal,
    TopicId, Uuid,
};

use crate::security::{Acls, Quotas, Users};
use crate::settings::{Layers, NodeConfig, Overrides};
use crate::{MetadataError, Record, Scope};

/// Cheap to copy: copies share what neither has changed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Image {
    /// The number of records applied.
    pub offset: u64,
    /// `None` only before the first record.
    pub cluster: Option<Cluster>,
    pub brokers: OrdMap<BrokerId, Arc<Broker>>,
    pub topics: OrdMap<TopicId, Topic>,
    pub topic_ids: OrdMap<Arc<str>, TopicId>,
    /// The names that hold a '.', by their form with '_' in its place.
    dotted_names: OrdMap<String, Arc<str>>,
    leaderless: OrdSet<PartitionId>,
    /// Of the brokers that have any replica.
    loads: OrdMap<BrokerId, Load>,
    /// Defaults for every broker.
    pub cluster_settings: Arc<Overrides>,
    pub broker_settings: OrdMap<BrokerId, Arc<Overrides>>,
    /// None is empty.
    pub group_settings: OrdMap<String, Arc<Overrides>>,
    /// Those that are on, with their levels.
    pub features: OrdMap<String, i16>,
    pub features_epoch: i64,
    pub next_producer_id: i64,
    pub acls: Arc<Acls>,
    pub users: Arc<Users>,
    pub quotas: Arc<Quotas>,
}

/// What is assigned to a broker.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Load {
    pub replicas: usize,
    /// Those of them that are their partition's preferred leader.
    pub preferred: usize,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Cluster {
    pub id: String,
    /// Drawn when this metadata log began. It tells a quorum that lost everything, and began again
    /// under the same cluster id, from the one that a broker's data belongs to.
    pub origin: Uuid,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Broker {
    pub id: BrokerId,
    /// The metadata offset just after its registration.
    pub epoch: BrokerEpoch,
    pub incarnation: Uuid,
    /// The one for other nodes comes first.
    pub listeners: Vec<AdvertisedListener>,
    pub rack: Option<String>,
    pub heartbeat_interval_ms: u32,
    pub features: Vec<FeatureRange>,
    pub state: BrokerState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokerState {
    Fenced,
    Active,
    ShuttingDown,
}

impl Broker {
    pub fn node_address(&self) -> Option<&Address> {
        self.listeners.first().map(|listener| &listener.address)
    }

    pub fn address(&self, listener: &str) -> Option<&Address> {
        self.listeners.iter().find(|own| own.name == listener).map(|own| &own.address)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Topic {
    pub id: TopicId,
    pub name: Arc<str>,
    pub settings: Arc<Overrides>,
    pub partitions: Vector<Arc<Partition>>,
    /// How many of them are not led by their preferred replica.
    displaced: usize,
}

impl Topic {
    pub fn partition(&self, index: i32) -> Option<&Arc<Partition>> {
        self.partitions.get(usize::try_from(index).ok()?)
    }

    pub fn each_partition(&self) -> impl Iterator<Item = (PartitionId, &Arc<Partition>)> {
        (0..).map(|index| PartitionId { topic: self.id, index }).zip(&self.partitions)
    }

    pub fn is_balanced(&self) -> bool {
        self.displaced == 0
    }

    pub fn is_internal(&self) -> bool {
        is_internal_topic(&self.name)
    }
}

/// The topics that Kafka keeps for its coordinators, which clients may read and not write.
pub fn is_internal_topic(name: &str) -> bool {
    matches!(name, "__consumer_offsets" | "__transaction_state" | "__share_group_state")
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Partition {
    pub replicas: Vec<BrokerId>,
    pub isr: Vec<BrokerId>,
    /// Eligible leader replicas: outside the ISR, yet holding every committed record.
    pub elr: Vec<BrokerId>,
    pub leader: BrokerId,
    /// While there is no leader, the one that there last was.
    pub last_known_leader: BrokerId,
    pub leader_epoch: LeaderEpoch,
    pub partition_epoch: PartitionEpoch,
    /// The leader was elected uncleanly and has not reported since.
    pub is_recovering: bool,
    /// Those that held every committed record and may still, though nothing vouches for it any more.
    pub once_complete: Vec<BrokerId>,
    /// During a reassignment: the replicas that it brought, and those that it will take away.
    pub adding: Vec<BrokerId>,
    pub removing: Vec<BrokerId>,
    /// Who is to lead once the leader has drained. Only a new leader epoch clears it.
    pub successor: BrokerId,
    /// Those whose logs are out of their brokers' reach, until these register again.
    pub offline: Vec<BrokerId>,
}

impl Partition {
    pub fn has_preferred_leader(&self) -> bool {
        self.replicas.first() == Some(&self.leader)
    }

    pub fn is_reassigning(&self) -> bool {
        !(self.adding.is_empty() && self.removing.is_empty())
    }
}

impl Image {
    pub fn cluster_id(&self) -> Option<&str> {
        self.cluster.as_ref().map(|cluster| cluster.id.as_str())
    }

    pub fn topic_named(&self, name: &str) -> Option<&Topic> {
        self.topics.get(self.topic_ids.get(name)?)
    }

    /// A topic whose name is the same once '.' has become '_', as it does in metric names.
    pub fn namesake(&self, name: &str) -> Option<&str> {
        let unified = name.replace('.', "_");
        self.topic_named(&unified)
            .map(|topic| &topic.name)
            .or(self.dotted_names.get(&unified))
            .map(|it| &**it)
    }

    pub fn partition(&self, id: PartitionId) -> Option<(&Topic, &Arc<Partition>)> {
        let topic = self.topics.get(&id.topic)?;
        Some((topic, topic.partition(id.index)?))
    }

    pub fn leaderless(&self) -> impl Iterator<Item = (PartitionId, &Topic, &Arc<Partition>)> {
        self.leaderless.iter().filter_map(|&id| self.partition(id).map(|it| (id, it.0, it.1)))
    }

    pub fn load_of(&self, id: BrokerId) -> Load {
        self.loads.get(&id).copied().unwrap_or_default()
    }

    pub fn partition_count(&self) -> usize {
        self.loads.values().map(|load| load.preferred).sum()
    }

    /// For a client's request, which names a topic and is told what is missing.
    pub fn partition_named(
        &self,
        name: &str,
        index: i32,
    ) -> Result<(PartitionId, Arc<Partition>), Refusal> {
        let unknown = |what: String| {
            ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.because(format!("There is no {what}."))
        };
        let topic = self.topic_named(name).ok_or_else(|| unknown("such topic".to_owned()))?;
        let partition =
            topic.partition(index).ok_or_else(|| unknown(format!("partition {name}-{index}")))?;
        Ok((PartitionId { topic: topic.id, index }, partition.clone()))
    }

    /// Registered, and neither fenced nor shutting down.
    pub fn is_active(&self, id: BrokerId) -> bool {
        self.brokers.get(&id).is_some_and(|broker| broker.state == BrokerState::Active)
    }

    /// Whether a partition's replica may lead or be in sync: its broker is active and has its log.
    pub fn can_serve(&self, partition: &Partition, id: BrokerId) -> bool {
        self.is_active(id) && !partition.offline.contains(&id)
    }

    /// The settings in force on a node.
    pub fn layers<'a>(&'a self, node: &'a NodeConfig) -> Layers<'a> {
        Layers {
            node: &node.settings,
            cluster: &self.cluster_settings,
            broker: self.settings(Scope::Broker(node.node_id)),
        }
    }

    pub fn settings(&self, scope: Scope) -> &Overrides {
        static NONE: Overrides = Overrides::new();
        let stored = match scope {
            Scope::Cluster => Some(&self.cluster_settings),
            Scope::Broker(id) => self.broker_settings.get(&id),
            Scope::Topic(id) => self.topics.get(&id).map(|topic| &topic.settings),
        };
        stored.map_or(&NONE, |settings| settings)
    }

    pub fn feature_level(&self, name: &str) -> i16 {
        self.features.get(name).copied().unwrap_or(0)
    }

    pub fn has_elr(&self) -> bool {
        self.feature_level(ELR_VERSION) > 0
    }

    /// As ApiVersions shows them, with their epoch.
    pub fn finalized_features(&self) -> (i64, Vec<FinalizedFeature>) {
        let each = self.features.iter().map(|(name, &level)| FinalizedFeature {
            name: name.clone(),
            max_level: level,
            min_level: level,
        });
        (self.features_epoch, each.collect())
    }

    /// The one way in which an image changes, on controllers and brokers alike.
    pub fn apply(&mut self, record: Record) -> Result<(), MetadataError> {
        match record {
            Record::Cluster(cluster) => self.cluster = Some(cluster),
            Record::Broker(broker) => drop(self.brokers.insert(broker.id, broker)),
            Record::Topic { id, name } => {
                self.topic_ids.insert(name.clone(), id);
                if name.contains('.') {
                    self.dotted_names.insert(name.replace('.', "_"), name.clone());
                }
                let topic = Topic {
                    id,
                    name,
                    settings: Arc::default(),
                    partitions: Vector::new(),
                    displaced: 0,
                };
                self.topics.insert(id, topic);
            }
            Record::RemoveTopic(id) => {
                let topic = self.topics.remove(&id).ok_or(MetadataError::UnknownTopic(id))?;
                self.topic_ids.remove(&topic.name);
                for (id, _) in topic.each_partition().filter(|(_, it)| !it.leader.is_some()) {
                    self.leaderless.remove(&id);
                }
                topic.partitions.iter().for_each(|state| self.count(&state.replicas, -1));
                self.dotted_names.remove(&topic.name.replace('.', "_"));
            }
            Record::Partition { id, state } => self.set_partition(id, state)?,
            Record::Setting { scope, key, value } => {
                let settings = Arc::make_mut(match scope {
                    Scope::Cluster => &mut self.cluster_settings,
                    Scope::Broker(id) => self.broker_settings.entry(id).or_default(),
                    Scope::Topic(id) => &mut self.topic_mut(id)?.settings,
                });
                match value {
                    Some(value) => settings.insert(key, value),
                    None => settings.remove(&key),
                };
            }
            Record::GroupSetting { group, key, value } => {
                let mut settings = self.group_settings.remove(&group).unwrap_or_default();
                match value {
                    Some(value) => Arc::make_mut(&mut settings).insert(key, value),
                    None => Arc::make_mut(&mut settings).remove(&key),
                };
                if !settings.is_empty() {
                    self.group_settings.insert(group, settings);
                }
            }
            Record::Acl { acl, is_present } => {
                Arc::make_mut(&mut self.acls).set(&acl, is_present)?
            }
            Record::User { name, scram, credential } => {
                Arc::make_mut(&mut self.users).set(name, scram, credential)
            }
            Record::Quota { entity, quota, value } => {
                Arc::make_mut(&mut self.quotas).set(entity, quota, value)
            }
            Record::RemoveBroker(id) => drop(self.brokers.remove(&id)),
            Record::Feature { name, level, epoch } => {
                self.features_epoch = epoch;
                match level {
                    0 => self.features.remove(&name),
                    _ => self.features.insert(name, level),
                };
            }
            Record::NextProducerId(next) => self.next_producer_id = next,
        }
        self.offset = self.offset.saturating_add(1);
        Ok(())
    }

    fn set_partition(
        &mut self,
        id: PartitionId,
        state: Arc<Partition>,
    ) -> Result<(), MetadataError> {
        let Topic { partitions, displaced, .. } = self.topic_mut(id.topic)?;
        let (has_leader, is_displaced) = (state.leader.is_some(), !state.has_preferred_leader());
        let old = match usize::try_from(id.index) {
            Ok(index) if index < partitions.len() => Some(partitions.set(index, state.clone())),
            Ok(index) if index == partitions.len() => {
                partitions.push_back(state.clone());
                None
            }
            _ => return Err(MetadataError::Malformed("a partition index skips ahead")),
        };
        *displaced += usize::from(is_displaced);
        *displaced -= usize::from(old.as_ref().is_some_and(|old| !old.has_preferred_leader()));
        let old_replicas = old.as_ref().map_or(&[][..], |old| &old.replicas);
        if old_replicas != state.replicas {
            self.count(&state.replicas, 1);
            self.count(old_replicas, -1);
        }
        if !has_leader {
            self.leaderless.insert(id);
        } else if old.is_some_and(|old| !old.leader.is_some()) {
            self.leaderless.remove(&id);
        }
        Ok(())
    }

    fn count(&mut self, replicas: &[BrokerId], change: isize) {
        for (position, &id) in replicas.iter().enumerate() {
            let load = self.loads.entry(id).or_default();
            load.replicas = load.replicas.saturating_add_signed(change);
            if position == 0 {
                load.preferred = load.preferred.saturating_add_signed(change);
            }
            if load.replicas == 0 {
                self.loads.remove(&id);
            }
        }
    }

    fn topic_mut(&mut self, id: TopicId) -> Result<&mut Topic, MetadataError> {
        self.topics.get_mut(&id).ok_or(MetadataError::UnknownTopic(id))
    }

    /// Records that build this image from nothing.
    pub(crate) fn records(&self) -> Vec<Record> {
        let settings = |scope, overrides: &Overrides| {
            let each = overrides.clone().into_iter();
            each.map(move |(key, value)| Record::Setting { scope, key, value: Some(value) })
        };
        let mut records: Vec<Record> =
            self.cluster.clone().map(Record::Cluster).into_iter().collect();
        records.push(Record::NextProducerId(self.next_producer_id));
        records.extend(settings(Scope::Cluster, &self.cluster_settings));
        for (&id, overrides) in &self.broker_settings {
            records.extend(settings(Scope::Broker(id), overrides));
        }
        for (group, overrides) in &self.group_settings {
            records.extend(Overrides::clone(overrides).into_iter().map(|(key, value)| {
                Record::GroupSetting { group: group.clone(), key, value: Some(value) }
            }));
        }
        let epoch = self.features_epoch;
        records.extend(self.features.clone().into_iter().map(|(name, level)| Record::Feature {
            name,
            level,
            epoch,
        }));
        records.extend(self.acls.records().chain(self.users.records()));
        records.extend(self.quotas.records());
        records.extend(self.brokers.values().cloned().map(Record::Broker));
        for topic in self.topics.values() {
            records.push(Record::Topic { id: topic.id, name: topic.name.clone() });
            records.extend(settings(Scope::Topic(topic.id), &topic.settings));
            let partitions = topic.each_partition();
            records.extend(
                partitions.map(|(id, state)| Record::Partition { id, state: state.clone() }),
            );
        }
        records
    }
}
