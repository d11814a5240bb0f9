//! What consumers put into the opaque fields of the classic protocol.

use bytes::Bytes;
use metadata::Image;
use protocol::messages::TopicPartitions;
use protocol::wire::{Reader, Wire, Writer};
use protocol::{PartitionId, messages};

use crate::assign::by_topic;

/// The protocol type of groups whose members use these formats.
pub const CONSUMER: &str = "consumer";
/// Later versions only add fields at the end.
const NEWEST_VERSION: i16 = 3;

messages! {
    Subscription {
        topics: Vec<String>;
        user_data: Option<Bytes>;
        owned: Vec<TopicPartitions>, in 1..;
        generation: i32, in 2.., or -1;
        rack: Option<String>, in 3..;
    }
    Assignment {
        topics: Vec<TopicPartitions>;
        user_data: Option<Bytes>;
    }
}

fn version_of(bytes: &[u8]) -> Option<i16> {
    let version = i16::from_be_bytes(*bytes.first_chunk()?);
    (version >= 0).then_some(version.min(NEWEST_VERSION))
}

pub fn decode<T: Wire>(bytes: &Bytes) -> Option<T> {
    let version = version_of(bytes)?;
    Reader::new(bytes.slice(2..), version, false).read().ok()
}

/// Reads only what version 0 has: some clients claim a later one, and leave out its fields.
pub fn subscribed_topics(bytes: &Bytes) -> Option<Vec<String>> {
    version_of(bytes)?;
    Reader::new(bytes.slice(2..), 0, false).read().ok().map(|it: Subscription| it.topics)
}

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
    let mut to = Writer::new(version, false);
    to.write(&version);
    to.write(&Assignment { topics: topics.collect(), user_data: None });
    to.into_bytes()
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
