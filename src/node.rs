//! One node: a broker, a controller or both.

use std::future::pending;
use std::io;
use std::sync::Arc;

use broker::Broker;
use controller::Controller;
use host::net::Listener;
use host::{BoxFuture, Host};
use metadata::settings::{self, InitialUser, NodeConfig};
use parking_lot::Mutex;
use protocol::Uuid;
use rpc::Identity;
use tokio::task::JoinSet;
use tracing::info;

use crate::security::Security;
use crate::{Allowance, Directories, http, limits};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stop {
    /// Moves the node's leaderships to others first.
    HandingOver,
    /// For when the whole cluster stops.
    InPlace,
}

pub struct Node {
    host: Host,
    identity: Arc<Identity>,
    directories: Arc<Mutex<Directories>>,
    broker: Option<Arc<Broker>>,
    controller: Option<Arc<Controller>>,
    /// Dropping it closes every listener and connection.
    servers: JoinSet<()>,
}

impl Node {
    /// Locks the directories and opens the ports. `cluster_id` is the one that the operator gave.
    pub fn start(
        host: Host,
        config: NodeConfig,
        cluster_id: Option<String>,
        allowance: Allowance,
    ) -> BoxFuture<'static, io::Result<Self>> {
        // Boxed, so that it is compiled once and not in each test that polls it.
        Box::pin(Self::open(host, config, cluster_id, allowance))
    }

    async fn open(
        host: Host,
        mut config: NodeConfig,
        cluster_id: Option<String>,
        allowance: Allowance,
    ) -> io::Result<Self> {
        let mut security = Security::load(&host, &config).await?;
        let (directories, founders, users) = open_directories(&host, &config, cluster_id).await?;
        if let Some(founders) = founders.filter(|_| !config.discovery.has_listed_voters) {
            config.voters = founders;
        }
        config.security.initial_users = users;
        let incarnation = Uuid::from_random(host.random.bytes());
        let cluster_id = directories.cluster_id().map(str::to_owned);
        let identity = Identity::new(config.node_id, incarnation, cluster_id);
        let identity = Arc::new(identity.with_passages(std::mem::take(&mut security.passages)));
        let listeners = bind_all(&host, &mut config).await?;
        if config.is_broker && config.is_controller && config.voters.is_empty() {
            // Its own controller may be the only one that runs.
            config.discovery.bootstrap_servers.push(config.discovery.own_address.clone());
        }
        // Each role has its own, so that a broker's clients take nothing from the quorum.
        let for_broker = limits::server(&host, &identity, &config, false).await;
        let for_controller = limits::server(&host, &identity, &config, true).await;
        let (config, mut servers) = (Arc::new(config), JoinSet::new());

        let (mut controller, mut broker) = (None, None);
        if config.is_controller {
            let directory_id = directories.directory_id();
            let started =
                Controller::start(host.clone(), identity.clone(), config.clone(), directory_id);
            controller = Some(host.control(started).await?);
        }
        if config.is_broker {
            let dirs = directories.log_dirs();
            broker = Some(Broker::new(
                host.clone(),
                identity.clone(),
                config.clone(),
                dirs,
                allowance.for_storage(),
            ));
        }
        if let Some(broker) = broker.clone() {
            let server = for_broker.clone();
            servers.spawn(limits::follow_changes(
                host.clone(),
                config.clone(),
                broker.clone(),
                server,
            ));
            servers.spawn(limits::follow_address_rates(broker, for_broker.clone()));
        }
        for (listener, spec) in listeners.into_iter().zip(&config.listeners) {
            let limits = limits::of_listener(&config, allowance, spec.is_controller);
            let gate = security.gates.get(&spec.name).cloned();
            match (spec.is_controller, controller.clone(), broker.clone()) {
                (true, Some(controller), _) => {
                    let (server, session) = (for_controller.clone(), move |_| controller.session());
                    let serving =
                        server.serve_behind(gate, listener, spec.name.clone(), limits, session);
                    host.jobs.spawn_control(Box::pin(serving));
                }
                (false, _, Some(broker)) => {
                    let name = Arc::<str>::from(spec.name.as_str());
                    let server = for_broker.clone();
                    let session = move |peer| broker.session(name.clone()).with_peer(peer);
                    servers.spawn(server.serve_behind(
                        gate,
                        listener,
                        spec.name.clone(),
                        limits,
                        session,
                    ));
                }
                _ => {}
            }
            info!("node {} listens on {}://{}", config.node_id, spec.name, spec.bind);
        }
        let (parts, web) = (
            http::Parts {
                broker: broker.clone().map(|it| (it, for_broker)),
                controller: controller.clone().map(|it| (it, for_controller)),
                quorum_dir: config.is_controller.then(|| config.metadata_log_dir.clone()),
            },
            std::mem::take(&mut security.web),
        );
        http::start(&host, &config, parts, web, &mut servers).await?;
        security.follow_changes(broker.clone(), &mut servers);
        Ok(Self {
            host,
            identity,
            directories: Arc::new(Mutex::new(directories)),
            broker,
            controller,
            servers,
        })
    }

    /// Runs until `stop`, or until something makes it impossible. Calls `on_ready` when it serves.
    pub async fn run(
        mut self,
        stop: impl Future<Output = Stop>,
        on_ready: impl FnOnce(),
    ) -> io::Result<()> {
        let announce = async {
            self.adopt_cluster_id().await?;
            if let Some(broker) = &self.broker {
                broker.ready().await;
            }
            info!("node {} is ready", self.identity.node_id);
            on_ready();
            pending().await
        };
        tokio::select! {
            biased;
            reason = self.host.halted.wait_for(Option::clone) => return Err(io::Error::other(reason)),
            ended = announce => return ended,
            ended = self.serve_until(stop) => ended?,
        }
        self.servers.shutdown().await;
        info!("node {} has stopped cleanly", self.identity.node_id);
        Ok(())
    }

    async fn serve_until(&self, stop: impl Future<Output = Stop>) -> io::Result<()> {
        let hands_over = async { stop.await == Stop::HandingOver };
        match self.broker.clone() {
            Some(broker) => broker.run(hands_over).await?,
            None => drop(hands_over.await),
        }
        // Last, since the broker's hand-over may need this voter.
        if let Some(controller) = self.controller.clone() {
            self.host.control(async move { controller.stop().await }).await;
        }
        Ok(())
    }

    /// Formats empty directories with the quorum's cluster id, or fails if they have another.
    async fn adopt_cluster_id(&self) -> io::Result<()> {
        let quorums = match (&self.controller, &self.broker) {
            (Some(controller), _) => controller.cluster_id().await,
            (None, Some(broker)) => broker.cluster_id().await,
            (None, None) => return Ok(()),
        };
        if self.identity.is_foreign(Some(&quorums)) {
            return Err(io::Error::other(self.identity.wrong_cluster(&quorums)));
        }
        let (directories, id) = (self.directories.clone(), quorums.clone());
        let settle = move || {
            let mut directories = directories.lock();
            format(&mut directories, &id)?;
            directories.retire_sole_founder()
        };
        self.host.blocking(settle).await?;
        self.identity.cluster_id.get_or_init(|| quorums);
        Ok(())
    }
}

