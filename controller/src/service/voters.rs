//! DescribeQuorum, AddRaftVoter and RemoveRaftVoter.

use std::sync::Arc;
use std::time::Duration;

use protocol::messages::{
    AddRaftVoterRequest, DescribeQuorumReply, DescribeQuorumRequest, QUORUM_TOPIC, QuorumListener,
    QuorumNode, QuorumPartition, QuorumTopic, RemoveRaftVoterRequest, VoterChangeReply,
};
use protocol::node::Member;
use protocol::{Address, Admin, ErrorCode, Offset, Refusal};

use super::admin::Administer;
use crate::Controller;
use crate::active::{Active, Deposed};
use crate::quorum::ChangeError;

/// A broker sends a forwarded request again after 30 s.
const MAX_CATCH_UP: Duration = Duration::from_secs(25);
const MAX_HOST_BYTES: usize = 255;

impl Administer for DescribeQuorumRequest {
    async fn administer(
        self,
        _: i16,
        controller: Arc<Controller>,
        active: Arc<Active>,
    ) -> Result<DescribeQuorumReply, Deposed> {
        if self != Self::of_metadata_log() {
            let why = format!("The quorum has only partition 0 of {QUORUM_TOPIC}: name it alone.");
            return Ok(self.refused(&ErrorCode::UNKNOWN_TOPIC_OR_PARTITION.because(why)));
        }
        let (voters, mut observers) = controller.quorum.replicas();
        for broker in controller.readers.recent(controller.host.clock.wall_ms()) {
            if !voters.iter().chain(&observers).any(|member| member.id == broker.id) {
                observers.push(broker);
            }
        }
        observers.sort_by_key(|observer| observer.id);
        let node = |Member { id, address: Address { host, port } }| {
            let name = controller.config.discovery.listener_name.clone();
            QuorumNode { id, listeners: vec![QuorumListener { name, host, port }] }
        };
        let nodes = controller.quorum.voters().into_iter().map(node).collect();
        let partitions = vec![QuorumPartition {
            leader: controller.identity.node_id,
            leader_epoch: active.term.try_into().unwrap_or(i32::MAX),
            high_watermark: Offset(controller.image().offset as i64),
            voters,
            observers,
            ..Default::default()
        }];
        let topics = vec![QuorumTopic { name: QUORUM_TOPIC.into(), partitions }];
        Ok(DescribeQuorumReply { topics, nodes, ..Default::default() })
    }
}

impl Administer for AddRaftVoterRequest {
    async fn administer(
        self,
        _: i16,
        controller: Arc<Controller>,
        _: Arc<Active>,
    ) -> Result<VoterChangeReply, Deposed> {
        let new = match newcomer(&self, &controller) {
            Ok(new) => new,
            Err(refusal) => return Ok(self.refused(&refusal)),
        };
        // It ends before the client's patience does, so that the client hears the cause.
        let patience = match u64::try_from(self.timeout_ms) {
            Ok(wanted_ms @ 1..) => Duration::from_millis(wanted_ms * 9 / 10).min(MAX_CATCH_UP),
            _ => MAX_CATCH_UP,
        };
        reply(controller.quorum.add_voter(&new, self.directory_id, patience).await)
    }
}

fn newcomer(request: &AddRaftVoterRequest, controller: &Controller) -> Result<Member, Refusal> {
    check_cluster(request.cluster_id.as_deref(), controller)?;
    let invalid = |why: String| Err(ErrorCode::INVALID_REQUEST.because(why));
    if !request.id.is_some() || !request.directory_id.is_some() {
        return invalid("A new voter needs a node id of 0 or more, and a directory id.".into());
    }
    let name = &controller.config.discovery.listener_name;
    match request.listeners.iter().find(|listener| listener.name.eq_ignore_ascii_case(name)) {
        Some(QuorumListener { host, port: port @ 1.., .. })
            if (1..=MAX_HOST_BYTES).contains(&host.len()) =>
        {
            let host = host.trim_start_matches('[').trim_end_matches(']').to_owned();
            Ok(Member { id: request.id, address: Address { host, port: *port } })
        }
        _ => invalid(format!("A new voter needs a host and a port for the listener {name}.")),
    }
}

impl Administer for RemoveRaftVoterRequest {
    async fn administer(
        self,
        _: i16,
        controller: Arc<Controller>,
        _: Arc<Active>,
    ) -> Result<VoterChangeReply, Deposed> {
        if let Err(refusal) = check_cluster(self.cluster_id.as_deref(), &controller) {
            return Ok(self.refused(&refusal));
        }
        if !self.id.is_some() {
            let why = "A voter has a node id of 0 or more.";
            return Ok(self.refused(&ErrorCode::INVALID_REQUEST.because(why)));
        }
        reply(controller.quorum.remove_voter(self.id, self.directory_id).await)
    }
}

fn check_cluster(given: Option<&str>, controller: &Controller) -> Result<(), Refusal> {
    let image = controller.image();
    match given.zip(image.cluster_id()) {
        Some((given, ours)) if given != ours => Err(ErrorCode::INCONSISTENT_CLUSTER_ID
            .because(format!("The request names another cluster than this one, {ours}."))),
        _ => Ok(()),
    }
}

fn reply(outcome: Result<(), ChangeError>) -> Result<VoterChangeReply, Deposed> {
    match outcome {
        Ok(()) => Ok(VoterChangeReply::default()),
        Err(ChangeError::Refused(refusal)) => Ok((&refusal).into()),
        Err(ChangeError::NotLeader) => Err(Deposed),
    }
}
