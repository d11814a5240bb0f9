//! Calls to other brokers that may each take a while. A connection answers in order, so each call has
//! one to itself.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use metadata::BrokerState;
use parking_lot::Mutex;
use protocol::{BrokerId, Request};
use rpc::Peer;
use tokio::sync::Semaphore;
use tokio::time::timeout;
use tracing::debug;

use crate::Broker;

/// To each broker. Further calls wait for their turn.
const MAX_CONNECTIONS: usize = 64;
/// Longer than the other side holds a request.
const PATIENCE: Duration = Duration::from_secs(5);
const FIRST_PAUSE: Duration = Duration::from_millis(2);
const MAX_PAUSE: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Peers(Mutex<BTreeMap<BrokerId, Arc<Pool>>>);

struct Pool {
    turns: Semaphore,
    idle: Mutex<Vec<Peer>>,
}

impl Default for Pool {
    fn default() -> Self {
        Self { turns: Semaphore::new(MAX_CONNECTIONS), idle: Mutex::default() }
    }
}

impl Peers {
    /// `None` if the call fails, or the broker is fenced. It may still have its effect.
    pub async fn call<R: Request>(
        &self,
        broker: &Broker,
        id: BrokerId,
        request: &R,
    ) -> Option<R::Reply> {
        let pool = self.0.lock().entry(id).or_default().clone();
        let call = async {
            let _turn = pool.turns.acquire().await;
            let idle = pool.idle.lock().pop();
            let mut peer = idle.or_else(|| broker.peer(id))?;
            let reply = peer.call(request, PATIENCE).await;
            let reply =
                reply.inspect_err(|error| debug!("{} to broker {id}: {error}", R::API.name));
            Some((reply.ok()?, pool.idle.lock().push(peer)).0)
        };
        let is_fenced = |_: &_| {
            let view = broker.view.load();
            view.image.brokers.get(&id).is_none_or(|it| it.state == BrokerState::Fenced)
        };
        let reply = tokio::select! {
            biased;
            reply = call => reply,
            () = broker.status.wait_until(is_fenced) => None,
        };
        if reply.is_none() {
            // They lead to the same process.
            pool.idle.lock().clear();
        }
        reply
    }
}

/// The pauses between attempts. They grow, and new metadata ends one.
pub struct Pauses(Duration);

impl Pauses {
    pub fn new() -> Self {
        Self(FIRST_PAUSE)
    }

    pub async fn take(&mut self, broker: &Broker) {
        let seen = broker.status.read(|status| status.metadata_offset);
        let _ = timeout(self.0, broker.status.wait_until(|it| it.metadata_offset != seen)).await;
        self.0 = MAX_PAUSE.min(self.0 * 2);
    }
}
