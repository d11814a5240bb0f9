//! The group coordinator: drives [`coordinator::Groups`] for each partition of the offsets topic that
//! this broker leads.
//!
//! A request is decided on its connection's task, under its shard's lock, and its records are
//! appended before that lock is let go. Its reply then waits for the watermark. Each shard has one
//! task, which loads it and keeps its time.

mod assignors;
mod commit;
mod shard;
mod term;
mod topic;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arc_swap::ArcSwap;
use coordinator::{Deferred, Groups, Name, Step, Ticket, partition_of};
use metadata::settings::{GroupsConfig, NodeConfig};
use metadata::{Changes, Image};
use protocol::messages::OFFSETS_TOPIC;
use protocol::{ErrorCode, TopicId};
use tokio::time::Instant;
use tracing::warn;

use assignors::Assignors;
pub use commit::Decided;
use shard::Shard;

use crate::Broker;
use crate::partition::Denial;

pub struct GroupCoordinator {
    layout: ArcSwap<Layout>,
    /// Held while the offsets topic is made.
    creation: tokio::sync::Mutex<topic::Creation>,
    assignors: Arc<Assignors>,
}

/// What follows from one metadata image.
struct Layout {
    image: Image,
    config: Arc<GroupsConfig>,
    /// Of the offsets topic, or 0 while there is none.
    partition_count: usize,
    /// One for each of its partitions that is hosted here, led or not.
    shards: BTreeMap<i32, Arc<Shard>>,
}

impl GroupCoordinator {
    pub fn new(node: &NodeConfig) -> Self {
        let image = Image::default();
        let config = Arc::new(image.layers(node).groups_config());
        config.warnings.iter().for_each(|warning| warn!("{warning}"));
        let layout = Layout { image, config, partition_count: 0, shards: BTreeMap::new() };
        Self {
            layout: ArcSwap::from_pointee(layout),
            creation: Default::default(),
            assignors: Arc::new(Assignors::new()),
        }
    }

    fn shard_of(&self, group_id: &str) -> Result<Arc<Shard>, ErrorCode> {
        let layout = self.layout.load();
        let shard = layout.shards.get(&partition_of(group_id, layout.partition_count));
        shard.cloned().ok_or(ErrorCode::NOT_COORDINATOR)
    }
}

impl Broker {
    /// Follows the view, which has just taken in `changes`.
    pub(crate) fn update_groups(self: &Arc<Self>, changes: &Changes) {
        let (view, old) = (self.view.load(), self.groups.layout.load_full());
        let (image, topic) = (view.image.clone(), view.image.topic_named(OFFSETS_TOPIC));
        let mut shards = BTreeMap::new();
        for (id, _) in topic.iter().flat_map(|topic| topic.each_partition()) {
            let Some(partition) = view.hosted.get(&id).map(|it| &it.partition) else { continue };
            let kept = old.shards.get(&id.index).filter(|it| Arc::ptr_eq(&it.partition, partition));
            shards.insert(id.index, kept.cloned().unwrap_or_else(|| Shard::start(self, partition)));
        }
        for (index, shard) in &old.shards {
            if !shards.get(index).is_some_and(|kept| Arc::ptr_eq(kept, shard)) {
                shard.retire();
            }
        }
        let config = match changes.everything {
            true => Arc::new(image.layers(&self.config).groups_config()),
            false => old.config.clone(),
        };
        let partition_count = topic.map_or(0, |topic| topic.partitions.len());
        let layout = Arc::new(Layout { image, config, partition_count, shards });
        self.groups.layout.store(layout.clone());
        if !old.shards.is_empty() {
            let names = reshaped_topics(&old.image, &layout.image, changes);
            layout.shards.values().for_each(|shard| shard.note_topics(&names));
        }
    }

