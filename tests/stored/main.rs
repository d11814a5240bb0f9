//! Data directories that earlier releases wrote must open whole. They are never written again.
#![allow(clippy::disallowed_methods, clippy::disallowed_types)]

mod contents;
#[path = "../exactly_once/mod.rs"]
mod exactly_once;
mod make;
#[path = "../support/net.rs"]
mod net;
#[allow(dead_code)]
#[path = "../support/random.rs"]
mod random;
mod security;
#[path = "../support/mod.rs"]
mod support;
mod transactions;

use std::fs;
use std::net::TcpListener;
use std::path::Path;

use protocol::messages::*;
use protocol::records::{BatchHeader, batches};
use protocol::{ErrorCode, LeaderEpoch, Offset};

use contents::*;
use support::{ACKS_ALL, Client, Cluster, Role, TopicPartition};

/// The controller asks whether it is still at its address.
fn answer_for_the_last_process() {
    if let Ok(listener) = TcpListener::bind(BROKER_ADDRESS) {
        std::thread::spawn(move || listener.incoming().for_each(drop));
    }
}

#[test]
fn the_first_format_opens_whole() {
    answer_for_the_last_process();
    for (copy, shutdown) in [("clean", "a clean shutdown"), ("killed", "an unclean shutdown")] {
        let mut cluster = Cluster::new(&[Role::Combined], &[]);
        let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/format-1");
        copy_tree(&stored.join(copy), &cluster.data_dir(1));
        cluster.start_all();
        assert!(cluster.process(1).has_said(shutdown));
        let client = cluster.client();
        check_ids_and_settings(&client);
        for log in logs() {
            client.await_isr(&log.partition, &[1]);
            check_records(&cluster, &log);
            check_look_ups(&cluster, &log);
        }
        check_producer(&cluster);
        check_groups(&client);
        transactions::check_first_use(&cluster);
        security::check_first_use(&mut cluster);
        cluster.stop(1);
        for alarm in ["Cutting", "Rebuilding", "without its snapshot", "missing", "damage"] {
            assert_eq!(cluster.sandbox.lines_with(alarm), [""; 0]);
        }
    }
}

fn check_ids_and_settings(client: &Client) {
    assert_eq!(client.call(&DescribeClusterRequest::default()).cluster_id, CLUSTER_ID);
    let topics = client.call(&MetadataRequest { topics: None, ..Default::default() }).topics;
    let found = topics.iter().map(|it| (it.name.clone().unwrap(), it.id.0, it.partitions.len()));
    let expected = TOPICS.iter().zip(FORMAT_1_TOPIC_IDS);
    let expected = expected.map(|(topic, id)| (topic.name.to_owned(), id, topic.partitions));
    assert_eq!(Vec::from_iter(found), Vec::from_iter(expected));

    let of_topics = TOPICS.iter().map(|topic| (TOPIC_RESOURCE, topic.name, topic.settings));
    for (kind, name, settings) in of_topics.chain([(BROKER_RESOURCE, "", &[CLUSTER_SETTING][..])]) {
        let resources = vec![ConfigResource { kind, name: name.into(), keys: None }];
        let mut reply = client.call(&DescribeConfigsRequest { resources, ..Default::default() });
        let described = reply.resources.remove(0).configs.into_iter();
        let described: Vec<_> =
            described.map(|it| format!("{}={}", it.name, it.value.unwrap_or_default())).collect();
        // Internal keys are not described.
        for setting in settings.iter().filter(|setting| !setting.starts_with("internal.")) {
            assert!(described.contains(&setting.to_string()), "{name} has lost {setting}");
        }
    }
}

/// The cluster is from before `group.version`.
fn check_groups(client: &Client) {
    let found =
        client.call(&FindCoordinatorRequest { keys: vec!["g".into()], ..Default::default() });
    assert_eq!(found.coordinators[0].error, ErrorCode::NONE);
    let joined = client.call(&ConsumerHeartbeatRequest {
        group_id: "g".into(),
        member_id: "member".into(),
        rebalance_timeout_ms: 1000,
        topic_regex: Some("[^_].*".into()),
        owned: Some(Vec::new()),
        ..Default::default()
    });
    assert_eq!(joined.assignment.unwrap().topics.len(), TOPICS.len());
}

