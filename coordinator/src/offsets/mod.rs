//! A group's committed offsets.

mod commit;
mod fetch;
mod partitions;
mod pending;
mod remove;

use std::collections::BTreeMap;

use metadata::{Image, Topic};
use protocol::{ErrorCode, Offset, PartitionId, TopicId};

use crate::stored::Committed;
use crate::{Groups, Name};
use partitions::Partitions;
pub use pending::Involved;
use pending::Pending;

/// Of OffsetCommit and of OffsetFetch.
const FIRST_VERSION_WITH_IDS: i16 = 10;

/// By the topic's name, as the records are. The id in each tells a topic from an earlier namesake.
#[derive(Default)]
pub struct Offsets {
    topics: BTreeMap<Name, Partitions>,
    pending: Pending,
}

impl Offsets {
    pub fn is_empty(&self) -> bool {
        self.topics.is_empty() && self.pending.0.is_empty()
    }

    pub fn set(&mut self, topic: &str, index: i32, committed: Committed) {
        self.pending.remove(topic, index);
        match self.topics.get_mut(topic) {
            Some(partitions) => partitions.set(index, committed),
            None => self.topics.entry(topic.into()).or_default().set(index, committed),
        }
    }

    /// False if there was nothing to remove.
    pub fn remove(&mut self, topic: &str, index: i32) -> bool {
        let was_pending = self.pending.remove(topic, index);
        let Some(partitions) = self.topics.get_mut(topic) else { return was_pending };
        let removed = partitions.remove(index);
        if partitions.is_empty() {
            self.topics.remove(topic);
        }
        was_pending || removed.is_some()
    }
}

impl Groups {
    /// Each group's committed offsets in the partitions that exist.
    pub fn positions(&self, image: &Image) -> Vec<(Name, Vec<(PartitionId, Offset)>)> {
        let of_group = |offsets: &Offsets| {
            let mut positions = Vec::new();
            for (name, partitions) in &offsets.topics {
                let Some(topic) = image.topic_named(name) else { continue };
                let current = partitions.iter().filter(|(index, it)| {
                    it.is_for(Some(topic))
                        && it.offset.is_some()
                        && topic.partition(*index).is_some()
                });
                positions.extend(current.map(|(index, it)| {
                    (PartitionId { topic: topic.id, index: *index }, it.offset)
                }));
            }
            positions
        };
        self.groups.values().map(|group| (group.id.clone(), of_group(&group.offsets))).collect()
    }
}

impl Committed {
    fn is_for(&self, topic: Option<&Topic>) -> bool {
        topic.is_some_and(|topic| !self.topic_id.is_some() || self.topic_id == topic.id)
    }
}

fn find_topic<'a>(
    image: &'a Image,
    name: &str,
    id: TopicId,
    version: i16,
) -> Result<&'a Topic, ErrorCode> {
    match version >= FIRST_VERSION_WITH_IDS {
        true => image.topics.get(&id).ok_or(ErrorCode::UNKNOWN_TOPIC_ID),
        false => image.topic_named(name).ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION),
    }
}
