//! The transaction coordinator's part in the runtime.

use std::sync::Arc;
use std::time::Duration;

use coordinator::{Ending, LoadError, Setback, Step, TransactionLoader, Transactions};
use metadata::settings::{GroupsConfig, StateTopic};
use protocol::messages::TRANSACTIONS_TOPIC;
use protocol::records::{Batch, Codec};
use protocol::{ErrorCode, LeaderEpoch};
use tokio::time::{Instant, sleep, timeout_at};

use super::commit::Written;
use super::shard::{HOLD, Loaded, Shard};
use super::{Coordinator, Machine};
use crate::Broker;

/// How often a transaction whose markers are written looks whether its shard takes writes again.
const COMPLETION_RETRY: Duration = Duration::from_millis(20);

impl Machine for Transactions {
    const TOPIC: &'static str = TRANSACTIONS_TOPIC;
    const NOUN: &'static str = "transactional id";
    /// The end of one transaction and the start of the next always overlap.
    const GATHERS: bool = false;
    type Loader = TransactionLoader;

    fn coordinator(broker: &Broker) -> &Coordinator<Self> {
        &broker.transactions
    }

    fn topic(config: &GroupsConfig) -> &StateTopic {
        &config.transactions.topic
    }

    fn codec(_: &GroupsConfig) -> Codec {
        Codec::None
    }

    fn replay(loader: &mut TransactionLoader, batch: &Batch<'_>) -> Result<(), LoadError> {
        loader.replay(batch)
    }

    fn finish(loader: TransactionLoader, _: u128, step: &mut Step<'_>) -> Self {
        loader.finish(step)
    }

    fn count(&self) -> usize {
        self.count()
    }

    fn tick(&mut self, step: &mut Step<'_>) {
        self.tick(step);
    }

    fn next_deadline_ms(&self) -> u64 {
        self.next_deadline_ms()
    }

    fn carry_out(shard: &Arc<Shard<Self>>, _: &Broker, loaded: &mut Loaded<Self>) {
        for ending in loaded.out.endings.drain(..) {
            let (shard, written) = (shard.clone(), loaded.written.clone());
            // It also comes when the state is unloaded, and the next load begins anew.
            let over = loaded.waiting.end_of(&ending.transactional_id);
            tokio::spawn(async move {
                tokio::select! {
                    biased;
                    _ = over => {}
                    () = shard.end(ending, written) => {}
                }
            });
        }
    }
}

impl Shard<Transactions> {
    async fn end(self: &Arc<Self>, ending: Ending, decision: Written) {
        let Some(broker) = self.broker.upgrade() else { return };
        if decision.safety(&self.partition).await.is_err() {
            return;
        }
        broker.spread_markers(&ending, decision.epoch).await;
        loop {
            let completed = self.attempt(&broker, |transactions, step, beside| {
                let completed = transactions.complete(&ending, step);
                completed.map(|()| beside.waiting.note_end(&ending.transactional_id))
            });
            if completed.is_ok_and(|decided| decided.into_uncommitted().is_ok()) {
                return;
            }
            sleep(COMPLETION_RETRY).await;
        }
    }
}

impl Broker {
    /// The answer, once all that it rests on is committed, and the coordinator's epoch. `decide` is
    /// given a new producer id if it has asked for one.
    ///
    /// Where Kafka tells a client to try again after the last transaction's markers, this waits.
    pub(crate) async fn ask_transactions<T>(
        &self,
        id: &str,
        decide: impl Fn(&mut Transactions, Option<i64>, &mut Step<'_>) -> Result<T, Setback>,
    ) -> Result<(T, LeaderEpoch), ErrorCode> {
        self.ask_transactions_within(HOLD, id, decide).await
    }

    /// `hold` bounds the wait for the last transaction's markers.
    pub(super) async fn ask_transactions_within<T>(
        &self,
        hold: Duration,
        id: &str,
        decide: impl Fn(&mut Transactions, Option<i64>, &mut Step<'_>) -> Result<T, Setback>,
    ) -> Result<(T, LeaderEpoch), ErrorCode> {
        if id.is_empty() {
            return Err(ErrorCode::INVALID_REQUEST);
        }
        let (asked_at, mut spare_id) = (Instant::now(), None);
        loop {
            let shard = self.transactions.shard_of(id)?;
            let decided = shard.decide(self, asked_at, |transactions, step, beside| {
                match decide(transactions, spare_id, step) {
                    Ok(answer) => Ok(Ok((answer, beside.written.epoch))),
                    Err(Setback::Refused(code)) => Ok(Err(code)),
                    Err(Setback::Ending) => Err(Some(beside.waiting.end_of(id))),
                    Err(Setback::NeedsProducerId) => Err(None),
                }
            });
            match decided.await?.transpose() {
                Ok(decided) => return decided.committed().await?,
                Err(Some(end)) => {
                    if timeout_at(asked_at + hold, end).await.is_err() {
                        return Err(ErrorCode::CONCURRENT_TRANSACTIONS);
                    }
                }
                Err(None) => spare_id = Some(self.new_producer_id().await?),
            }
        }
    }

    pub(crate) async fn new_producer_id(&self) -> Result<i64, ErrorCode> {
        let next = self.producer_ids.next(self.epoch().unwrap_or_default());
        let next = timeout_at(Instant::now() + HOLD, next).await;
        next.map_err(|_| ErrorCode::COORDINATOR_LOAD_IN_PROGRESS)
    }
}
