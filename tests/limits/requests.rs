//! How much one request may ask.

use protocol::ErrorCode;
use protocol::messages::*;
use protocol::records::{Batch, Codec, Record};

use crate::support::batch;
use crate::{alone, fetch};

const MAX_PARTITIONS: usize = 250_000;

#[test]
fn a_fetch_of_a_hundred_thousand_partitions_has_a_session_and_a_larger_one_has_none() {
    let (cluster, partition) = alone(&[], &[]);
    cluster.client().write(&partition, &["x"]);
    for (count, has_session) in [(100_000, true), (100_001, false)] {
        let request = FetchRequest { session_epoch: 0, ..fetch(count) };
        let reply = cluster.connect(1).call(&request, 12).unwrap();
        let partitions = &reply.topics[0].partitions;
        assert_eq!((partitions.len(), reply.session_id != 0), (count as usize, has_session));
        assert!(!partitions[0].records.is_empty());
    }
}

#[test]
fn a_fetch_session_beyond_the_slots_is_not_kept() {
    let (cluster, _) = alone(&["max.incremental.fetch.session.cache.slots=1"], &[]);
    let mut broker = cluster.connect(1);
    let mut session_of = |session_id, session_epoch| {
        broker.call(&FetchRequest { session_id, session_epoch, ..fetch(1) }, 12).unwrap().session_id
    };
    let first = session_of(0, 0);
    assert_eq!((session_of(0, 0), session_of(first, -1)), (0, 0));
    assert!(first != 0 && session_of(0, 0) != 0);
}

#[test]
fn a_request_with_too_many_partitions_is_refused_and_has_no_effect() {
    let (mut cluster, partition) = alone(&[], &[]);
    let (mut broker, name, count) = (cluster.connect(1), || "t".to_owned(), MAX_PARTITIONS + 1);
    let mut errors = vec![broker.call(&fetch(count as i32), 12).unwrap().error];

    let mut partitions = vec![ProducePartition::default(); count];
    partitions[0].records = Some(batch(&["x"], None));
    let topics = vec![ProduceTopic { name: name(), partitions, ..Default::default() }];
    let reply = broker.call(&ProduceRequest { acks: 1, topics, ..Default::default() }, 12);
    errors.push(reply.unwrap().topics[0].partitions[0].error);

    let mut partitions = vec![ListOffsetsPartition { index: 1, ..Default::default() }; count];
    partitions[0].index = 0;
    let topics = vec![ListOffsetsTopic { name: name(), partitions }];
    let reply = broker.call(&ListOffsetsRequest { topics, ..Default::default() }, 1);
    errors.push(reply.unwrap().topics[0].partitions[0].error);

    let topics = vec![EpochTopic { name: name(), partitions: vec![Default::default(); count] }];
    let reply = broker.call(&OffsetForLeaderEpochRequest { topics, ..Default::default() }, 2);
    errors.push(reply.unwrap().topics[0].partitions[0].error);

    assert_eq!(errors, [ErrorCode::INVALID_REQUEST; 4]);
    assert_eq!(broker.log_end(&partition).unwrap(), Ok(0));

    assert!(broker.call(&ListConfigResourcesRequest { kinds: vec![0; 2 << 20] }, 1).is_err());
    cluster.process(1).await_output("more than 1048576 array elements");
}

#[test]
fn large_requests_for_the_controller_are_answered_up_to_their_limits() {
    let (cluster, _) = alone(&[], &[]);
    let elect = |count| {
        let topics = vec![TopicPartitions { name: "t".into(), partitions: (0..count).collect() }];
        cluster.client().call(&ElectLeadersRequest { topics: Some(topics), ..Default::default() })
    };
    let outcomes = elect(20_000).topics.remove(0).partitions;
    assert_eq!((outcomes.len(), outcomes[0].error), (20_000, ErrorCode::ELECTION_NOT_NEEDED));

    let create = |partitions, value_bytes| {
        let config = NewConfig { name: "segment.ms".into(), value: Some("1".repeat(value_bytes)) };
        let configs = vec![config; value_bytes / 200];
        let topics = vec![NewTopic { name: "u".into(), partitions, configs, ..Default::default() }];
        let request = CreateTopicsRequest { topics, validate_only: true, ..Default::default() };
        cluster.client().call(&request).topics[0].error
    };
    let refused = ErrorCode::POLICY_VIOLATION;
    assert_eq!(
        [create(10_000, 0), create(10_001, 0), create(1, 30_000)],
        [ErrorCode::NONE, refused, refused]
    );
}

#[test]
fn a_small_request_cannot_have_one_resource_described_without_end() {
    let (cluster, _) = alone(&[], &[]);
    let resource = |other: i32| ConfigResource {
        kind: TOPIC_RESOURCE,
        name: "t".into(),
        keys: Some(vec!["retention.ms".into(), other.to_string()]),
    };
    let resources = (0..500).map(resource).collect();
    let reply = cluster.client().call(&DescribeConfigsRequest { resources, ..Default::default() });
    let count = |error| reply.resources.iter().filter(|it| it.error == error).count();
    assert_eq!((count(ErrorCode::NONE), count(ErrorCode::INVALID_REQUEST)), (101, 399));
}

#[test]
fn a_compressed_record_may_be_only_so_large() {
    let (cluster, by_default) = alone(&["max.decompressed.message.bytes=1000"], &[]);
    let own = ["max.decompressed.message.bytes=2000"];
    let by_topic = cluster.client().create_topic("u", &[&[1]], &own).remove(0);
    let mut broker = cluster.connect(1);
    // With its other fields, each record has 7 bytes more than its value.
    for (partition, codec, value_bytes, expected) in [
        (&by_default, Codec::Gzip, 993, Ok(())),
        (&by_default, Codec::Gzip, 994, Err(ErrorCode::INVALID_RECORD)),
        (&by_default, Codec::None, 5000, Ok(())),
        (&by_topic, Codec::Zstd, 1993, Ok(())),
        (&by_topic, Codec::Lz4, 1994, Err(ErrorCode::INVALID_RECORD)),
    ] {
        let value = vec![0; value_bytes];
        let batch = Batch::build(0, &[0, 1].map(|at| Record::new(at, &value)), codec.into());
        let produced = broker.produce(partition, 1, &batch.unwrap().to_vec().into()).unwrap();
        assert_eq!(produced.map(drop), expected, "{value_bytes} bytes under {codec:?}");
    }
}
