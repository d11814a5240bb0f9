//! The consumer group protocol (KIP-848), in which the coordinator assigns.

use super::OPERATIONS_NOT_ASKED;
use crate::{ErrorCode, Refusal, TopicId, api, messages};

api!(ConsumerGroupHeartbeat = 68: ConsumerHeartbeatRequest => ConsumerHeartbeatReply, in 0..=1, flexible from 0);
api!(ConsumerGroupDescribe = 69: DescribeConsumerGroupsRequest => DescribeConsumerGroupsReply, in 0..=1, flexible from 0);

pub const JOINING_EPOCH: i32 = 0;
pub const LEAVING_EPOCH: i32 = -1;
/// A static member leaves, and its partitions are kept for its return.
pub const AWAY_EPOCH: i32 = -2;

messages! {
    /// A null, or a time-out of -1, means "as before".
    ConsumerHeartbeatRequest {
        group_id: String;
        member_id: String;
        member_epoch: i32;
        instance_id: Option<String>;
        rack: Option<String>;
        rebalance_timeout_ms: i32, or -1;
        topic_names: Option<Vec<String>>;
        topic_regex: Option<String>, in 1..;
        assignor: Option<String>;
        owned: Option<Vec<PartitionsOfTopic>>;
    }
    PartitionsOfTopic {
        id: TopicId;
        partitions: Vec<i32>;
    }
    ConsumerHeartbeatReply {
        throttle_time_ms: i32;
        error: ErrorCode;
        error_message: Option<String>;
        member_id: Option<String>;
        member_epoch: i32;
        heartbeat_interval_ms: i32;
        assignment: Option<ConsumerAssignment>;
    }
    ConsumerAssignment {
        topics: Vec<PartitionsOfTopic>;
    }

    DescribeConsumerGroupsRequest {
        group_ids: Vec<String>;
        include_authorized_operations: bool;
    }
    DescribeConsumerGroupsReply {
        throttle_time_ms: i32;
        groups: Vec<DescribedConsumerGroup>;
    }
    DescribedConsumerGroup {
        error: ErrorCode;
        error_message: Option<String>;
        group_id: String;
        state: String;
        epoch: i32;
        assignment_epoch: i32;
        assignor: String;
        members: Vec<DescribedConsumer>;
        authorized_operations: i32, or OPERATIONS_NOT_ASKED;
    }
    DescribedConsumer {
        member_id: String;
        instance_id: Option<String>;
        rack: Option<String>;
        member_epoch: i32;
        client_id: String;
        client_host: String;
        topic_names: Vec<String>;
        topic_regex: Option<String>;
        assignment: DescribedAssignment;
        target: DescribedAssignment;
        /// 0 for a member that speaks the classic protocol, and 1 for this one.
        member_type: i8, in 1.., or -1;
    }
    DescribedAssignment {
        topics: Vec<AssignedTopic>;
    }
    AssignedTopic {
        id: TopicId;
        name: String;
        partitions: Vec<i32>;
    }
}

impl From<Refusal> for ConsumerHeartbeatReply {
    fn from(refusal: Refusal) -> Self {
        Self { error: refusal.code, error_message: Some(refusal.message), ..Default::default() }
    }
}
