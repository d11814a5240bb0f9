//! A marker's way from the coordinator into each of its transaction's partitions.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use coordinator::Ending;
use futures_util::future::join_all;
use protocol::messages::OFFSETS_TOPIC;
use protocol::node::{PlaceMarkers, PlacedMarkers};
use protocol::records::Marker;
use protocol::{BrokerId, ErrorCode, LeaderEpoch, PartitionId};
use tokio::time::{Instant, timeout_at};
use tracing::warn;

use super::commit::Written;
use super::peers::Pauses;
use super::shard::HOLD;
use crate::Broker;
use crate::partition::{Append, Denial, Origin};

/// Longer than any fail-over.
const NOTABLE_DELAY: Duration = Duration::from_secs(30);

impl Broker {
    /// Returns once each partition has committed the marker, or is deleted.
    pub(super) async fn spread_markers(&self, ending: &Ending, coordinator_epoch: LeaderEpoch) {
        // A partition is added only by a coordinator whose metadata shows it, and no later
        // coordinator's is older. So one that is unknown here has been deleted.
        let mut left = BTreeSet::new();
        for named in &ending.topics {
            if let Some(&topic) = self.view.load().image.topic_ids.get(&*named.name) {
                left.extend(named.partitions.iter().map(|&index| PartitionId { topic, index }));
            }
        }
        let (mut pauses, mut warn_at) = (Pauses::new(), Some(Instant::now() + NOTABLE_DELAY));
        loop {
            let mut by_leader = BTreeMap::<BrokerId, Vec<PartitionId>>::new();
            left.retain(|&id| {
                let leader = self.view.load().image.partition(id).map(|(_, state)| state.leader);
                leader.map(|leader| by_leader.entry(leader).or_default().push(id)).is_some()
            });
            let calls = by_leader.into_iter().map(|(leader, partitions)| async move {
                let request = PlaceMarkers {
                    producer_id: ending.producer.id,
                    producer_epoch: ending.producer.epoch,
                    is_commit: ending.is_commit,
                    coordinator_epoch: coordinator_epoch.0,
                    decided_ms: ending.decided_ms,
                    partitions,
                };
                match leader == self.identity.node_id {
                    true => Some(self.place_markers(&request).await),
                    false => self.marker_peers.call(self, leader, &request).await,
                }
            });
            for id in join_all(calls).await.into_iter().flatten().flat_map(|placed| placed.done) {
                left.remove(&id);
            }
            if left.is_empty() {
                return;
            }
            if warn_at.take_if(|at| *at <= Instant::now()).is_some() {
                warn!(
                    "transaction {:.200}: cannot end until {} of its partition(s) take writes again",
                    ending.transactional_id.escape_debug().to_string(),
                    left.len()
                );
            }
            pauses.take(self).await;
        }
    }

    pub(crate) async fn place_markers(&self, request: &PlaceMarkers) -> PlacedMarkers {
        let PlaceMarkers {
            producer_id,
            producer_epoch,
            is_commit,
            coordinator_epoch,
            decided_ms,
            ..
        } = *request;
        let marker =
            Marker { producer_id, producer_epoch, is_commit, coordinator_epoch, decided_ms };
        let placings = request.partitions.iter().map(|&id| async move {
            self.place_marker(id, &marker, Origin::Coordinator).await.ok().map(|()| id)
        });
        PlacedMarkers { done: join_all(placings).await.into_iter().flatten().collect() }
    }

    /// For a partition that this broker leads. Returns once the marker is committed.
    pub(crate) async fn place_marker(
        &self,
        id: PartitionId,
        marker: &Marker,
        origin: Origin,
    ) -> Result<(), ErrorCode> {
        let (partition, asked_at) = (self.view.load().find(id)?.partition.clone(), Instant::now());
        let place = async {
            if &*partition.name.topic == OFFSETS_TOPIC {
                let placed = self.place_among_offsets(id.index, marker, origin, asked_at).await;
                return placed.map_err(|code| match code {
                    ErrorCode::NOT_COORDINATOR
                    | ErrorCode::COORDINATOR_NOT_AVAILABLE
                    | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS => ErrorCode::NOT_LEADER_OR_FOLLOWER,
                    other => other,
                });
            }
            loop {
                match partition.append_marker(LeaderEpoch::NONE, marker, origin) {
                    Append::Denied(Denial::Hold) => partition.admits_appends().await,
                    append => return written(append)?.safety(&partition).await,
                }
            }
        };
        timeout_at(asked_at + HOLD, place).await.unwrap_or(Err(ErrorCode::REQUEST_TIMED_OUT))
    }

    /// Under the shard's lock, so that its groups see the marker where the log has it.
    async fn place_among_offsets(
        &self,
        index: i32,
        marker: &Marker,
        origin: Origin,
        asked_at: Instant,
    ) -> Result<(), ErrorCode> {
        let shard = self.groups.layout.load().shards.get(&index).cloned();
        let shard = shard.ok_or(ErrorCode::NOT_COORDINATOR)?;
        let decided = shard.decide(self, asked_at, |groups, _, beside| {
            let appended =
                written(shard.partition.append_marker(beside.written.epoch, marker, origin))?;
            // A copy of an earlier marker is not appended.
            if appended.end > beside.written.end {
                groups.note_marker(marker);
            }
            beside.written.extend(appended.end, appended.synced);
            Ok(())
        });
        decided.await?.committed().await?
    }
}

fn written(append: Append) -> Result<Written, ErrorCode> {
    match append {
        Append::Done(it) => Ok(Written { epoch: it.epoch, end: it.end, synced: it.synced }),
        Append::Denied(Denial::Hold) => Err(ErrorCode::NOT_LEADER_OR_FOLLOWER),
        Append::Denied(Denial::Refuse(code)) => Err(code),
        Append::Refused(refusal) => Err(refusal.code),
    }
}
