//! OffsetFetch.

use std::collections::BTreeSet;

use metadata::Image;
use protocol::ErrorCode;
use protocol::messages::{
    OffsetFetchGroup, PartitionOffset, TRANSACTIONS_TOPIC, TopicOffsets, WantedOffsets,
};

use super::{Offsets, find_topic};
use crate::groups::Membership;
use crate::stored::{Committed, Key};
use crate::{Groups, Step};

impl Groups {
    /// A coordinator that is deposed, and does not know it, would show offsets from which a
    /// transactional application repeats its work. So the answer is made to rest on a record, which
    /// such a one cannot commit: a tombstone for a partition that cannot exist.
    pub fn confirm_tenure(&self, step: &mut Step<'_>) -> Result<(), ErrorCode> {
        if step.image.topic_named(TRANSACTIONS_TOPIC).is_some() {
            step.check_writable().map_err(|refusal| refusal.code)?;
            step.out.journal.delete("", Key::Offset { topic: "", index: -1 });
        }
        Ok(())
    }

    /// Takes out of a [`Self::fetch`]'s answer the offsets that an open transaction may yet replace.
    pub fn withhold_unstable(&self, group_id: &str, topics: &mut [TopicOffsets], image: &Image) {
        let Some(group) = self.groups.get(group_id) else { return };
        for TopicOffsets { name, id, partitions } in topics {
            let name = image.topics.get(id).map_or(&**name, |topic| &topic.name);
            for shown in
                partitions.iter_mut().filter(|it| group.offsets.pending.contains(name, it.index))
            {
                let (index, error) = (shown.index, ErrorCode::UNSTABLE_OFFSET_COMMIT);
                *shown = PartitionOffset { index, error, ..Default::default() };
            }
        }
    }

    pub fn fetch(
        &self,
        request: &OffsetFetchGroup,
        version: i16,
        image: &Image,
    ) -> Result<Vec<TopicOffsets>, ErrorCode> {
        let (group, none) = (self.groups.get(&*request.group_id), Offsets::default());
        if let Some(Membership::Consumer(consumer)) = group.map(|group| &group.membership)
            && (request.member_id.is_some() || request.member_epoch >= 0)
        {
            let member = request.member_id.as_deref().and_then(|id| consumer.members.get(id));
            let member = member.ok_or(ErrorCode::UNKNOWN_MEMBER_ID)?;
            if member.holding.epoch != request.member_epoch {
                return Err(member.stale_epoch_error());
            }
        }
        let offsets = group.map_or(&none, |group| &group.offsets);
        Ok(match &request.topics {
            Some(wanted) => offsets.some(wanted, version, image),
            None => offsets.all(image),
        })
    }
}

impl Offsets {
    fn some(&self, wanted: &[WantedOffsets], version: i16, image: &Image) -> Vec<TopicOffsets> {
        // Repeats would let a small request ask for an enormous reply.
        let mut seen = BTreeSet::new();
        let answer = |WantedOffsets { name, id, partitions }: &WantedOffsets| {
            let topic = find_topic(image, name, *id, version);
            let error = topic.err().filter(|&error| error == ErrorCode::UNKNOWN_TOPIC_ID);
            let topic = topic.ok();
            let stored = topic.and_then(|topic| self.topics.get(&topic.name));
            let partitions = partitions.iter().filter_map(|&index| {
                match stored.and_then(|it| it.get(index)).filter(|it| it.is_for(topic)) {
                    Some(committed) => {
                        seen.insert((topic?.id, index)).then(|| shown(index, committed))
                    }
                    None => {
                        let error = error.unwrap_or_default();
                        Some(PartitionOffset { index, error, ..Default::default() })
                    }
                }
            });
            TopicOffsets { name: name.clone(), id: *id, partitions: partitions.collect() }
        };
        wanted.iter().map(answer).collect()
    }

    fn all(&self, image: &Image) -> Vec<TopicOffsets> {
        let topics = self.topics.iter().filter_map(|(name, stored)| {
            let topic = image.topic_named(name)?;
            let current = stored.iter().filter(|(_, it)| it.is_for(Some(topic)));
            let partitions = current.map(|(index, it)| shown(*index, it)).collect();
            Some(TopicOffsets { name: name.to_string(), id: topic.id, partitions })
        });
        topics.filter(|topic| !topic.partitions.is_empty()).collect()
    }
}

fn shown(index: i32, committed: &Committed) -> PartitionOffset {
    PartitionOffset {
        index,
        offset: committed.offset,
        leader_epoch: committed.leader_epoch,
        metadata: Some(committed.metadata.clone()),
        error: ErrorCode::NONE,
    }
}
