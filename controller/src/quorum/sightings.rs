//! What a leader has last heard from each member. It is for operators, and decides no commit.

use std::collections::BTreeMap;

use host::Host;
use openraft::async_runtime::WatchReceiver;
use parking_lot::Mutex;
use protocol::messages::QuorumReplica;
use protocol::node::AppendReply;
use protocol::{BrokerId, Offset, Uuid};
use tokio::time::Instant;

use super::voter::Voter;

#[derive(Clone)]
pub struct Sighting {
    pub at: Instant,
    pub replica: QuorumReplica,
}

pub struct Sightings {
    host: Host,
    latest: Mutex<BTreeMap<BrokerId, Sighting>>,
}

impl Sightings {
    pub fn new(host: Host) -> Self {
        Self { host, latest: Mutex::default() }
    }

    pub fn of(&self, id: BrokerId) -> Option<Sighting> {
        self.latest.lock().get(&id).cloned()
    }

    pub fn answered(&self, id: BrokerId, directory_id: Uuid) {
        self.note(id, |replica| replica.directory_id = directory_id);
    }

    pub fn replicated(&self, id: BrokerId, reply: &AppendReply, is_caught_up: bool) {
        let now_ms = self.host.clock.wall_ms();
        self.note(id, |replica| {
            (replica.directory_id, replica.last_fetch_ms) = (reply.directory_id, now_ms);
            replica.log_end = offset(reply.applied_offset);
            if is_caught_up {
                replica.last_caught_up_ms = now_ms;
            }
        });
    }

    fn note(&self, id: BrokerId, change: impl FnOnce(&mut QuorumReplica)) {
        let (mut latest, at) = (self.latest.lock(), Instant::now());
        let unseen = || Sighting { at, replica: QuorumReplica { id, ..Default::default() } };
        let sighting = latest.entry(id).or_insert_with(unseen);
        sighting.at = at;
        change(&mut sighting.replica);
    }
}

fn offset(count: u64) -> Offset {
    Offset(count.try_into().unwrap_or(i64::MAX))
}

/// How far the leader `voter` knows member `id` to be, in the machine's offsets.
pub fn describe(voter: &Voter, id: BrokerId) -> QuorumReplica {
    let end = offset(voter.machine.offset());
    if id == voter.id {
        let now_ms = voter.host.clock.wall_ms();
        return QuorumReplica {
            id,
            directory_id: voter.directory_id,
            log_end: end,
            last_fetch_ms: now_ms,
            last_caught_up_ms: now_ms,
        };
    }
    let Some(Sighting { replica, .. }) = voter.sightings.of(id) else {
        return QuorumReplica { id, ..Default::default() };
    };
    // A follower applies an entry a moment after it has stored it, and storing is what counts.
    let metrics = voter.raft.metrics();
    let metrics = metrics.borrow_watched();
    let stored = metrics.replication.as_ref().and_then(|all| *all.get(&id)?);
    let log_end = if stored >= metrics.last_applied { end } else { replica.log_end.min(end) };
    QuorumReplica { log_end, ..replica }
}
