//! From the metadata to a partition's settings and assignment, worked out once for many.

use std::sync::Arc;

use metadata::settings::{NodeConfig, Overrides};
use metadata::{Image, Memo, Topic};
use protocol::{BrokerEpoch, TopicId, effective_min_isr};
use replication::{Assignment, Member};

use super::affected::{all_of, has_same_defaults};
use crate::config::PartitionConfig;
use crate::view::View;

/// It is quickest if each topic's partitions come in a row.
pub struct Topics<'a> {
    node: &'a NodeConfig,
    old: &'a View,
    image: &'a Image,
    has_same_defaults: bool,
    /// The last settings that were parsed. Topics often have the same.
    parsed: Option<(Arc<Overrides>, Arc<PartitionConfig>)>,
    current: Option<(TopicId, Arc<PartitionConfig>, Memo<Assignment>)>,
}

impl<'a> Topics<'a> {
    pub fn new(node: &'a NodeConfig, old: &'a View, image: &'a Image) -> Self {
        let has_same_defaults = has_same_defaults(&old.image, image);
        Self { node, old, image, has_same_defaults, parsed: None, current: None }
    }

    /// The settings are the very ones that the topic had, if they are no different.
    pub fn terms_of(
        &mut self,
        topic: &Topic,
        state: &Arc<metadata::Partition>,
    ) -> (&Arc<PartitionConfig>, Assignment) {
        let current = match self.current.take() {
            Some(current) if current.0 == topic.id => current,
            _ => (topic.id, self.config_of(topic), Memo::default()),
        };
        let (_, config, assignments) = self.current.insert(current);
        let assignment = assignments.get_or(state, || assignment(self.image, state, config));
        (config, assignment.clone())
    }

    fn config_of(&mut self, topic: &Topic) -> Arc<PartitionConfig> {
        let old = self.old.hosted.range(all_of(topic.id)).next().map(|(_, it)| &it.config);
        let old_settings = self.old.image.topics.get(&topic.id).map(|it| &it.settings);
        if let Some(old) = old
            && self.has_same_defaults
            && old_settings == Some(&topic.settings)
        {
            return old.clone();
        }
        self.parsed.take_if(|(settings, _)| *settings != topic.settings);
        let (_, new) = self.parsed.get_or_insert_with(|| {
            let config = PartitionConfig::new(self.node, self.image, &topic.settings);
            (topic.settings.clone(), Arc::new(config))
        });
        old.filter(|old| *old == new).unwrap_or(new).clone()
    }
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
