//! The runtime of the group and transaction coordinators. It drives a [`Machine`] for each partition of
//! its topic that this broker leads.
//!
//! A request is decided on its connection's task, under its shard's lock, and its records are
//! appended before that lock is let go. Its reply then waits for the watermark. Each shard has one
//! task, which loads it and keeps its time.

mod assignors;
mod commit;
mod enlist;
mod groups;
mod markers;
mod peers;
mod shard;
mod term;
mod topic;
mod transactions;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arc_swap::ArcSwap;
use coordinator::{LoadError, Step, partition_of};
use metadata::settings::{GroupsConfig, StateTopic};
use metadata::{Changes, Image};
use protocol::records::{Batch, Codec};
use protocol::{BrokerId, ErrorCode, PartitionId};
use tokio::time::Instant;

pub use assignors::Assignors;
pub use commit::Decided;
pub use peers::{Pauses, Peers};
use shard::{Loaded, Shard, State};

use crate::Broker;
use crate::view::View;

/// The state of one partition of a coordinator's topic.
pub(crate) trait Machine: Send + Sized + 'static {
    const TOPIC: &'static str;
    /// What it holds many of.
    const NOUN: &'static str;
    /// Whether a write may wait for others to share its round of replication.
    const GATHERS: bool;
    type Loader: Default + Send + 'static;

    fn coordinator(broker: &Broker) -> &Coordinator<Self>;
    fn topic(config: &GroupsConfig) -> &StateTopic;
    fn codec(config: &GroupsConfig) -> Codec;
    fn replay(loader: &mut Self::Loader, batch: &Batch<'_>) -> Result<(), LoadError>;
    fn finish(loader: Self::Loader, seed: u128, step: &mut Step<'_>) -> Self;
    fn count(&self) -> usize;
    fn tick(&mut self, step: &mut Step<'_>);
    fn next_deadline_ms(&self) -> u64;
    /// Starts the work that a step has asked for, once its records are appended.
    fn carry_out(shard: &Arc<Shard<Self>>, broker: &Broker, loaded: &mut Loaded<Self>);
}

pub(crate) struct Coordinator<M> {
    layout: ArcSwap<Layout<M>>,
    /// Held while the topic is made.
    creation: tokio::sync::Mutex<topic::Creation>,
}

/// What follows from one metadata image.
struct Layout<M> {
    image: Image,
    config: Arc<GroupsConfig>,
    /// Of the topic, or 0 while there is none.
    partition_count: usize,
    /// One for each of its partitions that is hosted here, led or not.
    shards: BTreeMap<i32, Arc<Shard<M>>>,
}

impl<M: Machine> Coordinator<M> {
    pub fn new(config: Arc<GroupsConfig>) -> Self {
        let (image, shards) = (Image::default(), BTreeMap::new());
        let layout = Layout { image, config, partition_count: 0, shards };
        Self { layout: ArcSwap::from_pointee(layout), creation: Default::default() }
    }

    fn shard_of(&self, key: &str) -> Result<Arc<Shard<M>>, ErrorCode> {
        let layout = self.layout.load();
        let shard = layout.shards.get(&partition_of(key, layout.partition_count));
        shard.cloned().ok_or(ErrorCode::NOT_COORDINATOR)
    }

    /// A look at each shard that is led and loaded here. It may see what is not yet committed.
    pub fn glance<T>(&self, look: impl Fn(&M) -> Vec<T>) -> Vec<T> {
        let of_shard = |shard: &Arc<Shard<M>>| match &*shard.state.lock() {
            State::Loaded(loaded) if shard.partition.standing().is_ok() => look(&loaded.machine),
            _ => Vec::new(),
        };
        self.layout.load_full().shards.values().flat_map(of_shard).collect()
    }

    /// Follows the broker's view.
    fn update(&self, broker: &Arc<Broker>, config: Arc<GroupsConfig>) {
        let (view, old) = (broker.view.load(), self.layout.load());
        let (image, topic) = (view.image.clone(), view.image.topic_named(M::TOPIC));
        let mut shards = BTreeMap::new();
        for (id, _) in topic.iter().flat_map(|topic| topic.each_partition()) {
            let Some(partition) = view.hosted.get(&id).map(|it| &it.partition) else { continue };
            let kept = old.shards.get(&id.index).filter(|it| Arc::ptr_eq(&it.partition, partition));
            shards
                .insert(id.index, kept.cloned().unwrap_or_else(|| Shard::start(broker, partition)));
        }
        for (index, shard) in &old.shards {
            if !shards.get(index).is_some_and(|kept| Arc::ptr_eq(kept, shard)) {
                shard.retire();
            }
        }
        let partition_count = topic.map_or(0, |topic| topic.partitions.len());
        self.layout.store(Arc::new(Layout { image, config, partition_count, shards }));
    }
}

impl View {
    /// The partition of `topic` that holds a group or a transactional id, and its leader.
    pub(crate) fn home_of(&self, topic: &str, key: &str) -> Option<(PartitionId, BrokerId)> {
        let topic = self.image.topic_named(topic)?;
        let index = partition_of(key, topic.partitions.len());
        Some((PartitionId { topic: topic.id, index }, topic.partition(index)?.leader))
    }
}

impl Broker {
    /// Follows the view, which has just taken in `changes`.
    pub(crate) fn update_coordinators(self: &Arc<Self>, changes: &Changes) {
        let old = self.groups.layout.load_full();
        let config = match changes.everything {
            true => Arc::new(self.view.load().image.layers(&self.config).groups_config()),
            false => old.config.clone(),
        };
        self.transactions.update(self, config.clone());
        self.groups.update(self, config);
        if !old.shards.is_empty() {
            self.tell_groups_of_topics(&old.image, changes);
        }
    }

    /// An answer for each item, once all that it rests on is committed. All share one wait.
    pub(crate) async fn ask_each<M: Machine, I, T>(
        &self,
        items: Vec<I>,
        key: impl Fn(&I) -> &str,
        decide: impl Fn(&I, &mut M, &mut Step<'_>) -> T,
    ) -> Vec<(I, Result<T, ErrorCode>)> {
        // Repeats would let a small request ask for an enormous reply.
        let mut seen = BTreeSet::new();
        let is_first: Vec<bool> = items.iter().map(|item| seen.insert(key(item))).collect();
        let (asked_at, mut decided) = (Instant::now(), Vec::new());
        for (item, _) in items.into_iter().zip(is_first).filter(|&(_, is_first)| is_first) {
            let outcome = match M::coordinator(self).shard_of(key(&item)) {
                Ok(shard) => {
                    shard
                        .decide(self, asked_at, |machine, step, _| decide(&item, machine, step))
                        .await
                }
                Err(code) => Err(code),
            };
            decided.push((item, outcome));
        }
        let mut answers = Vec::with_capacity(decided.len());
        for (item, outcome) in decided {
            answers.push((item, async { outcome?.committed().await }.await));
        }
        answers
    }

    /// The answers of all shards that this broker leads.
    pub(crate) async fn ask_shards<M: Machine, T>(
        &self,
        look: impl Fn(&M) -> T,
    ) -> Result<Vec<T>, ErrorCode> {
        let (asked_at, mut answers) = (Instant::now(), Vec::new());
        let shards: Vec<_> = M::coordinator(self).layout.load().shards.values().cloned().collect();
        for shard in shards {
            let decided = shard.decide(self, asked_at, |machine, _, _| look(machine));
            match async { decided.await?.committed().await }.await {
                Ok(answer) => answers.push(answer),
                Err(ErrorCode::NOT_COORDINATOR) => {}
                Err(code) => return Err(code),
            }
        }
        Ok(answers)
    }
}
