//! How background work finds the partitions that need it, so that an idle one is never visited.
//!
//! A partition that changes puts itself on a roll. A visit takes it off, and books the next on an
//! agenda if time alone will bring more work.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Weak};

use host::Watch;
use parking_lot::Mutex;

use super::{Partition, State};

/// For a visit at the next opportunity.
pub(super) const AT_ONCE_MS: i64 = i64::MIN;
const NEVER_MS: i64 = i64::MAX;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Roll {
    /// The log may have chores.
    Untidy,
    /// The watermark or the log's start may differ from the checkpoint.
    Unrecorded,
    /// It leads, and a follower is behind.
    Trailed,
}

#[derive(Clone, Copy)]
pub enum Agenda {
    /// By the monotonic clock.
    Chores,
    /// By the wall clock, as is the next.
    Retention,
    Compaction,
}

/// By when it is due, and by [`Places::number`].
type Visits = BTreeMap<(i64, u64), Weak<Partition>>;

/// Its locks are taken last. An append meets them only if it is the first since a visit.
#[derive(Default)]
pub struct Duties {
    rolls: [Watch<Vec<Weak<Partition>>>; 3],
    agendas: [Mutex<Visits>; 3],
    numbers: AtomicU64,
}

/// Where one partition stands in the [`Duties`].
pub(super) struct Places {
    number: u64,
    is_enrolled: [bool; 3],
    due_ms: [i64; 3],
}

impl Duties {
    pub(super) fn new_places(&self) -> Places {
        let number = self.numbers.fetch_add(1, Relaxed);
        Places { number, is_enrolled: [false; 3], due_ms: [NEVER_MS; 3] }
    }

    pub async fn await_any(&self, roll: Roll) {
        self.rolls[roll as usize].wait_until(|enrolled| !enrolled.is_empty()).await;
    }

    /// Each must be visited: until then it counts as enrolled, and does not enrol again.
    pub fn take(&self, roll: Roll) -> impl Iterator<Item = Arc<Partition>> + use<> {
        self.rolls[roll as usize].update(std::mem::take).into_iter().filter_map(|it| it.upgrade())
    }

    /// They stay booked until they are visited.
    pub fn due(&self, agenda: Agenda, now_ms: i64) -> impl Iterator<Item = Arc<Partition>> + use<> {
        let visits = self.agendas[agenda as usize].lock();
        let due = Vec::from_iter(visits.range(..=(now_ms, u64::MAX)).map(|(_, it)| it.clone()));
        due.into_iter().filter_map(|it| it.upgrade())
    }

    pub fn first_due_ms(&self, agenda: Agenda) -> Option<i64> {
        self.agendas[agenda as usize].lock().first_key_value().map(|(&(due_ms, _), _)| due_ms)
    }
}

impl State {
    pub(super) fn is_enrolled(&self, roll: Roll) -> bool {
        self.places.is_enrolled[roll as usize]
    }

    /// For a visit to one that [`Duties::take`] gave.
    pub(super) fn leave(&mut self, roll: Roll) {
        self.places.is_enrolled[roll as usize] = false;
    }
}

impl Partition {
    pub(super) fn enrol(&self, state: &mut State, roll: Roll) {
        if !state.is_enrolled(roll) {
            self.add_to(state, roll);
        }
    }

    #[cold]
    fn add_to(&self, state: &mut State, roll: Roll) {
        state.places.is_enrolled[roll as usize] = true;
        self.commons.duties.rolls[roll as usize].update(|all| all.push(self.this.clone()));
        if roll == Roll::Untidy {
            self.book(state, Agenda::Retention, Some(AT_ONCE_MS));
            self.book_compaction_now(state);
        }
    }

    /// For work whose time follows from what the log holds. An untidy log changes without notice, so
    /// it is always due.
    pub(super) fn book_log_work(&self, state: &mut State, agenda: Agenda, due_ms: Option<i64>) {
        let due_ms = if state.is_enrolled(Roll::Untidy) { Some(AT_ONCE_MS) } else { due_ms };
        self.book(state, agenda, due_ms);
    }

    /// Replaces the partition's visit on that agenda.
    pub(super) fn book(&self, state: &mut State, agenda: Agenda, due_ms: Option<i64>) {
        let (places, due_ms) = (&mut state.places, due_ms.unwrap_or(NEVER_MS));
        let old_ms = std::mem::replace(&mut places.due_ms[agenda as usize], due_ms);
        if old_ms != due_ms {
            let mut visits = self.commons.duties.agendas[agenda as usize].lock();
            visits.remove(&(old_ms, places.number));
            if due_ms != NEVER_MS {
                visits.insert((due_ms, places.number), self.this.clone());
            }
        }
    }
}

impl Drop for Partition {
    fn drop(&mut self) {
        for agenda in [Agenda::Chores, Agenda::Retention, Agenda::Compaction] {
            self.book(&mut self.state.lock(), agenda, None);
        }
    }
}
