//! The narrow seam to the outside: network, files and mappings, background jobs, clock, randomness.
//!
//! Every other crate reaches these only through a [`Host`], so a simulator can stand in for all of
//! them. Timers are tokio's, which a simulator drives too.

mod ballast;
mod fault;
pub mod files;
pub mod net;
pub mod os;
pub mod sealed;
mod tick;
mod watch;

use std::pin::Pin;
use std::sync::Arc;

use tokio::sync::oneshot;

pub use ballast::Ballast;
pub use fault::{Fault, failed_sync};
pub use watch::Watch;

pub type BoxFuture<'a, T> = Pin<Box<dyn Future<Output = T> + Send + 'a>>;

pub trait Clock: Send + Sync {
    /// Milliseconds since 1970. It can jump, so it serves only record timestamps and retention.
    fn wall_ms(&self) -> i64;
    /// Milliseconds since an arbitrary moment. It never falls.
    fn monotonic_ms(&self) -> u64;
}

pub trait Random: Send + Sync {
    fn next_u64(&self) -> u64;

    fn bytes(&self) -> [u8; 16] {
        (u128::from(self.next_u64()) << 64 | u128::from(self.next_u64())).to_be_bytes()
    }
}

pub trait Jobs: Send + Sync {
    /// Runs work that may block, away from the threads that serve requests.
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>);
    /// Runs a task, and all that it spawns, on the thread kept for Raft and heartbeats, which a
    /// stalled write to a mapping cannot hold up.
    fn spawn_control(&self, task: BoxFuture<'static, ()>);
}

/// One node's view of the outside.
#[derive(Clone)]
pub struct Host {
    pub network: Arc<dyn net::Network>,
    pub files: Arc<dyn files::FileSystem>,
    pub jobs: Arc<dyn Jobs>,
    pub clock: Arc<dyn Clock>,
    pub random: Arc<dyn Random>,
    /// Why the node must stop at once, when it must. See [`Host::halt`].
    pub halted: Arc<Watch<Option<String>>>,
}

impl Host {
    /// Runs `job` off the workers. It starts at once, and finishes even if the result is dropped.
    pub fn blocking<T, F>(&self, job: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce() -> T + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        self.jobs.spawn_blocking(Box::new(move || drop(sender.send(job()))));
        self.result_of(receiver)
    }

    /// Runs `task` on the control thread. It starts at once, like [`Host::blocking`].
    pub fn control<T, F>(&self, task: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let (sender, receiver) = oneshot::channel();
        self.jobs.spawn_control(Box::pin(async move { drop(sender.send(task.await)) }));
        self.result_of(receiver)
    }

    fn result_of<T: Send>(
        &self,
        receiver: oneshot::Receiver<T>,
    ) -> impl Future<Output = T> + Send + use<T> {
        let host = self.clone();
        async move {
            match receiver.await {
                Ok(result) => result,
                Err(_) => {
                    host.halt("a background job ended without a result");
                    std::future::pending().await
                }
            }
        }
    }

    /// Stops the node without a clean-shutdown marker. `reason` is the line that the operator
    /// reads: it names the cause and the cure. The first reason wins.
    pub fn halt(&self, reason: impl Into<String>) {
        self.halted.update(|first| {
            first.get_or_insert_with(|| reason.into());
        });
    }
}
