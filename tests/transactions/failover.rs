//! Transactions whose coordinator or leader fails while they end.

use crate::exactly_once::Version;
use crate::net::run;
use crate::scene::Scene;
use crate::support::{batch, wait_until};

#[test]
fn a_new_coordinator_finishes_what_the_old_one_had_prepared() {
    for version in [Version::One, Version::Two] {
        let mut scene = Scene::start(&["transaction.state.log.min.isr=1"]);
        // Its one replica can be taken away, and its marker with it.
        let (lone, usual) = (scene.replicas[0], scene.place.clone());
        scene.cluster.client().create_topic("lone", &[&[lone]], &[]);
        let mut producer = scene.init(version);
        scene.write(&mut producer, "a");
        scene.place = ("lone".into(), 0);
        scene.write(&mut producer, "b");
        run(producer.commit_offset(&mut scene.client, "g", &usual, 7)).unwrap();
        scene.cluster.stop(lone);
        scene.end(&mut producer, true).unwrap();
        assert_eq!(scene.describe().unwrap().state, "PrepareCommit");

        scene.cluster.kill(scene.coordinator);
        assert_eq!(scene.describe().unwrap().state, "PrepareCommit");
        scene.cluster.start_node(lone);
        scene.await_state("CompleteCommit");
        assert_eq!((scene.ends(), &*scene.read()), ([2, 2], "0:b"));
        scene.place = usual;
        assert_eq!((scene.ends(), &*scene.read()), ([2, 2], "0:a"), "one marker, and no copy");
        assert_eq!(run(scene.client.stable_offset("g", &scene.place)), Ok(7));
        scene.write(&mut producer, "c");
    }
}

#[test]
fn a_marker_that_a_promotion_cuts_is_written_again() {
    let mut scene = Scene::start(&[
        "broker.session.timeout.ms=600000",
        "replica.fetch.max.bytes=1",
        "leader.promotion.timeout.ms=600000",
        "transaction.state.log.replication.factor=1",
    ]);
    let [first, slow, heir] = scene.replicas[..] else { unreachable!() };
    let partition =
        scene.cluster.client().create_topic("cut", &[&[first, heir, slow]], &[]).remove(0);
    scene.place = ("cut".into(), 0);
    let mut producer = scene.init(Version::Two);
    scene.write(&mut producer, "a");

    // A fetch that is still open may bring the slow replica this record, but not the marker.
    scene.cluster.process(slow).pause();
    scene
        .cluster
        .connect(first)
        .produce(&partition, 1, &batch(&["filler"], None))
        .unwrap()
        .unwrap();
    scene.end(&mut producer, false).unwrap();
    wait_until("the marker", || scene.cluster.connect(heir).log_end(&partition).unwrap() == Ok(3));
    scene.cluster.process(4).pause();
    scene.cluster.kill(first);
    scene.cluster.process(slow).resume();
    scene.cluster.process(4).resume();

    scene.await_state("CompleteAbort");
    assert!(scene.cluster.process(heir).has_said("cut-0: truncating from offset 3 to"));
    let [stable, end] = scene.ends();
    assert_eq!((stable, &*scene.read()), (end, if end == 3 { "1:filler" } else { "" }));
    scene.write(&mut producer, "b");
    scene.end(&mut producer, true).unwrap();
    scene.await_ends([end + 2; 2]);
    assert!(scene.read().ends_with(&format!("{end}:b")));
}
