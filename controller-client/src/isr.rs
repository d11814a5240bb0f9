//! Reporting ISR changes, many partitions to a request.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use host::Watch;
use protocol::node::{AlterPartition, IsrProposal};
use protocol::{BrokerEpoch, ErrorCode, PartitionEpoch, PartitionId};

use crate::link::{Channel, Link};

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_PROPOSALS_PER_REQUEST: usize = 10_000;

/// The controller found a proposed member ineligible.
pub struct Refused {
    pub partition: PartitionId,
    pub based_on: PartitionEpoch,
    /// An earlier copy got no verdict, and may still be accepted.
    pub was_resent: bool,
}

struct Queued {
    proposal: IsrProposal,
    was_sent: bool,
}

/// Holds at most one proposal for each partition.
#[derive(Default)]
pub struct IsrReporter {
    queue: Watch<BTreeMap<PartitionId, Queued>>,
}

impl IsrReporter {
    /// Replaces the partition's earlier proposal, which the metadata has overtaken.
    pub fn submit(&self, proposal: IsrProposal) {
        self.queue
            .update(|queue| queue.insert(proposal.partition, Queued { proposal, was_sent: false }));
    }

    /// Sends each proposal until it has a verdict. All but a refusal show in the metadata.
    pub async fn run(&self, link: Arc<Link>, epoch: BrokerEpoch, on_refusal: impl Fn(Refused)) {
        let (id, mut channel) = (link.identity.node_id, Channel::new(link));
        loop {
            self.queue.wait_until(|queue| !queue.is_empty()).await;
            let batch: Vec<Queued> = self.queue.update(|queue| {
                let oldest = std::iter::from_fn(|| queue.pop_first());
                oldest.take(MAX_PROPOSALS_PER_REQUEST).map(|(_, queued)| queued).collect()
            });
            let proposals = batch.iter().map(|queued| queued.proposal.clone()).collect();
            let reply = channel.call(&AlterPartition { id, epoch, proposals }, PATIENCE).await;
            let mut outcomes = reply.map(|reply| reply.outcomes).unwrap_or_default().into_iter();
            let mut went_well = true;
            for Queued { proposal, was_sent } in batch {
                let (partition, based_on) = (proposal.partition, proposal.partition_epoch);
                match outcomes.next() {
                    Some(outcome) if shows_in_metadata(outcome) => continue,
                    Some(ErrorCode::INELIGIBLE_REPLICA) => {
                        on_refusal(Refused { partition, based_on, was_resent: was_sent });
                    }
                    _ => self.queue.update(|queue| {
                        queue.entry(partition).or_insert(Queued { proposal, was_sent: true });
                    }),
                }
                went_well = false;
            }
            if !went_well {
                channel.back_off().await;
            }
        }
    }
}

/// Whether the partition has moved on, by this proposal or otherwise.
fn shows_in_metadata(outcome: ErrorCode) -> bool {
    matches!(
        outcome,
        ErrorCode::NONE
            | ErrorCode::INVALID_REQUEST
            | ErrorCode::FENCED_LEADER_EPOCH
            | ErrorCode::INVALID_UPDATE_VERSION
            | ErrorCode::UNKNOWN_TOPIC_ID
            | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
    )
}
