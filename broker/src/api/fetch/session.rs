//! Fetch sessions, which let a request name only the partitions that have changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use host::Host;
use parking_lot::Mutex;
use protocol::messages::{FetchPartition, FetchRequest};
use protocol::{ErrorCode, Offset, TopicId, check_topic_name};

use crate::partition::Subscription;
use crate::watcher::{Slots, Urgency};

const OPENING_EPOCH: i32 = 0;
const CLOSING_EPOCH: i32 = -1;
/// A session that has been unused for this long is given up. Until then, each write to its
/// partitions pays for it.
const EVICTION_AGE_MS: u64 = 120_000;
/// A session outlives its connection, so it must not grow without end.
const MAX_PARTITIONS_PER_SESSION: usize = 100_000;

/// A topic as the client names it: one of the two is empty.
pub type TopicKey = (TopicId, Arc<str>);

pub struct Entry {
    pub topic: TopicKey,
    pub wanted: FetchPartition,
    pub subscription: Option<Subscription>,
    /// The watermark and the log's start, as the client last heard them.
    pub told: Option<(Offset, Offset)>,
}

#[derive(Default)]
pub struct Session {
    pub slots: Slots<(TopicKey, i32), Entry>,
    /// That of the next request. A request that finds it changed has been given up by its client.
    pub epoch: i32,
    uses_ids: bool,
    /// Such a name can be far longer than a legal one.
    has_illegal_name: bool,
    used_at_ms: u64,
}

/// A session for one request.
pub struct Opened {
    /// 0 if it is not kept.
    pub id: i32,
    pub epoch: i32,
    /// The reply names every partition, changed or not.
    pub is_full: bool,
    pub session: Arc<Mutex<Session>>,
}

pub struct FetchSessions {
    capacity: usize,
    kept: Mutex<BTreeMap<i32, Arc<Mutex<Session>>>>,
}

impl FetchSessions {
    pub fn new(capacity: usize) -> Self {
        Self { capacity, kept: Mutex::default() }
    }

    pub fn open(
        &self,
        request: &FetchRequest,
        uses_ids: bool,
        host: &Host,
    ) -> Result<Opened, ErrorCode> {
        let now_ms = host.clock.monotonic_ms();
        if !matches!(request.session_epoch, OPENING_EPOCH | CLOSING_EPOCH) {
            return self.resume(request, uses_ids, now_ms);
        }
        if request.session_id != 0 {
            self.close(request.session_id);
        }
        let mut session = Session { uses_ids, ..Session::default() };
        session.update(request, now_ms);
        let is_worth_keeping = request.session_epoch == OPENING_EPOCH && session.is_worth_keeping();
        let (epoch, session) = (session.epoch, Arc::new(Mutex::new(session)));
        let id = if is_worth_keeping { self.keep(&session, host) } else { 0 };
        Ok(Opened { id, epoch, is_full: true, session })
    }

    fn resume(
        &self,
        request: &FetchRequest,
        uses_ids: bool,
        now_ms: u64,
    ) -> Result<Opened, ErrorCode> {
        let mut id = request.session_id;
        let shared =
            self.kept.lock().get(&id).cloned().ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
        let mut session = shared.lock();
        if session.epoch != request.session_epoch {
            return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
        }
        if session.uses_ids != uses_ids {
            return Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
        }
        session.update(request, now_ms);
        let (epoch, is_worth_keeping) = (session.epoch, session.is_worth_keeping());
        drop(session);
        if !is_worth_keeping {
            self.close(std::mem::take(&mut id));
        }
        Ok(Opened { id, epoch, is_full: false, session: shared })
    }

    pub fn evict_unused(&self, now_ms: u64) {
        let is_unused =
            |session: &Session| now_ms.saturating_sub(session.used_at_ms) >= EVICTION_AGE_MS;
        let mut kept = self.kept.lock();
        let evicted: Vec<_> = kept
            .extract_if(.., |_, session| session.try_lock().is_some_and(|it| is_unused(&it)))
            .collect();
        drop((kept, evicted));
    }

    fn close(&self, id: i32) {
        // Dropped outside the lock, as that takes the lock of each of its partitions.
        let _closed = self.kept.lock().remove(&id);
    }

    /// The new session's id, or 0 if there is no room.
    fn keep(&self, session: &Arc<Mutex<Session>>, host: &Host) -> i32 {
        let mut kept = self.kept.lock();
        if kept.len() >= self.capacity {
            return 0;
        }
        loop {
            let id = (host.random.next_u64() >> 33) as i32;
            if id != 0 && !kept.contains_key(&id) {
                kept.insert(id, session.clone());
                return id;
            }
        }
    }
}

impl Session {
    fn is_worth_keeping(&self) -> bool {
        (1..=MAX_PARTITIONS_PER_SESSION).contains(&self.slots.len()) && !self.has_illegal_name
    }

    fn update(&mut self, request: &FetchRequest, now_ms: u64) {
        (self.epoch, self.used_at_ms) = (self.epoch.checked_add(1).unwrap_or(1), now_ms);
        for topic in &request.topics {
            self.has_illegal_name |= !self.uses_ids && check_topic_name(&topic.name).is_err();
            let key: TopicKey = (topic.id, topic.name.as_str().into());
            for wanted in &topic.partitions {
                let new = || Entry {
                    topic: key.clone(),
                    wanted: wanted.clone(),
                    subscription: None,
                    told: None,
                };
                self.slots.touch((key.clone(), wanted.index), new).wanted = wanted.clone();
            }
        }
        for topic in &request.forgotten_topics {
            let key: TopicKey = (topic.id, topic.name.as_str().into());
            topic.partitions.iter().for_each(|&index| self.slots.remove(&(key.clone(), index)));
        }
    }

    /// Has these slots looked at in the next round, after those that are already waiting.
    pub fn revisit(&self, slots: impl Iterator<Item = usize>) {
        slots.for_each(|slot| self.slots.watcher.mark(slot, Urgency::Whenever));
    }
}
