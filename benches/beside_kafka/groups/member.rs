//! What a member does under either protocol: it owns partitions, and commits them between heartbeats.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::thread::{park_timeout, sleep};
use std::time::{Duration, Instant};

use protocol::messages::{CommitPartition, CommitTopic, OffsetCommitRequest};
use protocol::{ErrorCode, Offset, Request};

use super::board::Board;
use crate::random::Random;
use crate::support::Connection;

/// As in the Java client.
pub const REBALANCE_TIMEOUT_MS: i32 = 300_000;
const RETRY_BACKOFF: Duration = Duration::from_millis(100);

pub struct Member {
    pub board: Arc<Board>,
    pub seat: usize,
    pub id: String,
    /// Or its generation.
    pub epoch: i32,
    pub owned: Vec<i32>,
    connection: Connection,
    next_offset: i64,
    random: Random,
}

/// Whether a request has succeeded. After a passing error it backs off; any other ends the run.
#[track_caller]
pub fn has_succeeded(error: ErrorCode) -> bool {
    match error {
        ErrorCode::NONE => return true,
        ErrorCode::COORDINATOR_NOT_AVAILABLE | ErrorCode::REQUEST_TIMED_OUT => sleep(RETRY_BACKOFF),
        _ => panic!("the coordinator says {error}"),
    }
    false
}

impl Member {
    pub fn connect(coordinator: SocketAddr, board: Arc<Board>) -> Self {
        let mut connection = Connection::open(coordinator).unwrap();
        // Only an answer shows that the broker has taken the connection on.
        connection.call(&protocol::messages::ApiVersionsRequest::default(), 0).unwrap();
        let seat = board.owners.lock().add_seat();
        let (id, owned) = Default::default();
        Self {
            board,
            seat,
            id,
            epoch: 0,
            owned,
            connection,
            next_offset: 0,
            random: Random(seat as u64),
        }
    }

    pub fn call<R: Request>(&mut self, request: &R) -> R::Reply {
        self.connection.call(request, R::API.newest).unwrap()
    }

    pub fn must_leave(&self) -> bool {
        self.board.is_over.load(SeqCst)
    }

    pub fn own(&mut self, partitions: Vec<i32>) {
        self.board.owners.lock().exchange(self.seat, &self.owned, &partitions);
        self.owned = partitions;
    }

    /// Returns when the next heartbeat is due, or the member must leave.
    pub fn pass(&mut self, interval: Duration) {
        let due = Instant::now() + interval;
        while let Some(rest) = due.checked_duration_since(Instant::now())
            && !self.must_leave()
        {
            // Counted before it looks, so that no commit starts after the benchmark has seen none.
            self.board.committing_count.fetch_add(1, SeqCst);
            let commits = self.board.wants_commits.load(SeqCst);
            if commits {
                self.commit();
            }
            self.board.committing_count.fetch_sub(1, SeqCst);
            match self.board.pause_ms.load(SeqCst) {
                _ if !commits => park_timeout(rest),
                0 => {}
                // Uneven, or members that were answered together would stay in step.
                mean_ms => sleep(self.random.up_to_ms(2 * mean_ms as usize)),
            }
        }
    }

    fn commit(&mut self) {
        let offset = Offset(self.next_offset);
        let metadata = Some(String::new());
        let partition = CommitPartition { offset, metadata, ..Default::default() };
        let each = self.owned.iter().map(|&index| CommitPartition { index, ..partition.clone() });
        let (name, id) = (self.board.topic.name.clone(), self.board.topic.id);
        let request = OffsetCommitRequest {
            group_id: self.board.group_id.clone(),
            generation: self.epoch,
            member_id: self.id.clone(),
            topics: vec![CommitTopic { name, id, partitions: each.collect() }],
            ..Default::default()
        };
        while !self.call(&request).topics[0].partitions.iter().all(|it| has_succeeded(it.error)) {}
        self.next_offset += 1;
        self.board.commit_count.fetch_add(1, SeqCst);
        for &index in &self.owned {
            self.board.offsets[index as usize].store(offset.0, SeqCst);
        }
    }
}
