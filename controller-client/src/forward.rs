//! Passing clients' requests to the active controller.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use protocol::node::Forward;
use protocol::{ErrorCode, Request};
use tokio::sync::Semaphore;

use crate::link::{Channel, Link};

/// Requests under way at once, each on its own connection. The controller commits them together.
const MAX_IN_FLIGHT: usize = 16;
const PATIENCE: Duration = Duration::from_secs(30);

pub struct Forwarder {
    link: Arc<Link>,
    turns: Semaphore,
    idle: Mutex<Vec<Channel>>,
}

impl Forwarder {
    pub fn new(link: Arc<Link>) -> Self {
        Self { link, turns: Semaphore::new(MAX_IN_FLIGHT), idle: Mutex::default() }
    }

    /// The reply, and the metadata offset at which the effect shows. As in Kafka, a request is sent
    /// again after a fail-over, so it may meet its own effect.
    pub async fn forward<R: Request>(
        &self,
        request: &R,
        api_version: i16,
    ) -> Result<(R::Reply, u64), ErrorCode> {
        let forward =
            Forward { api_key: R::API.key, api_version, body: R::API.encode(api_version, request) };
        let _turn = self.turns.acquire().await;
        let mut channel = self.idle.lock().pop().unwrap_or_else(|| Channel::new(self.link.clone()));
        let reply = loop {
            match channel.call(&forward, PATIENCE).await {
                Some(reply) if reply.error != ErrorCode::NOT_CONTROLLER => break reply,
                _ => channel.back_off().await,
            }
        };
        self.idle.lock().push(channel);
        if reply.error.is_error() {
            return Err(reply.error);
        }
        let body = R::API.reader(api_version, reply.body).read();
        Ok((body.map_err(|_| ErrorCode::UNKNOWN_SERVER_ERROR)?, reply.metadata_offset))
    }
}