    /// Decides at once, unless the group's shard is loading or its partition is changing hands.
    pub(crate) fn try_group<T>(
        &self,
        group_id: &str,
        decide: impl FnOnce(&mut Groups, &mut Step<'_>) -> T,
    ) -> Result<Decided<T>, Denial> {
        let shard = self.groups.shard_of(group_id).map_err(Denial::Refuse)?;
        shard.attempt(self, |groups, step, _| decide(groups, step))
    }

    /// The answer, once all that it rests on is committed.
    pub(crate) async fn ask_group<T>(
        &self,
        group_id: &str,
        decide: impl Fn(&mut Groups, &mut Step<'_>) -> T,
    ) -> Result<T, ErrorCode> {
        let shard = self.groups.shard_of(group_id)?;
        let decided = shard.decide(self, Instant::now(), |groups, step, _| decide(groups, step));
        decided.await?.committed().await
    }

    /// Like [`Self::ask_group`] for each item. All share one wait for their records.
    pub(crate) async fn ask_groups<I, T>(
        &self,
        items: Vec<I>,
        group_id: impl Fn(&I) -> &str,
        decide: impl Fn(&I, &mut Groups, &mut Step<'_>) -> T,
    ) -> Vec<(I, Result<T, ErrorCode>)> {
        // Repeats would let a small request ask for an enormous reply.
        let mut seen = BTreeSet::new();
        let is_first: Vec<bool> = items.iter().map(|item| seen.insert(group_id(item))).collect();
        let (asked_at, mut decided) = (Instant::now(), Vec::new());
        for (item, _) in items.into_iter().zip(is_first).filter(|&(_, is_first)| is_first) {
            let outcome = match self.groups.shard_of(group_id(&item)) {
                Ok(shard) => {
                    shard
                        .decide(self, asked_at, |groups, step, _| decide(&item, groups, step))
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
    pub(crate) async fn ask_shards<T>(
        &self,
        look: impl Fn(&Groups) -> T,
    ) -> Result<Vec<T>, ErrorCode> {
        let (asked_at, mut answers) = (Instant::now(), Vec::new());
        let shards: Vec<_> = self.groups.layout.load().shards.values().cloned().collect();
        for shard in shards {
            let decided = shard.decide(self, asked_at, |groups, _, _| look(groups));
            match async { decided.await?.committed().await }.await {
                Ok(answer) => answers.push(answer),
                Err(ErrorCode::NOT_COORDINATOR) => {}
                Err(code) => return Err(code),
            }
        }
        Ok(answers)
    }

    /// For a request whose reply may have to wait for other members.
    pub(crate) async fn wait_in_group(
        &self,
        group_id: &str,
        enter: impl Fn(&mut Groups, Ticket, &mut Step<'_>),
    ) -> Result<Deferred, ErrorCode> {
        if group_id.is_empty() {
            return Err(ErrorCode::INVALID_GROUP_ID);
        }
        let shard = self.groups.shard_of(group_id)?;
        let entered = shard.decide(self, Instant::now(), |groups, step, waiting| {
            let (ticket, reply) = waiting.enter();
            enter(groups, ticket, step);
            reply
        });
        let reply = entered.await?.into_uncommitted();
        // The sender goes with the state, when that is unloaded.
        reply.await.map_err(|_| ErrorCode::NOT_COORDINATOR)?.committed().await
    }
}

/// The topics that were made, deleted or given more partitions.
fn reshaped_topics(old: &Image, new: &Image, changes: &Changes) -> BTreeSet<Name> {
    let suspects: BTreeSet<TopicId> = match changes.everything {
        true => old.topics.keys().chain(new.topics.keys()).copied().collect(),
        false => {
            changes.partitions.iter().map(|id| id.topic).chain(changes.topics.clone()).collect()
        }
    };
    let name_if_reshaped = |id| match (old.topics.get(&id), new.topics.get(&id)) {
        (Some(was), Some(is)) if was.partitions.len() == is.partitions.len() => None,
        (was, is) => was.or(is).map(|topic| topic.name.clone()),
    };
    suspects.into_iter().filter_map(name_if_reshaped).collect()
}
