//! The second format: a log with transactions, their coordinator's state, and pending offsets.

use std::fs;
use std::path::{Path, PathBuf};

use crate::contents::{BROKER_ADDRESS, CONTROLLER_ADDRESS};
use crate::exactly_once::{Client, Place, Target, Transactor, Version};
use crate::net::{Blocking, run};
use crate::support::{Cluster, PATIENCE, Role, wait_until};
use crate::{answer_for_the_last_process, copy_tree};

/// So that the open transaction does not time out for 24 days. After that, the start aborts it.
const LONGEST: &str = "transaction.max.timeout.ms=2147483647";
const NO_EXPIRY: &str = "transaction.remove.expired.transaction.cleanup.interval.ms=2147483647";

fn client_of(cluster: &Cluster) -> Client<Blocking> {
    Client::new(Blocking::new(cluster.brokers.clone(), PATIENCE), 1000)
}

fn place() -> Place {
    ("ledger".into(), 0)
}

/// Writes the offset's digits, and commits it for the group.
fn transact(client: &mut Client<Blocking>, transactor: &mut Transactor, offset: i64) {
    run(transactor.write(client, &place(), offset.to_string().as_bytes(), 0)).unwrap();
    run(transactor.commit_offset(client, "g", &place(), offset)).unwrap();
}

fn values(client: &mut Client<Blocking>) -> Vec<(i64, Vec<u8>)> {
    let (mut all, mut next) = (Vec::new(), 0);
    wait_until("the markers", || {
        run(client.end_of(&place(), true)) == run(client.end_of(&place(), false))
    });
    while next < run(client.end_of(&place(), true)).unwrap() {
        let page = run(client.read(&Target::Leader(place()), &place(), next, 1 << 20)).unwrap();
        next = page.next;
        all.extend(page.records);
    }
    all
}

/// For a cluster from before transactions, in which no feature has been raised.
pub fn check_first_use(cluster: &Cluster) {
    cluster.client().create_topic("ledger", &[&[1]], &[]);
    let client = &mut client_of(cluster);
    let mut transactor = run(Transactor::init(client, "payer", Version::One, 600_000)).unwrap();
    transact(client, &mut transactor, 1);
    run(transactor.end(client, true)).unwrap();
    assert_eq!(values(client), [(0, b"1".to_vec())]);
}

#[test]
fn the_second_format_opens_whole() {
    answer_for_the_last_process();
    for copy in ["clean", "killed"] {
        let mut cluster = Cluster::new(&[Role::Combined], &[LONGEST, NO_EXPIRY]);
        let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/stored/format-2");
        copy_tree(&stored.join(copy), &cluster.data_dir(1));
        cluster.start_all();
        let client = &mut client_of(&cluster);
        // This aborts the open one, unless its time-out has.
        let mut heir = run(Transactor::init(client, "payer", Version::Two, 600_000)).unwrap();
        assert_eq!((heir.producer_id, heir.epoch), (0, 4));
        assert_eq!(run(client.stable_offset("g", &place())), Ok(1));
        transact(client, &mut heir, 4);
        run(heir.end(client, true)).unwrap();
        assert_eq!(values(client), [(0, b"1".to_vec()), (6, b"4".to_vec())]);
        cluster.stop(1);
        for alarm in ["Cutting", "Rebuilding", "without its snapshot", "missing", "damage"] {
            assert_eq!(cluster.sandbox.lines_with(alarm), [""; 0]);
        }
    }
}

/// A committed transaction, an aborted one and an open one.
#[test]
#[ignore = "writes a new stored directory, at the path in STORE_IN"]
fn make() {
    let target = PathBuf::from(std::env::var_os("STORE_IN").expect("STORE_IN is not set"));
    fs::create_dir(&target).expect("a stored directory is never made again");
    let listeners =
        format!("listeners=PLAINTEXT://{BROKER_ADDRESS},CONTROLLER://{CONTROLLER_ADDRESS}");
    let voters = format!("controller.quorum.voters=1@{CONTROLLER_ADDRESS}");
    let few = ["transaction.state.log.num.partitions=1", "offsets.topic.num.partitions=1"];
    let mut cluster =
        Cluster::new(&[Role::Combined], &[&listeners, &voters, LONGEST, few[0], few[1]]);
    cluster.brokers.insert(1, BROKER_ADDRESS.parse().unwrap());
    cluster.start_all();
    cluster.client().create_topic("ledger", &[&[1]], &["retention.ms=-1"]);
    let client = &mut client_of(&cluster);
    let mut transactor = run(Transactor::init(client, "payer", Version::Two, i32::MAX)).unwrap();
    for (offset, is_commit) in [(1, true), (2, false)] {
        transact(client, &mut transactor, offset);
        run(transactor.end(client, is_commit)).unwrap();
    }
    transact(client, &mut transactor, 3);
    cluster.process(1).pause();
    copy_tree(&cluster.data_dir(1), &target.join("killed"));
    cluster.process(1).resume();
    cluster.stop(1);
    copy_tree(&cluster.data_dir(1), &target.join("clean"));
}
