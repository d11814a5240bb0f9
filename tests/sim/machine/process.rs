//! A process: a tokio runtime whose clock moves only in its turns. To kill it is to drop it.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};
use std::time::Duration;

use host::{BoxFuture, Clock, Host, Jobs};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::AbortHandle;
use tokio::time::{Instant, advance, sleep};

use super::files::Mount;
use super::sockets::Sockets;
use super::{Disk, Network};
use crate::dice::Random;
use crate::trace;

pub const WALL_START_MS: i64 = 1_800_000_000_000;

/// What the disk, the network and the checks know of a process.
pub struct Life {
    pub machine: i32,
    /// Unique in the run.
    pub number: u64,
    is_over: AtomicBool,
    /// The changes to the disk that it has left, if its end is set. So it can die inside a job.
    fuse: AtomicU64,
    pub clock_offset_ms: AtomicI64,
    /// It logged that it stops without its followers having caught up.
    pub gave_up_draining: AtomicBool,
    /// It was killed, or stopped with an error, and so vouches for nothing on its disk.
    pub has_crashed: AtomicBool,
}

impl Life {
    pub fn is_over(&self) -> bool {
        self.is_over.load(Relaxed)
    }

    pub fn die_at_change(&self, count: u64) {
        self.fuse.store(count, Relaxed);
    }

    /// Whether it lives to make one more change to the disk.
    pub(super) fn survives_change(&self) -> bool {
        if let left @ 1.. = self.fuse.load(Relaxed) {
            self.fuse.store(left - 1, Relaxed);
            self.is_over.fetch_or(left == 1, Relaxed);
        }
        !self.is_over()
    }
}

pub struct Process {
    pub life: Arc<Life>,
    pub host: Host,
    runtime: Runtime,
    /// How fast its clock runs. Slow ones are those that the others outrun.
    pub clock_percent: u64,
    spare_hundredths_ms: u64,
    pub paused_until_ms: u64,
    missed_ms: u64,
}

impl Process {
    pub fn new(machine: i32, network: &Network, disk: &Disk, random: Random) -> Self {
        let runtime = Builder::new_current_thread().enable_time().start_paused(true).build();
        let runtime = runtime.unwrap();
        let life = Arc::new(Life {
            machine,
            number: network.new_process_number(),
            is_over: false.into(),
            fuse: 0.into(),
            clock_offset_ms: 0.into(),
            gave_up_draining: false.into(),
            has_crashed: false.into(),
        });
        let kernel = Arc::new(Kernel {
            life: life.clone(),
            disk: disk.clone(),
            started: runtime.block_on(async { Instant::now() }),
            random: Mutex::new(random),
        });
        let host = Host {
            network: Arc::new(Sockets { network: network.clone(), life: life.clone() }),
            files: Arc::new(Mount { disk: disk.clone(), life: life.clone() }),
            jobs: kernel.clone(),
            clock: kernel.clone(),
            random: kernel,
            halted: Arc::default(),
        };
        Self {
            life,
            host,
            runtime,
            clock_percent: 100,
            spare_hundredths_ms: 0,
            paused_until_ms: 0,
            missed_ms: 0,
        }
    }

    pub fn spawn(&self, task: impl Future<Output = ()> + Send + 'static) -> AbortHandle {
        self.runtime.spawn(task).abort_handle()
    }

    /// Runs all that it would do in the next `step_ms`.
    pub fn take_turn(&mut self, now_ms: u64, step_ms: u64) {
        if now_ms < self.paused_until_ms {
            self.missed_ms += step_ms;
            return;
        }
        let hundredths_ms = step_ms * self.clock_percent + self.spare_hundredths_ms;
        self.spare_hundredths_ms = hundredths_ms % 100;
        let missed_ms = std::mem::take(&mut self.missed_ms);
        trace::speak_as(Some(&self.life));
        self.runtime.block_on(async {
            if missed_ms > 0 {
                advance(Duration::from_millis(missed_ms)).await;
            }
            sleep(Duration::from_millis(hundredths_ms / 100)).await;
        });
        trace::speak_as(None);
    }

    /// Nothing that its destructors do reaches the outside.
    pub fn end(self, network: &Network, loses_power: bool) {
        let life = self.life.clone();
        life.is_over.store(true, Relaxed);
        network.end_process(&life, loses_power);
        trace::speak_as(Some(&life));
        drop(self);
        trace::speak_as(None);
    }
}

struct Kernel {
    life: Arc<Life>,
    disk: Disk,
    started: Instant,
    random: Mutex<Random>,
}

impl Clock for Kernel {
    fn wall_ms(&self) -> i64 {
        WALL_START_MS + trace::now_ms() as i64 + self.life.clock_offset_ms.load(Relaxed)
    }

    fn monotonic_ms(&self) -> u64 {
        self.started.elapsed().as_millis() as u64
    }
}

impl host::Random for Kernel {
    fn next_u64(&self) -> u64 {
        self.random.lock().fork().0
    }
}

impl Jobs for Kernel {
    /// A job runs in one piece, at some later moment. So jobs overtake each other, and tasks.
    fn spawn_blocking(&self, job: Box<dyn FnOnce() + Send>) {
        if self.life.is_over() {
            return;
        }
        let delay_ms = self.disk.job_delay_ms();
        Handle::current().spawn(async move {
            if delay_ms > 0 {
                sleep(Duration::from_millis(delay_ms)).await;
            }
            job();
        });
    }

    fn spawn_control(&self, task: BoxFuture<'static, ()>) {
        if !self.life.is_over() {
            Handle::current().spawn(task);
        }
    }
}
