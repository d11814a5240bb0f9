//! The batches of a Produce that begin a transaction in their partitions.

use coordinator::Producer;
use protocol::node::Enlist;
use protocol::{ErrorCode, Refusal};
use tokio::time::Instant;

use super::{Item, Production};
use crate::coordination::Pauses;
use crate::partition::{Entrant, Guard, Permit};

const FIRST_VERSION_WITH_ABORTABLE: i16 = 11;
const FIRST_VERSION_THAT_ADDS: i16 = 12;

pub(super) struct Unlisted {
    pub item: Item,
    pub producer: Producer,
    pub guard: Guard,
}

impl Production {
    pub(super) fn entrant(&self, permit: Option<Permit>) -> Result<Entrant, Refusal> {
        let adds = self.version >= FIRST_VERSION_THAT_ADDS;
        let must_enlist = self.broker.must_enlist(adds);
        if self.transactional_id.is_none() {
            let why = "A transactional batch needs a request with a transactional id.";
            Err(ErrorCode::TRANSACTIONAL_ID_AUTHORIZATION_FAILED.because(why))
        } else if !must_enlist && !self.broker.view.load().has_transactions() {
            Err(ErrorCode::INVALID_TXN_STATE.because("Some brokers are yet to be upgraded."))
        } else {
            Ok(Entrant { adds, must_enlist, permit })
        }
    }

    /// Asks the coordinator about the first producer's batches. Each then fails, or is held with a permit.
    pub(super) async fn enlist(&mut self, deadline: Instant, pauses: &mut Pauses) {
        let Some(producer) = self.unlisted.first().map(|it| it.producer) else { return };
        let (asked, others): (Vec<_>, Vec<_>) =
            std::mem::take(&mut self.unlisted).into_iter().partition(|it| it.producer == producer);
        for Unlisted { item, .. } in others {
            let why = "A request's transactional batches must all be of one producer and epoch.";
            self.reject(item.place, ErrorCode::INVALID_RECORD.because(why).into());
        }
        if asked.iter().any(|it| it.item.permit.is_some()) {
            pauses.take(&self.broker).await;
        }
        let request = Enlist {
            transactional_id: self.transactional_id.clone().unwrap_or_default(),
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            adds: self.version >= FIRST_VERSION_THAT_ADDS,
            partitions: asked.iter().map(|it| it.item.hosted.partition.name.partition).collect(),
        };
        let reply = self.broker.enlist(&request, deadline).await;
        for (Unlisted { item, guard, .. }, id) in asked.into_iter().zip(request.partitions) {
            match Permit::of(&reply, id, guard) {
                Ok(_) if item.permit.is_some() && deadline <= Instant::now() => {
                    self.fail(item.place, ErrorCode::REQUEST_TIMED_OUT);
                }
                Ok(permit) => self.held.push(Item { permit: Some(permit), ..item }),
                Err(code) => self.reject(item.place, explain(code, self.version).into()),
            }
        }
    }
}

fn explain(code: ErrorCode, version: i16) -> Refusal {
    const NOT_ADDED: &str = "The partition was not added to the transaction, or that has ended.";
    match code {
        ErrorCode::TRANSACTION_ABORTABLE if version < FIRST_VERSION_WITH_ABORTABLE => {
            ErrorCode::INVALID_TXN_STATE.because(NOT_ADDED)
        }
        ErrorCode::TRANSACTION_ABORTABLE => code.because(NOT_ADDED),
        // It is the one error that every producer takes for "nothing was written, try again".
        ErrorCode::COORDINATOR_NOT_AVAILABLE => ErrorCode::NOT_ENOUGH_REPLICAS.because(
            "The transaction's coordinator is away, or still ends the transaction before.",
        ),
        _ => code.because("The transaction's coordinator has refused the write."),
    }
}
