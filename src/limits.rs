//! From a node's settings to the limits on its listeners.

use std::collections::BTreeMap;
use std::sync::Arc;

use broker::Broker;
use host::Host;
use metadata::settings::{ConnectionCap, ConnectionCaps, NodeConfig};
use rpc::{Budgets, Cap, Caps, Identity, Limits, Server};
use tracing::warn;

use crate::Allowance;

/// Raft's messages are few, but a snapshot can outgrow a limit meant for clients.
const MIN_CONTROLLER_REQUEST_BYTES: usize = 100 << 20;

pub fn of_listener(config: &NodeConfig, allowance: Allowance, is_controller: bool) -> Limits {
    let least_bytes = if is_controller { MIN_CONTROLLER_REQUEST_BYTES } else { 0 };
    Limits {
        max_request_bytes: config.max_request_bytes.max(least_bytes),
        max_idle: config.connections_max_idle.filter(|_| !is_controller),
        max_connections: allowance.connections_per_listener(config, is_controller),
    }
}

/// What the listeners of one role share.
pub async fn server(
    host: &Host,
    identity: &Arc<Identity>,
    config: &NodeConfig,
    is_controller: bool,
) -> Arc<Server> {
    let usual = Budgets::default();
    let intake_bytes = config.max_queued_request_bytes().unwrap_or(usual.intake_bytes);
    let server = Server::new(host.clone(), identity.clone(), Budgets { intake_bytes, ..usual });
    if config.listeners.iter().any(|listener| listener.is_controller == is_controller) {
        server.set_caps(resolve(host, config, &config.connection_caps()).await);
    }
    server
}

/// Applies the caps that are set while the broker runs.
pub async fn follow_changes(
    host: Host,
    config: Arc<NodeConfig>,
    broker: Arc<Broker>,
    server: Arc<Server>,
) {
    let mut caps = config.connection_caps();
    loop {
        caps = broker.connection_caps_other_than(&caps).await;
        server.set_caps(resolve(&host, &config, &caps).await);
    }
}

pub async fn follow_address_rates(broker: Arc<Broker>, server: Arc<Server>) {
    let mut quotas = Arc::default();
    loop {
        quotas = broker.quotas_other_than(&quotas).await;
        server.set_address_rates(quotas.address_rates());
    }
}

async fn resolve(host: &Host, config: &NodeConfig, caps: &ConnectionCaps) -> Caps {
    let mut by_address = BTreeMap::new();
    for (name, &most) in &caps.by_host {
        match host.network.addresses_of(name).await {
            Ok(all) => by_address.extend(all.into_iter().map(|address| (address, most as usize))),
            Err(error) => warn!(
                "{name} in max.connections.per.ip.overrides has no effect, as it cannot be \
                 resolved ({error}): give its address instead"
            ),
        }
    }
    let cap = |cap: &ConnectionCap| Cap {
        connections: cap.count.map(|count| count as usize),
        per_second: cap.per_second,
    };
    // As in Kafka: the listener for other brokers, if clients have one of their own.
    let has_several = config.listeners.iter().filter(|it| !it.is_controller).count() > 1;
    Caps {
        all: cap(&caps.all),
        by_listener: caps.by_listener.iter().map(|(name, own)| (name.clone(), cap(own))).collect(),
        exempt_listener: config
            .advertised
            .first()
            .filter(|_| has_several)
            .map(|it| it.name.clone()),
        per_address: caps.per_address.map(|count| count as usize),
        by_address,
    }
}
