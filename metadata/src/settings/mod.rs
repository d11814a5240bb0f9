//! Settings, under Kafka's names. One table drives parsing, DescribeConfigs and the reference.
//!
//! Nothing is ignored in silence: a key is honoured, or noted as having no effect, or refused
//! because its value is a promise that we cannot keep.

mod check;
mod cleaner;
mod connections;
mod describe;
mod disks;
mod dynamic;
mod explicit;
mod groups;
mod http;
mod key;
mod layers;
mod listeners;
mod node;
#[cfg(test)]
mod reference;
mod report;
mod scrub;
mod security;
mod table;
mod topic;
mod transactions;
mod voters;

pub use check::check_topic_overrides;
pub use cleaner::{CleanerConfig, CompactionConfig};
pub use connections::{ConnectionCap, ConnectionCaps};
pub use describe::Query;
pub use disks::DiskConfig;
pub use dynamic::{LiveConfig, check_broker_overrides, edit_overrides};
pub use explicit::{Settings, Verdict};
pub use groups::{Assignor, GroupTimes, GroupsConfig};
pub use http::HttpConfig;
pub use layers::Layers;
pub use listeners::{Listener, parse_address};
pub use node::NodeConfig;
pub use report::{Notice, SettingsError};
pub use scrub::ScrubConfig;
pub use security::{InitialUser, ListenerSettings, Protocol, QuotaWindows, SecurityConfig};
pub use topic::{ThrottledReplicas, TopicConfig};
pub use transactions::{StateTopic, TransactionsConfig};
pub use voters::{Discovery, Voter};

/// Settings that are stored in the cluster's metadata.
pub type Overrides = std::collections::BTreeMap<String, String>;
