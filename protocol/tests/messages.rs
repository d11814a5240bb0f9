//! Our messages beside those of the kafka-protocol crate, an independent implementation.

use bytes::{Bytes, BytesMut};
use kafka_protocol::messages as theirs;
use kafka_protocol::protocol::{Decodable, Encodable, Message};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tidemark_protocol::messages::*;
use tidemark_protocol::wire::{DecodeError, Wire};
use tidemark_protocol::{Api, BrokerId, LeaderEpoch, Offset, Request};

fn one<T: Default>() -> Vec<T> {
    vec![T::default()]
}

/// In each version that both know, they must read all that we write, and write it back the same.
fn agree<Theirs: Decodable + Encodable + Message>(api: Api, ours: &impl Wire) {
    let versions = api.oldest.max(Theirs::VERSIONS.min)..=api.newest.min(Theirs::VERSIONS.max);
    assert!(!versions.is_empty());
    for version in versions {
        let (written, mut again) = (api.encode(version, ours), BytesMut::new());
        let what = format!("{} v{version}", std::any::type_name::<Theirs>());
        let read = Theirs::decode(&mut written.clone(), version)
            .unwrap_or_else(|error| panic!("{what}: {error}"));
        read.encode(&mut again, version).unwrap_or_else(|error| panic!("{what}: {error}"));
        assert_eq!(written, again, "{what}");
    }
}

fn check<TheirRequest, TheirReply, R: Request>(request: R, reply: R::Reply)
where
    TheirRequest: Decodable + Encodable + Message,
    TheirReply: Decodable + Encodable + Message,
{
    agree::<TheirRequest>(R::API, &request);
    agree::<TheirReply>(R::API, &reply);
    for version in R::API.oldest..=R::API.newest {
        let written = R::API.encode(version, &request);
        let read: R = R::API.reader(version, written.clone()).read().unwrap();
        assert_eq!(R::API.encode(version, &read), written);
        for length in 0..written.len() {
            assert!(R::API.reader(version, written.slice(..length)).read::<R>().is_err());
        }
    }
}

#[test]
fn produce_and_fetch() {
    let current_leader = LeaderHint { leader: BrokerId(1), leader_epoch: LeaderEpoch(2) };
    let records = Bytes::from(vec![7; 3000]);
    let partitions = vec![ProducePartition { index: 1, records: Some(records.clone()) }];
    let produced = ProducedPartition {
        record_errors: one(),
        current_leader: current_leader.clone(),
        ..Default::default()
    };
    check::<theirs::ProduceRequest, theirs::ProduceResponse, _>(
        ProduceRequest {
            topics: vec![ProduceTopic { partitions, ..Default::default() }],
            ..Default::default()
        },
        ProduceReply {
            topics: vec![ProducedTopic { partitions: vec![produced], ..Default::default() }],
            node_endpoints: one(),
            ..Default::default()
        },
    );
    let diverging_epoch = EpochEnd { epoch: LeaderEpoch(1), end: Offset(5) };
    let fetched = FetchedPartition {
        records,
        diverging_epoch,
        current_leader,
        aborted_transactions: Some(one()),
        ..Default::default()
    };
    check::<theirs::FetchRequest, theirs::FetchResponse, _>(
        FetchRequest {
            topics: vec![FetchTopic { partitions: one(), ..Default::default() }],
            forgotten_topics: one(),
            ..Default::default()
        },
        FetchReply {
            topics: vec![FetchedTopic { partitions: vec![fetched], ..Default::default() }],
            node_endpoints: one(),
            ..Default::default()
        },
    );
    check::<theirs::InitProducerIdRequest, theirs::InitProducerIdResponse, _>(
        InitProducerIdRequest::default(),
        Default::default(),
    );
}

