//! One timer for all of a connection's waits.
//!
//! Setting a timer and cancelling it each take a lock that the whole node shares, and nearly every
//! wait ends long before its deadline. So the timer stays set, and is moved only when it rings.

use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use parking_lot::Mutex;
use tokio::time::{Instant, Sleep, sleep_until};

/// Its clones share the timer, so only one may wait at a time, as a connection's answers do.
#[derive(Clone, Default)]
pub struct Alarm(Arc<Mutex<Option<Pin<Box<Sleep>>>>>);

impl Alarm {
    pub fn poll_until(&self, deadline: Instant, context: &mut Context<'_>) -> Poll<()> {
        let mut timer = self.0.lock();
        let timer = timer.get_or_insert_with(|| Box::pin(sleep_until(deadline)));
        if timer.deadline() > deadline {
            timer.as_mut().reset(deadline);
        }
        loop {
            ready!(timer.as_mut().poll(context));
            if timer.deadline() == deadline {
                return Poll::Ready(());
            }
            timer.as_mut().reset(deadline);
        }
    }

    /// `None` if the deadline comes first.
    pub async fn within<T>(&self, deadline: Instant, wait: impl Future<Output = T>) -> Option<T> {
        let mut wait = pin!(wait);
        poll_fn(|context| match wait.as_mut().poll(context) {
            Poll::Ready(outcome) => Poll::Ready(Some(outcome)),
            Poll::Pending => self.poll_until(deadline, context).map(|()| None),
        })
        .await
    }
}

#[tokio::test(start_paused = true)]
async fn each_wait_ends_at_its_own_deadline_whatever_came_before() {
    let (alarm, start) = (Alarm::default(), Instant::now());
    let at = |ms| start + std::time::Duration::from_millis(ms);
    // The deadline, when the awaited thing comes, and whether that is in time.
    for (deadline_ms, comes_ms, is_in_time) in
        [(100, 10, true), (300, 200, true), (250, 999, false), (400, 999, false), (0, 999, false)]
    {
        let expected_end = at(deadline_ms.min(comes_ms)).max(Instant::now());
        let outcome = alarm.within(at(deadline_ms), sleep_until(at(comes_ms))).await;
        assert_eq!((outcome.is_some(), Instant::now()), (is_in_time, expected_end));
    }
}
