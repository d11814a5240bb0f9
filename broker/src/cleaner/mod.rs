//! Compaction in the background. Each replica compacts its own log, whatever its role.

mod peers;
mod schedule;
mod waits;

use std::sync::Arc;
use std::time::Duration;

use futures_util::stream;
use metadata::settings::CleanerConfig;
use protocol::BrokerId;
use storage::Next;
use tokio::time::{Instant, sleep, timeout};
use tracing::warn;

use crate::Broker;
use crate::pacing::Pacer;
use crate::partition::{Agenda, Partition};
use crate::throttle::Throttle;
use peers::Peers;
use schedule::Round;
use waits::Waits;

const MIN_BACKOFF: Duration = Duration::from_millis(10);
const THROTTLED_NAP: Duration = Duration::from_millis(20);

impl Broker {
    fn cleaner_config(&self) -> CleanerConfig {
        self.view.load().image.layers(&self.config).cleaner_config()
    }

    pub(crate) async fn compact_logs(&self) {
        self.ready().await;
        let throttle = &Throttle::default();
        let rounds = stream::unfold(Waits::default(), |mut waits| async move {
            self.back_off().await;
            let threads = self.cleaner_config().threads;
            let partitions = if threads == 0 { Vec::new() } else { self.due_partitions() };
            self.clear_tombstones(&partitions, &mut waits).await;
            let job = |it: Arc<Partition>| (it.name.partition, self.compact(it, throttle));
            let jobs = partitions.into_iter().map(job).collect();
            Some((Round { threads, jobs }, waits))
        });
        schedule::run(rounds).await;
    }

    async fn back_off(&self) {
        let rested_from = Instant::now();
        while let seen = self.status.read(|status| status.metadata_offset)
            && let backoff = self.cleaner_config().backoff.max(MIN_BACKOFF)
            && rested_from.elapsed() < backoff
        {
            // New metadata may bring another backoff.
            let news = self.status.wait_until(|status| status.metadata_offset != seen);
            let _ = timeout(backoff.saturating_sub(rested_from.elapsed()), news).await;
        }
    }

    fn due_partitions(&self) -> Vec<Arc<Partition>> {
        self.commons.duties.due(Agenda::Compaction, self.host.clock.wall_ms()).collect()
    }

    async fn clear_tombstones(&self, partitions: &[Arc<Partition>], waits: &mut Waits) {
        let (mut peers, mut pacer) = (Peers::new(self), Pacer::default());
        for partition in partitions {
            pacer.step().await;
            let (awaited, id) = (peers.clear_tombstones(partition).await, partition.name.partition);
            if !awaited.is_empty() && waits.note(id, self.host.clock.monotonic_ms()) {
                let ids = Vec::from_iter(awaited.iter().map(BrokerId::to_string)).join(", ");
                warn!(
                    "{partition}: expired tombstones have waited an hour for broker(s) {ids} to compact the log; if they are gone for good, reassign the partition without them"
                );
            }
        }
        waits.end_round();
    }

    /// Runs a pass, if one is due.
    async fn compact(&self, partition: Arc<Partition>, throttle: &Throttle) {
        let CleanerConfig { threads, buffer_bytes, .. } = self.cleaner_config();
        let Some(mut pass) = partition.take_turn_to_compact(buffer_bytes / threads.max(1)) else {
            return tokio::task::coop::consume_budget().await;
        };
        while self.await_turn(throttle).await && partition.wants_compaction() {
            let (before_bytes, next);
            before_bytes = pass.moved_bytes();
            (next, pass) = self.host.blocking(move || (pass.step(), pass)).await;
            throttle.charge((pass.moved_bytes() - before_bytes) as usize);
            match next.inspect_err(|error| partition.compaction_failed(error)) {
                Ok(Next::Step) => {}
                Ok(Next::Install) => match partition.install_compacted(pass).await {
                    Some(installed) => pass = installed,
                    None => return partition.look_for_chores(),
                },
                Ok(Next::Nothing) | Err(_) => break,
            }
        }
        // It removes its files, and frees its memory before the next pass takes any.
        self.host.blocking(move || drop(pass)).await;
        partition.look_for_chores();
    }

    /// False if compaction has been turned off.
    async fn await_turn(&self, throttle: &Throttle) -> bool {
        loop {
            let (config, now_ms) = (self.cleaner_config(), self.host.clock.monotonic_ms());
            throttle.set_rate(config.bytes_per_second, now_ms);
            if config.threads == 0 || throttle.allows(now_ms) {
                return config.threads > 0;
            }
            sleep(THROTTLED_NAP).await;
        }
    }
}
