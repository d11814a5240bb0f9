//! Clients' requests for the active controller, sent to it directly or forwarded by a broker.

use std::sync::Arc;

use bytes::Bytes;
use protocol::node::{Forward, ForwardReply};
use protocol::{Admin, ErrorCode};
use rpc::{Outcome, Responder};

use super::ControllerSession;
use crate::Controller;
use crate::active::{Active, Deposed};
use crate::decide::Draft;

/// How the active controller answers one API.
pub trait Administer: Admin {
    fn administer(
        self,
        version: i16,
        controller: Arc<Controller>,
        active: Arc<Active>,
    ) -> impl Future<Output = Result<Self::Reply, Deposed>> + Send;
}

/// An API that is one pure decision.
pub trait Decide: Admin {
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
        let refusal = ErrorCode::NOT_CONTROLLER.because("This is not the active controller.");
        let (deposed, version) = (request.refused(&refusal), responder.version());
        self.when_active(responder, deposed, |controller, active| {
            request.administer(version, controller, active)
        })
    }

    pub(super) fn serve_forwarded<R: Administer>(
        &self,
        forward: Forward,
        responder: Responder<Forward>,
    ) -> Outcome {
        let Forward { api_version: version, body, .. } = forward;
        if !R::API.serves(version) {
            return responder.now(&failure(ErrorCode::UNSUPPORTED_VERSION));
        }
        let Ok(request) = R::API.reader(version, body).read::<R>() else {
            return responder.now(&failure(ErrorCode::INVALID_REQUEST));
        };
        self.when_active(
            responder,
            failure(ErrorCode::NOT_CONTROLLER),
            |controller, active| async move {
                let reply = request.administer(version, controller.clone(), active).await?;
                let (body, metadata_offset) =
                    (R::API.encode(version, &reply), controller.image().offset);
                Ok(ForwardReply { error: ErrorCode::NONE, body, metadata_offset })
            },
        )
    }
}
