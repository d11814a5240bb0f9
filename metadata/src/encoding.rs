//! Batches and snapshots, to and from their stored form.

use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use protocol::messages::FeatureRange;
use protocol::node::AdvertisedListener;
use protocol::{Address, BrokerEpoch, BrokerId, Uuid, check_topic_name};

use crate::partitions::{Reader, Writer};
use crate::security::stored::{StoredAcl, StoredQuota, StoredUser};
use crate::stored::*;
use crate::{Broker, BrokerState, Cluster, Image, MetadataError, Record, RecordBatch, Scope};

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

fn store(record: &Record, partitions: &mut Writer) -> StoredRecord {
    let kind = match record {
        Record::Cluster(cluster) => {
            Kind::Cluster(Named { uuid: cluster.origin.into(), name: cluster.id.clone() })
        }
        Record::Broker(broker) => Kind::Broker(store_broker(broker).into()),
        Record::Topic { id, name } => {
            Kind::Topic(Named { uuid: (*id).into(), name: name.to_string() })
        }
        Record::RemoveTopic(id) => Kind::RemoveTopic((*id).into()),
        Record::Partition { id, state } => Kind::Partition(partitions.write(*id, state)),
        Record::Setting { scope, key, value } => {
            let (scope, topic, broker) = match *scope {
                Scope::Cluster => (CLUSTER_SCOPE, None, 0),
                Scope::Broker(id) => (BROKER_SCOPE, None, id.0),
                Scope::Topic(id) => (TOPIC_SCOPE, Some(id.into()), 0),
            };
            Kind::Setting(Box::new(StoredSetting {
                scope,
                topic,
                key: key.clone(),
                value: value.clone(),
                broker,
            }))
        }
        Record::GroupSetting { group, key, value } => {
            Kind::GroupSetting(Box::new(StoredGroupSetting {
                group: group.clone(),
                key: key.clone(),
                value: value.clone(),
            }))
        }
        Record::Acl { acl, is_present } => Kind::Acl(StoredAcl::new(acl, *is_present).into()),
        Record::User { name, scram, credential } => {
            Kind::User(StoredUser::new(name, *scram, credential.as_deref()).into())
        }
        Record::Quota { entity, quota, value } => {
            Kind::Quota(StoredQuota::new(entity, *quota, *value).into())
        }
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

fn load(record: StoredRecord, partitions: &mut Reader) -> Result<Record, MetadataError> {
    Ok(match record.kind.ok_or(MetadataError::FromNewerRelease)? {
        Kind::Cluster(named) => {
            Record::Cluster(Cluster { id: named.name, origin: named.uuid.into() })
        }
        Kind::Broker(broker) => Record::Broker(Arc::new(load_broker(*broker)?)),
        Kind::Topic(named) => {
            // The name becomes part of a path.
            check_topic_name(&named.name)
                .map_err(|_| MetadataError::Malformed("a topic's name is illegal"))?;
            Record::Topic { id: named.uuid.into(), name: named.name.into() }
        }
        Kind::RemoveTopic(id) => Record::RemoveTopic(id.into()),
        Kind::Partition(bytes) => partitions.read(&bytes)?,
        Kind::Setting(setting) => {
            let StoredSetting { scope, topic, key, value, broker } = *setting;
            let scope = match (scope, topic) {
                (CLUSTER_SCOPE, None) => Scope::Cluster,
                (BROKER_SCOPE, None) => Scope::Broker(BrokerId(broker)),
                (TOPIC_SCOPE, Some(id)) => Scope::Topic(id.into()),
                _ => return Err(MetadataError::FromNewerRelease),
            };
            Record::Setting { scope, key, value }
        }
        Kind::GroupSetting(setting) => {
            let StoredGroupSetting { group, key, value } = *setting;
            Record::GroupSetting { group, key, value }
        }
        Kind::Acl(acl) => acl.load(),
        Kind::User(user) => user.load()?,
        Kind::Quota(quota) => quota.load()?,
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
    let mut partitions = Writer::default();
    let records = records.iter().map(|record| store(record, &mut partitions)).collect();
    Stored { offset, nonce, records }.encode_to_vec().into()
}

/// From one copy, which the partitions' bytes can then share.
fn decode(bytes: &[u8]) -> Result<Stored, MetadataError> {
    Ok(Stored::decode(Bytes::copy_from_slice(bytes))?)
}

fn load_all(records: Vec<StoredRecord>) -> impl Iterator<Item = Result<Record, MetadataError>> {
    let mut partitions = Reader::default();
    records.into_iter().map(move |record| load(record, &mut partitions))
}

impl RecordBatch {
    pub fn encode(&self) -> Bytes {
        encode(self.base_offset, self.nonce, &self.records)
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, MetadataError> {
        let Stored { offset, nonce, records } = decode(bytes)?;
        let records = load_all(records).collect::<Result<_, _>>()?;
        Ok(Self { base_offset: offset, nonce, records })
    }
}

impl Image {
    pub fn to_snapshot(&self) -> Bytes {
        encode(self.offset, 0, &self.records())
    }

    pub fn from_snapshot(bytes: &[u8]) -> Result<Self, MetadataError> {
        let Stored { offset, records, .. } = decode(bytes)?;
        let mut image = Self::default();
        load_all(records).try_for_each(|record| image.apply(record?))?;
        image.offset = offset;
        Ok(image)
    }
}
