//! Reads, by consumers and by followers.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use protocol::messages::{AbortedTransaction, ActiveProducer, EpochEnd, FetchPartition};
use protocol::node::{IsrMember, ReplicaPosition};
use protocol::{BrokerId, ErrorCode, LeaderEpoch, Offset};
use replication::{Admission, Effects, Verdict};
use storage::{ColdRead, Found, Log, Read, Slice, TimeQuery, TimeSearch};

use super::damage::blind_hole_at;
use super::{Denial, Epochs, NEVER, Partition, Subscriber};
use crate::watcher::Watcher;

/// Followers hear of appends, and consumers of the watermark.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Consumers,
    Followers,
}

/// Marks a watcher's slot on news, until it is dropped.
pub struct Subscription {
    pub partition: Arc<Partition>,
    watcher: Arc<Watcher>,
    slot: usize,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let subscribers = &mut self.partition.state.lock().subscribers;
        let is_this =
            |it: &Subscriber| Arc::ptr_eq(&it.watcher, &self.watcher) && it.slot == self.slot;
        if let Some(at) = subscribers.iter().rposition(is_this) {
            subscribers.swap_remove(at);
        }
    }
}

/// What a consumer may be shown.
#[derive(Clone, Copy)]
pub struct Sight {
    pub needs_leader: bool,
    pub reads_committed: bool,
}

pub struct ConsumerRead {
    pub high_watermark: Offset,
    pub stable_offset: Offset,
    /// It may name some that begin beyond the records.
    pub aborted: Vec<AbortedTransaction>,
    pub log_start: Offset,
    pub diverging: Option<EpochEnd>,
    /// A nearer replica to read from instead.
    pub nearer: Option<BrokerId>,
    /// `None` if the consumer has read all that it may.
    pub records: Option<Read>,
}

pub struct FollowerRead {
    pub verdict: Verdict,
    pub is_awaited: bool,
    pub high_watermark: Offset,
    pub log_start: Offset,
    /// `None` if the follower has everything.
    pub records: Option<Read>,
}

/// What a look-up of an offset sees.
pub struct Lookup<'a> {
    log: &'a Log,
    replica: &'a replication::Replica,
}

impl Lookup<'_> {
    pub fn log_start(&self) -> (Offset, LeaderEpoch) {
        (self.log.start(), self.log.epoch_at(self.log.start()))
    }

    pub fn high_watermark(&self) -> Offset {
        self.replica.high_watermark()
    }

    /// Where what a consumer may read ends.
    pub fn visible_end(&self, reads_committed: bool) -> Offset {
        let high_watermark = self.high_watermark();
        if reads_committed { self.log.stable_offset(high_watermark) } else { high_watermark }
    }

    pub fn producers(&self) -> Vec<ActiveProducer> {
        self.log.describe_producers()
    }

    pub fn low_watermark(&self) -> Offset {
        self.replica.low_watermark(self.log.start())
    }

    pub fn log_end(&self) -> Offset {
        self.log.end()
    }

    pub fn leader_epoch(&self) -> LeaderEpoch {
        self.replica.assignment().leader_epoch
    }

    pub fn watermark_may_be_stale(&self) -> bool {
        self.replica.watermark_may_be_stale()
    }

    pub fn end_of_epoch(&self, epoch: LeaderEpoch) -> Option<EpochEnd> {
        let found = self.replica.end_of_epoch(epoch, &Epochs(self.log))?;
        // An end that is too early would have a consumer take its records for cut.
        let end = blind_hole_at(self.log, found.end).map_or(found.end, |hole| hole.end);
        Some(EpochEnd { end, ..found })
    }

    pub fn search(&self, query: TimeQuery, reads_committed: bool) -> TimeSearch {
        self.log.search(query, self.visible_end(reads_committed))
    }
}

impl Partition {
    pub fn subscribe(
        self: &Arc<Self>,
        watcher: &Arc<Watcher>,
        slot: usize,
        audience: Audience,
    ) -> Subscription {
        self.state.lock().subscribers.push(Subscriber { watcher: watcher.clone(), slot, audience });
        Subscription { partition: self.clone(), watcher: watcher.clone(), slot }
    }

