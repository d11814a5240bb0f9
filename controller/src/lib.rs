//! Decides changes to the cluster, and commits them through Raft.
//!
//! Every voter applies the committed records, so a standby is ready at once. Only the active one
//! decides, and nobody hears of a decision before it is committed. All of it runs on the host's
//! control thread.

mod active;
mod committed;
mod decide;
mod history;
pub mod quorum;
mod readers;
mod recovery;
mod service;
mod sessions;
mod watchdog;

use std::io;
use std::sync::Arc;

use host::{BoxFuture, Host, Watch};
use metadata::Image;
use metadata::security::Meters;
use metadata::settings::NodeConfig;
use parking_lot::Mutex;
use protocol::Uuid;
use rpc::Identity;

use active::Active;
use committed::Committed;
use history::History;
pub use history::{ELECTION_KINDS, Tally};
use quorum::{Leadership, Quorum, QuorumConfig};
use readers::Readers;
pub use service::ControllerSession;

/// Inside `metadata.log.dir`.
const QUORUM_DIR: &str = "__cluster_metadata";

pub struct Controller {
    host: Host,
    identity: Arc<Identity>,
    config: Arc<NodeConfig>,
    quorum: Quorum,
    committed: Arc<Watch<Committed>>,
    readers: Readers,
    /// For `controller_mutation_rate`.
    meters: Meters,
    active: Watch<Option<Arc<Active>>>,
    history: Arc<Mutex<History>>,
}

impl Controller {
    /// Loads the local log and joins the quorum. Call it on the control thread.
    pub fn start(
        host: Host,
        identity: Arc<Identity>,
        config: Arc<NodeConfig>,
        directory_id: Uuid,
    ) -> BoxFuture<'static, io::Result<Arc<Self>>> {
        // A bare future is compiled where it is polled, and would take all of Raft with it.
        Box::pin(Self::join(host, identity, config, directory_id))
    }

    async fn join(
        host: Host,
        identity: Arc<Identity>,
        config: Arc<NodeConfig>,
        directory_id: Uuid,
    ) -> io::Result<Arc<Self>> {
        let quorum_config = QuorumConfig {
            dir: config.metadata_log_dir.join(QUORUM_DIR),
            voters: config.voters.iter().map(|voter| (voter.id, voter.address.clone())).collect(),
            bootstrap_servers: config.discovery.bootstrap_servers.clone(),
            address: config.discovery.own_address.clone(),
            directory_id,
            fetch_timeout: config.quorum_fetch_timeout,
            election_timeout: config.quorum_election_timeout,
            request_timeout: config.quorum_request_timeout,
            snapshot_after_bytes: config.snapshot_after_bytes,
        };
        let committed = Arc::new(Watch::<Committed>::default());
        let quorum =
            Quorum::start(host.clone(), identity.clone(), quorum_config, committed.clone()).await?;
        let controller = Arc::new(Self {
            host,
            identity,
            meters: Meters::new(config.security.mutation_windows),
            config,
            quorum,
            committed,
            readers: Readers::default(),
            active: Watch::default(),
            history: Arc::default(),
        });
        tokio::spawn(controller.clone().lead_when_elected());
        Ok(controller)
    }

    pub fn session(self: &Arc<Self>) -> ControllerSession {
        ControllerSession::new(self.clone())
    }

    /// The id that the quorum has committed, once this voter has it.
    pub async fn cluster_id(&self) -> String {
        self.committed.wait_for(|committed| committed.image.cluster_id().map(str::to_owned)).await
    }

    /// Hands over the quorum's leadership, if it is here, and leaves.
    pub fn stop(&self) -> BoxFuture<'_, ()> {
        Box::pin(async {
            self.quorum.step_down().await;
            self.quorum.shutdown().await;
        })
    }

    pub fn leadership(&self) -> Leadership {
        self.quorum.leadership().get()
    }

    pub fn tally(&self) -> Tally {
        self.history.lock().tally
    }

    pub fn image(&self) -> Image {
        self.committed.read(|committed| committed.image.clone())
    }

    fn now_ms(&self) -> u64 {
        self.host.clock.monotonic_ms()
    }
}
