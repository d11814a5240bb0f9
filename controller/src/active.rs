//! The active controller: decide, commit, and only then answer.

use std::sync::Arc;
use std::time::Duration;

use metadata::RecordBatch;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tracing::info;

use crate::decide::Draft;
use crate::sessions::Sessions;
use crate::{Controller, recovery, watchdog};

/// Decisions that wait while a batch commits. They all go into the next.
const MAX_WAITING_DECISIONS: usize = 1024;
/// A batch takes no further decision once it is this large.
const FULL_BATCH_BYTES: usize = 1 << 20;
const RESUME_BACKOFF: Duration = Duration::from_millis(10);

/// Decides on the draft, and returns what to do once that is committed, at the given offset.
type Decision = Box<dyn FnOnce(&mut Draft) -> Box<dyn FnOnce(u64) + Send> + Send>;

/// One spell as the active controller.
pub struct Active {
    pub term: u64,
    pub sessions: Mutex<Sessions>,
    decisions: mpsc::Sender<Decision>,
}

/// The spell ended. The decision may or may not have been committed.
pub struct Deposed;

impl Active {
    /// Returns what `decision` did, and the metadata offset by which it is committed. Heartbeats,
    /// and Raft with them, wait while it holds the sessions: it must not revise partitions meanwhile.
    pub async fn decide<T: Send + 'static>(
        self: &Arc<Self>,
        decision: impl FnOnce(&mut Draft, &Mutex<Sessions>) -> T + Send + 'static,
    ) -> Result<(T, u64), Deposed> {
        let active = self.clone();
        self.decide_alone(move |draft| decision(draft, &active.sessions)).await
    }

    /// For a decision that needs no sessions. However long it takes, heartbeats go on.
    pub async fn decide_alone<T: Send + 'static>(
        &self,
        decision: impl FnOnce(&mut Draft) -> T + Send + 'static,
    ) -> Result<(T, u64), Deposed> {
        let (sender, receiver) = oneshot::channel();
        let decision: Decision = Box::new(move |draft| {
            let outcome = decision(draft);
            Box::new(move |offset| drop(sender.send((outcome, offset))))
        });
        self.decisions.send(decision).await.map_err(|_| Deposed)?;
        receiver.await.map_err(|_| Deposed)
    }
}

impl Controller {
    /// Takes over whenever this voter leads the quorum.
    pub(crate) async fn lead_when_elected(self: Arc<Self>) {
        let leadership = self.quorum.leadership();
        loop {
            let term = leadership.wait_for(|now| now.is_active.then_some(now.term)).await;
            tokio::select! {
                biased;
                () = leadership.wait_until(|now| !now.is_active || now.term != term) => {}
                _ = self.lead(term) => {}
            }
            if self.active.update(Option::take).is_some() {
                info!("no longer the active controller");
            }
            tokio::time::sleep(RESUME_BACKOFF).await;
        }
    }

    async fn lead(self: &Arc<Self>, term: u64) -> Result<(), Deposed> {
        self.found_cluster_if_new().await?;
        let (decisions, waiting) = mpsc::channel(MAX_WAITING_DECISIONS);
        let mut sessions = Sessions::new(&self.image(), self.config.session_timeout, self.now_ms());
        // If that node is a broker too, its heartbeats come from the thread that fell silent.
        if let Some((id, silence)) = self.quorum.take_silent_predecessor() {
            sessions.backdate(id, silence);
        }
        let active = Arc::new(Active { term, sessions: Mutex::new(sessions), decisions });
        self.active.set(Some(active.clone()));
        info!("node {} is the active controller in term {term}", self.identity.node_id);
        tokio::select! {
            biased;
            ended = self.commit_decisions(waiting) => ended,
            ended = watchdog::run(self, &active) => ended,
            ended = recovery::run(self, &active) => ended,
            ended = self.rebalance(&active) => ended,
        }
    }

    async fn rebalance(&self, active: &Active) -> Result<(), Deposed> {
        loop {
            tokio::time::sleep(self.config.rebalance_interval.unwrap_or(Duration::MAX)).await;
            active.decide_alone(Draft::rebalance).await?;
        }
    }

    pub(crate) fn draft(&self) -> Draft {
        Draft::new(self.image(), self.config.clone(), self.host.random.clone())
    }

    async fn found_cluster_if_new(&self) -> Result<(), Deposed> {
        let mut draft = self.draft();
        if draft.image.cluster.is_none() {
            let own = self.identity.cluster_id.get().cloned();
            draft.found_cluster(own.or_else(|| self.quorum.known_cluster_id()));
        }
        self.commit(draft).await.map(drop)
    }

    async fn commit_decisions(&self, mut waiting: mpsc::Receiver<Decision>) -> Result<(), Deposed> {
        while let Some(first) = waiting.recv().await {
            let mut draft = self.draft();
            // A large request must not hold up Raft and heartbeats, which share this thread.
            let decided = self.host.blocking(move || {
                let mut answers = vec![first(&mut draft)];
                while draft.approximate_bytes < FULL_BATCH_BYTES
                    && let Ok(next) = waiting.try_recv()
                {
                    answers.push(next(&mut draft));
                }
                (draft, answers, waiting)
            });
            let answers;
            (draft, answers, waiting) = decided.await;
            let offset = self.commit(draft).await?;
            answers.into_iter().for_each(|answer| answer(offset));
        }
        Ok(())
    }

    async fn commit(&self, draft: Draft) -> Result<u64, Deposed> {
        let Draft { image, records, notes, .. } = draft;
        if records.is_empty() {
            return Ok(image.offset);
        }
        let (base_offset, nonce) =
            (image.offset - records.len() as u64, self.host.random.next_u64());
        self.quorum
            .propose(RecordBatch { base_offset, nonce, records }.encode())
            .await
            .map_err(|_| Deposed)?;
        if self.committed.read(|committed| committed.nonce) != nonce {
            return Err(Deposed);
        }
        // A slow reader of the log must not hold up heartbeats.
        let (history, now_ms) = (self.history.clone(), self.host.clock.wall_ms());
        let tell = move || {
            for note in &notes {
                history.lock().record(note, now_ms);
                note.log();
            }
        };
        self.host.blocking(tell).await;
        Ok(image.offset)
    }
}
