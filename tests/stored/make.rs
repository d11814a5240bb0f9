//! How a stored directory is made, for the release that first writes a new format.

use std::fs;
use std::path::PathBuf;

use protocol::messages::*;
use protocol::{ErrorCode, Offset};

use crate::contents::*;
use crate::copy_tree;
use crate::support::{ACKS_ALL, Cluster, Role, wait_until};

#[test]
#[ignore = "writes a new stored directory, at the path in STORE_IN"]
fn make() {
    let target = PathBuf::from(std::env::var_os("STORE_IN").expect("STORE_IN is not set"));
    fs::create_dir(&target).expect("a stored directory is never made again");
    let listeners =
        format!("listeners=PLAINTEXT://{BROKER_ADDRESS},CONTROLLER://{CONTROLLER_ADDRESS}");
    let voters = format!("controller.quorum.voters=1@{CONTROLLER_ADDRESS}");
    let mut cluster = Cluster::new(&[Role::Combined], &[&listeners, &voters]);
    cluster.brokers.insert(1, BROKER_ADDRESS.parse().unwrap());

    for process in 0..3 {
        let mut command = cluster.command(1);
        command.env("CLUSTER_ID", CLUSTER_ID);
        // The later processes add entries to the quorum's snapshot, and take no new one.
        if process == 0 {
            command.args(["--override", "metadata.log.max.record.bytes.between.snapshots=1"]);
        }
        cluster.spawn_with(1, &mut command).await_ready();
        match process {
            0 => create_topics(&cluster),
            1 => set_cluster_setting(&cluster),
            _ => trim(&cluster),
        }
        for Log { partition, batches, .. } in logs().iter().filter(|log| log.end() > 0) {
            cluster.client().await_isr(partition, &[1]);
            let share = batches.iter().enumerate().skip(process * BATCHES / 3).take(BATCHES / 3);
            for (number, stored) in share {
                let batch = sent(partition, number).to_vec().into();
                let offset = cluster.connect(1).produce(partition, ACKS_ALL, &batch).unwrap();
                assert_eq!(offset, Ok(stored.header.base_offset.0));
            }
        }
        if process == 2 {
            // What a stopped process has written is what a killed one leaves.
            cluster.process(1).pause();
            copy_tree(&cluster.data_dir(1), &target.join("killed"));
            cluster.process(1).resume();
        }
        cluster.stop(1);
    }
    copy_tree(&cluster.data_dir(1), &target.join("clean"));
}

fn create_topics(cluster: &Cluster) {
    for topic in &TOPICS {
        let replicas = vec![&[1][..]; topic.partitions];
        cluster.client().create_topic(topic.name, &replicas, topic.settings);
    }
    assert_eq!(cluster.client().producer_id(), PRODUCER_ID);
}

fn set_cluster_setting(cluster: &Cluster) {
    let (key, value) = CLUSTER_SETTING.split_once('=').unwrap();
    let edits =
        vec![ConfigEdit { name: key.into(), operation: SET_CONFIG, value: Some(value.into()) }];
    let resources = vec![EditedResource { kind: BROKER_RESOURCE, name: String::new(), edits }];
    let reply = cluster.client().call(&EditConfigsRequest { resources, validate_only: false });
    assert_eq!(reply.resources[0].error, ErrorCode::NONE);
}

fn trim(cluster: &Cluster) {
    let partitions = vec![TrimPartition { index: 0, offset: Offset(TRIMMED_START) }];
    let topics = vec![TrimTopic { name: "trimmed".into(), partitions }];
    let reply = cluster.client().call(&DeleteRecordsRequest { topics, timeout_ms: 30_000 });
    assert_eq!(reply.topics[0].partitions[0].error, ErrorCode::NONE);
    let first = cluster.data_dir(1).join("trimmed-0/00000000000000000000.log");
    wait_until("the first segment to go", || !first.exists());
}
