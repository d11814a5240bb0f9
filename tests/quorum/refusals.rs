//! A change that cannot be made says why, and changes nothing.

use protocol::messages::{AddRaftVoterRequest, RemoveRaftVoterRequest, VoterChangeReply};
use protocol::{BrokerId, ErrorCode, Uuid};

use crate::operator::*;
use crate::support::Cluster;
use crate::support::Role::{Combined, Controller};

#[track_caller]
fn assert_refused(reply: VoterChangeReply, code: ErrorCode, cause: &str) {
    assert_eq!(reply.error, code, "{reply:?}");
    assert!(reply.error_message.as_ref().unwrap().contains(cause), "{reply:?}");
}

/// Voter 1, and controller 2, which observes.
fn one_voter() -> Cluster {
    let mut cluster = Cluster::new(&[Combined, Controller], &[]);
    list_voters(&cluster, 1, &[1]);
    bootstrap_from(&cluster, 2, &[1]);
    cluster.start_all();
    cluster
}

#[test]
fn additions() {
    let mut cluster = one_voter();
    let (good, client) = (addition(&cluster, 2), cluster.client());
    let changed = |change: fn(&mut AddRaftVoterRequest)| {
        let mut request = good.clone();
        change(&mut request);
        request
    };
    #[rustfmt::skip]
    let cases = [
        (changed(|it| it.cluster_id = Some("other".into())), ErrorCode::INCONSISTENT_CLUSTER_ID, "another cluster"),
        (changed(|it| it.id = BrokerId::NONE), ErrorCode::INVALID_REQUEST, "node id"),
        (changed(|it| it.directory_id = Uuid::NONE), ErrorCode::INVALID_REQUEST, "directory id"),
        (changed(|it| it.directory_id = Uuid(7)), ErrorCode::INVALID_REQUEST, "has directory id"),
        (changed(|it| it.listeners[0].name = "OTHER".into()), ErrorCode::INVALID_REQUEST, "listener CONTROLLER"),
        (changed(|it| it.id = BrokerId(9)), ErrorCode::REQUEST_TIMED_OUT, "the node there has id 2"),
        (addition(&cluster, 1), ErrorCode::DUPLICATE_VOTER, "already one of the voters 1"),
    ];
    for (request, code, cause) in cases {
        assert_refused(client.call(&request), code, cause);
    }
    cluster.kill(2);
    assert_refused(client.call(&good), ErrorCode::REQUEST_TIMED_OUT, "does not answer");
    await_voters(&cluster, &[1]);
}

#[test]
fn removals() {
    let cluster = one_voter();
    let (last, client) = (removal(&cluster, 1), cluster.client());
    #[rustfmt::skip]
    let cases = [
        (RemoveRaftVoterRequest { cluster_id: Some("other".into()), ..last.clone() }, ErrorCode::INCONSISTENT_CLUSTER_ID, "another cluster"),
        (RemoveRaftVoterRequest { id: BrokerId::NONE, ..last.clone() }, ErrorCode::INVALID_REQUEST, "node id"),
        (RemoveRaftVoterRequest { directory_id: Uuid(7), ..last.clone() }, ErrorCode::VOTER_NOT_FOUND, "has directory id"),
        (removal(&cluster, 2), ErrorCode::VOTER_NOT_FOUND, "not one of the voters 1"),
        (last, ErrorCode::VOTER_NOT_FOUND, "the last voter"),
    ];
    for (request, code, cause) in cases {
        assert_refused(client.call(&request), code, cause);
    }
    await_voters(&cluster, &[1]);
}

#[test]
fn a_removal_that_would_stop_the_quorum() {
    let mut cluster = Cluster::start(&[Combined, Controller, Controller], &[]);
    await_voters(&cluster, &[1, 2, 3]);
    cluster.kill(3);
    let reply = cluster.client().call(&removal(&cluster, 2));
    assert_refused(reply, ErrorCode::REQUEST_TIMED_OUT, "no majority of the voters 1,3");
    assert_eq!(ids(&describe(&cluster).voters), [1, 2, 3]);
}
