//! Between the cluster's partitions and the classic protocol's [embedded](protocol::embedded) messages.

use bytes::Bytes;
use metadata::Image;
use protocol::PartitionId;
use protocol::embedded::{Assignment, encode, version_of};
use protocol::messages::TopicPartitions;

use crate::assign::by_topic;

/// The protocol type of groups whose members use these formats.
pub const CONSUMER: &str = "consumer";

/// In the version of the subscription that the member sent.
pub fn encode_assignment(
    partitions: impl Iterator<Item = PartitionId>,
    subscription: &[u8],
    image: &Image,
) -> Bytes {
    let topics = by_topic(partitions).into_iter().filter_map(|topic| {
        let name = image.topics.get(&topic.id)?.name.to_string();
        Some(TopicPartitions { name, partitions: topic.partitions })
    });
    let version = version_of(subscription).unwrap_or(0);
    encode(&Assignment { topics: topics.collect(), user_data: None }, version)
}

/// Those of the partitions that exist.
pub fn resolve<'a>(
    topics: &'a [TopicPartitions],
    image: &'a Image,
) -> impl Iterator<Item = PartitionId> + 'a {
    let known = topics.iter().filter_map(|it| Some((image.topic_named(&it.name)?, &it.partitions)));
    known.flat_map(|(topic, indexes)| {
        let real = indexes.iter().filter(|&&index| topic.partition(index).is_some());
        real.map(|&index| PartitionId { topic: topic.id, index })
    })
}
