//! DescribeQuorum.

use protocol::ErrorCode;
use protocol::messages::DescribeQuorumRequest;

use crate::operator::*;
use crate::support::{COMBINED, Cluster, Connection, Role, wait_until};

#[test]
fn it_shows_voters_observers_and_lag() {
    let mut cluster = Cluster::start(&[COMBINED, &[Role::Broker]].concat(), &[]);
    wait_until("all to be level", || {
        let quorum = await_voters(&cluster, &[1, 2, 3]);
        let all = || quorum.voters.iter().chain(&quorum.observers);
        ids(&quorum.observers) == [4]
            && all().all(|it| it.log_end == quorum.high_watermark && it.last_caught_up_ms > 0)
            && quorum.voters.iter().all(|it| it.directory_id == directory_id(&cluster, it.id.0))
    });

    let request = DescribeQuorumRequest::of_metadata_log();
    for version in 0..=2 {
        let reply = cluster.connect(4).call(&request, version).unwrap();
        assert_eq!(ids(&reply.topics[0].partitions[0].voters), [1, 2, 3]);
        let listeners = Vec::from_iter(reply.nodes.into_iter().flat_map(|node| node.listeners));
        let expected = cluster.controllers.values().map(|&address| listener(address));
        assert_eq!(listeners, Vec::from_iter(expected.filter(|_| version == 2)));
    }

    let follower = describe(&cluster).leader.0 % 3 + 1;
    cluster.kill(follower);
    cluster.client().create_topic("events", &[&[4]], &[]);
    let quorum = describe(&cluster);
    assert!(quorum.voters[follower as usize - 1].log_end < quorum.high_watermark);
}

#[test]
fn only_the_leader_answers_and_only_for_the_metadata_log() {
    let cluster = Cluster::start(COMBINED, &[]);
    let error_at = |id, request: &DescribeQuorumRequest| {
        let mut controller = Connection::open(cluster.controllers[&id]).unwrap();
        controller.call(request, 2).unwrap().topics[0].partitions[0].error
    };
    let mut request = DescribeQuorumRequest::of_metadata_log();
    wait_until("one answer and two refusals", || {
        let errors = Vec::from_iter((1..=3).map(|id| error_at(id, &request)));
        let count = |code| errors.iter().filter(|error| **error == code).count();
        (count(ErrorCode::NONE), count(ErrorCode::NOT_LEADER_OR_FOLLOWER)) == (1, 2)
    });
    request.topics[0].partitions[0].index = 1;
    let reply = cluster.client().call(&request);
    assert_eq!(reply.topics[0].partitions[0].error, ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
}
