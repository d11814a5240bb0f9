//! The newest snapshot: a sealed file of a [`SnapshotHead`] and then the machine's state.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use host::files::FileSystem;
use host::sealed::{Format, naming};
use host::{Host, Watch};
use protocol::node::{EntryId, SnapshotHead};
use tokio::sync::{Mutex, Notify};

use super::room::{Next, Patience};
use super::{damaged, reader, writer};
use crate::quorum::{QuorumConfig, check};

pub const NAME: &str = "snapshot";
const FORMAT: Format = Format { kind: *b"TQSN", version: 1 };

#[derive(Clone, Debug, PartialEq)]
pub struct Snapshot {
    pub head: SnapshotHead,
    pub state: Bytes,
}

pub fn read(files: &dyn FileSystem, dir: &Path) -> io::Result<Option<Snapshot>> {
    let path = dir.join(NAME);
    let Some(contents) = FORMAT.read(files, &path)? else { return Ok(None) };
    let mut from = reader(contents.payload.into());
    let head = from.read().ok().filter(|head| check::is_sound_head(head, u64::MAX));
    let head = head.ok_or_else(|| naming(&path, &damaged("its head makes no sense")))?;
    Ok(Some(Snapshot { head, state: from.into_rest() }))
}

pub fn write(files: &dyn FileSystem, dir: &Path, snapshot: &Snapshot) -> io::Result<()> {
    let mut to = writer();
    to.write(&snapshot.head);
    FORMAT.write(files, &dir.join(NAME), &[&to.into_bytes()[..], &snapshot.state].concat())
}

pub struct Snapshots {
    host: Host,
    dir: PathBuf,
    pub after_bytes: u64,
    pub is_due: Notify,
    pub patience: Patience,
    /// The one in the file.
    current: Watch<Option<Snapshot>>,
    /// One of our own and one from the leader can be ready at the same time. True once closed.
    saving: Mutex<bool>,
}

impl Snapshots {
    pub fn new(host: &Host, config: &QuorumConfig, current: Option<Snapshot>) -> Arc<Self> {
        Arc::new(Self {
            host: host.clone(),
            dir: config.dir.clone(),
            after_bytes: config.snapshot_after_bytes,
            is_due: Notify::new(),
            patience: Patience::default(),
            current: Watch::new(current),
            saving: Mutex::new(false),
        })
    }

    pub fn current(&self) -> Option<Snapshot> {
        self.current.get()
    }

    /// Waits until the file holds `id`, after which the log need not.
    pub async fn covering(&self, id: EntryId) {
        self.current.wait_until(|current| covers(current, id)).await;
    }

    /// Replaces the file, unless that is newer. It waits out a full disk, and any other failure halts
    /// the node.
    pub async fn save(&self, snapshot: Snapshot) -> io::Result<()> {
        let is_closed = self.saving.lock().await;
        if *is_closed {
            return Err(io::Error::other("the quorum has stopped"));
        }
        if self.current.read(|current| covers(current, snapshot.head.last)) {
            return Ok(());
        }
        for attempt in 0.. {
            let (files, dir, saved) = (self.host.files.clone(), self.dir.clone(), snapshot.clone());
            let Err(error) = self.host.blocking(move || write(&*files, &dir, &saved)).await else {
                break;
            };
            match self.patience.after("snapshot", &error, attempt).await {
                Next::Retry => continue,
                Next::GiveUp => {}
                Next::Halt => self.host.halt(format!(
                    "cannot write the quorum's snapshot ({error}): repair the disk, then restart \
                     this node"
                )),
            }
            return Err(error);
        }
        self.current.set(Some(snapshot));
        Ok(())
    }

    /// Waits for a save that is under way, and allows no more.
    pub async fn close(&self) {
        *self.saving.lock().await = true;
    }
}

fn covers(snapshot: &Option<Snapshot>, id: EntryId) -> bool {
    snapshot.as_ref().is_some_and(|snapshot| snapshot.head.last >= id)
}
