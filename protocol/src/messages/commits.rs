//! A group's committed offsets.

use super::TopicPartitions;
use crate::{ErrorCode, LeaderEpoch, Offset, TopicId, api, messages};

api!(OffsetCommit = 8: OffsetCommitRequest => OffsetCommitReply, in 2..=10, flexible from 8);
api!(OffsetFetch = 9: OffsetFetchRequest => OffsetFetchReply, in 1..=10, flexible from 6);
api!(OffsetDelete = 47: OffsetDeleteRequest => OffsetDeleteReply, in 0..=0, flexible from 1);

messages! {
    OffsetCommitRequest {
        group_id: String;
        /// Or the member's epoch. It is -1 for a commit from outside the group.
        generation: i32, or -1;
        member_id: String;
        instance_id: Option<String>, in 7..;
        retention_time_ms: i64, in ..=4, or -1;
        topics: Vec<CommitTopic>;
    }
    CommitTopic {
        name: String, in ..=9;
        id: TopicId, in 10..;
        partitions: Vec<CommitPartition>;
    }
    CommitPartition {
        index: i32;
        offset: Offset;
        leader_epoch: LeaderEpoch, in 6..;
        metadata: Option<String>;
    }
    OffsetCommitReply {
        throttle_time_ms: i32, in 3..;
        topics: Vec<TopicErrors>;
    }
    TopicErrors {
        name: String, in ..=9;
        id: TopicId, in 10..;
        partitions: Vec<PartitionError>;
    }
    PartitionError {
        index: i32;
        error: ErrorCode;
    }

    OffsetFetchRequest {
        group_id: String, in ..=7;
        topics: Option<Vec<WantedOffsets>>, in ..=7;
        groups: Vec<OffsetFetchGroup>, in 8..;
        require_stable: bool, in 7..;
    }
    OffsetFetchGroup {
        group_id: String;
        member_id: Option<String>, in 9..;
        member_epoch: i32, in 9.., or -1;
        /// Null asks for all.
        topics: Option<Vec<WantedOffsets>>;
    }
    WantedOffsets {
        name: String, in ..=9;
        id: TopicId, in 10..;
        partitions: Vec<i32>;
    }
    OffsetFetchReply {
        throttle_time_ms: i32, in 3..;
        topics: Vec<TopicOffsets>, in ..=7;
        error: ErrorCode, in 2..=7;
        groups: Vec<GroupOffsets>, in 8..;
    }
    GroupOffsets {
        group_id: String;
        topics: Vec<TopicOffsets>;
        error: ErrorCode;
    }
    TopicOffsets {
        name: String, in ..=9;
        id: TopicId, in 10..;
        partitions: Vec<PartitionOffset>;
    }
    PartitionOffset {
        index: i32;
        offset: Offset;
        leader_epoch: LeaderEpoch, in 5..;
        metadata: Option<String>, or Some(String::new());
        error: ErrorCode;
    }

    OffsetDeleteRequest {
        group_id: String;
        topics: Vec<TopicPartitions>;
    }
    OffsetDeleteReply {
        error: ErrorCode;
        throttle_time_ms: i32;
        topics: Vec<TopicErrors>;
    }
}

impl OffsetCommitRequest {
    /// The reply that gives every partition the same outcome.
    pub fn answered(&self, error: ErrorCode) -> OffsetCommitReply {
        let topics = self.topics.iter().map(|topic| {
            let each = topic.partitions.iter().map(|it| PartitionError { index: it.index, error });
            TopicErrors { name: topic.name.clone(), id: topic.id, partitions: each.collect() }
        });
        OffsetCommitReply { topics: topics.collect(), ..Default::default() }
    }
}
