//! Replicas that give up their seats, as an unclean restart does for a whole broker.

use std::sync::Arc;

use metadata::Partition;
use protocol::node::{Resign, Resignation};
use protocol::{BrokerId, ErrorCode};

use super::{Draft, Occasion};

impl Draft {
    /// The outcome of each resignation, in order.
    pub fn resign(&mut self, request: &Resign) -> Result<Vec<ErrorCode>, ErrorCode> {
        let id = request.id;
        if !self.is_current(id, request.epoch) {
            return Err(ErrorCode::STALE_BROKER_EPOCH);
        }
        let offline: Arc<str> = format!("the log on broker {id} is offline").into();
        let damaged: Arc<str> = format!("the log on broker {id} is damaged or has no room").into();
        let outcomes = request.resignations.iter().map(|&resignation| {
            let cause = if resignation.is_offline { &offline } else { &damaged };
            self.resign_one(id, resignation, cause).err().unwrap_or_default()
        });
        Ok(outcomes.collect())
    }

    fn resign_one(
        &mut self,
        id: BrokerId,
        Resignation { partition, is_offline }: Resignation,
        cause: &Arc<str>,
    ) -> Result<(), ErrorCode> {
        let (_, old) = (self.image.partition(partition))
            .filter(|(_, state)| state.replicas.contains(&id))
            .ok_or(ErrorCode::UNKNOWN_TOPIC_OR_PARTITION)?;
        if old.offline.contains(&id) {
            return Ok(());
        }
        let mut wanted = Partition::clone(old);
        wanted.isr.retain(|&member| member != id);
        if is_offline {
            wanted.offline.push(id);
        } else if !wanted.isr.iter().any(|&other| self.image.can_serve(old, other)) {
            // A log with a hole is better than none.
            return Err(ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE);
        }
        self.revise(partition, wanted, Occasion::Resignation(id), cause);
        Ok(())
    }

    /// A new process finds out for itself which logs it can reach.
    pub(super) fn forget_offline_replicas(&mut self, id: BrokerId) {
        self.revise_all(format!("broker {id} registered"), Occasion::Routine, |_, partition| {
            let offline = || partition.offline.iter().copied().filter(|&it| it != id).collect();
            (partition.offline.contains(&id))
                .then(|| Partition { offline: offline(), ..partition.clone() })
        });
    }
}
