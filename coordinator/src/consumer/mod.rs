//! A group under the consumer protocol (KIP-848).
//!
//! Three epochs chase each other. The group's rises when members or topics change. The target's
//! catches up when the assignor has run. Each member's catches up when it has given up what the
//! target gives to others. No partition is handed to a member while another holds it.

mod assignment;
mod classic_members;
mod heartbeat;
mod holding;
mod members;
mod pattern;
mod stored;
mod subscriptions;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use protocol::{ErrorCode, PartitionId};

pub use assignment::{Assigned, Assignment};
pub use classic_members::profile_of;
pub use heartbeat::check_heartbeat;
pub use holding::{Holding, Stage};
pub use members::check_room;
pub use pattern::compile;
pub use stored::StoredConsumer;
use subscriptions::Subscriptions;
use target::Assigning;

use crate::classic::reason;
use crate::deadlines::{Deadlines, earliest};
use crate::stored::Profile;
use crate::tally::Tally;
use crate::{Name, Step};

/// As in Kafka. A member's epoch of 0 means that it is joining, so no target has that.
const FIRST_EPOCH: i32 = 1;

pub struct Consumer {
    pub id: Name,
    pub epoch: i32,
    pub target_epoch: i32,
    pub members: BTreeMap<Name, Member>,
    pub subscriptions: Subscriptions,
    /// The members that speak the classic protocol.
    pub classic_count: usize,
    /// Of the subscribed topics and their sizes, when the epoch last rose.
    topics_hash: i64,
    instances: BTreeMap<String, Name>,
    /// What members hold, or have yet to give up.
    held: BTreeSet<PartitionId>,
    /// The members that have reached their target.
    settled_count: usize,
    /// The assignors that members ask for, and the protocols of the classic ones.
    votes: Tally,
    classic_support: Tally,
    /// When the assignor last ran, and when it is to run again.
    assigned_ms: Option<u64>,
    assignment_due_ms: Option<u64>,
    assigning: Option<Assigning>,
    deadlines: Deadlines,
}

#[derive(Default)]
pub struct Member {
    pub profile: Arc<Profile>,
    /// Sorted.
    pub target: Vec<PartitionId>,
    pub holding: Holding,
    /// Among the members of the assignor's latest run, if it was one of them.
    place: Option<usize>,
    expires_ms: u64,
    /// What it must do within its rebalance time-out, and by when.
    duty: Option<(u64, &'static str)>,
}

impl Member {
    pub fn is_classic(&self) -> bool {
        self.profile.classic.0.is_some()
    }

    pub fn stale_epoch_error(&self) -> ErrorCode {
        if self.is_classic() {
            ErrorCode::ILLEGAL_GENERATION
        } else {
            ErrorCode::STALE_MEMBER_EPOCH
        }
    }

    fn deadline_ms(&self) -> u64 {
        self.duty.map_or(self.expires_ms, |(by_ms, _)| by_ms.min(self.expires_ms))
    }
}

impl Consumer {
    fn new(id: &Name, epoch: i32, target_epoch: i32) -> Self {
        Self {
            id: id.clone(),
            epoch,
            target_epoch,
            members: BTreeMap::new(),
            subscriptions: Subscriptions::default(),
            classic_count: 0,
            topics_hash: 0,
            instances: BTreeMap::new(),
            held: BTreeSet::new(),
            settled_count: 0,
            votes: Tally::default(),
            classic_support: Tally::default(),
            assigned_ms: None,
            assignment_due_ms: None,
            assigning: None,
            deadlines: Deadlines::default(),
        }
    }

    pub fn is_settled(&self) -> bool {
        self.epoch == self.target_epoch && self.settled_count == self.members.len()
    }

    pub fn is_held(&self, id: PartitionId) -> bool {
        self.held.contains(&id)
    }

    pub fn state_name(&self) -> &'static str {
        match self.is_settled() {
            _ if self.members.is_empty() => "Empty",
            true => "Stable",
            false if self.epoch > self.target_epoch => "Assigning",
            false => "Reconciling",
        }
    }

    pub fn next_deadline_ms(&self) -> Option<u64> {
        earliest(self.deadlines.next_ms(), self.assignment_due_ms)
    }

    fn renew_session(&mut self, id: &Name, step: &Step<'_>) {
        let Some(member) = self.members.get_mut(id) else { return };
        member.expires_ms = match &member.profile.classic.0 {
            Some(terms) => step.after(terms.session_timeout_ms),
            None => step.now_ms + step.times_of(&self.id).session_ms,
        };
        self.deadlines.arm(id, member.deadline_ms());
    }

    /// `what` completes "did not ... in time".
    fn set_duty(&mut self, id: &Name, what: Option<&'static str>, step: &Step<'_>) {
        let Some(member) = self.members.get_mut(id) else { return };
        member.duty = what.map(|what| (step.after(member.profile.rebalance_timeout_ms), what));
        if let Some((by_ms, _)) = member.duty {
            self.deadlines.arm(id, by_ms);
        }
    }

    pub fn tick(&mut self, step: &mut Step<'_>) {
        let mut causes = Vec::new();
        while let Some(id) = self.deadlines.take_due(step.now_ms) {
            let Some(member) = self.members.get(&id) else { continue };
            let what = match member.duty {
                Some((by_ms, what)) if by_ms <= step.now_ms => format!("did not {what} in time"),
                _ if member.expires_ms <= step.now_ms => {
                    "was silent for a whole session".to_owned()
                }
                _ => {
                    self.deadlines.arm(&id, member.deadline_ms());
                    continue;
                }
            };
            self.remove(&id, step);
            causes.push(reason(&id, &what, &None));
        }
        if !causes.is_empty() {
            self.raise_epoch(&causes.join("; "), step);
        }
        self.assign_if_due(step);
    }
}
