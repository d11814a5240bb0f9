//! Finding the coordinator of a group or a transactional id.

use crate::{BrokerId, ErrorCode, api, messages};

api!(FindCoordinator = 10: FindCoordinatorRequest => FindCoordinatorReply, in 0..=6, flexible from 3);

pub const GROUP_KEY: i8 = 0;
pub const TRANSACTION_KEY: i8 = 1;

messages! {
    FindCoordinatorRequest {
        key: String, in ..=3;
        key_type: i8, in 1..;
        keys: Vec<String>, in 4..;
    }
    FindCoordinatorReply {
        throttle_time_ms: i32, in 1..;
        error: ErrorCode, in ..=3;
        error_message: Option<String>, in 1..=3;
        node_id: BrokerId, in ..=3;
        host: String, in ..=3;
        port: i32, in ..=3, or -1;
        coordinators: Vec<Coordinator>, in 4..;
    }
    Coordinator {
        key: String;
        node_id: BrokerId;
        host: String;
        port: i32, or -1;
        error: ErrorCode;
        error_message: Option<String>;
    }
}
