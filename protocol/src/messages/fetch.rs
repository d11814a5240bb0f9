//! Reading records.

use bytes::Bytes;

use super::{LeaderHint, NodeEndpoint};
use crate::{BrokerEpoch, BrokerId, ErrorCode, LeaderEpoch, Offset, TopicId, api, messages};

api!(Fetch = 1: FetchRequest => FetchReply, in 4..=18, flexible from 12);

pub const READ_COMMITTED: i8 = 1;

messages! {
    FetchRequest {
        replica_id: BrokerId, in ..=14;
        max_wait_ms: i32;
        min_bytes: i32;
        max_bytes: i32, or i32::MAX;
        isolation_level: i8;
        session_id: i32, in 7..;
        session_epoch: i32, in 7.., or -1;
        topics: Vec<FetchTopic>;
        forgotten_topics: Vec<ForgottenTopic>, in 7..;
        rack_id: String, in 11..;
        replica_state: ReplicaState, in 15.., tag 1;
    }
    ReplicaState {
        id: BrokerId;
        epoch: BrokerEpoch;
    }
    FetchTopic {
        name: String, in ..=12;
        id: TopicId, in 13..;
        partitions: Vec<FetchPartition>;
    }
    FetchPartition {
        index: i32;
        current_leader_epoch: LeaderEpoch, in 9..;
        fetch_offset: Offset;
        last_fetched_epoch: LeaderEpoch, in 12..;
        log_start_offset: Offset, in 5..;
        max_bytes: i32;
    }
    ForgottenTopic {
        name: String, in ..=12;
        id: TopicId, in 13..;
        partitions: Vec<i32>;
    }
    FetchReply {
        throttle_time_ms: i32;
        error: ErrorCode, in 7..;
        session_id: i32, in 7..;
        topics: Vec<FetchedTopic>;
        node_endpoints: Vec<NodeEndpoint>, in 16.., tag 0;
    }
    FetchedTopic {
        name: String, in ..=12;
        id: TopicId, in 13..;
        partitions: Vec<FetchedPartition>;
    }
    FetchedPartition {
        index: i32;
        error: ErrorCode;
        high_watermark: Offset;
        last_stable_offset: Offset;
        log_start_offset: Offset, in 5..;
        aborted_transactions: Option<Vec<AbortedTransaction>>;
        preferred_read_replica: BrokerId, in 11..;
        /// Nullable on the wire, but several clients fail on a null.
        records: Bytes;
        diverging_epoch: EpochEnd, in 12.., tag 0;
        current_leader: LeaderHint, in 12.., tag 1;
    }
    AbortedTransaction {
        producer_id: i64;
        first_offset: Offset;
    }
    /// A leader epoch, and the offset after its last record.
    #[derive(Copy, Eq)]
    EpochEnd {
        epoch: LeaderEpoch;
        end: Offset;
    }
}
