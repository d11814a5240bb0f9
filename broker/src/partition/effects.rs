//! Carrying out what the replication rules decide.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use protocol::LeaderEpoch;
use protocol::node::IsrProposal;
use replication::{DRAIN_TIMEOUT_MS, Effects, IsrChange, Replica, Settlement};
use tracing::{error, info};

use super::{Audience, Partition, Roll, State};
use crate::watcher::Urgency;

impl Partition {
    pub(super) fn carry_out(self: &Arc<Self>, state: &mut State, effects: Effects) {
        self.watch_followers(state);
        if effects.high_watermark_moved {
            self.enrol(state, Roll::Unrecorded);
            let high_watermark = state.replica.high_watermark();
            if let Some(log) = state.log() {
                log.set_high_watermark(high_watermark);
            }
            state.notify(Audience::Consumers, Urgency::Now);
            state.notify(Audience::Followers, Urgency::Whenever);
            let passed = state.waiters.extract_if(.., |(offset, _)| *offset <= high_watermark);
            passed.for_each(|(_, waker)| waker.wake());
        }
        if effects.began_settling && effects.settled.is_none() {
            self.after(self.commons.settle_timeout_ms, state, Replica::settle_timed_out);
        }
        if effects.began_draining {
            self.after(DRAIN_TIMEOUT_MS, state, Replica::drain_timed_out);
        }
        if let Some(settlement) = effects.settled {
            self.finish_settling(state, settlement);
        }
        if let Some(proposal) = effects.proposal {
            self.commons.isr_reporter.submit(IsrProposal {
                partition: self.name.partition,
                leader_epoch: proposal.leader_epoch,
                partition_epoch: proposal.partition_epoch,
                isr: proposal.isr,
                is_drained: proposal.change == IsrChange::Drained,
            });
        }
        if effects.reconsider {
            state.wake_all();
        }
    }

    /// Tells the rules that this much of the current leader epoch has passed.
    fn after(
        self: &Arc<Self>,
        delay_ms: u64,
        state: &State,
        event: fn(&mut Replica, LeaderEpoch, u64, &mut Effects),
    ) {
        let (partition, epoch) = (self.clone(), state.replica.assignment().leader_epoch);
        tokio::spawn(async move {
            tokio::time::sleep(Duration::from_millis(delay_ms)).await;
            partition.react(&mut partition.state.lock(), |replica, now_ms, out| {
                event(replica, epoch, now_ms, out)
            });
        });
    }

    fn finish_settling(self: &Arc<Self>, state: &mut State, settlement: Settlement) {
        let (epoch, end) = (state.replica.assignment().leader_epoch, state.replica.log_end());
        let kept =
            format_args!("{self}: leading in epoch {epoch} with the whole log, to offset {end}");
        let count = |counter: &AtomicU64| counter.fetch_add(1, Ordering::Relaxed) + 1;
        match settlement {
            Settlement::Replicated => {}
            Settlement::Cut { from, to } => {
                let cuts = count(&self.commons.cuts_on_promotion);
                self.commons
                    .records_cut_on_promotion
                    .fetch_add((from - to) as u64, Ordering::Relaxed);
                info!(
                    "{self}: truncating from offset {from} to {to} on becoming leader in epoch {epoch}: the rest had not reached the whole ISR (cut {cuts} since start)"
                );
                self.rework_log(state, "truncate", move |log| log.truncate(to));
            }
            Settlement::KeptBelowMinIsr => info!("{kept}: the ISR is below min.insync.replicas"),
            Settlement::KeptAfterTimeout => {
                let timeouts = count(&self.commons.settle_timeouts);
                info!(
                    "{kept}: the ISR did not report within leader.promotion.timeout.ms (time-out {timeouts} since start)"
                );
            }
            Settlement::KeptAboveShortReport { member, report } => {
                error!(
                    "{kept}: broker {member} is in the ISR but has lost committed records, ending at {report}"
                );
            }
        }
    }
}
