//! Replicating a busy coordinator's records together.
//!
//! A round of replication costs several times what an offset commit does, and commits come one to a
//! request. So while they overlap, waiting followers are woken by a timer and not by each.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use super::{Audience, Partition, State};
use crate::watcher::Urgency;

/// Fewer in a period are not worth the delay.
const LEAST_APPENDS: u32 = 3;
/// The more share a round, the longer it may wait for them.
const APPENDS_PER_MS: u32 = 4;
const PERIODS_MS: RangeInclusive<u32> = 1..=4;

/// While the timer runs, the appends since it last woke the followers.
#[derive(Default)]
pub(super) struct Gathering(Option<u32>);

impl Gathering {
    /// Returns whether followers may wait for the timer, and whether that must be started.
    fn note_append(&mut self, overlaps: bool) -> (bool, bool) {
        let starts = overlaps && self.0.is_none();
        self.0 = if starts { Some(1) } else { self.0.map(|count| count.saturating_add(1)) };
        (self.0.is_some(), starts)
    }

    /// Returns the next period, if the timer goes on.
    fn end_period(&mut self) -> Option<u32> {
        let count = self.0.take().filter(|&count| count >= LEAST_APPENDS)?;
        self.0 = Some(0);
        Some((count / APPENDS_PER_MS).clamp(*PERIODS_MS.start(), *PERIODS_MS.end()))
    }
}

impl Partition {
    /// How soon followers must hear of the append that comes next.
    pub(super) fn gather(self: &Arc<Self>, state: &mut State) -> Urgency {
        let overlaps = state.replica.high_watermark() < state.replica.log_end();
        let (waits, starts) = state.gathering.note_append(overlaps);
        if starts {
            tokio::spawn(self.clone().wake_followers_periodically());
        }
        if waits { Urgency::Whenever } else { Urgency::Now }
    }

    async fn wake_followers_periodically(self: Arc<Self>) {
        let mut next_ms = Some(*PERIODS_MS.start());
        while let Some(period_ms) = next_ms {
            tokio::time::sleep(Duration::from_millis(period_ms.into())).await;
            let mut state = self.state.lock();
            state.notify(Audience::Followers, Urgency::Now);
            next_ms = state.gathering.end_period();
        }
    }
}

#[test]
fn appends_wait_from_the_first_overlap_until_a_period_has_few() {
    let mut gathering = Gathering::default();
    assert_eq!(gathering.note_append(false), (false, false), "a lone committer never waits");
    let noted = [true, true, false].map(|overlaps| gathering.note_append(overlaps));
    assert_eq!(noted, [(true, true), (true, false), (true, false)]);
    assert_eq!(gathering.end_period(), Some(1));
    assert_eq!(gathering.note_append(false), (true, false));
    assert_eq!(gathering.end_period(), None);
    assert_eq!(gathering.note_append(false), (false, false));
}

#[test]
fn a_period_grows_with_the_appends_in_the_last() {
    let next_ms = [3, 8, 15, 16, u32::MAX].map(|count| Gathering(Some(count)).end_period());
    assert_eq!(next_ms, [1, 2, 3, 4, 4].map(Some));
}
