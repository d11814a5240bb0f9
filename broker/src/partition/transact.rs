//! A leader's rules for transactions: which batches may begin one, and which markers end one.

use std::collections::BTreeMap;
use std::sync::Arc;

use coordinator::Producer;
use protocol::node::EnlistReply;
use protocol::records::{Batch, Marker};
use protocol::{ErrorCode, LeaderEpoch, Offset, PartitionId, Refusal};
use storage::Footing;

use super::{Append, Denial, Partition, State};
use crate::watcher::Urgency;

/// In one partition, at one time. Beyond it, the lowest producer ids are forgotten.
const MAX_NEWCOMERS: usize = 1024;

/// A log takes any sequence number from a producer that it does not know. So these are the epoch and
/// the lowest number of each such producer whose batch is not yet in it: none may overtake that one.
#[derive(Default)]
pub(super) struct Newcomers(BTreeMap<i64, (i16, i32)>);

impl Newcomers {
    /// Returns the lowest number so far.
    fn note(&mut self, producer: Producer, sequence: i32) -> i32 {
        if self.0.len() >= MAX_NEWCOMERS && !self.0.contains_key(&producer.id) {
            self.0.pop_first();
        }
        let (epoch, lowest) = self.0.entry(producer.id).or_insert((producer.epoch, sequence));
        if producer.epoch > *epoch || (producer.epoch == *epoch && sequence < *lowest) {
            (*epoch, *lowest) = (producer.epoch, sequence);
        }
        if producer.epoch == *epoch { *lowest } else { sequence }
    }

    fn forget(&mut self, producer_id: i64) {
        if self.0.remove(&producer_id).is_some() && self.0.is_empty() {
            *self = Self::default(); // An emptied map keeps its node.
        }
    }
}

/// The log as it was before the coordinator was asked.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Guard {
    epoch: LeaderEpoch,
    end: Offset,
}

/// The coordinator's word that a marker will follow. It is void once that may have come.
#[derive(Clone, Copy)]
pub struct Permit {
    guard: Guard,
    coordinator_epoch: i32,
}

impl Permit {
    pub fn of(reply: &EnlistReply, id: PartitionId, guard: Guard) -> Result<Self, ErrorCode> {
        match reply.error {
            ErrorCode::NONE if reply.missing.contains(&id) => Err(ErrorCode::TRANSACTION_ABORTABLE),
            ErrorCode::NONE => Ok(Self { guard, coordinator_epoch: reply.coordinator_epoch }),
            ErrorCode::PRODUCER_FENCED => Err(ErrorCode::INVALID_PRODUCER_EPOCH),
            other => Err(other),
        }
    }
}

/// What a write within a transaction comes with.
#[derive(Clone, Copy)]
pub struct Entrant {
    /// It is of version 2, and so adds its partition itself.
    pub adds: bool,
    pub must_enlist: bool,
    pub permit: Option<Permit>,
}

#[derive(Debug, PartialEq)]
pub enum Barrier {
    Refused(Refusal),
    /// The coordinator must be asked first.
    Unlisted(Guard),
}

#[derive(Clone, Copy)]
pub enum Origin {
    Coordinator,
    /// WriteTxnMarkers.
    Operator {
        needs_new_epoch: bool,
    },
}

fn judge_entry(
    footing: Option<Footing>,
    (producer, sequence): (Producer, i32),
    entrant: &Entrant,
    now: Guard,
) -> Result<(), Barrier> {
    let Producer { id, epoch } = producer;
    let refuse = |code: ErrorCode, why| Err(Barrier::Refused(code.because(why)));
    let holds = |Permit { guard, coordinator_epoch }| {
        // The last is against a coordinator that has yet to learn that it is deposed.
        guard.epoch == now.epoch
            && footing.is_none_or(|it| {
                it.last_base_offset < guard.end && it.coordinator_epoch <= coordinator_epoch
            })
    };
    match footing {
        Some(known) if epoch < known.epoch => refuse(
            ErrorCode::INVALID_PRODUCER_EPOCH,
            format!("Producer {id} sent epoch {epoch}, and is in epoch {}.", known.epoch),
        ),
        Some(known) if epoch == known.epoch && known.is_in_transaction => Ok(()),
        None if entrant.adds && sequence > 0 => refuse(
            ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER,
            format!(
                "Producer {id} began a transaction with sequence number {sequence}, and not 0."
            ),
        ),
        _ if !entrant.must_enlist || entrant.permit.is_some_and(holds) => Ok(()),
        _ => Err(Barrier::Unlisted(now)),
    }
}

