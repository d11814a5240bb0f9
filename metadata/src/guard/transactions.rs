//! Producer ids and transactions.

use protocol::ErrorCode;
use protocol::messages::*;

use super::groups::failing;
use super::{Guarded, Verdict, may_see_topic};
use crate::security::Access;
use crate::security::Operation::{Alter, ClusterAction, Describe, IdempotentWrite, Read, Write};
use crate::security::Resource::{Group, Topic, TransactionalId};

fn named_errors(
    TopicPartitions { name, partitions }: &TopicPartitions,
    error: ErrorCode,
) -> NamedErrors {
    NamedErrors { name: name.clone(), partitions: failing(partitions.iter().copied(), error) }
}

fn require_for_offsets(access: &Access<'_>, id: &str, group_id: &str) -> Result<(), ErrorCode> {
    access.require(Write, TransactionalId, id)?;
    access.require(Read, Group, group_id)
}

impl Guarded for InitProducerIdRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let checked = match &self.transactional_id {
            Some(id) => access.require(Write, TransactionalId, id),
            None if access.may_on_some(Write, Topic) => Ok(()),
            None => access.require_on_cluster(IdempotentWrite),
        };
        Verdict::unless(checked, |error| InitProducerIdReply { error, ..Default::default() })
    }
}

impl Guarded for AddPartitionsRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let of_id = access.require(Write, TransactionalId, &self.transactional_id);
        let check =
            |it: &TopicPartitions| of_id.and_then(|()| access.require(Write, Topic, &it.name));
        let checked = Vec::from_iter(self.topics.iter().map(check));
        // It adds all of them or none.
        Verdict::unless(checked.iter().copied().fold(of_id, Result::and), |_| {
            let topics = self.topics.iter().zip(&checked).map(|(topic, checked)| {
                named_errors(topic, checked.err().unwrap_or(ErrorCode::OPERATION_NOT_ATTEMPTED))
            });
            AddPartitionsReply { topics: topics.collect(), ..Default::default() }
        })
    }
}

impl Guarded for AddOffsetsRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let checked = require_for_offsets(access, &self.transactional_id, &self.group_id);
        Verdict::unless(checked, |error| AddOffsetsReply { error, ..Default::default() })
    }
}

impl Guarded for EndTxnRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let checked = access.require(Write, TransactionalId, &self.transactional_id);
        Verdict::unless(checked, |error| EndTxnReply { error, ..Default::default() })
    }
}

impl Guarded for TxnCommitRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let of_all = require_for_offsets(access, &self.transactional_id, &self.group_id);
        let refuse = |TxnCommitTopic { name, id, partitions }: &TxnCommitTopic| {
            let error = of_all.and_then(|()| access.require_on_topic(Read, name, *id)).err()?;
            let partitions = failing(partitions.iter().map(|it| it.index), error);
            Some(TxnCommitErrors { name: name.clone(), id: *id, partitions })
        };
        match Verdict::<Self>::sieve(&mut self.topics, |reply| &mut reply.topics, refuse) {
            // Even without a topic it would enter the transaction.
            Verdict::Pass => Verdict::unless(of_all, |_| TxnCommitReply::default()),
            verdict => verdict,
        }
    }
}

impl Guarded for WriteMarkersRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        if access.may_on_cluster(ClusterAction) {
            return Verdict::Pass;
        }
        Verdict::unless(access.require_on_cluster(Alter), |error| {
            let markers = self.markers.iter().map(|marker| WrittenMarker {
                producer_id: marker.producer_id,
                topics: marker.topics.iter().map(|topic| named_errors(topic, error)).collect(),
            });
            WriteMarkersReply { markers: markers.collect() }
        })
    }
}

impl Guarded for DescribeTxnsRequest {
    fn screen(&mut self, access: &Access<'_>) -> Verdict<Self> {
        let refuse = |id: &String| {
            let error = access.require(Describe, TransactionalId, id).err()?;
            Some(DescribedTxn { error, transactional_id: id.clone(), ..Default::default() })
        };
        let ids = &mut self.transactional_ids;
        Verdict::<Self>::sieve(ids, |reply| &mut reply.transactions, refuse).and(|reply, access| {
            for transaction in &mut reply.transactions {
                transaction.topics.retain(|topic| may_see_topic(access, &topic.name));
            }
        })
    }
}

impl Guarded for ListTxnsRequest {
    fn screen(&mut self, _: &Access<'_>) -> Verdict<Self> {
        Verdict::amend(|reply: &mut ListTxnsReply, access| {
            reply
                .transactions
                .retain(|it| access.may(Describe, TransactionalId, &it.transactional_id));
        })
    }
}