#[test]
fn offsets() {
    check::<theirs::ListOffsetsRequest, theirs::ListOffsetsResponse, _>(
        ListOffsetsRequest {
            topics: vec![ListOffsetsTopic { name: "t".into(), partitions: one() }],
            ..Default::default()
        },
        ListOffsetsReply {
            topics: vec![ListedTopic { name: "t".into(), partitions: one() }],
            ..Default::default()
        },
    );
    check::<theirs::OffsetForLeaderEpochRequest, theirs::OffsetForLeaderEpochResponse, _>(
        OffsetForLeaderEpochRequest {
            topics: vec![EpochTopic { name: "t".into(), partitions: one() }],
            ..Default::default()
        },
        OffsetForLeaderEpochReply {
            topics: vec![EpochEndTopic { name: "t".into(), partitions: one() }],
            ..Default::default()
        },
    );
}

#[test]
fn the_cluster() {
    let name = Some("t".to_owned());
    check::<theirs::ApiVersionsRequest, theirs::ApiVersionsResponse, _>(
        ApiVersionsRequest::default(),
        ApiVersionsReply { apis: one(), ..Default::default() },
    );
    check::<theirs::MetadataRequest, theirs::MetadataResponse, _>(
        MetadataRequest {
            topics: Some(vec![MetadataRequestTopic { name: name.clone(), ..Default::default() }]),
            ..Default::default()
        },
        MetadataReply {
            brokers: one(),
            topics: vec![MetadataTopic { name, partitions: one(), ..Default::default() }],
            ..Default::default()
        },
    );
    check::<theirs::DescribeClusterRequest, theirs::DescribeClusterResponse, _>(
        DescribeClusterRequest::default(),
        DescribeClusterReply { nodes: one(), ..Default::default() },
    );
    check::<theirs::DescribeTopicPartitionsRequest, theirs::DescribeTopicPartitionsResponse, _>(
        DescribeTopicPartitionsRequest {
            topics: one(),
            cursor: Some(Cursor::default()),
            ..Default::default()
        },
        DescribeTopicPartitionsReply {
            topics: vec![DescribedTopic { partitions: one(), ..Default::default() }],
            ..Default::default()
        },
    );
    check::<theirs::FindCoordinatorRequest, theirs::FindCoordinatorResponse, _>(
        FindCoordinatorRequest { keys: one(), ..Default::default() },
        FindCoordinatorReply { coordinators: one(), ..Default::default() },
    );
}

#[test]
fn topics_and_settings() {
    check::<theirs::CreateTopicsRequest, theirs::CreateTopicsResponse, _>(
        CreateTopicsRequest {
            topics: vec![NewTopic { assignments: one(), configs: one(), ..Default::default() }],
            ..Default::default()
        },
        CreateTopicsReply {
            topics: vec![CreatedTopic { configs: Some(one()), ..Default::default() }],
            ..Default::default()
        },
    );
    check::<theirs::DeleteTopicsRequest, theirs::DeleteTopicsResponse, _>(
        DeleteTopicsRequest { topics: one(), names: one(), timeout_ms: 1 },
        DeleteTopicsReply {
            topics: vec![DeletedTopic { name: Some("t".into()), ..Default::default() }],
            ..Default::default()
        },
    );
    let configs = vec![DescribedConfig { synonyms: one(), ..Default::default() }];
    check::<theirs::DescribeConfigsRequest, theirs::DescribeConfigsResponse, _>(
        DescribeConfigsRequest { resources: one(), ..Default::default() },
        DescribeConfigsReply {
            resources: vec![DescribedResource { configs, ..Default::default() }],
            ..Default::default()
        },
    );
}

