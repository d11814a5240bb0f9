//! Errors from a partition's log, and the end of its service when the log cannot be vouched for.

use std::io;

use host::Fault;
use protocol::ErrorCode;
use protocol::records::Batch;
use replication::{Assignment, Effects};
use storage::Log;
use tracing::error;

use super::{Partition, State, Whereabouts};

impl State {
    pub(super) fn go_offline(&mut self) {
        self.log = match std::mem::replace(&mut self.log, Whereabouts::Gone) {
            Whereabouts::Here(log) => Whereabouts::Offline(Some(log)),
            Whereabouts::Away => Whereabouts::Offline(None),
            unchanged => return self.log = unchanged,
        };
        // Its timers must not go on changing the ISR. The metadata is kept to name the leader.
        self.deferred.get_or_insert_with(|| self.replica.assignment().clone());
        self.replica.assign(Assignment::default(), 0, &mut Effects::default());
        self.unflushed_since_ms = None;
        self.wake_all();
    }
}

impl Partition {
    /// Every request, and every write that waits, gets `KAFKA_STORAGE_ERROR` from now on. Only a new
    /// process, registered as unclean, may use the log.
    pub fn go_offline(&self) {
        self.state.lock().go_offline();
    }

    pub fn is_offline(&self) -> bool {
        matches!(self.state.lock().log, Whereabouts::Offline(_))
    }

    /// The log of an offline replica, to delete it.
    pub fn take_offline_log(&self) -> Option<Log> {
        match &mut self.state.lock().log {
            Whereabouts::Offline(kept) => kept.take().map(|log| *log),
            _ => None,
        }
    }

    /// After an error that leaves the log in doubt: the replica goes offline, and its whole directory
    /// if the disk is to blame.
    pub(super) fn fail(&self, action: &str, error: &io::Error) {
        self.go_offline();
        if self.report(action, error) != Fault::Failure {
            error!("{self} is offline until this broker restarts: cannot {action} it: {error}");
        }
        self.commons.dirs.raise_alarm();
    }

    /// After an error that leaves the log as it was. It may be called under the partition's lock.
    pub fn report(&self, action: &str, error: &io::Error) -> Fault {
        self.commons.dirs.report(self.dir, format_args!("{action} {self}"), error)
    }

    pub(super) fn storage_error(&self, action: &str, error: &io::Error) -> ErrorCode {
        self.report(action, error);
        ErrorCode::KAFKA_STORAGE_ERROR
    }

    /// Appends, unless the disk is full. The log holds what it held before if that fails.
    pub(super) fn append_to(&self, log: &mut Log, batch: &Batch<'_>) -> io::Result<()> {
        if self.commons.dirs[self.dir].is_full() {
            return Err(io::ErrorKind::StorageFull.into());
        }
        log.append(batch).inspect_err(|error| {
            self.report("append to", error);
        })
    }
}
