//! The caller's [`Machine`] and our snapshots, as openraft sees them.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use futures_util::{Stream, StreamExt};
use host::Host;
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{LogIdOf, SnapshotMetaOf, SnapshotOf, StoredMembershipOf};
use openraft::{EntryPayload, RaftSnapshotBuilder, StoredMembership};
use parking_lot::Mutex;
use protocol::node::SnapshotHead;
use tracing::info;

use super::{Types, snapshot, snapshot_head};
use crate::quorum::Machine;
use crate::quorum::store::{Snapshot, Snapshots};

/// About what an entry costs beside its data, so that tiny entries are bounded too.
const ENTRY_OVERHEAD_BYTES: u64 = 64;

pub struct Applier {
    host: Host,
    machine: Arc<dyn Machine>,
    snapshots: Arc<Snapshots>,
    applied: Option<LogIdOf<Types>>,
    membership: StoredMembershipOf<Types>,
    bytes_since_snapshot: u64,
}

impl Applier {
    /// `machine` has been restored from the current snapshot.
    pub fn new(
        host: Host,
        machine: Arc<dyn Machine>,
        snapshots: Arc<Snapshots>,
    ) -> io::Result<Self> {
        let current = snapshots.current().map(snapshot).transpose()?;
        let meta = current.map(|current| current.meta).unwrap_or_default();
        let (applied, membership) = (meta.last_log_id, meta.last_membership);
        Ok(Self { host, machine, snapshots, applied, membership, bytes_since_snapshot: 0 })
    }

    fn halt(&self, what: &str, error: &io::Error) {
        self.host.halt(format!(
            "cannot apply {what} of the metadata log ({error}): if the other controllers run a \
             newer release, upgrade this one"
        ));
    }
}

impl RaftStateMachine<Types> for Applier {
    type SnapshotData = Snapshot;
    type SnapshotBuilder = Capture;

    async fn applied_state(
        &mut self,
    ) -> io::Result<(Option<LogIdOf<Types>>, StoredMembershipOf<Types>)> {
        Ok((self.applied, self.membership.clone()))
    }

    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        while let Some(next) = entries.next().await {
            let (entry, responder) = next?;
            self.bytes_since_snapshot += ENTRY_OVERHEAD_BYTES;
            match entry.payload {
                EntryPayload::Normal(data) => {
                    self.bytes_since_snapshot += data.0.len() as u64;
                    let halt =
                        |error: &_| self.halt(&format!("entry {}", entry.log_id.index), error);
                    self.machine.apply(data.0).inspect_err(halt)?;
                }
                EntryPayload::Membership(membership) => {
                    self.membership = StoredMembership::new(Some(entry.log_id), membership);
                }
                EntryPayload::Blank => {}
            }
            self.applied = Some(entry.log_id);
            if let Some(responder) = responder {
                responder.send(());
            }
            // A long replay must leave room for heartbeats.
            tokio::task::coop::consume_budget().await;
        }
        if self.bytes_since_snapshot >= self.snapshots.after_bytes {
            self.snapshots.is_due.notify_one();
        }
        Ok(())
    }

    async fn get_snapshot_builder(&mut self) -> Capture {
        self.bytes_since_snapshot = 0;
        let head = snapshot_head(self.applied, &self.membership);
        Capture {
            host: self.host.clone(),
            snapshots: self.snapshots.clone(),
            captured: Mutex::new(head.map(|head| (head, self.machine.snapshot()))),
        }
    }

    async fn install_snapshot(
        &mut self,
        meta: &SnapshotMetaOf<Types>,
        received: Snapshot,
    ) -> io::Result<()> {
        // Restored first, so that a snapshot that cannot be read never replaces one that can.
        let (machine, state) = (self.machine.clone(), received.state.clone());
        let restored = self.host.blocking(move || machine.restore(state)).await;
        restored.inspect_err(|error| self.halt("the leader's snapshot", error))?;
        let index = received.head.last.index;
        self.snapshots.save(received).await?;
        info!("installed the leader's snapshot of the quorum's log, up to entry {index}");
        (self.applied, self.membership) = (meta.last_log_id, meta.last_membership.clone());
        self.bytes_since_snapshot = 0;
        Ok(())
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, Snapshot>>> {
        self.snapshots.current().map(snapshot).transpose()
    }
}

type Encode = Box<dyn FnOnce() -> Bytes + Send>;

pub struct Capture {
    host: Host,
    snapshots: Arc<Snapshots>,
    /// Locked only because openraft wants a builder to be `Sync`.
    captured: Mutex<Option<(SnapshotHead, Encode)>>,
}

impl RaftSnapshotBuilder<Types> for Capture {
    type SnapshotData = Snapshot;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, Snapshot>> {
        let captured = self.captured.get_mut().take();
        let (head, encode) = captured.ok_or_else(|| io::Error::other("nothing to snapshot"))?;
        let built = Snapshot { head, state: self.host.blocking(encode).await };
        self.snapshots.save(built.clone()).await?;
        snapshot(built)
    }
}