/// Every batch from the log's start is there, with its header and its records.
fn check_records(cluster: &Cluster, log: &Log) {
    let (partition, mut connection) = (&log.partition, cluster.connect(1));
    assert_eq!(connection.log_start(partition).unwrap(), Ok(log.start), "{partition}");
    assert_eq!(connection.log_end(partition).unwrap(), Ok(log.end()), "{partition}");
    let mut expected = log.batches.iter().filter(|it| it.header.last_offset().0 >= log.start);
    let mut from = log.start;
    while from < log.end() {
        let partitions = vec![FetchPartition {
            index: partition.index,
            fetch_offset: Offset(from),
            max_bytes: 1 << 20,
            ..Default::default()
        }];
        let topic = FetchTopic { name: partition.topic.clone(), partitions, ..Default::default() };
        let request = FetchRequest { topics: vec![topic], ..Default::default() };
        let data = connection.call(&request, 12).unwrap().topics.remove(0).partitions.remove(0);
        assert_eq!((data.error, data.high_watermark.0), (ErrorCode::NONE, log.end()));
        assert!(!data.records.is_empty(), "{partition} has nothing at {from}");
        for batch in batches(&data.records).map(Result::unwrap) {
            let wanted = expected.next().unwrap();
            // A newer compressor may make other bytes of the same records.
            let header = wanted.header;
            let (size, crc) = (batch.header.size, batch.header.crc);
            assert_eq!(batch.header, BatchHeader { size, crc, ..header });
            assert_eq!(batch.decompress().unwrap(), wanted.decompress().unwrap());
            batch.verify().unwrap();
            from = header.next_offset().0;
        }
    }
}

/// Each batch is found by its time, and each leader epoch ends where it did.
fn check_look_ups(cluster: &Cluster, log: &Log) {
    let (TopicPartition { topic, index }, client) = (&log.partition, cluster.client());
    let current_leader_epoch = LeaderEpoch::NONE;
    let headers =
        || log.batches.iter().map(|it| it.header).filter(|it| it.base_offset.0 >= log.start);
    for header in headers() {
        let timestamp = header.base_timestamp;
        let partitions =
            vec![ListOffsetsPartition { index: *index, current_leader_epoch, timestamp }];
        let topics = vec![ListOffsetsTopic { name: topic.clone(), partitions }];
        let listed = client.call(&ListOffsetsRequest { topics, ..Default::default() });
        assert_eq!(listed.topics[0].partitions[0].offset, header.base_offset);

        let leader_epoch = header.leader_epoch;
        let partitions = vec![EpochPartition { index: *index, current_leader_epoch, leader_epoch }];
        let topics = vec![EpochTopic { name: topic.clone(), partitions }];
        let ends = client.call(&OffsetForLeaderEpochRequest { topics, ..Default::default() });
        let later = headers().find(|later| later.leader_epoch > leader_epoch);
        let end = later.map_or(Offset(log.end()), |later| later.base_offset);
        assert_eq!(ends.topics[0].partitions[0].end_offset, end);
    }
}

/// The producer's last batches are known as duplicates, its next is taken, and its id is spent.
fn check_producer(cluster: &Cluster) {
    let log = logs().remove(0);
    let send = |number: usize| {
        let batch = sent(&log.partition, number).to_vec().into();
        cluster.connect(1).produce(&log.partition, ACKS_ALL, &batch).unwrap()
    };
    for number in BATCHES - 5..BATCHES {
        assert_eq!(send(number), Ok(log.batches[number].header.base_offset.0));
    }
    assert_eq!(send(BATCHES + 1), Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER));
    assert_eq!(send(BATCHES), Ok(log.end()));
    assert!(cluster.client().producer_id() > PRODUCER_ID);
}

fn copy_tree(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let target = to.join(entry.file_name());
        match entry.file_type().unwrap().is_dir() {
            true => copy_tree(&entry.path(), &target),
            false => drop(fs::copy(entry.path(), target).unwrap()),
        }
    }
}
