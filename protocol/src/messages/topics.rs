//! Making, growing and deleting topics.

use super::NamedOutcome;
use crate::{Admin, BrokerId, ErrorCode, Refusal, TopicId, api, messages};

api!(CreateTopics = 19: CreateTopicsRequest => CreateTopicsReply, in 2..=7, flexible from 5);
api!(DeleteTopics = 20: DeleteTopicsRequest => DeleteTopicsReply, in 1..=6, flexible from 4);
api!(CreatePartitions = 37: CreatePartitionsRequest => CreatePartitionsReply, in 0..=3, flexible from 2);

messages! {
    CreatePartitionsRequest {
        topics: Vec<GrownTopic>;
        timeout_ms: i32;
        validate_only: bool;
    }
    GrownTopic {
        name: String;
        count: i32;
        assignments: Option<Vec<Replicas>>;
    }
    Replicas {
        ids: Vec<BrokerId>;
    }
    CreatePartitionsReply {
        throttle_time_ms: i32;
        topics: Vec<NamedOutcome>;
    }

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
        /// Why the three fields before are left out.
        config_error: ErrorCode, in 5.., tag 0;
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

impl CreatedTopic {
    pub fn refused(name: String, refusal: Refusal) -> Self {
        Self { name, error: refusal.code, error_message: Some(refusal.message), ..Self::default() }
    }
}

impl DeleteTopicsRequest {
    /// The refusal under `delete.topic.enable=false`, which has a code of its own from version 3.
    pub fn disabled(version: i16) -> Refusal {
        let code = if version >= 3 {
            ErrorCode::TOPIC_DELETION_DISABLED
        } else {
            ErrorCode::INVALID_REQUEST
        };
        code.because("delete.topic.enable is false.")
    }

    /// The topics, in whichever form this version names them.
    pub fn doomed(&self) -> Vec<DoomedTopic> {
        let by_name = |name: &String| DoomedTopic { name: Some(name.clone()), id: TopicId::NONE };
        self.names.iter().map(by_name).chain(self.topics.iter().cloned()).collect()
    }
}

impl DeletedTopic {
    pub fn refused(DoomedTopic { name, id }: DoomedTopic, refusal: Refusal) -> Self {
        Self { name, id, error: refusal.code, error_message: Some(refusal.message) }
    }
}

impl Admin for CreateTopicsRequest {
    fn refused(&self, refusal: &Refusal) -> CreateTopicsReply {
        let topics = self
            .topics
            .iter()
            .map(|topic| CreatedTopic::refused(topic.name.clone(), refusal.clone()));
        CreateTopicsReply { topics: topics.collect(), ..Default::default() }
    }

    fn timeout_ms(&self) -> i32 {
        self.timeout_ms
    }
}

impl Admin for DeleteTopicsRequest {
    fn refused(&self, refusal: &Refusal) -> DeleteTopicsReply {
        let topics =
            self.doomed().into_iter().map(|topic| DeletedTopic::refused(topic, refusal.clone()));
        DeleteTopicsReply { topics: topics.collect(), ..Default::default() }
    }

    fn timeout_ms(&self) -> i32 {
        self.timeout_ms
    }
}

impl Admin for CreatePartitionsRequest {
    fn refused(&self, refusal: &Refusal) -> CreatePartitionsReply {
        let topics =
            self.topics.iter().map(|topic| NamedOutcome::new(&topic.name, Err(refusal.clone())));
        CreatePartitionsReply { topics: topics.collect(), ..Default::default() }
    }

    fn timeout_ms(&self) -> i32 {
        self.timeout_ms
    }
}
