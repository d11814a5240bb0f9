//! Planned moves: preferred elections and reassignments. Each first has the leader drain.

use metadata::{Image, Partition};
use protocol::messages::*;
use protocol::{BrokerId, ErrorCode, Refusal};

use super::note::list;
use super::{Draft, Occasion};

/// Kafka's limit on one round of automatic elections.
const MAX_REBALANCED_PARTITIONS: usize = 1000;

/// Whether the preferred replica could take over now.
pub fn check_preferred(image: &Image, state: &Partition) -> Result<BrokerId, Refusal> {
    match state.replicas.first().copied().unwrap_or_default() {
        preferred if preferred == state.leader => {
            Err(ErrorCode::ELECTION_NOT_NEEDED.because("The preferred replica leads already."))
        }
        preferred if state.isr.contains(&preferred) && image.can_serve(state, preferred) => {
            Ok(preferred)
        }
        preferred => Err(ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE
            .because(format!("Broker {preferred} is not in sync."))),
    }
}

impl Draft {
    /// Records the intent. The election follows when the leader reports that it has drained.
    pub fn prefer(&mut self, name: &str, index: i32) -> Result<(), Refusal> {
        let (id, state) = self.image.partition_named(name, index)?;
        let wanted = Partition {
            successor: check_preferred(&self.image, &state)?,
            ..Partition::clone(&state)
        };
        self.revise(
            id,
            wanted,
            Occasion::Routine,
            &"an operator asked for the preferred replica".into(),
        );
        Ok(())
    }

    pub fn rebalance(&mut self) {
        let (image, left) = (self.image.clone(), std::cell::Cell::new(MAX_REBALANCED_PARTITIONS));
        let topics = image.topics.values().filter(|topic| !topic.is_balanced());
        let cause = "it is the preferred replica".to_owned();
        self.revise_among(topics, cause, Occasion::Routine, |_, state| {
            if state.has_preferred_leader() || state.is_reassigning() || state.successor.is_some() {
                return None;
            }
            let successor = check_preferred(&image, state).ok()?;
            left.set(left.get().checked_sub(1)?);
            Some(Partition { successor, ..state.clone() })
        });
    }

    pub fn reassign(&mut self, request: &ReassignRequest) -> ReassignReply {
        let topics = request.topics.iter().map(|topic| {
            let partitions = topic.partitions.iter().map(|it| {
                PartitionOutcome::new(
                    it.index,
                    self.reassign_one(&topic.name, it, request.allow_factor_change),
                )
            });
            TopicOutcomes { name: topic.name.clone(), partitions: partitions.collect() }
        });
        ReassignReply {
            topics: topics.collect(),
            allow_factor_change: request.allow_factor_change,
            ..Default::default()
        }
    }

    fn reassign_one(
        &mut self,
        name: &str,
        request: &ReassignPartition,
        allow_factor_change: bool,
    ) -> Result<(), Refusal> {
        let (id, state) = self.image.partition_named(name, request.index)?;
        let without = |ids: &[BrokerId], others: &[BrokerId]| {
            ids.iter().copied().filter(|id| !others.contains(id)).collect::<Vec<_>>()
        };
        let original = without(&state.replicas, &state.adding);
        let invalid = |why: String| ErrorCode::INVALID_REPLICA_ASSIGNMENT.because(why);
        let target = match &request.replicas {
            Some(target) => target.clone(),
            None if !state.is_reassigning() => {
                return Err(ErrorCode::NO_REASSIGNMENT_IN_PROGRESS
                    .because("The partition is not being reassigned."));
            }
            None if !state.isr.is_empty() && without(&state.isr, &state.adding).is_empty() => {
                return Err(invalid(
                    "None of the original replicas is in sync, so cancelling would lose records."
                        .to_owned(),
                ));
            }
            None => original.clone(),
        };
        if request.replicas.is_some() {
            self.check_replicas(request.index, &target).map_err(invalid)?;
            let factor = state.replicas.len() - state.removing.len();
            if !allow_factor_change && target.len() != factor {
                let why = format!(
                    "The replication factor would change from {factor} to {}.",
                    target.len()
                );
                return Err(ErrorCode::INVALID_REPLICATION_FACTOR.because(why));
            }
        }
        // A replica that an earlier reassignment brought, and this one drops, is in both lists.
        let removing = without(&state.replicas, &target);
        let replicas = [&target[..], &removing].concat();
        let wanted = Partition {
            adding: without(&replicas, &original),
            replicas,
            removing,
            ..Partition::clone(&state)
        };
        self.note(format!(
            "{name}-{}: reassigning from {} to {}",
            id.index,
            list(&original),
            list(&target)
        ));
        self.revise(id, wanted, Occasion::Routine, &"the partition is reassigned".into());
        Ok(())
    }

    pub fn list_reassignments(&self, request: &ListReassignmentsRequest) -> ListReassignmentsReply {
        let is_wanted = |name: &str, index| {
            request.topics.as_ref().is_none_or(|topics| {
                topics.iter().any(|it| it.name == name && it.partitions.contains(&index))
            })
        };
        let topics = self.image.topics.values().map(|topic| {
            let moving = topic
                .each_partition()
                .filter(|(id, state)| state.is_reassigning() && is_wanted(&topic.name, id.index));
            let partitions = moving.map(|(id, state)| MovingPartition {
                index: id.index,
                replicas: state.replicas.clone(),
                adding: state
                    .adding
                    .iter()
                    .copied()
                    .filter(|id| !state.removing.contains(id))
                    .collect(),
                removing: state.removing.clone(),
            });
            MovingTopic { name: topic.name.to_string(), partitions: partitions.collect() }
        });
        ListReassignmentsReply {
            topics: topics.filter(|topic| !topic.partitions.is_empty()).collect(),
            ..Default::default()
        }
    }
}