#[test]
fn admin_requests() {
    let altered = AlterConfigsReply { resources: one(), ..Default::default() };
    let outcomes = || vec![TopicOutcomes { name: "t".into(), partitions: one() }];
    let some = || Some(vec![TopicPartitions { name: "t".into(), partitions: one() }]);
    check::<theirs::AlterConfigsRequest, theirs::AlterConfigsResponse, _>(
        AlterConfigsRequest {
            resources: vec![ReplacedResource { configs: one(), ..Default::default() }],
            validate_only: true,
        },
        altered.clone(),
    );
    check::<theirs::IncrementalAlterConfigsRequest, theirs::IncrementalAlterConfigsResponse, _>(
        EditConfigsRequest {
            resources: vec![EditedResource { edits: one(), ..Default::default() }],
            validate_only: true,
        },
        altered,
    );
    check::<theirs::ListConfigResourcesRequest, theirs::ListConfigResourcesResponse, _>(
        ListConfigResourcesRequest { kinds: one() },
        ListConfigResourcesReply { resources: one(), ..Default::default() },
    );
    check::<theirs::CreatePartitionsRequest, theirs::CreatePartitionsResponse, _>(
        CreatePartitionsRequest {
            topics: vec![GrownTopic { assignments: Some(one()), ..Default::default() }],
            ..Default::default()
        },
        CreatePartitionsReply { topics: one(), ..Default::default() },
    );
    check::<theirs::DeleteRecordsRequest, theirs::DeleteRecordsResponse, _>(
        DeleteRecordsRequest {
            topics: vec![TrimTopic { name: "t".into(), partitions: one() }],
            timeout_ms: 1,
        },
        DeleteRecordsReply {
            topics: vec![TrimmedTopic { name: "t".into(), partitions: one() }],
            ..Default::default()
        },
    );
    check::<theirs::ElectLeadersRequest, theirs::ElectLeadersResponse, _>(
        ElectLeadersRequest { topics: some(), ..Default::default() },
        ElectLeadersReply { topics: outcomes(), ..Default::default() },
    );
    check::<
        theirs::AlterPartitionReassignmentsRequest,
        theirs::AlterPartitionReassignmentsResponse,
        _,
    >(
        ReassignRequest {
            topics: vec![ReassignTopic { name: "t".into(), partitions: one() }],
            ..Default::default()
        },
        ReassignReply { topics: outcomes(), ..Default::default() },
    );
    check::<theirs::ListPartitionReassignmentsRequest, theirs::ListPartitionReassignmentsResponse, _>(
        ListReassignmentsRequest { topics: some(), timeout_ms: 1 },
        ListReassignmentsReply {
            topics: vec![MovingTopic { name: "t".into(), partitions: one() }],
            ..Default::default()
        },
    );
    let dir = DescribedLogDir {
        topics: vec![LogDirTopic { name: "t".into(), partitions: one() }],
        ..Default::default()
    };
    check::<theirs::DescribeLogDirsRequest, theirs::DescribeLogDirsResponse, _>(
        DescribeLogDirsRequest { topics: some() },
        DescribeLogDirsReply { dirs: vec![dir], ..Default::default() },
    );
    check::<theirs::UnregisterBrokerRequest, theirs::UnregisterBrokerResponse, _>(
        UnregisterBrokerRequest::default(),
        Default::default(),
    );
    check::<theirs::UpdateFeaturesRequest, theirs::UpdateFeaturesResponse, _>(
        UpdateFeaturesRequest { updates: one(), ..Default::default() },
        UpdateFeaturesReply { results: one(), ..Default::default() },
    );
}

#[test]
fn classic_groups() {
    check::<theirs::JoinGroupRequest, theirs::JoinGroupResponse, _>(
        JoinGroupRequest { protocols: one(), ..Default::default() },
        JoinGroupReply { members: one(), ..Default::default() },
    );
    check::<theirs::SyncGroupRequest, theirs::SyncGroupResponse, _>(
        SyncGroupRequest { assignments: one(), ..Default::default() },
        Default::default(),
    );
    check::<theirs::HeartbeatRequest, theirs::HeartbeatResponse, _>(
        HeartbeatRequest::default(),
        Default::default(),
    );
    check::<theirs::LeaveGroupRequest, theirs::LeaveGroupResponse, _>(
        LeaveGroupRequest { members: one(), ..Default::default() },
        LeaveGroupReply { members: one(), ..Default::default() },
    );
}

