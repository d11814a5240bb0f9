//! Turning what a round found into its reply.

use protocol::ErrorCode;
use protocol::messages::{FetchReply, FetchedPartition, FetchedTopic};
use protocol::records::{Codec, batches};
use tokio::time::{Instant, sleep_until};

use super::{Found, Harvest, Round, TopicKey};

const FIRST_VERSION_WITH_STORAGE_ERROR: i16 = 6;
const FIRST_VERSION_WITH_ZSTD: i16 = 10;
const FIRST_VERSION_WITH_HINTS: i16 = 16;

impl Round {
    pub(super) async fn reply(self, mut harvest: Harvest) -> FetchReply {
        let (paced_from, mut cold_bytes) = (harvest.allowance_bytes.map(|_| Instant::now()), 0);
        for found in &mut harvest.found {
            if let Some(read) = found.cold.take() {
                match read.await {
                    Ok(slice) => found.data.records = slice.bytes,
                    Err(code) => found.data.error = code,
                }
                cold_bytes += found.data.records.len();
            }
        }
        if let Some(start) = paced_from {
            let due = self.broker.replays.charge(cold_bytes, start);
            if due > Instant::now() {
                sleep_until(due).await;
            }
        }
        self.remember(&harvest.found);
        if self.opened.is_full {
            // Slots were given out in the request's order, which some clients expect back.
            harvest.found.sort_by_key(|found| found.slot);
        }
        let mut reply = FetchReply { session_id: self.opened.id, ..Default::default() };
        for Found { topic, mut data, is_held, .. } in harvest.found {
            if is_held && !self.opened.is_full {
                continue;
            }
            self.adapt(&topic, &mut data, &mut reply);
            match reply.topics.last_mut().filter(|last| last.id == topic.0 && last.name == *topic.1)
            {
                Some(last) => last.partitions.push(data),
                None => reply.topics.push(FetchedTopic {
                    id: topic.0,
                    name: topic.1.to_string(),
                    partitions: vec![data],
                }),
            }
        }
        reply
    }

    /// Only the client moves its position, so whatever has records or an error is looked at again.
    fn remember(&self, all: &[Found]) {
        let mut session = self.opened.session.lock();
        if self.opened.id == 0 {
            return;
        }
        let is_current = session.epoch == self.opened.epoch;
        for Found { slot, data, .. } in all.iter().filter(|found| is_current && !found.is_held) {
            if let Some((entry, _)) = session.slots.get(*slot) {
                entry.told = (!data.error.is_error())
                    .then_some((data.high_watermark, data.log_start_offset));
            }
        }
        // Those that got nothing go first next time, so that a full reply starves none.
        let is_open = |found: &&Found| {
            found.has_records
                || found.is_held
                || found.data.error.is_error()
                || found.data.diverging_epoch.end.is_some()
                || found.data.preferred_read_replica.is_some()
        };
        for was_starved in [true, false] {
            let group = all
                .iter()
                .filter(is_open)
                .filter(|found| found.data.records.is_empty() == was_starved);
            session.revisit(group.map(|found| found.slot));
        }
    }

    /// Fits a partition's answer to what the request's version can understand.
    fn adapt(&self, topic: &TopicKey, data: &mut FetchedPartition, reply: &mut FetchReply) {
        let has_zstd = || {
            batches(&data.records).flatten().any(|batch| batch.header.codec() == Some(Codec::Zstd))
        };
        if self.version < FIRST_VERSION_WITH_ZSTD && has_zstd() {
            data.error = ErrorCode::UNSUPPORTED_COMPRESSION_TYPE;
        }
        if let Some(aborted) = data.aborted_transactions.as_mut().filter(|it| !it.is_empty()) {
            let end = batches(&data.records).flatten().last().map(|it| it.header.next_offset());
            aborted.retain(|it| Some(it.first_offset) < end);
        }
        if !data.error.is_error() {
            return;
        }
        *data = FetchedPartition { index: data.index, error: data.error, ..Default::default() };
        match data.error {
            ErrorCode::KAFKA_STORAGE_ERROR if self.version < FIRST_VERSION_WITH_STORAGE_ERROR => {
                data.error = ErrorCode::NOT_LEADER_OR_FOLLOWER;
            }
            ErrorCode::NOT_LEADER_OR_FOLLOWER | ErrorCode::FENCED_LEADER_EPOCH
                if self.version >= FIRST_VERSION_WITH_HINTS =>
            {
                let view = self.broker.view.load();
                if let Ok(id) = self.partition_id(&view, topic, data.index) {
                    data.current_leader =
                        view.redirect(id, &self.listener, &mut reply.node_endpoints);
                }
            }
            _ => {}
        }
    }
}
