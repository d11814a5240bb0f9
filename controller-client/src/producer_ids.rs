//! Producer ids, taken from the controller a block at a time.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use protocol::BrokerEpoch;
use protocol::node::AllocateProducerIds;
use tokio::sync::Mutex;

use crate::link::{Channel, Link};

const PATIENCE: Duration = Duration::from_secs(5);

pub struct ProducerIds {
    state: Mutex<(Range<i64>, Channel)>,
}

impl ProducerIds {
    pub fn new(link: Arc<Link>) -> Self {
        Self { state: Mutex::new((0..0, Channel::new(link))) }
    }

    /// An id that the cluster has never given out.
    pub async fn next(&self, epoch: BrokerEpoch) -> i64 {
        let (block, channel) = &mut *self.state.lock().await;
        let request = AllocateProducerIds { id: channel.link.identity.node_id, epoch };
        loop {
            if let Some(id) = block.next() {
                return id;
            }
            match channel.call(&request, PATIENCE).await {
                Some(reply) if !reply.error.is_error() => {
                    *block = reply.first..reply.first.saturating_add(reply.count)
                }
                _ => channel.back_off().await,
            }
        }
    }
}
