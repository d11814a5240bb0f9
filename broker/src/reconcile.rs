//! Making the hosted partitions match the metadata.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use metadata::{Changes, Image, Topic};
use protocol::{BrokerEpoch, Offset, PartitionId, TopicId, effective_min_isr};
use replication::{Assignment, Member, Policy, Replica};
use storage::{Log, LogName};

use crate::Broker;
use crate::config::PartitionConfig;
use crate::deletion::Deleter;
use crate::fetchers::Fetchers;
use crate::partition::Partition;
use crate::recovery::{Recovered, Unclaimed};
use crate::view::{Hosted, View};

pub struct Reconciler {
    broker: Arc<Broker>,
    fetchers: Fetchers,
    deleter: Deleter,
    /// The number of partitions in each of `log.dirs`.
    dir_loads: Vec<usize>,
}

impl Reconciler {
    pub fn new(broker: Arc<Broker>, epoch: BrokerEpoch) -> Self {
        Self {
            fetchers: Fetchers::new(broker.clone(), epoch),
            deleter: Deleter::start(broker.commons.clone()),
            dir_loads: vec![0; broker.commons.dirs.len()],
            broker,
        }
    }

    /// `recovered` holds the logs found at start, and is left without them.
    pub fn apply(&mut self, image: Image, changes: &Changes, recovered: &mut Recovered) {
        let (unclaimed, unread_dir) = (&mut recovered.logs, recovered.unread_dir.take());
        let mut view =
            View { image: image.clone(), hosted: self.broker.view.load().hosted.clone() };
        let me = self.broker.config.node_id;
        let assigned = |id| image.partition(id).filter(|(_, state)| state.replicas.contains(&me));
        let affected = affected(&view, changes);
        if changes.everything {
            self.broker.commons.set_rates(image.layers(&self.broker.config).live_config());
        }

        // Removals come first: a topic made again under the same name needs the same directory.
        for (_, stray) in unclaimed.extract_if(.., |&id, _| assigned(id).is_none()) {
            self.deleter.delete_stray(stray);
        }
        for &id in affected.iter().filter(|&&id| assigned(id).is_none()) {
            if let Some(Hosted { partition, .. }) = view.hosted.remove(&id) {
                self.dir_loads[partition.dir] -= 1;
                self.fetchers.stop_following(id);
                self.deleter.delete(partition);
            }
        }
        unclaimed.values().for_each(|found| self.dir_loads[found.dir] += 1);

        let mut configs = BTreeMap::new();
        for (id, (topic, state)) in affected.into_iter().filter_map(|id| Some((id, assigned(id)?)))
        {
            let old = view.hosted.get(&id);
            let config =
                configs.entry(id.topic).or_insert_with(|| self.config_of(&image, topic, old));
            let partition = match old {
                Some(old) => old.partition.clone(),
                None => {
                    // An empty log elsewhere would stand in for one that may hold the only copy.
                    let found = unclaimed.remove(&id);
                    let found =
                        found.unwrap_or_else(|| self.new_log(id, topic, config, unread_dir));
                    self.host_partition(config, found)
                }
            };
            let assignment = assignment(&image, state, config);
            partition.note_place(state, &assignment);
            partition.assign(assignment, config);
            match state.offline.contains(&me) {
                true => self.fetchers.stop_following(id),
                false => self.fetchers.follow(&partition, state, &image),
            }
            if old.is_none_or(|old| !Arc::ptr_eq(&old.config, config)) {
                view.hosted.insert(id, Hosted { partition, config: config.clone() });
            }
        }
        self.broker.view.store(Arc::new(view));
        self.fetchers.dismiss_idle();
        let dirs = &self.broker.commons.dirs;
        if unread_dir.is_some() || dirs.alarms.get() > 0 {
            dirs.raise_alarm();
        }
    }

    fn config_of(
        &self,
        image: &Image,
        topic: &Topic,
        old: Option<&Hosted>,
    ) -> Arc<PartitionConfig> {
        let new = PartitionConfig::new(&self.broker.config, image, &topic.settings);
        old.filter(|old| *old.config == new).map_or_else(|| Arc::new(new), |old| old.config.clone())
    }

    fn host_partition(
        &mut self,
        config: &Arc<PartitionConfig>,
        Unclaimed { name, dir, mut log, high_watermark }: Unclaimed,
    ) -> Arc<Partition> {
        log.set_config(config.log.clone());
        let node = &self.broker.config;
        let policy = Policy {
            me: node.node_id,
            max_lag_ms: node.replica_lag_time_max.as_millis() as u64,
            truncate_on_promotion: node.truncate_on_promotion,
        };
        let mut replica = Replica::new(policy, log.end(), high_watermark);
        if self.broker.is_draining() {
            replica.begin_stopping(&mut Default::default());
        }
        let partition =
            Partition::new(self.broker.commons.clone(), name, dir, config.clone(), replica);
        self.deleter.when_name_is_free(partition.clone(), log);
        partition
    }

    /// In `dir`, or else in the healthiest directory that has the fewest.
    fn new_log(
        &mut self,
        id: PartitionId,
        topic: &Topic,
        config: &PartitionConfig,
        dir: Option<usize>,
    ) -> Unclaimed {
        let dirs = &self.broker.commons.dirs;
        let rank = |&at: &usize| (dirs[at].has_failed(), dirs[at].is_full(), self.dir_loads[at]);
        let dir = dir.or_else(|| (0..dirs.len()).min_by_key(rank)).unwrap_or(0);
        self.dir_loads[dir] += 1;
        let name = LogName { topic: topic.name.to_string(), partition: id };
        let log =
            Log::create(&self.broker.storage, &dirs[dir].path, name.clone(), config.log.clone());
        Unclaimed { name, dir, log, high_watermark: Offset(0) }
    }
}

/// The partitions, hosted or in the view's image, that `changes` may have touched.
fn affected(view: &View, changes: &Changes) -> BTreeSet<PartitionId> {
    let in_image = |topic: &Topic| topic.each_partition().map(|(id, _)| id).collect::<Vec<_>>();
    if changes.everything {
        return view
            .image
            .topics
            .values()
            .flat_map(in_image)
            .chain(view.hosted.keys().copied())
            .collect();
    }
    let mut affected = changes.partitions.clone();
    for &topic in &changes.topics {
        affected.extend(view.hosted.range(all_of(topic)).map(|(&id, _)| id));
    }
    affected
}

fn all_of(topic: TopicId) -> std::ops::RangeInclusive<PartitionId> {
    PartitionId { topic, index: 0 }..=PartitionId { topic, index: i32::MAX }
}

fn assignment(image: &Image, state: &metadata::Partition, config: &PartitionConfig) -> Assignment {
    let members = state.replicas.iter().map(|&id| {
        let broker = image.brokers.get(&id);
        Member {
            id,
            epoch: broker.map_or(BrokerEpoch::NONE, |broker| broker.epoch),
            is_active: image.can_serve(state, id),
            in_isr: state.isr.contains(&id),
        }
    });
    Assignment {
        leader: state.leader,
        leader_epoch: state.leader_epoch,
        partition_epoch: state.partition_epoch,
        members: members.collect(),
        min_isr: effective_min_isr(config.topic.min_insync_replicas, state.replicas.len()),
        is_recovering: state.is_recovering,
        is_handing_over: state.successor.is_some(),
    }
}
