//! Holding each request against the ACLs and quotas of the one who first sent it.

use std::sync::Arc;

use metadata::guard::{Guarded, Verdict};
use metadata::security::{Access, Operation, Quota};
use protocol::scram::Scram;
use protocol::wire::Wire;
use protocol::{Api, ErrorCode, Sender};
use rpc::sasl::Lookup;
use rpc::{Answer, Outcome, Responder, Screen, Serve};

use super::ControllerSession;
use super::admin::Administer;
use crate::Controller;
use crate::active::{Active, Deposed};

pub enum Origin {
    /// It has ClusterAction, and keeps the internal topics.
    Broker,
    Client {
        sender: Arc<Sender>,
        id: String,
        /// If not, no broker makes it pause, and it is refused whatever its version.
        is_forwarded: bool,
        /// Its broker counts on the ACLs being checked here.
        is_guarded: bool,
    },
}

impl<R: Guarded> Screen<R> for ControllerSession
where
    Self: Serve<R>,
{
    fn screen(&mut self, mut request: R, mut responder: Responder<R>) -> Outcome {
        let (controller, sender) = (self.controller.clone(), self.sender.clone());
        // Those are checked by the active controller, as their forwarded likes are.
        if !R::IS_FORWARDED && controller.config.security.restricts(&sender) {
            match controller.with_access(&sender, R::API, |access| request.screen(access)) {
                Verdict::Pass => {}
                Verdict::Amend(amend) => {
                    responder = responder.amended(move |reply| {
                        controller.with_access(&sender, R::API, |access| amend(reply, access))
                    });
                }
                Verdict::Refuse(reply) => return responder.now(&reply),
                Verdict::Close => {
                    return Outcome::Now(Answer::Close("it lacks ClusterAction".into()));
                }
            }
        }
        self.serve(request, responder)
    }
}

impl Controller {
    fn is_current(&self) -> bool {
        self.quorum.has_been_current() && self.committed.read(|it| it.image.cluster.is_some())
    }

    fn with_access<T>(&self, sender: &Sender, api: Api, look: impl FnOnce(&Access<'_>) -> T) -> T {
        let (is_current, image) = (self.is_current(), self.image());
        let access = Access::new(&self.config, &image, is_current, sender);
        let outcome = look(&access);
        access.into_audit_line(api.name).inspect(|line| self.identity.audit(line));
        outcome
    }

    pub(super) fn admits_node(&self, sender: &Sender) -> bool {
        Access::new(&self.config, &self.image(), self.is_current(), sender)
            .may_on_cluster(Operation::ClusterAction)
    }

    pub(super) fn credential(&self, user: &str, scram: Scram) -> Lookup {
        match self.is_current() {
            true => self
                .image()
                .users
                .credential(user, scram)
                .cloned()
                .map_or(Lookup::Unknown, Lookup::Found),
            false => Lookup::TooEarly,
        }
    }

    pub(super) async fn administer_for<R: Administer>(
        self: Arc<Self>,
        origin: Origin,
        mut request: R,
        version: i16,
        active: Arc<Active>,
    ) -> Result<R::Reply, Deposed> {
        let (security, quotas) = (&self.config.security, self.image().quotas);
        let Origin::Client { sender, id, is_forwarded, is_guarded } = origin else {
            return request.administer(version, self, active).await;
        };
        if is_guarded && let Err(refusal) = security.require_authorizer() {
            return Ok(
                request.refused(&ErrorCode::CLUSTER_AUTHORIZATION_FAILED.because(refusal.message))
            );
        }
        let meter = self.meters.of(&quotas, Quota::Mutations, (sender.name(), &id), self.now_ms());
        if meter.is_none() && !security.restricts(&sender) {
            return request.administer(version, self, active).await;
        }
        let (controller, asker, charged) = (self.clone(), sender.clone(), meter.clone());
        let rationed_as = if is_forwarded { version } else { i16::MAX };
        let screen = move || {
            let verdicts = controller.with_access(&asker, R::API, |access| {
                let allowed = request.screen(access);
                let meter = charged.filter(|_| !matches!(allowed, Verdict::Refuse(_)));
                let rationed = meter.zip(R::RATION).map(|(it, ration)| {
                    ration(&mut request, rationed_as, access, &it, controller.now_ms())
                });
                [rationed.unwrap_or(Verdict::Pass), allowed]
            });
            (request, verdicts)
        };
        let (request, verdicts) = self.host.blocking(screen).await;
        let (mut refused, mut amendments) = (None, Vec::new());
        for verdict in verdicts {
            match verdict {
                Verdict::Pass => {}
                Verdict::Amend(amend) => amendments.push(amend),
                Verdict::Refuse(reply) => refused = Some(reply),
                Verdict::Close => refused = Some(R::Reply::default()),
            }
        }
        let mut reply = match refused {
            Some(reply) => reply,
            None => request.administer(version, self.clone(), active).await?,
        };
        self.with_access(&sender, R::API, |access| {
            amendments.into_iter().for_each(|amend| amend(&mut reply, access))
        });
        if R::RATION.is_some()
            && let Some((meter, field)) = meter.zip(reply.throttle_time_ms())
        {
            *field = meter.charge(0.0, self.now_ms()) as i32;
        }
        Ok(reply)
    }
}
