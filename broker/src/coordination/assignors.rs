//! Taking turns to run assignors, which share their threads with syncs and cold reads.

use std::collections::BTreeMap;
use std::sync::Arc;

use coordinator::Name;
use parking_lot::Mutex;
use tokio::sync::Semaphore;

/// Each may keep a core busy for long.
const MAX_TURNS: usize = 2;

pub struct Assignors {
    turns: Semaphore,
    /// A line for each group with a run that is under way or waits.
    lines: Mutex<BTreeMap<Name, Arc<Semaphore>>>,
}

impl Assignors {
    pub fn new() -> Self {
        Self { turns: Semaphore::new(MAX_TURNS), lines: Mutex::default() }
    }

    /// Turns come in the order of asking, and a group has one at a time. It can ask for more: a run
    /// goes on though its group was emptied or loaded again.
    pub async fn in_turn<T>(&self, group_id: Name, run: impl Future<Output = T>) -> T {
        let new = || Arc::new(Semaphore::new(1));
        let line = self.lines.lock().entry(group_id.clone()).or_insert_with(new).clone();
        let outcome = {
            let _first_in_line = line.acquire().await;
            let _turn = self.turns.acquire().await;
            run.await
        };
        drop(line);
        let mut lines = self.lines.lock();
        if lines.get(&group_id).is_some_and(|line| Arc::strong_count(line) == 1) {
            lines.remove(&group_id);
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::cell::RefCell;

    use futures_util::FutureExt;
    use futures_util::future::join_all;

    use super::{Assignors, Semaphore};

    #[test]
    fn two_run_at_a_time_and_no_group_takes_both_turns() {
        let (assignors, started) = (Assignors::new(), &RefCell::new(Vec::new()));
        let runs = ["huge", "huge", "a", "b"].map(|id| (id, Semaphore::new(0)));
        let mut all = join_all(runs.iter().map(|(id, end)| {
            assignors.in_turn((*id).into(), async move {
                started.borrow_mut().push(*id);
                drop(end.acquire().await);
            })
        }));
        let mut go_on = || (0..runs.len()).any(|_| (&mut all).now_or_never().is_some());
        assert!(!go_on());
        assert_eq!(*started.borrow(), ["huge", "a"]);
        runs[1..].iter().for_each(|(_, end)| end.close());
        assert!(!go_on());
        assert_eq!(*started.borrow(), ["huge", "a", "b"]);
        runs[0].1.close();
        assert!(go_on() && assignors.lines.lock().is_empty());
    }
}
