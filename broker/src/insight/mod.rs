//! What a broker tells of itself, for metrics, health checks and the console.
//!
//! All is worked out when it is asked for, so that it costs nothing while nobody looks.

mod lag;

use std::cmp::Reverse;
use std::path::PathBuf;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use coordinator::Transactions;
use futures_util::future::join_all;
use protocol::effective_min_isr;
use protocol::node::{PastElection, RecentElections};

pub use lag::Lags;

use crate::Broker;

/// For another node. A scrape must not wait long for one that is frozen.
const PATIENCE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Recovering {
        logs_done: u64,
        logs_found: u64,
    },
    /// It waits for the quorum, or catches up with its metadata.
    Joining,
    Serving,
    Fenced,
    Stopping,
}

#[derive(Debug, Default)]
pub struct Census {
    pub replicas: usize,
    pub led: usize,
    /// This and the next are among those that it leads.
    pub under_replicated: usize,
    pub under_min_isr: usize,
    pub cuts_on_promotion: u64,
    pub records_cut_on_promotion: u64,
    pub open_transactions: usize,
    pub oldest_transaction: Duration,
    pub dirs: Vec<DirCensus>,
}

#[derive(Debug)]
pub struct DirCensus {
    pub path: PathBuf,
    pub has_failed: bool,
    /// The volume's bytes, and those that are free.
    pub space: Option<(u64, u64)>,
}

impl Broker {
    pub fn stage(&self) -> Stage {
        let progress = &self.recovery;
        if self.is_draining() {
            Stage::Stopping
        } else if !progress.has_ended.load(Relaxed) {
            let (logs_done, logs_found) =
                (progress.done.load(Relaxed), progress.found.load(Relaxed));
            Stage::Recovering { logs_done, logs_found }
        } else if !self.is_ready.get() {
            Stage::Joining
        } else if self.view.load().image.is_active(self.config.node_id) {
            Stage::Serving
        } else {
            Stage::Fenced
        }
    }

    pub fn hears_controller(&self) -> bool {
        self.link.is_in_touch()
    }

    /// Blocking.
    pub fn census(&self) -> Census {
        let (view, commons) = (self.view.load_full(), &self.commons);
        let starts_ms = self.transactions.glance(Transactions::open_since_ms);
        let oldest_ms = starts_ms.iter().min().map(|&ms| self.host.clock.wall_ms() - ms);
        let dirs = commons.dirs.iter().map(|dir| DirCensus {
            path: dir.path.clone(),
            has_failed: dir.has_failed(),
            space: dir.working().and_then(|_| self.host.files.space(&dir.path).ok()),
        });
        let mut census = Census {
            replicas: view.hosted.len(),
            cuts_on_promotion: commons.cuts_on_promotion.load(Relaxed),
            records_cut_on_promotion: commons.records_cut_on_promotion.load(Relaxed),
            open_transactions: starts_ms.len(),
            oldest_transaction: Duration::from_millis(oldest_ms.unwrap_or(0).max(0) as u64),
            dirs: dirs.collect(),
            ..Census::default()
        };
        for topic in view.image.topics.values() {
            let min_isr = view.image.layers(&self.config).min_insync_replicas(&topic.settings);
            for it in topic.partitions.iter().filter(|it| it.leader == self.config.node_id) {
                // A replica that a move is still filling is not missed.
                let is_missed = |id| !it.isr.contains(id) && !it.adding.contains(id);
                census.led += 1;
                census.under_replicated += usize::from(it.replicas.iter().any(is_missed));
                census.under_min_isr +=
                    usize::from(it.isr.len() < effective_min_isr(min_isr, it.replicas.len()));
            }
        }
        census
    }

    /// From every voter that answers, newest first.
    pub async fn recent_elections(&self, most: i32) -> Vec<PastElection> {
        let ask = |mut voter: rpc::Peer| async move {
            voter.call(&RecentElections { most }, PATIENCE).await
        };
        let replies = join_all(self.link.voters().into_iter().map(ask)).await;
        let mut elections =
            Vec::from_iter(replies.into_iter().flatten().flat_map(|it| it.elections));
        elections.sort_by_key(|it| Reverse(it.time_ms));
        elections
    }
}
