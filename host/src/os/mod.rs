//! The real operating system behind a [`Host`].
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod files;
mod mapping;
mod net;
mod platform;
mod uncached;
mod zero_copy;

use std::io;
use std::sync::Arc;
use std::time::{Instant, SystemTime};

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

pub use files::OsFiles;
pub use net::{OsNetwork, SocketOptions};
pub use platform::{die_with_parent, max_mappings};

use crate::{BoxFuture, Clock, Host, Jobs, Random};

/// A host whose blocking jobs run on the current tokio runtime. The control thread ends with it.
pub fn host(sockets: SocketOptions) -> io::Result<Host> {
    // It starts with the control thread's timers, which [`Host::until_tick`] counts on.
    let clock = Arc::new(OsClock::default());
    Ok(Host {
        network: Arc::new(OsNetwork(sockets)),
        files: Arc::new(OsFiles),
        jobs: Arc::new(OsJobs::start()?),
        clock,
        random: Arc::new(OsRandom),
        halted: Arc::default(),
    })
}

pub struct OsClock {
    origin: Instant,
}

impl Default for OsClock {
    fn default() -> Self {
        Self { origin: Instant::now() }
    }
}

impl Clock for OsClock {
    fn wall_ms(&self) -> i64 {
        let since = SystemTime::now().duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        since.as_millis() as i64
    }

    fn monotonic_ms(&self) -> u64 {
        self.origin.elapsed().as_millis() as u64
    }
}

pub struct OsRandom;

impl Random for OsRandom {
    fn next_u64(&self) -> u64 {
        getrandom::u64().expect("the operating system provides randomness")
    }
}

struct OsJobs {
    workers: Handle,
    control: Handle,
    _stops_control: oneshot::Sender<()>,
}

impl OsJobs {
    fn start() -> io::Result<Self> {
        let runtime = Builder::new_current_thread().enable_all().build()?;
        let control = runtime.handle().clone();
        let (stop, stopped) = oneshot::channel();
        std::thread::Builder::new().name("control".into()).spawn(move || {
            let _ = runtime.block_on(stopped);
            runtime.shutdown_background();
        })?;
        Ok(Self { workers: Handle::current(), control, _stops_control: stop })
    }
}

impl Jobs for OsJobs {
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        // Each side has its own pool, so that Raft's syncs never queue behind the logs'.
        Handle::try_current().as_ref().unwrap_or(&self.workers).spawn_blocking(job);
    }

    fn spawn_control(&self, task: BoxFuture<'static, ()>) {
        self.control.spawn(task);
    }
}
