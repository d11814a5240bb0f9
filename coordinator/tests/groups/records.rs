//! The stored bytes, which other programs read.

use protocol::embedded::Subscription;
use protocol::messages::GroupProtocol;
use protocol::records::{Batch, Codec, Record};
use tidemark_coordinator::{LoadError, Loader, partition_of};

use crate::members::{Classic, Consumer, classic_group, consumer_group, embed};
use crate::world::{EPOCH_MS, GROUP, OK, OUTSIDER, World};

fn batch_of(key: &[u8], value: &[u8]) -> Batch<'static> {
    Batch::build(0, &[Record { key: Some(key), ..Record::new(0, value) }], Codec::None.into())
        .unwrap()
}

#[test]
fn a_group_lives_in_the_partition_that_javas_hash_picks() {
    // The hashes are 99162322, -505841268, 1772899 and the lowest integer.
    let found =
        ["hello", "Hello, World", "😀", "polygenelubricants"].map(|id| partition_of(id, 50));
    assert_eq!(found, [22, 18, 49, 0]);
}

#[test]
fn a_commit_is_kafkas_version_4_record() {
    let world = &mut World::new("");
    world.commit(OUTSIDER, "t", 2, 7);
    let key = b"\0\x01\0\x01g\0\x01t\0\0\0\x02".to_vec();
    let value = [
        &b"\0\x04\0\0\0\0\0\0\0\x07\xff\xff\xff\xff\x01"[..],
        &EPOCH_MS.to_be_bytes(),
        b"\x01\0\x10",
        &world.topic_id("t").0.to_be_bytes(),
    ];
    assert_eq!(world.entries(), [(key, Some(value.concat()))]);
}

#[test]
fn older_commits_load_and_unknown_types_are_passed_over() {
    let world = &mut World::new("");
    let version_1 = [&b"\0\x01\0\0\0\0\0\0\0\x07\0\0"[..], &[0; 8], &[0xff; 8]].concat();
    world.log =
        vec![batch_of(b"\0\x01\0\x01g\0\x01t\0\0\0\x02", &version_1), batch_of(b"\0\x63?", b"?")];
    world.fail_over();
    assert_eq!(world.offsets(), ["t-2@7"]);
}

#[test]
fn a_record_that_is_cut_short_or_too_new_stops_the_load() {
    let world = &mut World::new("");
    classic_group(world, [Classic::default()]);
    Consumer::new("a").heartbeat(world);
    world.commit(("a", 2), "t", 0, 1);
    let replay = |key: &[u8], value: &[u8]| Loader::default().replay(&batch_of(key, value));
    for (key, value) in world.entries() {
        let Some(mut value) = value else { continue };
        assert!((0..key.len()).all(|length| replay(&key[..length], &value).is_err()));
        assert!((0..value.len()).all(|length| replay(&key, &value[..length]).is_err()));
        value[1] = 9;
        assert!(matches!(replay(&key, &value), Err(LoadError::FromNewerRelease(_))));
    }
}

#[test]
fn a_member_of_the_consumer_protocol_says_that_it_is_not_classic() {
    let world = &mut World::new("");
    consumer_group(world, [Consumer::new("a")]);
    let profile = world.entries().into_iter().find(|(key, _)| key[1] == 5).unwrap().1.unwrap();
    assert!(
        profile.ends_with(&[1, 0, 1, 0]),
        "one tagged field: tag 0, of one byte, which is null"
    );
}

#[test]
fn a_record_loads_though_a_request_with_its_fields_would_be_too_large() {
    let world = &mut World::new("");
    consumer_group(world, [Consumer::new("a")]);
    // The protocols are stored behind this name, where a request would count each many times.
    let topics = vec!["t".repeat(32_000)];
    let mut member = Classic::default();
    let mut request = member.join_request();
    request.protocols[0].metadata = embed(&Subscription { topics, ..Default::default() });
    let more = (0..10_000).map(|n| GroupProtocol { name: n.to_string(), ..Default::default() });
    request.protocols.extend(more);
    member.send_join(world, &request, 3);
    assert_eq!(member.poll(world), Some(OK));
    world.fail_over();
    let group = world.step(|groups, step| groups.describe_consumer(GROUP, step)).unwrap();
    assert_eq!(group.members.len(), 2);
}
