//! Replicating a busy coordinator's records together.
//!
//! A round of replication costs several times what an offset commit does, and commits come one to a
//! request. So while they overlap, waiting followers are woken by a timer and not by each.

use std::sync::Arc;
use std::time::Duration;

use super::{Audience, Partition, State};
use crate::watcher::Urgency;

const PERIOD: Duration = Duration::from_millis(1);
/// Fewer in a period are not worth the delay.
const LEAST_APPENDS: u32 = 3;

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

    /// Returns whether the timer goes on.
    fn end_period(&mut self) -> bool {
        self.0 = self.0.filter(|&count| count >= LEAST_APPENDS).map(|_| 0);
        self.0.is_some()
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
        loop {
            tokio::time::sleep(PERIOD).await;
            let mut state = self.state.lock();
            state.notify(Audience::Followers, Urgency::Now);
            if !state.gathering.end_period() {
                return;
            }
        }
    }
}

#[test]
fn appends_wait_from_the_first_overlap_until_a_period_has_few() {
    let mut gathering = Gathering::default();
    assert_eq!(gathering.note_append(false), (false, false), "a lone committer never waits");
    let noted = [true, true, false].map(|overlaps| gathering.note_append(overlaps));
    assert_eq!(noted, [(true, true), (true, false), (true, false)]);
    assert!(gathering.end_period());
    assert_eq!(gathering.note_append(false), (true, false));
    assert!(!gathering.end_period());
    assert_eq!(gathering.note_append(false), (false, false));
}
