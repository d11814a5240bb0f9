//! Names and numbers that must not be mixed up.

use std::fmt;
use std::net::IpAddr;
use std::ops::{Add, Sub};

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use crate::wire::{DecodeError, Reader, Wire, Writer};

macro_rules! numbers {
    ($($(#[$doc:meta])* $name:ident($inner:ty);)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(pub $inner);

        impl $name {
            /// The wire's value for "unknown" or "absent", and the default.
            pub const NONE: Self = Self(-1);

            pub fn is_some(self) -> bool {
                self.0 >= 0
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::NONE
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(out)
            }
        }

        impl Wire for $name {
            fn read(from: &mut Reader) -> Result<Self, DecodeError> {
                from.read().map(Self)
            }

            fn write(&self, to: &mut Writer) {
                to.write(&self.0);
            }
        }
    )*};
}

numbers! {
    /// A node's `node.id`, whether it is a broker or a controller.
    BrokerId(i32);
    /// Names one registration of a broker, and so one process.
    BrokerEpoch(i64);
    /// Rises when a partition's leader changes.
    LeaderEpoch(i32);
    /// Rises with every change to a partition's metadata.
    PartitionEpoch(i32);
    /// A record's place in its partition.
    Offset(i64);
}

impl Add<i64> for Offset {
    type Output = Self;

    fn add(self, records: i64) -> Self {
        Self(self.0.saturating_add(records))
    }
}

impl Sub for Offset {
    type Output = i64;

    fn sub(self, earlier: Self) -> i64 {
        self.0.saturating_sub(earlier.0)
    }
}

/// Sixteen bytes, shown in Kafka's base64 form. All zeros means "none".
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Uuid(pub u128);

pub type TopicId = Uuid;

impl Uuid {
    pub const NONE: Self = Self(0);

    /// Avoids Kafka's reserved ids, and those whose text starts with a dash like a flag.
    pub fn from_random(mut bytes: [u8; 16]) -> Self {
        bytes[0] &= 0x7f;
        bytes[6] = bytes[6] & 0x0f | 0x40;
        Self(u128::from_be_bytes(bytes))
    }

    /// Reads the form in which it is shown.
    pub fn parse(text: &str) -> Option<Self> {
        Some(Self(u128::from_be_bytes(URL_SAFE_NO_PAD.decode(text).ok()?.try_into().ok()?)))
    }

    pub fn is_some(self) -> bool {
        self != Self::NONE
    }
}

impl fmt::Display for Uuid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&URL_SAFE_NO_PAD.encode(self.0.to_be_bytes()))
    }
}

impl fmt::Debug for Uuid {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, out)
    }
}

impl Wire for Uuid {
    fn read(from: &mut Reader) -> Result<Self, DecodeError> {
        from.read().map(Self)
    }

    fn write(&self, to: &mut Writer) {
        to.write(&self.0);
    }
}

/// A partition, by an id that a topic made again under the same name does not share.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PartitionId {
    pub topic: TopicId,
    pub index: i32,
}

impl Wire for PartitionId {
    fn read(from: &mut Reader) -> Result<Self, DecodeError> {
        Ok(Self { topic: from.read()?, index: from.read()? })
    }

    fn write(&self, to: &mut Writer) {
        to.write(&self.topic);
        to.write(&self.index);
    }
}

/// A host name or IP address (IPv6 without brackets), and a port.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Address {
    pub host: String,
    pub port: u16,
}

impl Address {
    /// By its text alone: no name is resolved.
    pub fn is_loopback(&self) -> bool {
        self.host == "localhost" || self.host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    }
}

impl fmt::Display for Address {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') {
            write!(out, "[{host}]:{port}")
        } else {
            write!(out, "{host}:{port}")
        }
    }
}

impl Wire for Address {
    fn read(from: &mut Reader) -> Result<Self, DecodeError> {
        Ok(Self { host: from.read()?, port: from.read()? })
    }

    fn write(&self, to: &mut Writer) {
        to.write(&self.host);
        to.write(&self.port);
    }
}

const MAX_TOPIC_NAME_BYTES: usize = 249;

/// Says what is wrong with a topic name. A good one is safe as part of a file name.
pub fn check_topic_name(name: &str) -> Result<(), String> {
    let legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '.' | '_' | '-');
    if matches!(name, "" | "." | "..") {
        Err(format!("A topic cannot be named {name:?}."))
    } else if let Some(illegal) = name.chars().find(|&c| !legal(c)) {
        Err(format!(
            "A topic name holds only ASCII letters, digits, '.', '_' and '-', not {illegal:?}."
        ))
    } else if name.len() > MAX_TOPIC_NAME_BYTES {
        Err(format!("A topic name has at most {MAX_TOPIC_NAME_BYTES} characters."))
    } else {
        Ok(())
    }
}
