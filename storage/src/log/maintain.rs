//! Deciding what a log can do without, and when to move its recovery point.

use std::io;
use std::sync::atomic::Ordering::SeqCst;

use protocol::Offset;
use tracing::{info, warn};

use super::Log;
use crate::chore::Save;
use crate::directory::RecoveryPoint;
use crate::snapshot::Snapshot;
use crate::{Chore, Flush};

/// A rolled segment waits this long for its sync, by when the kernel has written it back or retention
/// has taken it. The limits on unsynced bytes bound recovery meanwhile.
const SYNC_DELAY_MS: u64 = 300_000;

impl Log {
    /// Whether something has happened since [`Self::maintain`] that it should look at.
    pub fn has_chores(&self) -> bool {
        self.directory.needs_care.load(SeqCst)
    }

    /// When, by the monotonic clock, [`Self::maintain`] will find work though nothing has happened.
    pub fn chores_due_ms(&self) -> Option<u64> {
        self.chores_due_ms
    }

    /// Likewise for retention, by the wall clock. It may have passed, if the watermark is in the way.
    pub fn retention_due_ms(&self) -> Option<i64> {
        let first = self.segments.first().map(|it| it.summary).filter(|it| it.size > 0);
        let rest_bytes = first.map(|first| self.size_bytes() - first.size as u64);
        let is_too_large =
            rest_bytes.zip(self.config.retention_bytes).is_some_and(|(rest, limit)| rest >= limit);
        // A segment below the start is left only if it could not be given a successor.
        if is_too_large || first.is_some_and(|first| first.end <= self.start) {
            return Some(i64::MIN);
        }
        let active = self.segments.last().map(|it| it.summary);
        let undated_ms =
            active.filter(|it| it.size > 0 && it.max_timestamp < 0).map(|it| it.created_ms);
        let oldest_ms = first.and_then(|_| self.newest_ms(0)).into_iter().chain(undated_ms).min();
        let by_age =
            oldest_ms.zip(self.config.retention_ms).map(|(ms, limit)| ms.saturating_add(limit));
        by_age
            .into_iter()
            .chain(self.producers.next_expiry_ms(self.config.producer_expiry_ms))
            .min()
    }

    /// Decides in memory, and returns the I/O. With `retention`, also applies the limits on size
    /// and age and forgets idle producers.
    pub fn maintain(&mut self, retention: bool) -> Option<Chore> {
        let was_emptied = self.expire(retention);
        self.directory.needs_care.store(false, SeqCst);
        let mut ledger = self.directory.ledger.lock();
        ledger.owes_snapshot |= was_emptied;
        if ledger.has_chore {
            self.chores_due_ms = None; // Its end calls for another look.
            return None;
        }

        let now_ms = self.directory.host().clock.monotonic_ms();
        let (point, retry_ms) = (ledger.snapshots.last().copied(), ledger.snapshot_retry_ms);
        let mut save_is_due = ledger.owes_snapshot;
        drop(ledger);
        let (mut due_ms, mut is_idle) = (u64::MAX, true);
        let mut unsynced_bytes = 0;
        for segment in &self.segments {
            let review = segment.file.review(now_ms);
            let beyond_bytes = match point {
                Some(point) if segment.summary.end <= point.offset => 0,
                Some(point) if segment.summary.base < point.offset => {
                    segment.summary.size.saturating_sub(point.position)
                }
                _ => segment.summary.size,
            };
            if let Some(sealed_ms) = review.sealed_ms
                && (beyond_bytes > 0 || !review.is_indexed)
            {
                due_ms = due_ms.min(retry_ms.max(sealed_ms + SYNC_DELAY_MS));
                save_is_due |= now_ms >= sealed_ms + SYNC_DELAY_MS;
            }
            unsynced_bytes += beyond_bytes as u64;
            due_ms = due_ms.min(review.next_ms.unwrap_or(u64::MAX));
            is_idle = review.is_idle;
            if !review.tidying.is_empty() {
                self.tidyings.push(review.tidying);
            }
        }
        save_is_due |= self.backlog.report(unsynced_bytes, is_idle, &self.config);
        if save_is_due {
            due_ms = due_ms.min(retry_ms);
        }
        self.producers.release_memory(is_idle);

        let save = if save_is_due && now_ms >= retry_ms { self.plan_save() } else { None };
        let has_expired = !self.directory.expired.lock().is_empty();
        let has_work = save.is_some() || has_expired || !self.tidyings.is_empty();
        self.chores_due_ms = Some(due_ms).filter(|&due_ms| due_ms < u64::MAX && !has_work);
        has_work.then(|| {
            self.directory.ledger.lock().has_chore = true;
            let tidyings = std::mem::take(&mut self.tidyings);
            Chore { directory: self.directory.clone(), tidyings, save }
        })
    }

