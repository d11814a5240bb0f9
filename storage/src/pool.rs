//! What all the logs of a node share: the host, the ballasts, and the caps on open files and mappings.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use host::{Ballast, Host};
use parking_lot::Mutex;

use crate::DataDir;
use crate::backlog::Backlog;
use crate::segment::SegmentFile;
use crate::sync_mark::SyncMarks;

/// What the logs keep between calls. A running job or a live view holds its own on top.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub max_open_files: usize,
    pub max_mappings: usize,
}

pub struct Storage {
    pub(crate) host: Host,
    pub(crate) files: Arc<Pool>,
    pub(crate) mappings: Arc<Pool>,
    pub(crate) backlog: Arc<Backlog>,
    pub(crate) sync_marks: SyncMarks,
    ballasts: Mutex<BTreeMap<PathBuf, Arc<Ballast>>>,
}

impl Storage {
    pub fn new(host: Host, limits: Limits) -> Arc<Self> {
        let pool = |limit: usize| Arc::new(Pool { limit: limit.max(1), ring: Mutex::default() });
        let (files, mappings) = (pool(limits.max_open_files), pool(limits.max_mappings));
        let (backlog, sync_marks, ballasts) = Default::default();
        Arc::new(Self { host, files, mappings, backlog, sync_marks, ballasts })
    }

    /// Lets the logs in `dir` draw on its ballast, so that a full disk stops no cut, roll or deletion.
    pub fn use_ballast_of(&self, dir: &DataDir) {
        self.ballasts.lock().insert(dir.path().into(), dir.ballast().clone());
    }

    pub(crate) fn ballast_of(&self, data_dir: &Path) -> Option<Arc<Ballast>> {
        self.ballasts.lock().get(data_dir).cloned()
    }

    pub fn open_files(&self) -> usize {
        self.files.ring.lock().holders.len()
    }

    pub fn mappings(&self) -> usize {
        self.mappings.ring.lock().holders.len()
    }
}

/// The segments that hold one kind of resource. A hand goes round them and takes it from those that
/// have not used it since the last round, so that a use need not touch anything shared.
pub struct Pool {
    limit: usize,
    ring: Mutex<Ring>,
}

#[derive(Default)]
struct Ring {
    holders: BTreeMap<u64, Weak<SegmentFile>>,
    next_ticket: u64,
    hand: u64,
}

impl Pool {
    /// Counts `value` against the limit. `evict` asks another segment to give up its own; it must
    /// not wait for that segment's lock, as the caller holds one too.
    pub fn admit<T>(
        self: &Arc<Self>,
        holder: &Arc<SegmentFile>,
        value: T,
        evict: impl Fn(&SegmentFile),
    ) -> Held<T> {
        let two_rounds = 2 * self.ring.lock().holders.len();
        for _ in 0..two_rounds {
            let Some(candidate) = self.next_candidate() else { break };
            if let Some(segment) = candidate.upgrade() {
                evict(&segment);
            }
        }
        let mut ring = self.ring.lock();
        let ticket = ring.next_ticket;
        ring.next_ticket += 1;
        ring.holders.insert(ticket, Arc::downgrade(holder));
        Held { value, was_used: true, pool: self.clone(), ticket }
    }

    /// `None` once there is room.
    fn next_candidate(&self) -> Option<Weak<SegmentFile>> {
        let ring = &mut *self.ring.lock();
        if ring.holders.len() < self.limit {
            return None;
        }
        let (ticket, holder) = ring.holders.range(ring.hand..).chain(&ring.holders).next()?;
        ring.hand = ticket + 1;
        Some(holder.clone())
    }
}

/// A resource that counts against its pool until it is dropped.
pub struct Held<T> {
    value: T,
    was_used: bool,
    pool: Arc<Pool>,
    ticket: u64,
}

impl<T> Held<T> {
    pub fn get(&mut self) -> &T {
        self.was_used = true;
        &self.value
    }

    /// Like `get`, but does not count as a use.
    pub fn peek(&self) -> &T {
        &self.value
    }

    /// Whether it has gone unused since this was last asked.
    pub fn is_stale(&mut self) -> bool {
        !std::mem::take(&mut self.was_used)
    }
}

impl<T> Drop for Held<T> {
    fn drop(&mut self) {
        self.pool.ring.lock().holders.remove(&self.ticket);
    }
}
