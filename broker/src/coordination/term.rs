//! A shard's task: in each leader epoch it loads the state, keeps its time, and unloads it.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use coordinator::{Effects, Step};
use parking_lot::Mutex;
use protocol::Offset;
use protocol::records::batches;
use tokio::time::{sleep, timeout};
use tracing::{error, info};

use super::Machine;
use super::commit::Written;
use super::shard::{Loaded, Shard, State};
use crate::Broker;
use crate::partition::{Partition, Term};

/// Between two attempts at a load, or at a write after one has failed.
const RETRY_MS: u64 = 1000;
/// How often a tick that is due looks whether it can write.
const BLOCKED_TICK_MS: u64 = 100;
const MAX_NAP_MS: u64 = 3_600_000;
/// Reads in a row that find their segment replaced. More mean that something else is wrong.
const MAX_EMPTY_READS: usize = 100;

impl<M: Machine> Shard<M> {
    pub fn start(broker: &Arc<Broker>, partition: &Arc<Partition>) -> Arc<Self> {
        let shard = Arc::new(Self {
            broker: Arc::downgrade(broker),
            partition: partition.clone(),
            state: Mutex::new(State::Unloaded),
            changes: Default::default(),
            alarm: Default::default(),
            is_retired: Default::default(),
        });
        tokio::spawn(shard.clone().run(broker.clone()));
        shard
    }

    /// Its partition is no longer hosted here.
    pub fn retire(&self) {
        self.is_retired.set(true);
    }

    async fn run(self: Arc<Self>, broker: Arc<Broker>) {
        let terms = async {
            while let Some(term) = self.partition.term().await {
                let leads_first = self.partition.name.partition.index == 0;
                tokio::select! {
                    biased;
                    () = self.partition.end_of_term(term.epoch) => {}
                    () = self.serve(&broker, term) => {}
                    () = broker.keep_replicated::<M>(), if leads_first => {}
                }
                self.set(State::Unloaded);
            }
        };
        tokio::select! {
            biased;
            () = self.is_retired.wait_until(|&is_retired| is_retired) => self.set(State::Unloaded),
            () = terms => {}
        }
    }

    fn set(&self, state: State<M>) {
        let old = std::mem::replace(&mut *self.state.lock(), state);
        self.changes.update(|count| *count += 1);
        drop(old);
    }

    async fn serve(self: &Arc<Self>, broker: &Arc<Broker>, mut term: Term) {
        // A partition hears of its election before the image shows it. An older image could lack a
        // topic that the last coordinator knew, and its offsets would be taken for a deleted one's.
        let shows_term = |_: &_| {
            let layout = M::coordinator(broker).layout.load();
            let partition = layout.image.partition(self.partition.name.partition);
            partition.is_some_and(|(_, state)| state.leader_epoch >= term.epoch)
        };
        broker.status.wait_until(shows_term).await;
        let (mut writable_ms, mut complaint) = (0, None);
        loop {
            match self.load(broker, term, writable_ms).await {
                Ok(loaded) => {
                    self.set(State::Loaded(loaded));
                    self.keep_time(broker).await;
                    writable_ms = broker.host.clock.monotonic_ms() + RETRY_MS;
                }
                Err(why) => {
                    if complaint.replace(why.clone()).as_ref() != Some(&why) {
                        error!("{}: cannot load its {}s: {why}", self.partition, M::NOUN);
                    }
                    self.set(State::Broken);
                    sleep(Duration::from_millis(RETRY_MS)).await;
                }
            }
            match self.partition.term().await {
                Some(now) if now.epoch == term.epoch => term = now,
                _ => return,
            }
        }
    }

