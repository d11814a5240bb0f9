//! Moving leaders and replicas.

use crate::{Admin, BrokerId, ErrorCode, Refusal, api, code_and_message, messages};

api!(ElectLeaders = 43: ElectLeadersRequest => ElectLeadersReply, in 0..=2, flexible from 2);
api!(AlterPartitionReassignments = 45: ReassignRequest => ReassignReply, in 0..=1, flexible from 0);
api!(ListPartitionReassignments = 46: ListReassignmentsRequest => ListReassignmentsReply, in 0..=0, flexible from 0);

pub const PREFERRED_ELECTION: i8 = 0;
pub const UNCLEAN_ELECTION: i8 = 1;

messages! {
    ElectLeadersRequest {
        election_type: i8, in 1..;
        /// Null asks for every partition that needs it.
        topics: Option<Vec<TopicPartitions>>;
        timeout_ms: i32, or 60_000;
    }
    TopicPartitions {
        name: String;
        partitions: Vec<i32>;
    }
    ElectLeadersReply {
        throttle_time_ms: i32;
        error: ErrorCode, in 1..;
        topics: Vec<TopicOutcomes>;
    }
    TopicOutcomes {
        name: String;
        partitions: Vec<PartitionOutcome>;
    }
    PartitionOutcome {
        index: i32;
        error: ErrorCode;
        error_message: Option<String>;
    }

    ReassignRequest {
        timeout_ms: i32, or 60_000;
        allow_factor_change: bool, in 1.., or true;
        topics: Vec<ReassignTopic>;
    }
    ReassignTopic {
        name: String;
        partitions: Vec<ReassignPartition>;
    }
    ReassignPartition {
        index: i32;
        /// Null cancels.
        replicas: Option<Vec<BrokerId>>;
    }
    ReassignReply {
        throttle_time_ms: i32;
        allow_factor_change: bool, in 1.., or true;
        error: ErrorCode;
        error_message: Option<String>;
        topics: Vec<TopicOutcomes>;
    }

    ListReassignmentsRequest {
        timeout_ms: i32, or 60_000;
        topics: Option<Vec<TopicPartitions>>;
    }
    ListReassignmentsReply {
        throttle_time_ms: i32;
        error: ErrorCode;
        error_message: Option<String>;
        topics: Vec<MovingTopic>;
    }
    MovingTopic {
        name: String;
        partitions: Vec<MovingPartition>;
    }
    MovingPartition {
        index: i32;
        replicas: Vec<BrokerId>;
        adding: Vec<BrokerId>;
        removing: Vec<BrokerId>;
    }
}

impl PartitionOutcome {
    pub fn new(index: i32, outcome: Result<(), Refusal>) -> Self {
        let (error, error_message) = code_and_message(outcome);
        Self { index, error, error_message }
    }
}

impl Admin for ElectLeadersRequest {
    fn refused(&self, refusal: &Refusal) -> ElectLeadersReply {
        // Version 0 has no field for an error of the whole request.
        let topics = self.topics.iter().flatten().map(|topic| TopicOutcomes {
            name: topic.name.clone(),
            partitions: topic
                .partitions
                .iter()
                .map(|&index| PartitionOutcome::new(index, Err(refusal.clone())))
                .collect(),
        });
        ElectLeadersReply { error: refusal.code, topics: topics.collect(), ..Default::default() }
    }

    fn timeout_ms(&self) -> i32 {
        self.timeout_ms
    }
}

impl Admin for ReassignRequest {
    fn refused(&self, refusal: &Refusal) -> ReassignReply {
        ReassignReply {
            error: refusal.code,
            error_message: Some(refusal.message.clone()),
            ..Default::default()
        }
    }

    fn timeout_ms(&self) -> i32 {
        self.timeout_ms
    }
}

impl Admin for ListReassignmentsRequest {
    fn refused(&self, refusal: &Refusal) -> ListReassignmentsReply {
        ListReassignmentsReply {
            error: refusal.code,
            error_message: Some(refusal.message.clone()),
            ..Default::default()
        }
    }

    fn timeout_ms(&self) -> i32 {
        self.timeout_ms
    }
}
