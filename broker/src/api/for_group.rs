//! What the requests to one group share: who sent them, and their way to the coordinator.

use std::net::SocketAddr;
use std::sync::Arc;

use coordinator::{Caller, Groups, Step};
use protocol::{ErrorCode, Request, RequestHeader};
use rpc::{Outcome, Responder};

use super::BrokerSession;
use crate::partition::Denial;

/// The other end of a connection, as a group's description shows it.
#[derive(Clone, Default)]
pub(super) struct Client {
    id: Arc<str>,
    host: Arc<str>,
}

impl Client {
    pub fn caller(&self, version: i16) -> Caller<'_> {
        Caller { version, client_id: &self.id, client_host: &self.host }
    }

    pub fn id(&self) -> &Arc<str> {
        &self.id
    }

    pub fn glimpse(&mut self, frame: &[u8]) {
        let id = RequestHeader::client_id(frame);
        if id != self.id.as_bytes() {
            self.id = String::from_utf8_lossy(id).into();
        }
    }
}

/// A request that one step answers.
pub(super) trait ForGroup: Request<Reply: Default> {
    /// What any broker says to an empty group id, if that is not a valid one here.
    const WITHOUT_ID: Option<ErrorCode> = Some(ErrorCode::INVALID_GROUP_ID);

    fn group_id(&self) -> &str;
    fn decide(&self, caller: Caller<'_>, groups: &mut Groups, step: &mut Step<'_>) -> Self::Reply;
    /// Turns a reply, which may be a blank one, into a refusal.
    fn refuse(reply: Self::Reply, error: ErrorCode) -> Self::Reply;

    fn refused(&self, error: ErrorCode) -> Self::Reply {
        Self::refuse(Default::default(), error)
    }
}

impl BrokerSession {
    /// Names the address that the connection comes from.
    pub fn with_peer(mut self, peer: SocketAddr) -> Self {
        self.client.host = format!("/{}", peer.ip().to_canonical()).into();
        self
    }

    pub(super) fn coordinate<R: ForGroup>(&self, request: R, responder: Responder<R>) -> Outcome {
        if let Some(error) = R::WITHOUT_ID.filter(|_| request.group_id().is_empty()) {
            return responder.now(&request.refused(error));
        }
        let version = responder.version();
        let caller = self.client.caller(version);
        let decide =
            |groups: &mut Groups, step: &mut Step<'_>| request.decide(caller, groups, step);
        match self.broker.try_group(request.group_id(), decide).map(|it| it.if_committed()) {
            Ok(Ok(reply)) => responder.now(&reply),
            // Without the request, which costs less to free while it is cached.
            Ok(Err(decided)) => {
                responder.overlapped(decided.committed_or(self.alarm.clone(), R::refuse))
            }
            Err(Denial::Refuse(error)) => responder.now(&request.refused(error)),
            Err(Denial::Hold) => {
                let (broker, client) = (self.broker.clone(), self.client.clone());
                responder.later(async move {
                    let reply = broker.ask_group(request.group_id(), |groups, step| {
                        request.decide(client.caller(version), groups, step)
                    });
                    reply.await.unwrap_or_else(|error| request.refused(error))
                })
            }
        }
    }
}
