//! Kafka's requests and replies, in the versions that Kafka 4.4 serves.

mod acls;
mod classic_groups;
mod cluster;
mod commits;
mod configs;
mod consumer_groups;
mod coordinator;
mod features;
mod fetch;
mod groups;
mod logins;
mod logs;
mod moves;
mod offsets;
mod produce;
mod quorum;
mod quotas;
mod topics;
mod transactions;

pub use acls::*;
pub use classic_groups::*;
pub use cluster::*;
pub use commits::*;
pub use configs::*;
pub use consumer_groups::*;
pub use coordinator::*;
pub use features::*;
pub use fetch::*;
pub use groups::*;
pub use logins::*;
pub use logs::*;
pub use moves::*;
pub use offsets::*;
pub use produce::*;
pub use quorum::*;
pub use quotas::*;
pub use topics::*;
pub use transactions::*;

/// The value of an authorized-operations field that the client did not ask for.
pub const OPERATIONS_NOT_ASKED: i32 = i32::MIN;

/// Bits for create, alter, describe, cluster action, describe configs, alter configs and
/// idempotent write.
pub const ALL_CLUSTER_OPERATIONS: i32 = 0b1_1111_1010_0000;
/// Bits for read, write, create, delete, alter, describe, describe configs and alter configs.
pub const ALL_TOPIC_OPERATIONS: i32 = 0b1101_1111_1000;

/// An authorized-operations field. With no authorizer, every operation is allowed.
pub fn operations_if(is_asked: bool, all: i32) -> i32 {
    if is_asked { all } else { OPERATIONS_NOT_ASKED }
}
