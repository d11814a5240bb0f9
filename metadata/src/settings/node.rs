//! A node's settings, checked against each other and in the form that the node acts on.

use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use protocol::BrokerId;
use protocol::node::AdvertisedListener;

use super::key::items;
use super::listeners::Listeners;
use super::report::shown;
use super::voters::voters;
use super::{Discovery, HttpConfig, Listener, SecurityConfig, Settings, SettingsError, Voter};

#[derive(Clone, Debug)]
pub struct NodeConfig {
    pub settings: Settings,
    pub node_id: BrokerId,
    pub is_broker: bool,
    pub is_controller: bool,
    pub rack: Option<String>,

    pub listeners: Vec<Listener>,
    pub security: SecurityConfig,
    pub http: Option<HttpConfig>,
    /// Broker listeners only, that for other brokers first. An empty host is the machine's name.
    pub advertised: Vec<AdvertisedListener>,
    /// Empty if they are to be found through `discovery`.
    pub voters: Vec<Voter>,
    pub discovery: Discovery,
    pub log_dirs: Vec<PathBuf>,
    pub metadata_log_dir: PathBuf,

    /// `None`, here and in the next two fields, leaves it to the kernel, whose tuning is faster.
    pub send_buffer_bytes: Option<u32>,
    pub receive_buffer_bytes: Option<u32>,
    pub listen_backlog: Option<u32>,
    pub max_request_bytes: usize,
    pub connections_max_idle: Option<Duration>,
    pub network_threads: Option<usize>,
    /// `log.replay.max.bytes.per.second`
    pub replay_rate: Option<u64>,
    pub recovery_threads_per_dir: usize,
    pub max_recovery_bytes: u64,

    pub heartbeat_interval: Duration,
    /// If `None`, the controller derives it from each broker's heartbeat interval.
    pub session_timeout: Option<Duration>,
    pub registration_timeout: Option<Duration>,
    pub controlled_shutdown: bool,

    /// The silence before a voter stands for election.
    pub quorum_fetch_timeout: Duration,
    /// The longest random wait on top of that.
    pub quorum_election_timeout: Duration,
    pub quorum_request_timeout: Duration,
    pub snapshot_after_bytes: u64,

    pub auto_create_topics: bool,
    pub delete_topics: bool,
    pub num_partitions: i32,
    pub default_replication_factor: i16,
    pub min_insync_replicas: i32,

    pub replica_lag_time_max: Duration,
    pub replica_fetch_wait_max: Duration,
    pub replica_fetch_max_bytes: u32,
    pub replica_fetch_response_max_bytes: u32,
    pub high_watermark_checkpoint_interval: Duration,
    pub truncate_on_promotion: bool,
    pub settle_timeout: Duration,
    /// `None` if leadership is not returned to preferred replicas.
    pub rebalance_interval: Option<Duration>,
    pub steers_by_rack: bool,

    pub fetch_max_bytes: usize,
    pub fetch_session_slots: usize,
    pub max_partitions_per_describe: usize,

    pub retention_check_interval: Duration,
    pub initial_task_delay: Duration,
}

impl NodeConfig {
    pub fn new(settings: Settings) -> Result<Self, SettingsError> {
        let (is_broker, is_controller) = roles(&settings)?;
        let node_id = settings.optional("node.id").map(BrokerId).ok_or_else(|| {
            settings.error("node.id", "every node needs a number", "set one that no other node has")
        })?;
        let listeners = Listeners::new(&settings, is_broker, is_controller)?;
        let (log_dirs, metadata_log_dir) = directories(&settings)?;
        let millis = |name| Duration::from_millis(settings.get(name));
        let optional_millis = |name| settings.optional(name).map(Duration::from_millis);
        let buffer_bytes = |name| settings.optional(name).filter(|&bytes: &u32| bytes > 0);
        let config = Self {
            node_id,
            is_broker,
            is_controller,
            rack: settings.optional("broker.rack").filter(|rack: &String| !rack.is_empty()),
            advertised: if is_broker { listeners.advertised()? } else { Vec::new() },
            voters: voters(&settings, node_id, is_controller, &listeners.quorum_addresses())?,
            discovery: Discovery::new(&settings, &listeners.quorum_addresses())?,
            security: SecurityConfig::new(&settings, listeners.protocols()?)?,
            http: HttpConfig::new(&settings, is_broker)?,
            listeners: listeners.bound,
            log_dirs,
            metadata_log_dir,
            send_buffer_bytes: buffer_bytes("socket.send.buffer.bytes"),
            receive_buffer_bytes: buffer_bytes("socket.receive.buffer.bytes"),
            listen_backlog: settings.optional("socket.listen.backlog.size"),
            max_request_bytes: settings.get("socket.request.max.bytes"),
            connections_max_idle: optional_millis("connections.max.idle.ms"),
            replay_rate: settings
                .text("log.replay.max.bytes.per.second")
                .parse()
                .ok()
                .filter(|&rate| rate > 0),
            network_threads: settings.optional("num.network.threads"),
            recovery_threads_per_dir: settings.get("num.recovery.threads.per.data.dir"),
            max_recovery_bytes: settings.get("log.recovery.max.bytes"),
            heartbeat_interval: millis("broker.heartbeat.interval.ms"),
            session_timeout: optional_millis("broker.session.timeout.ms")
                .filter(|_| settings.is_explicit("broker.session.timeout.ms")),
            registration_timeout: optional_millis("initial.broker.registration.timeout.ms"),
            controlled_shutdown: settings.get("controlled.shutdown.enable"),
            quorum_fetch_timeout: millis("controller.quorum.fetch.timeout.ms"),
            quorum_election_timeout: millis("controller.quorum.election.timeout.ms"),
            quorum_request_timeout: millis("controller.quorum.request.timeout.ms"),
            snapshot_after_bytes: settings.get("metadata.log.max.record.bytes.between.snapshots"),
            auto_create_topics: settings.get("auto.create.topics.enable"),
            delete_topics: settings.get("delete.topic.enable"),
            num_partitions: settings.get("num.partitions"),
            default_replication_factor: settings.get("default.replication.factor"),
            min_insync_replicas: settings.get("min.insync.replicas"),
            replica_lag_time_max: millis("replica.lag.time.max.ms"),
            replica_fetch_wait_max: millis("replica.fetch.wait.max.ms"),
            replica_fetch_max_bytes: settings.get("replica.fetch.max.bytes"),
            replica_fetch_response_max_bytes: settings.get("replica.fetch.response.max.bytes"),
            high_watermark_checkpoint_interval: millis(
                "replica.high.watermark.checkpoint.interval.ms",
            ),
            truncate_on_promotion: settings.get("leader.promotion.truncation.enable"),
            settle_timeout: millis("leader.promotion.timeout.ms"),
            rebalance_interval: settings.get::<bool>("auto.leader.rebalance.enable").then(|| {
                Duration::from_secs(settings.get("leader.imbalance.check.interval.seconds"))
            }),
            steers_by_rack: !settings.text("replica.selector.class").ends_with("LeaderSelector"),
            fetch_max_bytes: settings.get("fetch.max.bytes"),
            fetch_session_slots: settings.get("max.incremental.fetch.session.cache.slots"),
            max_partitions_per_describe: settings.get("max.request.partition.size.limit"),
            retention_check_interval: millis("log.retention.check.interval.ms"),
            initial_task_delay: millis("log.initial.task.delay.ms"),
            settings,
        };
        config.check_times()?;
        config.check_connections()?;
        Ok(config)
    }

