//! The names of a log's directory and of the files in it.

use std::fmt;

use protocol::{Offset, PartitionId, TopicId, Uuid, check_topic_name};

/// Ends the name of a log's directory while it is being removed.
pub const DELETED: &str = "deleted";
/// Ends the name of a directory whose segments belong to no known topic.
pub const STRAY: &str = "stray";

/// Shown as the log's directory, `<topic>-<index>`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct LogName {
    pub topic: String,
    pub partition: PartitionId,
}

impl fmt::Display for LogName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "{}-{}", self.topic, self.partition.index)
    }
}

/// The topic and partition index in a directory's name.
pub fn parse_directory(name: &str) -> Option<(&str, i32)> {
    let (topic, digits) = name.rsplit_once('-')?;
    let index: i32 = digits.parse().ok()?;
    (index.to_string() == digits && check_topic_name(topic).is_ok()).then_some((topic, index))
}

/// A name that leaves the topic out, since a topic's own can fill a file name.
pub fn set_aside(random: [u8; 16], why: &str) -> String {
    format!("{:032x}.{why}", u128::from_be_bytes(random))
}

pub fn is_deleted(name: &str) -> bool {
    name.split_once('.').is_some_and(|(stem, why)| why == DELETED && parse_hex(stem).is_some())
}

fn parse_hex(stem: &str) -> Option<u128> {
    u128::from_str_radix(stem, 16).ok().filter(|number| format!("{number:032x}") == stem)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileName {
    /// The id is in the name because a name, unlike unsynced contents, survives whole or not at all.
    Topic(TopicId),
    Segment(Offset),
    Index(Offset),
    Snapshot(Offset),
    /// That of compaction.
    Progress,
    /// Empty. Compaction may have removed records for later ones up to here.
    Reach(Offset),
    /// A file that will get its real name by a rename.
    Draft(u64),
}

impl FileName {
    pub fn parse(name: &str) -> Option<Self> {
        let (stem, extension) = name.split_once('.')?;
        let offset = || stem.parse().ok().filter(|&offset| offset >= 0).map(Offset);
        let parsed = match extension {
            "topic" => Self::Topic(Uuid(parse_hex(stem)?)),
            "log" => Self::Segment(offset()?),
            "index" => Self::Index(offset()?),
            "snapshot" => Self::Snapshot(offset()?),
            "progress" => Self::Progress,
            "reach" => Self::Reach(offset()?),
            "tmp" => Self::Draft(stem.parse().ok()?),
            _ => return None,
        };
        (parsed.to_string() == name).then_some(parsed)
    }
}

impl fmt::Display for FileName {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Topic(id) => write!(out, "{:032x}.topic", id.0),
            Self::Segment(base) => write!(out, "{:020}.log", base.0),
            Self::Index(base) => write!(out, "{:020}.index", base.0),
            Self::Snapshot(end) => write!(out, "{:020}.snapshot", end.0),
            Self::Progress => out.write_str("compaction.progress"),
            Self::Reach(end) => write!(out, "{:020}.reach", end.0),
            Self::Draft(number) => write!(out, "{number:020}.tmp"),
        }
    }
}
