//! Kafka's requests and replies, in the versions that Kafka 4.4 serves.

mod cluster;
mod configs;
mod fetch;
mod offsets;
mod produce;
mod topics;

pub use cluster::*;
pub use configs::*;
pub use fetch::*;
pub use offsets::*;
pub use produce::*;
pub use topics::*;

/// The value of an authorized-operations field that the client did not ask for.
pub const OPERATIONS_NOT_ASKED: i32 = i32::MIN;