#[test]
fn consumer_groups() {
    let topics = vec![PartitionsOfTopic { partitions: one(), ..Default::default() }];
    check::<theirs::ConsumerGroupHeartbeatRequest, theirs::ConsumerGroupHeartbeatResponse, _>(
        ConsumerHeartbeatRequest {
            topic_names: Some(one()),
            owned: Some(topics.clone()),
            ..Default::default()
        },
        ConsumerHeartbeatReply {
            assignment: Some(ConsumerAssignment { topics }),
            ..Default::default()
        },
    );
    let target = DescribedAssignment { topics: one() };
    let members = vec![DescribedConsumer { target, ..Default::default() }];
    check::<theirs::ConsumerGroupDescribeRequest, theirs::ConsumerGroupDescribeResponse, _>(
        DescribeConsumerGroupsRequest { group_ids: one(), ..Default::default() },
        DescribeConsumerGroupsReply {
            groups: vec![DescribedConsumerGroup { members, ..Default::default() }],
            ..Default::default()
        },
    );
}

#[test]
fn committed_offsets() {
    let commit = OffsetCommitRequest {
        topics: vec![CommitTopic { partitions: one(), ..Default::default() }],
        ..Default::default()
    };
    let committed = commit.answered(Default::default());
    check::<theirs::OffsetDeleteRequest, theirs::OffsetDeleteResponse, _>(
        OffsetDeleteRequest {
            group_id: "g".into(),
            topics: vec![TopicPartitions { name: "t".into(), partitions: one() }],
        },
        OffsetDeleteReply { topics: committed.topics.clone(), ..Default::default() },
    );
    check::<theirs::OffsetCommitRequest, theirs::OffsetCommitResponse, _>(commit, committed);
    let wanted = || Some(vec![WantedOffsets { partitions: one(), ..Default::default() }]);
    let found = || vec![TopicOffsets { partitions: one(), ..Default::default() }];
    check::<theirs::OffsetFetchRequest, theirs::OffsetFetchResponse, _>(
        OffsetFetchRequest {
            topics: wanted(),
            groups: vec![OffsetFetchGroup { topics: wanted(), ..Default::default() }],
            ..Default::default()
        },
        OffsetFetchReply {
            topics: found(),
            groups: vec![GroupOffsets { topics: found(), ..Default::default() }],
            ..Default::default()
        },
    );
}

#[test]
fn groups_as_operators_see_them() {
    check::<theirs::ListGroupsRequest, theirs::ListGroupsResponse, _>(
        ListGroupsRequest { states: one(), types: one() },
        ListGroupsReply { groups: one(), ..Default::default() },
    );
    check::<theirs::DescribeGroupsRequest, theirs::DescribeGroupsResponse, _>(
        DescribeGroupsRequest { group_ids: one(), ..Default::default() },
        DescribeGroupsReply {
            groups: vec![DescribedGroup { members: one(), ..Default::default() }],
            ..Default::default()
        },
    );
    check::<theirs::DeleteGroupsRequest, theirs::DeleteGroupsResponse, _>(
        DeleteGroupsRequest { group_ids: one() },
        DeleteGroupsReply { groups: one(), ..Default::default() },
    );
}

#[test]
fn a_count_is_held_against_the_bytes_and_a_limit() {
    let read = |count: i32, bytes: usize| {
        let body = [&count.to_be_bytes()[..], &vec![0; bytes]].concat();
        MetadataRequest::API.reader(1, body.into()).read::<MetadataRequest>().err()
    };
    assert_eq!(read(i32::MAX, 8), Some(DecodeError::Truncated));
    assert_eq!(read(2_000_000, 4_000_000), Some(DecodeError::TooManyElements));
    assert_eq!(read(2, 4), None);
}

/// Whatever is read from noise must be written and read again as itself.
#[test]
fn tagged_fields_text_and_long_names_count_as_elements() {
    let decodes = |request: &FetchRequest| {
        let api = FetchRequest::API;
        api.reader(12, api.encode(12, request)).read::<FetchRequest>().map(drop)
    };
    let fetch = |topics: usize, name_bytes: usize, partitions: usize| {
        let (name, partitions) = ("x".repeat(name_bytes), vec![0; partitions]);
        let topic = ForgottenTopic { name, partitions, ..Default::default() };
        FetchRequest { forgotten_topics: vec![topic; topics], ..Default::default() }
    };
    assert_eq!(decodes(&fetch(1, 249, 1_000_000)), Ok(()));
    assert_eq!(decodes(&fetch(100_000, 249, 1)), Ok(()));
    assert_eq!(decodes(&fetch(1, 32_000, 10_000)), Err(DecodeError::TooManyElements));
    assert_eq!(decodes(&fetch(1100, 32_000, 0)), Err(DecodeError::TooManyElements));

    let empty_tags = [&[0x81, 0x80, 0x40][..], &vec![0; 3 << 20]].concat();
    let skipped = FetchRequest::API.reader(12, empty_tags.into()).tagged_fields(|_, _| Ok(()));
    assert_eq!(skipped, Err(DecodeError::TooManyElements));
}

