//! Giving up replicas' seats, many partitions to a request.

use std::sync::Arc;
use std::time::Duration;

use host::Watch;
use protocol::BrokerEpoch;
use protocol::node::{Resign, Resignation};
use tokio::sync::oneshot;

use crate::link::{Channel, Link};

const PATIENCE: Duration = Duration::from_secs(5);
const MAX_RESIGNATIONS_PER_REQUEST: usize = 10_000;

/// The controller's answer to one resignation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ruling {
    pub is_accepted: bool,
    /// The metadata shows it from this offset on.
    pub metadata_offset: u64,
}

/// Callers keep at most one resignation of each kind waiting for a partition.
#[derive(Default)]
pub struct Resignations {
    queue: Watch<Vec<(Resignation, oneshot::Sender<Ruling>)>>,
}

impl Resignations {
    /// It is queued at once, and sent even if the result is dropped. The result never comes if the
    /// broker stops first.
    pub fn submit(&self, resignation: Resignation) -> impl Future<Output = Ruling> + use<> {
        let (sender, receiver) = oneshot::channel();
        self.queue.update(|queue| queue.push((resignation, sender)));
        async {
            match receiver.await {
                Ok(ruling) => ruling,
                Err(_) => std::future::pending().await,
            }
        }
    }

    /// Sends each until it has a ruling. A second copy can cost a seat, but never a record.
    pub async fn run(&self, link: Arc<Link>, epoch: BrokerEpoch) {
        let (id, mut channel) = (link.identity.node_id, Channel::new(link));
        loop {
            self.queue.wait_until(|queue| !queue.is_empty()).await;
            let resignations: Vec<Resignation> = self.queue.read(|queue| {
                queue.iter().take(MAX_RESIGNATIONS_PER_REQUEST).map(|queued| queued.0).collect()
            });
            let count = resignations.len();
            let reply = channel.call(&Resign { id, epoch, resignations }, PATIENCE).await;
            let Some(reply) = reply.filter(|reply| reply.outcomes.len() == count) else {
                channel.back_off().await;
                continue;
            };
            let ruled: Vec<_> = self.queue.update(|queue| queue.drain(..count).collect());
            for ((_, sender), outcome) in ruled.into_iter().zip(reply.outcomes) {
                let is_accepted = !outcome.is_error();
                let _ = sender.send(Ruling { is_accepted, metadata_offset: reply.metadata_offset });
            }
        }
    }
}
