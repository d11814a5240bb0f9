//! Waiting for a state, so that no test depends on how long anything takes.

use std::thread::sleep;
use std::time::{Duration, Instant};

/// Only a hang should exhaust it, however loaded the machine is.
pub const PATIENCE: Duration = Duration::from_secs(30);
const FIRST_PAUSE: Duration = Duration::from_micros(500);
const MAX_PAUSE: Duration = Duration::from_millis(20);

/// Asks `look` until it has an answer. `what` completes "waiting for ...".
pub fn try_wait_for<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> Result<T, String> {
    let (deadline, mut pause) = (Instant::now() + PATIENCE, FIRST_PAUSE);
    loop {
        match look() {
            Some(found) => return Ok(found),
            None if Instant::now() > deadline => return Err(format!("gave up waiting for {what}")),
            None => sleep(pause),
        }
        pause = (pause * 5 / 4).min(MAX_PAUSE);
    }
}

#[track_caller]
pub fn wait_for<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    match try_wait_for(what, look) {
        Ok(found) => found,
        Err(why) => panic!("{why}"),
    }
}

#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    wait_for(what, || holds().then_some(()));
}
