//! A Kafka client for the command line and the console. It speaks Kafka's protocol alone, so it also
//! works against Kafka.
//!
//! `health` and `plan` are pure. All else asks brokers, and gives up after the client's patience. No
//! reply can make it panic.

mod error;
mod groups;
pub mod health;
mod layout;
mod member;
mod moves;
mod offsets;
pub mod plan;
mod reader;
mod routing;
mod settings;
mod unpack;
mod writer;

pub use error::{Error, check};
pub use groups::{Group, GroupMember, Listed};
pub use layout::{Broker, Partition, Quorum, Topic, Voter};
pub use member::Member;
pub use moves::Sizes;
pub use offsets::{Gathered, Offsets, Position};
pub use reader::Reader;
pub use routing::{Client, Options};
pub use settings::{Edit, Scope};
pub use unpack::{Limits, Message};
pub use writer::{Entry, Writer};

use std::collections::BTreeMap;

/// A topic's name and a partition's index.
pub type Place = (String, i32);

/// In the shape that requests have.
fn by_topic<'a, T>(
    items: impl IntoIterator<Item = (&'a Place, T)>,
) -> impl Iterator<Item = (String, Vec<T>)> {
    let mut topics = BTreeMap::<&String, Vec<T>>::new();
    for ((topic, _), item) in items {
        topics.entry(topic).or_default().push(item);
    }
    topics.into_iter().map(|(topic, items)| (topic.clone(), items))
}
