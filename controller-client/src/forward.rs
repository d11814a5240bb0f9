//! Passing clients' requests to the active controller.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use protocol::node::{Forward, ForwardFor};
use protocol::{ErrorCode, Refusal, Request};
use tokio::sync::Semaphore;

use crate::link::{Channel, Link};

/// Requests under way at once, each on its own connection. The controller commits them together.
const MAX_IN_FLIGHT: usize = 16;
/// It bounds the Raft entry that one request can make.
const MAX_BODY_BYTES: usize = 4 << 20;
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
    ) -> Result<(R::Reply, u64), Refusal> {
        self.forward_in(None, request, api_version).await
    }

    /// The same in an `envelope` that names its sender. Only upgraded controllers take one.
    pub async fn forward_in<R: Request>(
        &self,
        envelope: Option<ForwardFor>,
        request: &R,
        api_version: i16,
    ) -> Result<(R::Reply, u64), Refusal> {
        let forward =
            Forward { api_key: R::API.key, api_version, body: R::API.encode(api_version, request) };
        if forward.body.len() > MAX_BODY_BYTES {
            let why = format!("The request is larger than {MAX_BODY_BYTES} bytes: split it.");
            return Err(ErrorCode::POLICY_VIOLATION.because(why));
        }
        let envelope = envelope.map(|it| ForwardFor { request: forward.clone(), ..it });
        let _turn = self.turns.acquire().await;
        let mut channel =
            self.idle.lock().pop().unwrap_or_else(|| Channel::patient(self.link.clone()));
        let reply = loop {
            let answered = match &envelope {
                Some(envelope) => channel.call(envelope, PATIENCE).await,
                None => channel.call(&forward, PATIENCE).await,
            };
            match answered {
                Some(reply) if reply.error != ErrorCode::NOT_CONTROLLER => break reply,
                _ => channel.back_off().await,
            }
        };
        self.idle.lock().push(channel);
        if reply.error.is_error() {
            return Err(reply.error.because("The controller cannot serve this request."));
        }
        let body = R::API.reader(api_version, reply.body).read();
        Ok((
            body.map_err(|error| {
                ErrorCode::UNKNOWN_SERVER_ERROR
                    .because(format!("In the controller's reply, {error}."))
            })?,
            reply.metadata_offset,
        ))
    }
}