fn survives<R: Request + PartialEq>(noise: &[u8]) -> bool {
    (R::API.oldest..=R::API.newest).all(|version| {
        let read = |bytes| R::API.reader(version, bytes).read::<R>().ok();
        read(Bytes::copy_from_slice(noise))
            .is_none_or(|first| read(R::API.encode(version, &first)) == Some(first))
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn noise_never_panics_a_decoder(noise in prop::collection::vec(prop_oneof![8 => 0..3u8, 1 => any::<u8>()], 0..120)) {
        prop_assert!(survives::<ProduceRequest>(&noise) && survives::<FetchRequest>(&noise));
        prop_assert!(survives::<MetadataRequest>(&noise) && survives::<CreateTopicsRequest>(&noise));
        prop_assert!(survives::<tidemark_protocol::node::ReplicaFetch>(&noise));
    }
}

#[test]
fn logins_acls_and_quotas() {
    let mechanisms = vec!["PLAIN".into()];
    check::<theirs::SaslHandshakeRequest, theirs::SaslHandshakeResponse, _>(
        SaslHandshakeRequest::default(),
        SaslHandshakeReply { mechanisms, ..Default::default() },
    );
    check::<theirs::SaslAuthenticateRequest, theirs::SaslAuthenticateResponse, _>(
        SaslAuthenticateRequest::default(),
        Default::default(),
    );
    let users = vec![DescribedUser { credentials: one(), ..Default::default() }];
    check::<
        theirs::DescribeUserScramCredentialsRequest,
        theirs::DescribeUserScramCredentialsResponse,
        _,
    >(
        DescribeUsersRequest { users: Some(one()) },
        DescribeUsersReply { users, ..Default::default() },
    );
    check::<theirs::AlterUserScramCredentialsRequest, theirs::AlterUserScramCredentialsResponse, _>(
        AlterUsersRequest { deletions: one(), upsertions: one() },
        AlterUsersReply { users: one(), ..Default::default() },
    );

    let resources = vec![GuardedResource { entries: one(), ..Default::default() }];
    check::<theirs::DescribeAclsRequest, theirs::DescribeAclsResponse, _>(
        AclFilter::default(),
        DescribeAclsReply { resources, ..Default::default() },
    );
    check::<theirs::CreateAclsRequest, theirs::CreateAclsResponse, _>(
        CreateAclsRequest { acls: one() },
        CreateAclsReply { outcomes: one(), ..Default::default() },
    );
    let outcomes = vec![FilterOutcome { deleted: one(), ..Default::default() }];
    check::<theirs::DeleteAclsRequest, theirs::DeleteAclsResponse, _>(
        DeleteAclsRequest { filters: one() },
        DeleteAclsReply { outcomes, ..Default::default() },
    );

    let entries = Some(vec![DescribedQuotas { entity: one(), values: one() }]);
    check::<theirs::DescribeClientQuotasRequest, theirs::DescribeClientQuotasResponse, _>(
        DescribeQuotasRequest { components: one(), is_strict: true },
        DescribeQuotasReply { entries, ..Default::default() },
    );
    let entry = AlteredQuotas { entity: one(), edits: one() };
    let entries = vec![entry.answered(Ok(()))];
    check::<theirs::AlterClientQuotasRequest, theirs::AlterClientQuotasResponse, _>(
        AlterQuotasRequest { entries: vec![entry], validate_only: true },
        AlterQuotasReply { entries, ..Default::default() },
    );
}
