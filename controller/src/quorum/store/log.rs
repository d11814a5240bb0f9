//! The log in service. It is read from memory, and one task writes its changes in order.

use std::io;
use std::mem::take;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use host::files::FileSystem;
use host::{Ballast, Host, failed_sync};
use parking_lot::Mutex;
use protocol::node::{Ballot, EntryId};
use tokio::sync::{Notify, oneshot};
use tokio::time::{Instant, sleep};

use super::contents::Standing;
use super::room::{Next, Patience, RETRY_INTERVAL};
use super::{Contents, LogFile, Record};

type Waiter = Box<dyn FnOnce(io::Result<()>) + Send>;

pub struct Log {
    host: Host,
    dir: PathBuf,
    state: Mutex<State>,
    has_work: Notify,
    ballast: Arc<Ballast>,
    pub patience: Patience,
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
    last_sync_time: Duration,
    is_closed: bool,
}

impl Log {
    pub fn new(host: &Host, dir: &Path, contents: Contents, file: Option<LogFile>) -> Arc<Self> {
        let state = State {
            unwritten: Vec::new(),
            is_outdated: file.is_none(),
            waiters: Vec::new(),
            synced_standing: contents.standing,
            last_sync_time: Duration::ZERO,
            is_closed: false,
            contents,
            file,
        };
        Arc::new(Self {
            host: host.clone(),
            dir: dir.to_owned(),
            state: Mutex::new(state),
            has_work: Notify::new(),
            ballast: Ballast::new(host.files.clone(), dir),
            patience: Patience::default(),
        })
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

    pub fn last_sync_time(&self) -> Duration {
        self.state.lock().last_sync_time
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

    /// Whatever comes in during one sync shares the next. It waits out a full disk, and any other
    /// failure halts the node.
    pub async fn write_forever(self: Arc<Self>) {
        let _closes = Closes(&self);
        tokio::select! {
            biased;
            () = self.write_changes() => {}
            () = self.keep_ballast() => {}
        }
    }

    async fn write_changes(&self) {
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
                Some(file) if records.is_empty() => Some(file),
                file => {
                    let began = Instant::now();
                    let written = self.persist_patiently(file, records).await;
                    self.state.lock().last_sync_time = began.elapsed();
                    written
                }
            };
            let Some(file) = written else {
                return waiters.into_iter().for_each(|done| done(Err(closed())));
            };
            {
                let mut state = self.state.lock();
                (state.file, state.synced_standing) = (Some(file), standing);
            }
            waiters.into_iter().for_each(|done| done(Ok(())));
        }
    }

    /// Each attempt writes the same bytes to the same place, so it covers what the last one left.
    async fn persist_patiently(
        &self,
        mut file: Option<LogFile>,
        mut records: Vec<Record>,
    ) -> Option<LogFile> {
        for attempt in 0.. {
            let (files, dir) = (self.host.files.clone(), self.dir.clone());
            let ballast = self.ballast.clone();
            let write = move || {
                (ballast.with_room(|| persist(&*files, &dir, &mut file, &records)), file, records)
            };
            let outcome;
            (outcome, file, records) = self.host.blocking(write).await;
            let Err(error) = outcome else { return file };
            match self.patience.after("log", &error, attempt).await {
                Next::Retry => continue,
                Next::GiveUp => {}
                Next::Halt => self.host.halt(format!(
                    "cannot write the quorum's log ({error}): repair the disk, then restart this node"
                )),
            }
            break;
        }
        None
    }

    /// Its errors decide nothing: the log's own writes find out what the disk is worth.
    async fn keep_ballast(&self) {
        let mut is_whole = false;
        loop {
            if !is_whole || self.ballast.is_disk_full() {
                let ballast = self.ballast.clone();
                is_whole = self.host.blocking(move || ballast.restore()).await.is_ok();
            }
            sleep(self.host.until_tick(RETRY_INTERVAL)).await;
        }
    }
}

/// Appends to `file`, or makes it if there is none.
fn persist(
    files: &dyn FileSystem,
    dir: &Path,
    file: &mut Option<LogFile>,
    records: &[Record],
) -> io::Result<()> {
    if let Some(file) = file {
        return file.append(records);
    }
    *file = Some(LogFile::create(files, dir, records)?);
    // The directory itself may be new.
    let parent = dir.parent().filter(|parent| *parent != Path::new(""));
    parent.map_or(Ok(()), |parent| files.sync_dir(parent).map_err(failed_sync))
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
