//! A broker's periodic work.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join4;
use futures_util::{StreamExt, stream};
use storage::Checkpoint;
use tokio::time::{Instant, sleep};
use tracing::warn;

use crate::Broker;
use crate::partition::Partition;

const CHORE_INTERVAL: Duration = Duration::from_millis(500);
const EVICTION_INTERVAL: Duration = Duration::from_secs(30);
const MAX_PARALLEL_CHORES: usize = 4;

impl Broker {
    pub(crate) async fn keep_house(self: &Arc<Self>) {
        join4(
            self.drop_laggards(),
            self.do_chores(),
            self.write_checkpoints(),
            self.evict_sessions(),
        )
        .await;
    }

    async fn evict_sessions(&self) {
        loop {
            sleep(EVICTION_INTERVAL).await;
            self.fetch_sessions.evict_unused(self.host.clock.monotonic_ms());
        }
    }

    async fn drop_laggards(&self) {
        loop {
            sleep(self.config.replica_lag_time_max / 4).await;
            self.view.load_full().partitions().for_each(Partition::check_lag);
        }
    }

    /// Between retention checks, only partitions that asked for it are looked at.
    async fn do_chores(&self) {
        let (interval, started) = (self.config.retention_check_interval, Instant::now());
        let mut retention_after = self.config.initial_task_delay;
        loop {
            sleep(CHORE_INTERVAL.min(interval)).await;
            if started.elapsed() >= retention_after {
                retention_after = started.elapsed().saturating_add(interval);
                tidy_all(self, self.view.load().partitions().cloned().collect(), true).await;
            }
            let untidy = std::mem::take(&mut *self.commons.untidy.lock());
            tidy_all(self, untidy, false).await;
        }
    }

    /// A checkpoint is only a lower bound for after a crash, so a failed one is no reason to stop.
    async fn write_checkpoints(self: &Arc<Self>) {
        let mut written = vec![Vec::new(); self.dirs.len()];
        loop {
            sleep(self.config.high_watermark_checkpoint_interval).await;
            let turn = self.checkpointing.clone().lock_owned().await;
            let mut current: Vec<Vec<Checkpoint>> = vec![Vec::new(); self.dirs.len()];
            for partition in self.view.load_full().partitions() {
                let last = || {
                    written[partition.dir]
                        .iter()
                        .find(|it: &&Checkpoint| it.partition == partition.name.partition)
                };
                let checkpoint = partition.checkpoint().or_else(|| last().cloned());
                current[partition.dir].extend(checkpoint.filter(|it| it.high_watermark.0 > 0));
            }
            let dirs = self.dirs.clone();
            let write_changed = move || {
                let _held_until_written = turn;
                for ((dir, current), written) in dirs.iter().zip(current).zip(&mut written) {
                    if current != *written {
                        match dir.write_checkpoints(&current) {
                            Ok(()) => *written = current,
                            Err(error) => warn!("cannot checkpoint the high watermarks: {error}"),
                        }
                    }
                }
                written
            };
            written = self.host.blocking(write_changed).await;
        }
    }
}

async fn tidy_all(broker: &Broker, partitions: Vec<Arc<Partition>>, with_retention: bool) {
    let tidy = |partition: Arc<Partition>| async move {
        if let Some(flush) = partition.due_flush() {
            partition.run_flush(flush).await;
        }
        if let Some(chore) = partition.plan_chore(with_retention) {
            let failing = partition.clone();
            broker
                .host
                .blocking(move || {
                    chore.run().unwrap_or_else(|error| failing.fail("maintain", &error))
                })
                .await;
        }
        partition.relist(!with_retention);
    };
    stream::iter(partitions).for_each_concurrent(MAX_PARALLEL_CHORES, tidy).await;
}
