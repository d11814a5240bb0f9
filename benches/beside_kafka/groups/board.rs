//! What a group's members share with the benchmark: its orders, and who owns which partition.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64, AtomicUsize};
use std::time::Instant;

use parking_lot::Mutex;

use crate::cluster::Topic;

pub struct Board {
    pub group_id: String,
    pub topic: Topic,
    pub wants_commits: AtomicBool,
    /// The mean pause after each commit.
    pub pause_ms: AtomicU64,
    pub is_over: AtomicBool,
    /// The members that may have a commit under way.
    pub committing_count: AtomicUsize,
    pub commit_count: AtomicU64,
    /// The last acknowledged commit of each partition.
    pub offsets: Vec<AtomicI64>,
    pub owners: Mutex<Owners>,
}

#[derive(Default)]
pub struct Owners {
    is_owned: Vec<bool>,
    /// How many partitions each member has.
    shares: Vec<usize>,
    /// Since when every partition has had an owner, and every member an even share.
    pub settled_at: Option<Instant>,
    /// When a JoinGroup was last sent.
    pub last_join_at: Option<Instant>,
}

impl Board {
    pub fn new(group_id: &str, topic: &Topic) -> Self {
        let is_owned = vec![false; topic.partition_count];
        Self {
            group_id: group_id.to_owned(),
            topic: topic.clone(),
            wants_commits: false.into(),
            pause_ms: 0.into(),
            is_over: false.into(),
            committing_count: 0.into(),
            commit_count: 0.into(),
            offsets: (0..topic.partition_count).map(|_| (-1).into()).collect(),
            owners: Mutex::new(Owners { is_owned, ..Default::default() }),
        }
    }
}

impl Owners {
    /// Returns the seat of a new member.
    pub fn add_seat(&mut self) -> usize {
        self.settled_at = None;
        self.shares.push(0);
        self.shares.len() - 1
    }

    pub fn exchange(&mut self, seat: usize, old: &[i32], new: &[i32]) {
        old.iter().for_each(|&index| self.is_owned[index as usize] = false);
        for &index in new {
            let was_owned = std::mem::replace(&mut self.is_owned[index as usize], true);
            assert!(!was_owned, "partition {index} has two owners");
        }
        self.shares[seat] = new.len();
        let (total, members) = (self.is_owned.len(), self.shares.len());
        let even = total / members..=total.div_ceil(members);
        let is_settled = self.shares.iter().all(|share| even.contains(share))
            && self.shares.iter().sum::<usize>() == total;
        self.settled_at = is_settled.then(|| self.settled_at.unwrap_or_else(Instant::now));
    }
}