    pub fn size_bytes(&self) -> u64 {
        self.state.lock().log().map_or(0, |log| log.size_bytes())
    }

    /// The watermark and the last stable offset, even while the log is away.
    pub fn visible_ends(&self) -> (Offset, Offset) {
        let mut state = self.state.lock();
        let (high_watermark, earlier) = (state.replica.high_watermark(), state.stable_when_taken);
        let stable = state.log().map_or(earlier, |log| log.stable_offset(high_watermark));
        (high_watermark, stable.min(high_watermark))
    }

    /// Reads what is visible. A `max_bytes` of 0 finds only whether there is something to read.
    pub fn read_for_consumer(
        &self,
        wanted: &FetchPartition,
        Sight { needs_leader, reads_committed }: Sight,
        nearby: &[BrokerId],
        max_bytes: usize,
        at_least_one: bool,
    ) -> Result<ConsumerRead, Denial> {
        const OUT_OF_RANGE: Denial = Denial::Refuse(ErrorCode::OFFSET_OUT_OF_RANGE);
        let mut state = self.state.lock();
        let (log, replica) =
            state.admit(|replica| replica.admit_read(wanted.current_leader_epoch, needs_leader))?;
        let (from, last_epoch) = (wanted.fetch_offset, wanted.last_fetched_epoch);
        let (high_watermark, log_start) = (replica.high_watermark(), log.start());
        let mut read = ConsumerRead {
            high_watermark,
            stable_offset: log.stable_offset(high_watermark),
            aborted: Vec::new(),
            log_start,
            diverging: None,
            nearer: None,
            records: None,
        };
        if from < log_start || last_epoch > replica.assignment().leader_epoch {
            return Err(OUT_OF_RANGE);
        }
        // A follower that lags would see divergence where there is none.
        if replica.is_leader() {
            read.diverging = replica.divergence(last_epoch, from, &Epochs(log));
        }
        if let Some(diverging) = read.diverging {
            return match blind_hole_at(log, diverging.end) {
                Some(_) => Err(Denial::Refuse(ErrorCode::KAFKA_STORAGE_ERROR)),
                None => Ok(read),
            };
        }
        if from > log.end() {
            return Err(OUT_OF_RANGE);
        }
        read.nearer = replica.follower_holding(from, nearby);
        let mut below = if reads_committed { read.stable_offset } else { high_watermark };
        if from < below && read.nearer.is_none() {
            if reads_committed {
                (read.aborted, below) = log.aborted_within(from, below).map_err(Denial::Refuse)?;
            }
            let records = unless_spent(max_bytes, at_least_one, || {
                log.read(from, below, max_bytes, at_least_one)
            });
            let refuse = |error| Denial::Refuse(self.read_failed(&mut state, "read", &error));
            read.records = Some(records.map_err(refuse)?);
        }
        Ok(read)
    }

