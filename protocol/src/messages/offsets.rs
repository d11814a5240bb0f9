//! Finding offsets by time and by leader epoch.

use crate::{BrokerId, ErrorCode, LeaderEpoch, Offset, api, messages};

api!(ListOffsets = 2: ListOffsetsRequest => ListOffsetsReply, in 1..=11, flexible from 6);
api!(OffsetForLeaderEpoch = 23: OffsetForLeaderEpochRequest => OffsetForLeaderEpochReply, in 2..=4, flexible from 4);

/// The replica id of a tool that may ask any replica, not only the leader.
pub const DEBUGGING_REPLICA: BrokerId = BrokerId(-2);

messages! {
    ListOffsetsRequest {
        replica_id: BrokerId;
        isolation_level: i8, in 2..;
        topics: Vec<ListOffsetsTopic>;
        timeout_ms: i32, in 10..;
    }
    ListOffsetsTopic {
        name: String;
        partitions: Vec<ListOffsetsPartition>;
    }
    ListOffsetsPartition {
        index: i32;
        current_leader_epoch: LeaderEpoch, in 4..;
        timestamp: i64;
    }
    ListOffsetsReply {
        throttle_time_ms: i32, in 2..;
        topics: Vec<ListedTopic>;
    }
    ListedTopic {
        name: String;
        partitions: Vec<ListedPartition>;
    }
    ListedPartition {
        index: i32;
        error: ErrorCode;
        timestamp: i64, or -1;
        offset: Offset;
        leader_epoch: LeaderEpoch, in 4..;
    }

    OffsetForLeaderEpochRequest {
        replica_id: BrokerId, in 3.., or DEBUGGING_REPLICA;
        topics: Vec<EpochTopic>;
    }
    EpochTopic {
        name: String;
        partitions: Vec<EpochPartition>;
    }
    EpochPartition {
        index: i32;
        current_leader_epoch: LeaderEpoch;
        leader_epoch: LeaderEpoch;
    }
    OffsetForLeaderEpochReply {
        throttle_time_ms: i32;
        topics: Vec<EpochEndTopic>;
    }
    EpochEndTopic {
        name: String;
        partitions: Vec<EpochEndPartition>;
    }
    EpochEndPartition {
        error: ErrorCode;
        index: i32;
        leader_epoch: LeaderEpoch;
        end_offset: Offset;
    }
}
