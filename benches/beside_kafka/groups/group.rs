//! A group as the benchmark steers it. Each member has a thread and a connection.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use protocol::Request;
use protocol::messages::{
    FindCoordinatorRequest, OffsetFetchGroup, OffsetFetchRequest, TopicOffsets,
};

use super::board::Board;
use super::member::Member;
use super::{classic, consumer};
use crate::cluster::{Cluster, Topic, wait_for};
use crate::support::{Connection, wait_until};

#[derive(Clone, Copy, Debug)]
pub enum Protocol {
    Classic,
    Consumer,
}

/// The members leave when this is dropped.
pub struct Group {
    pub protocol: Protocol,
    coordinator: SocketAddr,
    board: Arc<Board>,
    members: Vec<JoinHandle<()>>,
}

/// The time until a group had settled.
pub struct Settling {
    pub whole: Duration,
    /// Under the classic protocol. It is the part in which nobody waits for a timer.
    pub after_last_join: Option<Duration>,
}

impl Group {
    /// Without members. Returns when its coordinator has loaded.
    pub fn find(cluster: &Cluster, id: &str, protocol: Protocol, topic: &Topic) -> Self {
        let request = FindCoordinatorRequest { keys: vec![id.into()], ..Default::default() };
        wait_for(&format!("a coordinator of {id}"), || {
            let found = cluster.client().call(&request).coordinators.remove(0);
            let coordinator = (!found.error.is_error()).then(|| cluster.address(found.node_id))?;
            let board = Arc::new(Board::new(id, topic));
            let group = Self { protocol, coordinator, board, members: Vec::new() };
            group.fetch_offsets().map(|_| group)
        })
    }

    /// Lets so many more members join at once. They have connected before the clock starts.
    pub fn grow(&mut self, count: usize) -> Settling {
        let joiners = (0..count).map(|_| Member::connect(self.coordinator, self.board.clone()));
        let joiners: Vec<Member> = joiners.collect();
        let run = match self.protocol {
            Protocol::Classic => classic::run,
            Protocol::Consumer => consumer::run,
        };
        let start = Instant::now();
        self.members.extend(joiners.into_iter().map(|member| thread::spawn(move || run(member))));
        wait_for(&format!("{} to settle", self.board.group_id), || {
            self.check_members();
            let owners = self.board.owners.lock();
            let at = owners.settled_at?;
            let after_last_join = owners.last_join_at.map(|joined| at - joined);
            Some(Settling { whole: at - start, after_last_join })
        })
    }

    /// Each member commits all its partitions, again and again.
    pub fn start_commits(&self, pause: Duration) {
        self.board.pause_ms.store(pause.as_millis() as u64, SeqCst);
        self.board.wants_commits.store(true, SeqCst);
        self.wake_members();
    }

    pub fn stop_commits(&self) {
        self.board.wants_commits.store(false, SeqCst);
    }

    /// Those acknowledged since the last count. It waits for the ones under way.
    pub fn count_commits(&self) -> u64 {
        wait_until("the last commits", || {
            self.check_members();
            self.board.committing_count.load(SeqCst) == 0
        });
        self.board.commit_count.swap(0, SeqCst)
    }

    /// A commit that was acknowledged and not stored would be cheap.
    pub fn check_offsets(&self) {
        let stored = wait_for("the group's offsets", || self.fetch_offsets());
        let mut offsets = vec![-1; self.board.offsets.len()];
        for partition in stored.iter().flat_map(|topic| &topic.partitions) {
            offsets[partition.index as usize] = partition.offset.0;
        }
        for (stored, acknowledged) in offsets.into_iter().zip(&self.board.offsets) {
            assert_eq!(stored, acknowledged.load(SeqCst), "in {}", self.board.group_id);
        }
    }

    fn fetch_offsets(&self) -> Option<Vec<TopicOffsets>> {
        let all = OffsetFetchGroup { group_id: self.board.group_id.clone(), ..Default::default() };
        let request = OffsetFetchRequest { groups: vec![all], ..Default::default() };
        let mut connection = Connection::open(self.coordinator).ok()?;
        let fetched =
            connection.call(&request, OffsetFetchRequest::API.newest).ok()?.groups.pop()?;
        (!fetched.error.is_error()).then_some(fetched.topics)
    }

    fn check_members(&self) {
        let has_failed = self.members.iter().any(JoinHandle::is_finished);
        assert!(!has_failed, "a member of {} has failed", self.board.group_id);
    }

    fn wake_members(&self) {
        self.members.iter().for_each(|member| member.thread().unpark());
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.board.is_over.store(true, SeqCst);
        self.wake_members();
        if !thread::panicking() {
            self.members.drain(..).for_each(|member| member.join().unwrap());
        }
    }
}
