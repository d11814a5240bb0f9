//! Describing the controller quorum, and changing its voters.

use crate::{Admin, BrokerId, ErrorCode, Offset, Refusal, Uuid, api, messages};

api!(DescribeQuorum = 55: DescribeQuorumRequest => DescribeQuorumReply, in 0..=2, flexible from 0);
api!(AddRaftVoter = 80: AddRaftVoterRequest => VoterChangeReply, in 0..=1, flexible from 0);
api!(RemoveRaftVoter = 81: RemoveRaftVoterRequest => VoterChangeReply, in 0..=0, flexible from 0);

/// Clients know the quorum's log as partition 0 of this topic.
pub const QUORUM_TOPIC: &str = "__cluster_metadata";

messages! {
    DescribeQuorumRequest {
        topics: Vec<QuorumTopicQuery>;
    }
    QuorumTopicQuery {
        name: String;
        partitions: Vec<QuorumPartitionQuery>;
    }
    QuorumPartitionQuery {
        index: i32;
    }
    DescribeQuorumReply {
        error: ErrorCode;
        error_message: Option<String>, in 2..;
        topics: Vec<QuorumTopic>;
        nodes: Vec<QuorumNode>, in 2..;
    }
    QuorumTopic {
        name: String;
        partitions: Vec<QuorumPartition>;
    }
    QuorumPartition {
        index: i32;
        error: ErrorCode;
        error_message: Option<String>, in 2..;
        leader: BrokerId;
        leader_epoch: i32;
        high_watermark: Offset;
        voters: Vec<QuorumReplica>;
        observers: Vec<QuorumReplica>;
    }
    QuorumReplica {
        id: BrokerId;
        directory_id: Uuid, in 2..;
        log_end: Offset;
        last_fetch_ms: i64, in 1.., or -1;
        last_caught_up_ms: i64, in 1.., or -1;
    }
    QuorumNode {
        id: BrokerId;
        listeners: Vec<QuorumListener>;
    }
    QuorumListener {
        name: String;
        host: String;
        port: u16;
    }

    AddRaftVoterRequest {
        cluster_id: Option<String>;
        timeout_ms: i32;
        id: BrokerId;
        directory_id: Uuid;
        listeners: Vec<QuorumListener>;
        ack_when_committed: bool, in 1.., or true;
    }
    RemoveRaftVoterRequest {
        cluster_id: Option<String>;
        id: BrokerId;
        directory_id: Uuid;
    }
    VoterChangeReply {
        throttle_time_ms: i32;
        error: ErrorCode;
        error_message: Option<String>;
    }
}

impl DescribeQuorumRequest {
    /// The one request that has an answer.
    pub fn of_metadata_log() -> Self {
        let partitions = vec![QuorumPartitionQuery { index: 0 }];
        Self { topics: vec![QuorumTopicQuery { name: QUORUM_TOPIC.into(), partitions }] }
    }
}

/// In Kafka these requests go to the Raft layer, which knows leaders and no controllers.
fn raft_code(refusal: &Refusal) -> ErrorCode {
    match refusal.code {
        ErrorCode::NOT_CONTROLLER => ErrorCode::NOT_LEADER_OR_FOLLOWER,
        other => other,
    }
}

impl Admin for DescribeQuorumRequest {
    fn refused(&self, refusal: &Refusal) -> DescribeQuorumReply {
        let error = raft_code(refusal);
        if !matches!(
            error,
            ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::UNKNOWN_TOPIC_OR_PARTITION
        ) {
            let error_message = Some(refusal.message.clone());
            return DescribeQuorumReply { error, error_message, ..Default::default() };
        }
        // Said once, so that the reply to a long request is not many times as long.
        let mut message = Some(refusal.message.clone());
        let mut partition = |asked: &QuorumPartitionQuery| QuorumPartition {
            index: asked.index,
            error,
            error_message: message.take(),
            ..Default::default()
        };
        let topics = self.topics.iter().map(|asked| QuorumTopic {
            name: asked.name.clone(),
            partitions: asked.partitions.iter().map(&mut partition).collect(),
        });
        DescribeQuorumReply { topics: topics.collect(), ..Default::default() }
    }
}

impl From<&Refusal> for VoterChangeReply {
    fn from(refusal: &Refusal) -> Self {
        let error_message = Some(refusal.message.clone());
        Self { throttle_time_ms: 0, error: raft_code(refusal), error_message }
    }
}

impl Admin for AddRaftVoterRequest {
    fn refused(&self, refusal: &Refusal) -> VoterChangeReply {
        refusal.into()
    }

    fn timeout_ms(&self) -> i32 {
        self.timeout_ms
    }
}

impl Admin for RemoveRaftVoterRequest {
    fn refused(&self, refusal: &Refusal) -> VoterChangeReply {
        refusal.into()
    }
}
