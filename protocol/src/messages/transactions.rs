//! Transactions: what producers ask of their coordinator, and what operators ask about them.

use super::{CommitPartition, CommitTopic, OffsetCommitRequest, PartitionError, TopicPartitions};
use crate::{ErrorCode, LeaderEpoch, Offset, TopicId, api, messages};

// Later versions are for Kafka's own brokers.
api!(AddPartitionsToTxn = 24: AddPartitionsRequest => AddPartitionsReply, in 0..=3, flexible from 3);
api!(AddOffsetsToTxn = 25: AddOffsetsRequest => AddOffsetsReply, in 0..=4, flexible from 3);
api!(EndTxn = 26: EndTxnRequest => EndTxnReply, in 0..=5, flexible from 3);
api!(WriteTxnMarkers = 27: WriteMarkersRequest => WriteMarkersReply, in 1..=2, flexible from 1);
api!(TxnOffsetCommit = 28: TxnCommitRequest => TxnCommitReply, in 0..=6, flexible from 3);
api!(DescribeProducers = 61: DescribeProducersRequest => DescribeProducersReply, in 0..=0, flexible from 0);
api!(DescribeTransactions = 65: DescribeTxnsRequest => DescribeTxnsReply, in 0..=0, flexible from 0);
api!(ListTransactions = 66: ListTxnsRequest => ListTxnsReply, in 0..=2, flexible from 0);

pub const TRANSACTIONS_TOPIC: &str = "__transaction_state";

messages! {
    AddPartitionsRequest {
        transactional_id: String;
        producer_id: i64;
        producer_epoch: i16;
        topics: Vec<TopicPartitions>;
    }
    AddPartitionsReply {
        throttle_time_ms: i32;
        topics: Vec<NamedErrors>;
    }
    NamedErrors {
        name: String;
        partitions: Vec<PartitionError>;
    }

    AddOffsetsRequest {
        transactional_id: String;
        producer_id: i64;
        producer_epoch: i16;
        group_id: String;
    }
    AddOffsetsReply {
        throttle_time_ms: i32;
        error: ErrorCode;
    }

    EndTxnRequest {
        transactional_id: String;
        producer_id: i64;
        producer_epoch: i16;
        is_commit: bool;
    }
    EndTxnReply {
        throttle_time_ms: i32;
        error: ErrorCode;
        producer_id: i64, in 5.., or -1;
        producer_epoch: i16, in 5.., or -1;
    }

    WriteMarkersRequest {
        markers: Vec<WantedMarker>;
    }
    WantedMarker {
        producer_id: i64;
        producer_epoch: i16;
        is_commit: bool;
        topics: Vec<TopicPartitions>;
        coordinator_epoch: i32;
        transaction_version: i8, in 2..;
    }
    WriteMarkersReply {
        markers: Vec<WrittenMarker>;
    }
    WrittenMarker {
        producer_id: i64;
        topics: Vec<NamedErrors>;
    }

    TxnCommitRequest {
        transactional_id: String;
        group_id: String;
        producer_id: i64;
        producer_epoch: i16;
        generation: i32, in 3.., or -1;
        member_id: String, in 3..;
        instance_id: Option<String>, in 3..;
        topics: Vec<TxnCommitTopic>;
    }
    TxnCommitTopic {
        name: String, in ..=5;
        id: TopicId, in 6..;
        partitions: Vec<TxnCommitPartition>;
    }
    TxnCommitPartition {
        index: i32;
        offset: Offset;
        leader_epoch: LeaderEpoch, in 2..;
        metadata: Option<String>;
    }
    TxnCommitReply {
        throttle_time_ms: i32;
        topics: Vec<TxnCommitErrors>;
    }
    TxnCommitErrors {
        name: String, in ..=5;
        id: TopicId, in 6..;
        partitions: Vec<PartitionError>;
    }

    DescribeProducersRequest {
        topics: Vec<TopicPartitions>;
    }
    DescribeProducersReply {
        throttle_time_ms: i32;
        topics: Vec<TopicProducers>;
    }
    TopicProducers {
        name: String;
        partitions: Vec<PartitionProducers>;
    }
    PartitionProducers {
        index: i32;
        error: ErrorCode;
        error_message: Option<String>;
        producers: Vec<ActiveProducer>;
    }
    ActiveProducer {
        producer_id: i64;
        producer_epoch: i32;
        last_sequence: i32, or -1;
        last_timestamp: i64, or -1;
        coordinator_epoch: i32;
        transaction_start: Offset;
    }

    DescribeTxnsRequest {
        transactional_ids: Vec<String>;
    }
    DescribeTxnsReply {
        throttle_time_ms: i32;
        transactions: Vec<DescribedTxn>;
    }
    DescribedTxn {
        error: ErrorCode;
        transactional_id: String;
        state: String;
        timeout_ms: i32;
        start_ms: i64;
        producer_id: i64;
        producer_epoch: i16;
        topics: Vec<TopicPartitions>;
    }

    ListTxnsRequest {
        states: Vec<String>;
        producer_ids: Vec<i64>;
        /// Only those that began longer ago.
        duration_ms: i64, in 1.., or -1;
        pattern: Option<String>, in 2..;
    }
    ListTxnsReply {
        throttle_time_ms: i32;
        error: ErrorCode;
        unknown_states: Vec<String>;
        transactions: Vec<ListedTxn>;
    }
    ListedTxn {
        transactional_id: String;
        producer_id: i64;
        state: String;
    }
}

impl TxnCommitRequest {
    /// What it would be outside a transaction.
    pub fn into_plain(self) -> OffsetCommitRequest {
        let Self { group_id, generation, member_id, instance_id, topics, .. } = self;
        let partition = |TxnCommitPartition { index, offset, leader_epoch, metadata }| {
            CommitPartition { index, offset, leader_epoch, metadata }
        };
        let topics = topics.into_iter().map(|TxnCommitTopic { name, id, partitions }| {
            CommitTopic { name, id, partitions: partitions.into_iter().map(partition).collect() }
        });
        let (topics, retention_time_ms) = (topics.collect(), -1);
        OffsetCommitRequest {
            group_id,
            generation,
            member_id,
            instance_id,
            retention_time_ms,
            topics,
        }
    }
}