fn format(directories: &mut Directories, cluster_id: &str) -> io::Result<()> {
    for path in directories.format(cluster_id)? {
        info!("formatted {} for cluster {cluster_id}", path.display());
    }
    Ok(())
}

async fn open_directories(
    host: &Host,
    config: &NodeConfig,
    given: Option<String>,
) -> io::Result<(Directories, Option<Vec<settings::Voter>>, Vec<InitialUser>)> {
    let (own_host, config) = (host.clone(), config.clone());
    let open = move || {
        let mut directories = Directories::lock(&own_host, &config)?;
        if let Some(cluster_id) = given.or_else(|| directories.cluster_id().map(str::to_owned)) {
            format(&mut directories, &cluster_id)?;
        }
        let (founders, users) = (directories.founders()?, directories.initial_users()?);
        Ok((directories, founders, users))
    };
    host.blocking(open).await
}

/// Opens each listener, and fills in what the settings leave to the machine: ports of 0, and an
/// empty advertised host.
async fn bind_all(host: &Host, config: &mut NodeConfig) -> io::Result<Vec<Box<dyn Listener>>> {
    let mut listeners = Vec::new();
    for spec in &mut config.listeners {
        let binding = bind(host.clone(), spec.clone());
        // A socket is served by the thread that made it.
        let listener =
            if spec.is_controller { host.control(binding).await } else { binding.await }?;
        spec.bind.port = listener.port();
        let advertised = config
            .advertised
            .iter_mut()
            .filter(|it| it.name == spec.name)
            .map(|it| &mut it.address);
        let voters =
            config.voters.iter_mut().filter(|it| spec.is_controller && it.id == config.node_id);
        let is_quorums = spec.is_controller && spec.name == config.discovery.listener_name;
        let own = is_quorums.then_some(&mut config.discovery.own_address);
        for address in advertised.chain(voters.map(|it| &mut it.address)).chain(own) {
            if address.port == 0 {
                address.port = listener.port();
            }
            if address.host.is_empty() {
                address.host = host.network.host_name();
            }
        }
        listeners.push(listener);
    }
    Ok(listeners)
}

async fn bind(host: Host, spec: settings::Listener) -> io::Result<Box<dyn Listener>> {
    host.network.listen(&spec.bind.host, spec.bind.port).await.map_err(|error| {
        let cure = match error.kind() {
            io::ErrorKind::AddrInUse => {
                "stop the process that has the port, or choose another in `listeners`"
            }
            io::ErrorKind::PermissionDenied => "choose a port above 1023 in `listeners`",
            _ => "give `listeners` an address of this machine, or leave its host empty",
        };
        io::Error::new(
            error.kind(),
            format!("cannot listen on {}://{}: {error}; {cure}", spec.name, spec.bind),
        )
    })
}
