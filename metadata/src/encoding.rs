//! Batches and snapshots as protocol buffers, on disk and between nodes. Tags are permanent.

use std::sync::Arc;

use bytes::Bytes;
use prost::{Message, Oneof};
use protocol::node::AdvertisedListener;
use protocol::{
    Address, BrokerEpoch, BrokerId, LeaderEpoch, PartitionEpoch, PartitionId, Uuid,
    check_topic_name,
};

use crate::{
    Broker, BrokerState, Cluster, Image, MetadataError, Partition, Record, RecordBatch, Scope,
};

/// A batch, with its base offset, or a snapshot, with its image's offset.
#[derive(Message)]
struct Stored {
    #[prost(uint64, tag = "1")]
    offset: u64,
    #[prost(fixed64, tag = "2")]
    nonce: u64,
    #[prost(message, repeated, tag = "3")]
    records: Vec<StoredRecord>,
}

#[derive(Message)]
struct StoredRecord {
    #[prost(oneof = "Kind", tags = "1, 2, 3, 4, 5, 6, 7")]
    kind: Option<Kind>,
}

#[derive(Oneof)]
enum Kind {
    #[prost(message, tag = "1")]
    Cluster(Named),
    #[prost(message, tag = "2")]
    Broker(StoredBroker),
    #[prost(message, tag = "3")]
    Topic(Named),
    #[prost(message, tag = "4")]
    RemoveTopic(StoredUuid),
    #[prost(message, tag = "5")]
    Partition(StoredPartition),
    #[prost(message, tag = "6")]
    Setting(StoredSetting),
    #[prost(int64, tag = "7")]
    NextProducerId(i64),
}

#[derive(Clone, Copy, Message)]
struct StoredUuid {
    #[prost(fixed64, tag = "1")]
    high: u64,
    #[prost(fixed64, tag = "2")]
    low: u64,
}

#[derive(Message)]
struct Named {
    #[prost(message, required, tag = "1")]
    uuid: StoredUuid,
    #[prost(string, tag = "2")]
    name: String,
}

#[derive(Message)]
struct StoredBroker {
    #[prost(int32, tag = "1")]
    id: i32,
    #[prost(int64, tag = "2")]
    epoch: i64,
    #[prost(message, required, tag = "3")]
    incarnation: StoredUuid,
    #[prost(message, repeated, tag = "4")]
    listeners: Vec<StoredListener>,
    #[prost(string, optional, tag = "5")]
    rack: Option<String>,
    #[prost(uint32, tag = "6")]
    heartbeat_interval_ms: u32,
    #[prost(uint32, tag = "7")]
    state: u32,
}

#[derive(Message)]
struct StoredListener {
    #[prost(string, tag = "1")]
    name: String,
    #[prost(string, tag = "2")]
    host: String,
    #[prost(uint32, tag = "3")]
    port: u32,
}

#[derive(Message)]
struct StoredPartition {
    #[prost(message, required, tag = "1")]
    topic: StoredUuid,
    #[prost(int32, tag = "2")]
    index: i32,
    #[prost(int32, repeated, tag = "3")]
    replicas: Vec<i32>,
    #[prost(int32, repeated, tag = "4")]
    isr: Vec<i32>,
    #[prost(int32, repeated, tag = "5")]
    elr: Vec<i32>,
    #[prost(sint32, tag = "6")]
    leader: i32,
    #[prost(sint32, tag = "7")]
    last_known_leader: i32,
    #[prost(int32, tag = "8")]
    leader_epoch: i32,
    #[prost(int32, tag = "9")]
    partition_epoch: i32,
    #[prost(bool, tag = "10")]
    is_recovering: bool,
}

#[derive(Message)]
struct StoredSetting {
    #[prost(uint32, tag = "1")]
    scope: u32,
    #[prost(message, optional, tag = "2")]
    topic: Option<StoredUuid>,
    #[prost(string, tag = "3")]
    key: String,
    #[prost(string, optional, tag = "4")]
    value: Option<String>,
}

const CLUSTER_SCOPE: u32 = 0;
const TOPIC_SCOPE: u32 = 1;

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
        }),
        Record::Setting { scope, key, value } => {
            let (scope, topic) = match *scope {
                Scope::Cluster => (CLUSTER_SCOPE, None),
                Scope::Topic(id) => (TOPIC_SCOPE, Some(id.into())),
            };
            Kind::Setting(StoredSetting { scope, topic, key: key.clone(), value: value.clone() })
        }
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
            }),
        },
        Kind::Setting(StoredSetting { scope, topic, key, value }) => {
            let scope = match (scope, topic) {
                (CLUSTER_SCOPE, None) => Scope::Cluster,
                (TOPIC_SCOPE, Some(id)) => Scope::Topic(id.into()),
                _ => return Err(MetadataError::FromNewerRelease),
            };
            Record::Setting { scope, key, value }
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