/// False for a marker that the log has already. To append that again could end the next transaction.
fn judge_marker(
    footing: Option<Footing>,
    marker: &Marker,
    origin: Origin,
) -> Result<bool, ErrorCode> {
    let Some(known) = footing else { return Ok(true) };
    match origin {
        Origin::Coordinator => {
            Ok(marker.decided_ms > known.decided_ms && marker.producer_epoch >= known.epoch)
        }
        Origin::Operator { needs_new_epoch } => {
            let must_rise = needs_new_epoch && known.is_in_transaction;
            if marker.producer_epoch < known.epoch.saturating_add(must_rise.into()) {
                Err(ErrorCode::INVALID_PRODUCER_EPOCH)
            } else if marker.coordinator_epoch < known.coordinator_epoch {
                Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED)
            } else {
                Ok(true)
            }
        }
    }
}

impl State {
    fn footing(
        &mut self,
        producer_id: i64,
        needs_min_isr: bool,
    ) -> Result<(Option<Footing>, Guard), Denial> {
        let (log, replica) = self.admit(|replica| replica.admit_append(needs_min_isr))?;
        let now = Guard { epoch: replica.assignment().leader_epoch, end: log.end() };
        Ok((log.footing(producer_id).map_err(Denial::Refuse)?, now))
    }
}

impl Partition {
    /// Like [`Self::append`], for a transactional batch.
    pub fn append_in_transaction(
        self: &Arc<Self>,
        batch: &mut Batch<'_>,
        needs_min_isr: bool,
        entrant: &Entrant,
    ) -> Result<Append, Guard> {
        let (state, header) = (&mut *self.state.lock(), &batch.header);
        let producer = Producer { id: header.producer_id, epoch: header.producer_epoch };
        // The min ISR is left to the append, so that a batch refused for it is noted too.
        let (footing, now) = match state.footing(producer.id, false) {
            Ok(found) => found,
            Err(denial) => return Ok(Append::Denied(denial)),
        };
        let sequence = header.base_sequence;
        if footing.is_none()
            && !entrant.adds
            && let lowest = state.newcomers.note(producer, sequence)
            && lowest < sequence
        {
            let why = format!(
                "Producer {} sent sequence number {sequence} before {lowest}.",
                producer.id
            );
            return Ok(Append::Refused(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER.because(why)));
        }
        match judge_entry(footing, (producer, sequence), entrant, now) {
            Ok(()) => {
                let append = self.append_under_lock(state, batch, needs_min_isr, Urgency::Now);
                if matches!(append, Append::Done(_)) {
                    state.newcomers.forget(producer.id);
                }
                Ok(append)
            }
            Err(Barrier::Refused(refusal)) => Ok(Append::Refused(refusal)),
            Err(Barrier::Unlisted(guard)) => Err(guard),
        }
    }

    /// For a coordinator, whose own lock keeps markers out until it has appended.
    pub fn check_entry(&self, producer: Producer, entrant: &Entrant) -> Result<(), Barrier> {
        let unavailable =
            |_| Barrier::Refused(ErrorCode::COORDINATOR_NOT_AVAILABLE.because("No writes."));
        let (footing, now) = self.state.lock().footing(producer.id, true).map_err(unavailable)?;
        judge_entry(footing, (producer, 0), entrant, now)
    }

