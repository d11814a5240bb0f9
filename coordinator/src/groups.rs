//! The groups of one partition, and what happens to them without a request.

use std::collections::{BTreeMap, BTreeSet};

use protocol::Uuid;

use crate::classic::Classic;
use crate::consumer::Consumer;
use crate::deadlines::Deadlines;
use crate::offsets::{Involved, Offsets};
use crate::{Assigned, Name, Step};

pub struct Groups {
    pub(crate) groups: BTreeMap<Name, Group>,
    pub(crate) ids: Ids,
    pub(crate) involved: Involved,
    deadlines: Deadlines,
    next_expiry_ms: u64,
    news: TopicNews,
}

pub(crate) struct Group {
    pub id: Name,
    pub membership: Membership,
    pub offsets: Offsets,
}

/// A group that only stores offsets is an empty classic one, as in Kafka.
pub(crate) enum Membership {
    Classic(Box<Classic>),
    Consumer(Box<Consumer>),
}

/// The topics that were made, deleted or given more partitions since groups last looked.
pub(crate) enum TopicNews {
    Of(BTreeSet<Name>),
    Any,
}

/// The source of new members' ids.
pub(crate) struct Ids(u128);

impl Ids {
    pub fn next(&mut self) -> Uuid {
        // An odd stride visits every value before it repeats one.
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835);
        Uuid::from_random(self.0.to_be_bytes())
    }

    /// In Kafka's form, by which operators know a member: its client or instance id, and a UUID.
    pub fn next_classic(&mut self, prefix: &str) -> Name {
        let hex = format!("{:032x}", self.next().0);
        let parts = [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]];
        format!("{prefix:.1000}-{}", parts.join("-")).into()
    }
}

impl From<Classic> for Membership {
    fn from(classic: Classic) -> Self {
        Self::Classic(Box::new(classic))
    }
}

impl Group {
    pub fn has_members(&self) -> bool {
        match &self.membership {
            Membership::Classic(classic) => !classic.is_empty(),
            Membership::Consumer(consumer) => !consumer.members.is_empty(),
        }
    }

    /// Leaves only the offsets. The group must have no members.
    pub fn forget_membership(&mut self, step: &mut Step<'_>) {
        match &self.membership {
            Membership::Classic(classic) => classic.delete_record(step),
            Membership::Consumer(consumer) => consumer.delete_records(step),
        }
        self.membership = Classic::new(&self.id).into();
    }

    fn next_deadline_ms(&self) -> Option<u64> {
        match &self.membership {
            Membership::Classic(classic) => classic.next_deadline_ms(),
            Membership::Consumer(consumer) => consumer.next_deadline_ms(),
        }
    }

    /// It has no record, and nothing to remember.
    fn is_void(&self) -> bool {
        self.offsets.is_empty()
            && matches!(&self.membership, Membership::Classic(classic) if classic.is_void())
    }
}

impl Groups {
    pub(crate) fn new(loaded: Vec<Group>, involved: Involved, seed: u128, step: &Step<'_>) -> Self {
        let mut groups = Self {
            groups: BTreeMap::new(),
            ids: Ids(seed),
            involved,
            deadlines: Deadlines::default(),
            next_expiry_ms: step.now_ms.saturating_add(step.config.retention_check_interval_ms),
            news: TopicNews::Any,
        };
        for group in loaded.into_iter().filter(|group| !group.is_void()) {
            if let Some(at_ms) = group.next_deadline_ms() {
                groups.deadlines.arm(&group.id, at_ms);
            }
            groups.groups.insert(group.id.clone(), group);
        }
        groups
    }

    pub fn count(&self) -> usize {
        self.groups.len()
    }

    /// Lets `change` at a group, which starts out void if there is none, and is dropped if it ends so.
    pub(crate) fn with<T>(
        &mut self,
        id: &str,
        change: impl FnOnce(&mut Group, &mut Ids) -> T,
    ) -> T {
        let group = match self.groups.get_mut(id) {
            Some(group) => group,
            None => {
                let id = Name::from(id);
                let (membership, offsets) = (Classic::new(&id).into(), Offsets::default());
                self.groups.entry(id.clone()).or_insert(Group { id, membership, offsets })
            }
        };
        let result = change(group, &mut self.ids);
        if group.is_void() {
            self.deadlines.cancel(id);
            self.groups.remove(id);
        } else if let Some(at_ms) = group.next_deadline_ms() {
            self.deadlines.arm(&group.id, at_ms);
        }
        result
    }

    /// These topics were made, deleted or given more partitions. The next tick acts on it.
    pub fn note_topics(&mut self, names: &BTreeSet<Name>) {
        if let TopicNews::Of(known) = &mut self.news {
            known.extend(names.iter().cloned());
        }
    }

    /// An assignor has run. The next tick acts on it.
    pub fn note_assigned(&mut self, assigned: Assigned) {
        self.with(&assigned.group_id.clone(), |group, _| {
            if let Membership::Consumer(consumer) = &mut group.membership {
                consumer.note_assigned(assigned);
            }
        });
    }

    fn has_news(&self) -> bool {
        !matches!(&self.news, TopicNews::Of(names) if names.is_empty())
    }

    /// When [`Self::tick`] next has something to do.
    pub fn next_deadline_ms(&self) -> u64 {
        match self.has_news() {
            true => 0,
            false => self.deadlines.next_ms().unwrap_or(u64::MAX).min(self.next_expiry_ms),
        }
    }

    /// Does all that is due, or nothing if it cannot write.
    pub fn tick(&mut self, step: &mut Step<'_>) {
        if !step.can_write {
            return;
        }
        if self.has_news() {
            let news = std::mem::replace(&mut self.news, TopicNews::Of(BTreeSet::new()));
            self.each_group(step, |group, step| {
                group.offsets.drop_deleted_topics(&group.id, &news, step);
                if let Membership::Consumer(consumer) = &mut group.membership {
                    consumer.follow_topics(&news, step);
                }
            });
        }
        while let Some(id) = self.deadlines.take_due(step.now_ms) {
            self.with(&id, |group, _| {
                match &mut group.membership {
                    Membership::Classic(classic) => classic.tick(step),
                    Membership::Consumer(consumer) => consumer.tick(step),
                }
                group.downgrade_if_all_classic(step);
            });
            step.out.journal.may_end_batch();
        }
        if self.next_expiry_ms <= step.now_ms {
            self.next_expiry_ms =
                step.now_ms.saturating_add(step.config.retention_check_interval_ms);
            self.each_group(step, Group::expire);
        }
    }

    fn each_group(&mut self, step: &mut Step<'_>, visit: impl Fn(&mut Group, &mut Step<'_>)) {
        self.groups.retain(|id, group| {
            visit(group, step);
            step.out.journal.may_end_batch();
            match group.next_deadline_ms() {
                Some(at_ms) => self.deadlines.arm(id, at_ms),
                None => self.deadlines.cancel(id),
            }
            !group.is_void()
        });
    }
}
