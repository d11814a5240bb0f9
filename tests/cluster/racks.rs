//! `broker.rack`

use std::collections::BTreeSet;
use std::fs;

use protocol::messages::*;
use protocol::{BrokerId, ErrorCode, Offset, Request};

use crate::checks::{new_partition, numbered};
use crate::support::{Cluster, Role, TopicPartition, wait_until};

/// Broker `id` is in rack `(id - 1) % 3`, so each rack has one voter.
fn three_racks(brokers: usize) -> Cluster {
    let roles = [vec![Role::Combined; 3], vec![Role::Broker; brokers - 3]].concat();
    let mut cluster = Cluster::new(&roles, &[]);
    for &id in &cluster.ids {
        let text = fs::read_to_string(cluster.file(id)).unwrap();
        fs::write(cluster.file(id), format!("{text}\nbroker.rack=rack{}\n", (id - 1) % 3)).unwrap();
    }
    cluster.start_all();
    cluster
}

#[test]
fn losing_a_whole_rack_loses_nothing_and_leaves_every_partition_writable() {
    let mut cluster = three_racks(6);
    let configs = vec![NewConfig { name: "min.insync.replicas".into(), value: Some("2".into()) }];
    let topic = NewTopic {
        name: "spread".into(),
        partitions: 12,
        replication_factor: 3,
        configs,
        ..Default::default()
    };
    let created =
        cluster.client().call(&CreateTopicsRequest { topics: vec![topic], ..Default::default() });
    assert_eq!(created.topics[0].error, ErrorCode::NONE);
    let partitions: Vec<_> =
        (0..12).map(|index| TopicPartition { topic: "spread".into(), index }).collect();
    for partition in &partitions {
        cluster.client().write(partition, &numbered(0..10));
    }
    for state in &cluster.connect(1).metadata(Some("spread")).unwrap().topics[0].partitions {
        assert_eq!(state.replicas.iter().map(|id| id.0 % 3).collect::<BTreeSet<_>>().len(), 3);
    }

    let doomed = cluster.active_controller().unwrap();
    for id in [doomed, doomed + 3] {
        cluster.kill(id);
        fs::remove_dir_all(cluster.data_dir(id)).unwrap();
    }
    for partition in &partitions {
        cluster.client().write(partition, &numbered(10..20));
        assert_eq!(cluster.client().read(partition), numbered(0..20));
    }
}

#[test]
fn a_consumer_is_sent_to_the_in_sync_replica_in_its_rack() {
    let mut cluster = three_racks(3);
    let partition = new_partition(&cluster, &[1, 2, 3], &[]);
    cluster.client().write(&partition, &numbered(0..3));
    let ask = |cluster: &Cluster, broker, rack: &str| {
        let partitions = vec![FetchPartition {
            fetch_offset: Offset(0),
            max_bytes: 1 << 20,
            ..Default::default()
        }];
        let topics =
            vec![FetchTopic { name: partition.topic.clone(), partitions, ..Default::default() }];
        let request = FetchRequest { topics, rack_id: rack.into(), ..Default::default() };
        let fetched = cluster
            .connect(broker)
            .call(&request, FetchRequest::API.first_flexible)
            .unwrap()
            .topics
            .remove(0)
            .partitions
            .remove(0);
        (fetched.preferred_read_replica, !fetched.records.is_empty())
    };
    let served = (BrokerId::NONE, true);
    assert_eq!(ask(&cluster, 1, "rack2"), (BrokerId(3), false));
    wait_until("the follower to serve", || ask(&cluster, 3, "rack2") == served);
    for rack in ["", "rack0", "elsewhere"] {
        assert_eq!(ask(&cluster, 1, rack), served);
    }
    cluster.stop(3);
    wait_until("the leader to serve", || ask(&cluster, 1, "rack2") == served);
}
