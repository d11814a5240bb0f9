//! The assignors of the consumer protocol.

mod range;
#[cfg(test)]
mod tests;
mod uniform;

use metadata::settings::Assignor;
use protocol::messages::PartitionsOfTopic;
use protocol::{PartitionId, TopicId};

pub struct Problem<'a> {
    /// Each with its number of partitions.
    pub topics: Vec<(TopicId, usize)>,
    /// The distinct ones, as sorted places in `topics`. Most groups have only one.
    pub subscriptions: Vec<Vec<usize>>,
    /// In order of member id.
    pub members: Vec<Subscriber<'a>>,
}

pub struct Subscriber<'a> {
    /// A place in `subscriptions`.
    pub subscription: usize,
    pub instance_id: Option<&'a str>,
    /// Its last target, which may hold partitions that are gone.
    pub previous: &'a [PartitionId],
}

/// Each member's partitions, sorted.
pub fn assign(assignor: Assignor, problem: &Problem<'_>) -> Vec<Vec<PartitionId>> {
    let mut targets = match assignor {
        Assignor::Uniform => uniform::assign(problem),
        Assignor::Range => range::assign(problem),
    };
    targets.iter_mut().for_each(|target| target.sort_unstable());
    targets
}

/// Gathers neighbours of the same topic.
pub fn by_topic(partitions: impl Iterator<Item = PartitionId>) -> Vec<PartitionsOfTopic> {
    let mut topics: Vec<PartitionsOfTopic> = Vec::new();
    for PartitionId { topic, index } in partitions {
        match topics.last_mut().filter(|last| last.id == topic) {
            Some(last) => last.partitions.push(index),
            None => topics.push(PartitionsOfTopic { id: topic, partitions: vec![index] }),
        }
    }
    topics
}
