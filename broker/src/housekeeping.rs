//! A broker's periodic work.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join3, join5};
use futures_util::{FutureExt, StreamExt, stream};
use host::Host;
use storage::Checkpoint;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use crate::Broker;
use crate::partition::Partition;

const CHORE_INTERVAL: Duration = Duration::from_millis(500);
const EVICTION_INTERVAL: Duration = Duration::from_secs(30);
const MAX_PARALLEL_CHORES: usize = 4;

impl Broker {
    pub(crate) async fn keep_house(self: &Arc<Self>) {
        join5(
            self.drop_laggards(),
            self.do_chores(),
            self.write_checkpoints(),
            self.evict_sessions(),
            join3(self.scrub_logs(), self.repair_logs(), self.compact_logs()),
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
        let mut chores = Chores::new(self.host.clone());
        loop {
            sleep(CHORE_INTERVAL.min(interval)).await;
            if started.elapsed() >= retention_after {
                retention_after = started.elapsed().saturating_add(interval);
                self.view.load().partitions().for_each(|partition| chores.plan(partition, true));
            }
            let untidy = std::mem::take(&mut *self.commons.untidy.lock());
            let mut flushes = Vec::new();
            for partition in untidy {
                chores.plan(&partition, false);
                flushes.extend(partition.due_flush().map(|flush| (partition.clone(), flush)));
                partition.relist(true);
            }
            let flushes = stream::iter(flushes);
            flushes
                .for_each_concurrent(MAX_PARALLEL_CHORES, |(partition, flush)| {
                    partition.sync(flush).map(drop)
                })
                .await;
        }
    }

    async fn write_checkpoints(self: &Arc<Self>) {
        loop {
            sleep(self.config.high_watermark_checkpoint_interval).await;
            self.checkpoint().await;
        }
    }

    /// Stores each working partition's watermark and start, if any has changed. False if that failed.
    pub(crate) async fn checkpoint(&self) -> bool {
        let mut written = self.checkpoints.clone().lock_owned().await;
        if written.is_empty() {
            return false;
        }
        let working = Vec::from_iter(self.commons.dirs.iter().map(|dir| dir.working().cloned()));
        let mut current: Vec<Vec<Checkpoint>> = vec![Vec::new(); working.len()];
        for partition in self.view.load_full().partitions() {
            if working[partition.dir].is_none() {
                partition.go_offline(); // Or a trim of it would count as stored.
                continue;
            }
            let last = || {
                written[partition.dir].iter().find(|it| it.partition == partition.name.partition)
            };
            let checkpoint = partition.checkpoint().or_else(|| last().cloned());
            current[partition.dir].extend(checkpoint.filter(|it| it.high_watermark.0 > 0));
        }
        let commons = self.commons.clone();
        let write_changed = move || {
            let mut is_stored = true;
            for (at, (dir, current)) in working.iter().zip(current).enumerate() {
                let Some(dir) = dir.as_ref().filter(|_| current != written[at]) else { continue };
                match dir.write_checkpoints(&current) {
                    Ok(()) => written[at] = current,
                    Err(error) => {
                        commons.dirs.report(at, "checkpoint the high watermarks", &error);
                        is_stored = false;
                    }
                }
            }
            is_stored
        };
        self.host.blocking(write_changed).await
    }
}

/// Runs logs' chores. Syncs have turns of their own, so that retention never waits behind them.
struct Chores {
    host: Host,
    running: JoinSet<()>,
    quick_turns: Arc<Semaphore>,
    slow_turns: Arc<Semaphore>,
}

impl Chores {
    fn new(host: Host) -> Self {
        let turns = || Arc::new(Semaphore::new(MAX_PARALLEL_CHORES));
        Self { host, running: JoinSet::new(), quick_turns: turns(), slow_turns: turns() }
    }

    /// A log has at most one chore at a time, which bounds the tasks.
    fn plan(&mut self, partition: &Arc<Partition>, with_retention: bool) {
        while self.running.try_join_next().is_some() {}
        let Some(chore) = partition.plan_chore(with_retention) else { return };
        let turns = if chore.is_slow() { &self.slow_turns } else { &self.quick_turns }.clone();
        let (host, partition) = (self.host.clone(), partition.clone());
        self.running.spawn(async move {
            let _turn = turns.acquire().await;
            let run = move || {
                if let Err(error) = chore.run() {
                    partition.report("maintain", &error);
                }
                partition.relist(false);
            };
            host.blocking(run).await;
        });
    }
}
