//! The checks that run all the time. They hear every message and read every disk, and so catch a
//! broken rule at once, without the further faults that it would take to lose a record by it.

mod keys;
mod ledger;
mod seats;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bytes::Bytes;
use metadata::{Image, Partition};
use protocol::messages::{FetchRequest, ListOffsetsRequest, ProduceRequest};
use protocol::node::{AlterPartition, AppendEntries, PullMetadata, RegisterBroker, ReplicaFetch};
use protocol::{BrokerId, ErrorCode, PartitionId, Uuid};

use crate::clients::EARLIEST;
use crate::machine::{Disk, Life, Mark, Sighted, StoredLog};
use crate::setup::Setup;
use crate::trace;
use ledger::Ledger;

pub struct Oracle {
    /// The newest metadata that any broker has been sent.
    pub image: Image,
    /// The last voter to have acted as the quorum's leader.
    pub quorum_leader: i32,
    /// The leaders that have just asked to add a replica to an ISR.
    pub proposals: Vec<(PartitionId, i32, i32)>,
    /// The leaders that have just been elected.
    pub promotions: Vec<(PartitionId, i32)>,
    metadata_batches: BTreeMap<u64, Bytes>,
    ledgers: BTreeMap<PartitionId, Ledger>,
    disks: BTreeMap<i32, Disk>,
    processes: BTreeMap<Uuid, Arc<Life>>,
    patrol_at_ms: u64,
    has_retention: bool,
    least_min_isr: usize,
}

impl Oracle {
    pub fn new(disks: BTreeMap<i32, Disk>, setup: &Setup) -> Self {
        Self {
            image: Image::default(),
            quorum_leader: 1,
            proposals: Vec::new(),
            promotions: Vec::new(),
            metadata_batches: BTreeMap::new(),
            ledgers: BTreeMap::new(),
            disks,
            processes: BTreeMap::new(),
            patrol_at_ms: 0,
            has_retention: setup.has_retention,
            least_min_isr: setup.least_min_isr,
        }
    }

    pub fn partitions(&self) -> impl Iterator<Item = (PartitionId, &Arc<Partition>)> {
        self.image.topics.values().flat_map(|topic| topic.each_partition())
    }

    pub fn name_of(&self, id: PartitionId) -> String {
        let topic = self.image.topics.get(&id.topic);
        format!("{}-{}", topic.map_or("a deleted topic", |topic| &topic.name), id.index)
    }

    /// From the highest start of any replica's log to the highest watermark that any has shown.
    pub fn promised(&self, id: PartitionId) -> std::ops::Range<i64> {
        let Some(ledger) = self.ledgers.get(&id) else { return 0..0 };
        let starts = self.disks.keys().filter_map(|&machine| Some(self.log(machine, id)?.start()));
        let start = if ledger.may_be_trimmed { starts.fold(ledger.start, i64::max) } else { 0 };
        start..ledger.end().max(start)
    }

    /// That broker's batch at the offset, if it is committed and every replica is to keep it.
    pub fn lasting_batch(&self, machine: i32, id: PartitionId, offset: i64) -> Option<Mark> {
        let ledger = self.ledgers.get(&id).filter(|ledger| !ledger.may_be_trimmed)?;
        self.log(machine, id)?.between(offset, offset + 1).pop().filter(|&mark| ledger.has(mark))
    }

    /// For a compacted partition, the offsets that every replica must still have.
    pub fn last_values(&self, id: PartitionId) -> Option<Vec<i64>> {
        let ledger = self.ledgers.get(&id)?;
        Some(ledger.keys.as_ref()?.last_values().collect())
    }

    /// An operator is about to ask for that.
    pub fn allow_start(&mut self, id: PartitionId, start: i64) {
        if let Some(ledger) = self.ledgers.get_mut(&id) {
            ledger.asked_start = ledger.asked_start.max(start);
        }
    }

    pub fn log(&self, machine: i32, id: PartitionId) -> Option<StoredLog> {
        Some(self.disks[&machine].log(&self.image.topics.get(&id.topic)?.name, id))
    }

    pub fn has_damage(&self, machine: i32) -> bool {
        self.partitions().any(|(id, _)| self.log(machine, id).is_some_and(|log| log.is_damaged()))
    }

    /// The process that the metadata takes for that broker.
    pub fn registered(&self, broker: BrokerId) -> Option<&Arc<Life>> {
        self.processes.get(&self.image.brokers.get(&broker)?.incarnation)
    }

    pub fn forget_disk(&self, machine: i32) {
        let its = self.processes.values().filter(|life| life.machine == machine);
        its.for_each(|life| life.has_crashed.store(true, Relaxed));
    }

    /// A broker's log, unless its process has crashed: then its seats are about to be taken.
    fn vouched_log(&self, broker: BrokerId, id: PartitionId) -> Option<StoredLog> {
        self.registered(broker).filter(|life| !life.has_crashed.load(Relaxed))?;
        self.log(broker.0, id)
    }

