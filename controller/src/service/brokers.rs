//! Brokers' registrations, heartbeats and reports.

use std::cmp::Ordering;
use std::sync::Arc;

use metadata::{BrokerState, Image};
use parking_lot::Mutex;
use protocol::ErrorCode;
use protocol::node::{
    AllocateProducerIds, AlterPartition, AlterPartitionReply, Heartbeat, HeartbeatReply,
    ProducerIdBlock, RegisterBroker, RegisterBrokerReply, Resign, ResignReply,
};
use rpc::{Outcome, Responder, Serve};

use super::ControllerSession;
use crate::active::{Active, Deposed};
use crate::decide::Draft;
use crate::decide::brokers::{Step, next_step};
use crate::sessions::Sessions;
use crate::{Controller, watchdog};

const NOT_CONTROLLER: ErrorCode = ErrorCode::NOT_CONTROLLER;

impl Serve<RegisterBroker> for ControllerSession {
    fn serve(&mut self, request: RegisterBroker, responder: Responder<RegisterBroker>) -> Outcome {
        self.lifeline_of = Some(request.id);
        let deposed = RegisterBrokerReply { error: NOT_CONTROLLER, ..Default::default() };
        self.when_active(responder, deposed, |controller, active| {
            register(controller, active, request)
        })
    }
}

async fn register(
    controller: Arc<Controller>,
    active: Arc<Active>,
    request: RegisterBroker,
) -> Result<RegisterBrokerReply, Deposed> {
    let id = request.id;
    let rival = watchdog::find_fenced_rival(&controller, &active, id, request.incarnation).await;
    watchdog::fence_if_dead(&controller, &active, id).await;
    let registered = active.decide(move |draft, sessions| {
        let cluster_id = draft.image.cluster_id().unwrap_or_default().to_owned();
        let reply = RegisterBrokerReply { cluster_id, ..Default::default() };
        let has_answered = draft.image.brokers.get(&id).is_some_and(|it| Some(it.epoch) == rival);
        let has_session = sessions.lock().beats(id).is_some();
        match draft.register(request, has_answered || has_session) {
            Ok(epoch) => {
                sessions.lock().renew(&draft.image.brokers[&id], 0, controller.now_ms());
                RegisterBrokerReply { epoch, ..reply }
            }
            Err(refusal) => RegisterBrokerReply {
                error: refusal.code,
                error_message: Some(refusal.message),
                ..reply
            },
        }
    });
    Ok(registered.await?.0)
}

impl Serve<Heartbeat> for ControllerSession {
    fn serve(&mut self, heartbeat: Heartbeat, responder: Responder<Heartbeat>) -> Outcome {
        self.lifeline_of = Some(heartbeat.id);
        let deposed = HeartbeatReply { error: NOT_CONTROLLER, ..Default::default() };
        self.when_active(responder, deposed, |controller, active| async move {
            // The session is renewed at once, however long the queue of decisions is.
            let now_ms = controller.now_ms();
            let step = hear(&controller.image(), &mut active.sessions.lock(), &heartbeat, now_ms);
            let outcome = match step {
                Ok(Step::Stay) => Ok(false),
                Ok(_) => {
                    active.sessions.lock().excuse(heartbeat.id);
                    active
                        .decide(move |draft, sessions| take_step(draft, sessions, &heartbeat))
                        .await?
                        .0
                }
                Err(error) => Err(error),
            };
            Ok(HeartbeatReply {
                error: outcome.err().unwrap_or_default(),
                may_shut_down: outcome == Ok(true),
            })
        })
    }
}

fn step_for(image: &Image, heartbeat: &Heartbeat) -> Result<Step, ErrorCode> {
    let broker = image.brokers.get(&heartbeat.id).ok_or(NOT_CONTROLLER)?;
    match heartbeat.epoch.cmp(&broker.epoch) {
        Ordering::Equal => Ok(next_step(broker, heartbeat)),
        Ordering::Less => Err(ErrorCode::STALE_BROKER_EPOCH),
        // It registered with a later controller.
        Ordering::Greater => Err(NOT_CONTROLLER),
    }
}

fn hear(
    image: &Image,
    sessions: &mut Sessions,
    heartbeat: &Heartbeat,
    now_ms: u64,
) -> Result<Step, ErrorCode> {
    let step = step_for(image, heartbeat)?;
    sessions.renew(&image.brokers[&heartbeat.id], heartbeat.metadata_offset, now_ms);
    Ok(step)
}

/// Whether the broker may now stop.
fn take_step(
    draft: &mut Draft,
    sessions: &Mutex<Sessions>,
    heartbeat: &Heartbeat,
) -> Result<bool, ErrorCode> {
    let id = heartbeat.id;
    match step_for(&draft.image, heartbeat)? {
        // Without a session, nothing would ever fence it again.
        Step::Unfence if sessions.lock().beats(id).is_some() => draft.unfence(id),
        Step::BeginShutdown => draft.begin_shutdown(id),
        Step::FinishShutdown
            if draft.image.brokers[&id].state == BrokerState::Fenced
                || sessions.lock().all_know_of_shutdown(id, &draft.image) =>
        {
            sessions.lock().end(id);
            draft.fence(id, "has shut down");
            return Ok(true);
        }
        _ => {}
    }
    Ok(false)
}

impl Serve<AlterPartition> for ControllerSession {
    fn serve(&mut self, request: AlterPartition, responder: Responder<AlterPartition>) -> Outcome {
        let deposed = AlterPartitionReply { error: NOT_CONTROLLER, ..Default::default() };
        self.decide(responder, deposed, move |draft| draft.alter_partitions(&request))
    }
}

impl Serve<Resign> for ControllerSession {
    fn serve(&mut self, request: Resign, responder: Responder<Resign>) -> Outcome {
        let deposed = ResignReply { error: NOT_CONTROLLER, ..Default::default() };
        self.when_active(responder, deposed, |_, active| async move {
            Ok(match active.decide_alone(move |draft| draft.resign(&request)).await? {
                (Ok(outcomes), metadata_offset) => {
                    ResignReply { error: ErrorCode::NONE, outcomes, metadata_offset }
                }
                (Err(error), _) => ResignReply { error, ..Default::default() },
            })
        })
    }
}

impl Serve<AllocateProducerIds> for ControllerSession {
    fn serve(
        &mut self,
        request: AllocateProducerIds,
        responder: Responder<AllocateProducerIds>,
    ) -> Outcome {
        let deposed = ProducerIdBlock { error: NOT_CONTROLLER, ..Default::default() };
        self.decide(responder, deposed, move |draft| draft.allocate_producer_ids(&request))
    }
}
