//! Admin requests whose effect lies on brokers' disks.

use std::fs;

use protocol::messages::*;
use protocol::{BrokerId, ErrorCode, Offset, Request};

use crate::checks::{MIN_ISR_2, await_log_end, new_partition, numbered, set_config};
use crate::support::{Cluster, Role, SEPARATE, batch, wait_until};

#[test]
fn deleted_records_stay_deleted_and_a_follower_can_start_inside_a_batch() {
    let mut cluster = Cluster::start(SEPARATE, &[]);
    let partition = new_partition(&cluster, &[1, 2, 3], &[MIN_ISR_2]);
    cluster.stop(3);
    cluster.connect(1).produce(&partition, -1, &batch(&numbered(0..10), None)).unwrap().unwrap();
    let topics = vec![TrimTopic {
        name: "events".into(),
        partitions: vec![TrimPartition { index: 0, offset: Offset(4) }],
    }];
    let reply =
        cluster.connect(1).call(&DeleteRecordsRequest { topics, timeout_ms: 30_000 }, 2).unwrap();
    assert_eq!(reply.topics[0].partitions[0].low_watermark, Offset(4));
    assert_eq!(cluster.connect(2).log_start(&partition).unwrap(), Ok(4));

    cluster.start_node(3);
    await_log_end(&cluster, 3, &partition, 10);
    assert_eq!(cluster.connect(3).log_start(&partition).unwrap(), Ok(4));
    (1..=3).for_each(|id| cluster.kill(id));
    cluster.start_all();
    cluster.client().await_isr(&partition, &[1, 2, 3]);
    for id in 1..=3 {
        wait_until("the start", || cluster.connect(id).log_start(&partition).unwrap() == Ok(4));
    }
}

#[test]
fn several_directories_share_the_partitions() {
    let mut cluster = Cluster::new(&[Role::Combined], &[]);
    let dirs = ["a", "b"].map(|name| cluster.sandbox.path(name).display().to_string());
    let text = fs::read_to_string(cluster.file(1)).unwrap();
    fs::write(cluster.file(1), format!("{text}\nlog.dirs={}\n", dirs.join(","))).unwrap();
    cluster.start_all();
    let partitions = cluster.client().create_topic("events", &[&[1], &[1], &[1], &[1]], &[]);
    partitions.iter().for_each(|partition| cluster.client().write(partition, &numbered(0..3)));
    cluster.kill(1);
    cluster.start_all();

    partitions
        .iter()
        .for_each(|partition| assert_eq!(cluster.client().read(partition), numbered(0..3)));
    let described = cluster.client().call(&DescribeLogDirsRequest::default()).dirs;
    assert_eq!(Vec::from_iter(described.iter().map(|dir| dir.path.clone())), dirs);
    for dir in described {
        assert!(dir.total_bytes >= dir.usable_bytes && dir.usable_bytes > 0);
        assert_eq!(dir.topics[0].partitions.iter().filter(|it| it.size_bytes > 0).count(), 2);
    }
}

#[test]
fn a_setting_for_one_broker_takes_effect_there_without_a_restart() {
    let cluster = Cluster::start(&[Role::Combined, Role::Broker], &[]);
    let partitions = cluster.client().create_topic("events", &[&[1], &[2]], &[]);
    set_config(&cluster, BROKER_RESOURCE, "2", "message.max.bytes=100");
    let write = |id: i32| {
        cluster
            .connect(id)
            .produce(&partitions[id as usize - 1], 1, &batch(&[[0; 200]], None))
            .unwrap()
    };
    wait_until("the limit", || write(2) == Err(ErrorCode::MESSAGE_TOO_LARGE));
    assert_eq!(write(1), Ok(0));
}

#[test]
fn the_active_controller_answers_admin_requests_itself() {
    let mut cluster = Cluster::start(SEPARATE, &[]);
    cluster.stop(3);
    let mut controller = crate::support::Connection::open(cluster.controllers[&4]).unwrap();
    let mut unregister =
        || controller.call(&UnregisterBrokerRequest { id: BrokerId(3) }, 0).unwrap().error;
    assert_eq!(
        [unregister(), unregister()],
        [ErrorCode::NONE, ErrorCode::BROKER_ID_NOT_REGISTERED]
    );
    let listed = controller
        .call(&ListConfigResourcesRequest::default(), ListConfigResourcesRequest::API.newest)
        .unwrap();
    assert_eq!(Vec::from_iter(listed.resources.iter().map(|it| &it.name)), ["1", "2"]);
}
