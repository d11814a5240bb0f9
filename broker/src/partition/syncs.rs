//! The syncs that writes wait for. A partition runs one at a time, and all that is appended
//! meanwhile shares the next.

use std::sync::Arc;

use host::Watch;
use protocol::ErrorCode;
use storage::Flush;

use super::{Partition, State};

/// A sync that is under way, or waits for its turn.
#[derive(Clone, Default)]
pub struct Synced(Arc<Watch<Option<Result<(), ErrorCode>>>>);

impl Synced {
    pub fn has_succeeded(&self) -> bool {
        self.0.get() == Some(Ok(()))
    }

    pub async fn outcome(&self) -> Result<(), ErrorCode> {
        self.0.wait_for(|&outcome| outcome).await
    }
}

#[derive(Default)]
pub(super) struct Syncs {
    is_running: bool,
    /// The latest flush covers those that it replaces.
    next: Option<Box<(Flush, Synced)>>,
}

impl Syncs {
    /// Whether the log has records that must be synced before this replica may speak for them.
    pub fn are_owed(&self) -> bool {
        self.is_running
    }
}

impl Partition {
    /// It takes the state under whose lock the flush was planned, so that flushes come in order.
    pub(super) fn sync_in_turn(self: &Arc<Self>, state: &mut State, flush: Flush) -> Synced {
        let syncs = &mut state.syncs;
        if !std::mem::replace(&mut syncs.is_running, true) {
            tokio::spawn(self.clone().run_syncs());
        }
        let next = match syncs.next.take() {
            Some(mut next) => {
                next.0 = flush;
                next
            }
            None => Box::new((flush, Synced::default())),
        };
        syncs.next.insert(next).1.clone()
    }

    /// A recovered or reworked log can end in records that no append will have synced.
    pub(super) fn sync_what_was_found(self: &Arc<Self>, state: &mut State) {
        let is_durable = state.config.log.sync_every_append;
        if let Some(log) = state.log().filter(|log| is_durable && !log.is_synced()) {
            let flush = log.flush();
            self.sync_in_turn(state, flush);
        }
    }

    async fn run_syncs(self: Arc<Self>) {
        let take_next = || {
            let syncs = &mut self.state.lock().syncs;
            syncs.is_running = syncs.next.is_some();
            syncs.next.take()
        };
        let mut next = take_next();
        while let Some((flush, synced)) = next.map(|next| *next) {
            let outcome = self.sync(flush).await;
            // First, so that whoever hears of the last sync finds none owed.
            next = take_next();
            synced.0.set(Some(outcome));
        }
    }
}
