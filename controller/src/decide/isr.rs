//! Leaders' proposals to change an ISR.

use metadata::Partition;
use protocol::node::{AlterPartition, AlterPartitionReply, IsrMember, IsrProposal};
use protocol::{BrokerEpoch, BrokerId, ErrorCode};

use super::{Draft, Occasion};

impl Draft {
    pub fn alter_partitions(&mut self, request: &AlterPartition) -> AlterPartitionReply {
        if !self.is_current(request.id, request.epoch) {
            return AlterPartitionReply {
                error: ErrorCode::STALE_BROKER_EPOCH,
                outcomes: Vec::new(),
            };
        }
        let outcomes =
            request.proposals.iter().map(|proposal| self.alter_partition(request.id, proposal));
        let outcomes = outcomes.map(|outcome| outcome.err().unwrap_or_default()).collect();
        AlterPartitionReply { error: ErrorCode::NONE, outcomes }
    }

    fn alter_partition(
        &mut self,
        sender: BrokerId,
        proposal: &IsrProposal,
    ) -> Result<(), ErrorCode> {
        let topic =
            self.image.topics.get(&proposal.partition.topic).ok_or(ErrorCode::UNKNOWN_TOPIC_ID)?;
        let old = topic
            .partition(proposal.partition.index)
            .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        let isr: Vec<BrokerId> = proposal.isr.iter().map(|member| member.id).collect();
        check(old, sender, proposal, &isr)?;
        if !proposal.isr.iter().all(|member| self.is_eligible(old, member)) {
            return Err(ErrorCode::INELIGIBLE_REPLICA);
        }
        let cause = if let Some(joiner) = isr.iter().find(|id| !old.isr.contains(id)) {
            format!("broker {joiner} caught up")
        } else if isr.len() < old.isr.len() && old.successor.is_some() {
            "a follower held up the hand-over".to_owned()
        } else if isr.len() < old.isr.len() {
            "a follower lagged for longer than replica.lag.time.max.ms, or held up a shutdown"
                .to_owned()
        } else if proposal.is_drained {
            format!("leader {sender} has drained")
        } else {
            "the leader confirmed it".to_owned()
        };
        let wanted = Partition { isr, ..Partition::clone(old) };
        self.revise(
            proposal.partition,
            wanted,
            Occasion::Proposal { is_drained: proposal.is_drained },
            &cause.into(),
        );
        Ok(())
    }

    fn is_eligible(&self, partition: &Partition, member: &IsrMember) -> bool {
        self.image.can_serve(partition, member.id)
            && (member.epoch == BrokerEpoch::NONE || self.is_current(member.id, member.epoch))
    }
}

/// Each check fences one kind of stale sender, and the leader relies on their order.
fn check(
    old: &Partition,
    sender: BrokerId,
    proposal: &IsrProposal,
    isr: &[BrokerId],
) -> Result<(), ErrorCode> {
    let distinct_replicas = old.replicas.iter().filter(|id| isr.contains(id)).count();
    let is_well_formed = distinct_replicas == isr.len()
        && isr.contains(&sender)
        && (isr.len() == 1 || !old.is_recovering);
    if proposal.leader_epoch > old.leader_epoch || proposal.partition_epoch > old.partition_epoch {
        Err(ErrorCode::NOT_CONTROLLER)
    } else if proposal.leader_epoch < old.leader_epoch {
        Err(ErrorCode::FENCED_LEADER_EPOCH)
    } else if sender != old.leader {
        Err(ErrorCode::INVALID_REQUEST)
    } else if proposal.partition_epoch < old.partition_epoch {
        Err(ErrorCode::INVALID_UPDATE_VERSION)
    } else if !is_well_formed {
        Err(ErrorCode::INVALID_REQUEST)
    } else {
        Ok(())
    }
}
