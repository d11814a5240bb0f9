//! Fetch sessions, which let a request name only the partitions that have changed.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Weak};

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
const MAX_PARTITIONS_IN_ALL_SESSIONS: usize = 2_000_000;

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
    /// `None` if it is not kept.
    claim: Option<Claim>,
}

/// A session's part of the count of partitions in all sessions. It is the most that the session has
/// had, since its slots never shrink.
struct Claim {
    partitions: usize,
    of_all: Arc<AtomicUsize>,
}

impl Drop for Claim {
    fn drop(&mut self) {
        self.of_all.fetch_sub(self.partitions, Ordering::Relaxed);
    }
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

/// A connection's last session, which it finds without the lock that all share.
#[derive(Default)]
pub struct Recent(i32, Weak<Mutex<Session>>);

pub struct FetchSessions {
    capacity: usize,
    max_partitions: usize,
    partitions: Arc<AtomicUsize>,
    kept: Mutex<BTreeMap<i32, Arc<Mutex<Session>>>>,
}

impl FetchSessions {
    pub fn new(capacity: usize) -> Self {
        let max_partitions = MAX_PARTITIONS_IN_ALL_SESSIONS;
        Self { capacity, max_partitions, partitions: Arc::default(), kept: Mutex::default() }
    }

    pub fn open(
        &self,
        request: &FetchRequest,
        uses_ids: bool,
        host: &Host,
        recent: &mut Recent,
    ) -> Result<Opened, ErrorCode> {
        let now_ms = host.clock.monotonic_ms();
        if !matches!(request.session_epoch, OPENING_EPOCH | CLOSING_EPOCH) {
            return self.resume(request, uses_ids, now_ms, recent);
        }
        if request.session_id != 0 {
            self.close(request.session_id);
        }
        let mut session = Session { uses_ids, ..Session::default() };
        let peak = session.update(request, now_ms);
        let is_worth_keeping =
            request.session_epoch == OPENING_EPOCH && self.claim(&mut session, peak);
        let (epoch, session) = (session.epoch, Arc::new(Mutex::new(session)));
        let id = if is_worth_keeping { self.keep(&session, host) } else { 0 };
        Ok(Opened { id, epoch, is_full: true, session })
    }

    fn resume(
        &self,
        request: &FetchRequest,
        uses_ids: bool,
        now_ms: u64,
        recent: &mut Recent,
    ) -> Result<Opened, ErrorCode> {
        let mut id = request.session_id;
        let known = recent.1.upgrade().filter(|_| recent.0 == id);
        let shared = known.or_else(|| self.kept.lock().get(&id).cloned());
        let shared = shared.ok_or(ErrorCode::FETCH_SESSION_ID_NOT_FOUND)?;
        *recent = Recent(id, Arc::downgrade(&shared));
        let mut session = shared.lock();
        if session.epoch != request.session_epoch {
            return Err(ErrorCode::INVALID_FETCH_SESSION_EPOCH);
        }
        if session.uses_ids != uses_ids {
            return Err(ErrorCode::FETCH_SESSION_TOPIC_ID_ERROR);
        }
        let peak = session.update(request, now_ms);
        let (epoch, is_worth_keeping) = (session.epoch, self.claim(&mut session, peak));
        drop(session);
        if !is_worth_keeping {
            self.close(std::mem::take(&mut id));
        }
        Ok(Opened { id, epoch, is_full: false, session: shared })
    }

    /// Whether the session may be kept, now that it has had `peak` partitions.
    fn claim(&self, session: &mut Session, peak: usize) -> bool {
        if session.slots.len() == 0 || peak > MAX_PARTITIONS_PER_SESSION || session.has_illegal_name
        {
            return false;
        }
        let first = || Claim { partitions: 0, of_all: self.partitions.clone() };
        let claim = session.claim.get_or_insert_with(first);
        let more = peak.saturating_sub(claim.partitions);
        let add = |all: usize| Some(all + more).filter(|&all| all <= self.max_partitions);
        let fits = more == 0
            || claim.of_all.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add).is_ok();
        if fits {
            claim.partitions += more;
        }
        fits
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
    /// Returns how many partitions it had before those to forget were taken out.
    fn update(&mut self, request: &FetchRequest, now_ms: u64) -> usize {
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
        let peak = self.slots.len();
        for topic in &request.forgotten_topics {
            let key: TopicKey = (topic.id, topic.name.as_str().into());
            topic.partitions.iter().for_each(|&index| self.slots.remove(&(key.clone(), index)));
        }
        peak
    }

    /// Has these slots looked at in the next round, after those that are already waiting.
    pub fn revisit(&self, slots: impl Iterator<Item = usize>) {
        slots.for_each(|slot| self.slots.watcher.mark(slot, Urgency::Whenever));
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use protocol::messages::FetchTopic;

    use super::*;

    struct Fixture(FetchSessions, Host, Mutex<Recent>);

    impl Fixture {
        fn new(sessions: FetchSessions) -> Self {
            Self(sessions, host::os::host(Default::default()).unwrap(), Mutex::default())
        }

        /// The session's id, or 0 if it is not kept.
        fn fetch(&self, id: i32, epoch: i32, indexes: Range<i32>) -> Result<i32, ErrorCode> {
            let partitions = indexes.map(|index| FetchPartition { index, ..Default::default() });
            let topics =
                vec![FetchTopic { partitions: partitions.collect(), ..Default::default() }];
            let request =
                FetchRequest { session_id: id, session_epoch: epoch, topics, ..Default::default() };
            self.0.open(&request, true, &self.1, &mut self.2.lock()).map(|opened| opened.id)
        }
    }

    #[tokio::test]
    async fn an_unused_session_is_evicted_and_makes_room() {
        let fixture = Fixture::new(FetchSessions::new(1));
        let id = fixture.fetch(0, 0, 0..1).unwrap();
        assert_eq!(fixture.fetch(0, 0, 0..1), Ok(0), "there is one slot");
        let used_at_ms = || fixture.0.kept.lock()[&id].lock().used_at_ms;

        fixture.0.evict_unused(used_at_ms() + EVICTION_AGE_MS - 1);
        assert_eq!(fixture.fetch(id, 1, 0..0), Ok(id));
        fixture.0.evict_unused(used_at_ms() + EVICTION_AGE_MS);
        assert_eq!(fixture.fetch(id, 2, 0..0), Err(ErrorCode::FETCH_SESSION_ID_NOT_FOUND));
        assert_ne!(fixture.fetch(0, 0, 0..1), Ok(0));
    }

    #[tokio::test]
    async fn all_sessions_together_hold_a_bounded_number_of_partitions() {
        let fixture = Fixture::new(FetchSessions { max_partitions: 10, ..FetchSessions::new(9) });
        let first = fixture.fetch(0, 0, 0..6).unwrap();
        assert_eq!(fixture.fetch(0, 0, 0..5), Ok(0));
        let second = fixture.fetch(0, 0, 0..4).unwrap();
        assert!(first != 0 && second != 0);
        assert_eq!(fixture.fetch(first, 1, 0..6), Ok(first), "it names nothing new");
        assert_eq!(fixture.fetch(second, 1, 4..5), Ok(0), "it outgrows the limit, and ends");
        assert_ne!(fixture.fetch(0, 0, 0..4), Ok(0));
    }
}