    /// Appends under acks=all, and only in `epoch` if that is given.
    pub fn append_marker(
        self: &Arc<Self>,
        epoch: LeaderEpoch,
        marker: &Marker,
        origin: Origin,
    ) -> Append {
        let mut batch = marker.to_batch(self.commons.host.clock.wall_ms());
        let state = &mut *self.state.lock();
        let is_new = state.footing(marker.producer_id, true).and_then(|(footing, now)| {
            if epoch.is_some() && epoch != now.epoch {
                return Err(Denial::Refuse(ErrorCode::NOT_LEADER_OR_FOLLOWER));
            }
            judge_marker(footing, marker, origin).map_err(Denial::Refuse)
        });
        state.newcomers.forget(marker.producer_id);
        match is_new {
            Ok(true) => self.append_under_lock(state, &mut batch, true, Urgency::Now),
            Ok(false) => self.append_nothing(state),
            Err(denial) => Append::Denied(denial),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const NOW: Guard = Guard { epoch: LeaderEpoch(4), end: Offset(20) };
    /// After a marker at offset 9.
    const ENDED: Footing = Footing {
        epoch: 2,
        last_base_offset: Offset(9),
        is_in_transaction: false,
        coordinator_epoch: 5,
        decided_ms: 100,
    };
    const OPEN: Footing = Footing { is_in_transaction: true, ..ENDED };

    #[test]
    fn a_transaction_begins_only_with_a_permit_that_no_marker_has_overtaken() {
        let permit = |epoch, end, coordinator_epoch| {
            Some(Permit {
                guard: Guard { epoch: LeaderEpoch(epoch), end: Offset(end) },
                coordinator_epoch,
            })
        };
        for (rule, footing, (epoch, sequence), permit, expected) in [
            ("the first write asks", None, (2, 0), None, "ask"),
            ("and then enters", None, (2, 0), permit(4, 0, 0), "enter"),
            (
                "but not from the middle",
                None,
                (2, 3),
                permit(4, 0, 0),
                "OUT_OF_ORDER_SEQUENCE_NUMBER",
            ),
            ("a later write does not ask", Some(OPEN), (2, 3), None, "enter"),
            ("unless in another epoch", Some(OPEN), (3, 0), None, "ask"),
            (
                "an old epoch is fenced",
                Some(OPEN),
                (1, 0),
                permit(4, 10, 5),
                "INVALID_PRODUCER_EPOCH",
            ),
            ("a permit from after the marker", Some(ENDED), (2, 0), permit(4, 10, 5), "enter"),
            ("one from before it", Some(ENDED), (2, 0), permit(4, 9, 5), "ask"),
            ("one from another leadership", Some(ENDED), (2, 0), permit(3, 10, 5), "ask"),
            ("one from a deposed coordinator", Some(ENDED), (2, 0), permit(4, 10, 4), "ask"),
        ] {
            let entrant = Entrant { adds: true, must_enlist: true, permit };
            let verdict =
                match judge_entry(footing, (Producer { id: 1, epoch }, sequence), &entrant, NOW) {
                    Ok(()) => "enter".to_owned(),
                    Err(Barrier::Unlisted(_)) => "ask".to_owned(),
                    Err(Barrier::Refused(refusal)) => refusal.code.to_string(),
                };
            assert_eq!(verdict, expected, "{rule}");
        }
    }

    #[test]
    fn a_marker_is_written_once_and_an_operators_is_fenced_as_in_kafka() {
        let operator = |needs_new_epoch| Origin::Operator { needs_new_epoch };
        for (origin, producer_epoch, coordinator_epoch, decided_ms, expected) in [
            (Origin::Coordinator, 2, 5, 101, Ok(true)),
            (Origin::Coordinator, 2, 6, 100, Ok(false)),
            (Origin::Coordinator, 1, 5, 101, Ok(false)),
            (operator(false), 2, 5, 0, Ok(true)),
            (operator(true), 3, 5, 0, Ok(true)),
            (operator(true), 2, 5, 0, Err(ErrorCode::INVALID_PRODUCER_EPOCH)),
            (operator(false), 1, 5, 0, Err(ErrorCode::INVALID_PRODUCER_EPOCH)),
            (operator(false), 2, 4, 0, Err(ErrorCode::TRANSACTION_COORDINATOR_FENCED)),
        ] {
            let marker =
                Marker { producer_epoch, coordinator_epoch, decided_ms, ..Marker::default() };
            assert_eq!(judge_marker(Some(OPEN), &marker, origin), expected, "{marker:?}");
        }
    }
}
