//! Making the hosted partitions match the metadata.

mod affected;
mod topics;

use std::sync::Arc;

use metadata::{Changes, Image, Topic};
use protocol::{BrokerEpoch, Offset, PartitionId};
use replication::{Assignment, Policy, Replica};
use storage::{Log, LogName};

use crate::Broker;
use crate::config::PartitionConfig;
use crate::deletion::Deleter;
use crate::fetchers::Fetchers;
use crate::pacing::Pacer;
use crate::partition::Partition;
use crate::recovery::{Recovered, Unclaimed};
use crate::view::{Hosted, View};
use affected::affected;
use topics::Topics;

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

    /// `recovered` holds the logs found at start, and is left without them. If this is dropped
    /// midway, each log is still in `recovered` or in the view.
    pub async fn apply(&mut self, image: Image, changes: &Changes, recovered: &mut Recovered) {
        let (broker, old) = (self.broker.clone(), self.broker.view.load_full());
        let (me, mut pacer) = (broker.config.node_id, Pacer::default());
        if changes.everything {
            broker.commons.set_rates(image.layers(&broker.config).live_config());
        }
        let mut view = View { image: image.clone(), hosted: old.hosted.clone() };
        let mut topics = Topics::new(&broker.config, &old, &image);
        let assigned = |id| image.partition(id).filter(|(_, state)| state.replicas.contains(&me));
        let (mut added, mut removed) = (Vec::new(), Vec::new());
        for id in affected(&old, &image, changes) {
            match (old.hosted.get(&id), assigned(id)) {
                (Some(hosted), Some((topic, state))) => {
                    let (config, assignment) = topics.terms_of(topic, state);
                    self.assign(&hosted.partition, state, assignment, config, &image);
                    if !Arc::ptr_eq(&hosted.config, config) {
                        view.hosted.insert(id, Hosted { config: config.clone(), ..hosted.clone() });
                    }
                }
                (Some(hosted), None) => removed.push(hosted.partition.clone()),
                (None, Some((topic, state))) => added.push((id, topic, state)),
                (None, None) => {}
            }
            pacer.step().await;
        }

        // Removals come first: a topic made again under the same name needs the same directory.
        let (unclaimed, unread_dir) = (&mut recovered.logs, recovered.unread_dir.take());
        for (_, stray) in unclaimed.extract_if(.., |&id, _| assigned(id).is_none()) {
            self.deleter.delete_stray(stray);
        }
        for partition in removed {
            view.hosted.remove(&partition.name.partition);
            self.dir_loads[partition.dir] -= 1;
            self.fetchers.stop_following(partition.name.partition);
            self.deleter.delete(partition);
        }
        unclaimed.values().for_each(|found| self.dir_loads[found.dir] += 1);
        for (id, topic, state) in added {
            let (config, assignment) = topics.terms_of(topic, state);
            // An empty log elsewhere would stand in for one that may hold the only copy.
            let found = unclaimed.remove(&id);
            let found = found.unwrap_or_else(|| self.new_log(id, topic, config, unread_dir));
            let partition = self.host_partition(config, found);
            self.assign(&partition, state, assignment, config, &image);
            view.hosted.insert(id, Hosted { partition, config: config.clone() });
        }
        broker.view.store(Arc::new(view));
        self.fetchers.give_orders();
        let dirs = &broker.commons.dirs;
        if unread_dir.is_some() || dirs.alarms.get() > 0 {
            dirs.raise_alarm();
        }
    }

    fn assign(
        &mut self,
        partition: &Arc<Partition>,
        state: &metadata::Partition,
        assignment: Assignment,
        config: &Arc<PartitionConfig>,
        image: &Image,
    ) {
        partition.note_place(state, &assignment);
        partition.assign(assignment, config);
        match state.offline.contains(&self.broker.config.node_id) {
            true => self.fetchers.stop_following(partition.name.partition),
            false => self.fetchers.follow(partition, state, image),
        }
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
