//! Asking the other replicas for batches.

use std::time::Duration;

use protocol::node::{CopyBatches, CopyBatchesReply};
use protocol::records::BatchHeader;
use protocol::{BrokerId, LeaderEpoch, Offset};
use rpc::Peer;
use storage::Patch;
use tracing::debug;

use super::Repair;
use crate::partition::Holes;

const PATIENCE: Duration = Duration::from_secs(10);
/// What is held in memory for one rewrite. A larger hole takes several.
const MAX_PATCH_BYTES: usize = 64 << 20;

impl Repair {
    async fn ask(&self, peer: &mut Peer, request: &CopyBatches) -> Option<CopyBatchesReply> {
        let why = match peer.call(request, PATIENCE).await {
            Ok(reply) if !reply.error.is_error() && reply.next > request.from => {
                return Some(reply);
            }
            Ok(reply) => reply.error.to_string(),
            Err(error) => error.to_string(),
        };
        debug!("{}: broker {} gave no batches: {why}", self.partition, peer.id);
        None
    }

    /// What that broker has for the holes, in order. `None` if it is unknown.
    pub(super) async fn gather(&self, id: BrokerId, holes: &Holes) -> Option<Vec<Patch>> {
        let (mut peer, mut patches, mut bytes) = (self.broker.peer(id)?, Vec::new(), 0);
        for (request, _) in &holes.wanted {
            let mut request = request.clone();
            while request.from < request.to && bytes < MAX_PATCH_BYTES {
                let Some(reply) = self.ask(&mut peer, &request).await else {
                    return Some(patches).filter(|patches| !patches.is_empty());
                };
                let patch = self.partition.vet(&request, &reply, false).await;
                bytes += patch.as_ref().map_or(0, Patch::size_bytes);
                patches.extend(patch);
                request.from = reply.next;
            }
        }
        Some(patches)
    }

    /// The likeliest batches for a hole of which every replica has said that it can prove no copy:
    /// committed ones, or else those of the latest epoch. The outer `None` is for a silent replica.
    pub(super) async fn last_resort(
        &self,
        peers: &[BrokerId],
        request: &CopyBatches,
    ) -> Option<Option<(BrokerId, Patch)>> {
        let mut offers = Vec::new();
        for &id in peers {
            let mut peer = self.broker.peer(id)?;
            let mut reply = self.ask(&mut peer, request).await?;
            // It may have given up the first of the offsets, and hold the rest.
            while reply.records.is_empty() && reply.next < request.to {
                let rest = CopyBatches { from: reply.next, ..request.clone() };
                let later = self.ask(&mut peer, &rest).await?;
                reply = CopyBatchesReply { epoch_before: reply.epoch_before, ..later };
            }
            let epoch = BatchHeader::parse(&reply.records).ok().map(|first| first.leader_epoch);
            let rank = (reply.high_watermark > reply.from, epoch);
            offers.extend(self.partition.vet(request, &reply, true).await.map(|it| (rank, id, it)));
        }
        Some(offers.into_iter().max_by_key(|it| it.0).map(|(_, id, patch)| (id, patch)))
    }

    /// The leader verifies what it is asked for, and so finds its own damage.
    pub(super) async fn complain(&self, (leader, from): (BrokerId, Offset)) {
        let Some(mut peer) = self.broker.peer(leader) else { return };
        let (partition, leader_epoch) = (self.partition.name.partition, LeaderEpoch::NONE);
        let request = CopyBatches { partition, from, to: Offset(i64::MAX), leader_epoch };
        // A leader that knows of a hole there would not have sent records.
        if self.ask(&mut peer, &request).await.is_some() {
            self.partition.clear_complaint((leader, from));
        }
    }
}
