//! Making and deleting topics.

use crate::{BrokerId, ErrorCode, TopicId, api, messages};

api!(CreateTopics = 19: CreateTopicsRequest => CreateTopicsReply, in 2..=7, flexible from 5);
api!(DeleteTopics = 20: DeleteTopicsRequest => DeleteTopicsReply, in 1..=6, flexible from 4);

messages! {
    CreateTopicsRequest {
        topics: Vec<NewTopic>;
        timeout_ms: i32, or 60_000;
        validate_only: bool;
    }
    NewTopic {
        name: String;
        partitions: i32, or -1;
        replication_factor: i16, or -1;
        assignments: Vec<ReplicaAssignment>;
        configs: Vec<NewConfig>;
    }
    ReplicaAssignment {
        index: i32;
        replicas: Vec<BrokerId>;
    }
    NewConfig {
        name: String;
        value: Option<String>;
    }
    CreateTopicsReply {
        throttle_time_ms: i32;
        topics: Vec<CreatedTopic>;
    }
    CreatedTopic {
        name: String;
        id: TopicId, in 7..;
        error: ErrorCode;
        error_message: Option<String>;
        partitions: i32, in 5.., or -1;
        replication_factor: i16, in 5.., or -1;
        configs: Option<Vec<CreatedConfig>>, in 5.., or Some(Vec::new());
    }
    CreatedConfig {
        name: String;
        value: Option<String>;
        read_only: bool;
        source: i8, or -1;
        is_sensitive: bool;
    }

    DeleteTopicsRequest {
        topics: Vec<DoomedTopic>, in 6..;
        names: Vec<String>, in ..=5;
        timeout_ms: i32;
    }
    DoomedTopic {
        name: Option<String>;
        id: TopicId;
    }
    DeleteTopicsReply {
        throttle_time_ms: i32;
        topics: Vec<DeletedTopic>;
    }
    DeletedTopic {
        name: Option<String>;
        id: TopicId, in 6..;
        error: ErrorCode;
        error_message: Option<String>, in 5..;
    }
}
