//! Clients, which speak Kafka's protocol and know only what it tells them.

mod connection;
mod keyed;
mod reader;
mod writer;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::time::Duration;

use host::{Host, Watch};
use metadata::Image;
use parking_lot::Mutex;
use protocol::messages::{MetadataPartition, MetadataRequest, MetadataRequestTopic};
use protocol::{PartitionId, Request};
use tokio::task::AbortHandle;
use tokio::time::{sleep, timeout};

use crate::cluster::Cluster;
use crate::dice::Random;
use crate::history::History;
use crate::setup::{FLEETING, has_plain_clients};
use crate::trace;
pub use connection::Connection;
pub use reader::EARLIEST;

/// Most writes come around the faults, where they matter.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Pace {
    #[default]
    Calm,
    /// For that partition alone.
    Busy(PartitionId),
    /// Writers finish what they have begun.
    Over,
}

/// What all clients share.
pub struct Office {
    host: Host,
    pub brokers: Vec<i32>,
    pub patience: Duration,
    pub pace: Watch<Pace>,
    pub next_client: AtomicU32,
    /// The oracle's, for what groups would otherwise ask the brokers all the time.
    pub image: Mutex<Image>,
    /// Only these may ever send a damaged batch.
    pub corrupted: Mutex<BTreeSet<i32>>,
}

impl Office {
    pub async fn connect(&self, broker: i32) -> Option<Connection> {
        Connection::open(&self.host, broker, self.patience).await
    }

    /// One attempt, at that broker.
    pub async fn call<R: Request>(&self, broker: i32, request: &R) -> Option<R::Reply> {
        self.connect(broker).await?.call(request).await
    }
}

/// The clients of one partition, and what they have seen.
pub struct Desk {
    pub office: Arc<Office>,
    pub id: PartitionId,
    pub topic: String,
    pub history: Mutex<History>,
    pub progress: Mutex<Progress>,
}

#[derive(Default)]
pub struct Progress {
    /// When the latest acks=all write to be acknowledged was first sent.
    pub acknowledged_since_ms: u64,
    pub busy_writers: usize,
    pub consumed_to: i64,
    /// The last offset of each producer that the partition has forgotten.
    pub forgotten: Vec<i64>,
    leader_epoch: i32,
}

impl Desk {
    pub fn count_acknowledged(&self) {
        trace::count("records acknowledged", self.history.lock().acknowledged.len() as u64);
    }

    /// Waits for about as long as the pace says, and less if that changes.
    async fn dawdle(&self, busy_ms: u64, calm_ms: u64, random: &mut Random) {
        let own = |&pace: &Pace| (pace == Pace::Busy(self.id), pace == Pace::Over);
        let before @ (is_busy, _) = self.office.pace.read(own);
        let most_ms = if is_busy { busy_ms } else { calm_ms };
        let change = self.office.pace.wait_until(|now| own(now) != before);
        let _ = timeout(Duration::from_millis(random.between(1, most_ms)), change).await;
    }

    /// Asks until some broker names a leader. Like a real client, it never goes back to an older one.
    async fn look_up(&self, random: &mut Random) -> MetadataPartition {
        let topics = Some(vec![MetadataRequestTopic { id: self.id.topic, name: None }]);
        let request = MetadataRequest { topics, ..Default::default() };
        for backoff_ms in (0..).map(|attempt| (4u64 << attempt.min(7)).min(400)) {
            sleep(Duration::from_millis(random.between(1, backoff_ms))).await;
            let asked = self.office.call(random.pick(&self.office.brokers), &request);
            let reply = timeout(Duration::from_millis(200), asked).await.ok().flatten();
            let mut partitions =
                reply.into_iter().flat_map(|it| it.topics).flat_map(|it| it.partitions);
            if let Some(found) =
                partitions.find(|it| it.index == self.id.index && it.leader.is_some())
                && let epoch = &mut self.progress.lock().leader_epoch
                && found.leader_epoch.0 >= *epoch
            {
                *epoch = found.leader_epoch.0;
                return found;
            }
        }
        unreachable!()
    }
}

pub struct Workload {
    pub office: Arc<Office>,
    pub desks: BTreeMap<PartitionId, (Arc<Desk>, Vec<AbortHandle>)>,
    metadata_offset: u64,
    random: Random,
}

impl Workload {
    pub fn new(cluster: &Cluster, random: Random) -> Self {
        let office = Arc::new(Office {
            host: cluster.clients.host.clone(),
            brokers: cluster.setup.brokers.clone(),
            patience: Duration::from_millis(cluster.setup.client_patience_ms),
            pace: Watch::default(),
            next_client: 0.into(),
            image: Mutex::default(),
            corrupted: Mutex::default(),
        });
        Self { office, desks: BTreeMap::new(), metadata_offset: 0, random }
    }

    /// Gives each new partition its clients, and stops those of deleted ones.
    pub fn follow_topics(&mut self, cluster: &Cluster) {
        let image = &cluster.oracle.image;
        if std::mem::replace(&mut self.metadata_offset, image.offset) == image.offset {
            return;
        }
        *self.office.image.lock() = image.clone();
        for (_, (desk, tasks)) in self.desks.extract_if(.., |&id, _| image.partition(id).is_none())
        {
            if desk.topic != FLEETING {
                trace::fail(format_args!("topic {} has vanished", desk.topic));
            }
            tasks.iter().for_each(AbortHandle::abort);
            for fault in desk.history.lock().contradictions() {
                trace::fail(format_args!("{}-{}: {fault}", desk.topic, desk.id.index));
            }
            trace::count("topics deleted", 1);
            desk.count_acknowledged();
        }
        for topic in image.topics.values().filter(|topic| has_plain_clients(&topic.name)) {
            for (id, _) in topic.each_partition() {
                if !self.desks.contains_key(&id) {
                    self.open_desk(cluster, id, &topic.name);
                }
            }
        }
    }

    fn open_desk(&mut self, cluster: &Cluster, id: PartitionId, topic: &str) {
        let (office, history, progress) = (self.office.clone(), Mutex::default(), Mutex::default());
        let desk = Arc::new(Desk { office, id, topic: topic.to_owned(), history, progress });
        let (clients, random, mut tasks) = (&cluster.clients, &mut self.random, Vec::new());
        for _ in 0..random.between(1, 2) {
            tasks.push(clients.spawn(writer::write_idempotently(desk.clone(), random.fork())));
        }
        if random.percent(50) {
            tasks.push(clients.spawn(writer::write_carelessly(desk.clone(), random.fork())));
        }
        tasks.push(clients.spawn(reader::consume(desk.clone(), random.fork())));
        // ListOffsets goes by name, which a topic made again shares with the deleted one.
        if topic != FLEETING {
            tasks.push(clients.spawn(reader::watch_end(desk.clone(), random.fork())));
        }
        self.desks.insert(id, (desk, tasks));
    }
}
