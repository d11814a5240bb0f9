//! The APIs that a broker serves. Each is a file here, and a row in the dispatch table.

mod add_offsets_to_txn;
mod add_partitions_to_txn;
mod consumer_group_describe;
mod consumer_group_heartbeat;
mod copy_batches;
mod create_topics;
mod delete_groups;
mod delete_records;
mod delete_topics;
mod describe_cluster;
mod describe_configs;
mod describe_groups;
mod describe_log_dirs;
mod describe_producers;
mod describe_security;
mod describe_topic_partitions;
mod describe_transactions;
mod end_txn;
mod enlist;
mod fetch;
mod find_coordinator;
mod for_group;
mod forward;
mod heartbeat;
mod init_producer_id;
mod join_group;
mod leave_group;
mod limits;
mod list_groups;
mod list_offsets;
mod list_transactions;
mod metadata;
mod offset_commit;
mod offset_delete;
mod offset_fetch;
mod offset_for_leader_epoch;
mod place_markers;
mod produce;
mod quotas;
mod replica_fetch;
mod screen;
mod survey_compaction;
mod survey_logs;
mod survey_watermarks;
mod sync_group;
mod txn_offset_commit;
mod write_txn_markers;

use std::sync::Arc;
use std::time::Duration;

use ::metadata::security::Recall;
use host::BoxFuture;
use protocol::messages::*;
use protocol::node::{
    CopyBatches, Enlist, PlaceMarkers, ReplicaFetch, SurveyCompaction, SurveyLogs, SurveyWatermarks,
};
use protocol::scram::Scram;
use protocol::{ErrorCode, Sender};
use rpc::sasl::Lookup;
use rpc::{Outcome, Responder, Route, Serve, Session, screened_route as route};

pub use fetch::FetchSessions;

use crate::Broker;
use crate::alarm::Alarm;

/// A client that comes during start-up waits this long, and is then sent to try another broker.
const START_UP_HOLD: Duration = Duration::from_secs(2);

pub struct BrokerSession {
    broker: Arc<Broker>,
    /// Clients are told the addresses of the listener that they came by.
    listener: Arc<str>,
    client: for_group::Client,
    sender: Arc<Sender>,
    /// The ACLs have a say in what it does.
    is_restricted: bool,
    recall: Recall,
    quotas: quotas::Applying,
    /// The request at hand is a client's, and there are quotas.
    is_metered: bool,
    /// Of that request.
    frame_bytes: usize,
    is_charged_late: bool,
    is_admitted: bool,
    alarm: Alarm,
    fetched: fetch::Recent,
    /// Set if a follower is at the other end.
    follower: Option<Arc<replica_fetch::Stream>>,
}

impl BrokerSession {
    pub(crate) fn new(broker: Arc<Broker>, listener: Arc<str>) -> Self {
        let sender = Arc::default();
        Self {
            is_restricted: broker.config.security.restricts(&sender),
            broker,
            listener,
            client: Default::default(),
            sender,
            recall: Recall::default(),
            quotas: Default::default(),
            is_metered: false,
            frame_bytes: 0,
            is_charged_late: false,
            is_admitted: false,
            alarm: Default::default(),
            fetched: Default::default(),
            follower: None,
        }
    }

    /// What the request at hand is charged to.
    fn usage(&self) -> Option<&Arc<quotas::Usage>> {
        self.quotas.usage().filter(|_| self.is_metered)
    }
}

macro_rules! dispatch_table {
    (own: $($own:ty),*; forwarded: $($admin:ty),*;) => {
        const ROUTES: &[Route<BrokerSession>] = &[$(route::<_, $own>(),)* $(route::<_, $admin>(),)*];

        $(impl Serve<$admin> for BrokerSession {
            fn serve(&mut self, request: $admin, responder: Responder<$admin>) -> Outcome {
                self.forward(request, responder)
            }
        })*
    };
}

protocol::with_forwarded_apis!(dispatch_table! {
    own:
        ProduceRequest,
        ReplicaFetch,
        FetchRequest,
        ListOffsetsRequest,
        MetadataRequest,
        OffsetCommitRequest,
        HeartbeatRequest,
        ConsumerHeartbeatRequest,
        Enlist,
        PlaceMarkers,
        EndTxnRequest,
        AddPartitionsRequest,
        AddOffsetsRequest,
        TxnCommitRequest,
        OffsetFetchRequest,
        FindCoordinatorRequest,
        JoinGroupRequest,
        SyncGroupRequest,
        LeaveGroupRequest,
        ListGroupsRequest,
        DescribeGroupsRequest,
        DescribeConsumerGroupsRequest,
        DeleteGroupsRequest,
        OffsetDeleteRequest,
        CreateTopicsRequest,
        DeleteTopicsRequest,
        DeleteRecordsRequest,
        InitProducerIdRequest,
        OffsetForLeaderEpochRequest,
        DescribeConfigsRequest,
        ListConfigResourcesRequest,
        DescribeLogDirsRequest,
        DescribeClusterRequest,
        DescribeTopicPartitionsRequest,
        WriteMarkersRequest,
        DescribeProducersRequest,
        DescribeTxnsRequest,
        ListTxnsRequest,
        AclFilter,
        DescribeUsersRequest,
        DescribeQuotasRequest,
        CopyBatches,
        SurveyCompaction,
        SurveyWatermarks,
        SurveyLogs;
    forwarded:
});

impl Session for BrokerSession {
    const ROUTES: &'static [Route<Self>] = ROUTES;

    fn features(&self) -> (i64, Vec<FinalizedFeature>) {
        self.broker.view.load().image.finalized_features()
    }

    fn glimpse(&mut self, frame: &[u8]) {
        self.frame_bytes = frame.len();
        self.is_metered = false;
        self.client.glimpse(frame);
    }

    fn meet(&mut self, sender: Sender) {
        self.is_restricted = self.broker.config.security.restricts(&sender);
        self.sender = Arc::new(sender);
        (self.recall, self.quotas) = Default::default();
    }

    fn admits_node(&self) -> bool {
        self.broker.admits_node(&self.sender)
    }

    fn credential(&self, user: &str, scram: Scram) -> Lookup {
        self.broker.credential(user, scram)
    }

    fn pause(&mut self) -> Option<BoxFuture<'static, ()>> {
        self.usage()?.pause(self.is_charged_late)
    }

    fn hold_clients(&mut self) -> Option<BoxFuture<'static, bool>> {
        self.is_admitted = self.is_admitted || self.broker.is_ready.get();
        if self.is_admitted {
            return None;
        }
        let broker = self.broker.clone();
        Some(Box::pin(
            async move { tokio::time::timeout(START_UP_HOLD, broker.ready()).await.is_ok() },
        ))
    }
}

/// A time-out from the wire, where it may be negative.
fn millis(wire: i32) -> Duration {
    Duration::from_millis(wire.max(0) as u64)
}

/// Before `first_version` of its API, a fenced producer is told that its epoch is invalid.
fn fenced_before(first_version: i16, version: i16, code: ErrorCode) -> ErrorCode {
    let is_unknown = code == ErrorCode::PRODUCER_FENCED && version < first_version;
    if is_unknown { ErrorCode::INVALID_PRODUCER_EPOCH } else { code }
}
