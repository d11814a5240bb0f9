//! The metadata as protocol buffers, on disk and between nodes. Tags are permanent.

use bytes::Bytes;
use prost::{Message, Oneof};

use crate::security::stored::{StoredAcl, StoredQuota, StoredUser};

/// A batch, with its base offset, or a snapshot, with its image's offset.
#[derive(Message)]
pub struct Stored {
    #[prost(uint64, tag = "1")]
    pub offset: u64,
    #[prost(fixed64, tag = "2")]
    pub nonce: u64,
    #[prost(message, repeated, tag = "3")]
    pub records: Vec<StoredRecord>,
}

#[derive(Message)]
pub struct StoredRecord {
    #[prost(oneof = "Kind", tags = "1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13")]
    pub kind: Option<Kind>,
}

#[derive(Oneof)]
pub enum Kind {
    #[prost(message, tag = "1")]
    Cluster(Named),
    #[prost(message, tag = "2")]
    Broker(Box<StoredBroker>),
    #[prost(message, tag = "3")]
    Topic(Named),
    #[prost(message, tag = "4")]
    RemoveTopic(StoredUuid),
    /// One message, with the fields of [`StoredPlace`] and of [`StoredState`].
    #[prost(bytes, tag = "5")]
    Partition(Bytes),
    #[prost(message, tag = "6")]
    Setting(Box<StoredSetting>),
    #[prost(int64, tag = "7")]
    NextProducerId(i64),
    #[prost(int32, tag = "8")]
    RemoveBroker(i32),
    #[prost(message, tag = "9")]
    Feature(StoredFeature),
    #[prost(message, tag = "10")]
    GroupSetting(Box<StoredGroupSetting>),
    #[prost(message, tag = "11")]
    Acl(Box<StoredAcl>),
    #[prost(message, tag = "12")]
    User(Box<StoredUser>),
    #[prost(message, tag = "13")]
    Quota(Box<StoredQuota>),
}

#[derive(Message)]
pub struct StoredGroupSetting {
    #[prost(string, tag = "1")]
    pub group: String,
    #[prost(string, tag = "2")]
    pub key: String,
    #[prost(string, optional, tag = "3")]
    pub value: Option<String>,
}

#[derive(Message)]
pub struct StoredFeature {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int32, tag = "2")]
    pub level: i32,
    #[prost(int64, tag = "3")]
    pub epoch: i64,
}

#[derive(Message)]
pub struct StoredRange {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(int32, tag = "2")]
    pub min: i32,
    #[prost(int32, tag = "3")]
    pub max: i32,
}

#[derive(Clone, Copy, Message)]
pub struct StoredUuid {
    #[prost(fixed64, tag = "1")]
    pub high: u64,
    #[prost(fixed64, tag = "2")]
    pub low: u64,
}

#[derive(Message)]
pub struct Named {
    #[prost(message, required, tag = "1")]
    pub uuid: StoredUuid,
    #[prost(string, tag = "2")]
    pub name: String,
}

#[derive(Message)]
pub struct StoredBroker {
    #[prost(int32, tag = "1")]
    pub id: i32,
    #[prost(int64, tag = "2")]
    pub epoch: i64,
    #[prost(message, required, tag = "3")]
    pub incarnation: StoredUuid,
    #[prost(message, repeated, tag = "4")]
    pub listeners: Vec<StoredListener>,
    #[prost(string, optional, tag = "5")]
    pub rack: Option<String>,
    #[prost(uint32, tag = "6")]
    pub heartbeat_interval_ms: u32,
    #[prost(uint32, tag = "7")]
    pub state: u32,
    #[prost(message, repeated, tag = "8")]
    pub features: Vec<StoredRange>,
}

#[derive(Message)]
pub struct StoredListener {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub host: String,
    #[prost(uint32, tag = "3")]
    pub port: u32,
}

#[derive(Message)]
pub struct StoredPlace {
    #[prost(message, required, tag = "1")]
    pub topic: StoredUuid,
    #[prost(int32, tag = "2")]
    pub index: i32,
}

#[derive(Message)]
pub struct StoredState {
    #[prost(int32, repeated, tag = "3")]
    pub replicas: Vec<i32>,
    #[prost(int32, repeated, tag = "4")]
    pub isr: Vec<i32>,
    #[prost(int32, repeated, tag = "5")]
    pub elr: Vec<i32>,
    #[prost(sint32, tag = "6")]
    pub leader: i32,
    #[prost(sint32, tag = "7")]
    pub last_known_leader: i32,
    #[prost(int32, tag = "8")]
    pub leader_epoch: i32,
    #[prost(int32, tag = "9")]
    pub partition_epoch: i32,
    #[prost(bool, tag = "10")]
    pub is_recovering: bool,
    #[prost(int32, repeated, tag = "11")]
    pub once_complete: Vec<i32>,
    #[prost(int32, repeated, tag = "12")]
    pub adding: Vec<i32>,
    #[prost(int32, repeated, tag = "13")]
    pub removing: Vec<i32>,
    #[prost(int32, optional, tag = "14")]
    pub successor: Option<i32>,
    #[prost(int32, repeated, tag = "15")]
    pub offline: Vec<i32>,
}

#[derive(Message)]
pub struct StoredSetting {
    #[prost(uint32, tag = "1")]
    pub scope: u32,
    #[prost(message, optional, tag = "2")]
    pub topic: Option<StoredUuid>,
    #[prost(string, tag = "3")]
    pub key: String,
    #[prost(string, optional, tag = "4")]
    pub value: Option<String>,
    #[prost(int32, tag = "5")]
    pub broker: i32,
}
