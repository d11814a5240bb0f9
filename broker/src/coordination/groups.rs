//! The group coordinator's part in the runtime.

use std::collections::BTreeSet;
use std::sync::Arc;

use coordinator::{Assignment, Deferred, Groups, LoadError, Loader, Name, Step, Ticket};
use metadata::settings::{GroupsConfig, StateTopic};
use metadata::{Changes, Image};
use protocol::messages::OFFSETS_TOPIC;
use protocol::records::{Batch, Codec};
use protocol::{ErrorCode, TopicId};
use tokio::time::Instant;

use super::shard::{Loaded, Shard, State};
use super::{Coordinator, Decided, Machine};
use crate::Broker;
use crate::partition::Denial;

impl Machine for Groups {
    const TOPIC: &'static str = OFFSETS_TOPIC;
    const NOUN: &'static str = "group";
    const GATHERS: bool = true;
    type Loader = Loader;

    fn coordinator(broker: &Broker) -> &Coordinator<Self> {
        &broker.groups
    }

    fn topic(config: &GroupsConfig) -> &StateTopic {
        &config.topic
    }

    fn codec(config: &GroupsConfig) -> Codec {
        config.codec
    }

    fn replay(loader: &mut Loader, batch: &Batch<'_>) -> Result<(), LoadError> {
        loader.replay(batch)
    }

    fn finish(loader: Loader, seed: u128, step: &mut Step<'_>) -> Self {
        loader.finish(seed, step)
    }

    fn count(&self) -> usize {
        self.count()
    }

    fn tick(&mut self, step: &mut Step<'_>) {
        self.tick(step);
    }

    fn next_deadline_ms(&self) -> u64 {
        self.next_deadline_ms()
    }

    fn carry_out(shard: &Arc<Shard<Self>>, broker: &Broker, loaded: &mut Loaded<Self>) {
        loaded.out.assignments.drain(..).for_each(|assignment| shard.assign(broker, assignment));
    }
}

impl Shard<Groups> {
    /// Runs an assignor off the workers, and without the lock.
    fn assign(self: &Arc<Self>, broker: &Broker, assignment: Assignment) {
        let (shard, host) = (self.clone(), broker.host.clone());
        let (assignors, group_id) = (broker.assignors.clone(), assignment.group_id());
        let run = async move {
            match assignment.is_awaited() {
                true => Some(host.blocking(|| assignment.run()).await),
                false => None,
            }
        };
        tokio::spawn(async move {
            if let Some(assigned) = assignors.in_turn(group_id, run).await
                && let State::Loaded(loaded) = &mut *shard.state.lock()
            {
                loaded.machine.note_assigned(assigned);
                shard.advance_alarm(loaded);
            }
        });
    }

    fn note_topics(&self, names: &BTreeSet<Name>) {
        if !names.is_empty()
            && let State::Loaded(loaded) = &mut *self.state.lock()
        {
            loaded.machine.note_topics(names);
            self.advance_alarm(loaded);
        }
    }
}

impl Broker {
    pub(super) fn tell_groups_of_topics(&self, old: &Image, changes: &Changes) {
        let layout = self.groups.layout.load();
        let names = reshaped_topics(old, &layout.image, changes);
        layout.shards.values().for_each(|shard| shard.note_topics(&names));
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
        let entered = shard.decide(self, Instant::now(), |groups, step, beside| {
            let (ticket, reply) = beside.waiting.enter();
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
