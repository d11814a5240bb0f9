//! One coordinator with its log, its clock and its cluster.

use std::collections::{BTreeMap, BTreeSet};

use metadata::settings::{GroupsConfig, Layers, Overrides, Settings};
use metadata::{Image, Record};
use protocol::messages::*;
use protocol::records::{self, Batch, Codec, Records};
use protocol::{ErrorCode, Offset, PartitionId, TopicId, Uuid};
use tidemark_coordinator::{Assignment, Caller, Deferred, Effects, Groups, Loader, Step, Ticket};

pub const GROUP: &str = "g";
pub const OK: ErrorCode = ErrorCode::NONE;
pub const EPOCH_MS: i64 = 1_700_000_000_000;

pub type Entry = (Vec<u8>, Option<Vec<u8>>);

pub struct World {
    pub image: Image,
    pub config: GroupsConfig,
    pub now_ms: u64,
    pub can_write: bool,
    pub max_batch_bytes: usize,
    pub log: Vec<Batch<'static>>,
    pub notes: Vec<String>,
    pub replies: BTreeMap<Ticket, Deferred>,
    /// While set, the runs of assignors gather in `assignments`.
    pub assigns_slowly: bool,
    pub assignments: Vec<Assignment>,
    groups: Option<Groups>,
    issued: u64,
}

pub fn caller(version: i16) -> Caller<'static> {
    Caller { version, client_id: "client", client_host: "/host" }
}

impl World {
    /// With a topic `t` of four partitions. Settings are `key=value`, separated by white space.
    pub fn new(settings: &str) -> Self {
        let text = format!(
            "group.initial.rebalance.delay.ms=0 group.consumer.assignment.interval.ms=0 {settings}"
        );
        let pairs = text.split_whitespace().map(|pair| pair.split_once('=').unwrap());
        let node =
            &Settings::parse(pairs.map(|(key, value)| (key.into(), value.into()))).unwrap().0;
        let none = &Overrides::new();
        let mut world = Self {
            image: Image::default(),
            config: Layers { node, cluster: none, broker: none }.groups_config(),
            now_ms: 0,
            can_write: true,
            max_batch_bytes: 1 << 20,
            log: Vec::new(),
            notes: Vec::new(),
            replies: BTreeMap::new(),
            assigns_slowly: false,
            assignments: Vec::new(),
            groups: None,
            issued: 0,
        };
        world.fail_over();
        world.grow_topic("t", 4);
        world
    }