    /// `queued.max.request.bytes`, if it sets a limit.
    pub fn max_queued_request_bytes(&self) -> Option<usize> {
        self.settings.optional("queued.max.request.bytes").filter(|&bytes| bytes > 0)
    }

    fn check_connections(&self) -> Result<(), SettingsError> {
        let caps = self.connection_caps();
        if caps.per_address == Some(0) && caps.by_host.is_empty() {
            let cure = "raise it, or name some hosts in max.connections.per.ip.overrides";
            return Err(self.settings.error(
                "max.connections.per.ip",
                "no client could connect",
                cure,
            ));
        }
        Ok(())
    }

    fn check_times(&self) -> Result<(), SettingsError> {
        let settings = &self.settings;
        if self.replica_fetch_wait_max > self.replica_lag_time_max {
            let cause = "idle followers would leave the ISR while their fetches wait";
            let wait_ms = self.replica_fetch_wait_max.as_millis();
            let cure = format!("make it at least replica.fetch.wait.max.ms, which is {wait_ms}");
            return Err(settings.error("replica.lag.time.max.ms", cause, cure));
        }
        if self.is_broker && self.session_timeout.is_some_and(|t| t <= self.heartbeat_interval) {
            let cause = "brokers would be fenced between two heartbeats";
            let beat_ms = self.heartbeat_interval.as_millis();
            let cure = format!("make it several times broker.heartbeat.interval.ms ({beat_ms})");
            return Err(settings.error("broker.session.timeout.ms", cause, cure));
        }
        let retention = ["log.retention.ms", "log.retention.minutes", "log.retention.hours"];
        match retention.into_iter().find(|name| settings.is_explicit(name)) {
            Some(name) if settings.text(name) == "0" => {
                Err(settings.error(name, "no record would be kept", "raise it, or use -1 for ever"))
            }
            _ => Ok(()),
        }
    }
}

impl Settings {
    /// `None` if there is no value, or if it is negative and `T` is unsigned.
    fn optional<T: FromStr>(&self, name: &'static str) -> Option<T> {
        self.value(name)?.parse().ok()
    }

    pub(super) fn get<T: FromStr>(&self, name: &'static str) -> T {
        self.optional(name).expect("the table gives this key a default, and a range that fits")
    }
}

/// Whether the node is a broker, and whether it is a controller.
fn roles(settings: &Settings) -> Result<(bool, bool), SettingsError> {
    let has = |role| items(settings.text("process.roles")).any(|item| item == role);
    match (has("broker"), has("controller")) {
        (false, false) => {
            let cure = "set it to broker, controller or broker,controller";
            Err(settings.error("process.roles", "the node has no role", cure))
        }
        roles => Ok(roles),
    }
}

/// The directories for partitions, and the one for the metadata log.
fn directories(settings: &Settings) -> Result<(Vec<PathBuf>, PathBuf), SettingsError> {
    let key = if settings.is_explicit("log.dirs") { "log.dirs" } else { "log.dir" };
    let mut dirs: Vec<PathBuf> = Vec::new();
    for item in items(settings.text(key)) {
        if dirs.contains(&item.into()) {
            return Err(settings.error(key, format!("{} is named twice", shown(item)), "keep one"));
        }
        dirs.push(item.into());
    }
    let Some(first) = dirs.first() else {
        return Err(settings.error(key, "the node has nowhere to keep data", "name a directory"));
    };
    let metadata_dir = match settings.text("metadata.log.dir") {
        "" => first.clone(),
        dir => dir.into(),
    };
    Ok((dirs, metadata_dir))
}
