//! One run of an assignor, which can take place away from the coordinator.
//!
//! Its time grows with the partitions times the distinct subscriptions, and nothing limits either.
//! So it has its own copy of all that it reads, and the group carries on meanwhile.

use std::collections::BTreeMap;
use std::sync::Arc;

use metadata::Image;
use metadata::settings::Assignor;
use protocol::PartitionId;

use super::subscriptions::Subscriptions;
use crate::Name;
use crate::assign::{Problem, Subscriber, assign};
use crate::stored::Profile;

/// Work for the driver, which hands the result to [`crate::Groups::note_assigned`].
pub struct Assignment {
    pub(super) group_id: Name,
    pub(super) run: Run,
    pub(super) assignor: Assignor,
    pub(super) image: Image,
    pub(super) subscriptions: Subscriptions,
    /// Each with its last target, in order of member id.
    pub(super) members: Vec<(Arc<Profile>, Vec<PartitionId>)>,
}

pub struct Assigned {
    pub(crate) group_id: Name,
    pub(super) run: Run,
    /// In the order of the members.
    pub(super) targets: Vec<Vec<PartitionId>>,
}

/// Holds the epoch that is assigned for. That alone would not name a run: a group can be made again,
/// or loaded without its last records.
#[derive(Clone)]
pub(super) struct Run(Arc<i32>);

impl Run {
    pub fn new(epoch: i32) -> Self {
        Self(Arc::new(epoch))
    }

    pub fn epoch(&self) -> i32 {
        *self.0
    }

    pub fn is(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

impl Assignment {
    pub fn group_id(&self) -> Name {
        self.group_id.clone()
    }

    /// If not, its group has let go of the run, and would drop the result.
    pub fn is_awaited(&self) -> bool {
        Arc::strong_count(&self.run.0) > 1
    }

    pub fn run(self) -> Assigned {
        let targets = assign(self.assignor, &self.problem());
        Assigned { group_id: self.group_id, run: self.run, targets }
    }

    fn problem(&self) -> Problem<'_> {
        let names = self.subscriptions.topics().into_iter();
        let topics: Vec<_> = names.filter_map(|name| self.image.topic_named(name)).collect();
        let place = |name: &str| topics.binary_search_by_key(&name, |topic| &topic.name).ok();
        let (mut known, mut subscriptions) = (BTreeMap::new(), Vec::new());
        let members = self.members.iter().map(|(profile, previous)| {
            let key = (&profile.topic_names, &profile.topic_regex);
            let subscription = *known.entry(key).or_insert_with(|| {
                let names = self.subscriptions.topics_of(profile).into_iter();
                subscriptions.push(names.filter_map(place).collect());
                subscriptions.len() - 1
            });
            Subscriber { subscription, instance_id: profile.instance_id.as_deref(), previous }
        });
        let members = members.collect();
        let topics = topics.iter().map(|topic| (topic.id, topic.partitions.len())).collect();
        Problem { topics, subscriptions, members }
    }
}
