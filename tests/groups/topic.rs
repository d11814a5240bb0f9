//! The making of the offsets topic, and its number of replicas.

use protocol::ErrorCode;
use protocol::messages::{ConfigResource, DescribeConfigsRequest, OFFSETS_TOPIC, TOPIC_RESOURCE};

use crate::group::{Group, OK, QUICK, find_coordinator};
use crate::support::{Cluster, Role, SEPARATE, TopicPartition, wait_until};

fn offsets() -> TopicPartition {
    TopicPartition { topic: OFFSETS_TOPIC.into(), index: 0 }
}

#[test]
fn a_single_node_needs_no_setting_and_makes_the_topic_as_kafka_does() {
    let cluster = Cluster::start(&[Role::Combined], &[]);
    assert_eq!(find_coordinator(&cluster, "g").node_id.0, 1, "the first answer names it");
    let topic = cluster.connect(1).metadata(Some(OFFSETS_TOPIC)).unwrap().topics.remove(0);
    assert_eq!((topic.is_internal, topic.partitions.len()), (true, 50));
    let keys = Some(vec!["cleanup.policy".into(), "segment.bytes".into()]);
    let resources = vec![ConfigResource { kind: TOPIC_RESOURCE, name: OFFSETS_TOPIC.into(), keys }];
    let mut described =
        cluster.client().call(&DescribeConfigsRequest { resources, ..Default::default() });
    let values = described.resources.remove(0).configs.into_iter().flat_map(|it| it.value);
    assert_eq!(Vec::from_iter(values), ["compact", "104857600"]);

    // It is made again, and empty, after an operator has deleted it.
    cluster.client().create_topic("t", &[&[1]], &[]);
    assert_eq!(Group::find(&cluster, "g").commit(5), OK);
    cluster.client().delete_topic(OFFSETS_TOPIC);
    assert_eq!(Group::find_with_offset(&cluster, "g").1, -1);
}

#[test]
fn a_broker_that_is_down_still_gets_its_replica() {
    let mut cluster = Cluster::start(SEPARATE, &QUICK);
    cluster.kill(3);
    cluster.client().await_brokers(2);
    Group::find(&cluster, "g");
    cluster.client().await_isr(&offsets(), &[1, 2]);
    assert_eq!(cluster.client().state(&offsets()).unwrap().replicas.len(), 3);
}

#[test]
fn a_topic_made_before_the_other_brokers_came_spreads_to_them() {
    let mut cluster = Cluster::new(SEPARATE, &QUICK);
    cluster.spawn(4);
    cluster.start_node(1);
    cluster.client().create_topic("t", &[&[1]], &[]);
    assert_eq!(Group::find(&cluster, "g").commit(5), OK);
    cluster.start_all();
    cluster.client().await_isr(&offsets(), &[1, 2, 3]);
    cluster.kill(1);
    assert_eq!(Group::find_with_offset(&cluster, "g").1, 5);
}

#[test]
fn a_factor_that_is_set_is_waited_for() {
    let mut cluster = Cluster::new(SEPARATE, &[QUICK[0], "offsets.topic.replication.factor=2"]);
    cluster.spawn(4);
    cluster.start_node(1);
    let refused = find_coordinator(&cluster, "g");
    assert_eq!(refused.error, ErrorCode::COORDINATOR_NOT_AVAILABLE);
    assert!(refused.error_message.unwrap().contains("lower offsets.topic.replication.factor"));
    cluster.start_all();
    wait_until("a coordinator", || find_coordinator(&cluster, "g").error == OK);
    assert_eq!(cluster.client().state(&offsets()).unwrap().replicas.len(), 2);
}
