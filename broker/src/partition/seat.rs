//! Giving up the seat of a replica whose log is damaged, or whose disk is full.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use protocol::node::Resignation;
use replication::Assignment;
use tokio::time::timeout;
use tracing::{info, warn};

use super::{NEVER, Partition, State, Whereabouts};

/// The quorum may be down, or its controller from before resignations.
const RULING_PATIENCE: Duration = Duration::from_secs(5);

/// Whether the replica speaks for its log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Service {
    Given,
    /// It may still have its seat. Requests are held.
    Withdrawn,
    /// It has no seat. Requests are refused.
    Resigned,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seat {
    Resigned,
    Kept,
}

impl State {
    /// From now on the replica neither fetches, nor serves, nor answers surveys. Metadata is still
    /// applied, and `log` still gives the log. Follow it with [`Partition::resign`].
    pub(super) fn withdraw(&mut self) {
        if self.service == Service::Given {
            self.service = Service::Withdrawn;
        }
    }
}

impl Partition {
    /// Withdraws the replica at once, and asks the controller to take its seat because its log has
    /// a hole. It waits for as long as there is no ruling, but holds requests only at first. Make one
    /// call at a time, and run it to its end.
    ///
    /// When it returns, the partition has been assigned metadata from after the decision, or its
    /// log is gone for good.
    ///
    /// - [`Seat::Resigned`]: the replica is in neither the ISR nor the ELR, another leads, and the
    ///   leader epoch is one in which it has not fetched with its holes, so nothing that it said before
    ///   counts. It stays silent until [`Self::resume`], and so cannot get a seat. Only now may the
    ///   log be changed. A recovery by the longest log may wait for its answer, so do not stay
    ///   silent for ever if there is no leader to patch from.
    /// - [`Seat::Kept`]: no other running member of the ISR could lead. The replica serves again as
    ///   before, so its log must not lose or change a batch. It may ask again later.
    pub fn resign(self: &Arc<Self>) -> impl Future<Output = Seat> + use<> {
        self.state.lock().withdraw();
        let resignation = Resignation { partition: self.name.partition, is_offline: false };
        let (ruling, partition) = (self.commons.resignations.submit(resignation), self.clone());
        async move {
            let mut ruling = pin!(ruling);
            let ruling = match timeout(RULING_PATIENCE, &mut ruling).await {
                Ok(ruling) => ruling,
                Err(_) => {
                    partition.serve_meanwhile();
                    ruling.await
                }
            };
            let status = &partition.commons.status;
            status.wait_until(|status| status.metadata_offset >= ruling.metadata_offset).await;
            let conclude = |state: &mut State| {
                // Metadata is deferred while the log is away.
                if matches!(state.log, Whereabouts::Away) {
                    return None;
                }
                let is_resigned = ruling.is_accepted;
                state.service = if is_resigned { Service::Resigned } else { Service::Given };
                state.wake_all();
                Some(if is_resigned { Seat::Resigned } else { Seat::Kept })
            };
            partition.wait(NEVER, conclude).await
        }
    }

    /// For a follower that could not store records. On a full disk it leaves an ISR that can spare it,
    /// as writes would wait for it until it lags. Its log is whole, so it need not withdraw.
    pub fn make_way_if_full(&self) {
        if !self.commons.dirs[self.dir].is_full() {
            return;
        }
        let state = &mut *self.state.lock();
        let Assignment { members, min_isr, leader_epoch, .. } = state.replica.assignment();
        // At the minimum its going would let no write through, and would cost it a seat in the ELR.
        let is_spare = state.replica.is_in_isr(self.commons.me)
            && members.iter().filter(|member| member.in_isr).count() > *min_isr;
        if is_spare && state.made_way_in.replace(*leader_epoch) != Some(*leader_epoch) {
            info!("{self}: giving up this replica's seat, as its disk is full");
            let resignation = Resignation { partition: self.name.partition, is_offline: false };
            drop(self.commons.resignations.submit(resignation));
        }
    }

    /// No other replica can take its place, as after [`Seat::Kept`].
    fn serve_meanwhile(&self) {
        warn!("{self}: no controller answers, so this damaged replica serves on until one does");
        let mut state = self.state.lock();
        state.service = Service::Given;
        state.wake_all();
    }

    /// After [`Seat::Resigned`]: the replica fetches again, and joins the ISR by the usual rules.
    pub fn resume(&self) {
        let mut state = self.state.lock();
        if state.service == Service::Resigned {
            state.service = Service::Given;
            state.wake_all();
        }
    }
}
