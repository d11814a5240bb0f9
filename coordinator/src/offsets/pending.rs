//! Offsets that were committed within transactions which have not ended.
//!
//! Of a partition's records that count, the last in the log holds, whenever their markers came. That
//! is also what compaction keeps.

use std::collections::{BTreeMap, BTreeSet};

use protocol::records::Marker;

use super::Offsets;
use crate::stored::Committed;
use crate::{Groups, Name};

/// For each partition, the producers and their offsets, in the log's order.
#[derive(Default)]
pub struct Pending(pub(super) BTreeMap<(Name, i32), Vec<(i64, Committed)>>);

impl Pending {
    pub fn contains(&self, topic: &str, index: i32) -> bool {
        !self.0.is_empty() && self.0.contains_key(&(topic.into(), index))
    }

    /// A later record has made them void. False if there were none.
    pub fn remove(&mut self, topic: &str, index: i32) -> bool {
        !self.0.is_empty() && self.0.remove(&(topic.into(), index)).is_some()
    }
}

/// The groups in which each producer may have some.
#[derive(Default)]
pub struct Involved(BTreeMap<i64, BTreeSet<Name>>);

impl Involved {
    pub fn note(&mut self, producer_id: i64, group_id: &str) {
        self.0.entry(producer_id).or_default().insert(group_id.into());
    }

    pub fn take(&mut self, producer_id: i64) -> BTreeSet<Name> {
        self.0.remove(&producer_id).unwrap_or_default()
    }
}

impl Offsets {
    pub fn set_pending(&mut self, producer_id: i64, topic: &str, index: i32, committed: Committed) {
        let writers = self.pending.0.entry((topic.into(), index)).or_default();
        writers.retain(|&(id, _)| id != producer_id);
        writers.push((producer_id, committed));
    }

    pub fn settle(&mut self, marker: &Marker) {
        self.pending.0.retain(|(topic, index), writers| {
            if let Some(place) = writers.iter().position(|&(id, _)| id == marker.producer_id) {
                let (_, committed) = writers.remove(place);
                if marker.is_commit {
                    writers.drain(..place);
                    self.topics.entry(topic.clone()).or_default().set(*index, committed);
                }
            }
            !writers.is_empty()
        });
    }
}

impl Groups {
    /// The marker has been appended to the groups' log.
    pub fn note_marker(&mut self, marker: &Marker) {
        for id in self.involved.take(marker.producer_id) {
            self.with(&id, |group, _| group.offsets.settle(marker));
        }
    }
}
