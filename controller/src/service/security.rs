//! The requests about ACLs, users and quotas.

use std::sync::Arc;

use protocol::Admin;
use protocol::features::SECURITY_VERSION;
use protocol::messages::*;
use rpc::{Outcome, Responder, Serve};

use super::ControllerSession;
use super::admin::Administer;
use crate::Controller;
use crate::active::{Active, Deposed};
use crate::decide::Draft;

macro_rules! changes {
    ($($request:ty => $decide:path, needs_authorizer: $needs:literal;)*) => {$(
        impl Administer for $request {
            async fn administer(
                self,
                _: i16,
                controller: Arc<Controller>,
                active: Arc<Active>,
            ) -> Result<Self::Reply, Deposed> {
                if $needs && let Err(refusal) = controller.config.security.require_authorizer() {
                    return Ok(self.refused(&refusal));
                }
                change(self, $decide, &controller, &active).await
            }
        }
    )*};
}

changes! {
    CreateAclsRequest => Draft::create_acls, needs_authorizer: true;
    DeleteAclsRequest => Draft::delete_acls, needs_authorizer: true;
    AlterUsersRequest => Draft::alter_users, needs_authorizer: false;
    AlterQuotasRequest => Draft::alter_quotas, needs_authorizer: false;
}

async fn change<R: Admin>(
    request: R,
    decide: fn(&mut Draft, &R) -> R::Reply,
    controller: &Controller,
    active: &Active,
) -> Result<R::Reply, Deposed> {
    let voters = match controller.image().feature_level(SECURITY_VERSION) {
        0 => controller.ask_voters_features().await,
        _ => Vec::new(),
    };
    let decided = active.decide_alone(move |draft| match draft.turn_on_security(&voters) {
        Ok(()) => decide(draft, &request),
        Err(refusal) => request.refused(&refusal),
    });
    Ok(decided.await?.0)
}

impl Serve<AclFilter> for ControllerSession {
    fn serve(&mut self, filter: AclFilter, responder: Responder<AclFilter>) -> Outcome {
        let (image, config) = (self.controller.image(), self.controller.config.clone());
        responder
            .later(self.controller.host.blocking(move || image.describe_acls(&config, &filter)))
    }
}

impl Serve<DescribeUsersRequest> for ControllerSession {
    fn serve(
        &mut self,
        request: DescribeUsersRequest,
        responder: Responder<DescribeUsersRequest>,
    ) -> Outcome {
        let users = self.controller.image().users;
        responder.later(self.controller.host.blocking(move || users.describe(&request)))
    }
}

impl Serve<DescribeQuotasRequest> for ControllerSession {
    fn serve(
        &mut self,
        request: DescribeQuotasRequest,
        responder: Responder<DescribeQuotasRequest>,
    ) -> Outcome {
        let quotas = self.controller.image().quotas;
        responder.later(self.controller.host.blocking(move || quotas.describe(&request)))
    }
}
