//! The health of each of `log.dirs`: working, full, or failed until the broker restarts.

use std::fmt::Display;
use std::io;
use std::ops::Deref;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use host::{Fault, Host, Watch};
use metadata::settings::NodeConfig;
use parking_lot::Mutex;
use storage::DataDir;
use tracing::{error, info, warn};

/// A fault that every request meets would otherwise fill the node's own log.
const WARNING_INTERVAL_MS: u64 = 10_000;

pub struct LogDirs {
    host: Host,
    all: Vec<LogDir>,
    /// Counts the events after which a replica may have to be reported as offline.
    pub alarms: Watch<u64>,
}

pub struct LogDir {
    pub path: PathBuf,
    /// `None` if it could not be opened at start.
    data: Option<Arc<DataDir>>,
    holds_quorum: bool,
    has_failed: AtomicBool,
    warnings: Mutex<Warnings>,
}

#[derive(Default)]
struct Warnings {
    next_ms: u64,
    left_out: u64,
    /// The last word on the disk was that it is full.
    said_full: bool,
}

impl LogDir {
    /// `None` once it has failed.
    pub fn working(&self) -> Option<&Arc<DataDir>> {
        self.data.as_ref().filter(|_| !self.has_failed())
    }

    pub fn has_failed(&self) -> bool {
        self.has_failed.load(SeqCst)
    }

    /// No record is appended meanwhile, which keeps the ballast for what frees the disk.
    pub fn is_full(&self) -> bool {
        self.data.as_ref().is_some_and(|data| data.ballast().is_disk_full())
    }

    /// Takes back the warning of a full disk, if one was given and no longer holds.
    pub fn announce_room(&self) {
        if !self.is_full() && std::mem::take(&mut self.warnings.lock().said_full) {
            info!("{} has room, and takes writes again", self.path.display());
        }
    }
}

impl Deref for LogDirs {
    type Target = [LogDir];

    fn deref(&self) -> &[LogDir] {
        &self.all
    }
}

impl LogDirs {
    /// Those of `log.dirs` that are not among `opened` count as failed.
    pub fn new(host: Host, config: &NodeConfig, opened: &[Arc<DataDir>]) -> Self {
        let all = config.log_dirs.iter().map(|path| {
            let data = opened.iter().find(|dir| dir.path() == path).cloned();
            LogDir {
                path: path.clone(),
                holds_quorum: config.is_controller && *path == config.metadata_log_dir,
                has_failed: data.is_none().into(),
                data,
                warnings: Mutex::default(),
            }
        });
        Self { host, all: all.collect(), alarms: Watch::default() }
    }

    /// Draws the conclusions from an error in `dir`. `action` completes "cannot ...".
    pub fn report(&self, dir: usize, action: impl Display, error: &io::Error) -> Fault {
        let (fault, dir) = (Fault::of(error), &self.all[dir]);
        match (fault, dir.working()) {
            (_, None) => {}
            (Fault::Failure, _) => self.fail(dir, format!("cannot {action}: {error}")),
            (Fault::FullDisk, Some(data)) => {
                data.ballast().note_full_disk();
                let cure = "writes to this directory are refused until it has room";
                self.warn(dir, format_args!("cannot {action}: {error}; {cure}"), true);
            }
            _ => self.warn(dir, format_args!("cannot {action}: {error}"), false),
        }
        fault
    }

    fn fail(&self, dir: &LogDir, cause: String) {
        if dir.has_failed.swap(true, SeqCst) {
            return;
        }
        if dir.holds_quorum || self.all.iter().all(LogDir::has_failed) {
            self.host.halt(format!("{cause}; repair the disk and start again"));
        } else {
            let path = dir.path.display();
            error!(
                "{path} and its replicas are offline: {cause}; repair it and restart this broker"
            );
        }
        self.raise_alarm();
    }

    pub fn raise_alarm(&self) {
        self.alarms.update(|count| *count += 1);
    }

    /// Fails if the node has to stop, as it does when the directory that failed was vital.
    pub fn check_vital(&self) -> io::Result<()> {
        self.host.halted.get().map_or(Ok(()), |reason| Err(io::Error::other(reason)))
    }

    fn warn(&self, dir: &LogDir, line: impl Display, is_full: bool) {
        let now_ms = self.host.clock.monotonic_ms();
        let Warnings { next_ms, left_out, said_full } = &mut *dir.warnings.lock();
        if now_ms < *next_ms {
            *left_out += 1;
            return;
        }
        *next_ms = now_ms + WARNING_INTERVAL_MS;
        *said_full |= is_full;
        match std::mem::take(left_out) {
            0 => warn!("{line}"),
            count => warn!("{line} ({count} more fault(s) in this directory since the last line)"),
        }
    }
}
