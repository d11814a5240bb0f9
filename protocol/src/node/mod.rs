//! Messages between Tidemark nodes. They share Kafka's framing, under API keys from 30000.
//!
//! All have the same version: the lower of the two nodes' [`WIRE_LEVEL`], agreed in [`Hello`].
//! A release that changes any of them raises the level and keeps serving the older ones.

mod compaction;
mod control;
mod insight;
mod raft;
mod recovery;
mod repair;
mod replica;
mod transactions;

pub use compaction::*;
pub use control::*;
pub use insight::*;
pub use raft::*;
pub use recovery::*;
pub use repair::*;
pub use replica::*;
pub use transactions::*;

use crate::messages::FeatureRange;
use crate::{BrokerId, Uuid, api, messages};

pub const WIRE_LEVEL: i16 = 0;

/// Whether an API is one of ours, and so not listed to Kafka clients.
pub fn is_node_api(key: i16) -> bool {
    key >= 30000
}

api!(Hello = 30000: Hello => Hello, in 0..=0, flexible from 0);

messages! {
    /// Opens every connection between nodes. Each side says who it is, and judges the other.
    Hello {
        wire_level: i16, or WIRE_LEVEL;
        /// Null until a node with an empty directory has learned it.
        cluster_id: Option<String>;
        node_id: BrokerId;
        /// Drawn at each start, so that it names one process.
        incarnation: Uuid;
        features: Vec<FeatureRange>;
    }
}
