//! Every setting, one to a row. To honour a key, change the support in its row and read it.

mod coordinators;
mod group;
mod log;
mod node;
mod security;
mod topic;
mod vocabulary;

use std::collections::BTreeMap;
use std::sync::LazyLock;

use super::key::{Key, Support};

pub(super) static BROKER: LazyLock<Table> =
    LazyLock::new(|| Table::of(&[node::KEYS, log::KEYS, coordinators::KEYS, security::KEYS]));
pub(super) static TOPIC: LazyLock<Table> = LazyLock::new(|| Table::of(&[topic::KEYS]));
pub(super) static GROUP: LazyLock<Table> = LazyLock::new(|| Table::of(&[group::KEYS]));

const LISTENER_PREFIX: &str = "listener.name.";
/// Comparing names takes time in proportion to their length, and clients choose them.
const MAX_COMPARED_CHARACTERS: usize = 100;

pub(super) struct Table(BTreeMap<&'static str, &'static Key>);

impl Table {
    fn of(parts: &[&'static [Key]]) -> Self {
        Self(parts.iter().copied().flatten().map(|key| (key.name, key)).collect())
    }

    /// In order of name.
    pub fn keys(&self) -> impl Iterator<Item = &'static Key> {
        self.0.values().copied()
    }

    pub fn find(&self, name: &str) -> Option<&'static Key> {
        self.0.get(name).copied()
    }

    /// The row for a name that is written in our own code.
    pub fn row(&self, name: &'static str) -> &'static Key {
        self.0[name]
    }

    pub fn nearest(&self, name: &str) -> &'static str {
        let name: String = name.to_lowercase().chars().take(MAX_COMPARED_CHARACTERS).collect();
        let names = self.0.keys().copied();
        names.min_by_key(|known| strsim::osa_distance(&name, known)).unwrap_or_default()
    }
}

/// The row for a broker key, which may stand behind `listener.name.NAME.` and a SASL mechanism.
pub(super) fn broker_key(name: &str) -> Option<&'static Key> {
    match name.strip_prefix(LISTENER_PREFIX) {
        Some(rest) => rest.match_indices('.').find_map(|(dot, _)| BROKER.find(&rest[dot + 1..])),
        None => BROKER.find(name),
    }
}

/// The topic key that takes its default from this broker key.
pub(super) fn heir_of(broker_key: &str) -> Option<&'static Key> {
    TOPIC.keys().find(|key| key.inherits.contains(&broker_key))
}

/// A key's support, with that of a topic's default taken from the topic's key.
pub(super) fn support_of(key: &Key) -> Support {
    match key.support {
        Support::TopicDefault => heir_of(key.name).map_or(key.support, |heir| heir.support),
        support => support,
    }
}
