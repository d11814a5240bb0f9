//! The cluster behind its proxy, and what can be seen of it from outside the faults.

use std::collections::BTreeMap;
use std::fs::{self, OpenOptions};
use std::io::Write;
use std::net::SocketAddr;
use std::time::{SystemTime, UNIX_EPOCH};

use protocol::BrokerId;
use protocol::messages::{DescribeQuorumRequest, MetadataReply};

use crate::fingerprint;
use crate::proxy::{Port, Proxy};
use crate::support::{Authority, Cluster, Connection, Role};

/// Leaders and the active controller are mostly apart. Node 3 can be both, and die as both.
const ROLES: &[Role] =
    &[Role::Controller, Role::Controller, Role::Combined, Role::Broker, Role::Broker, Role::Broker];
const SETTINGS: &[&str] = &[
    // Few processes live for the usual intervals, and so would never write these.
    "replica.high.watermark.checkpoint.interval.ms=500",
    "metadata.log.max.record.bytes.between.snapshots=16384",
    // A fault must outlast these to be noticed.
    "broker.session.timeout.ms=1000",
    "replica.lag.time.max.ms=800",
    // Several workers and fetch streams, however few cores the machine has.
    "num.network.threads=3",
    // The coordinators' topics are to be as safe as the others.
    "min.insync.replicas=2",
    "offsets.topic.replication.factor=3",
    "offsets.topic.num.partitions=2",
    "transaction.state.log.replication.factor=3",
    "transaction.state.log.num.partitions=2",
    // The table is compacted within a round.
    "log.cleaner.backoff.ms=500",
];

pub struct Stage {
    /// First, so that it stops listening before its ports are given up.
    pub proxy: Proxy,
    /// Its addresses are the nodes' own, which no partition touches.
    pub cluster: Cluster,
    /// Where clients and other nodes find each broker.
    pub advertised: BTreeMap<i32, SocketAddr>,
    authority: Option<Authority>,
}

impl Stage {
    pub fn start() -> Self {
        Self::start_on(Cluster::new(ROLES, SETTINGS), None)
    }

    /// Its clients are no super users, and its certificates are replaced with each note.
    pub fn start_secured() -> Self {
        let mut cluster = Cluster::new(ROLES, SETTINGS);
        let authority = cluster.secure("app");
        cluster.configure(&["allow.everyone.if.no.acl.found=true"]);
        Self::start_on(cluster, Some(authority))
    }

    fn start_on(mut cluster: Cluster, authority: Option<Authority>) -> Self {
        let mut proxy = Proxy::new();
        let mut fronts = |backs: &BTreeMap<i32, SocketAddr>, port| {
            BTreeMap::from_iter(backs.iter().map(|(&id, &back)| {
                let front = cluster.sandbox.address();
                proxy.forward(front, back, id, port);
                (id, front)
            }))
        };
        let advertised = fronts(&cluster.brokers, Port::Broker);
        let voters = fronts(&cluster.controllers, Port::Controller);
        for &id in &cluster.ids {
            let mut text = fs::read_to_string(cluster.file(id)).unwrap();
            for (voter, front) in &voters {
                let back = cluster.controllers[voter];
                text = text.replace(&format!("{voter}@{back}"), &format!("{voter}@{front}"));
            }
            if let Some(front) = advertised.get(&id) {
                text += &format!("\nadvertised.listeners=PLAINTEXT://{front}\n");
            }
            if authority.is_some() {
                text += &fingerprint::setting_of(id);
            }
            fs::write(cluster.file(id), text).unwrap();
        }
        if let Some(authority) = &authority {
            cluster.keyring.add(advertised.values().copied(), &authority.for_brokers("app"));
            // A controller that lacks its metadata answers only these.
            let controllers = cluster.controllers.values().copied();
            cluster.keyring.add(controllers, &authority.for_controllers("admin"));
        }
        cluster.start_all();
        Self { proxy, cluster, advertised, authority }
    }

    /// Adds to the log named `faults`, with the time of day as the nodes' logs have it.
    pub fn note(&self, line: &str) {
        self.authority.iter().for_each(|authority| self.cluster.renew_certificates(authority));
        let now_ms = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_millis();
        let (hour, minute) = (now_ms / 3_600_000 % 24, now_ms / 60_000 % 60);
        let (second, milli) = (now_ms / 1000 % 60, now_ms % 1000);
        let path = self.cluster.sandbox.path("logs/faults");
        let mut log = OpenOptions::new().create(true).append(true).open(path).unwrap();
        writeln!(log, "{hour:02}:{minute:02}:{second:02}.{milli:03} {line}").unwrap();
    }

    pub fn is_serving(&mut self, id: i32) -> bool {
        self.cluster.is_up(id) && {
            let process = self.cluster.process(id);
            !process.is_paused() && process.is_ready()
        }
    }

    /// What a broker believes. That is never older than its process's registration.
    pub fn view_of(&mut self, id: i32) -> Option<MetadataReply> {
        let address = *self.cluster.brokers.get(&id)?;
        self.is_serving(id)
            .then(|| Connection::open_impatient(address).ok()?.metadata(None).ok())?
    }

    pub fn views(&mut self) -> Vec<MetadataReply> {
        self.cluster.ids.clone().into_iter().filter_map(|id| self.view_of(id)).collect()
    }

    /// Whether every node serves, and every broker knows of a leader and a full ISR everywhere.
    pub fn is_whole(&mut self) -> bool {
        self.cluster.ids.clone().into_iter().all(|id| self.is_serving(id)) && {
            let views = self.views();
            let topics = views.iter().flat_map(|view| &view.topics);
            let mut partitions = topics.flat_map(|topic| &topic.partitions);
            views.len() == self.cluster.brokers.len()
                && partitions.all(|it| it.leader.is_some() && it.isr.len() == it.replicas.len())
        }
    }

    /// Whether the broker's present process has been in the ISR of each of its partitions.
    pub fn has_rejoined(&mut self, broker: i32) -> bool {
        let id = BrokerId(broker);
        self.view_of(broker).is_some_and(|view| {
            let mut partitions = view.topics.iter().flat_map(|topic| &topic.partitions);
            partitions.all(|it| it.isr.contains(&id) || !it.replicas.contains(&id))
        })
    }

    /// Whether the quorum's leader has filled the directory that the voter now has.
    pub fn is_refilled(&self, voter: i32) -> bool {
        let look = || {
            let ids = fs::read_to_string(self.cluster.data_dir(voter).join("meta.properties"));
            let leader = self.cluster.controllers[&self.cluster.active_controller()?];
            let request = DescribeQuorumRequest::of_metadata_log();
            let reply = Connection::open_impatient(leader).ok()?.call(&request, 2).ok()?;
            let quorum = reply.topics.first()?.partitions.first()?;
            let seen = quorum.voters.iter().find(|it| it.id.0 == voter)?;
            let is_this_disk = ids.ok()?.contains(&format!("directory.id={}", seen.directory_id));
            Some(is_this_disk && seen.log_end >= quorum.high_watermark)
        };
        look() == Some(true)
    }
}