    pub fn hear(&mut self, sighted: &Sighted) {
        let writer = &sighted.writer;

        if sighted.is_request::<RegisterBroker>() {
            self.processes.insert(sighted.request::<RegisterBroker>().incarnation, writer.clone());
        } else if sighted.is_request::<AppendEntries>() {
            self.quorum_leader = writer.machine;
        } else if sighted.is_request::<AlterPartition>() {
            for proposal in sighted.request::<AlterPartition>().proposals {
                let Some((_, state)) = self.image.partition(proposal.partition) else { continue };
                let joiner = proposal.isr.iter().find(|member| !state.isr.contains(&member.id));
                self.proposals
                    .extend(joiner.map(|it| (proposal.partition, writer.machine, it.id.0)));
            }
        } else if sighted.is_reply::<PullMetadata>() {
            self.follow_metadata(sighted.reply::<PullMetadata>());
        } else if sighted.is_reply::<ReplicaFetch>() {
            let served = sighted.reply::<ReplicaFetch>().partitions.into_iter();
            for data in served.filter(|data| !data.error.is_error() && data.diverging.is_none()) {
                self.judge(data.position.partition, writer, |ledger, log| {
                    ledger.note_leader(data.position.leader_epoch.0, writer)?;
                    ledger.note_shown(writer, log, data.log_start.0, data.high_watermark.0)
                });
            }
        } else if sighted.is_reply::<FetchRequest>() {
            for topic in sighted.reply::<FetchRequest>().topics {
                if topic.partitions[0].error == ErrorCode::OFFSET_OUT_OF_RANGE {
                    self.check_out_of_range(sighted.request(), writer);
                }
                for data in topic.partitions.iter().filter(|data| !data.error.is_error()) {
                    let (start, end) = (data.log_start_offset.0, data.high_watermark.0);
                    let id = PartitionId { topic: topic.id, index: data.index };
                    self.judge(id, writer, |ledger, log| {
                        ledger.note_shown(writer, log, start, end)
                    });
                }
            }
        } else if sighted.is_reply::<ProduceRequest>() {
            self.hear_acknowledgement(sighted);
        } else if sighted.is_reply::<ListOffsetsRequest>() {
            self.hear_start(sighted);
        }
    }

    /// A DeleteRecords that timed out may have moved the start of one replica alone.
    fn hear_start(&mut self, sighted: &Sighted) {
        let wanted = sighted.request::<ListOffsetsRequest>().topics.remove(0);
        let listed = sighted.reply::<ListOffsetsRequest>().topics.remove(0).partitions.remove(0);
        let Some(topic) = self.image.topic_named(&wanted.name) else { return };
        if wanted.partitions[0].timestamp == EARLIEST && !listed.error.is_error() {
            let id = PartitionId { topic: topic.id, index: listed.index };
            self.judge(id, &sighted.writer, |ledger, _| {
                ledger.note_start(&sighted.writer, listed.offset.0)
            });
        }
    }

    /// A consumer that hears this from the leader starts again elsewhere, and so loses records.
    fn check_out_of_range(&self, request: FetchRequest, life: &Life) {
        let (topic, wanted) = (request.topics[0].id, &request.topics[0].partitions[0]);
        let (id, offset) = (PartitionId { topic, index: wanted.index }, wanted.fetch_offset.0);
        let Some((_, state)) = self.image.partition(id) else { return };
        let leads =
            (state.leader.0, state.leader_epoch) == (life.machine, wanted.current_leader_epoch);
        if leads && self.ledgers.get(&id).is_none_or(|ledger| offset >= ledger.max_start()) {
            trace::fail(format_args!(
                "{}: the leader calls offset {offset} out of range",
                self.name_of(id)
            ));
        }
    }

    fn hear_acknowledgement(&mut self, sighted: &Sighted) {
        let is_promise = sighted.request::<ProduceRequest>().acks == -1;
        for topic in sighted.reply::<ProduceRequest>().topics {
            for done in topic.partitions.iter().filter(|done| is_promise && !done.error.is_error())
            {
                let id = PartitionId { topic: topic.id, index: done.index };
                self.judge(id, &sighted.writer, |ledger, log| {
                    ledger.note_shown(&sighted.writer, log, 0, done.base_offset.0 + 1)
                });
            }
        }
    }

    fn judge(
        &mut self,
        id: PartitionId,
        life: &Life,
        check: impl FnOnce(&mut Ledger, &StoredLog) -> Result<(), String>,
    ) {
        let Some((topic, state)) = self.image.partition(id) else { return };
        let log = self.disks[&life.machine].log(&topic.name, id);
        // A reply can outlive its replica.
        if log.is_missing() && !state.isr.contains(&BrokerId(life.machine)) {
            return;
        }
        let ledger =
            self.ledgers.entry(id).or_insert_with(|| Ledger::new(&topic.name, self.has_retention));
        if let Err(why) = check(ledger, &log) {
            trace::fail(format_args!("{}: {why}", self.name_of(id)));
        }
    }
}
