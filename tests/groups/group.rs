//! A client of one group.

use protocol::messages::*;
use protocol::{ErrorCode, Offset, Request};

use crate::support::{Cluster, Connection, wait_for};

pub const OK: ErrorCode = ErrorCode::NONE;
/// One partition, so that every group has the same coordinator.
pub const QUICK: [&str; 2] =
    ["offsets.topic.num.partitions=1", "group.initial.rebalance.delay.ms=0"];

pub fn call<R: Request>(connection: &mut Connection, request: &R) -> R::Reply {
    connection.call(request, R::API.newest).unwrap()
}

pub fn find_coordinator(cluster: &Cluster, id: &str) -> Coordinator {
    let request = FindCoordinatorRequest { keys: vec![id.into()], ..Default::default() };
    cluster.client().call(&request).coordinators.remove(0)
}

/// It reads the topic `t`.
pub struct Group {
    pub id: String,
    pub coordinator: i32,
    pub connection: Connection,
}

impl Group {
    /// Waits for a coordinator that has loaded the group, whatever it then says.
    pub fn find(cluster: &Cluster, id: &str) -> Self {
        Self::find_with_offset(cluster, id).0
    }

    /// With the first offset that any coordinator shows.
    pub fn find_with_offset(cluster: &Cluster, id: &str) -> (Self, i64) {
        wait_for(&format!("a coordinator of {id}"), || {
            let coordinator = find_coordinator(cluster, id).node_id.0;
            let connection = cluster.is_up(coordinator).then(|| cluster.connect(coordinator))?;
            let mut group = Self { id: id.into(), coordinator, connection };
            let offset = group.committed().ok()?;
            Some((group, offset))
        })
    }

    pub fn call<R: Request>(&mut self, request: &R) -> R::Reply {
        call(&mut self.connection, request)
    }

    pub fn commit_request(
        &self,
        (member_id, generation): (&str, i32),
        offset: i64,
    ) -> OffsetCommitRequest {
        let partitions = vec![CommitPartition { offset: Offset(offset), ..Default::default() }];
        OffsetCommitRequest {
            group_id: self.id.clone(),
            member_id: member_id.into(),
            generation,
            topics: vec![CommitTopic { name: "t".into(), partitions, ..Default::default() }],
            ..Default::default()
        }
    }

    pub fn commit_as(&mut self, member: (&str, i32), offset: i64) -> ErrorCode {
        let request = self.commit_request(member, offset);
        self.connection.call(&request, 9).unwrap().topics[0].partitions[0].error
    }

    pub fn commit(&mut self, offset: i64) -> ErrorCode {
        self.commit_as(("", -1), offset)
    }

    pub fn committed(&mut self) -> Result<i64, ErrorCode> {
        let topics = Some(vec![WantedOffsets {
            name: "t".into(),
            partitions: vec![0],
            ..Default::default()
        }]);
        let request =
            OffsetFetchRequest { group_id: self.id.clone(), topics, ..Default::default() };
        let reply = self.connection.call(&request, 7).unwrap();
        if reply.error == OK {
            Ok(reply.topics[0].partitions[0].offset.0)
        } else {
            Err(reply.error)
        }
    }

    pub fn join_request(&self) -> JoinGroupRequest {
        JoinGroupRequest {
            group_id: self.id.clone(),
            session_timeout_ms: 600_000,
            protocol_type: "test".into(),
            protocols: vec![GroupProtocol { name: "only".into(), metadata: "about".into() }],
            ..Default::default()
        }
    }

    /// The heartbeat of the sole member of a stable classic group.
    pub fn join_classic(&mut self) -> HeartbeatRequest {
        let request = self.join_request();
        let JoinGroupReply { error, generation, member_id, .. } =
            self.connection.call(&request, 3).unwrap();
        let (group_id, id) = (self.id.clone(), member_id.clone());
        let assignments = vec![MemberShare { member_id: id.clone(), assignment: "share".into() }];
        let sync =
            SyncGroupRequest { group_id, generation, member_id, assignments, ..Default::default() };
        assert_eq!((error, self.call(&sync).assignment), (OK, "share".into()));
        HeartbeatRequest { group_id: self.id.clone(), generation, member_id: id, instance_id: None }
    }

    /// The next heartbeat of a new member under the consumer protocol, and the reply to its first.
    pub fn join_consumer(
        &mut self,
        pattern: &str,
    ) -> (ConsumerHeartbeatRequest, ConsumerHeartbeatReply) {
        let request = ConsumerHeartbeatRequest {
            group_id: self.id.clone(),
            member_id: "member".into(),
            rebalance_timeout_ms: 600_000,
            topic_regex: Some(pattern.into()),
            owned: Some(Vec::new()),
            ..Default::default()
        };
        let reply = self.call(&request);
        assert_eq!(reply.error, OK);
        let owned = reply.assignment.clone().map(|assignment| assignment.topics);
        (ConsumerHeartbeatRequest { member_epoch: reply.member_epoch, owned, ..request }, reply)
    }
}
