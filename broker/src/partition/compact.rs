//! A partition's part in compaction. [`crate::cleaner`] drives it.

use std::io;
use std::sync::Arc;

use host::Fault;
use protocol::node::{CompactionReport, ReplicaData, SurveyCompaction};
use protocol::{BrokerId, ErrorCode, Offset};
use replication::Assignment;
use storage::{Compacted, Compaction, Log};
use tokio::sync::oneshot;
use tracing::warn;

use super::{Partition, State};

/// What stands between a replica and the removal of its expired tombstones.
pub struct Question {
    pub request: SurveyCompaction,
    pub peers: Vec<BrokerId>,
    own: Compacted,
}

impl State {
    fn assignment(&self) -> &Assignment {
        self.deferred.as_ref().unwrap_or(self.replica.assignment())
    }

    fn replicas(&self) -> Vec<BrokerId> {
        self.assignment().members.iter().map(|member| member.id).collect()
    }

    /// At the first reply of a leader to a replica that may have been away from the assignment.
    /// Nobody has waited for it meanwhile, so the tombstones for some of its records may be gone.
    pub(super) fn must_start_over(&mut self, data: &ReplicaData) -> bool {
        self.may_have_left = false;
        let is_compacted = self.config.compaction.is_some();
        let Some(log) = self.log().filter(|log| is_compacted && log.start() < log.end()) else {
            return false;
        };
        if log.end() < data.high_watermark {
            return true;
        }
        // It has those tombstones itself, and may be about to join the ISR.
        log.request_compaction(data.high_watermark);
        false
    }
}

impl Partition {
    /// For metadata that a reassignment is adding this replica in, before it is assigned. An
    /// unseen removal would have raised the leader epoch, and would not be the last change.
    pub fn note_being_added(&self, new: &Assignment) {
        let mut state = self.state.lock();
        let old = state.assignment();
        state.may_have_left |= new.leader_epoch > old.leader_epoch
            && new.partition_epoch.0 > old.partition_epoch.0.saturating_add(1);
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

    /// Takes a report from each of the peers, all of which held at one moment.
    pub fn clear_tombstones(&self, question: &Question, reports: &[CompactionReport]) {
        let mut state = self.state.lock();
        let is_asked = |id: &BrokerId| *id == self.commons.me || question.peers.contains(id);
        let mut named = reports.iter().flat_map(|report| &report.replicas);
        if !named.all(is_asked) || !state.replicas().iter().all(is_asked) {
            return;
        }
        let Some(log) = state.log() else { return };
        // After an unclean election, a peer may speak of records that it has yet to cut.
        let vouched = |it: &CompactionReport| {
            let epoch = log.epoch_at(it.compacted_to + -1);
            let is_same_log = it.leader_epoch == epoch || !it.leader_epoch.min(epoch).is_some();
            if is_same_log { it.compacted_to } else { Offset(0) }
        };
        let to = reports.iter().map(vouched).fold(question.own.to, Offset::min);
        log.clear_tombstones(Compacted { to, ..question.own });
    }

    pub fn plan_compaction(self: &Arc<Self>, buffer_bytes: usize) -> Option<Compaction> {
        let state = &mut *self.state.lock();
        // With transactions, this is the last stable offset.
        let (policy, stable) = (state.config.compaction?, state.replica.high_watermark());
        let log = state.log()?;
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
