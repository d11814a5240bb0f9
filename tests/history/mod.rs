//! What clients saw, what the replicas hold in the end, and whether the two agree.
//!
//! It is pure and uses only `std`, so that any driver of a cluster can share it.

use std::collections::BTreeMap;
use std::fmt;

/// Log lines in which a node itself owns up to a broken promise.
pub const ALARMS: &[&str] = &[
    "has lost committed records",
    "so committed records",
    "chosen uncleanly",
    "no replica has a sound copy",
];

/// A writer numbers its records from 0, in the order in which it first sends them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct RecordId {
    pub writer: u32,
    pub number: u64,
}

impl RecordId {
    /// The id, and then padding that follows from it.
    pub fn to_value(self) -> Vec<u8> {
        let padding = vec![self.number as u8; (self.number * 37 % 100) as usize];
        [&self.writer.to_be_bytes()[..], &self.number.to_be_bytes(), &padding].concat()
    }

    pub fn from_value(value: &[u8]) -> Self {
        let writer = u32::from_be_bytes(value[..4].try_into().unwrap());
        let record = Self { writer, number: u64::from_be_bytes(value[4..12].try_into().unwrap()) };
        assert_eq!(value, record.to_value(), "{record} is damaged");
        record
    }
}

/// A client's word that a record is at an offset.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sighting {
    pub offset: i64,
    pub record: RecordId,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Entry {
    pub offset: i64,
    pub leader_epoch: i32,
    pub record: RecordId,
}

/// Of one partition.
#[derive(Clone, Debug, Default)]
pub struct History {
    /// How many records each writer has sent, with whatever outcome.
    pub sent: BTreeMap<u32, u64>,
    pub acknowledged: Vec<Sighting>,
    /// For each consumer, in the order of reading.
    pub consumed: Vec<Vec<Sighting>>,
    /// The ends that leaders showed to one observer, which never went back to an older epoch.
    pub visible_ends: Vec<i64>,
    /// The rest is from after the faults have stopped.
    pub leader: i32,
    /// Records below it have been deleted on purpose.
    pub log_start: i64,
    pub isr: Vec<i32>,
    /// Each replica's log below the watermark. The leader's is the final log.
    pub replicas: BTreeMap<i32, Vec<Entry>>,
    /// Only for a compacted partition: the offsets at which keys have their last values.
    pub last_values: Option<Vec<i64>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Witness {
    Writer,
    Consumer,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Fault {
    Lost { by: Witness, seen: Sighting },
    Moved { by: Witness, seen: Sighting, now_at: i64 },
    Duplicated { record: RecordId, first_at: i64, again_at: i64 },
    Reordered { record: RecordId, at: i64, after: RecordId },
    NeverSent { record: RecordId, at: i64 },
    GapInLog { expected: i64, found: i64 },
    ConsumerJumped { from: i64, to: i64 },
    ReplicaDiffers { replica: i32, leaders: Option<Entry>, own: Option<Entry> },
    EndMovedBack { from: i64, to: i64 },
    OutOfIsr { replica: i32 },
    LastValueLost { replica: i32, offset: i64 },
}

impl History {
    pub fn faults(&self) -> Vec<Fault> {
        if let Some(last_values) = &self.last_values {
            return self.faults_despite_compaction(last_values);
        }
        let log = self.replicas.get(&self.leader).map_or(&[][..], Vec::as_slice);
        let mut faults = Vec::new();
        let offsets = self.check_log(log, &mut faults);
        self.check_sightings(&offsets, &mut faults);
        self.check_ends(log, &mut faults);
        self.check_replicas(log, &mut faults);
        faults
    }

    /// Each replica may lack other records than its neighbour, so each counts as one more consumer.
    fn faults_despite_compaction(&self, last_values: &[i64]) -> Vec<Fault> {
        let (mut all, mut faults) = (self.clone(), Vec::new());
        for (&replica, log) in &self.replicas {
            let seen = log.iter().map(|it| Sighting { offset: it.offset, record: it.record });
            all.consumed.push(seen.collect());
            let is_lost =
                |&&at: &&i64| at >= self.log_start && log.iter().all(|it| it.offset != at);
            let lost = last_values.iter().filter(is_lost);
            faults.extend(lost.map(|&offset| Fault::LastValueLost { replica, offset }));
        }
        faults.extend(all.contradictions());
        faults.retain(|fault| !matches!(fault, Fault::ConsumerJumped { from, to } if to > from));
        let fallen = self.visible_ends.windows(2).filter(|ends| ends[1] < ends[0]);
        faults.extend(fallen.map(|ends| Fault::EndMovedBack { from: ends[0], to: ends[1] }));
        faults
    }

    /// For a partition that was deleted: what the clients saw must fit into one log.
    pub fn contradictions(&self) -> Vec<Fault> {
        let seen = self.acknowledged.iter().chain(self.consumed.iter().flatten());
        let seen = seen.filter(|seen| seen.offset >= self.log_start);
        let by_offset = BTreeMap::from_iter(seen.map(|seen| (seen.offset, seen.record)));
        let entry = |(offset, record)| Entry { offset, leader_epoch: -1, record };
        let mut faults = Vec::new();
        let offsets =
            self.check_log(&Vec::from_iter(by_offset.into_iter().map(entry)), &mut faults);
        self.check_sightings(&offsets, &mut faults);
        faults.retain(|fault| !matches!(fault, Fault::GapInLog { .. }));
        faults
    }

    /// Returns where each record first is.
    fn check_log(&self, log: &[Entry], faults: &mut Vec<Fault>) -> BTreeMap<RecordId, i64> {
        let (mut offsets, mut latest, mut expected) =
            (BTreeMap::new(), BTreeMap::new(), self.log_start);
        for &Entry { offset: at, record, .. } in log {
            if at != expected {
                faults.push(Fault::GapInLog { expected, found: at });
            }
            expected = at + 1;
            if self.sent.get(&record.writer).is_none_or(|&count| record.number >= count) {
                faults.push(Fault::NeverSent { record, at });
            }
            if let Some(&first_at) = offsets.get(&record) {
                faults.push(Fault::Duplicated { record, first_at, again_at: at });
                continue;
            }
            offsets.insert(record, at);
            if let Some(after) = latest.insert(record.writer, record).filter(|&it| it > record) {
                faults.push(Fault::Reordered { record, at, after });
            }
        }
        offsets
    }

    fn check_sightings(&self, offsets: &BTreeMap<RecordId, i64>, faults: &mut Vec<Fault>) {
        let acknowledged = self.acknowledged.iter().map(|&seen| (Witness::Writer, seen));
        let consumed = self.consumed.iter().flatten().map(|&seen| (Witness::Consumer, seen));
        for (by, seen) in acknowledged.chain(consumed).filter(|it| it.1.offset >= self.log_start) {
            match offsets.get(&seen.record) {
                None => faults.push(Fault::Lost { by, seen }),
                Some(&now_at) if now_at != seen.offset => {
                    faults.push(Fault::Moved { by, seen, now_at });
                }
                Some(_) => {}
            }
        }
        for pair in self.consumed.iter().flat_map(|sightings| sightings.windows(2)) {
            let (from, to) = (pair[0].offset, pair[1].offset);
            if to != from + 1 {
                faults.push(Fault::ConsumerJumped { from, to });
            }
        }
    }

    fn check_ends(&self, log: &[Entry], faults: &mut Vec<Fault>) {
        let final_end = log.last().map_or(self.log_start, |last| last.offset + 1);
        let later_ends = self.visible_ends.iter().skip(1).chain([&final_end]);
        for (&from, &to) in self.visible_ends.iter().zip(later_ends) {
            if to < from {
                faults.push(Fault::EndMovedBack { from, to });
            }
        }
    }

    fn check_replicas(&self, log: &[Entry], faults: &mut Vec<Fault>) {
        for (&replica, copy) in &self.replicas {
            if let Some(at) = (0..log.len().max(copy.len())).find(|&at| log.get(at) != copy.get(at))
            {
                let (leaders, own) = (log.get(at).copied(), copy.get(at).copied());
                faults.push(Fault::ReplicaDiffers { replica, leaders, own });
            }
            if !self.isr.contains(&replica) {
                faults.push(Fault::OutOfIsr { replica });
            }
        }
    }
}

impl fmt::Display for RecordId {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "record {} of writer {}", self.number, self.writer)
    }
}

