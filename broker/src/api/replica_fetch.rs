//! The leader's end of a follower's fetch stream. [`ReplicaFetch`] describes it.

use std::future::poll_fn;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use host::BoxFuture;
use parking_lot::Mutex;
use protocol::node::{IsrMember, ReplicaData, ReplicaFetch, ReplicaFetchReply, ReplicaPosition};
use protocol::{ErrorCode, LeaderEpoch, Offset, PartitionId};
use replication::Verdict;
use rpc::{Outcome, Responder, Serve};
use storage::{Read, Slice};
use tokio::time::{Instant, sleep};

use super::BrokerSession;
use crate::Broker;
use crate::partition::{Audience, FollowerRead, Subscription};
use crate::view::View;
use crate::watcher::{Slots, Urgency};

/// For this long, news of the watermark waits for records to ride with. Under steady writes that
/// halves the round trips.
const WATERMARK_LINGER: Duration = Duration::from_millis(25);

#[derive(Default)]
pub struct Stream(Mutex<State>);

#[derive(Default)]
struct State {
    slots: Slots<PartitionId, Entry>,
    /// Only the latest may wait.
    requests: u64,
    marked: Vec<usize>,
}

#[derive(Default)]
struct Entry {
    /// `None` once it has been answered.
    position: Option<ReplicaPosition>,
    subscription: Option<Subscription>,
    /// The watermark and the log's start, as the follower last took them, and in which epoch.
    told: Option<(LeaderEpoch, Offset, Offset)>,
}

/// The reply to one request, as it grows.
struct Round {
    from: IsrMember,
    max_partition_bytes: usize,
    room_bytes: usize,
    partitions: Vec<ReplicaData>,
    /// Each with its place in `partitions`.
    cold: Vec<(usize, BoxFuture<'static, Result<Slice, ErrorCode>>)>,
    is_urgent: bool,
}

impl Serve<ReplicaFetch> for BrokerSession {
    fn serve(&mut self, request: ReplicaFetch, responder: Responder<ReplicaFetch>) -> Outcome {
        let (broker, stream) = (self.broker.clone(), self.follower.get_or_insert_default().clone());
        let number = stream.0.lock().update(&request);
        let round = Round {
            from: IsrMember { id: request.id, epoch: request.epoch },
            max_partition_bytes: request.max_partition_bytes.max(1) as usize,
            room_bytes: (request.max_bytes as usize).clamp(1, broker.config.fetch_max_bytes.max(1)),
            partitions: Vec::new(),
            cold: Vec::new(),
            is_urgent: false,
        };
        let max_wait = Duration::from_millis(request.max_wait_ms.into());
        responder.overlapped(async move {
            stream.fill(&broker, round, number, max_wait).await.finish().await
        })
    }
}

impl Stream {
    async fn fill(
        &self,
        broker: &Broker,
        mut round: Round,
        number: u64,
        max_wait: Duration,
    ) -> Round {
        let watcher = self.0.lock().slots.watcher.clone();
        let mut timer = pin!(sleep(WATERMARK_LINGER.min(max_wait)));
        let mut wakes_for = Urgency::Now;
        // The connection polls this when the next request comes, so that needs no waker.
        let is_superseded = || self.0.lock().requests != number;
        while !is_superseded() {
            self.0.lock().collect(&broker.view.load(), &mut round);
            if round.is_urgent || (wakes_for == Urgency::Whenever && !round.partitions.is_empty()) {
                break;
            }
            tokio::select! {
                biased;
                () = poll_fn(|_| if is_superseded() { Poll::Ready(()) } else { Poll::Pending }) => {}
                () = watcher.marked(wakes_for) => {}
                () = &mut timer => {
                    if wakes_for == Urgency::Whenever {
                        break;
                    }
                    wakes_for = Urgency::Whenever;
                    timer.as_mut().reset(Instant::now() + max_wait.saturating_sub(WATERMARK_LINGER));
                }
            }
        }
        round
    }
}

impl State {
    /// Returns the request's number.
    fn update(&mut self, request: &ReplicaFetch) -> u64 {
        request.forgotten.iter().for_each(|id| self.slots.remove(id));
        for &position in &request.positions {
            self.slots.touch(position.partition, Entry::default).position = Some(position);
        }
        self.requests += 1;
        self.requests
    }

    fn collect(&mut self, view: &View, round: &mut Round) {
        self.slots.watcher.take(&mut self.marked);
        for &slot in &self.marked {
            let Some((entry, watcher)) = self.slots.get(slot) else { continue };
            let Some(position) = entry.position else { continue };
            if entry.subscription.is_none() {
                let hosted = view.hosted.get(&position.partition);
                entry.subscription =
                    hosted.map(|it| it.partition.subscribe(watcher, slot, Audience::Followers));
            }
            let max_bytes = round.room_bytes.min(round.max_partition_bytes);
            let read = match &entry.subscription {
                Some(subscription) => {
                    subscription.partition.read_for_follower(round.from, &position, max_bytes)
                }
                None => Some(FollowerRead::refused(ErrorCode::UNKNOWN_TOPIC_ID)),
            };
            match read {
                // The reply is full. This partition will be first in the next.
                Some(FollowerRead { records: Some(_), .. }) if max_bytes == 0 => {
                    watcher.mark(slot, Urgency::Now)
                }
                Some(read) => round.add(entry, position, read, max_bytes),
                None => {}
            }
            if entry.subscription.is_none() {
                self.slots.remove(&position.partition);
            }
        }
    }
}

impl Round {
    fn add(
        &mut self,
        entry: &mut Entry,
        position: ReplicaPosition,
        read: FollowerRead,
        max_bytes: usize,
    ) {
        let FollowerRead { verdict, is_awaited, high_watermark, log_start, records } = read;
        // DeleteRecords waits to hear that the follower's start has moved too.
        let ends_fetch = verdict != Verdict::Serve
            || records.is_some()
            || position.log_start < log_start.min(high_watermark);
        // A follower takes nothing from a refusal, a divergence or a reply for an earlier epoch.
        let told = (verdict == Verdict::Serve).then_some((
            position.leader_epoch,
            high_watermark,
            log_start,
        ));
        let is_news = std::mem::replace(&mut entry.told, told) != told;
        if !ends_fetch && !is_news {
            return;
        }
        let mut data = ReplicaData {
            position,
            high_watermark,
            log_start,
            ends_fetch,
            is_awaited,
            ..Default::default()
        };
        match (verdict, records, &entry.subscription) {
            (Verdict::Refuse(code), ..) => {
                data.error = code;
                // The partition may be hosted anew by the time that it is named again.
                entry.subscription = None;
            }
            (Verdict::Diverged(diverging), ..) => data.diverging = Some(diverging),
            (_, Some(Read::Ready(slice)), _) => data.records = slice.bytes,
            (_, Some(Read::Cold(read)), Some(subscription)) => {
                self.cold.push((
                    self.partitions.len(),
                    Box::pin(subscription.partition.read_cold(read)),
                ));
                self.room_bytes -= max_bytes;
            }
            _ => {}
        }
        self.room_bytes = self.room_bytes.saturating_sub(data.records.len());
        self.is_urgent |= ends_fetch;
        entry.position.take_if(|_| ends_fetch);
        self.partitions.push(data);
    }

    async fn finish(mut self) -> ReplicaFetchReply {
        for (at, read) in self.cold {
            match read.await {
                Ok(slice) => self.partitions[at].records = slice.bytes,
                Err(code) => self.partitions[at].error = code,
            }
        }
        ReplicaFetchReply { partitions: self.partitions }
    }
}
