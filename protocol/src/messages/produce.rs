//! Writing records.

use bytes::Bytes;

use super::NodeEndpoint;
use crate::{BrokerId, ErrorCode, LeaderEpoch, Offset, TopicId, api, messages};

api!(Produce = 0: ProduceRequest => ProduceReply, in 3..=13, flexible from 9);
api!(InitProducerId = 22: InitProducerIdRequest => InitProducerIdReply, in 0..=5, flexible from 2);

messages! {
    ProduceRequest {
        transactional_id: Option<String>;
        acks: i16;
        timeout_ms: i32;
        topics: Vec<ProduceTopic>;
    }
    ProduceTopic {
        name: String, in ..=12;
        id: TopicId, in 13..;
        partitions: Vec<ProducePartition>;
    }
    ProducePartition {
        index: i32;
        records: Option<Bytes>;
    }
    ProduceReply {
        topics: Vec<ProducedTopic>;
        throttle_time_ms: i32;
        node_endpoints: Vec<NodeEndpoint>, in 10.., tag 0;
    }
    ProducedTopic {
        name: String, in ..=12;
        id: TopicId, in 13..;
        partitions: Vec<ProducedPartition>;
    }
    ProducedPartition {
        index: i32;
        error: ErrorCode;
        base_offset: Offset;
        log_append_time_ms: i64, or -1;
        log_start_offset: Offset, in 5..;
        record_errors: Vec<RecordError>, in 8..;
        error_message: Option<String>, in 8..;
        current_leader: LeaderHint, in 10.., tag 0;
    }
    RecordError {
        index: i32;
        message: Option<String>;
    }
    LeaderHint {
        leader: BrokerId;
        leader_epoch: LeaderEpoch;
    }

    InitProducerIdRequest {
        transactional_id: Option<String>;
        transaction_timeout_ms: i32;
        producer_id: i64, in 3.., or -1;
        producer_epoch: i16, in 3.., or -1;
    }
    InitProducerIdReply {
        throttle_time_ms: i32;
        error: ErrorCode;
        producer_id: i64, or -1;
        producer_epoch: i16, or -1;
    }
}
