//! Finding dead brokers: at once by probing, or else by their silence.
//!
//! Fencing too early costs an election and never data.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::{join, join_all};
use metadata::Broker;
use protocol::node::AdvertisedListener;
use protocol::{BrokerEpoch, BrokerId, Uuid};
use rpc::Connection;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::Controller;
use crate::active::{Active, Deposed};

const PROBE_PATIENCE: Duration = Duration::from_millis(500);
const LOOK_PERIOD: Duration = Duration::from_millis(250);
/// Oversleeping by more means that this process was stopped or starved.
const MAX_TIMER_SLACK_MS: u64 = 100;

pub async fn run(controller: &Arc<Controller>, active: &Arc<Active>) -> Result<(), Deposed> {
    // The last controller may have died together with brokers, on a combined node for one.
    let brokers: Vec<BrokerId> = controller.image().brokers.keys().copied().collect();
    let probes = join_all(brokers.into_iter().map(|id| fence_if_dead(controller, active, id)));
    join(probes, expire_sessions(controller, active)).await.1
}

async fn expire_sessions(
    controller: &Arc<Controller>,
    active: &Arc<Active>,
) -> Result<(), Deposed> {
    let (mut probes, mut looked_ms) = (JoinSet::new(), controller.now_ms());
    loop {
        let due_ms = active.sessions.lock().next_due_ms().unwrap_or(u64::MAX);
        let until_due = Duration::from_millis(due_ms.saturating_sub(controller.now_ms()));
        let nap = controller.host.until_tick(LOOK_PERIOD).min(until_due);
        sleep(nap).await;
        // From the last look, since the process may as well have stood still outside the nap.
        let now_ms = controller.now_ms();
        let late_ms = (now_ms - looked_ms).saturating_sub(nap.as_millis() as u64);
        looked_ms = now_ms;
        if late_ms > MAX_TIMER_SLACK_MS {
            active.sessions.lock().forgive(late_ms, now_ms);
            continue;
        }
        while probes.try_join_next().is_some() {}
        let doubted = active.sessions.lock().doubt(now_ms);
        for id in doubted {
            let (controller, active) = (controller.clone(), active.clone());
            probes.spawn(async move { spare_if_alive(&controller, &active, id).await });
        }
        if active.sessions.lock().has_lapsed(now_ms) {
            let fenced = active.decide(move |draft, sessions| {
                let lapsed = sessions.lock().expire(now_ms);
                for (id, silence_ms) in lapsed {
                    draft.fence(id, &format!("sent no heartbeat for {silence_ms} ms"));
                }
            });
            fenced.await?;
        }
    }
}

/// A refusal proves nothing here: the broker's connection is open, so its address may be at fault.
async fn spare_if_alive(controller: &Controller, active: &Active, id: BrokerId) {
    let Some(broker) = controller.image().brokers.get(&id).cloned() else { return };
    if let Probed::Alive = probe(controller, &broker).await {
        active.sessions.lock().spare(id);
    }
}

/// Asks who is at the broker's address. If it is plainly not the registered process, ends its
/// session, which also lets a successor register.
pub async fn fence_if_dead(controller: &Controller, active: &Arc<Active>, id: BrokerId) {
    let Some(beats) = active.sessions.lock().beats(id) else { return };
    let Some(broker) = controller.image().brokers.get(&id).cloned() else { return };
    let reason = match probe(controller, &broker).await {
        Probed::Alive => return active.sessions.lock().spare(id),
        Probed::Silent => return,
        Probed::Dead(reason) => reason,
    };
    let fenced = active.decide(move |draft, sessions| {
        let is_same_process =
            draft.image.brokers.get(&id).is_some_and(|now| now.epoch == broker.epoch);
        // A heartbeat since then shows that the address is at fault, not the process.
        if is_same_process && sessions.lock().end_if_silent(id, beats) {
            draft.fence(id, &reason);
        }
    });
    let _ = fenced.await;
}

/// The epoch of a process other than `newcomer` that is registered and answers, though it has no
/// session. A dead predecessor's registration may come late, and must not supersede it.
pub async fn find_fenced_rival(
    controller: &Controller,
    active: &Active,
    id: BrokerId,
    newcomer: Uuid,
) -> Option<BrokerEpoch> {
    let broker = controller.image().brokers.get(&id).cloned()?;
    let is_in_doubt = broker.incarnation != newcomer && active.sessions.lock().beats(id).is_none();
    (is_in_doubt && matches!(probe(controller, &broker).await, Probed::Alive))
        .then_some(broker.epoch)
}

enum Probed {
    Alive,
    /// It completes "broker N ...".
    Dead(String),
    Silent,
}

async fn probe(controller: &Controller, broker: &Broker) -> Probed {
    let Controller { host, identity, .. } = controller;
    // No other listener will do: its address may mean another machine from here.
    let Some(AdvertisedListener { name, address }) = broker.listeners.first() else {
        return Probed::Silent;
    };
    let opening = Connection::open_at(host, identity, broker.id, name, address);
    match timeout(PROBE_PATIENCE, opening).await {
        Ok(Ok(answered)) if answered.peer.incarnation == broker.incarnation => Probed::Alive,
        Ok(Ok(_)) => Probed::Dead(format!("is dead (another process answers at {address})")),
        Ok(Err(error)) if error.is_refusal() => {
            Probed::Dead(format!("is dead ({address}: {error})"))
        }
        _ => Probed::Silent,
    }
}
