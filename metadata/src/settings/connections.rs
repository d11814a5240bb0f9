//! The settings that limit clients' connections.

use std::collections::BTreeMap;

use super::key::Key;
use super::security::is_for_listeners;
use super::{Layers, NodeConfig, Overrides};

const COUNT: &str = "max.connections";
const RATE: &str = "max.connection.creation.rate";
const PER_ADDRESS: &str = "max.connections.per.ip";
const BY_HOST: &str = "max.connections.per.ip.overrides";
pub(super) const KEYS: [&str; 4] = [COUNT, RATE, PER_ADDRESS, BY_HOST];

/// `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ConnectionCap {
    pub count: Option<u32>,
    pub per_second: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ConnectionCaps {
    pub all: ConnectionCap,
    /// For each of the node's listeners.
    pub by_listener: BTreeMap<String, ConnectionCap>,
    pub per_address: Option<u32>,
    /// By address or host name.
    pub by_host: BTreeMap<String, u32>,
}

impl Layers<'_> {
    pub fn connection_caps(&self, node: &NodeConfig) -> ConnectionCaps {
        let text = |name: &str| self.offers(&[name]).next().map(|offer| offer.value);
        let limit = |name: &str| text(name)?.parse().ok().filter(|&most| most < i32::MAX as u32);
        let cap = |prefix: &str| ConnectionCap {
            count: limit(&format!("{prefix}{COUNT}")),
            per_second: limit(&format!("{prefix}{RATE}")),
        };
        let by_listener = node.listeners.iter().map(|listener| {
            let prefix = format!("listener.name.{}.", listener.name.to_lowercase());
            (listener.name.clone(), cap(&prefix))
        });
        ConnectionCaps {
            all: cap(""),
            by_listener: by_listener.collect(),
            per_address: limit(PER_ADDRESS),
            by_host: text(BY_HOST).and_then(|list| host_counts(&list)).unwrap_or_default(),
        }
    }
}

impl NodeConfig {
    /// As the node's own settings have them.
    pub fn connection_caps(&self) -> ConnectionCaps {
        let none = &Overrides::new();
        Layers { node: &self.settings, cluster: none, broker: none }.connection_caps(self)
    }
}

/// Why `name` has no effect, if it sets for one listener what cannot be set so.
pub(super) fn idle_prefix(name: &str, key: &Key) -> Option<&'static str> {
    (name != key.name && ![COUNT, RATE].contains(&key.name) && !is_for_listeners(key.name))
        .then_some("all listeners share one set of settings")
}

/// Reads `host:count,host:count`. An IPv6 address may stand in brackets.
pub(super) fn host_counts(list: &str) -> Option<BTreeMap<String, u32>> {
    let pair = |item: &str| {
        let (host, count) = item.rsplit_once(':')?;
        let host = host.trim().trim_start_matches('[').trim_end_matches(']');
        let is_plain = |c: char| c.is_ascii_alphanumeric() || ".:-_%".contains(c);
        let count = count.trim().parse().ok()?;
        (!host.is_empty() && host.chars().all(is_plain)).then(|| (host.to_owned(), count))
    };
    list.split(',').filter(|item| !item.trim().is_empty()).map(pair).collect()
}
