//! Which partition is fetched from which leader: to each leader's process, one stream for each
//! worker.

use std::collections::BTreeMap;
use std::sync::Arc;

use metadata::Image;
use protocol::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionId};
use tokio::task::JoinHandle;

use crate::Broker;
use crate::fetcher::{Fetcher, Orders};
use crate::partition::Partition;

/// More would only make each round of replication smaller.
const MAX_LANES: usize = 8;

/// A leader's process, and one of the streams to it.
type Lane = (BrokerId, BrokerEpoch, usize);

struct Running {
    orders: Arc<Orders>,
    /// Given all at once, so that they make one request.
    new_orders: BTreeMap<PartitionId, Option<Arc<Partition>>>,
    partitions: usize,
    task: JoinHandle<()>,
}

impl Drop for Running {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub struct Fetchers {
    broker: Arc<Broker>,
    epoch: BrokerEpoch,
    running: BTreeMap<Lane, Running>,
    sources: BTreeMap<PartitionId, (Lane, LeaderEpoch)>,
}

impl Fetchers {
    pub fn new(broker: Arc<Broker>, epoch: BrokerEpoch) -> Self {
        Self { broker, epoch, running: BTreeMap::new(), sources: BTreeMap::new() }
    }

    /// Follows the partition's leader, if that is another broker.
    pub fn follow(
        &mut self,
        partition: &Arc<Partition>,
        state: &metadata::Partition,
        image: &Image,
    ) {
        let id = partition.name.partition;
        let leader = image
            .brokers
            .get(&state.leader)
            .filter(|leader| leader.id != self.broker.config.node_id);
        let lane = lane_of(id, self.broker.workers.min(MAX_LANES));
        let source = leader.map(|leader| ((leader.id, leader.epoch, lane), state.leader_epoch));
        let source =
            source.zip(leader.and_then(|it| self.broker.identity.listener_among(&it.listeners)));
        let Some((source, listener)) = source else { return self.stop_following(id) };
        match self.sources.insert(id, source) {
            Some(old) if old == source => return,
            Some((lane, _)) => self.withdraw(id, lane),
            None => {}
        }
        let running = self.running.entry(source.0).or_insert_with(|| {
            let orders = Arc::<Orders>::default();
            let fetcher = Fetcher::new(
                self.broker.clone(),
                self.epoch,
                state.leader,
                listener.clone(),
                orders.clone(),
            );
            Running {
                orders,
                new_orders: BTreeMap::new(),
                partitions: 0,
                task: tokio::spawn(fetcher.run()),
            }
        });
        running.partitions += 1;
        running.new_orders.insert(id, Some(partition.clone()));
    }

    pub fn stop_following(&mut self, id: PartitionId) {
        if let Some((lane, _)) = self.sources.remove(&id) {
            self.withdraw(id, lane);
        }
    }

    fn withdraw(&mut self, id: PartitionId, lane: Lane) {
        if let Some(running) = self.running.get_mut(&lane) {
            running.partitions -= 1;
            running.new_orders.insert(id, None);
        }
    }

    /// Puts the calls so far into effect, and closes the streams that have nothing to fetch, such as
    /// one to a dead leader.
    pub fn give_orders(&mut self) {
        self.running.retain(|_, running| running.partitions > 0);
        for running in self.running.values_mut().filter(|it| !it.new_orders.is_empty()) {
            running.orders.update(|orders| orders.append(&mut running.new_orders));
        }
    }
}

/// Mixed, since leaders take a topic's partitions in turn, and each would else use few lanes.
fn lane_of(id: PartitionId, lanes: usize) -> usize {
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let mixed = (id.topic.0 as u64).wrapping_add(id.index as u64).wrapping_mul(GOLDEN_RATIO);
    (((mixed >> 32) * lanes as u64) >> 32) as usize
}

#[test]
fn a_leaders_partitions_use_every_lane() {
    for (brokers, lanes) in [(3, 1), (3, 3), (4, 4), (6, 2), (3, MAX_LANES)] {
        let led = (0..32).map(|n| PartitionId { topic: protocol::Uuid(7), index: n * brokers });
        let used = std::collections::BTreeSet::from_iter(led.map(|id| lane_of(id, lanes)));
        assert!(used.into_iter().eq(0..lanes), "{brokers} brokers, {lanes} lanes");
    }
}
