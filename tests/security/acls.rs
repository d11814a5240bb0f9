//! What ACLs let users see and do.

use metadata::security::Operation::*;
use metadata::security::Resource::{Cluster, Group, Topic};
use protocol::messages::*;
use protocol::{ErrorCode, Offset};

use crate::scene::{Scene, allow, create_topics, deny};
use crate::support::{ACKS_ALL, Role, batch, wait_for, wait_until};

const DENIED: ErrorCode = ErrorCode::TOPIC_AUTHORIZATION_FAILED;

#[test]
fn a_user_without_describe_cannot_learn_that_a_topic_exists() {
    let scene = Scene::start(&[]);
    scene.call("admin", &create_topics(&["a", "hidden", "z"], 2));
    scene.grant(&[
        allow("app", Read, Topic, "*"),
        deny("app", Describe, Topic, "h*"),
        deny("app", Read, Topic, "h*"),
    ]);
    let mut app = scene.connect("app");
    let names =
        Vec::from_iter(app.metadata(None).unwrap().topics.into_iter().map(|it| it.name.unwrap()));
    assert_eq!(names, ["a", "z"]);
    let [real, made_up] = ["hidden", "hoaxed"].map(|name| {
        let topics =
            Some(vec![MetadataRequestTopic { name: Some(name.into()), ..Default::default() }]);
        let replies = [0, 13].map(|version| {
            app.call(&MetadataRequest { topics: topics.clone(), ..Default::default() }, version)
                .unwrap()
                .topics
        });
        assert!(replies.iter().all(|it| it.len() == 1 && it[0].error == DENIED));
        let deleted = app
            .call(&DeleteTopicsRequest { names: vec![name.into()], ..Default::default() }, 5)
            .unwrap();
        format!("{replies:?} {deleted:?}").replace(name, "")
    });
    assert_eq!(real, made_up);

    let (mut request, mut pages) =
        (DescribeTopicPartitionsRequest { partition_limit: 2, ..Default::default() }, Vec::new());
    loop {
        let reply = app.call(&request, 0).unwrap();
        assert!(!format!("{reply:?}").contains("hidden"), "{reply:?}");
        pages.extend(
            reply.topics.into_iter().map(|it| (it.name.unwrap(), it.authorized_operations)),
        );
        let Some(cursor) = reply.next_cursor else { break };
        request.cursor = Some(cursor);
    }
    let operations = 1 << Read as i32 | 1 << Describe as i32;
    assert_eq!(pages, [("a".into(), operations), ("z".into(), operations)]);
}

