//! What operators see of groups, and do to them.

use protocol::ErrorCode;
use protocol::messages::*;

use crate::group::{Group, OK, QUICK};
use crate::support::{Cluster, Role, wait_until};

fn start() -> Cluster {
    let cluster = Cluster::start(&[Role::Combined], &QUICK);
    cluster.client().create_topic("t", &[&[1], &[1]], &[]);
    cluster
}

#[test]
fn groups_are_listed_described_and_deleted_and_rebalances_are_logged() {
    let mut cluster = start();
    let mut group = Group::find(&cluster, "classic");
    let member = group.join_classic();
    Group::find(&cluster, "consumer").join_consumer("t");
    assert_eq!(Group::find(&cluster, "offsets").commit(1), OK);
    let mut list = |states: &[&str]| {
        let states = states.iter().map(|&state| state.into()).collect();
        let listed = group.call(&ListGroupsRequest { states, types: Vec::new() }).groups;
        Vec::from_iter(
            listed.into_iter().map(|it| format!("{} {} {}", it.group_id, it.group_type, it.state)),
        )
    };
    assert_eq!(list(&["stable"]), ["classic classic Stable", "consumer consumer Stable"]);
    assert_eq!(list(&[])[2], "offsets classic Empty");

    let group_ids = ["classic", "consumer", "offsets", "none"].map(String::from).to_vec();
    let request = DescribeGroupsRequest { group_ids: group_ids.clone(), ..Default::default() };
    let described = group.call(&request).groups;
    assert_eq!(described[0].members[0].client_host, "/127.0.0.1");
    assert_eq!(described[1].error, ErrorCode::GROUP_ID_NOT_FOUND);
    let request =
        DescribeConsumerGroupsRequest { group_ids: group_ids.clone(), ..Default::default() };
    assert_eq!(group.call(&request).groups[1].members[0].assignment.topics[0].partitions, [0, 1]);

    let deleted = group.call(&DeleteGroupsRequest { group_ids }).groups;
    let (live, missing) = (ErrorCode::NON_EMPTY_GROUP, ErrorCode::GROUP_ID_NOT_FOUND);
    assert_eq!(Vec::from_iter(deleted.iter().map(|it| it.error)), [live, live, OK, missing]);
    let line =
        format!("group classic: rebalancing after generation 0: member {} joins", member.member_id);
    wait_until("the line in the log", || cluster.process(1).output().contains(&line));
}

#[test]
fn groups_follow_topics_that_are_made_and_deleted() {
    let cluster = start();
    let mut group = Group::find(&cluster, "g");
    let (mut heartbeat, _) = group.join_consumer("t.*");
    assert_eq!(group.commit_as(("member", heartbeat.member_epoch), 5), OK);
    heartbeat.owned = Some(Vec::new());
    let mut await_topics = |group: &mut Group, count: usize| {
        wait_until(&format!("{count} topic(s)"), || {
            let reply = group.call(&heartbeat);
            heartbeat.member_epoch = reply.member_epoch;
            reply.assignment.unwrap().topics.len() == count
        })
    };
    cluster.client().create_topic("t2", &[&[1]], &[]);
    await_topics(&mut group, 2);
    cluster.client().delete_topic("t");
    await_topics(&mut group, 1);
    cluster.client().create_topic("t", &[&[1]], &[]);
    assert_eq!(group.committed(), Ok(-1));
}

#[test]
fn a_groups_settings_take_effect_and_outlive_a_restart() {
    let mut cluster = start();
    let (kind, name) = (GROUP_RESOURCE, "g".to_owned());
    let edit = ConfigEdit {
        name: "consumer.heartbeat.interval.ms".into(),
        operation: SET_CONFIG,
        value: Some("7000".into()),
    };
    let resources = vec![EditedResource { kind, name: name.clone(), edits: vec![edit] }];
    let altered = cluster.client().call(&EditConfigsRequest { resources, validate_only: false });
    assert_eq!(altered.resources[0].error, OK);
    cluster.stop(1);
    cluster.start_node(1);
    let intervals = ["g", "other"]
        .map(|id| Group::find(&cluster, id).join_consumer("t").1.heartbeat_interval_ms);
    assert_eq!(intervals, [7000, 1000]);
    let listed = cluster.client().call(&ListConfigResourcesRequest { kinds: vec![kind] });
    assert_eq!(listed.resources, [ListedResource { name, kind }]);
}

#[test]
fn a_session_ends_without_any_request_to_prompt_it() {
    let cluster = Cluster::start(&[Role::Combined], &[QUICK[1], "group.min.session.timeout.ms=1"]);
    let mut group = Group::find(&cluster, "g");
    let request = JoinGroupRequest { session_timeout_ms: 50, ..group.join_request() };
    assert_eq!(group.connection.call(&request, 3).unwrap().error, OK);
    wait_until("the group to empty", || {
        group.call(&ListGroupsRequest::default()).groups[0].state == "Empty"
    });
}

#[test]
fn a_joiner_gets_a_partition_once_its_owner_has_let_go() {
    let cluster = start();
    let mut group = Group::find(&cluster, "g");
    let (first, _) = group.join_consumer("t");
    let (member_id, owned) = ("second".into(), Some(Vec::new()));
    let second = ConsumerHeartbeatRequest { member_id, member_epoch: 0, owned, ..first.clone() };
    let mut members = [first, second];
    wait_until("each member to own one partition", || {
        let shares = members.each_mut().map(|member| {
            let reply = group.call(member);
            assert_eq!(reply.error, OK);
            let topics = reply.assignment.unwrap().topics;
            (member.member_epoch, member.owned) = (reply.member_epoch, Some(topics.clone()));
            Vec::from_iter(topics.into_iter().flat_map(|topic| topic.partitions))
        });
        assert!(shares[0].iter().all(|index| !shares[1].contains(index)), "{shares:?}");
        shares.iter().all(|share| share.len() == 1)
    });
}
