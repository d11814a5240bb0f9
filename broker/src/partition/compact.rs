//! A partition's part in compaction. [`crate::cleaner`] drives it.

use std::io;
use std::sync::Arc;

use host::Fault;
use protocol::node::{CompactionReport, ReplicaData, SurveyCompaction};
use protocol::records::Batch;
use protocol::{BrokerId, ErrorCode, LeaderEpoch, Offset};
use replication::Assignment;
use storage::{Compacted, Compaction, Log, is_thinned};
use tokio::sync::oneshot;
use tracing::warn;

use super::duties::AT_ONCE_MS;
use super::{Agenda, Partition, State};

/// What stands between a replica and the removal of its expired tombstones.
pub struct Question {
    pub request: SurveyCompaction,
    pub peers: Vec<BrokerId>,
    own: Compacted,
}

impl Question {
    /// Takes a verdict for each peer, in their order.
    pub fn peers_where(&self, verdicts: impl Iterator<Item = bool>) -> Vec<BrokerId> {
        self.peers.iter().zip(verdicts).filter_map(|(&id, holds)| holds.then_some(id)).collect()
    }
}

impl State {
    fn assignment(&self) -> &Assignment {
        self.deferred.as_ref().unwrap_or(self.replica.assignment())
    }

    fn replicas(&self) -> Vec<BrokerId> {
        self.assignment().members.iter().map(|member| member.id).collect()
    }

    /// Nobody has waited for a replica that was away from the assignment, so the tombstones for some
    /// of its records may be gone. Then it is sent what compaction has left of their batches. One
    /// that is counted on has been in the ISR since it was last added.
    pub(super) fn must_start_over(&mut self, data: &ReplicaData, batches: &[Batch<'_>]) -> bool {
        let is_counted_on = self.is_counted_on;
        let Some(log) = self.log().filter(|log| !is_counted_on && log.start() < log.end()) else {
            self.may_have_left = false;
            return false;
        };
        if log.end() >= data.high_watermark {
            // It has those tombstones itself, and may be about to join the ISR.
            log.request_compaction(data.high_watermark);
        }
        batches.iter().any(|batch| is_thinned(&batch.header))
    }

    /// Whether a cut may take records for which compaction has removed earlier ones: here, or in
    /// the log that this one has copied. Those are committed, so it takes an unclean election.
    pub(super) fn cuts_replacements(&mut self, to: Offset) -> bool {
        (self.config.compaction.is_some() && to < self.replica.high_watermark())
            || self.log().is_some_and(|log| to < log.compaction_reach())
    }
}

/// How far a peer's report holds for this log, which has `own_epoch` where the report ends. After an
/// unclean election, a peer may speak of records that it has yet to cut.
fn vouched(report: &CompactionReport, own_epoch: LeaderEpoch) -> Offset {
    let is_same_log =
        report.leader_epoch == own_epoch || !report.leader_epoch.min(own_epoch).is_some();
    if is_same_log { report.compacted_to } else { Offset(0) }
}

impl Partition {
    /// Takes what the replication rules do not need of new metadata, before that is assigned.
    pub fn note_place(&self, partition: &metadata::Partition, new: &Assignment) {
        let (mut state, me) = (self.state.lock(), &self.commons.me);
        let old = state.assignment();
        // An unseen removal would have raised the leader epoch, and would not be the last change.
        state.may_have_left |= partition.adding.contains(me)
            && new.leader_epoch > old.leader_epoch
            && new.partition_epoch.0 > old.partition_epoch.0.saturating_add(1);
        let seats = [&partition.isr, &partition.elr, &partition.once_complete];
        state.is_counted_on = seats.iter().any(|ids| ids.contains(me));
    }

    pub fn report_on(&self, request: &SurveyCompaction) -> Result<CompactionReport, ErrorCode> {
        let mut state = self.state.lock();
        let replicas = state.replicas();
        let log = state.log().ok_or(ErrorCode::KAFKA_STORAGE_ERROR)?;
        // One that is still catching up would be compacted again and again on its way.
        if request.wanted <= log.end() {
            log.request_compaction(request.wanted);
        }
        let Compacted { to, stamp } = log.compacted().ok_or(ErrorCode::KAFKA_STORAGE_ERROR)?;
        let compacted_to = to.min(request.below);
        let leader_epoch = log.epoch_at(compacted_to + -1);
        self.note_chores(&mut state);
        Ok(CompactionReport { error: ErrorCode::NONE, compacted_to, leader_epoch, stamp, replicas })
    }

