//! Preferred elections and reassignments.

use protocol::messages::*;
use protocol::{BrokerId, ErrorCode};

use crate::checks::{
    MIN_ISR_2, assert_all_hold, new_partition, numbered, set_config, while_writing,
};
use crate::support::{Cluster, Producer, Role, SEPARATE, TopicPartition, wait_until};

#[track_caller]
fn reassign(cluster: &Cluster, partition: &TopicPartition, target: Option<&[i32]>) {
    let replicas = target.map(|ids| ids.iter().copied().map(BrokerId).collect());
    let partitions = vec![ReassignPartition { index: partition.index, replicas }];
    let topics = vec![ReassignTopic { name: partition.topic.clone(), partitions }];
    let reply = cluster.client().call(&ReassignRequest { topics, ..Default::default() });
    assert_eq!(reply.topics[0].partitions[0].error, ErrorCode::NONE, "{reply:?}");
}

#[track_caller]
fn await_replicas(cluster: &Cluster, partition: &TopicPartition, replicas: &[i32]) {
    wait_until(&format!("replicas {replicas:?}"), || {
        cluster.client().state(partition).is_some_and(|it| it.replicas == replicas)
    });
}

#[test]
fn elections_and_reassignments_lose_no_acks_1_record() {
    let cluster = Cluster::start(SEPARATE, &[]);
    let partition = new_partition(&cluster, &[1, 2], &[MIN_ISR_2]);
    let written = while_writing(Producer::new(&cluster.client(), &partition, 1), |await_writes| {
        for target in [&[2, 3][..], &[3, 1], &[1, 2], &[2, 3, 1], &[3, 1, 2], &[1, 2, 3]] {
            await_writes();
            reassign(&cluster, &partition, Some(target));
            await_replicas(&cluster, &partition, target);
            let elected = cluster.client().call(&ElectLeadersRequest::default());
            assert!(
                elected.topics.iter().all(|it| !it.partitions[0].error.is_error()),
                "{elected:?}"
            );
            wait_until("the preferred leader", || {
                cluster.client().state(&partition).is_some_and(|it| it.leader == Some(target[0]))
            });
        }
    });
    assert_all_hold(&cluster, &partition, 0, &written);
    assert_eq!(cluster.sandbox.lines_with("truncating"), [""; 0]);
}

#[test]
fn leadership_returns_to_the_preferred_replica_by_itself() {
    let mut cluster = Cluster::start(SEPARATE, &["leader.imbalance.check.interval.seconds=1"]);
    let partition = new_partition(&cluster, &[1, 2, 3], &[MIN_ISR_2]);
    cluster.stop(1);
    assert_eq!(cluster.client().await_isr(&partition, &[2, 3]), 2);
    cluster.start_node(1);
    wait_until("broker 1 to lead", || {
        cluster.client().state(&partition).is_some_and(|it| it.leader == Some(1))
    });
}

#[test]
fn a_throttle_on_either_side_holds_a_move_back_until_it_is_lifted() {
    for side in ["leader", "follower"] {
        let cluster =
            Cluster::start(&[Role::Combined, Role::Broker], &["replica.fetch.max.bytes=1"]);
        let partition =
            new_partition(&cluster, &[1], &[&format!("{side}.replication.throttled.replicas=*")]);
        cluster.client().write(&partition, &numbered(0..50));
        // A batch has over 61 bytes, so at this rate the second is a minute away.
        set_config(&cluster, BROKER_RESOURCE, "", &format!("{side}.replication.throttled.rate=1"));
        let copied = || cluster.connect(2).log_end(&partition).unwrap();
        reassign(&cluster, &partition, Some(&[2]));
        wait_until("the first batch", || copied().is_ok_and(|end| end > 0));
        cluster.client().write(&partition, &numbered(50..300));
        assert_eq!(copied(), Ok(1));
        let listed = cluster.client().call(&ListReassignmentsRequest::default());
        let MovingPartition { adding, removing, .. } = &listed.topics[0].partitions[0];
        assert_eq!((&adding[..], &removing[..]), (&[BrokerId(2)][..], &[BrokerId(1)][..]));

        reassign(&cluster, &partition, None);
        await_replicas(&cluster, &partition, &[1]);
        wait_until("the copy to be deleted", || !cluster.data_dir(2).join("events-0").exists());
        reassign(&cluster, &partition, Some(&[2]));
        set_config(
            &cluster,
            BROKER_RESOURCE,
            "",
            &format!("{side}.replication.throttled.rate=100000000"),
        );
        await_replicas(&cluster, &partition, &[2]);
        assert_eq!(cluster.client().read(&partition), numbered(0..300));
    }
}
