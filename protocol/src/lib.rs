//! Bytes to typed messages and back: Kafka's requests, those between nodes, and record batches.
//!
//! Nothing here does I/O. No input panics, and no length or count from the wire sizes an
//! allocation before it has been held against the bytes that are really there.

mod api;
mod declare;
pub mod embedded;
mod error_code;
pub mod features;
mod ids;
pub mod messages;
pub mod node;
pub mod records;
pub mod scram;
mod sender;
pub mod wire;

pub use api::{
    Admin, Api, Request, RequestHeader, decode_reply, encode_reply, encode_request,
    encode_request_from,
};
pub use error_code::{ErrorCode, Refusal, code_and_message};
pub use ids::{
    Address, BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionEpoch, PartitionId, TopicId,
    Uuid, check_topic_name,
};
pub use sender::Sender;

/// How many replicas must be in sync for the high watermark to move.
///
/// Brokers and the controller must agree on it, or the eligible leader replicas are wrong.
pub fn effective_min_isr(configured: i32, replica_count: usize) -> usize {
    usize::try_from(configured).unwrap_or(1).min(replica_count).max(1)
}

/// A client's text in quotes, shortened, and with all escaped that could pass for more of a log.
pub fn quoted(text: &str) -> String {
    const MAX_BYTES: usize = 300;
    let kept = &text[..text.floor_char_boundary(MAX_BYTES)];
    format!("{kept:?}{}", if kept.len() < text.len() { "..." } else { "" })
}
