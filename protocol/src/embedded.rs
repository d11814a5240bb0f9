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
