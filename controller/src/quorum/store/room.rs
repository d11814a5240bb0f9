//! Waiting for room on a full disk. The voter acknowledges nothing meanwhile, and loses nothing.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use host::Fault;
use tokio::time::sleep;
use tracing::warn;

pub const RETRY_INTERVAL: Duration = Duration::from_millis(500);
const RETRIES_PER_WARNING: u32 = 60;

#[derive(Default)]
pub struct Patience {
    has_ended: AtomicBool,
}

pub enum Next {
    Retry,
    /// The node is stopping, and does without the write.
    GiveUp,
    Halt,
}

impl Patience {
    /// What to do after the write of `what` has failed for the `attempt`th time, from 0.
    pub async fn after(&self, what: &str, error: &io::Error, attempt: u32) -> Next {
        if Fault::of(error) != Fault::FullDisk {
            return Next::Halt;
        }
        if attempt.is_multiple_of(RETRIES_PER_WARNING) {
            warn!("the quorum's {what} waits for room ({error}): free some on that disk");
        }
        sleep(RETRY_INTERVAL).await;
        if self.has_ended.load(Ordering::Relaxed) { Next::GiveUp } else { Next::Retry }
    }

    pub fn end(&self) {
        self.has_ended.store(true, Ordering::Relaxed);
    }
}
