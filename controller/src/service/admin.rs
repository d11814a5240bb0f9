//! Clients' requests for the active controller, sent to it directly or forwarded by a broker.

use std::sync::Arc;

use bytes::Bytes;
use metadata::guard::Guarded;
use protocol::node::{Forward, ForwardFor, ForwardReply};
use protocol::{Admin, ErrorCode, Sender};
use rpc::{Outcome, Responder, Serve};

use super::ControllerSession;
use super::screen::Origin;
use crate::Controller;
use crate::active::{Active, Deposed};
use crate::decide::Draft;

/// How the active controller answers one API.
pub trait Administer: Admin + Guarded {
    fn administer(
        self,
        version: i16,
        controller: Arc<Controller>,
        active: Arc<Active>,
    ) -> impl Future<Output = Result<Self::Reply, Deposed>> + Send;
}

/// An API that is one pure decision.
pub trait Decide: Admin + Guarded {
    fn decide(&self, version: i16, draft: &mut Draft) -> Self::Reply;
}

impl<R: Decide> Administer for R {
    async fn administer(
        self,
        version: i16,
        _: Arc<Controller>,
        active: Arc<Active>,
    ) -> Result<R::Reply, Deposed> {
        Ok(active.decide_alone(move |draft| self.decide(version, draft)).await?.0)
    }
}

pub fn failure(error: ErrorCode) -> ForwardReply {
    ForwardReply { error, body: Bytes::new(), metadata_offset: 0 }
}

impl ControllerSession {
    pub(super) fn serve_directly<R: Administer>(
        &self,
        request: R,
        responder: Responder<R>,
    ) -> Outcome {
        let origin = Origin::Client {
            sender: self.sender.clone(),
            id: self.client_id.clone(),
            is_forwarded: false,
            is_guarded: false,
        };
        let refusal = ErrorCode::NOT_CONTROLLER.because("This is not the active controller.");
        let (deposed, version) = (request.refused(&refusal), responder.version());
        self.when_active(responder, deposed, |controller, active| {
            controller.administer_for(origin, request, version, active)
        })
    }
}

impl Serve<Forward> for ControllerSession {
    fn serve(&mut self, forward: Forward, responder: Responder<Forward>) -> Outcome {
        let sender = Arc::new(Sender::anonymous(self.sender.address));
        let origin =
            Origin::Client { sender, id: String::new(), is_forwarded: true, is_guarded: false };
        responder.later(self.route_forwarded(forward, origin))
    }
}

impl Serve<ForwardFor> for ControllerSession {
    fn serve(&mut self, forward: ForwardFor, responder: Responder<ForwardFor>) -> Outcome {
        let ForwardFor { principal, address, client_id: id, is_guarded, request } = forward;
        let origin = match (principal, address.parse()) {
            (None, _) => Origin::Broker,
            (Some(principal), Ok(address)) => Origin::Client {
                sender: Arc::new(Sender { principal: principal.into(), address }),
                id,
                is_forwarded: true,
                is_guarded,
            },
            (Some(_), Err(_)) => return responder.now(&failure(ErrorCode::INVALID_REQUEST)),
        };
        responder.later(self.route_forwarded(request, origin))
    }
}

impl Controller {
    pub(super) async fn serve_forwarded<R: Administer>(
        self: Arc<Self>,
        forward: Forward,
        origin: Origin,
    ) -> ForwardReply {
        let Forward { api_version: version, body, .. } = forward;
        if !R::API.serves(version) {
            return failure(ErrorCode::UNSUPPORTED_VERSION);
        }
        // A large one would hold up Raft, which shares this thread.
        let read = move || R::API.reader(version, body).read::<R>();
        let Ok(request) = self.host.blocking(read).await else {
            return failure(ErrorCode::INVALID_REQUEST);
        };
        let Some(active) = self.active.get() else { return failure(ErrorCode::NOT_CONTROLLER) };
        match self.clone().administer_for(origin, request, version, active).await {
            Ok(reply) => {
                let (body, metadata_offset) = (R::API.encode(version, &reply), self.image().offset);
                ForwardReply { error: ErrorCode::NONE, body, metadata_offset }
            }
            Err(Deposed) => failure(ErrorCode::NOT_CONTROLLER),
        }
    }
}