    /// Reads to the log's end, since a stale watermark may lie below what was committed. Nothing
    /// above the watermark shows for it: every answer waits until the watermark is at that end.
    async fn load(
        &self,
        broker: &Arc<Broker>,
        term: Term,
        writable_ms: u64,
    ) -> Result<Box<Loaded<M>>, String> {
        let started_ms = broker.host.clock.monotonic_ms();
        let buffer_bytes = M::topic(&M::coordinator(broker).layout.load().config).load_buffer_bytes;
        let (mut loader, mut next, mut empty_reads) = (M::Loader::default(), term.start, 0);
        let mut purges = self.purges().await;
        while next < term.end {
            let bytes = self.partition.read_in_term(term, next, buffer_bytes).await;
            let bytes = bytes.map_err(|code| code.to_string())?;
            // Compaction has removed tombstones, perhaps for records that were loaded before it did.
            if let now = self.purges().await
                && now != purges
            {
                (loader, next, purges) = (M::Loader::default(), term.start, now);
                continue;
            }
            let (before, read_bytes) = (next, bytes.len().max(buffer_bytes));
            let replayed = broker.host.blocking(move || replay::<M>(loader, &bytes, next)).await;
            // Damage is repaired only once a scrub has found it.
            if !replayed.as_ref().is_ok_and(|(_, after)| *after > before) {
                self.scrub(before, read_bytes).await?;
            }
            (loader, next) = replayed?;
            empty_reads = if next > before { 0 } else { empty_reads + 1 };
            if empty_reads > MAX_EMPTY_READS {
                return Err(format!("the log has no batch from offset {next} on"));
            }
        }
        let (owner, seed) = (broker.clone(), u128::from_be_bytes(broker.host.random.bytes()));
        let finish = move || {
            let (layout, clock) = (M::coordinator(&owner).layout.load_full(), &owner.host.clock);
            let mut out = Effects::default();
            let mut step = Step {
                image: &layout.image,
                config: &layout.config,
                now_ms: clock.monotonic_ms(),
                wall_ms: clock.wall_ms(),
                max_batch_bytes: 0,
                can_write: false,
                out: &mut out,
            };
            (M::finish(loader, seed, &mut step), out)
        };
        let is_empty = term.start == term.end;
        let (machine, out) = if is_empty { finish() } else { broker.host.blocking(finish).await };
        if machine.count() > 0 {
            let (count, took_ms) = (machine.count(), broker.host.clock.monotonic_ms() - started_ms);
            info!("{}: loaded {count} {}(s) in {took_ms} ms", self.partition, M::NOUN);
        }
        let written = Written { epoch: term.epoch, end: term.end, synced: None };
        let waiting = Default::default();
        Ok(Box::new(Loaded { machine, written, out, waiting, alarm_ms: 0, writable_ms }))
    }

    async fn purges(&self) -> Option<u64> {
        self.partition.with_log(|log| Some(log.purges())).await
    }

    async fn scrub(&self, from: Offset, bytes: usize) -> Result<(), String> {
        let scrub = self.partition.with_log(|log| log.scrub(from, bytes)).await;
        let scrubbed = self.partition.run_scrub(scrub.ok_or("the log is gone")?).await;
        match scrubbed.map_err(|code| code.to_string())?.is_sound() {
            true => Ok(()),
            false => Err(format!("the log is damaged at or after offset {from}")),
        }
    }

    /// Ticks until a failed write has unloaded the state.
    async fn keep_time(self: &Arc<Self>, broker: &Broker) {
        loop {
            let could_write = self.attempt(broker, |machine, step, _| {
                machine.tick(step);
                step.can_write
            });
            let could_write = could_write.is_ok_and(|decided| decided.into_uncommitted());
            let nap_ms = {
                let State::Loaded(loaded) = &mut *self.state.lock() else { return };
                loaded.alarm_ms = loaded.machine.next_deadline_ms();
                let nap_ms = loaded.alarm_ms.saturating_sub(broker.host.clock.monotonic_ms());
                nap_ms.clamp(if could_write { 1 } else { BLOCKED_TICK_MS }, MAX_NAP_MS)
            };
            let _ = timeout(Duration::from_millis(nap_ms), self.alarm.notified()).await;
        }
    }
}

/// Returns the offset after the last batch.
fn replay<M: Machine>(
    mut loader: M::Loader,
    bytes: &Bytes,
    mut next: Offset,
) -> Result<(M::Loader, Offset), String> {
    for batch in batches(bytes) {
        let batch = batch.map_err(|error| format!("at offset {next}, {error}"))?;
        // No checksum covers this field, and to follow a raised one would step over commits.
        // Offsets that are compacted or lost have a stand-in, so a sound log skips none.
        if batch.header.base_offset > next {
            return Err(format!("the batch at offset {next} claims {}", batch.header.base_offset));
        }
        M::replay(&mut loader, &batch).map_err(|error| error.to_string())?;
        next = batch.header.next_offset();
    }
    Ok((loader, next))
}
