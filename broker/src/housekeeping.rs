//! A broker's background work. It visits only the partitions that have changed or are due.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join3, join5};
use futures_util::{FutureExt, StreamExt, stream};
use host::Host;
use storage::Chore;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use crate::Broker;
use crate::pacing::Pacer;
use crate::partition::{Agenda, Partition, Roll};

const CHORE_INTERVAL: Duration = Duration::from_millis(500);
const EVICTION_INTERVAL: Duration = Duration::from_secs(30);
const MAX_PARALLEL_CHORES: usize = 4;
/// Of a round's quick chores, so many get a job each.
const LONE_CHORES: usize = 16;
/// The others share jobs, as handing one to a thread costs more than most of them do.
const CHORES_PER_JOB: usize = 64;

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
        let (duties, mut pacer) = (&self.commons.duties, Pacer::default());
        loop {
            duties.await_any(Roll::Trailed).await;
            sleep(self.config.replica_lag_time_max / 4).await;
            for partition in duties.take(Roll::Trailed) {
                partition.check_lag();
                pacer.step().await;
            }
        }
    }

    async fn do_chores(&self) {
        let (interval, started) = (self.config.retention_check_interval, Instant::now());
        let (duties, clock) = (&self.commons.duties, &self.host.clock);
        let mut retention_after = self.config.initial_task_delay;
        let (mut chores, mut pacer) = (Chores::new(self.host.clone()), Pacer::default());
        loop {
            sleep(CHORE_INTERVAL.min(interval)).await;
            let rest =
                self.until_next_chore().min(retention_after.saturating_sub(started.elapsed()));
            let _ = timeout(rest, duties.await_any(Roll::Untidy)).await;

            // It comes first, so that one chore does the work of both kinds.
            if started.elapsed() >= retention_after {
                retention_after = started.elapsed().saturating_add(interval);
                for partition in duties.due(Agenda::Retention, clock.wall_ms()) {
                    chores.add(partition.apply_retention(), &partition);
                    pacer.step().await;
                }
            }
            let due = duties.due(Agenda::Chores, clock.monotonic_ms() as i64).map(|it| (it, false));
            let mut flushes = Vec::new();
            for (partition, was_enrolled) in
                duties.take(Roll::Untidy).map(|it| (it, true)).chain(due)
            {
                let (chore, flush) = partition.plan_chores(was_enrolled);
                chores.add(chore, &partition);
                flushes.extend(flush.map(|flush| (partition, flush)));
                pacer.step().await;
            }
            chores.end_round();
            let flushes = stream::iter(flushes);
            flushes
                .for_each_concurrent(MAX_PARALLEL_CHORES, |(partition, flush)| {
                    partition.sync(flush).map(drop)
                })
                .await;
        }
    }

    fn until_next_chore(&self) -> Duration {
        self.commons.duties.first_due_ms(Agenda::Chores).map_or(Duration::MAX, |due_ms| {
            Duration::from_millis((due_ms as u64).saturating_sub(self.host.clock.monotonic_ms()))
        })
    }
}

type Job = Vec<(Chore, Arc<Partition>)>;

/// Runs logs' chores. Syncs have turns of their own, so that retention never waits behind them.
struct Chores {
    host: Host,
    running: JoinSet<()>,
    quick_turns: Arc<Semaphore>,
    slow_turns: Arc<Semaphore>,
    gathered: Job,
    quick_in_round: usize,
}

impl Chores {
    fn new(host: Host) -> Self {
        let turns = || Arc::new(Semaphore::new(MAX_PARALLEL_CHORES));
        let (running, quick_turns, slow_turns) = (JoinSet::new(), turns(), turns());
        Self { host, running, quick_turns, slow_turns, gathered: Vec::new(), quick_in_round: 0 }
    }

    /// A log has at most one chore at a time, which bounds the tasks.
    fn add(&mut self, chore: Option<Chore>, partition: &Arc<Partition>) {
        let Some(chore) = chore else { return };
        if chore.is_slow() {
            return self.start(vec![(chore, partition.clone())], self.slow_turns.clone());
        }
        self.gathered.push((chore, partition.clone()));
        self.quick_in_round += 1;
        if self.quick_in_round <= LONE_CHORES || self.gathered.len() == CHORES_PER_JOB {
            self.start_gathered();
        }
    }

    fn end_round(&mut self) {
        self.quick_in_round = 0;
        self.start_gathered();
    }

    fn start_gathered(&mut self) {
        let job = std::mem::take(&mut self.gathered);
        self.start(job, self.quick_turns.clone());
    }

    fn start(&mut self, job: Job, turns: Arc<Semaphore>) {
        while self.running.try_join_next().is_some() {}
        if job.is_empty() {
            return;
        }
        let host = self.host.clone();
        self.running.spawn(async move {
            let _turn = turns.acquire().await;
            let run = move || {
                for (chore, partition) in job {
                    if let Err(error) = chore.run() {
                        partition.report("maintain", &error);
                    }
                    partition.look_for_chores();
                }
            };
            host.blocking(run).await;
        });
    }
}
