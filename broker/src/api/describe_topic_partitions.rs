//! DescribeTopicPartitions: like Metadata, but in pages and with the eligible leader replicas.

use std::collections::BTreeSet;

use metadata::{Partition, Topic};
use protocol::messages::{
    ALL_TOPIC_OPERATIONS, Cursor, DescribeTopicPartitionsReply, DescribeTopicPartitionsRequest,
    DescribedPartition, DescribedTopic, MetadataPartition,
};
use protocol::{ErrorCode, check_topic_name};
use rpc::{Outcome, Responder, Serve};

use super::BrokerSession;
use super::metadata::Describer;
use crate::view::View;

impl Serve<DescribeTopicPartitionsRequest> for BrokerSession {
    fn serve(
        &mut self,
        request: DescribeTopicPartitionsRequest,
        responder: Responder<DescribeTopicPartitionsRequest>,
    ) -> Outcome {
        let limit = (request.partition_limit.max(1) as usize)
            .min(self.broker.config.max_partitions_per_describe);
        responder.now(&page(&self.broker.view.load(), &self.listener, &request, limit))
    }
}

fn page(
    view: &View,
    listener: &str,
    request: &DescribeTopicPartitionsRequest,
    mut room: usize,
) -> DescribeTopicPartitionsReply {
    let mut reply = DescribeTopicPartitionsReply::default();
    let names: BTreeSet<&str> = match request.topics.is_empty() {
        true => view.image.topic_ids.keys().map(|name| &**name).collect(),
        false => request.topics.iter().map(|topic| topic.name.as_str()).collect(),
    };
    let cursor = request.cursor.clone().unwrap_or_default();
    let names_cursor =
        request.cursor.is_none() || request.topics.is_empty() || names.contains(&*cursor.topic);
    if cursor.partition < 0 || !names_cursor {
        reply.topics.extend(
            request.topics.iter().map(|topic| failed(&topic.name, ErrorCode::INVALID_REQUEST)),
        );
        return reply;
    }
    let describer = Describer::new(view, listener);
    for &name in names.range(&*cursor.topic..) {
        let first = if name == cursor.topic { cursor.partition as usize } else { 0 };
        let Some(topic) = view.image.topic_named(name) else {
            let invalid = check_topic_name(name).err().map(|_| ErrorCode::INVALID_TOPIC_EXCEPTION);
            reply
                .topics
                .push(failed(name, invalid.unwrap_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)));
            continue;
        };
        let count = topic.partitions.len().saturating_sub(first).min(room);
        if room > 0 {
            reply.topics.push(described(&describer, topic, first, count, view.image.has_elr()));
        }
        if first + count < topic.partitions.len() {
            reply.next_cursor =
                Some(Cursor { topic: name.to_owned(), partition: (first + count) as i32 });
            break;
        }
        room -= count;
    }
    reply
}

fn failed(name: &str, error: ErrorCode) -> DescribedTopic {
    DescribedTopic { error, name: Some(name.to_owned()), ..Default::default() }
}

fn described(
    describer: &Describer<'_>,
    topic: &Topic,
    first: usize,
    count: usize,
    has_elr: bool,
) -> DescribedTopic {
    let partitions = topic.each_partition().skip(first).take(count);
    DescribedTopic {
        error: ErrorCode::NONE,
        name: Some(topic.name.to_string()),
        id: topic.id,
        is_internal: topic.is_internal(),
        partitions: partitions
            .map(|(id, state)| with_elr(describer.partition(id.index, state), state, has_elr))
            .collect(),
        authorized_operations: ALL_TOPIC_OPERATIONS,
    }
}

fn with_elr(partition: MetadataPartition, state: &Partition, has_elr: bool) -> DescribedPartition {
    let MetadataPartition { index, leader, leader_epoch, replicas, isr, offline_replicas, .. } =
        partition;
    DescribedPartition {
        error: ErrorCode::NONE,
        index,
        leader,
        leader_epoch,
        replicas,
        isr,
        elr: Some(state.elr.clone()),
        last_known_elr: Some(
            [state.last_known_leader].into_iter().filter(|id| has_elr && id.is_some()).collect(),
        ),
        offline_replicas,
    }
}
