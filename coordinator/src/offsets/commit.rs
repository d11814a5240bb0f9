//! OffsetCommit: who may commit, and storing what they do.

use std::cmp::Ordering;

use metadata::Topic;
use protocol::messages::{CommitPartition, OffsetCommitReply, OffsetCommitRequest};
use protocol::{ErrorCode, PartitionId};

use super::{FIRST_VERSION_WITH_IDS, find_topic};
use crate::classic::Phase;
use crate::groups::{Group, Membership};
use crate::stored::{Committed, Key, MAX_ID_BYTES};
use crate::{Groups, Journal, Producer, Step};

const FIRST_VERSION_FOR_CONSUMER_GROUPS: i16 = 9;
const FIRST_TRANSACTIONAL_VERSION_WITH_IDS: i16 = 6;
/// The most that a commit's key and value take beside their strings.
const FIXED_RECORD_BYTES: usize = 64;

impl Groups {
    pub fn commit(
        &mut self,
        request: &OffsetCommitRequest,
        version: i16,
        step: &mut Step<'_>,
    ) -> OffsetCommitReply {
        self.commit_as(None, request, version, step)
    }

    /// TxnOffsetCommit, at `version` of that API. The driver has made sure that the producer's
    /// transaction is open in this partition.
    pub fn commit_in_transaction(
        &mut self,
        producer: Producer,
        request: &OffsetCommitRequest,
        version: i16,
        step: &mut Step<'_>,
    ) -> OffsetCommitReply {
        if version >= FIRST_TRANSACTIONAL_VERSION_WITH_IDS {
            return self.commit_as(Some(producer), request, FIRST_VERSION_WITH_IDS, step);
        }
        let mut reply =
            self.commit_as(Some(producer), request, FIRST_VERSION_FOR_CONSUMER_GROUPS, step);
        for outcome in reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions) {
            if matches!(
                outcome.error,
                ErrorCode::GROUP_ID_NOT_FOUND | ErrorCode::STALE_MEMBER_EPOCH
            ) {
                outcome.error = ErrorCode::ILLEGAL_GENERATION;
            }
        }
        reply
    }

    fn commit_as(
        &mut self,
        producer: Option<Producer>,
        request: &OffsetCommitRequest,
        version: i16,
        step: &mut Step<'_>,
    ) -> OffsetCommitReply {
        let (mut reply, image) = (request.answered(ErrorCode::NONE), step.image);
        let count = request.topics.iter().map(|topic| topic.partitions.len()).sum();
        let mut accepted = Vec::with_capacity(count);
        for (topic, outcomes) in request.topics.iter().zip(&mut reply.topics) {
            let found = find_topic(image, &topic.name, topic.id, version);
            for (partition, outcome) in topic.partitions.iter().zip(&mut outcomes.partitions) {
                match found.and_then(|topic| check_partition(topic, partition, step)) {
                    Ok(topic) => accepted.push((topic, partition)),
                    Err(error) => outcome.error = error,
                }
            }
        }
        if let Err(error) = self.commit_all(producer, request, &accepted, version, step) {
            let outcomes = reply.topics.iter_mut().flat_map(|topic| &mut topic.partitions);
            outcomes.filter(|it| !it.error.is_error()).for_each(|it| it.error = error);
        }
        reply
    }

    fn commit_all(
        &mut self,
        producer: Option<Producer>,
        request: &OffsetCommitRequest,
        offsets: &[(&Topic, &CommitPartition)],
        version: i16,
        step: &mut Step<'_>,
    ) -> Result<(), ErrorCode> {
        let id = &request.group_id;
        if id.len() > MAX_ID_BYTES {
            return Err(ErrorCode::INVALID_GROUP_ID);
        }
        if request.generation >= 0 && !self.groups.contains_key(&**id) {
            return Err(match version >= FIRST_VERSION_FOR_CONSUMER_GROUPS {
                true => ErrorCode::GROUP_ID_NOT_FOUND,
                false => ErrorCode::ILLEGAL_GENERATION,
            });
        }
        let bytes = offsets.iter().map(|(topic, partition)| {
            let metadata_bytes = partition.metadata.as_ref().map_or(0, String::len);
            FIXED_RECORD_BYTES + id.len() + topic.name.len() + metadata_bytes
        });
        if !Journal::fits(offsets.len(), bytes.sum(), step.max_batch_bytes) {
            return Err(ErrorCode::INVALID_COMMIT_OFFSET_SIZE);
        }
        self.with(id, |group, _| {
            let partitions =
                offsets.iter().map(|(topic, it)| PartitionId { topic: topic.id, index: it.index });
            group.fence(request, partitions, (version, producer.is_some()), step)?;
            step.check_writable().map_err(|refusal| refusal.code)?;
            for &(topic, partition) in offsets {
                let committed = Committed {
                    offset: partition.offset,
                    leader_epoch: partition.leader_epoch,
                    metadata: partition.metadata.clone().unwrap_or_default(),
                    commit_ms: step.wall_ms,
                    topic_id: topic.id,
                    expiry_ms: match request.retention_time_ms {
                        -1 => -1,
                        retention_ms => step.wall_ms.saturating_add(retention_ms).max(0),
                    },
                    ..Default::default()
                };
                let key = Key::Offset { topic: &topic.name, index: partition.index };
                step.out.journal.put_commit(id, key, &committed);
                match producer {
                    Some(it) => {
                        group.offsets.set_pending(it.id, &topic.name, partition.index, committed)
                    }
                    None => group.offsets.set(&topic.name, partition.index, committed),
                }
            }
            Ok::<_, ErrorCode>(())
        })?;
        if let Some(producer) = producer.filter(|_| !offsets.is_empty()) {
            step.out.journal.producer = Some(producer);
            self.involved.note(producer.id, id);
        }
        Ok(())
    }
}

