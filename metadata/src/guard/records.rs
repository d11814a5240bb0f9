//! Writing, reading and trimming partitions.

use protocol::Offset;
use protocol::messages::*;

use super::{Guarded, Verdict};
use crate::security::Access;
use crate::security::Operation::{ClusterAction, Delete, Describe, Read, Write};
use crate::security::Resource::{Topic, TransactionalId};

impl Guarded for ProduceRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let id = self.transactional_id.as_ref();
        let of_id = id.map_or(Ok(()), |id| access.require(Write, TransactionalId, id));
        let refuse = |ProduceTopic { name, id, partitions }: &ProduceTopic| {
            let error = of_id.and_then(|()| access.require_on_topic(Write, name, *id)).err()?;
            let each = partitions.iter().map(|it| ProducedPartition {
                index: it.index,
                error,
                base_offset: Offset::NONE,
                ..Default::default()
            });
            Some(ProducedTopic { name: name.clone(), id: *id, partitions: each.collect() })
        };
        Verdict::<Self>::sieve(&mut self.topics, |reply| &mut reply.topics, refuse)
    }

    fn expects_reply(&self) -> bool {
        self.acks != 0
    }
}

/// A session has partitions that the request does not name. So the handler asks for Read each time
/// that it looks at one.
impl Guarded for FetchRequest {
    fn screen(&mut self, _: &Access<'_>) -> Verdict<Self> {
        Verdict::Pass
    }
}

impl Guarded for ListOffsetsRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let refuse = |ListOffsetsTopic { name, partitions }: &ListOffsetsTopic| {
            let error = access.require(Describe, Topic, name).err()?;
            let each = partitions.iter().map(|it| ListedPartition {
                index: it.index,
                error,
                ..Default::default()
            });
            Some(ListedTopic { name: name.clone(), partitions: each.collect() })
        };
        Verdict::<Self>::sieve(&mut self.topics, |reply| &mut reply.topics, refuse)
    }
}

impl Guarded for OffsetForLeaderEpochRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        if access.may_on_cluster(ClusterAction) {
            return Verdict::Pass;
        }
        let refuse = |EpochTopic { name, partitions }: &EpochTopic| {
            let error = access.require(Describe, Topic, name).err()?;
            let each = partitions.iter().map(|it| EpochEndPartition {
                index: it.index,
                error,
                ..Default::default()
            });
            Some(EpochEndTopic { name: name.clone(), partitions: each.collect() })
        };
        Verdict::<Self>::sieve(&mut self.topics, |reply| &mut reply.topics, refuse)
    }
}

impl Guarded for DeleteRecordsRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let refuse = |TrimTopic { name, partitions }: &TrimTopic| {
            let error = access.require(Delete, Topic, name).err()?;
            let each = partitions.iter().map(|it| TrimmedPartition {
                index: it.index,
                error,
                ..Default::default()
            });
            Some(TrimmedTopic { name: name.clone(), partitions: each.collect() })
        };
        Verdict::<Self>::sieve(&mut self.topics, |reply| &mut reply.topics, refuse)
    }
}

impl Guarded for DescribeProducersRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let refuse = |TopicPartitions { name, partitions }: &TopicPartitions| {
            let error = access.require(Read, Topic, name).err()?;
            let each = partitions.iter().map(|&index| PartitionProducers {
                index,
                error,
                ..Default::default()
            });
            Some(TopicProducers { name: name.clone(), partitions: each.collect() })
        };
        Verdict::<Self>::sieve(&mut self.topics, |reply| &mut reply.topics, refuse)
    }
}
