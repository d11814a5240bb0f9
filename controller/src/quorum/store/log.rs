//! The log in service. It is read from memory, and one task writes its changes in order.

use std::io;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use host::Host;
use host::files::FileSystem;
use parking_lot::Mutex;
use protocol::node::{Ballot, EntryId};
use tokio::sync::{Notify, oneshot};

use super::contents::Standing;
use super::{Contents, LogFile, Record};

type Waiter = Box<dyn FnOnce(io::Result<()>) + Send>;

pub struct Log {
    host: Host,
    dir: PathBuf,
    state: Mutex<State>,
    has_work: Notify,
}

struct State {
    /// With every change made, whether it is written yet or not.
    contents: Contents,
    /// Taken while it is being written.
    file: Option<LogFile>,
    unwritten: Vec<Record>,
    /// The file is missing, or holds entries that a snapshot covers.
    is_outdated: bool,
    waiters: Vec<Waiter>,
    synced_standing: Standing,
    is_closed: bool,
}

impl Log {
    pub fn new(host: &Host, dir: &Path, contents: Contents, file: Option<LogFile>) -> Arc<Self> {
        let (unwritten, waiters, is_outdated) = (Vec::new(), Vec::new(), file.is_none());
        let (synced_standing, is_closed) = (contents.standing, false);
        let state =
            State { contents, file, unwritten, is_outdated, waiters, synced_standing, is_closed };
        let (host, dir) = (host.clone(), dir.to_owned());
        Arc::new(Self { host, dir, state: Mutex::new(state), has_work: Notify::new() })
    }

    pub fn read<R>(&self, look: impl FnOnce(&Contents) -> R) -> R {
        look(&self.state.lock().contents)
    }

    pub fn last(&self) -> EntryId {
        self.read(Contents::last).unwrap_or_default()
    }

    pub fn ballot(&self) -> Ballot {
        self.read(|log| log.ballot)
    }

    pub fn has_joined(&self) -> bool {
        self.read(Contents::has_joined)
    }

    pub fn may_vote(&self) -> bool {
        self.read(|log| log.standing == Standing::Voting)
    }

    pub fn may_vote_after_restart(&self) -> bool {
        self.state.lock().synced_standing == Standing::Voting
    }

    /// The entry that this voter has yet to reach before it votes.
    pub fn goal(&self) -> Option<EntryId> {
        self.read(|log| match log.standing {
            Standing::CatchingUp(goal) => Some(goal),
            Standing::Empty | Standing::Voting => None,
        })
    }

    /// It needs no wait: every vote and acknowledgement waits for a later sync.
    pub fn join(&self, goal: EntryId) -> io::Result<()> {
        self.write(Record::Joined(goal))
    }

    pub fn note_committed(&self, committed: Option<EntryId>) {
        self.state.lock().contents.committed = committed;
    }

    /// Takes effect at once, and is durable after the next [`Self::synced`].
    pub fn write(&self, record: Record) -> io::Result<()> {
        let mut state = self.state.lock();
        state.contents.apply(record.clone()).map_err(io::Error::other)?;
        state.is_outdated |= matches!(record, Record::Base(_));
        state.unwritten.push(record);
        self.has_work.notify_one();
        Ok(())
    }

    /// Calls `done` once all that has been written so far is durable.
    pub fn when_synced(&self, done: impl FnOnce(io::Result<()>) + Send + 'static) {
        let mut state = self.state.lock();
        if state.is_closed {
            drop(state);
            return done(Err(closed()));
        }
        state.waiters.push(Box::new(done));
        self.has_work.notify_one();
    }

    pub async fn synced(&self) -> io::Result<()> {
        let (sender, receiver) = oneshot::channel();
        self.when_synced(|result| drop(sender.send(result)));
        receiver.await.unwrap_or_else(|_| Err(closed()))
    }

    /// Whatever comes in during one sync shares the next. A failure halts the node.
    pub async fn write_forever(self: Arc<Self>) {
        let _closes = Closes(&self);
        loop {
            self.has_work.notified().await;
            let (file, records, waiters, standing) = {
                let mut state = self.state.lock();
                let (mut file, mut records) = (state.file.take(), take(&mut state.unwritten));
                if take(&mut state.is_outdated) {
                    (file, records) = (None, state.contents.records());
                }
                (file, records, take(&mut state.waiters), state.contents.standing)
            };
            let written = match file {
                Some(file) if records.is_empty() => Ok(file),
                file => {
                    let (files, dir) = (self.host.files.clone(), self.dir.clone());
                    self.host.blocking(move || persist(&*files, &dir, file, &records)).await
                }
            };
            match written {
                Ok(file) => {
                    let mut state = self.state.lock();
                    (state.file, state.synced_standing) = (Some(file), standing);
                }
                Err(error) => {
                    self.host.halt(format!(
                        "cannot write the quorum's log ({error}): free space or repair the disk, \
                         then restart this node"
                    ));
                    return waiters.into_iter().for_each(|done| done(Err(closed())));
                }
            }
            waiters.into_iter().for_each(|done| done(Ok(())));
        }
    }
}

fn persist(
    files: &dyn FileSystem,
    dir: &Path,
    file: Option<LogFile>,
    records: &[Record],
) -> io::Result<LogFile> {
    if let Some(mut file) = file {
        return file.append(records).map(|()| file);
    }
    let file = LogFile::create(files, dir, records)?;
    // The directory itself may be new.
    match dir.parent().filter(|parent| *parent != Path::new("")) {
        Some(parent) => files.sync_dir(parent).map(|()| file),
        None => Ok(file),
    }
}

fn closed() -> io::Error {
    io::Error::other("the quorum's log is closed")
}

/// However the writer ends, nobody is left waiting for it.
struct Closes<'a>(&'a Log);

impl Drop for Closes<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock();
        (state.is_closed, state.file) = (true, None);
        let waiters = take(&mut state.waiters);
        drop(state);
        waiters.into_iter().for_each(|done| done(Err(closed())));
    }
}
