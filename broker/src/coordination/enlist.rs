//! Before a transaction's first append, its partition must be known to the coordinator. Otherwise no
//! marker would follow, and the partition's stable offset would stay put for good.

use std::time::Duration;

use coordinator::{Groups, Producer, Step};
use protocol::messages::TRANSACTIONS_TOPIC;
use protocol::node::{Enlist, EnlistReply};
use protocol::{ErrorCode, PartitionId};
use tokio::time::{Instant, timeout_at};

use super::peers::Pauses;
use crate::Broker;
use crate::partition::{Barrier, Entrant, Permit};

/// After so long without a coordinator, the client is told to try again.
const PATIENCE: Duration = Duration::from_secs(5);
/// A question that waits keeps a connection from others. After so long the leader pauses without one.
const HOLD: Duration = Duration::from_millis(50);

impl Broker {
    /// Whether the producer's first write must be checked with its coordinator.
    pub(crate) fn must_enlist(&self, adds: bool) -> bool {
        adds || self.transactions.layout.load().config.transactions.verifies_partitions
    }

    /// Asks the coordinator, wherever it is. An error that may pass is `COORDINATOR_NOT_AVAILABLE`.
    pub(crate) async fn enlist(&self, request: &Enlist, deadline: Instant) -> EnlistReply {
        let attempts = async {
            let mut pauses = Pauses::new();
            loop {
                let home = self.view.load().home_of(TRANSACTIONS_TOPIC, &request.transactional_id);
                let reply = match home {
                    Some((_, id)) if id == self.identity.node_id => {
                        Some(self.enlist_here(request).await)
                    }
                    Some((_, id)) => self.enlisting_peers.call(self, id, request).await,
                    None => None,
                };
                if let Some(reply) = reply.filter(|reply| !may_pass(reply.error)) {
                    return reply;
                }
                pauses.take(self).await;
            }
        };
        let reply = timeout_at(deadline.min(Instant::now() + PATIENCE), attempts).await;
        reply.unwrap_or_else(|_| failure(ErrorCode::COORDINATOR_NOT_AVAILABLE))
    }

    pub(crate) async fn enlist_here(&self, request: &Enlist) -> EnlistReply {
        let id = &request.transactional_id;
        let producer = Producer { id: request.producer_id, epoch: request.producer_epoch };
        let asked = self.ask_transactions_within(HOLD, id, |transactions, _, step| {
            let image = step.image;
            let name = |&id: &PartitionId| Some((&*image.partition(id)?.0.name, id.index));
            let named: Option<Vec<_>> = request.partitions.iter().map(name).collect();
            let named = named.ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?;
            if request.adds {
                return transactions.add(id, producer, &named, step).map(|()| Vec::new());
            }
            let verdicts =
                request.partitions.iter().zip(transactions.verify(id, producer, &named)?);
            Ok(verdicts.filter(|&(_, is_in)| !is_in).map(|(&id, _)| id).collect())
        });
        asked.await.map_or_else(failure, |(missing, epoch)| EnlistReply {
            error: ErrorCode::NONE,
            coordinator_epoch: epoch.0,
            missing,
        })
    }

    /// Takes a step whose records are part of the producer's transaction.
    pub(crate) async fn ask_group_in_transaction<T>(
        &self,
        group_id: &str,
        (transactional_id, producer, adds): (&str, Producer, bool),
        decide: impl Fn(&mut Groups, &mut Step<'_>) -> T,
    ) -> Result<T, ErrorCode> {
        let shard = self.groups.shard_of(group_id)?;
        let (deadline, mut pauses) = (Instant::now() + PATIENCE, Pauses::new());
        let mut entrant = Entrant { adds, must_enlist: self.must_enlist(adds), permit: None };
        loop {
            let decided = shard.decide(self, Instant::now(), |groups, step, _| {
                shard.partition.check_entry(producer, &entrant).map(|()| decide(groups, step))
            });
            let guard = match decided.await?.transpose() {
                Ok(decided) => return decided.committed().await,
                Err(Barrier::Refused(refusal)) => return Err(refusal.code),
                Err(Barrier::Unlisted(guard)) => guard,
            };
            if entrant.permit.is_some() {
                pauses.take(self).await;
            }
            let id = shard.partition.name.partition;
            let request = Enlist {
                transactional_id: transactional_id.to_owned(),
                producer_id: producer.id,
                producer_epoch: producer.epoch,
                adds,
                partitions: vec![id],
            };
            let permit = Permit::of(&self.enlist(&request, deadline).await, id, guard);
            entrant.permit = Some(match permit {
                // The group's own coordinator is the right one, and need not be looked for again.
                Err(ErrorCode::COORDINATOR_NOT_AVAILABLE) => {
                    Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)
                }
                _ if deadline <= Instant::now() => Err(ErrorCode::COORDINATOR_LOAD_IN_PROGRESS),
                other => other,
            }?);
        }
    }
}

fn failure(error: ErrorCode) -> EnlistReply {
    EnlistReply { error, ..Default::default() }
}

fn may_pass(error: ErrorCode) -> bool {
    matches!(
        error,
        ErrorCode::NOT_COORDINATOR
            | ErrorCode::COORDINATOR_NOT_AVAILABLE
            | ErrorCode::COORDINATOR_LOAD_IN_PROGRESS
            | ErrorCode::CONCURRENT_TRANSACTIONS
            | ErrorCode::UNKNOWN_TOPIC_ID
    )
}
