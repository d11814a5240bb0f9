//! Batches and snapshots, to and from their stored form.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use protocol::messages::FeatureRange;
use protocol::node::AdvertisedListener;
use protocol::{
    Address, BrokerEpoch, BrokerId, LeaderEpoch, PartitionEpoch, PartitionId, Uuid,
    check_topic_name,
};

use crate::stored::*;
use crate::{
    Broker, BrokerState, Cluster, Image, MetadataError, Partition, Record, RecordBatch, Scope,
};

const CLUSTER_SCOPE: u32 = 0;
const TOPIC_SCOPE: u32 = 1;
const BROKER_SCOPE: u32 = 2;

impl From<Uuid> for StoredUuid {
    fn from(id: Uuid) -> Self {
        Self { high: (id.0 >> 64) as u64, low: id.0 as u64 }
    }
}

impl From<StoredUuid> for Uuid {
    fn from(id: StoredUuid) -> Self {
        Self(u128::from(id.high) << 64 | u128::from(id.low))
    }
}

fn store(record: &Record) -> StoredRecord {
    let ids = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect();
    let kind = match record {
        Record::Cluster(cluster) => {
            Kind::Cluster(Named { uuid: cluster.origin.into(), name: cluster.id.clone() })
        }
        Record::Broker(broker) => Kind::Broker(store_broker(broker)),
        Record::Topic { id, name } => {
            Kind::Topic(Named { uuid: (*id).into(), name: name.to_string() })
        }
        Record::RemoveTopic(id) => Kind::RemoveTopic((*id).into()),
        Record::Partition { id, state } => Kind::Partition(StoredPartition {
            topic: id.topic.into(),
            index: id.index,
            replicas: ids(&state.replicas),
            isr: ids(&state.isr),
            elr: ids(&state.elr),
            leader: state.leader.0,
            last_known_leader: state.last_known_leader.0,
            leader_epoch: state.leader_epoch.0,
            partition_epoch: state.partition_epoch.0,
            is_recovering: state.is_recovering,
            once_complete: ids(&state.once_complete),
            adding: ids(&state.adding),
            removing: ids(&state.removing),
            successor: state.successor.is_some().then_some(state.successor.0),
            offline: ids(&state.offline),
        }),
        Record::Setting { scope, key, value } => {
            let (scope, topic, broker) = match *scope {
                Scope::Cluster => (CLUSTER_SCOPE, None, 0),
                Scope::Broker(id) => (BROKER_SCOPE, None, id.0),
                Scope::Topic(id) => (TOPIC_SCOPE, Some(id.into()), 0),
            };
            Kind::Setting(StoredSetting {
                scope,
                topic,
                key: key.clone(),
                value: value.clone(),
                broker,
            })
        }
        Record::GroupSetting { group, key, value } => Kind::GroupSetting(StoredGroupSetting {
            group: group.clone(),
            key: key.clone(),
            value: value.clone(),
        }),
        Record::RemoveBroker(id) => Kind::RemoveBroker(id.0),
        Record::Feature { name, level, epoch } => Kind::Feature(StoredFeature {
            name: name.clone(),
            level: (*level).into(),
            epoch: *epoch,
        }),
        Record::NextProducerId(next) => Kind::NextProducerId(*next),
    };
    StoredRecord { kind: Some(kind) }
}

fn store_broker(broker: &Broker) -> StoredBroker {
    let listeners = broker.listeners.iter().cloned().map(|AdvertisedListener { name, address }| {
        StoredListener { name, host: address.host, port: address.port.into() }
    });
    StoredBroker {
        id: broker.id.0,
        epoch: broker.epoch.0,
        incarnation: broker.incarnation.into(),
        listeners: listeners.collect(),
        rack: broker.rack.clone(),
        heartbeat_interval_ms: broker.heartbeat_interval_ms,
        features: broker
            .features
            .iter()
            .map(|it| StoredRange { name: it.name.clone(), min: it.min.into(), max: it.max.into() })
            .collect(),
        state: match broker.state {
            BrokerState::Fenced => 0,
            BrokerState::Active => 1,
            BrokerState::ShuttingDown => 2,
        },
    }
}

