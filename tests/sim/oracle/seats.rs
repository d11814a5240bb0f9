//! Following the metadata, and holding each seat that it gives against the replica's log.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use metadata::{BrokerState, Image, Partition, Record, RecordBatch, Scope};
use protocol::PartitionId;
use protocol::node::PullMetadataReply;

use super::Oracle;
use crate::machine::{Life, Mark};
use crate::trace;

const PATROL_INTERVAL_MS: u64 = 25;

impl Oracle {
    pub(super) fn follow_metadata(&mut self, reply: PullMetadataReply) {
        if let Some(image) = reply.snapshot.map(|bytes| Image::from_snapshot(&bytes).unwrap()) {
            if image.offset > self.image.offset {
                self.image = image;
            } else if image.offset == self.image.offset && image != self.image {
                trace::fail(format_args!("two images at metadata offset {} differ", image.offset));
            }
        }
        for bytes in reply.batches {
            let RecordBatch { base_offset, records, .. } = RecordBatch::decode(&bytes).unwrap();
            if *self.metadata_batches.entry(base_offset).or_insert(bytes.clone()) != bytes {
                trace::fail(format_args!("two batches at metadata offset {base_offset} differ"));
            }
            if base_offset == self.image.offset {
                for record in records {
                    if let Record::Partition { id, state } = &record {
                        self.check_change(*id, state);
                        let is_new = |(_, old): (_, &Arc<Partition>)| old.leader != state.leader;
                        if state.leader.is_some() && self.image.partition(*id).is_some_and(is_new) {
                            self.promotions.push((*id, state.leader.0));
                        }
                    }
                    count_effect(&self.image, &record);
                    self.image.apply(record).unwrap();
                }
                self.check_seats();
            }
        }
    }

    /// No broker has heard of the change yet, so the logs are still as they were.
    fn check_change(&self, id: PartitionId, new: &Partition) {
        let Some((_, old)) = self.image.partition(id) else { return };
        let name = || self.name_of(id);
        if new.leader != old.leader && new.leader_epoch <= old.leader_epoch {
            trace::fail(format_args!("{}: epoch {} has two leaders", name(), new.leader_epoch));
        }
        if new.leader == old.leader || !self.is_planned(old, new) {
            return;
        }
        let last = self.vouched_log(old.leader, id).and_then(|log| log.last());
        // What it has compacted is committed, and a failed directory has nothing to hand over.
        let is_due = |last: &Mark| {
            last.epoch == old.leader_epoch.0
                && !last.is_compacted
                && !self.disks[&old.leader.0].has_failed()
        };
        let Some(last) = last.filter(is_due) else { return };
        trace::count("hand-overs checked", 1);
        for &member in &new.isr {
            if self.vouched_log(member, id).is_some_and(|log| !log.has_passed(last)) {
                trace::fail(format_args!(
                    "{}: broker {} handed over before broker {member} had offset {}",
                    name(),
                    old.leader,
                    last.base
                ));
            }
        }
    }

    fn is_planned(&self, old: &Partition, new: &Partition) -> bool {
        let has_drained = |life: &Arc<Life>| !life.gave_up_draining.load(Relaxed);
        match self.image.brokers.get(&old.leader).map(|broker| broker.state) {
            Some(BrokerState::Active) => {
                new.leader == old.successor
                    && (new.isr.contains(&old.leader) || !new.replicas.contains(&old.leader))
            }
            Some(BrokerState::ShuttingDown) => {
                old.isr.contains(&new.leader)
                    && self.registered(old.leader).is_some_and(has_drained)
            }
            _ => false,
        }
    }

    pub fn patrol(&mut self) {
        if trace::now_ms() >= self.patrol_at_ms {
            self.patrol_at_ms = trace::now_ms() + PATROL_INTERVAL_MS;
            self.check_seats();
        }
    }

    /// Whoever could be elected holds all that was promised.
    fn check_seats(&mut self) {
        let image = self.image.clone();
        for (id, state) in image.topics.values().flat_map(|topic| topic.each_partition()) {
            let seats = state.isr.len() + state.elr.len() + state.once_complete.len();
            if seats < self.least_min_isr && self.ledgers.get(&id).is_some_and(|it| it.end() > 0) {
                let name = self.name_of(id);
                trace::fail(format_args!(
                    "{name}: its committed records rest on {seats} replica(s)"
                ));
            }
            for (seat, members) in [("ISR", &state.isr), ("ELR", &state.elr)] {
                for &member in members {
                    let Some(log) = self.vouched_log(member, id) else { continue };
                    let life = self.registered(member).unwrap().clone();
                    let Some(ledger) = self.ledgers.get_mut(&id) else { continue };
                    let complaint = match ledger.lacked_by(&life, &log) {
                        Some(offset) => Some(format!("without committed offset {offset}")),
                        None => {
                            ledger.check_keys(&life, &log).err().map(|why| format!("and {why}"))
                        }
                    };
                    if let Some(complaint) = complaint {
                        let name = self.name_of(id);
                        trace::fail(format_args!(
                            "{name}: broker {member} is in the {seat} {complaint}"
                        ));
                    }
                }
            }
        }
    }
}

/// So that a long series shows that operators' requests took effect.
fn count_effect(image: &Image, record: &Record) {
    let what = match record {
        Record::Setting { scope: Scope::Topic(id), key, .. }
            if image.topics[id].settings.contains_key(key) =>
        {
            "settings changed"
        }
        Record::Partition { id, state } => match image.partition(*id) {
            None if id.index >= 3 => "partitions added",
            Some((_, old)) if old.adding.iter().any(|id| !state.replicas.contains(id)) => {
                "reassignments called off"
            }
            _ => return,
        },
        _ => return,
    };
    trace::count(what, 1);
}
