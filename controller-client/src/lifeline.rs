//! Registration and heartbeats. They share one connection, whose closing tells the controller to
//! check on this broker at once.

use std::sync::Arc;
use std::time::Duration;

use host::Watch;
use metadata::settings::NodeConfig;
use protocol::node::{Heartbeat, RegisterBroker, RegisterBrokerReply};
use protocol::{BrokerEpoch, BrokerId, ErrorCode};
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use crate::link::{Channel, Link};

const REGISTER_PATIENCE: Duration = Duration::from_secs(5);
const MIN_HEARTBEAT_PATIENCE: Duration = Duration::from_secs(1);
/// Kafka's `initial.broker.registration.timeout.ms`. It outlasts a silent predecessor's session.
const DEFAULT_DUPLICATE_PATIENCE: Duration = Duration::from_secs(60);
const DUPLICATE_BACKOFF: Duration = Duration::from_millis(200);
const SHUTDOWN_HEARTBEAT_INTERVAL: Duration = Duration::from_millis(5);

/// What the broker and its heartbeats tell each other.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Status {
    /// The epoch, and the quorum's cluster id.
    pub registration: Option<(BrokerEpoch, String)>,
    /// How far the broker has acted on the metadata. The broker sets it.
    pub metadata_offset: u64,
    /// The broker sets it.
    pub wants_shutdown: bool,
    pub may_shut_down: bool,
}

pub struct Lifeline {
    channel: Channel,
    config: Arc<NodeConfig>,
    status: Arc<Watch<Status>>,
}

impl Lifeline {
    /// Registers and then heartbeats, on the control thread. If this process cannot be, or is no
    /// longer, the broker of its id, the node halts.
    pub fn start(
        link: Arc<Link>,
        config: Arc<NodeConfig>,
        request: RegisterBroker,
        status: Arc<Watch<Status>>,
    ) {
        let host = link.host.clone();
        let mut lifeline = Self { channel: Channel::new(link), config, status };
        host.clone().jobs.spawn_control(Box::pin(async move {
            if let Err(reason) = lifeline.run(&request).await {
                host.halt(reason);
            }
        }));
    }

    /// The line with which a process stops when another has taken its place.
    pub fn superseded(id: BrokerId) -> String {
        format!("another process has registered with node.id {id}: give each node an id of its own")
    }

    async fn run(&mut self, request: &RegisterBroker) -> Result<(), String> {
        let patience = self.config.registration_timeout;
        let registered = timeout(patience.unwrap_or(Duration::MAX), self.register(request)).await;
        let RegisterBrokerReply { epoch, cluster_id, .. } = registered.map_err(|_| {
            "could not register within initial.broker.registration.timeout.ms: check \
             controller.quorum.voters, and that the controllers run"
        })??;
        self.status.update(|status| status.registration = Some((epoch, cluster_id)));
        self.beat(epoch).await
    }

    async fn register(&mut self, request: &RegisterBroker) -> Result<RegisterBrokerReply, String> {
        let mut first_refused_at = None;
        loop {
            let Some(reply) = self.channel.call(request, REGISTER_PATIENCE).await else {
                self.channel.back_off().await;
                continue;
            };
            let why = reply.error_message.as_deref().unwrap_or_default();
            match reply.error {
                ErrorCode::NONE => return Ok(reply),
                ErrorCode::NOT_CONTROLLER => self.channel.back_off().await,
                ErrorCode::INCONSISTENT_CLUSTER_ID => {
                    return Err(self.channel.link.identity.wrong_cluster(&reply.cluster_id));
                }
                ErrorCode::DUPLICATE_BROKER_REGISTRATION => {
                    let since = first_refused_at.get_or_insert_with(|| {
                        warn!("cannot register yet, as {why}");
                        Instant::now()
                    });
                    if self.config.registration_timeout.is_none()
                        && since.elapsed() > DEFAULT_DUPLICATE_PATIENCE
                    {
                        return Err(format!("{why}: stop it, or give this node another node.id"));
                    }
                    sleep(DUPLICATE_BACKOFF).await;
                }
                other => {
                    return Err(format!("the controller refused this broker with {other}: {why}"));
                }
            }
        }
    }

    async fn beat(&mut self, epoch: BrokerEpoch) -> Result<(), String> {
        let (id, interval) = (self.config.node_id, self.config.heartbeat_interval);
        // A session may have been set with little to spare.
        let is_exact = self.config.settings.is_explicit("broker.heartbeat.interval.ms");
        loop {
            let (sent, term) = (self.status.get(), self.channel.link.term());
            let Status { metadata_offset, wants_shutdown, .. } = sent;
            let heartbeat = Heartbeat { id, epoch, metadata_offset, wants_shutdown };
            let reply = self.channel.call(&heartbeat, interval.max(MIN_HEARTBEAT_PATIENCE)).await;
            let link = &self.channel.link;
            link.set_in_touch(reply.as_ref().is_some_and(|reply| !reply.error.is_error()));
            let pause = match wants_shutdown {
                true => SHUTDOWN_HEARTBEAT_INTERVAL,
                false if is_exact => interval,
                false => link.host.until_tick(interval),
            };
            match reply {
                Some(reply) if reply.error == ErrorCode::STALE_BROKER_EPOCH => {
                    return Err(Self::superseded(id));
                }
                Some(reply) if reply.may_shut_down => {
                    self.status.update(|status| status.may_shut_down = true);
                    return Ok(());
                }
                // Unfencing and shutdowns wait on what heartbeats report, so news goes out at once.
                Some(reply) if !reply.error.is_error() => tokio::select! {
                    biased;
                    () = self.status.wait_until(|status| *status != sent) => {}
                    () = self.channel.link.term_passes(term) => {}
                    () = sleep(pause) => {}
                },
                _ => self.channel.back_off().await,
            }
        }
    }
}
