//! Listing, describing and deleting groups.

use bytes::Bytes;

use super::OPERATIONS_NOT_ASKED;
use crate::{ErrorCode, api, messages};

api!(DescribeGroups = 15: DescribeGroupsRequest => DescribeGroupsReply, in 0..=6, flexible from 5);
api!(ListGroups = 16: ListGroupsRequest => ListGroupsReply, in 0..=5, flexible from 3);
api!(DeleteGroups = 42: DeleteGroupsRequest => DeleteGroupsReply, in 0..=3, flexible from 2);

/// The topic that holds every group's state.
pub const OFFSETS_TOPIC: &str = "__consumer_offsets";
/// The kind of resource, in the requests about settings.
pub const GROUP_RESOURCE: i8 = 32;
/// Bits for read, delete, describe, describe configs and alter configs.
pub const ALL_GROUP_OPERATIONS: i32 = 0b1101_0100_1000;

messages! {
    DescribeGroupsRequest {
        group_ids: Vec<String>;
        include_authorized_operations: bool, in 3..;
    }
    DescribeGroupsReply {
        throttle_time_ms: i32, in 1..;
        groups: Vec<DescribedGroup>;
    }
    DescribedGroup {
        error: ErrorCode;
        error_message: Option<String>, in 6..;
        group_id: String;
        state: String;
        protocol_type: String;
        protocol_name: String;
        members: Vec<DescribedMember>;
        authorized_operations: i32, in 3.., or OPERATIONS_NOT_ASKED;
    }
    DescribedMember {
        member_id: String;
        instance_id: Option<String>, in 4..;
        client_id: String;
        client_host: String;
        metadata: Bytes;
        assignment: Bytes;
    }

    /// An empty filter lets every group through.
    ListGroupsRequest {
        states: Vec<String>, in 4..;
        types: Vec<String>, in 5..;
    }
    ListGroupsReply {
        throttle_time_ms: i32, in 1..;
        error: ErrorCode;
        groups: Vec<ListedGroup>;
    }
    ListedGroup {
        group_id: String;
        protocol_type: String;
        state: String, in 4..;
        group_type: String, in 5..;
    }

    DeleteGroupsRequest {
        group_ids: Vec<String>;
    }
    DeleteGroupsReply {
        throttle_time_ms: i32;
        groups: Vec<DeletedGroup>;
    }
    DeletedGroup {
        group_id: String;
        error: ErrorCode;
        error_message: Option<String>, in 3..;
    }
}
