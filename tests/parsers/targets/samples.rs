//! Requests that mean something to the stored node, with an element in every array.

use bytes::Bytes;
use protocol::messages::*;
use protocol::node::*;
use protocol::records::{Batch, Codec, Record};
use protocol::wire::Wire;
use protocol::{
    Address, Api, BrokerEpoch, BrokerId, LeaderEpoch, Offset, PartitionEpoch, PartitionId, Request,
    Uuid, decode_reply,
};

use super::machine::START_MS;
use super::node::HOST;

pub type Topic = (&'static str, Uuid);
pub const TOPICS: [Topic; 3] = [
    ("idempotent", Uuid(0x5a7a84bc25454c62fcdf99432d2cc731)),
    ("packed", Uuid(0x5fb41a791b3e46eff39c5ed09c8da4c8)),
    ("trimmed", Uuid(0x79da66e773564571a60f06973f74fcfd)),
];
/// Stands for the running broker's epoch.
pub const OWN_EPOCH: BrokerEpoch = BrokerEpoch(i64::from_be_bytes(*b"ownepoch"));
/// The one that makes node 2 a voter, after those that are stored.
pub const LAST_ENTRY: EntryId = EntryId { term: 3, index: 22 };
const ME: BrokerId = BrokerId(1);
const OTHER: BrokerId = BrokerId(2);

/// A message with these fields, and the defaults of the rest.
macro_rules! with {
    ($name:ident { $($field:ident $(: $value:expr)?),* $(,)? }) => {{
        #[allow(clippy::needless_update)]
        $name { $($field $(: $value)?,)* ..Default::default() }
    }};
}

pub struct Sample {
    pub api: Api,
    /// By version, from the oldest: a request's body, and that of an empty reply.
    pub bodies: Vec<[Bytes; 2]>,
    /// For a request and for a reply: whether the bytes decode.
    pub decoders: [fn(i16, Bytes) -> bool; 2],
    /// A reply's frame in words, unless it is malformed.
    pub show_reply: fn(i16, Bytes) -> Option<String>,
}

fn sample<R: Request<Reply: Default + std::fmt::Debug>>(request: R) -> Sample {
    let bodies =
        |version| [R::API.encode(version, &request), R::API.encode(version, &R::Reply::default())];
    Sample {
        api: R::API,
        bodies: (R::API.oldest..=R::API.newest).map(bodies).collect(),
        decoders: [decodes::<R, R>, decodes::<R, R::Reply>],
        show_reply: |version, frame| {
            Some(format!("{:?}", decode_reply::<R>(frame, version).ok()?.1))
        },
    }
}

/// What is decoded must encode to something that is read back the same.
fn decodes<R: Request, T: Wire>(version: i16, bytes: Bytes) -> bool {
    let Ok(message) = R::API.reader(version, bytes).read::<T>() else { return false };
    let written = R::API.encode(version, &message);
    let again: T = R::API.reader(version, written.clone()).read().unwrap();
    assert_eq!(R::API.encode(version, &again), written);
    true
}

pub fn produce((name, id): Topic) -> ProduceRequest {
    let records = [0, 1].map(|at| Record::new(at, b"value"));
    let mut batch = Batch::build(START_MS, &records, Codec::None.into()).unwrap();
    (batch.header.producer_id, batch.header.producer_epoch, batch.header.base_sequence) =
        (0, 0, 45);
    batch.seal();
    let partitions = vec![ProducePartition { index: 0, records: Some(batch.to_vec().into()) }];
    let topics = vec![ProduceTopic { name: name.into(), id, partitions }];
    with!(ProduceRequest { acks: -1, timeout_ms: 50, topics })
}

pub fn fetch((name, id): Topic, offset: i64) -> FetchRequest {
    let partitions = vec![with!(FetchPartition { fetch_offset: Offset(offset), max_bytes: 500 })];
    with!(FetchRequest {
        session_epoch: 0,
        max_wait_ms: 10,
        topics: vec![FetchTopic { name: name.into(), id, partitions }],
        forgotten_topics: vec![ForgottenTopic { name: name.into(), id, partitions: vec![1] }],
        rack_id: "rack".into(),
    })
}

pub fn list_offsets((name, _): Topic, timestamp: i64) -> ListOffsetsRequest {
    let partitions = vec![with!(ListOffsetsPartition { timestamp })];
    with!(ListOffsetsRequest { topics: vec![ListOffsetsTopic { name: name.into(), partitions }] })
}

pub fn epoch_end((name, _): Topic) -> OffsetForLeaderEpochRequest {
    let partitions = vec![with!(EpochPartition { leader_epoch: LeaderEpoch(2) })];
    with!(OffsetForLeaderEpochRequest {
        topics: vec![EpochTopic { name: name.into(), partitions }]
    })
}

pub fn delete_records((name, _): Topic) -> DeleteRecordsRequest {
    let partitions = vec![TrimPartition { index: 0, offset: Offset(31) }];
    with!(DeleteRecordsRequest { topics: vec![TrimTopic { name: name.into(), partitions }] })
}

fn configs() -> Vec<NewConfig> {
    vec![NewConfig { name: "segment.ms".into(), value: Some("1000000000000000000".into()) }]
}

pub fn create_topics() -> CreateTopicsRequest {
    let assignments = vec![ReplicaAssignment { index: 0, replicas: vec![ME] }];
    let counted = with!(NewTopic { name: "new".into(), partitions: 2, replication_factor: 1 });
    let assigned = with!(NewTopic { name: "placed".into(), assignments, configs: configs() });
    with!(CreateTopicsRequest { topics: vec![counted, assigned] })
}

pub fn all() -> Vec<Sample> {
    [
        of_clients(),
        of_operators(),
        of_brokers(),
        of_voters(),
        of_groups(),
        of_transactions(),
        of_security(),
    ]
    .into_iter()
    .flatten()
    .collect()
}

fn of_clients() -> Vec<Sample> {
    let (topic, name) = (TOPICS[0], || TOPICS[0].0.to_owned());
    let named = |name: &str| with!(MetadataRequestTopic { name: Some(name.into()) });
    let by_id = with!(MetadataRequestTopic { id: topic.1 });
    vec![
        sample(with!(ApiVersionsRequest {
            client_software_name: name(),
            client_software_version: name()
        })),
        sample(produce(topic)),
        sample(fetch(topic, 20)),
        sample(list_offsets(topic, START_MS - 99_980)),
        sample(epoch_end(topic)),
        sample(with!(MetadataRequest {
            topics: Some(vec![named(topic.0), named("unknown"), by_id])
        })),
        sample(with!(FindCoordinatorRequest { keys: vec![name()] })),
        sample(InitProducerIdRequest::default()),
        sample(DescribeClusterRequest::default()),
        sample(with!(DescribeTopicPartitionsRequest {
            partition_limit: 2,
            cursor: Some(Cursor { topic: name(), partition: 0 }),
        })),
    ]
}

fn of_operators() -> Vec<Sample> {
    let (name, kind) = (|| TOPICS[1].0.to_owned(), TOPIC_RESOURCE);
    let topics = || Some(vec![TopicPartitions { name: name(), partitions: vec![0] }]);
    let edit = |name: &str, operation, value: &str| ConfigEdit {
        name: name.into(),
        operation,
        value: Some(value.into()),
    };
    let of_topic = EditedResource {
        kind,
        name: name(),
        edits: vec![edit("cleanup.policy", APPEND_CONFIG, "compact")],
    };
    let edits = vec![edit("log.roll.hours", SET_CONFIG, "2000000000")];
    let of_broker = EditedResource { kind: BROKER_RESOURCE, name: "1".into(), edits };
    let keys = Some(vec!["retention.ms".into()]);
    let grown =
        GrownTopic { name: name(), count: 3, assignments: Some(vec![Replicas { ids: vec![ME] }]) };
    let moved = vec![ReassignPartition { index: 0, replicas: Some(vec![ME, OTHER]) }];
    let queried =
        QuorumTopicQuery { name: QUORUM_TOPIC.into(), partitions: vec![Default::default()] };
    let listeners = vec![QuorumListener { name: "CONTROLLER".into(), host: HOST.into(), port: 1 }];
    let updates =
        vec![with!(FeatureUpdate { name: "eligible.leader.replicas.version".into(), level: 1 })];
    let doomed = vec![with!(DoomedTopic { id: TOPICS[2].1 })];
    vec![
        sample(create_topics()),
        sample(with!(DeleteTopicsRequest { topics: doomed, names: vec![TOPICS[2].0.into()] })),
        sample(with!(CreatePartitionsRequest {
            topics: vec![grown, with!(GrownTopic { name: TOPICS[0].0.into(), count: 2 })]
        })),
        sample(delete_records(TOPICS[1])),
        sample(DescribeLogDirsRequest { topics: topics() }),
        sample(with!(DescribeConfigsRequest {
            resources: vec![ConfigResource { kind, name: name(), keys }]
        })),
        sample(ListConfigResourcesRequest { kinds: vec![kind] }),
        sample(with!(AlterConfigsRequest {
            resources: vec![ReplacedResource { kind, name: name(), configs: configs() }]
        })),
        sample(with!(EditConfigsRequest { resources: vec![of_topic, of_broker] })),
        sample(with!(ElectLeadersRequest { topics: topics() })),
        sample(with!(ReassignRequest {
            topics: vec![ReassignTopic { name: name(), partitions: moved }]
        })),
        sample(with!(ListReassignmentsRequest { topics: topics() })),
        sample(with!(UpdateFeaturesRequest { updates })),
        sample(UnregisterBrokerRequest { id: OTHER }),
        sample(DescribeQuorumRequest { topics: vec![queried] }),
        sample(with!(AddRaftVoterRequest {
            timeout_ms: 50,
            id: OTHER,
            directory_id: Uuid(7),
            listeners
        })),
        sample(with!(RemoveRaftVoterRequest { id: OTHER, directory_id: Uuid(7) })),
    ]
}

fn nowhere() -> Address {
    Address { host: HOST.into(), port: 1 }
}

fn of_brokers() -> Vec<Sample> {
    let (id, epoch, leader_epoch) = (ME, OWN_EPOCH, LeaderEpoch(6));
    let partition = PartitionId { topic: TOPICS[1].1, index: 0 };
    let (log_start, log_end, last_epoch) = (Offset(0), Offset(15), LeaderEpoch(0));
    let positions =
        vec![ReplicaPosition { partition, leader_epoch, log_start, log_end, last_epoch }];
    let (isr, partition_epoch) = (vec![IsrMember { id, epoch }], PartitionEpoch(6));
    let proposals = vec![with!(IsrProposal { partition, leader_epoch, partition_epoch, isr })];
    let (api_key, api_version) = (CreateTopicsRequest::API.key, CreateTopicsRequest::API.newest);
    let body = CreateTopicsRequest::API.encode(api_version, &create_topics());
    let forward = Forward { api_key, api_version, body };
    vec![
        sample(with!(Hello { node_id: OTHER, features: protocol::features::supported() })),
        sample(with!(ReplicaFetch {
            id: OTHER,
            epoch,
            max_bytes: 500,
            forgotten: vec![partition],
            positions
        })),
        sample(SurveyLogs { partitions: vec![Leaderless { partition, leader_epoch }] }),
        sample(CopyBatches { partition, from: Offset(0), to: Offset(9), leader_epoch }),
        sample(SurveyWatermarks { partitions: vec![partition] }),
        sample(RecentElections { most: 5 }),
        sample(SurveyCompaction { partition, below: Offset(9), wanted: Offset(1) }),
        sample(with!(AwaitController { max_wait_ms: 10 })),
        sample(with!(RegisterBroker {
            id: OTHER,
            incarnation: Uuid(9),
            listeners: vec![AdvertisedListener { name: "PLAINTEXT".into(), address: nowhere() }],
            rack: Some("rack".into()),
            heartbeat_interval_ms: 250,
            features: protocol::features::supported(),
        })),
        sample(with!(Heartbeat { id, epoch, metadata_offset: 1000 })),
        sample(with!(PullMetadata { id, offset: 40 })),
        sample(AlterPartition { id, epoch, proposals }),
        sample(Resign {
            id,
            epoch,
            resignations: vec![Resignation { partition, is_offline: false }],
        }),
        sample(AllocateProducerIds { id, epoch }),
        sample(forward.clone()),
        sample(with!(ForwardFor {
            principal: Some("User:admin".into()),
            address: HOST.into(),
            request: forward
        })),
    ]
}

pub fn two_voters() -> Membership {
    let members = [ME, OTHER].map(|id| Member { id, address: nowhere() }).into();
    Membership { voter_sets: vec![vec![ME, OTHER]], members }
}

fn of_voters() -> Vec<Sample> {
    let (leader, term, last) = (OTHER, 9, LAST_ENTRY);
    let piece = metadata::Image::default().to_snapshot();
    let batch = metadata::RecordBatch { base_offset: 52, nonce: 0, records: Vec::new() };
    let entries = vec![
        with!(RaftEntry { term, membership: Some(two_voters()) }),
        with!(RaftEntry { term, data: Some(batch.encode()) }),
    ];
    let head = SnapshotHead {
        last: EntryId { term, index: 900 },
        membership_entry: last,
        membership: two_voters(),
    };
    vec![
        sample(SurveyVoter { from: OTHER }),
        sample(Observe { member: two_voters().members.remove(1) }),
        sample(PreVote { candidate: OTHER, term, last }),
        sample(RequestVote { candidate: OTHER, term, last }),
        sample(with!(AppendEntries {
            leader,
            term,
            previous: Some(last),
            entries,
            committed: Some(last)
        })),
        sample(with!(InstallSnapshot { leader, term, head, piece, is_last: true })),
        sample(HandOver { leader, term, last }),
    ]
}

fn of_groups() -> Vec<Sample> {
    let ((name, id), group) = (TOPICS[0], || "group".to_owned());
    let protocols = vec![GroupProtocol { name: "range".into(), metadata: "about".into() }];
    let partitions = vec![with!(CommitPartition { offset: Offset(1), metadata: Some(group()) })];
    let wanted = || Some(vec![WantedOffsets { name: name.into(), id, partitions: vec![0] }]);
    let doomed = vec![TopicPartitions { name: name.into(), partitions: vec![0] }];
    vec![
        sample(with!(JoinGroupRequest {
            group_id: group(),
            session_timeout_ms: 6000,
            protocol_type: "consumer".into(),
            protocols
        })),
        sample(with!(SyncGroupRequest {
            group_id: group(),
            assignments: vec![Default::default()]
        })),
        sample(with!(HeartbeatRequest { group_id: group() })),
        sample(with!(LeaveGroupRequest { group_id: group(), members: vec![Default::default()] })),
        sample(with!(ConsumerHeartbeatRequest {
            group_id: group(),
            member_id: "member".into(),
            rebalance_timeout_ms: 50,
            topic_names: Some(vec![name.into()]),
            topic_regex: Some("p.*".into()),
            owned: Some(Vec::new())
        })),
        sample(with!(OffsetCommitRequest {
            group_id: group(),
            topics: vec![CommitTopic { name: name.into(), id, partitions }]
        })),
        sample(with!(OffsetFetchRequest {
            group_id: group(),
            topics: wanted(),
            groups: vec![with!(OffsetFetchGroup { group_id: group(), topics: wanted() })]
        })),
        sample(OffsetDeleteRequest { group_id: group(), topics: doomed }),
        sample(ListGroupsRequest { states: vec!["Stable".into()], types: vec!["classic".into()] }),
        sample(with!(DescribeGroupsRequest { group_ids: vec![group()] })),
        sample(with!(DescribeConsumerGroupsRequest { group_ids: vec![group()] })),
        sample(DeleteGroupsRequest { group_ids: vec![group()] }),
    ]
}

fn of_transactions() -> Vec<Sample> {
    let ((name, id), text) = (TOPICS[0], || "payer".to_owned());
    let topics = || vec![TopicPartitions { name: name.into(), partitions: vec![0] }];
    let partitions = || vec![PartitionId { topic: id, index: 0 }];
    let offsets = vec![with!(TxnCommitPartition { offset: Offset(1), metadata: Some(text()) })];
    vec![
        sample(with!(AddPartitionsRequest { transactional_id: text(), topics: topics() })),
        sample(with!(AddOffsetsRequest { transactional_id: text(), group_id: text() })),
        sample(with!(EndTxnRequest { transactional_id: text() })),
        sample(WriteMarkersRequest {
            markers: vec![with!(WantedMarker { producer_id: 7, topics: topics() })],
        }),
        sample(with!(TxnCommitRequest {
            transactional_id: text(),
            group_id: text(),
            topics: vec![TxnCommitTopic { name: name.into(), id, partitions: offsets }]
        })),
        sample(DescribeProducersRequest { topics: topics() }),
        sample(DescribeTxnsRequest { transactional_ids: vec![text()] }),
        sample(with!(ListTxnsRequest {
            states: vec![text()],
            producer_ids: vec![0],
            pattern: Some(text())
        })),
        sample(with!(Enlist { transactional_id: text(), partitions: partitions() })),
        sample(with!(PlaceMarkers { producer_id: 7, partitions: partitions() })),
    ]
}

fn of_security() -> Vec<Sample> {
    let (name, principal, host) = (|| "user".to_owned(), "User:*".into(), "10.0.0.0/8".into());
    let acl =
        Acl { kind: 2, name: "p".into(), pattern: 4, principal, host, operation: 2, permission: 3 };
    let (salt, salted_password) = ("salt".into(), vec![1; 32].into());
    let upsertions =
        vec![NewCredential { name: name(), mechanism: 1, iterations: 4096, salt, salted_password }];
    let deletions = vec![DoomedCredential { name: "node".into(), mechanism: 1 }];
    let edits = vec![with!(QuotaEdit { key: "producer_byte_rate".into(), value: 1e9 })];
    let entity = vec![EntityPart { kind: name(), name: None }];
    vec![
        sample(SaslHandshakeRequest { mechanism: "PLAIN".into() }),
        sample(SaslAuthenticateRequest { token: "\0user\0password".into() }),
        sample(CreateAclsRequest { acls: vec![acl] }),
        sample(with!(AclFilter { name: Some("packed".into()), pattern: 2 })),
        sample(DeleteAclsRequest { filters: vec![AclFilter::default()] }),
        sample(AlterUsersRequest { deletions, upsertions }),
        sample(DescribeUsersRequest { users: Some(vec![UserName { name: name() }]) }),
        sample(with!(AlterQuotasRequest { entries: vec![AlteredQuotas { entity, edits }] })),
        sample(with!(DescribeQuotasRequest {
            components: vec![with!(QuotaComponent { kind: name(), match_type: MATCH_ANY })]
        })),
    ]
}
