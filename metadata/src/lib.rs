//! The cluster's image, the records that change it, and the table of settings.
//!
//! Controllers and brokers build the same [`Image`] from the same records, through one `apply`.

mod describe;
mod encoding;
pub mod guard;
mod image;
mod memo;
mod partitions;
mod record;
pub mod security;
pub mod settings;
mod stored;

pub use image::{Broker, BrokerState, Cluster, Image, Load, Partition, Topic, is_internal_topic};
pub use memo::Memo;
pub use record::{Changes, Record, RecordBatch, Scope};

#[derive(Debug, thiserror::Error)]
pub enum MetadataError {
    #[error("the metadata holds a record from a newer release: upgrade this node")]
    FromNewerRelease,
    #[error("the metadata cannot be decoded: {0}")]
    Undecodable(#[from] prost::DecodeError),
    #[error("the metadata is malformed: {0}")]
    Malformed(&'static str),
    #[error("the metadata is malformed: a record names the unknown topic {0}")]
    UnknownTopic(protocol::TopicId),
}
