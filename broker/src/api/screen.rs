//! What stands before every handler: the sender's ACLs, and its quotas.

use std::sync::Arc;

use metadata::guard::{Guarded, Verdict};
use metadata::security::{Access, Operation, Recall};
use protocol::messages::FetchRequest;
use protocol::node::is_node_api;
use protocol::scram::Scram;
use protocol::{Api, Request, Sender};
use rpc::sasl::Lookup;
use rpc::{Answer, Outcome, Responder, Screen, Serve};

use super::BrokerSession;
use crate::Broker;

impl<R: Guarded> Screen<R> for BrokerSession
where
    Self: Serve<R>,
{
    fn screen(&mut self, request: R, responder: Responder<R>) -> Outcome {
        self.is_metered = !is_node_api(R::API.key)
            && self.quotas.follow(&self.broker, &self.sender, self.client.id());
        self.is_charged_late = R::RATION.is_some() || R::API == FetchRequest::API;
        match self.usage().cloned() {
            None => self.authorize(request, responder),
            Some(usage) => usage.watch(responder, |responder| self.authorize(request, responder)),
        }
    }
}

impl BrokerSession {
    fn authorize<R: Guarded>(&mut self, mut request: R, responder: Responder<R>) -> Outcome
    where
        Self: Serve<R>,
    {
        if !self.is_restricted || R::IS_FORWARDED {
            return self.serve(request, responder);
        }
        self.is_admitted = self.is_admitted || self.broker.is_ready.get();
        let is_current = self.is_admitted;
        let closed = || Outcome::Now(Answer::Close(format!("{} was denied", R::API.name)));
        let verdict =
            self.broker.look_with(&self.sender, is_current, Some(&self.recall), R::API, |access| {
                request.screen(access)
            });
        match verdict {
            Verdict::Pass => self.serve(request, responder),
            Verdict::Amend(_) if !request.expects_reply() => {
                drop(self.serve(request, responder));
                closed()
            }
            Verdict::Amend(amend) => {
                let (broker, sender) = (self.broker.clone(), self.sender.clone());
                let amend = move |reply: &mut _| {
                    broker.with_access(&sender, R::API, |access| amend(reply, access))
                };
                self.serve(request, responder.amended(amend))
            }
            Verdict::Refuse(reply) if request.expects_reply() => responder.now(&reply),
            Verdict::Refuse(_) | Verdict::Close => closed(),
        }
    }

    /// `None` for one who may do everything.
    pub(super) fn restricted_sender(&self) -> Option<Arc<Sender>> {
        self.is_restricted.then(|| self.sender.clone())
    }
}

impl Broker {
    /// For a client, which is served only once the ACLs are loaded.
    pub(super) fn with_access<T>(
        &self,
        sender: &Sender,
        api: Api,
        look: impl FnOnce(&Access<'_>) -> T,
    ) -> T {
        self.look_with(sender, true, None, api, look)
    }

    fn look_with<T>(
        &self,
        sender: &Sender,
        is_current: bool,
        recall: Option<&Recall>,
        api: Api,
        look: impl FnOnce(&Access<'_>) -> T,
    ) -> T {
        let view = self.view.load();
        let access = Access::new(&self.config, &view.image, is_current, sender).recalling(recall);
        let outcome = look(&access);
        access.into_audit_line(api.name).inspect(|line| self.identity.audit(line));
        outcome
    }

    pub(super) fn admits_node(&self, sender: &Sender) -> bool {
        let (is_current, view) = (self.is_ready.get(), self.view.load());
        Access::new(&self.config, &view.image, is_current, sender)
            .may_on_cluster(Operation::ClusterAction)
    }

    pub(super) fn credential(&self, user: &str, scram: Scram) -> Lookup {
        match self.is_ready.get() {
            true => self
                .view
                .load()
                .image
                .users
                .credential(user, scram)
                .cloned()
                .map_or(Lookup::Unknown, Lookup::Found),
            false => Lookup::TooEarly,
        }
    }
}
