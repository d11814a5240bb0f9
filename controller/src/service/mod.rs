//! What a controller listener serves.

mod admin;
mod brokers;
mod configs;
mod decisions;
mod describe_cluster;
mod elect_leaders;
mod metadata;
mod recent_elections;
mod screen;
mod security;
mod update_features;
mod voters;

use std::sync::Arc;

use host::BoxFuture;
use protocol::messages::*;
use protocol::node::*;
use protocol::scram::Scram;
use protocol::{BrokerId, ErrorCode, Request};
use protocol::{RequestHeader, Sender};
use rpc::sasl::Lookup;
use rpc::{Outcome, Responder, Route, Serve, Session, screened_route as route};

use screen::Origin;

use crate::active::{Active, Deposed};
use crate::decide::Draft;
use crate::quorum::VoterSession;
use crate::{Controller, watchdog};

pub struct ControllerSession {
    controller: Arc<Controller>,
    voter: VoterSession,
    /// The broker whose heartbeats come this way.
    lifeline_of: Option<BrokerId>,
    sender: Arc<Sender>,
    /// Of the request at hand, if it is a client's.
    client_id: String,
}

macro_rules! dispatch_table {
    (own: $($own:ty),*; quorum: $($voter:ty),*; admin: $($admin:ty),*;) => {
        impl Session for ControllerSession {
            const ROUTES: &'static [Route<Self>] = &[
                $(route::<_, $own>(),)*
                $(route::<_, $voter>(),)*
                $(route::<_, $admin>(),)*
                route::<_, Forward>(),
                route::<_, ForwardFor>(),
            ];

            fn features(&self) -> (i64, Vec<FinalizedFeature>) {
                self.controller.image().finalized_features()
            }

            fn glimpse(&mut self, frame: &[u8]) {
                let client_id = RequestHeader::client_id(frame);
                if self.client_id.as_bytes() != client_id {
                    self.client_id = String::from_utf8_lossy(client_id).into();
                }
            }

            fn meet(&mut self, sender: Sender) {
                self.sender = Arc::new(sender);
            }

            fn admits_node(&self) -> bool {
                self.controller.admits_node(&self.sender)
            }

            fn credential(&self, user: &str, scram: Scram) -> Lookup {
                self.controller.credential(user, scram)
            }
        }

        $(impl Serve<$voter> for ControllerSession {
            fn serve(&mut self, request: $voter, responder: Responder<$voter>) -> Outcome {
                self.voter.serve(request, responder)
            }
        })*

        $(impl Serve<$admin> for ControllerSession {
            fn serve(&mut self, request: $admin, responder: Responder<$admin>) -> Outcome {
                self.serve_directly(request, responder)
            }
        })*

        impl ControllerSession {
            fn route_forwarded(&self, forward: Forward, origin: Origin) -> BoxFuture<'static, ForwardReply> {
                $(if forward.api_key == <$admin>::API.key {
                    return Box::pin(self.controller.clone().serve_forwarded::<$admin>(forward, origin));
                })*
                Box::pin(async { admin::failure(ErrorCode::UNSUPPORTED_VERSION) })
            }
        }
    };
}

protocol::with_forwarded_apis!(dispatch_table! {
    own:
        Heartbeat,
        AwaitController,
        RegisterBroker,
        PullMetadata,
        AlterPartition,
        Resign,
        AllocateProducerIds,
        RecentElections,
        DescribeConfigsRequest,
        ListConfigResourcesRequest,
        DescribeClusterRequest,
        AclFilter,
        DescribeUsersRequest,
        DescribeQuotasRequest;
    quorum:
        AppendEntries,
        PreVote,
        RequestVote,
        InstallSnapshot,
        SurveyVoter,
        Observe,
        HandOver;
    admin:
        // A broker forwards these two from handlers of its own.
        CreateTopicsRequest,
        DeleteTopicsRequest,
});

impl ControllerSession {
    pub(crate) fn new(controller: Arc<Controller>) -> Self {
        let (sender, client_id) = Default::default();
        Self {
            voter: controller.quorum.session(),
            controller,
            lifeline_of: None,
            sender,
            client_id,
        }
    }

    /// Answers with what `work` returns, or with `deposed` unless this controller is and stays active.
    fn when_active<R: Request, F>(
        &self,
        responder: Responder<R>,
        deposed: R::Reply,
        work: impl FnOnce(Arc<Controller>, Arc<Active>) -> F,
    ) -> Outcome
    where
        F: Future<Output = Result<R::Reply, Deposed>> + Send + 'static,
    {
        let Some(active) = self.controller.active.get() else { return responder.now(&deposed) };
        let work = work(self.controller.clone(), active);
        responder.later(async move { work.await.unwrap_or(deposed) })
    }

    /// Answers with what `decision` returns, once that is committed.
    fn decide<R: Request>(
        &self,
        responder: Responder<R>,
        deposed: R::Reply,
        decision: impl FnOnce(&mut Draft) -> R::Reply + Send + 'static,
    ) -> Outcome {
        self.when_active(responder, deposed, |_, active| async move {
            Ok(active.decide_alone(decision).await?.0)
        })
    }
}

impl Drop for ControllerSession {
    fn drop(&mut self) {
        if let Some((id, active)) = self.lifeline_of.zip(self.controller.active.get()) {
            let controller = self.controller.clone();
            let probe = async move { watchdog::fence_if_dead(&controller, &active, id).await };
            self.controller.host.jobs.spawn_control(Box::pin(probe));
        }
    }
}
