//! Requests that come after their transaction has ended.

use protocol::node::{Hello, PlaceMarkers};
use protocol::{ErrorCode, PartitionId};

use crate::exactly_once::{Failure, Transactor, Version};
use crate::net::run;
use crate::scene::{ID, Scene};

fn refused(code: ErrorCode) -> Result<(), Failure> {
    Err(Failure::Refused(code))
}

#[test]
fn under_version_two_neither_a_write_nor_an_end_reaches_the_next_transaction() {
    let mut scene = Scene::start(&[]);
    let mut producer = scene.init(Version::Two);
    scene.write(&mut producer, "a");
    let mut earlier = producer.clone();
    let late = earlier.next_write(&scene.place, b"late", 0);
    scene.end(&mut producer, true).unwrap();
    scene.write(&mut producer, "b");

    let sent = run(earlier.send(&mut scene.client, &late));
    assert_eq!(sent, refused(ErrorCode::INVALID_PRODUCER_EPOCH));
    let committed = run(earlier.commit_offset(&mut scene.client, "g", &scene.place, 1));
    assert_eq!(committed, refused(ErrorCode::INVALID_PRODUCER_EPOCH));
    for is_commit in [true, false] {
        assert_eq!(scene.end(&mut earlier, is_commit), refused(ErrorCode::PRODUCER_FENCED));
    }
    assert_eq!((scene.ends(), &*scene.describe().unwrap().state), ([2, 3], "Ongoing"));
    scene.end(&mut producer, false).unwrap();
    scene.await_ends([4, 4]);
    assert_eq!(scene.read(), "0:a");
}

#[test]
fn under_version_one_a_late_write_is_refused_unless_the_next_transaction_has_its_partition() {
    let mut scene = Scene::start(&[]);
    let mut producer = scene.init(Version::One);
    scene.write(&mut producer, "a");
    let (late, mut earlier) = (producer.next_write(&scene.place, b"late", 0), producer.clone());
    scene.end(&mut producer, false).unwrap();
    scene.await_ends([2, 2]);
    let sent = run(producer.send(&mut scene.client, &late));
    assert_eq!((sent, scene.ends()), (refused(ErrorCode::TRANSACTION_ABORTABLE), [2, 2]));

    // This is what docs/transactions.md says that version 1 is exposed to.
    run(producer.add_all(&mut scene.client, std::slice::from_ref(&scene.place))).unwrap();
    run(producer.send(&mut scene.client, &late)).unwrap();
    scene.end(&mut earlier, true).unwrap();
    scene.await_ends([4, 4]);
    assert_eq!(scene.read(), "2:late");
}

#[test]
fn a_copy_of_a_marker_does_not_end_the_next_transaction() {
    let mut scene = Scene::start(&[]);
    let mut producer = scene.init(Version::One);
    scene.write(&mut producer, "a");
    scene.end(&mut producer, false).unwrap();
    scene.write(&mut producer, "b");

    let mut leader = scene.cluster.connect(scene.replicas[0]);
    let topic = leader.metadata(Some("t")).unwrap().topics[0].id;
    leader.call(&Hello::default(), 0).unwrap();
    let copy = PlaceMarkers {
        producer_id: producer.producer_id,
        producer_epoch: producer.epoch,
        decided_ms: 1,
        partitions: vec![PartitionId { topic, index: 0 }],
        ..Default::default()
    };
    assert_eq!(leader.call(&copy, 0).unwrap().done, copy.partitions);
    assert_eq!(scene.ends(), [2, 3]);
}

#[test]
fn a_transaction_times_out_and_its_idle_id_expires() {
    let mut scene = Scene::start(&[
        "transactional.id.expiration.ms=3000",
        "transaction.remove.expired.transaction.cleanup.interval.ms=100",
    ]);
    let mut producer = run(Transactor::init(&mut scene.client, ID, Version::Two, 2000)).unwrap();
    // Under load the time-out may even overtake the write.
    let _ = run(producer.write(&mut scene.client, &scene.place, b"a", 0));
    let gone = Err(Failure::Refused(ErrorCode::TRANSACTIONAL_ID_NOT_FOUND));
    crate::support::wait_until("the id to expire", || scene.describe() == gone);
    let [stable, end] = scene.ends();
    assert_eq!((stable, &*scene.read()), (end, ""));
    assert_eq!(scene.end(&mut producer, true), refused(ErrorCode::INVALID_PRODUCER_ID_MAPPING));
}

#[test]
fn a_producers_second_batch_does_not_overtake_a_first_that_was_turned_away() {
    let mut scene = Scene::start(&[]);
    scene.cluster.client().write(&scene.partition, &["plain"]);
    let mut producer = scene.init(Version::One);
    let [first, second] = [b"a", b"b"].map(|value| producer.next_write(&scene.place, value, 0));
    assert_eq!(
        run(producer.send(&mut scene.client, &first)),
        refused(ErrorCode::TRANSACTION_ABORTABLE)
    );
    run(producer.add_all(&mut scene.client, std::slice::from_ref(&scene.place))).unwrap();
    let sent = [&second, &first, &second].map(|it| run(producer.send(&mut scene.client, it)));
    assert_eq!(sent, [refused(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER), Ok(()), Ok(())]);
}

#[test]
fn no_producer_adds_a_coordinators_topic() {
    let mut scene = Scene::start(&[]);
    let mut producer = scene.init(Version::One);
    let added = run(producer.add_all(&mut scene.client, &[("__transaction_state".into(), 0)]));
    assert_eq!(added, refused(ErrorCode::TOPIC_AUTHORIZATION_FAILED));
    assert_eq!(scene.describe().unwrap().state, "Empty");
}