    /// Takes the segments that are no longer needed out of the log. True if that was all of them.
    fn expire(&mut self, retention: bool) -> bool {
        let mut count = self.segments_ended_by(self.start);
        let mut reason = "they are below the log's start";
        if retention {
            let now_ms = self.directory.host().clock.wall_ms();
            self.producers.expire(now_ms, self.config.producer_expiry_ms);
            if self.is_undated_and_old(now_ms) {
                self.roll_to_expire();
            }
            let mut left_bytes: u64 =
                self.segments[count..].iter().map(|it| it.summary.size as u64).sum();
            while let Some(why) = self.why_expired(count, left_bytes, now_ms) {
                left_bytes -= self.segments[count].summary.size as u64;
                (count, reason) = (count + 1, why);
            }
        }
        let mut is_all = count > 0 && count == self.segments.len();
        if is_all && !self.roll_to_expire() {
            (count, is_all) = (count - 1, false);
        }
        if count == 0 {
            return false;
        }
        if is_all {
            self.promise(); // The new segment's name is all that records the log's end.
        }
        // A flush that finds a segment marked must also find it queued.
        let mut expired = self.directory.expired.lock();
        for segment in self.segments.drain(..count) {
            self.tidyings.push(segment.file.mark_removed());
            expired.push_back(segment.summary.base);
        }
        drop(expired);
        self.advance_start(self.segments[0].summary.base);
        self.note_change();
        let (name, start) = (self.name(), self.start);
        info!("Removing {count} segment(s) of {name}, as {reason}; it now starts at {start}");
        is_all
    }

    /// Batches without timestamps start to age only once their segment has rolled.
    fn is_undated_and_old(&self, now_ms: i64) -> bool {
        self.segments.last().zip(self.config.retention_ms).is_some_and(|(active, limit_ms)| {
            let age_ms = now_ms.saturating_sub(active.summary.created_ms);
            active.summary.max_timestamp < 0 && age_ms > limit_ms
        })
    }

    fn why_expired(&self, place: usize, left_bytes: u64, now_ms: i64) -> Option<&'static str> {
        let summary = &self.segments.get(place)?.summary;
        if summary.size == 0 || summary.end > self.high_watermark {
            return None;
        }
        let newest_ms = self.newest_ms(place).unwrap_or(now_ms);
        let rest_bytes = left_bytes - summary.size as u64;
        if self.config.retention_bytes.is_some_and(|limit| rest_bytes >= limit) {
            Some("the log is over retention.bytes")
        } else if self.config.retention_ms.is_some_and(|it| now_ms.saturating_sub(newest_ms) > it) {
            Some("they are older than retention.ms")
        } else {
            None
        }
    }

    /// Without timestamps, a segment's last batch is no newer than the next segment.
    fn newest_ms(&self, place: usize) -> Option<i64> {
        match self.segments.get(place)?.summary.max_timestamp {
            timestamp @ 0.. => Some(timestamp),
            _ => self.segments.get(place + 1).map(|next| next.summary.created_ms),
        }
    }

    /// Whether the active segment now has a successor, so that it can go.
    fn roll_to_expire(&mut self) -> bool {
        self.segments.last().is_some_and(|active| active.summary.size > 0)
            && (self.roll())
                .inspect_err(|error| warn!("Keeping an expired segment for now: {error}"))
                .is_ok()
    }

    pub fn is_synced(&self) -> bool {
        self.segments.iter().all(|segment| segment.is_synced())
    }

    /// Plans to make all that has been appended so far durable.
    pub fn flush(&self) -> Flush {
        self.promise();
        Flush {
            directory: self.has_directory.then(|| self.directory.clone()),
            segments: self.segments.iter().filter(|it| !it.is_synced()).cloned().collect(),
        }
    }

    pub(super) fn promise(&self) {
        self.directory.ledger.lock().promised = self.end();
    }

    pub(super) fn plan_save(&self) -> Option<Save> {
        let active = self.segments.last()?.summary;
        let summaries = self.segments.iter().map(|segment| segment.summary);
        self.promise();
        Some(Save {
            generation: self.directory.generation(),
            revision: self.revision,
            point: RecoveryPoint { offset: active.end, position: active.size },
            segments: self.segments.clone(),
            snapshot: Snapshot::encode(
                self.start,
                summaries,
                &self.epochs,
                &self.producers,
                &self.holes,
            ),
        })
    }

    /// Blocking. Makes all durable, and leaves the next [`Self::open`] nothing to check.
    pub fn close(self) -> io::Result<()> {
        drop(self.directory.begin_cut());
        self.segments.iter().try_for_each(|segment| segment.file.shrink())?;
        let is_saved = self.directory.ledger.lock().saved_revision == self.revision;
        match (!is_saved).then(|| self.plan_save()).flatten() {
            Some(save) => save.run(&self.directory)?,
            None => self.flush().run()?,
        }
        self.directory.leave();
        self.release_segments();
        Ok(())
    }

    /// Tells the jobs that still hold a segment that it is no longer theirs to touch.
    pub(super) fn release_segments(&self) {
        self.segments.iter().for_each(|segment| drop(segment.file.mark_removed()));
    }

    /// The offset up to which a restart need not check the log.
    pub fn recovery_point(&self) -> Offset {
        let ledger = self.directory.ledger.lock();
        ledger.snapshots.last().map_or(Offset(0), |point| point.offset)
    }
}