impl fmt::Display for Witness {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(if *self == Self::Writer { "acknowledged" } else { "consumed" })
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Lost { by, seen: Sighting { offset, record } } => {
                write!(out, "{record} was {by} at offset {offset}, and is lost")
            }
            Self::Moved { by, seen: Sighting { offset, record }, now_at } => {
                write!(out, "{record} was {by} at offset {offset}, and is now at {now_at}")
            }
            Self::Duplicated { record, first_at, again_at } => {
                write!(out, "{record} is at offset {first_at}, and again at {again_at}")
            }
            Self::Reordered { record, at, after } => {
                write!(out, "{record} is at offset {at}, after {after}")
            }
            Self::NeverSent { record, at } => write!(out, "{record} at offset {at} was never sent"),
            Self::GapInLog { expected, found } => {
                write!(out, "the log has offset {found} where {expected} belongs")
            }
            Self::ConsumerJumped { from, to } => {
                write!(out, "a consumer was shown offset {to} after {from}")
            }
            Self::ReplicaDiffers { replica, leaders, own } => {
                write!(out, "replica {replica} has {own:?} where the leader has {leaders:?}")
            }
            Self::EndMovedBack { from, to } => {
                write!(out, "the visible end moved back from {from} to {to}")
            }
            Self::OutOfIsr { replica } => write!(out, "replica {replica} is not back in the ISR"),
            Self::LastValueLost { replica, offset } => {
                write!(out, "replica {replica} lacks offset {offset}, the last value of its key")
            }
        }
    }
}
