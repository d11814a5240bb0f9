//! The classic group protocol, in which one member assigns for all.

use bytes::Bytes;

use crate::{ErrorCode, api, messages};

api!(JoinGroup = 11: JoinGroupRequest => JoinGroupReply, in 0..=9, flexible from 6);
api!(Heartbeat = 12: HeartbeatRequest => HeartbeatReply, in 0..=4, flexible from 4);
api!(LeaveGroup = 13: LeaveGroupRequest => LeaveGroupReply, in 0..=5, flexible from 4);
api!(SyncGroup = 14: SyncGroupRequest => SyncGroupReply, in 0..=5, flexible from 4);

messages! {
    JoinGroupRequest {
        group_id: String;
        session_timeout_ms: i32;
        rebalance_timeout_ms: i32, in 1.., or -1;
        member_id: String;
        instance_id: Option<String>, in 5..;
        protocol_type: String;
        /// The member's favourite comes first.
        protocols: Vec<GroupProtocol>;
        reason: Option<String>, in 8..;
    }
    GroupProtocol {
        name: String;
        metadata: Bytes;
    }
    JoinGroupReply {
        throttle_time_ms: i32, in 2..;
        error: ErrorCode;
        generation: i32, or -1;
        protocol_type: Option<String>, in 7..;
        /// It may be null only from version 7.
        protocol_name: Option<String>, or Some(String::new());
        leader: String;
        skip_assignment: bool, in 9..;
        member_id: String;
        members: Vec<JoinedMember>;
    }
    JoinedMember {
        member_id: String;
        instance_id: Option<String>, in 5..;
        metadata: Bytes;
    }

    SyncGroupRequest {
        group_id: String;
        generation: i32;
        member_id: String;
        instance_id: Option<String>, in 3..;
        protocol_type: Option<String>, in 5..;
        protocol_name: Option<String>, in 5..;
        assignments: Vec<MemberShare>;
    }
    MemberShare {
        member_id: String;
        assignment: Bytes;
    }
    SyncGroupReply {
        throttle_time_ms: i32, in 1..;
        error: ErrorCode;
        protocol_type: Option<String>, in 5..;
        protocol_name: Option<String>, in 5..;
        assignment: Bytes;
    }

    HeartbeatRequest {
        group_id: String;
        generation: i32;
        member_id: String;
        instance_id: Option<String>, in 3..;
    }
    HeartbeatReply {
        throttle_time_ms: i32, in 1..;
        error: ErrorCode;
    }

    LeaveGroupRequest {
        group_id: String;
        member_id: String, in ..=2;
        members: Vec<LeavingMember>, in 3..;
    }
    LeavingMember {
        member_id: String;
        instance_id: Option<String>;
        reason: Option<String>, in 5..;
    }
    LeaveGroupReply {
        throttle_time_ms: i32, in 1..;
        error: ErrorCode;
        members: Vec<LeftMember>, in 3..;
    }
    LeftMember {
        member_id: String;
        instance_id: Option<String>;
        error: ErrorCode;
    }
}

impl JoinGroupReply {
    pub fn refused(error: ErrorCode, member_id: &str) -> Self {
        Self { error, member_id: member_id.to_owned(), ..Default::default() }
    }
}

impl SyncGroupReply {
    pub fn refused(error: ErrorCode) -> Self {
        Self { error, ..Default::default() }
    }
}
