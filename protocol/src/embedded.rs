//! What consumers put into the opaque fields of the classic group protocol.

use bytes::Bytes;

use crate::messages;
use crate::messages::TopicPartitions;
use crate::wire::{Reader, Wire, Writer};

/// Later versions only add fields at the end.
const NEWEST_VERSION: i16 = 3;

messages! {
    Subscription {
        topics: Vec<String>;
        user_data: Option<Bytes>;
        owned: Vec<TopicPartitions>, in 1..;
        generation: i32, in 2.., or -1;
        rack: Option<String>, in 3..;
    }
    Assignment {
        topics: Vec<TopicPartitions>;
        user_data: Option<Bytes>;
    }
}

pub fn version_of(bytes: &[u8]) -> Option<i16> {
    let version = i16::from_be_bytes(*bytes.first_chunk()?);
    (version >= 0).then_some(version.min(NEWEST_VERSION))
}

pub fn encode(message: &impl Wire, version: i16) -> Bytes {
    let mut to = Writer::new(version, false);
    to.write(&version);
    to.write(message);
    to.into_bytes()
}

pub fn decode<T: Wire>(bytes: &Bytes) -> Option<T> {
    let version = version_of(bytes)?;
    Reader::new(bytes.slice(2..), version, false).read().ok()
}

/// Reads only what version 0 has: some clients claim a later one, and leave out its fields.
pub fn subscribed_topics(bytes: &Bytes) -> Option<Vec<String>> {
    version_of(bytes)?;
    Reader::new(bytes.slice(2..), 0, false).read().ok().map(|it: Subscription| it.topics)
}

#[test]
fn the_bytes_are_those_of_kafkas_consumers() {
    let owned = vec![TopicPartitions { name: "t".into(), partitions: vec![5] }];
    let (user_data, rack) = (Some(Bytes::from("u")), Some("r".into()));
    let assignment = Assignment { topics: owned.clone(), user_data: user_data.clone() };
    let subscription =
        Subscription { topics: vec!["t".into()], user_data, owned, generation: 7, rack };
    let (topics, data, partitions): (&[u8], &[u8], &[u8]) =
        (b"\0\0\0\x01\0\x01t", b"\0\0\0\x01u", b"\0\0\0\x01\0\x01t\0\0\0\x01\0\0\0\x05");
    let fields = [topics, data, partitions, b"\0\0\0\x07", b"\0\x01r"];
    for version in 0..=NEWEST_VERSION {
        let head = &version.to_be_bytes()[..];
        let expected = [head, &fields[..version as usize + 2].concat()].concat();
        assert_eq!(encode(&subscription, version), expected);
        assert_eq!(encode(&assignment, version), [head, partitions, data].concat());
    }
    let later = [b"\0\x09", &fields.concat()[..], b"more"].concat();
    assert_eq!(decode(&later.into()), Some(subscription));
}
