//! Which partition is fetched from which leader: one stream for each leader's process.

use std::collections::BTreeMap;
use std::sync::Arc;

use metadata::Image;
use protocol::{BrokerEpoch, BrokerId, LeaderEpoch, PartitionId};
use tokio::task::JoinHandle;

use crate::Broker;
use crate::fetcher::{Fetcher, Orders};
use crate::partition::Partition;

type Process = (BrokerId, BrokerEpoch);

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
    running: BTreeMap<Process, Running>,
    sources: BTreeMap<PartitionId, (Process, LeaderEpoch)>,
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
        let source = leader.map(|leader| ((leader.id, leader.epoch), state.leader_epoch));
        let source = source.zip(leader.and_then(|leader| leader.node_address()));
        let Some((source, address)) = source else { return self.stop_following(id) };
        match self.sources.insert(id, source) {
            Some(old) if old == source => return,
            Some((process, _)) => self.withdraw(id, process),
            None => {}
        }
        let running = self.running.entry(source.0).or_insert_with(|| {
            let orders = Arc::<Orders>::default();
            let fetcher = Fetcher::new(
                self.broker.clone(),
                self.epoch,
                state.leader,
                address.clone(),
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
        if let Some((process, _)) = self.sources.remove(&id) {
            self.withdraw(id, process);
        }
    }

    fn withdraw(&mut self, id: PartitionId, process: Process) {
        if let Some(running) = self.running.get_mut(&process) {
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
