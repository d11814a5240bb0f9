//! Consumers, and the client that keeps asking for a partition's end.

use std::ops::Range;
use std::sync::Arc;

use protocol::messages::{
    DEBUGGING_REPLICA, FetchPartition, FetchRequest, FetchTopic, ListOffsetsPartition,
    ListOffsetsRequest, ListOffsetsTopic,
};
use protocol::records::{Records, batches};
use protocol::{BrokerId, ErrorCode, LeaderEpoch, Offset};

use super::{Connection, Desk, Pace, keyed};
use crate::dice::Random;
use crate::history::{Entry, Sighting};
use crate::setup::is_trimmed;
use crate::trace;

const LATEST: i64 = -1;
pub const EARLIEST: i64 = -2;
/// The oracle judges OFFSET_OUT_OF_RANGE, as only it knows who really leads.
const EXPLAINED: [ErrorCode; 8] = [
    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
    ErrorCode::UNKNOWN_TOPIC_ID,
    ErrorCode::NOT_LEADER_OR_FOLLOWER,
    ErrorCode::FENCED_LEADER_EPOCH,
    ErrorCode::UNKNOWN_LEADER_EPOCH,
    ErrorCode::OFFSET_NOT_AVAILABLE,
    ErrorCode::OFFSET_OUT_OF_RANGE,
    ErrorCode::KAFKA_STORAGE_ERROR,
];

impl Desk {
    fn is_refusal(&self, broker: i32, error: ErrorCode) -> bool {
        if error.is_error() && !EXPLAINED.contains(&error) {
            trace::fail(format_args!(
                "{}: broker {broker} refused a read with {error}",
                self.topic
            ));
        }
        error.is_error()
    }

    /// Also returns where to go on, which is before a batch whose checksum is wrong.
    async fn fetch(
        &self,
        replica: &mut Connection,
        current_leader_epoch: LeaderEpoch,
        from: i64,
        max_bytes: i32,
    ) -> Option<Result<(Vec<Entry>, i64), ErrorCode>> {
        let (index, fetch_offset) = (self.id.index, Offset(from));
        let partitions = vec![FetchPartition {
            index,
            current_leader_epoch,
            fetch_offset,
            max_bytes,
            ..Default::default()
        }];
        let topics = vec![FetchTopic { id: self.id.topic, partitions, ..Default::default() }];
        let request = FetchRequest { max_wait_ms: 300, min_bytes: 1, topics, ..Default::default() };
        let data = replica.call(&request).await?.topics.remove(0).partitions.remove(0);
        if self.is_refusal(replica.broker, data.error) {
            return Some(Err(data.error));
        }
        let (mut entries, mut next) = (Vec::new(), from);
        for batch in batches(&data.records) {
            let Ok(batch) = batch.and_then(|batch| batch.verify().map(|()| batch)) else {
                if !self.office.corrupted.lock().contains(&replica.broker) {
                    trace::fail(format_args!("broker {} sent a damaged batch", replica.broker));
                }
                break;
            };
            let (header, payload) = (&batch.header, batch.decompress().unwrap());
            assert!(header.next_offset() <= data.high_watermark, "a batch passes the watermark");
            entries.extend(Records(&payload).map(Result::unwrap).map(|record| Entry {
                offset: header.base_offset.0 + i64::from(record.offset_delta),
                leader_epoch: header.leader_epoch.0,
                record: keyed::id_of(&record),
            }));
            next = header.next_offset().0;
        }
        entries.retain(|entry| entry.offset >= from);
        Some(Ok((entries, next)))
    }

    async fn list_offset(
        &self,
        broker: &mut Connection,
        replica_id: BrokerId,
        current_leader_epoch: LeaderEpoch,
        timestamp: i64,
    ) -> Option<i64> {
        let index = self.id.index;
        let partitions = vec![ListOffsetsPartition { index, current_leader_epoch, timestamp }];
        let topics = vec![ListOffsetsTopic { name: self.topic.clone(), partitions }];
        let request = ListOffsetsRequest { replica_id, topics, ..Default::default() };
        let listed = broker.call(&request).await?.topics.remove(0).partitions.remove(0);
        (!self.is_refusal(broker.broker, listed.error)).then_some(listed.offset.0)
    }

    async fn list_start(&self, replica: &mut Connection) -> Option<i64> {
        self.list_offset(replica, DEBUGGING_REPLICA, LeaderEpoch::NONE, EARLIEST).await
    }

    /// What one replica itself shows of that range. `None` if it does not show all of it.
    pub async fn read_replica(&self, broker: i32, range: Range<i64>) -> Option<Vec<Entry>> {
        let (mut replica, mut log) = (self.office.connect(broker).await?, Vec::<Entry>::new());
        let mut from = range.start;
        while from < range.end {
            let fetched = self.fetch(&mut replica, LeaderEpoch::NONE, from, 8192).await?;
            let Ok((entries, next)) = fetched else {
                // So that the oracle hears of it, if this replica starts later than any has shown.
                self.list_start(&mut replica).await;
                return None;
            };
            from = Some(next).filter(|&next| next > from)?;
            log.extend(entries.into_iter().filter(|entry| entry.offset < range.end));
        }
        Some(log)
    }
}

/// Reads from the start, moving between the replicas.
pub async fn consume(desk: Arc<Desk>, mut random: Random) {
    let mut position = 0;
    desk.history.lock().consumed.push(Vec::new());
    loop {
        let state = desk.look_up(&mut random).await;
        let broker = if random.percent(60) { state.leader } else { random.pick(&state.replicas) };
        let Some(mut replica) = desk.office.connect(broker.0).await else { continue };
        for _ in 0..random.between(5, 100) {
            desk.progress.lock().consumed_to = position;
            let max_bytes = if desk.office.pace.get() == Pace::Over {
                1 << 16
            } else {
                random.pick(&[1, 4096, 4096])
            };
            match desk.fetch(&mut replica, state.leader_epoch, position, max_bytes).await {
                Some(Ok((entries, next))) => {
                    position = next;
                    let seen =
                        entries.iter().map(|it| Sighting { offset: it.offset, record: it.record });
                    desk.history.lock().consumed.last_mut().unwrap().extend(seen);
                    if broker != state.leader {
                        trace::count("records consumed from followers", entries.len() as u64);
                    }
                    desk.dawdle(20, 400, &mut random).await;
                    continue;
                }
                Some(Err(ErrorCode::OFFSET_OUT_OF_RANGE)) if is_trimmed(&desk.topic) => {
                    position = position.max(desk.list_start(&mut replica).await.unwrap_or(0));
                    desk.history.lock().consumed.push(Vec::new());
                }
                _ => {}
            }
            desk.dawdle(40, 800, &mut random).await;
            break;
        }
    }
}

pub async fn watch_end(desk: Arc<Desk>, mut random: Random) {
    loop {
        let state = desk.look_up(&mut random).await;
        if let Some(mut leader) = desk.office.connect(state.leader.0).await {
            let (client, epoch) = (BrokerId::NONE, state.leader_epoch);
            while let Some(end) = desk.list_offset(&mut leader, client, epoch, LATEST).await {
                desk.history.lock().visible_ends.push(end);
                desk.dawdle(30, 1500, &mut random).await;
            }
        }
        desk.dawdle(20, 800, &mut random).await;
    }
}