    fn with_step<T>(&mut self, act: impl FnOnce(&mut Option<Groups>, &mut Step<'_>) -> T) -> T {
        let (mut out, wall_ms) = (Effects::default(), EPOCH_MS + self.now_ms as i64);
        let mut step = Step {
            image: &self.image,
            config: &self.config,
            now_ms: self.now_ms,
            wall_ms,
            max_batch_bytes: self.max_batch_bytes,
            can_write: self.can_write,
            out: &mut out,
        };
        let result = act(&mut self.groups, &mut step);
        assert!(self.can_write || out.journal.is_empty(), "it wrote, though it cannot");
        for records in out.journal.batches(self.max_batch_bytes) {
            self.log.push(Batch::build(wall_ms, &records, Codec::None.into()).unwrap());
        }
        self.notes.append(&mut out.notes);
        for (ticket, reply) in out.replies {
            assert!(self.replies.insert(ticket, reply).is_none(), "{ticket:?} was answered twice");
        }
        self.assignments.append(&mut out.assignments);
        if !self.assigns_slowly && !self.assignments.is_empty() {
            self.finish_assignments();
        }
        result
    }

    /// Those that have begun so far, in order.
    pub fn finish_assignments(&mut self) {
        for assignment in std::mem::take(&mut self.assignments) {
            self.step(|groups, _| groups.note_assigned(assignment.run()));
            self.pass(0);
        }
    }

    pub fn step<T>(&mut self, act: impl FnOnce(&mut Groups, &mut Step<'_>) -> T) -> T {
        self.with_step(|groups, step| act(groups.as_mut().unwrap(), step))
    }

    /// Ticks at every deadline on the way.
    pub fn pass(&mut self, ms: u64) {
        let until_ms = self.now_ms + ms;
        while let due_ms = self.step(|groups, _| groups.next_deadline_ms())
            && due_ms <= until_ms
            && self.can_write
        {
            self.now_ms = self.now_ms.max(due_ms);
            self.step(Groups::tick);
        }
        self.now_ms = until_ms;
    }

    /// A new coordinator takes over from the log.
    pub fn fail_over(&mut self) {
        let mut loader = Loader::default();
        self.log.iter().for_each(|batch| loader.replay(batch).unwrap());
        self.issued += 1;
        let seed = u128::from(self.issued) << 64;
        self.with_step(|groups, step| *groups = Some(loader.finish(seed, step)));
        self.pass(0);
    }

    pub fn entries(&self) -> Vec<Entry> {
        let records = self.log.iter().flat_map(|batch| Records(&batch.payload).map(Result::unwrap));
        records.map(|it| (it.key.unwrap().to_vec(), it.value.map(<[u8]>::to_vec))).collect()
    }

    /// Keeps each key's last value, in an order that `salt` picks, with gaps between offsets.
    pub fn compact(&mut self, keeps_tombstones: bool, salt: u8) {
        let mut last = Vec::from_iter(BTreeMap::from_iter(self.entries()));
        last.retain(|(_, value)| keeps_tombstones || value.is_some());
        last.sort_by_key(|(key, _)| key.iter().fold(salt, |it, byte| it.wrapping_mul(31) ^ byte));
        let batches = (0..).zip(&last).map(|(at, (key, value))| {
            let record = records::Record {
                key: Some(key),
                value: value.as_deref(),
                ..records::Record::new(3, &[])
            };
            let mut batch = Batch::build(0, &[record], Codec::None.into()).unwrap();
            batch.header.base_offset = Offset(at * 10);
            batch
        });
        self.log = batches.collect();
    }

    pub fn live_keys(&self) -> usize {
        BTreeMap::from_iter(self.entries()).into_values().flatten().count()
    }

    pub fn ticket(&mut self) -> Ticket {
        self.issued += 1;
        Ticket(self.issued)
    }

    pub fn topic_id(&self, name: &str) -> TopicId {
        self.image.topic_ids[name]
    }

    /// Makes it, if need be.
    pub fn grow_topic(&mut self, name: &str, count: i32) {
        if self.image.topic_named(name).is_none() {
            let id = Uuid(u128::from(self.image.offset) + 1);
            self.image.apply(Record::Topic { id, name: name.into() }).unwrap();
        }
        for index in 0..count {
            let id = PartitionId { topic: self.topic_id(name), index };
            self.image.apply(Record::Partition { id, state: Default::default() }).unwrap();
        }
        self.announce(name);
    }

    pub fn delete_topic(&mut self, name: &str) {
        self.image.apply(Record::RemoveTopic(self.topic_id(name))).unwrap();
        self.announce(name);
    }

    fn announce(&mut self, name: &str) {
        self.step(|groups, _| groups.note_topics(&BTreeSet::from([name.into()])));
        self.pass(0);
    }

    /// As `type state`, or empty if there is no group.
    pub fn state(&mut self) -> String {
        let listed = self.step(|groups, _| groups.list(&Default::default()));
        let group = listed.into_iter().find(|it| it.group_id == GROUP);
        group.map(|it| format!("{} {}", it.group_type, it.state)).unwrap_or_default()
    }

    /// Takes the lines that were logged for rebalances.
    pub fn rebalances(&mut self) -> Vec<String> {
        self.notes.drain(..).filter(|line| line.contains("rebalancing")).collect()
    }

    pub fn commit(
        &mut self,
        member: (&str, i32),
        topic: &str,
        index: i32,
        offset: i64,
    ) -> ErrorCode {
        let request = commit_request(member, topic, index, offset);
        self.step(|groups, step| groups.commit(&request, 9, step)).topics[0].partitions[0].error
    }

    /// Each as `topic-index@offset`.
    pub fn offsets(&mut self) -> Vec<String> {
        let all = OffsetFetchGroup { group_id: GROUP.into(), ..Default::default() };
        let topics = self.step(|groups, step| groups.fetch(&all, 9, step.image)).unwrap();
        let each =
            topics.iter().flat_map(|topic| topic.partitions.iter().map(move |it| (topic, it)));
        each.map(|(topic, it)| format!("{}-{}@{}", topic.name, it.index, it.offset)).collect()
    }
}

/// A committer that is no member.
pub const OUTSIDER: (&str, i32) = ("", -1);

pub fn commit_request(
    member: (&str, i32),
    topic: &str,
    index: i32,
    offset: i64,
) -> OffsetCommitRequest {
    let partitions = vec![CommitPartition { index, offset: Offset(offset), ..Default::default() }];
    OffsetCommitRequest {
        group_id: GROUP.into(),
        member_id: member.0.into(),
        generation: member.1,
        topics: vec![CommitTopic { name: topic.into(), partitions, ..Default::default() }],
        ..Default::default()
    }
}
