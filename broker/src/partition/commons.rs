//! What a broker's partitions share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use controller_client::{IsrReporter, Resignations, Status};
use host::{Host, Watch};
use metadata::settings::{LiveConfig, NodeConfig};
use protocol::{BrokerId, PartitionId};

use super::Partition;
use super::duties::Duties;
use crate::log_dirs::LogDirs;
use crate::throttle::Throttle;

pub struct Commons {
    pub host: Host,
    pub dirs: LogDirs,
    pub isr_reporter: IsrReporter,
    pub resignations: Resignations,
    pub(super) status: Arc<Watch<Status>>,
    pub duties: Duties,
    /// The partitions whose logs have been deleted since the last checkpoint.
    pub deleted: Watch<BTreeSet<PartitionId>>,
    /// Those that have begun to need repair.
    pub damaged: Watch<Vec<Arc<Partition>>>,
    pub(super) me: BrokerId,
    pub(super) settle_timeout_ms: u64,
    pub(super) leader_throttle: Throttle,
    pub(super) follower_throttle: Throttle,
    pub cuts_on_promotion: AtomicU64,
    pub records_cut_on_promotion: AtomicU64,
    pub(super) settle_timeouts: AtomicU64,
}

impl Commons {
    pub fn set_rates(&self, live: LiveConfig) {
        let now_ms = self.host.clock.monotonic_ms();
        self.leader_throttle.set_rate(live.leader_rate, now_ms);
        self.follower_throttle.set_rate(live.follower_rate, now_ms);
    }

    pub fn new(host: Host, config: &NodeConfig, status: Arc<Watch<Status>>, dirs: LogDirs) -> Self {
        Self {
            host,
            status,
            dirs,
            resignations: Resignations::default(),
            me: config.node_id,
            settle_timeout_ms: config.settle_timeout.as_millis() as u64,
            leader_throttle: Throttle::default(),
            follower_throttle: Throttle::default(),
            isr_reporter: IsrReporter::default(),
            duties: Duties::default(),
            deleted: Watch::default(),
            damaged: Watch::default(),
            cuts_on_promotion: AtomicU64::new(0),
            records_cut_on_promotion: AtomicU64::new(0),
            settle_timeouts: AtomicU64::new(0),
        }
    }
}
