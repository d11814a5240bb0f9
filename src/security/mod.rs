//! From a node's settings to its listeners' gates, and to its passages through other nodes'.

mod bearer;
mod client;
mod http;
pub mod jaas;
mod sasl;
mod tls;
mod web;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use broker::Broker;
use host::Host;
use metadata::Image;
use metadata::settings::{ListenerSettings, NodeConfig, Protocol, SettingsError};
use rpc::tls::ClientAuth;
use rpc::{Gate, Passage, Passages};
use tokio::task::JoinSet;
use tracing::{info, warn};

use bearer::KeySource;
pub use client::client_passage;
use tls::Stores;
pub use web::{ConsoleWay, Web};

pub struct Security {
    host: Host,
    config: NodeConfig,
    /// Of the listeners that have one.
    pub gates: BTreeMap<String, Arc<Gate>>,
    pub passages: Passages,
    pub web: Web,
    /// The settings that no listener or authorizer uses.
    pub idle: Vec<String>,
    stores: Vec<Stores>,
    key_sources: Vec<KeySource>,
}

impl Security {
    /// [`Self::offline`], and then the key sets of those who issue tokens.
    pub async fn load(host: &Host, config: &NodeConfig) -> io::Result<Self> {
        let (own_host, config) = (host.clone(), config.clone());
        let security = host
            .blocking(move || Self::offline(&own_host, &config))
            .await
            .map_err(io::Error::other)?;
        for source in &security.key_sources {
            source.load(host).await.map_err(io::Error::other)?;
        }
        Ok(security)
    }

    /// Blocking. Reads every key, and fails for a setting that cannot be honoured.
    pub fn offline(host: &Host, config: &NodeConfig) -> Result<Self, SettingsError> {
        let of_quorum = config.discovery.listener_name.clone();
        let mut security = Self {
            host: host.clone(),
            config: config.clone(),
            gates: BTreeMap::new(),
            passages: Passages {
                of_quorum,
                of_brokers: config.advertised.first().map(|it| it.name.clone()),
                by_listener: BTreeMap::new(),
            },
            web: Web::default(),
            idle: Vec::new(),
            stores: Vec::new(),
            key_sources: Vec::new(),
        };
        security.read(config).map(|()| security)
    }

    fn read(&mut self, config: &NodeConfig) -> Result<(), SettingsError> {
        let (image, asked) = (Image::default(), RefCell::default());
        let mut warnings = Vec::new();
        for (name, &protocol) in &config.security.protocols {
            if protocol == Protocol::default() {
                self.passages.by_listener.insert(name.clone(), Ok(Passage::default()));
                continue;
            }
            let own = config.listeners.iter().find(|it| it.name == *name);
            let is_quorums = *name == self.passages.of_quorum;
            let is_dialled = is_quorums || self.passages.of_brokers.as_ref() == Some(name);
            // What a listener of other nodes may lack is no fault, and makes no setting count as used.
            let aside = RefCell::default();
            let asked = if own.is_some() || is_dialled { &asked } else { &aside };
            let settings = ListenerSettings::new(image.layers(config), name, asked);
            let stores =
                protocol.has_tls.then(|| Stores::load(&self.host, &settings, protocol, is_dialled));
            let stores = match stores.transpose() {
                Err(error) if own.is_none() && !is_dialled => {
                    self.passages.by_listener.insert(name.clone(), Err(error.to_string()));
                    continue;
                }
                stores => stores?,
            };
            let passage = self.passage(&settings, protocol, stores.as_ref(), is_quorums);
            if is_dialled && let Err(error) = passage {
                return Err(error);
            }
            if own.is_some() {
                warnings.extend(stores.iter().flat_map(|it| it.warnings(&self.host, &settings)));
                let gate =
                    self.gate(&settings, protocol, stores.as_ref(), is_quorums, is_dialled)?;
                self.gates.insert(name.clone(), Arc::new(gate));
            }
            if own.is_some() || passage.is_ok() {
                self.stores.extend(stores);
            }
            self.passages
                .by_listener
                .insert(name.clone(), passage.map_err(|error| error.to_string()));
        }
        self.read_web(config, &asked)?;
        warnings.extend(self.open_listeners());
        warnings.into_iter().for_each(|line| warn!("{line}"));
        self.idle =
            config.settings.unused_for_security(&asked.into_inner()).map(str::to_owned).collect();
        note_idle_settings(config, &self.idle);
        Ok(())
    }

    fn passage(
        &self,
        settings: &ListenerSettings<'_>,
        protocol: Protocol,
        stores: Option<&Stores>,
        is_quorums: bool,
    ) -> Result<Passage, SettingsError> {
        let tls = stores.map(|stores| stores.for_dialling(settings)).transpose()?;
        let login = protocol.has_sasl.then(|| sasl::login(&self.host, settings, is_quorums));
        Ok(Passage { tls, login: login.transpose()? })
    }

    fn gate(
        &mut self,
        settings: &ListenerSettings<'_>,
        protocol: Protocol,
        stores: Option<&Stores>,
        is_quorums: bool,
        expects_nodes: bool,
    ) -> Result<Gate, SettingsError> {
        let (host, sources) = (self.host.clone(), &mut self.key_sources);
        let tls = stores.map(|stores| stores.for_serving(settings)).transpose()?;
        let own_login = expects_nodes.then(|| sasl::mechanism_key(is_quorums));
        let sasl = protocol.has_sasl.then(|| sasl::mechanisms(&host, settings, own_login, sources));
        Ok(Gate { sasl: sasl.transpose()?, host, tls, expects_nodes })
    }

    fn authenticates(&self, listener: &str) -> bool {
        self.has_sasl(listener)
            || self
                .stores
                .iter()
                .any(|it| it.listener == listener && it.policy.client_auth == ClientAuth::Required)
    }

    fn has_sasl(&self, listener: &str) -> bool {
        self.gates.get(listener).is_some_and(|gate| gate.sasl.is_some())
    }

    fn open_listeners(&self) -> impl Iterator<Item = String> {
        let open = self
            .config
            .listeners
            .iter()
            .filter(move |it| !it.bind.is_loopback() && !self.authenticates(&it.name));
        open.map(|it| {
            format!(
                "{}://{} is open to the network without authentication: bind it to 127.0.0.1, or give it SASL or client certificates",
                it.name, it.bind
            )
        })
    }

    /// Keeps certificates and key sets current, for as long as `tasks` run.
    pub fn follow_changes(self, broker: Option<Arc<Broker>>, tasks: &mut JoinSet<()>) {
        for source in self.key_sources {
            tasks.spawn(source.refresh(self.host.clone()));
        }
        if !self.stores.is_empty() {
            tasks.spawn(tls::follow_files(self.host, self.config, broker, self.stores));
        }
    }
}

fn note_idle_settings(config: &NodeConfig, idle: &[String]) {
    let idle = Vec::from_iter(idle.iter().map(|it| it.escape_debug().to_string()));
    if !idle.is_empty() {
        let verb = if idle.len() == 1 { "has" } else { "have" };
        info!(
            "{} {verb} no effect here: no listener or authorizer of this node uses it",
            idle.join(", ")
        );
    }
    if config.security.has_authorizer && !config.security.has_super_users() {
        warn!("super.users is empty: controllers can form a quorum only if they are among them");
    }
}
