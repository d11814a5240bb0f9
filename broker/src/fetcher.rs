//! A follower's fetch stream to one leader. [`protocol::node::ReplicaFetch`] describes it.

use std::collections::{BTreeMap, BTreeSet};
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use host::{BoxFuture, Watch};
use protocol::node::{AdvertisedListener, ReplicaFetch, ReplicaFetchReply};
use protocol::{BrokerEpoch, BrokerId, PartitionId};
use rpc::{CallError, Connection};
use tokio::time::{Instant, sleep, sleep_until, timeout};
use tracing::{debug, warn};

use crate::Broker;
use crate::partition::{Followed, Partition};

/// A new leader holds its clients until it has our report, so the first retries come quickly.
const FIRST_BACKOFF: Duration = Duration::from_millis(1);
const MAX_BACKOFF: Duration = Duration::from_millis(100);
const FAULT_BACKOFF: Duration = Duration::from_secs(1);
const CONNECT_PATIENCE: Duration = Duration::from_secs(2);
/// Beyond the long poll's own wait.
const REPLY_PATIENCE: Duration = Duration::from_secs(15);
/// A dead leader is replaced well before this, and needs no warning.
const COMPLAINT_DELAY: Duration = Duration::from_secs(5);
/// The long poll, and the request that interrupts it.
const MAX_IN_FLIGHT: i32 = 2;
/// After a poll that brought nothing, the next waits this many times as long. Any news ends a wait,
/// so its length decides only how soon a dead connection is noticed.
const IDLE_WAIT_FACTOR: u32 = 8;
const MAX_IDLE_WAIT: Duration = Duration::from_secs(4);

/// Partitions to follow from now on, or with `None` to drop.
pub type Orders = Watch<BTreeMap<PartitionId, Option<Arc<Partition>>>>;

struct Following {
    partition: Arc<Partition>,
    backoff: Duration,
}

pub struct Fetcher {
    broker: Arc<Broker>,
    epoch: BrokerEpoch,
    leader: BrokerId,
    listener: AdvertisedListener,
    orders: Arc<Orders>,
    following: BTreeMap<PartitionId, Following>,
    /// To be named in the next request.
    due: Vec<PartitionId>,
    forgotten: Vec<PartitionId>,
    resting: BTreeSet<(Instant, PartitionId)>,
    /// Each is due when its records are synced. The others go on meanwhile.
    syncing: FuturesUnordered<BoxFuture<'static, PartitionId>>,
}

impl Fetcher {
    pub fn new(
        broker: Arc<Broker>,
        epoch: BrokerEpoch,
        leader: BrokerId,
        listener: AdvertisedListener,
        orders: Arc<Orders>,
    ) -> Self {
        let (following, resting) = (BTreeMap::new(), BTreeSet::new());
        Self {
            broker,
            epoch,
            leader,
            listener,
            orders,
            following,
            due: Vec::new(),
            forgotten: Vec::new(),
            resting,
            syncing: FuturesUnordered::new(),
        }
    }

    pub async fn run(mut self) {
        let (mut backoff, mut complain_at) =
            (FIRST_BACKOFF, Some(Instant::now() + COMPLAINT_DELAY));
        loop {
            let dial = Connection::open_at(
                &self.broker.host,
                &self.broker.identity,
                self.leader,
                &self.listener.name,
                &self.listener.address,
            );
            let error =
                match timeout(CONNECT_PATIENCE, dial).await.unwrap_or(Err(CallError::TimedOut)) {
                    Ok(connection) => {
                        let error = self.stream(connection).await;
                        (backoff, complain_at) =
                            (FIRST_BACKOFF, Some(Instant::now() + COMPLAINT_DELAY));
                        error
                    }
                    Err(error) => error,
                };
            let line = format!(
                "cannot fetch from broker {} at {}: {error}",
                self.leader, self.listener.address
            );
            match complain_at.take_if(|at| *at <= Instant::now()) {
                Some(_) => warn!("{line}; check its advertised.listeners"),
                None => debug!("{line}"),
            }
            sleep(backoff).await;
            backoff = (backoff * 2).min(MAX_BACKOFF);
        }
    }

