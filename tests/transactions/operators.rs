//! What `kafka-transactions.sh` asks for.

use protocol::messages::*;
use protocol::{ErrorCode, Offset};

use crate::exactly_once::Version;
use crate::net::run;
use crate::scene::{ID, Scene};

#[test]
fn a_hanging_transaction_is_found_and_aborted_and_stays_so_after_a_kill() {
    let mut scene = Scene::start(&["transaction.partition.verification.enable=false"]);
    let mut producer = scene.init(Version::One);
    let stray = producer.next_write(&scene.place, b"stray", 42);
    run(producer.send(&mut scene.client, &stray)).unwrap();
    scene.cluster.client().write(&scene.partition, &["plain"]);
    assert_eq!((scene.ends(), &*scene.describe().unwrap().state), ([0, 2], "Empty"));

    let mut leader = scene.cluster.connect(scene.replicas[0]);
    let topics = vec![TopicPartitions { name: "t".into(), partitions: vec![0] }];
    let described = leader.call(&DescribeProducersRequest { topics: topics.clone() }, 0).unwrap();
    let (producer_id, producer_epoch) = (producer.producer_id, producer.epoch);
    let hanging = ActiveProducer {
        producer_id,
        producer_epoch: producer_epoch.into(),
        last_sequence: 0,
        last_timestamp: 42,
        coordinator_epoch: -1,
        transaction_start: Offset(0),
    };
    assert!(described.topics[0].partitions[0].producers.contains(&hanging), "{described:?}");

    for (producer_epoch, error) in
        [(producer_epoch - 1, ErrorCode::INVALID_PRODUCER_EPOCH), (producer_epoch, ErrorCode::NONE)]
    {
        let marker = WantedMarker {
            producer_id,
            producer_epoch,
            topics: topics.clone(),
            ..Default::default()
        };
        let reply = leader.call(&WriteMarkersRequest { markers: vec![marker] }, 1).unwrap();
        assert_eq!(reply.markers[0].topics[0].partitions[0].error, error);
    }
    assert_eq!((scene.ends(), &*scene.read()), ([3, 3], "1:plain"));
    scene.cluster.kill(scene.replicas[0]);
    assert_eq!((scene.ends(), &*scene.read()), ([3, 3], "1:plain"));
}

#[test]
fn transactions_are_listed_by_state_producer_age_and_pattern() {
    let mut scene = Scene::start(&[]);
    let mut producer = scene.init(Version::Two);
    scene.write(&mut producer, "a");
    let mut coordinator = scene.cluster.connect(scene.coordinator);
    let mut list = |request| coordinator.call::<ListTxnsRequest>(&request, 2).unwrap();
    let all = ListTxnsRequest::default;
    let listed = ListedTxn {
        transactional_id: ID.into(),
        producer_id: producer.producer_id,
        state: "Ongoing".into(),
    };
    for (request, is_listed) in [
        (all(), true),
        (ListTxnsRequest { states: vec!["Empty".into(), "Ongoing".into()], ..all() }, true),
        (ListTxnsRequest { states: vec!["Empty".into()], ..all() }, false),
        (ListTxnsRequest { producer_ids: vec![producer.producer_id], ..all() }, true),
        (ListTxnsRequest { producer_ids: vec![producer.producer_id + 1], ..all() }, false),
        (ListTxnsRequest { duration_ms: 86_400_000, ..all() }, false),
        (ListTxnsRequest { pattern: Some("pay.*".into()), ..all() }, true),
        (ListTxnsRequest { pattern: Some("pay".into()), ..all() }, false),
    ] {
        let expected = Vec::from_iter(is_listed.then(|| listed.clone()));
        assert_eq!(list(request.clone()).transactions, expected, "{request:?}");
    }
    let unknown = list(ListTxnsRequest { states: vec!["Odd".into(), "Dead".into()], ..all() });
    assert_eq!((unknown.unknown_states, unknown.transactions), (vec!["Odd".to_owned()], vec![]));
    let invalid = list(ListTxnsRequest { pattern: Some("(".into()), ..all() });
    assert_eq!(invalid.error, ErrorCode::INVALID_REGULAR_EXPRESSION);
}