fn check_partition<'a>(
    topic: &'a Topic,
    partition: &CommitPartition,
    step: &Step<'_>,
) -> Result<&'a Topic, ErrorCode> {
    if !usize::try_from(partition.index).is_ok_and(|index| index < topic.partitions.len()) {
        return Err(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    }
    let (metadata, most) = (partition.metadata.as_deref(), step.config.max_metadata_length);
    // Despite the setting's name, Kafka counts Java's characters.
    match metadata.is_some_and(|text| text.len() > most && text.encode_utf16().count() > most) {
        true => Err(ErrorCode::OFFSET_METADATA_TOO_LARGE),
        false => Ok(topic),
    }
}

impl Group {
    /// Turns away a committer that may have lost any of these partitions to another.
    fn fence(
        &mut self,
        request: &OffsetCommitRequest,
        mut partitions: impl Iterator<Item = PartitionId>,
        (version, is_transactional): (i16, bool),
        step: &Step<'_>,
    ) -> Result<(), ErrorCode> {
        let (member_id, claimed) = (&*request.member_id, request.generation);
        // Before KIP-447 a producer did not say for which member it commits.
        let is_anonymous =
            is_transactional && member_id.is_empty() && request.instance_id.is_none();
        if claimed < 0 && (is_anonymous || !self.has_members()) {
            return Ok(());
        }
        match &mut self.membership {
            Membership::Classic(classic) => {
                classic.hear_from(member_id, request.instance_id.as_deref(), claimed, step)?;
                match classic.phase {
                    // It has the new generation, and does not yet know what is its own.
                    Phase::Syncing if !is_transactional => Err(ErrorCode::REBALANCE_IN_PROGRESS),
                    _ => Ok(()),
                }
            }
            Membership::Consumer(consumer) => {
                let member = consumer.members.get(member_id).ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
                if !member.is_classic() && version < FIRST_VERSION_FOR_CONSUMER_GROUPS {
                    return Err(ErrorCode::UNSUPPORTED_VERSION);
                }
                let holding = &member.holding;
                let is_current = match claimed.cmp(&holding.epoch) {
                    Ordering::Greater => false,
                    // A classic member that was removed can rejoin, and get an epoch, before it
                    // learns that its partitions are gone.
                    Ordering::Equal if member.is_classic() => partitions
                        .all(|id| holding.held_since(id).is_some() || !consumer.is_held(id)),
                    Ordering::Equal => true,
                    // A commit can cross the heartbeat that raises the epoch. It is still good for
                    // the partitions that have been the member's ever since.
                    Ordering::Less => partitions
                        .all(|id| holding.held_since(id).is_some_and(|since| since <= claimed)),
                };
                match claimed >= 0 && is_current {
                    true => Ok(()),
                    false => Err(member.stale_epoch_error()),
                }
            }
        }
    }
}
