//! Clients' requests that brokers pass on.

use bytes::Bytes;
use protocol::messages::{CreateTopicsRequest, DeleteTopicsRequest};
use protocol::node::{Forward, ForwardReply};
use protocol::{ErrorCode, Request, Uuid};
use rpc::{Outcome, Responder, Serve};

use super::ControllerSession;
use crate::decide::Draft;

impl Serve<Forward> for ControllerSession {
    fn serve(&mut self, forward: Forward, responder: Responder<Forward>) -> Outcome {
        let (host, version) = (self.controller.host.clone(), forward.api_version);
        match forward.api_key {
            key if key == CreateTopicsRequest::API.key => {
                self.answer(forward, responder, move |draft, request| {
                    draft.create_topics(request, || Uuid::from_random(host.random_bytes()))
                })
            }
            key if key == DeleteTopicsRequest::API.key => {
                self.answer(forward, responder, move |draft, request| {
                    draft.delete_topics(request, version)
                })
            }
            _ => responder.now(&failure(ErrorCode::UNSUPPORTED_VERSION)),
        }
    }
}

fn failure(error: ErrorCode) -> ForwardReply {
    ForwardReply { error, body: Bytes::new(), metadata_offset: 0 }
}

impl ControllerSession {
    fn answer<R: Request>(
        &self,
        Forward { api_version, body, .. }: Forward,
        responder: Responder<Forward>,
        decision: impl FnOnce(&mut Draft, &R) -> R::Reply + Send + 'static,
    ) -> Outcome {
        if !R::API.serves(api_version) {
            return responder.now(&failure(ErrorCode::UNSUPPORTED_VERSION));
        }
        let answer = move |draft: &mut Draft| {
            let request = R::API.reader(api_version, body).read::<R>().ok()?;
            Some(R::API.encode(api_version, &decision(draft, &request)))
        };
        self.when_active(responder, failure(ErrorCode::NOT_CONTROLLER), |_, active| async move {
            Ok(match active.decide_alone(answer).await? {
                (Some(body), metadata_offset) => {
                    ForwardReply { error: ErrorCode::NONE, body, metadata_offset }
                }
                (None, _) => failure(ErrorCode::INVALID_REQUEST),
            })
        })
    }
}
