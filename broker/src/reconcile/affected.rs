//! Which partitions new metadata has touched.

use std::ops::RangeInclusive;

use metadata::{Changes, Image};
use protocol::{BrokerId, PartitionId, TopicId};

use crate::view::View;

/// In order. They are hosted in `old`, or in the image.
pub fn affected(old: &View, image: &Image, changes: &Changes) -> Vec<PartitionId> {
    let hosted_of = |topic| old.hosted.range(all_of(topic)).map(|(&id, _)| id);
    let mut affected = Vec::new();
    if changes.everything {
        affected = differing(&old.image, image);
        let removed = old.image.topics.keys().filter(|id| !image.topics.contains_key(id));
        affected.extend(removed.copied().flat_map(hosted_of));
    } else {
        affected.extend(&changes.partitions);
        affected.extend(changes.topics.iter().copied().flat_map(hosted_of));
    }
    affected.sort();
    affected.dedup();
    affected
}

pub fn all_of(topic: TopicId) -> RangeInclusive<PartitionId> {
    PartitionId { topic, index: 0 }..=PartitionId { topic, index: i32::MAX }
}

/// Whether the settings that topics inherit are the same.
pub fn has_same_defaults(old: &Image, new: &Image) -> bool {
    old.cluster_settings == new.cluster_settings && old.broker_settings == new.broker_settings
}

/// Those of `new` with another state, other settings, or a replica whose broker has changed.
fn differing(old: &Image, new: &Image) -> Vec<PartitionId> {
    let ids = old.brokers.keys().chain(new.brokers.keys()).copied();
    let brokers: Vec<BrokerId> =
        ids.filter(|id| old.brokers.get(id) != new.brokers.get(id)).collect();
    let (has_same_defaults, mut found) = (has_same_defaults(old, new), Vec::new());
    for topic in new.topics.values() {
        let alike = old
            .topics
            .get(&topic.id)
            .filter(|it| has_same_defaults && it.settings == topic.settings);
        let mut old_states = alike.into_iter().flat_map(|it| &it.partitions);
        for (id, state) in topic.each_partition() {
            if old_states.next() != Some(state)
                || state.replicas.iter().any(|it| brokers.contains(it))
            {
                found.push(id);
            }
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use metadata::{Broker, BrokerState, Partition, Record, Scope};
    use protocol::{BrokerEpoch, Uuid};

    use super::*;

    fn broker(id: i32, state: BrokerState) -> Record {
        Record::Broker(Arc::new(Broker {
            id: BrokerId(id),
            epoch: BrokerEpoch(1),
            incarnation: Uuid(1),
            listeners: Vec::new(),
            rack: None,
            heartbeat_interval_ms: 0,
            features: Vec::new(),
            state,
        }))
    }

    fn partition(topic: u128, index: i32, replica: i32) -> Record {
        let state = Arc::new(Partition { replicas: vec![BrokerId(replica)], ..Default::default() });
        Record::Partition { id: PartitionId { topic: Uuid(topic), index }, state }
    }

    #[test]
    fn only_partitions_whose_state_settings_or_brokers_differ_are_affected() {
        let setting = |scope| Record::Setting { scope, key: "k".into(), value: Some("v".into()) };
        let topic = |id: u128| Record::Topic { id: Uuid(id), name: id.to_string().into() };
        let (active, mut old) = (BrokerState::Active, Image::default());
        let records = [broker(1, active), broker(2, active), topic(7), topic(8)];
        for record in records
            .into_iter()
            .chain([(7, 0, 1), (7, 1, 2), (8, 0, 1)].map(|(a, b, c)| partition(a, b, c)))
        {
            old.apply(record).unwrap();
        }
        let cases: [(Record, &[(u128, i32)]); 8] = [
            (broker(3, active), &[]),
            (partition(7, 0, 1), &[]),
            (broker(2, BrokerState::Fenced), &[(7, 1)]),
            (Record::RemoveBroker(BrokerId(1)), &[(7, 0), (8, 0)]),
            (partition(7, 1, 1), &[(7, 1)]),
            (partition(8, 1, 1), &[(8, 1)]),
            (setting(Scope::Topic(Uuid(8))), &[(8, 0)]),
            (setting(Scope::Cluster), &[(7, 0), (7, 1), (8, 0)]),
        ];
        for (record, expected) in cases {
            let mut new = old.clone();
            new.apply(record.clone()).unwrap();
            let found =
                Vec::from_iter(differing(&old, &new).iter().map(|id| (id.topic.0, id.index)));
            assert_eq!(found, expected, "{record:?}");
        }
    }
}
