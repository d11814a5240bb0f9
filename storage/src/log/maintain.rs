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
    /// Whether [`Self::maintain`] may find work, retention aside.
    pub fn has_chores(&self) -> bool {
        self.directory.needs_care.load(SeqCst)
    }

    /// Decides in memory, and returns the I/O. With `retention`, also applies the limits on size
    /// and age and forgets idle producers.
    pub fn maintain(&mut self, retention: bool) -> Option<Chore> {
        let was_due = self.directory.needs_care.swap(false, SeqCst);
        let was_emptied = self.expire(retention);
        if !was_due && !self.has_chores() {
            return None;
        }
        if self.directory.ledger.lock().has_chore {
            self.directory.needs_care.store(true, SeqCst);
            return None;
        }

        let now_ms = self.directory.host().clock.monotonic_ms();
        let ledger = self.directory.ledger.lock();
        let (point, may_save) =
            (ledger.snapshots.last().copied(), now_ms >= ledger.snapshot_retry_ms);
        let mut save_is_due = was_emptied || ledger.owes_snapshot;
        drop(ledger);
        let (mut needs_care, mut is_idle) = (false, true);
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
                needs_care = true;
                save_is_due |= now_ms.saturating_sub(sealed_ms) >= SYNC_DELAY_MS;
            }
            unsynced_bytes += beyond_bytes as u64;
            needs_care |= review.needs_care;
            is_idle = review.is_idle;
            if !review.tidying.is_empty() {
                self.tidyings.push(review.tidying);
            }
        }
        save_is_due |= self.backlog.report(unsynced_bytes, is_idle, &self.config);
        needs_care |= !is_idle;
        self.producers.release_memory(is_idle);

        let save = if save_is_due && may_save { self.plan_save() } else { None };
        let has_expired = !self.directory.expired.lock().is_empty();
        let has_work = save.is_some() || has_expired || !self.tidyings.is_empty();
        self.directory.needs_care.fetch_or(needs_care || save_is_due || has_work, SeqCst);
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
        // Without timestamps, its last batch is no newer than the next segment.
        let newest_ms = match summary.max_timestamp {
            timestamp @ 0.. => timestamp,
            _ => self.segments.get(place + 1).map_or(now_ms, |next| next.summary.created_ms),
        };
        let rest_bytes = left_bytes - summary.size as u64;
        if self.config.retention_bytes.is_some_and(|limit| rest_bytes >= limit) {
            Some("the log is over retention.bytes")
        } else if self.config.retention_ms.is_some_and(|it| now_ms.saturating_sub(newest_ms) > it) {
            Some("they are older than retention.ms")
        } else {
            None
        }
    }

    /// Whether the active segment now has a successor, so that it can go.
    fn roll_to_expire(&mut self) -> bool {
        self.segments.last().is_some_and(|active| active.summary.size > 0)
            && (self.roll())
                .inspect_err(|error| warn!("Keeping an expired segment for now: {error}"))
                .is_ok()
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