    /// Records the follower's position, and reads from it. `None` while the fetch is held.
    pub fn read_for_follower(
        self: &Arc<Self>,
        from: IsrMember,
        position: &ReplicaPosition,
        max_bytes: usize,
    ) -> Option<FollowerRead> {
        let state = &mut *self.state.lock();
        let is_listed = state
            .config
            .topic
            .throttled_leaders
            .contains(self.name.partition.index, self.commons.me);
        let (log, replica) = match state.admit(|_| Admission::Serve) {
            Ok(present) => present,
            Err(Denial::Hold) => return None,
            Err(Denial::Refuse(code)) => return Some(FollowerRead::refused(code)),
        };
        let (log_start, now_ms, mut effects) = (log.start(), self.now_ms(), Effects::default());
        let verdict =
            replica.follower_fetches(from, position, log_start, &Epochs(log), now_ms, &mut effects);
        // The follower would cut what may be the last copy of the hole's records.
        let verdict = match verdict {
            Verdict::Diverged(diverging) if blind_hole_at(log, diverging.end).is_some() => {
                Verdict::Refuse(ErrorCode::KAFKA_STORAGE_ERROR)
            }
            verdict => verdict,
        };
        let is_awaited = replica.waits_for(from.id, now_ms);
        let throttle = Some(&self.commons.leader_throttle).filter(|_| is_listed && !is_awaited);
        let mut read = FollowerRead {
            verdict,
            is_awaited,
            high_watermark: replica.high_watermark(),
            log_start,
            records: None,
        };
        if verdict == Verdict::Serve && position.log_end < log.end() {
            if throttle.is_some_and(|throttle| !throttle.allows(now_ms)) {
                read.verdict = Verdict::Refuse(ErrorCode::THROTTLING_QUOTA_EXCEEDED);
            } else {
                let from = position.log_end;
                // An empty log may start within a batch, and must learn where that one begins.
                let read_log = || match position.log_start < from {
                    true => log.read_on(from, max_bytes, true),
                    false => log.read(from, log.end(), max_bytes, true),
                };
                match unless_spent(max_bytes, false, read_log) {
                    Ok(records) => read.records = Some(records),
                    Err(error) => {
                        read.verdict = Verdict::Refuse(self.read_failed(state, "read", &error))
                    }
                }
            }
        }
        match (throttle, &read.records) {
            (Some(throttle), Some(Read::Ready(slice))) => throttle.charge(slice.bytes.len()),
            (Some(throttle), Some(Read::Cold(_))) => throttle.charge(max_bytes),
            _ => {}
        }
        self.carry_out(state, effects);
        (verdict != Verdict::Hold).then_some(read)
    }

    /// Finishes a read that needs the disk. It starts at once.
    pub fn read_cold(
        self: &Arc<Self>,
        read: ColdRead,
    ) -> impl Future<Output = Result<Slice, ErrorCode>> + use<> {
        let partition = self.clone();
        self.commons.host.blocking(move || {
            let slice = read.run();
            // What it mapped is to be let go of later.
            partition.look_for_chores();
            slice
                .map_err(|error| partition.read_failed(&mut partition.state.lock(), "read", &error))
        })
    }

    /// Waits out a promotion, and then lets `look` see the partition.
    pub async fn look_up<T>(
        &self,
        claimed: LeaderEpoch,
        needs_leader: bool,
        look: impl Fn(Lookup<'_>) -> T,
    ) -> Result<T, ErrorCode> {
        self.wait(NEVER, |state| {
            match state.admit(|replica| replica.admit_read(claimed, needs_leader)) {
                Ok((log, replica)) => Some(Ok(look(Lookup { log, replica }))),
                Err(Denial::Refuse(code)) => Some(Err(code)),
                Err(Denial::Hold) => None,
            }
        })
        .await
    }

    /// `None` if a segment was replaced under it, so that it must be planned anew.
    pub async fn run_search(&self, search: TimeSearch) -> Option<Result<Option<Found>, ErrorCode>> {
        let found = self.commons.host.blocking(move || search.run()).await;
        self.look_for_chores();
        if found.as_ref().is_err_and(TimeSearch::is_outdated) {
            return None;
        }
        Some(found.map_err(|error| self.read_failed(&mut self.state.lock(), "search", &error)))
    }
}

impl FollowerRead {
    pub fn refused(code: ErrorCode) -> Self {
        let unknown = Offset::NONE;
        Self {
            verdict: Verdict::Refuse(code),
            is_awaited: false,
            high_watermark: unknown,
            log_start: unknown,
            records: None,
        }
    }
}

/// Without room, a read only tells that there is more.
fn unless_spent(
    max_bytes: usize,
    at_least_one: bool,
    read: impl FnOnce() -> io::Result<Read>,
) -> io::Result<Read> {
    if max_bytes == 0 && !at_least_one {
        return Ok(Read::Ready(Slice { bytes: Bytes::new(), more: true }));
    }
    read()
}
