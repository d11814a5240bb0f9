//! What a controller listener serves.

mod brokers;
mod describe_cluster;
mod forward;
mod metadata;

use std::sync::Arc;

use protocol::messages::DescribeClusterRequest;
use protocol::node::{
    AllocateProducerIds, AlterPartition, AppendEntries, AwaitController, Forward, HandOver,
    Heartbeat, InstallSnapshot, PreVote, PullMetadata, RegisterBroker, RequestVote, SurveyVoter,
};
use protocol::{BrokerId, Request};
use rpc::{Outcome, Responder, Route, Serve, Session, route};

use crate::active::{Active, Deposed};
use crate::decide::Draft;
use crate::quorum::VoterSession;
use crate::{Controller, watchdog};

pub struct ControllerSession {
    controller: Arc<Controller>,
    voter: VoterSession,
    /// The broker whose heartbeats come this way.
    lifeline_of: Option<BrokerId>,
}

impl Session for ControllerSession {
    const ROUTES: &'static [Route<Self>] = &[
        route::<_, Heartbeat>(),
        route::<_, AwaitController>(),
        route::<_, RegisterBroker>(),
        route::<_, PullMetadata>(),
        route::<_, AlterPartition>(),
        route::<_, AllocateProducerIds>(),
        route::<_, Forward>(),
        route::<_, DescribeClusterRequest>(),
        route::<_, AppendEntries>(),
        route::<_, PreVote>(),
        route::<_, RequestVote>(),
        route::<_, InstallSnapshot>(),
        route::<_, SurveyVoter>(),
        route::<_, HandOver>(),
    ];
}

macro_rules! served_by_the_quorum {
    ($($request:ty),*) => {$(
        impl Serve<$request> for ControllerSession {
            fn serve(&mut self, request: $request, responder: Responder<$request>) -> Outcome {
                self.voter.serve(request, responder)
            }
        }
    )*};
}

served_by_the_quorum!(AppendEntries, PreVote, RequestVote, InstallSnapshot, SurveyVoter, HandOver);

impl ControllerSession {
    pub(crate) fn new(controller: Arc<Controller>) -> Self {
        Self { voter: controller.quorum.session(), controller, lifeline_of: None }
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