    async fn stream(&mut self, mut connection: Connection) -> CallError {
        // The leader's memory of our positions ended with the last connection.
        self.due = self.following.keys().copied().collect();
        self.resting.clear();
        self.syncing.clear();
        let (orders, usual_wait) = (self.orders.clone(), self.broker.config.replica_fetch_wait_max);
        let idle_wait = usual_wait.max(MAX_IDLE_WAIT.min(usual_wait * IDLE_WAIT_FACTOR));
        let mut wait = usual_wait;
        let new_orders = || orders.wait_until(|orders| !orders.is_empty());
        let mut ordered = pin!(new_orders());
        let mut silence = pin!(sleep(wait + REPLY_PATIENCE));
        self.take_orders();
        loop {
            let has_room = connection.in_flight() < MAX_IN_FLIGHT;
            if has_room {
                let request = self.next_request(wait);
                if connection.in_flight() == 0
                    || !request.positions.is_empty()
                    || !request.forgotten.is_empty()
                {
                    connection.send(&request);
                }
            }
            let retry_at = self
                .resting
                .first()
                .map(|&(at, _)| at)
                .filter(|_| connection.in_flight() < MAX_IN_FLIGHT);
            tokio::select! {
                biased;
                () = &mut ordered => {
                    ordered.set(new_orders());
                    self.take_orders();
                }
                reply = connection.receive::<ReplicaFetch>() => match reply {
                    Ok(reply) => {
                        // An empty reply may also be that of an interrupted poll.
                        let is_idle = reply.partitions.is_empty() && connection.in_flight() == 0;
                        if is_idle {
                            connection.shrink();
                        }
                        wait = if is_idle { idle_wait } else { usual_wait };
                        self.absorb(reply);
                        silence.as_mut().reset(Instant::now() + wait + REPLY_PATIENCE);
                    }
                    Err(error) => return error,
                },
                Some(id) = self.syncing.next() => {
                    self.due.push(id);
                    while let Some(Some(id)) = self.syncing.next().now_or_never() {
                        self.due.push(id);
                    }
                }
                () = async { sleep_until(retry_at.unwrap_or_else(Instant::now)).await }, if retry_at.is_some() => {}
                () = &mut silence => return CallError::TimedOut,
            }
        }
    }

    fn take_orders(&mut self) {
        for (id, order) in self.orders.update(std::mem::take) {
            if let Some(partition) = order {
                self.following.insert(id, Following { partition, backoff: FIRST_BACKOFF });
                self.due.push(id);
            } else if self.following.remove(&id).is_some() {
                self.forgotten.push(id);
            }
        }
    }

    fn next_request(&mut self, wait: Duration) -> ReplicaFetch {
        while self.resting.first().is_some_and(|&(at, _)| at <= Instant::now()) {
            self.due.extend(self.resting.pop_first().map(|(_, id)| id));
        }
        let mut positions = Vec::with_capacity(self.due.len());
        let mut due = std::mem::take(&mut self.due);
        for id in due.drain(..) {
            match self.following.get(&id).map(|following| following.partition.position(self.leader))
            {
                Some(Some(position)) => positions.push(position),
                Some(None) => self.rest(id, None),
                None => {}
            }
        }
        self.due = due;
        let config = &self.broker.config;
        ReplicaFetch {
            id: config.node_id,
            epoch: self.epoch,
            max_wait_ms: wait.as_millis() as u32,
            max_bytes: config.replica_fetch_response_max_bytes,
            max_partition_bytes: config.replica_fetch_max_bytes,
            forgotten: std::mem::take(&mut self.forgotten),
            positions,
        }
    }

    fn rest(&mut self, id: PartitionId, fixed: Option<Duration>) {
        if let Some(Following { backoff, .. }) = self.following.get_mut(&id) {
            self.resting.insert((Instant::now() + fixed.unwrap_or(*backoff), id));
            *backoff = (*backoff * 3 / 2).min(MAX_BACKOFF);
        }
    }

    fn absorb(&mut self, reply: ReplicaFetchReply) {
        for data in reply.partitions {
            let id = data.position.partition;
            let Some(following) = self.following.get_mut(&id) else { continue };
            if data.is_awaited && !data.records.is_empty() {
                self.broker.replays.note_write(data.records.len());
            }
            match following.partition.follow(self.leader, &data) {
                _ if !data.ends_fetch => {}
                Followed::Again(synced) => {
                    following.backoff = FIRST_BACKOFF;
                    match synced {
                        // A replica whose sync fails goes offline, and then has no position.
                        Some(synced) => self.syncing.push(Box::pin(async move {
                            let _ = synced.outcome().await;
                            id
                        })),
                        None => self.due.push(id),
                    }
                }
                Followed::Shortly => self.rest(id, None),
                Followed::Later => {
                    if !data.records.is_empty() {
                        following.partition.make_way_if_full();
                    }
                    self.rest(id, Some(FAULT_BACKOFF));
                }
            }
        }
    }
}
