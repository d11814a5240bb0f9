//! Consumer groups of both protocols, whose members come and go, and commit all the time.

mod book;
mod classic;
mod consumer;
mod line;
mod member;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use protocol::messages::{OFFSETS_TOPIC, OffsetFetchGroup, OffsetFetchRequest};
use protocol::{BrokerId, PartitionId};
use tokio::time::sleep;

use crate::clients::Office;
use crate::cluster::Cluster;
use crate::dice::Random;
use crate::setup::{FLEETING, has_plain_clients};
use crate::trace;
use book::Book;
use line::Line;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Protocol {
    Classic,
    Consumer,
}

#[derive(Debug, Default)]
struct Seat {
    epoch: i32,
    owned: Vec<PartitionId>,
    since_ms: u64,
    /// The member's last heartbeat went well.
    is_confirmed: bool,
}

pub struct Group {
    office: Arc<Office>,
    name: String,
    /// Each new member speaks any of them.
    protocols: &'static [Protocol],
    topics: Vec<String>,
    session_ms: u64,
    rebalance_ms: u64,
    slots: usize,
    /// A commit that the next soon replaces could be lost unseen, so some groups skip most.
    commit_percent: usize,
    seats: Mutex<BTreeMap<usize, Seat>>,
    /// How many partitions the leader of each classic generation knew of.
    assigned: Mutex<BTreeMap<i32, usize>>,
    book: Mutex<Book>,
    /// Each partition's latest commit that a read has been held against.
    verified: Mutex<BTreeMap<PartitionId, i64>>,
}

/// One of each protocol, or one that mixes them, or all three.
pub fn start(cluster: &Cluster, office: &Arc<Office>, mut random: Random) -> Vec<Arc<Group>> {
    let Some(session_ms) = cluster.setup.group_session_ms else { return Vec::new() };
    trace::count("runs with groups", 1);
    let kinds: [(&str, &[Protocol]); 3] = [
        ("classic", &[Protocol::Classic]),
        ("consumer", &[Protocol::Consumer]),
        ("mixed", &[Protocol::Classic, Protocol::Consumer]),
    ];
    let topics = cluster.setup.topics.iter().map(|it| it.0).filter(|it| has_plain_clients(it));
    let mut groups = Vec::new();
    for &(name, protocols) in random.pick(&[&kinds[..2], &kinds[2..], &kinds[2..], &kinds]) {
        let group = Arc::new(Group {
            office: office.clone(),
            name: name.to_owned(),
            protocols,
            topics: topics.clone().map(str::to_owned).collect(),
            session_ms,
            rebalance_ms: random.between(session_ms / 2, 2 * session_ms),
            slots: random.pick(&[2, 2, 3]),
            commit_percent: random.pick(&[10, 100, 100]),
            seats: Mutex::default(),
            assigned: Mutex::default(),
            book: Mutex::default(),
            verified: Mutex::default(),
        });
        for slot in 0..group.slots {
            cluster.clients.spawn(member::occupy(group.clone(), slot, random.fork()));
        }
        cluster.clients.spawn(group.clone().watch_offsets(random.fork()));
        groups.push(group);
    }
    groups
}

impl Group {
    /// Those that are never deleted. Of the others, it is only checked that a topic made again
    /// shows none of the last one's offsets.
    fn partitions(&self) -> Vec<PartitionId> {
        let image = self.office.image.lock();
        let lasting = self.topics.iter().filter(|&name| name != FLEETING);
        let topics = lasting.filter_map(|name| image.topic_named(name));
        let mut all = Vec::from_iter(topics.flat_map(|it| it.each_partition()).map(|it| it.0));
        all.sort();
        all
    }

    /// By the newest metadata that any broker has, and Java's hash of the name.
    fn coordinator(&self) -> Option<BrokerId> {
        let hash = |hash: i32, byte| hash.wrapping_mul(31).wrapping_add(i32::from(byte));
        let hash = self.name.bytes().fold(0, hash).unsigned_abs() as usize;
        let image = self.office.image.lock();
        let partitions = &image.topic_named(OFFSETS_TOPIC)?.partitions;
        Some(partitions[hash % partitions.len()].leader)
    }

    fn judge(&self, id: PartitionId, verdict: Result<(), String>) {
        if let Err(why) = verdict {
            let image = self.office.image.lock();
            let topic = image.topics.get(&id.topic).map_or(FLEETING, |topic| &topic.name);
            trace::fail(format_args!("group {}, {topic}-{}: {why}", self.name, id.index));
        }
    }

    async fn watch_offsets(self: Arc<Self>, mut random: Random) {
        let mut line = Line::new(&self, random.fork());
        loop {
            self.read_offsets(&mut line).await;
            sleep(Duration::from_millis(random.spread(50, 1600))).await;
        }
    }

    /// A coordinator that was deposed before it was asked may show old offsets, as in Kafka.
    async fn read_offsets(&self, line: &mut Line) {
        let broker = BrokerId(line.find().await);
        let is_current = self.coordinator() == Some(broker);
        let due = |id| (id, if is_current { self.book.lock().latest(id) } else { -1 });
        let mut due = BTreeMap::from_iter(self.partitions().into_iter().map(due));
        let all =
            OffsetFetchGroup { group_id: self.name.clone(), topics: None, ..Default::default() };
        let request = OffsetFetchRequest { groups: vec![all], ..Default::default() };
        let reply = line.call(&request, Duration::ZERO, |reply| reply.groups[0].error).await;
        let Some(reply) = reply.map(|mut reply| reply.groups.remove(0)) else { return };
        self.accepts("OffsetFetch", reply.error, &[]);
        let mut shown = BTreeMap::new();
        for topic in &reply.topics {
            for partition in &topic.partitions {
                let id = PartitionId { topic: topic.id, index: partition.index };
                shown.insert(id, partition.offset.0);
                due.entry(id).or_insert(-1);
            }
        }
        for (&id, &due) in &due {
            let verdict = self.book.lock().read(id, shown.get(&id).copied().unwrap_or(-1), due);
            self.judge(id, verdict);
        }
        if is_current {
            trace::count("reads of committed offsets checked", 1);
            self.verified.lock().append(&mut due);
        }
    }

    /// Commits from now on have this offset, or a higher one.
    pub fn next_commit(&self) -> i64 {
        self.book.lock().next_offset()
    }

    /// Settled, every member is in one epoch, and every partition has one owner, for longer than a
    /// session. Each has committed since `commit`, and had that read back.
    pub fn unsettled(&self, commit: i64) -> Option<String> {
        let (seats, verified, partitions) =
            (self.seats.lock(), self.verified.lock(), self.partitions());
        let mut owned = Vec::from_iter(seats.values().flat_map(|seat| &seat.owned).copied());
        owned.retain(|id| partitions.contains(id));
        owned.sort();
        let is_firm = |seat: &&Seat| {
            seat.is_confirmed
                && seats.values().all(|other| other.epoch == seat.epoch)
                && trace::now_ms() > seat.since_ms + self.session_ms * 3 / 2
        };
        if seats.values().filter(is_firm).count() < self.slots || owned != partitions {
            return Some(format!("group {} has not settled: {seats:?}", self.name));
        }
        let stuck = partitions.iter().find(|id| verified.get(id) < Some(&commit))?;
        Some(format!("group {} does not commit {stuck:?}", self.name))
    }
}