fn load(record: StoredRecord) -> Result<Record, MetadataError> {
    let ids = |ids: Vec<i32>| ids.into_iter().map(BrokerId).collect();
    Ok(match record.kind.ok_or(MetadataError::FromNewerRelease)? {
        Kind::Cluster(named) => {
            Record::Cluster(Cluster { id: named.name, origin: named.uuid.into() })
        }
        Kind::Broker(broker) => Record::Broker(Arc::new(load_broker(broker)?)),
        Kind::Topic(named) => {
            // The name becomes part of a path.
            check_topic_name(&named.name)
                .map_err(|_| MetadataError::Malformed("a topic's name is illegal"))?;
            Record::Topic { id: named.uuid.into(), name: named.name.into() }
        }
        Kind::RemoveTopic(id) => Record::RemoveTopic(id.into()),
        Kind::Partition(stored) => Record::Partition {
            id: PartitionId { topic: stored.topic.into(), index: stored.index },
            state: Arc::new(Partition {
                replicas: ids(stored.replicas),
                isr: ids(stored.isr),
                elr: ids(stored.elr),
                leader: BrokerId(stored.leader),
                last_known_leader: BrokerId(stored.last_known_leader),
                leader_epoch: LeaderEpoch(stored.leader_epoch),
                partition_epoch: PartitionEpoch(stored.partition_epoch),
                is_recovering: stored.is_recovering,
                once_complete: ids(stored.once_complete),
                adding: ids(stored.adding),
                removing: ids(stored.removing),
                successor: stored.successor.map(BrokerId).unwrap_or_default(),
                offline: ids(stored.offline),
            }),
        },
        Kind::Setting(StoredSetting { scope, topic, key, value, broker }) => {
            let scope = match (scope, topic) {
                (CLUSTER_SCOPE, None) => Scope::Cluster,
                (BROKER_SCOPE, None) => Scope::Broker(BrokerId(broker)),
                (TOPIC_SCOPE, Some(id)) => Scope::Topic(id.into()),
                _ => return Err(MetadataError::FromNewerRelease),
            };
            Record::Setting { scope, key, value }
        }
        Kind::GroupSetting(StoredGroupSetting { group, key, value }) => {
            Record::GroupSetting { group, key, value }
        }
        Kind::RemoveBroker(id) => Record::RemoveBroker(BrokerId(id)),
        Kind::Feature(StoredFeature { name, level, epoch }) => {
            Record::Feature { name, level: level as i16, epoch }
        }
        Kind::NextProducerId(next) => Record::NextProducerId(next),
    })
}

fn load_broker(stored: StoredBroker) -> Result<Broker, MetadataError> {
    let listeners = stored.listeners.into_iter().map(|StoredListener { name, host, port }| {
        AdvertisedListener { name, address: Address { host, port: port as u16 } }
    });
    Ok(Broker {
        id: BrokerId(stored.id),
        epoch: BrokerEpoch(stored.epoch),
        incarnation: stored.incarnation.into(),
        listeners: listeners.collect(),
        rack: stored.rack,
        heartbeat_interval_ms: stored.heartbeat_interval_ms,
        features: stored
            .features
            .into_iter()
            .map(|it| FeatureRange { name: it.name, min: it.min as i16, max: it.max as i16 })
            .collect(),
        state: match stored.state {
            0 => BrokerState::Fenced,
            1 => BrokerState::Active,
            2 => BrokerState::ShuttingDown,
            _ => return Err(MetadataError::FromNewerRelease),
        },
    })
}

fn encode(offset: u64, nonce: u64, records: &[Record]) -> Bytes {
    Stored { offset, nonce, records: records.iter().map(store).collect() }.encode_to_vec().into()
}

impl RecordBatch {
    pub fn encode(&self) -> Bytes {
        encode(self.base_offset, self.nonce, &self.records)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, MetadataError> {
        let Stored { offset, nonce, records } = Stored::decode(bytes)?;
        let records = records.into_iter().map(load).collect::<Result<_, _>>()?;
        Ok(Self { base_offset: offset, nonce, records })
    }
}

impl Image {
    pub fn to_snapshot(&self) -> Bytes {
        encode(self.offset, 0, &self.records())
    }

    pub fn from_snapshot(bytes: &[u8]) -> Result<Self, MetadataError> {
        let Stored { offset, records, .. } = Stored::decode(bytes)?;
        let mut image = Self::default();
        records.into_iter().try_for_each(|record| image.apply(load(record)?))?;
        image.offset = offset;
        Ok(image)
    }
}
