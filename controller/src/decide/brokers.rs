//! A broker's life: registered, unfenced, shutting down, fenced.

use std::sync::Arc;

use metadata::{Broker, BrokerState, Partition, Record};
use protocol::features::{TRANSACTION_VERSION, supports};
use protocol::messages::TRANSACTIONS_TOPIC;
use protocol::node::{Heartbeat, RegisterBroker};
use protocol::{BrokerEpoch, BrokerId, ErrorCode, Refusal};

use super::{Draft, Occasion};

impl Draft {
    /// `old_may_live` says that the id's process has just answered, or has a session and is not known
    /// to be dead.
    pub fn register(
        &mut self,
        request: RegisterBroker,
        old_may_live: bool,
    ) -> Result<BrokerEpoch, Refusal> {
        let RegisterBroker {
            id,
            incarnation,
            listeners,
            rack,
            heartbeat_interval_ms,
            features,
            ..
        } = request;
        if let (Some(theirs), Some(ours)) = (&request.cluster_id, self.image.cluster_id())
            && theirs != ours
        {
            return Err(
                ErrorCode::INCONSISTENT_CLUSTER_ID.because(format!("the quorum's is {ours}"))
            );
        }
        if !id.is_some() || listeners.is_empty() {
            return Err(ErrorCode::INVALID_REQUEST.because("a broker needs an id and a listener"));
        }
        if let Some((name, level)) =
            self.image.features.iter().find(|(name, level)| !supports(&features, name, **level))
        {
            let why = format!(
                "the cluster has {name}={level}, which this release does not support: run one that does"
            );
            return Err(ErrorCode::UNSUPPORTED_VERSION.because(why));
        }
        // Transactions are served at any level, from when all brokers support them.
        let knows_them = |features: &[_]| supports(features, TRANSACTION_VERSION, 1);
        if !knows_them(&features)
            && self.image.topic_named(TRANSACTIONS_TOPIC).is_some()
            && self.image.brokers.values().all(|broker| knows_them(&broker.features))
        {
            let why = "the cluster has transactions, which this release does not support: run one that does";
            return Err(ErrorCode::UNSUPPORTED_VERSION.because(why));
        }
        let old = self.image.brokers.get(&id).cloned();
        match &old {
            Some(old) if old.incarnation == incarnation => return Ok(old.epoch),
            Some(old) if old_may_live => {
                let address = old.node_address().map(ToString::to_string).unwrap_or_default();
                let why = format!("another process with node.id {id} is running at {address}");
                return Err(ErrorCode::DUPLICATE_BROKER_REGISTRATION.because(why));
            }
            _ => {}
        }
        let is_clean = old.as_ref().is_some_and(|old| old.epoch == request.previous_epoch);
        let start = match (&old, is_clean) {
            (None, _) => "its first start",
            (_, true) => "a clean shutdown",
            (_, false) => "an unclean shutdown",
        };
        // These records come first, so whoever sees the new epoch has seen the old seats go.
        self.set_state(id, BrokerState::Fenced);
        let occasion = if is_clean { Occasion::Routine } else { Occasion::UncleanRestart(id) };
        self.unseat(id, occasion, format!("broker {id} registered after {start}"));
        self.forget_offline_replicas(id);

        let epoch = BrokerEpoch(self.image.offset as i64 + 1);
        let state = BrokerState::Fenced;
        let broker = Broker {
            id,
            epoch,
            incarnation,
            listeners,
            rack,
            heartbeat_interval_ms,
            features,
            state,
        };
        self.push(Record::Broker(Arc::new(broker)));
        self.note(format!("broker {id} registered with epoch {epoch} after {start}"));
        Ok(epoch)
    }

    pub fn unfence(&mut self, id: BrokerId) {
        if self.set_state(id, BrokerState::Active) {
            self.note(format!("unfenced broker {id}"));
            let (image, cause) = (self.image.clone(), format!("broker {id} returned").into());
            for (partition, _, state) in image.leaderless() {
                if state.replicas.contains(&id) {
                    self.revise(partition, Partition::clone(state), Occasion::Routine, &cause);
                }
            }
        }
    }

    pub fn unregister(&mut self, id: BrokerId) -> Result<(), Refusal> {
        if !self.image.brokers.contains_key(&id) {
            return Err(ErrorCode::BROKER_ID_NOT_REGISTERED
                .because(format!("Broker {id} is not registered.")));
        }
        self.push(Record::RemoveBroker(id));
        self.note(format!("unregistered broker {id}"));
        self.unseat(id, Occasion::Removal(id), format!("broker {id} was unregistered"));
        Ok(())
    }

    /// `reason` completes "broker N ...".
    pub fn fence(&mut self, id: BrokerId, reason: &str) {
        if self.set_state(id, BrokerState::Fenced) {
            self.note(format!("fenced broker {id}, which {reason}"));
            self.unseat(id, Occasion::Routine, format!("broker {id} {reason}"));
        }
    }

    pub fn begin_shutdown(&mut self, id: BrokerId) {
        if self.set_state(id, BrokerState::ShuttingDown) {
            self.note(format!("broker {id} is shutting down"));
            self.unseat(id, Occasion::Routine, format!("broker {id} is shutting down"));
        }
    }

    /// Whether that is a change.
    fn set_state(&mut self, id: BrokerId, state: BrokerState) -> bool {
        let Some(old) = self.image.brokers.get(&id).filter(|old| old.state != state) else {
            return false;
        };
        self.push(Record::Broker(Arc::new(Broker { state, ..Broker::clone(old) })));
        true
    }

    /// Takes an inactive broker out of every ISR and leadership.
    fn unseat(&mut self, id: BrokerId, occasion: Occasion, cause: String) {
        self.revise_all(cause, occasion, |_, partition| {
            let has_other_seat =
                partition.elr.contains(&id) || partition.once_complete.contains(&id);
            let is_affected =
                partition.isr.contains(&id) || (has_other_seat && occasion != Occasion::Routine);
            let isr = || partition.isr.iter().copied().filter(|&member| member != id).collect();
            is_affected.then(|| Partition { isr: isr(), ..partition.clone() })
        });
    }
}

/// What a heartbeat from a broker's current process calls for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    Stay,
    Unfence,
    BeginShutdown,
    /// Once the other brokers have stopped routing to it.
    FinishShutdown,
}

pub fn next_step(broker: &Broker, heartbeat: &Heartbeat) -> Step {
    // It must know that it has lost its old seats before it can be given any.
    let has_read_registration = heartbeat.metadata_offset >= broker.epoch.0 as u64;
    match (broker.state, heartbeat.wants_shutdown) {
        (BrokerState::Active, true) => Step::BeginShutdown,
        (_, true) => Step::FinishShutdown,
        (BrokerState::Fenced, false) if has_read_registration => Step::Unfence,
        (_, false) => Step::Stay,
    }
}