    /// `None` unless tombstones have passed their horizon, and wait.
    pub fn question(&self) -> Option<Question> {
        let mut state = self.state.lock();
        let log = state.log()?;
        let (wanted, own) = (log.waiting_tombstones()?, log.compacted()?);
        let mut peers = state.replicas();
        peers.remove(peers.iter().position(|&id| id == self.commons.me)?);
        let request = SurveyCompaction { partition: self.name.partition, below: own.to, wanted };
        Some(Question { request, peers, own })
    }

    /// Takes a report from each of the peers, in their order, all of which held at one moment. Gives
    /// the brokers that the tombstones still wait for.
    pub fn clear_tombstones(
        &self,
        question: &Question,
        reports: &[CompactionReport],
    ) -> Vec<BrokerId> {
        let mut state = self.state.lock();
        let is_asked = |id: &BrokerId| *id == self.commons.me || question.peers.contains(id);
        let named = reports.iter().flat_map(|report| &report.replicas).copied();
        if let Some(unasked) = named.chain(state.replicas()).find(|id| !is_asked(id)) {
            return vec![unasked];
        }
        let Some(log) = state.log() else { return Vec::new() };
        let ends = reports.iter().map(|it| vouched(it, log.epoch_at(it.compacted_to + -1)));
        let ends = Vec::from_iter(ends);
        let to = ends.iter().copied().fold(question.own.to, Offset::min);
        log.clear_tombstones(Compacted { to, ..question.own });
        question.peers_where(ends.iter().map(|&end| end < question.request.wanted))
    }

    /// A visit from [`Agenda::Compaction`].
    pub fn take_turn_to_compact(self: &Arc<Self>, buffer_bytes: usize) -> Option<Compaction> {
        // First, so that nothing can fall due between the plan and the booking.
        self.book_compaction(&mut self.state.lock());
        let pass = self.plan_compaction(buffer_bytes)?;
        self.book_compaction_now(&mut self.state.lock());
        Some(pass)
    }

    fn book_compaction(&self, state: &mut State) {
        let Some(policy) = state.config.compaction else {
            return self.book(state, Agenda::Compaction, None);
        };
        let high_watermark = state.replica.high_watermark();
        let due_ms = state
            .log()
            .and_then(|log| log.compaction_due_ms(&policy, log.stable_offset(high_watermark)));
        self.book_log_work(state, Agenda::Compaction, due_ms);
    }

    pub(super) fn book_compaction_now(&self, state: &mut State) {
        if state.config.compaction.is_some() {
            self.book(state, Agenda::Compaction, Some(AT_ONCE_MS));
        }
    }

    fn plan_compaction(self: &Arc<Self>, buffer_bytes: usize) -> Option<Compaction> {
        let state = &mut *self.state.lock();
        let (policy, high_watermark) = (state.config.compaction?, state.replica.high_watermark());
        let log = state.log()?;
        let stable = log.stable_offset(high_watermark);
        if !self.commons.dirs[self.dir].is_full()
            && let Err(error) = log.roll_to_compact(&policy, stable)
        {
            self.report("roll", &error);
        }
        let pass = log.plan_compaction(&policy, stable, buffer_bytes);
        self.note_chores(state);
        pass
    }

    /// Whether a pass should go on.
    pub fn wants_compaction(&self) -> bool {
        self.state.lock().config.compaction.is_some() && !self.is_offline()
    }

    /// Holds requests for the time of one rename. `None` ends the pass.
    pub async fn install_compacted(self: &Arc<Self>, pass: Compaction) -> Option<Compaction> {
        let (sender, installed) = oneshot::channel();
        let mut job = Some((pass, sender));
        let install = |state: &mut State| {
            let (mut pass, sender) = job.take()?;
            let work =
                |log: &mut Log| log.install_compacted(&mut pass).map(|()| _ = sender.send(pass));
            self.rework_log(state, "compact", work);
            Some(())
        };
        self.with_state(install).await;
        if job.is_some() {
            drop(self.commons.host.blocking(move || drop(job)));
        }
        installed.await.ok()
    }

    pub fn compaction_failed(&self, error: &io::Error) {
        match Fault::of(error) {
            // There may well be room for writes, if not for a second copy of a segment.
            Fault::FullDisk => warn!("cannot compact {self} yet: {error}"),
            _ => _ = self.read_failed(&mut self.state.lock(), "compact", error),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_report_counts_unless_the_two_logs_differ_where_it_ends() {
        for (theirs, ours, to) in [(3, 3, 9), (3, 4, 0), (4, 3, 0), (-1, 3, 9), (3, -1, 9)] {
            let (compacted_to, leader_epoch) = (Offset(9), LeaderEpoch(theirs));
            let report = CompactionReport { compacted_to, leader_epoch, ..Default::default() };
            assert_eq!(vouched(&report, LeaderEpoch(ours)), Offset(to), "{theirs} and {ours}");
        }
    }
}
