//! Kafka's keys and values. A key starts with its type, and a value with its version.

use bytes::{BufMut, Bytes};
use protocol::messages::{GroupProtocol, PartitionsOfTopic};
use protocol::wire::{DecodeError, Reader, Wire, Writer};
use protocol::{LeaderEpoch, Offset, TopicId, messages};

/// The most that a string in a key can hold.
pub const MAX_ID_BYTES: usize = i16::MAX as usize;

/// What a record says of its group. Every key names the group first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Key<'a> {
    Offset { topic: &'a str, index: i32 },
    Classic,
    Epoch,
    Profile { member: &'a str },
    TargetEpoch,
    Target { member: &'a str },
    Holding { member: &'a str },
    Pattern { regex: &'a str },
}

impl<'a> Key<'a> {
    pub fn encode(self, group_id: &str, to: &mut Vec<u8>) {
        let (kind, name) = match self {
            Self::Offset { topic, .. } => (1, Some(topic)),
            Self::Classic => (2, None),
            Self::Epoch => (3, None),
            Self::Profile { member } => (5, Some(member)),
            Self::TargetEpoch => (6, None),
            Self::Target { member } => (7, Some(member)),
            Self::Holding { member } => (8, Some(member)),
            Self::Pattern { regex } => (16, Some(regex)),
        };
        to.put_i16(kind);
        for text in std::iter::once(group_id).chain(name) {
            to.put_i16(text.len().try_into().expect("longer ids are refused"));
            to.put_slice(text.as_bytes());
        }
        if let Self::Offset { index, .. } = self {
            to.put_i32(index);
        }
    }

    /// The group, and the rest. It is `Ok(None)` for a type that no group here has.
    pub fn decode(mut from: &'a [u8]) -> Result<Option<(&'a str, Self)>, DecodeError> {
        fn fixed<const N: usize>(from: &mut &[u8]) -> Result<[u8; N], DecodeError> {
            let (head, rest) = from.split_first_chunk().ok_or(DecodeError::Truncated)?;
            *from = rest;
            Ok(*head)
        }
        fn text<'a>(from: &mut &'a [u8]) -> Result<&'a str, DecodeError> {
            let length = usize::try_from(i16::from_be_bytes(fixed(from)?)).ok();
            let bytes = length.and_then(|length| from.split_off(..length));
            bytes.and_then(|bytes| str::from_utf8(bytes).ok()).ok_or(DecodeError::Truncated)
        }
        let from = &mut from;
        let kind = i16::from_be_bytes(fixed(from)?);
        if !matches!(kind, 0..=3 | 5..=8 | 16) {
            return Ok(None);
        }
        let group_id = text(from)?;
        let key = match kind {
            0 | 1 => Self::Offset { topic: text(from)?, index: i32::from_be_bytes(fixed(from)?) },
            2 => Self::Classic,
            3 => Self::Epoch,
            5 => Self::Profile { member: text(from)? },
            6 => Self::TargetEpoch,
            7 => Self::Target { member: text(from)? },
            8 => Self::Holding { member: text(from)? },
            _ => Self::Pattern { regex: text(from)? },
        };
        Ok(Some((group_id, key)))
    }
}

pub trait Value: Wire {
    const WRITTEN: i16 = 0;
    const NEWEST: i16 = 0;
    const FIRST_FLEXIBLE: i16 = 0;

    fn encode(&self) -> Bytes {
        let mut to = Writer::new(Self::WRITTEN, Self::WRITTEN >= Self::FIRST_FLEXIBLE);
        to.write(&Self::WRITTEN);
        to.write(self);
        to.into_bytes()
    }
}

messages! {
    Committed {
        offset: Offset;
        leader_epoch: LeaderEpoch, in 3..;
        metadata: String;
        commit_ms: i64;
        old_expiry_ms: i64, in 1..=1, or -1;
        topic_id: TopicId, in 4.., tag 0;
        /// Set by a commit with a retention time of its own. Kafka falls back to version 1 for it,
        /// which has no room for the topic's id. Readers skip a tag that they do not know.
        expiry_ms: i64, in 4.., tag 10000, or -1;
    }

    StoredClassic {
        protocol_type: String;
        generation: i32;
        protocol: Option<String>;
        /// Null in a group with members: they have yet to rejoin.
        leader: Option<String>;
        changed_ms: i64, in 2.., or -1;
        members: Vec<StoredClassicMember>;
    }
    StoredClassicMember {
        id: String;
        instance_id: Option<String>, in 3..;
        client_id: String;
        client_host: String;
        rebalance_timeout_ms: i32, in 1.., or -1;
        session_timeout_ms: i32;
        subscription: Bytes;
        assignment: Bytes;
    }

    StoredEpoch {
        epoch: i32;
        topics_hash: i64, tag 0;
    }
    /// What a member of a consumer group has said of itself.
    Profile {
        instance_id: Option<String>;
        rack: Option<String>;
        client_id: String;
        client_host: String;
        /// Sorted, and without repeats.
        topic_names: Vec<String>;
        topic_regex: Option<String>;
        rebalance_timeout_ms: i32, or -1;
        assignor: Option<String>;
        /// Kafka reads an absent tag as empty terms, so a null must be written out.
        classic: IfClassic, tag 0, or IfClassic(Some(ClassicTerms::default()));
    }
    ClassicTerms {
        session_timeout_ms: i32;
        protocols: Vec<GroupProtocol>;
    }
    StoredTargetEpoch {
        epoch: i32;
        assigned_ms: i64, tag 0;
    }
    StoredTarget {
        topics: Vec<PartitionsOfTopic>;
    }
    StoredHolding {
        epoch: i32;
        previous_epoch: i32;
        stage: i8;
        assigned: Vec<HeldTopic>;
        revoking: Vec<HeldTopic>;
    }
    HeldTopic {
        id: TopicId;
        partitions: Vec<i32>;
        /// For each partition, the member's epoch when it was assigned.
        epochs: Option<Vec<i32>>, tag 0;
    }
    StoredPattern {
        topics: Vec<String>;
        metadata_offset: i64;
        resolved_ms: i64;
    }
}

/// A tagged field marks its null with a varint, where other fields use a signed byte.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct IfClassic(pub Option<ClassicTerms>);

impl Wire for IfClassic {
    fn read(from: &mut Reader) -> Result<Self, DecodeError> {
        Ok(Self(if from.read::<i8>()? > 0 { Some(from.read()?) } else { None }))
    }

    fn write(&self, to: &mut Writer) {
        to.write(&self.0.is_some());
        if let Some(terms) = &self.0 {
            to.write(terms);
        }
    }
}

impl Value for Committed {
    const WRITTEN: i16 = 4;
    const NEWEST: i16 = 4;
    const FIRST_FLEXIBLE: i16 = 4;
}

impl Value for StoredClassic {
    const WRITTEN: i16 = 3;
    const NEWEST: i16 = 4;
    const FIRST_FLEXIBLE: i16 = 4;
}

impl Value for StoredEpoch {}
impl Value for Profile {}
impl Value for StoredTargetEpoch {}
impl Value for StoredTarget {}
impl Value for StoredHolding {}
impl Value for StoredPattern {}

impl Committed {
    /// The same bytes as [`Value::encode`]. Commits are most of all records, and this allocates nothing.
    pub fn encode_to(&self, to: &mut Vec<u8>) {
        const SHORT_BYTES: usize = 127;
        if self.metadata.len() >= SHORT_BYTES || self.expiry_ms != -1 || !self.topic_id.is_some() {
            return to.put_slice(&self.encode());
        }
        to.put_i16(Self::WRITTEN);
        to.put_i64(self.offset.0);
        to.put_i32(self.leader_epoch.0);
        to.put_u8(self.metadata.len() as u8 + 1);
        to.put_slice(self.metadata.as_bytes());
        to.put_i64(self.commit_ms);
        to.put_slice(&[1, 0, 16]); // One tagged field: tag 0, of 16 bytes.
        to.put_u128(self.topic_id.0);
    }
}

#[cfg(test)]
mod tests {
    use protocol::Uuid;

    use super::*;

    #[test]
    fn the_quick_encoding_of_a_commit_is_the_declared_one() {
        for length in [0, 1, 126, 127, 128, 5000] {
            let committed = Committed {
                offset: Offset(1 << 40),
                leader_epoch: LeaderEpoch(7),
                metadata: "m".repeat(length),
                commit_ms: 1_700_000_000_000,
                topic_id: Uuid(u128::MAX - 5),
                ..Default::default()
            };
            let mut quick = Vec::new();
            committed.encode_to(&mut quick);
            assert_eq!(quick, committed.encode(), "with {length} bytes of metadata");
        }
    }
}