#[test]
fn a_request_is_served_as_far_as_it_is_allowed() {
    let scene = Scene::start(&[]);
    let client = scene.cluster.client();
    let [open, shut] = ["open", "shut"].map(|name| client.create_topic(name, &[], &[]).remove(0));
    scene.grant(&[allow("app", Write, Topic, "open")]);
    let partitions = vec![ProducePartition { index: 0, records: Some(batch(&["x"], None)) }];
    let topics = ["shut", "open"].map(|name| ProduceTopic {
        name: name.into(),
        partitions: partitions.clone(),
        ..Default::default()
    });
    let request = ProduceRequest {
        acks: ACKS_ALL,
        timeout_ms: 9000,
        topics: topics.into(),
        ..Default::default()
    };
    let mut app = scene.connect("app");
    let outcomes = app
        .call(&request, 12)
        .unwrap()
        .topics
        .into_iter()
        .map(|it| (it.name, it.partitions[0].error));
    assert_eq!(
        Vec::from_iter(outcomes),
        [("open".into(), ErrorCode::NONE), ("shut".into(), DENIED)]
    );
    assert_eq!(app.call(&InitProducerIdRequest::default(), 4).unwrap().error, ErrorCode::NONE);

    // What a connection has been allowed does not outlast its ACL.
    let mut revoked = scene.connect("team");
    scene.grant(&[allow("team", Describe, Topic, "open")]);
    assert!(revoked.log_end(&open).unwrap().is_ok());
    scene.grant(&[deny("team", Describe, Topic, "open")]);
    assert_eq!(revoked.log_end(&open).unwrap(), Err(DENIED));

    // Under acks=0 only the end of the connection can tell.
    assert!(app.call(&ProduceRequest { acks: 0, ..request }, 12).is_err());
    assert_eq!((client.read(&open).len(), client.read(&shut).len()), (2, 0));
    assert!(
        !scene
            .cluster
            .sandbox
            .lines_with(r#"denied Produce to "User:app" at 127.0.0.1: Write on Topic "shut""#)
            .is_empty()
    );
}

#[test]
fn a_fetch_session_gives_nothing_to_another_user_or_after_a_revocation() {
    let scene = Scene::start(&[]);
    let client = scene.cluster.client();
    client.write(&client.create_topic("news", &[], &[])[0], &["one"]);
    scene.grant(&[allow("app", Read, Topic, "news")]);
    let partitions =
        vec![FetchPartition { fetch_offset: Offset(0), max_bytes: 999, ..Default::default() }];
    let topics = vec![FetchTopic { name: "news".into(), partitions, ..Default::default() }];
    let opened = scene
        .connect("app")
        .call(&FetchRequest { session_epoch: 0, topics, ..Default::default() }, 12)
        .unwrap();
    let next = |user, session_epoch| {
        let request =
            FetchRequest { session_id: opened.session_id, session_epoch, ..Default::default() };
        let data =
            scene.connect(user).call(&request, 12).unwrap().topics.remove(0).partitions.remove(0);
        (data.error, data.records.is_empty())
    };
    assert_eq!([next("other", 1), next("app", 2)], [(DENIED, true), (ErrorCode::NONE, false)]);
    scene.call("admin", &DeleteAclsRequest { filters: vec![AclFilter::default()] });
    assert_eq!(next("app", 3), (DENIED, true));
}

#[test]
fn a_forwarded_request_is_judged_as_its_senders() {
    let mut scene = Scene::new(&[Role::Broker, Role::Controller], &[]);
    scene.cluster.start_all();
    let elsewhere =
        Acl { host: "10.0.0.0/8".into(), ..allow("app", Create, Cluster, "kafka-cluster") };
    let here = Acl { host: "127.0.0.1".into(), ..allow("app", Create, Topic, "app-*") };
    scene.grant(&[elsewhere, here, allow("app", Describe, Topic, "*")]);
    let created = scene.call("app", &create_topics(&["theirs", "app-1"], 1)).topics;
    let outcomes = Vec::from_iter(
        created.iter().map(|it| (&*it.name, it.error, it.config_error, it.partitions)),
    );
    assert_eq!(
        outcomes,
        [("app-1", ErrorCode::NONE, DENIED, -1), ("theirs", DENIED, ErrorCode::NONE, -1)]
    );

    let first_use = |name: &str| {
        let topics =
            Some(vec![MetadataRequestTopic { name: Some(name.into()), ..Default::default() }]);
        scene.call("app", &MetadataRequest { topics, ..Default::default() }).topics[0].error
    };
    assert_eq!([first_use("app-2"), first_use("theirs")], [ErrorCode::NONE, DENIED]);
    assert_eq!(scene.connect("admin").metadata(None).unwrap().topics.len(), 2);
}

#[test]
fn a_pattern_and_a_list_of_offsets_show_only_what_may_be_seen() {
    let scene = Scene::start(&[]);
    let ids = scene.call("admin", &create_topics(&["mine", "more"], 1)).topics;
    scene.grant(&[allow("app", Read, Topic, "mine"), allow("app", Read, Group, "g")]);
    scene.call("app", &FindCoordinatorRequest { keys: vec!["g".into()], ..Default::default() });
    let topics = ids.iter().map(|it| CommitTopic {
        id: it.id,
        partitions: vec![CommitPartition { offset: Offset(1), ..Default::default() }],
        ..Default::default()
    });
    let commit = OffsetCommitRequest {
        group_id: "g".into(),
        topics: topics.collect(),
        ..Default::default()
    };
    wait_until("a commit", || {
        scene.call("admin", &commit).topics[0].partitions[0].error == ErrorCode::NONE
    });
    let groups = vec![OffsetFetchGroup { group_id: "g".into(), ..Default::default() }];
    let fetched =
        scene.call("app", &OffsetFetchRequest { groups, ..Default::default() }).groups.remove(0);
    assert_eq!(Vec::from_iter(fetched.topics.iter().map(|it| it.id)), [ids[0].id]);

    let join = ConsumerHeartbeatRequest {
        group_id: "g".into(),
        member_id: "member".into(),
        rebalance_timeout_ms: 1000,
        topic_regex: Some("m.*".into()),
        owned: Some(Vec::new()),
        ..Default::default()
    };
    let assigned = wait_for("an assignment", || {
        scene.call("app", &join).assignment.filter(|it| !it.topics.is_empty())
    });
    assert_eq!(Vec::from_iter(assigned.topics.iter().map(|it| it.id)), [ids[0].id]);
    let by_name = ConsumerHeartbeatRequest { topic_names: Some(vec!["more".into()]), ..join };
    assert_eq!(scene.call("app", &by_name).error, DENIED);
}

#[test]
fn acls_outlast_a_kill_and_a_snapshot() {
    let mut scene = Scene::start(&["metadata.log.max.record.bytes.between.snapshots=1024"]);
    for round in 0..5 {
        scene.grant(&Vec::from_iter(
            (0..20).map(|n| allow("app", Read, Topic, &format!("t{round}-{n}*"))),
        ));
    }
    let listed = scene.call("admin", &AclFilter::default());
    assert_eq!(listed.resources.len(), 100);
    scene.cluster.kill(1);
    scene.cluster.start_all();
    assert_eq!(scene.call("admin", &AclFilter::default()), listed);
}

#[test]
fn without_an_authorizer_acls_are_refused() {
    let scene = Scene::start(&["authorizer.class.name="]);
    let created =
        scene.call("app", &CreateAclsRequest { acls: vec![allow("app", Read, Topic, "t")] });
    let errors = [created.outcomes[0].error, scene.call("app", &AclFilter::default()).error];
    assert_eq!(errors, [ErrorCode::SECURITY_DISABLED; 2]);
}
