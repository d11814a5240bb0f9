//! Elections when the ISR is empty.

use std::fs::OpenOptions;

use protocol::ErrorCode;
use protocol::messages::{ElectLeadersRequest, TOPIC_RESOURCE, UNCLEAN_ELECTION};

use crate::checks::{
    MIN_ISR_2, assert_all_hold, assert_logged, new_partition, numbered, set_config,
};
use crate::support::{Cluster, SEPARATE};

/// As a power cut does to what was not synced.
fn lose_tail(cluster: &Cluster, id: i32, kept_bytes: u64) {
    let segment = cluster.data_dir(id).join("events-0/00000000000000000000.log");
    OpenOptions::new().write(true).open(segment).unwrap().set_len(kept_bytes).unwrap();
}

#[test]
fn every_record_survives_if_one_of_three_crashed_replicas_keeps_its_tail() {
    for whole in [2, 3] {
        let mut cluster = Cluster::start(SEPARATE, &[]);
        let partition = new_partition(&cluster, &[1, 2, 3], &[MIN_ISR_2]);
        cluster.client().write(&partition, &numbered(0..100));
        // Broker 3 is fenced first and so holds no seat, and broker 1 leads to the last.
        for (victim, isr) in [(3, &[1, 2][..]), (2, &[1])] {
            cluster.kill(victim);
            assert_eq!(cluster.client().await_isr(&partition, isr), 1);
        }
        cluster.kill(1);
        lose_tail(&cluster, 1, 1000);
        lose_tail(&cluster, 5 - whole, 3000);

        cluster.start_all();
        assert_eq!(cluster.client().await_isr(&partition, &[1, 2, 3]), whole);
        assert_all_hold(&cluster, &partition, 0, &numbered(0..100));
        assert_logged(&cluster, "its log is the longest");
    }
}

#[test]
fn an_eligible_replica_leads_when_the_last_leader_has_lost_records() {
    let mut cluster = Cluster::start(SEPARATE, &[]);
    let partition = new_partition(&cluster, &[1, 2], &[MIN_ISR_2]);
    cluster.client().write(&partition, &numbered(0..20));
    cluster.stop(2);
    cluster.kill(1);
    lose_tail(&cluster, 1, 0);
    cluster.start_node(1);
    cluster.start_node(2);
    assert_eq!(cluster.client().await_isr(&partition, &[1, 2]), 2);
    assert_eq!(cluster.client().read(&partition), numbered(0..20));
    assert_logged(&cluster, "from the ELR");
}

#[test]
fn a_stale_replica_leads_by_request_or_by_a_setting_and_the_loss_is_named() {
    for by_request in [true, false] {
        let mut cluster = Cluster::start(SEPARATE, &[]);
        let partition = new_partition(&cluster, &[1, 2], &[]);
        cluster.client().write(&partition, &numbered(0..5));
        cluster.stop(2);
        cluster.client().write(&partition, &numbered(5..10));
        cluster.stop(1);
        cluster.start_node(2);
        assert_eq!(
            cluster.connect(2).metadata(Some("events")).unwrap().topics[0].partitions[0].leader.0,
            -1
        );
        if by_request {
            let reply = cluster.client().call(&ElectLeadersRequest {
                election_type: UNCLEAN_ELECTION,
                ..Default::default()
            });
            assert_eq!(reply.topics[0].partitions[0].error, ErrorCode::NONE);
        } else {
            set_config(&cluster, TOPIC_RESOURCE, "events", "unclean.leader.election.enable=true");
        }
        assert_eq!(cluster.client().await_isr(&partition, &[2]), 2);
        assert_logged(&cluster, "chosen uncleanly");
        assert_logged(&cluster, "records from offset 5 on may be lost");
        cluster.start_node(1);
        cluster.client().await_isr(&partition, &[1, 2]);
        assert_eq!(cluster.client().read(&partition), numbered(0..5));
    }
}
