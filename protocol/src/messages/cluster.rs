//! What a client asks to find its way: versions, brokers, topics and leaders.

use super::{FeatureRange, FinalizedFeature, OPERATIONS_NOT_ASKED};
use crate::{BrokerId, ErrorCode, LeaderEpoch, TopicId, api, messages};

api!(ApiVersions = 18: ApiVersionsRequest => ApiVersionsReply, in 0..=5, flexible from 3);
api!(Metadata = 3: MetadataRequest => MetadataReply, in 0..=13, flexible from 9);
api!(DescribeCluster = 60: DescribeClusterRequest => DescribeClusterReply, in 0..=2, flexible from 0);
api!(DescribeTopicPartitions = 75: DescribeTopicPartitionsRequest => DescribeTopicPartitionsReply, in 0..=0, flexible from 0);

pub const BROKER_ENDPOINTS: i8 = 1;
pub const CONTROLLER_ENDPOINTS: i8 = 2;

messages! {
    ApiVersionsRequest {
        client_software_name: String, in 3..;
        client_software_version: String, in 3..;
        cluster_id: Option<String>, in 5..;
        node_id: BrokerId, in 5..;
    }
    ApiVersionsReply {
        error: ErrorCode;
        apis: Vec<ApiRange>;
        throttle_time_ms: i32, in 1..;
        supported_features: Vec<FeatureRange>, in 3.., tag 0;
        finalized_features_epoch: i64, in 3.., tag 1, or -1;
        finalized_features: Vec<FinalizedFeature>, in 3.., tag 2;
    }
    ApiRange {
        key: i16;
        oldest: i16;
        newest: i16;
    }

    MetadataRequest {
        /// Null asks for all topics, and so does an empty list in version 0.
        topics: Option<Vec<MetadataRequestTopic>>;
        allow_auto_topic_creation: bool, in 4.., or true;
        include_cluster_authorized_operations: bool, in 8..=10;
        include_topic_authorized_operations: bool, in 8..;
    }
    MetadataRequestTopic {
        id: TopicId, in 10..;
        name: Option<String>;
    }
    MetadataReply {
        throttle_time_ms: i32, in 3..;
        brokers: Vec<NodeEndpoint>;
        cluster_id: Option<String>, in 2..;
        controller_id: BrokerId, in 1..;
        topics: Vec<MetadataTopic>;
        cluster_authorized_operations: i32, in 8..=10, or OPERATIONS_NOT_ASKED;
        error: ErrorCode, in 13..;
    }
    /// Also the leader hints of Produce and Fetch.
    NodeEndpoint {
        id: BrokerId;
        host: String;
        port: i32;
        rack: Option<String>, in 1..;
    }
    MetadataTopic {
        error: ErrorCode;
        name: Option<String>;
        id: TopicId, in 10..;
        is_internal: bool, in 1..;
        partitions: Vec<MetadataPartition>;
        authorized_operations: i32, in 8.., or OPERATIONS_NOT_ASKED;
    }
    MetadataPartition {
        error: ErrorCode;
        index: i32;
        leader: BrokerId;
        leader_epoch: LeaderEpoch, in 7..;
        replicas: Vec<BrokerId>;
        isr: Vec<BrokerId>;
        offline_replicas: Vec<BrokerId>, in 5..;
    }

    DescribeClusterRequest {
        include_authorized_operations: bool;
        endpoint_type: i8, in 1.., or BROKER_ENDPOINTS;
        include_fenced_brokers: bool, in 2..;
    }
    DescribeClusterReply {
        throttle_time_ms: i32;
        error: ErrorCode;
        error_message: Option<String>;
        endpoint_type: i8, in 1.., or BROKER_ENDPOINTS;
        cluster_id: String;
        controller_id: BrokerId;
        nodes: Vec<DescribedNode>;
        authorized_operations: i32, or OPERATIONS_NOT_ASKED;
    }
    DescribedNode {
        id: BrokerId;
        host: String;
        port: i32;
        rack: Option<String>;
        is_fenced: bool, in 2..;
    }

    DescribeTopicPartitionsRequest {
        topics: Vec<TopicName>;
        partition_limit: i32, or 2000;
        cursor: Option<Cursor>;
    }
    TopicName {
        name: String;
    }
    Cursor {
        topic: String;
        partition: i32;
    }
    DescribeTopicPartitionsReply {
        throttle_time_ms: i32;
        topics: Vec<DescribedTopic>;
        next_cursor: Option<Cursor>;
    }
    DescribedTopic {
        error: ErrorCode;
        name: Option<String>;
        id: TopicId;
        is_internal: bool;
        partitions: Vec<DescribedPartition>;
        authorized_operations: i32, or OPERATIONS_NOT_ASKED;
    }
    DescribedPartition {
        error: ErrorCode;
        index: i32;
        leader: BrokerId;
        leader_epoch: LeaderEpoch;
        replicas: Vec<BrokerId>;
        isr: Vec<BrokerId>;
        elr: Option<Vec<BrokerId>>;
        last_known_elr: Option<Vec<BrokerId>>;
        offline_replicas: Vec<BrokerId>;
    }
}

impl DescribeClusterRequest {
    /// The refusal, unless the request asks for the kind of endpoint that it was sent to.
    pub fn misdirected(&self, served: i8) -> Option<DescribeClusterReply> {
        let (error, why) = match self.endpoint_type {
            asked if asked == served => return None,
            BROKER_ENDPOINTS => {
                (ErrorCode::MISMATCHED_ENDPOINT_TYPE, "This is a controller's listener.")
            }
            CONTROLLER_ENDPOINTS => {
                (ErrorCode::MISMATCHED_ENDPOINT_TYPE, "This is a broker's listener.")
            }
            _ => (ErrorCode::UNSUPPORTED_ENDPOINT_TYPE, "The endpoint type must be 1 or 2."),
        };
        Some(DescribeClusterReply {
            error,
            error_message: Some(why.to_owned()),
            ..Default::default()
        })
    }
}
