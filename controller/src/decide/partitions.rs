//! Adding partitions, to a new topic or to an old one.

use std::collections::BTreeSet;
use std::sync::Arc;

use metadata::{Partition, Record};
use protocol::messages::{
    CreatePartitionsReply, CreatePartitionsRequest, GrownTopic, NamedOutcome, OFFSETS_TOPIC,
    TRANSACTIONS_TOPIC,
};
use protocol::{BrokerId, ErrorCode, LeaderEpoch, PartitionEpoch, PartitionId, Refusal, TopicId};

use super::Draft;
use super::placement::Placer;
use super::topics::{MAX_PARTITIONS_PER_REQUEST, distinct, named_twice, too_many_partitions};

impl Draft {
    pub fn create_partitions(
        &mut self,
        request: &CreatePartitionsRequest,
    ) -> CreatePartitionsReply {
        let (mut placer, mut room) = (Placer::new(&self.image), MAX_PARTITIONS_PER_REQUEST);
        let topics = distinct(&request.topics, |topic| topic.name.clone()).into_iter().map(
            |(topic, repeats)| {
                let outcome = if repeats {
                    Err(named_twice())
                } else {
                    self.grow(topic, &mut placer, &mut room, request.validate_only)
                };
                NamedOutcome::new(&topic.name, outcome)
            },
        );
        CreatePartitionsReply { topics: topics.collect(), ..Default::default() }
    }

    fn grow(
        &mut self,
        request: &GrownTopic,
        placer: &mut Placer,
        room: &mut usize,
        validate_only: bool,
    ) -> Result<(), Refusal> {
        let (first, state) = self.image.partition_named(&request.name, 0)?;
        let (old_count, factor) = (
            self.image.topics[&first.topic].partitions.len(),
            state.replicas.len() - state.removing.len(),
        );
        let added = (request.count.max(0) as usize).saturating_sub(old_count);
        if added == 0 {
            let why =
                format!("The topic has {old_count} partition(s) already, and can only get more.");
            return Err(ErrorCode::INVALID_PARTITIONS.because(why));
        }
        if request.name == OFFSETS_TOPIC {
            let why = "Groups would move to other partitions, and leave their offsets behind.";
            return Err(ErrorCode::INVALID_PARTITIONS.because(why));
        }
        if request.name == TRANSACTIONS_TOPIC {
            let why =
                "Transactional ids would move to other partitions, and leave their state behind.";
            return Err(ErrorCode::INVALID_PARTITIONS.because(why));
        }
        *room = room.checked_sub(added).ok_or_else(too_many_partitions)?;
        let assignment = match &request.assignments {
            None => placer.place(added, factor)?,
            Some(given) => {
                let invalid = |why| ErrorCode::INVALID_REPLICA_ASSIGNMENT.because(why);
                if given.len() != added {
                    return Err(invalid(format!(
                        "There are {added} new partition(s), and {} assignment(s).",
                        given.len()
                    )));
                }
                let assignment: Vec<_> =
                    given.iter().map(|replicas| replicas.ids.clone()).collect();
                self.check_new_partitions(old_count as i32, &assignment, factor)
                    .map_err(invalid)?;
                assignment
            }
        };
        if !validate_only {
            self.note(format!("topic {} now has {} partitions", request.name, request.count));
            self.write_partitions(first.topic, old_count as i32, assignment);
        }
        Ok(())
    }

    pub(super) fn check_replicas(&self, index: i32, replicas: &[BrokerId]) -> Result<(), String> {
        if replicas.is_empty() {
            Err(format!("Partition {index} has no replica."))
        } else if let Some(id) = replicas.iter().find(|id| !self.image.brokers.contains_key(id)) {
            Err(format!("Partition {index} names broker {id}, which is not registered."))
        } else if replicas.iter().collect::<BTreeSet<_>>().len() < replicas.len() {
            Err(format!("Partition {index} names a broker twice."))
        } else {
            Ok(())
        }
    }

    pub(super) fn check_new_partitions(
        &self,
        first: i32,
        assignment: &[Vec<BrokerId>],
        factor: usize,
    ) -> Result<(), String> {
        for (replicas, index) in assignment.iter().zip(first..) {
            self.check_replicas(index, replicas)?;
            if replicas.len() != factor {
                return Err(format!(
                    "Partitions 0 and {index} have different numbers of replicas."
                ));
            } else if !replicas.iter().any(|&id| self.image.is_active(id)) {
                return Err(format!("Partition {index} has no replica on a running broker."));
            }
        }
        Ok(())
    }

    /// Each must have an active replica.
    pub(super) fn write_partitions(
        &mut self,
        topic: TopicId,
        first: i32,
        assignment: Vec<Vec<BrokerId>>,
    ) {
        for (replicas, index) in assignment.into_iter().zip(first..) {
            let isr: Vec<BrokerId> =
                replicas.iter().copied().filter(|&id| self.image.is_active(id)).collect();
            let state = Partition {
                leader: isr[0],
                leader_epoch: LeaderEpoch(0),
                partition_epoch: PartitionEpoch(0),
                replicas,
                isr,
                ..Partition::default()
            };
            self.push(Record::Partition {
                id: PartitionId { topic, index },
                state: Arc::new(state),
            });
        }
    }
}
