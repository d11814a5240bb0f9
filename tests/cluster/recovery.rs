//! Elections when the ISR is empty.

use std::fs::OpenOptions;

use protocol::ErrorCode;
use protocol::messages::{ElectLeadersRequest, TOPIC_RESOURCE, UNCLEAN_ELECTION};

use crate::checks::{
    ENDLESS_SESSION, MIN_ISR_2, assert_all_hold, assert_logged, await_log_end, new_partition,
    numbered, set_config, write_with_acks_1,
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
fn a_deposed_leaders_later_epoch_does_not_outrank_committed_records() {
    let mut cluster = Cluster::start(SEPARATE, &[ENDLESS_SESSION, "replica.fetch.max.bytes=1"]);
    let partition = new_partition(&cluster, &[1, 2, 3], &[MIN_ISR_2]);
    cluster.client().write(&partition, &numbered(0..3));
    cluster.process(2).pause();
    write_with_acks_1(&cluster, 1, &partition, &numbered(3..9));
    await_log_end(&cluster, 3, &partition, 9);

    // Broker 2 leads without those records, and writes one that reaches nobody.
    cluster.process(3).pause();
    cluster.kill(1);
    cluster.process(2).resume();
    assert_eq!(cluster.client().await_isr(&partition, &[2, 3]), 2);
    write_with_acks_1(&cluster, 2, &partition, &numbered(100..101));
    cluster.kill(2);

    // The others commit theirs, and crash before they hold a batch of any later epoch.
    cluster.process(3).resume();
    cluster.start_node(1);
    cluster.client().await_isr(&partition, &[1, 3]);
    assert_eq!(cluster.client().read(&partition), numbered(0..9));
    cluster.kill(1);
    cluster.kill(3);

    cluster.start_all();
    cluster.client().await_isr(&partition, &[1, 2, 3]);
    assert_logged(&cluster, "its log is the longest");
    assert_eq!(cluster.client().read(&partition), numbered(0..9));
    assert_all_hold(&cluster, &partition, 0, &numbered(0..9));
}

#[test]
fn a_replica_without_a_seat_leads_if_it_goes_on_where_the_others_end() {
    let mut cluster = Cluster::start(SEPARATE, &[]);
    let partition = new_partition(&cluster, &[1, 2, 3], &[MIN_ISR_2]);
    for (leader, values) in [(1, numbered(0..50)), (2, numbered(50..60))] {
        cluster.client().write(&partition, &values);
        cluster.stop(leader);
        cluster.start_node(leader);
        cluster.client().await_isr(&partition, &[1, 2, 3]);
    }
    cluster.client().write(&partition, &numbered(60..70));
    cluster.kill(3);
    cluster.client().await_isr(&partition, &[1, 2]);
    for id in [1, 2] {
        cluster.kill(id);
        lose_tail(&cluster, id, 1000);
    }

    cluster.start_all();
    assert_eq!(cluster.client().await_isr(&partition, &[1, 2, 3]), 3);
    assert_all_hold(&cluster, &partition, 0, &numbered(0..70));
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
