//! The leader's end of a follower's fetch stream. [`ReplicaFetch`] describes it.

use std::collections::VecDeque;
use std::future::poll_fn;
use std::task::{Context, Poll};
use std::time::Duration;

use host::BoxFuture;
use parking_lot::Mutex;
use protocol::node::{IsrMember, ReplicaData, ReplicaFetch, ReplicaFetchReply, ReplicaPosition};
use protocol::{ErrorCode, LeaderEpoch, Offset, PartitionId};
use replication::Verdict;
use rpc::{Outcome, Responder, Serve};
use storage::{Read, Slice};
use tokio::time::Instant;

use super::BrokerSession;
use crate::Broker;
use crate::alarm::Alarm;
use crate::partition::{Audience, FollowerRead, Subscription};
use crate::view::View;
use crate::watcher::{Slots, Urgency};

/// Under way at once for one stream.
const MAX_COLD_READS: usize = 8;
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
    /// The slots that wait for the disk, oldest first. No reply waits for them.
    cold: VecDeque<usize>,
}

#[derive(Default)]
struct Entry {
    /// `None` once it has been answered.
    position: Option<ReplicaPosition>,
    subscription: Option<Subscription>,
    /// The watermark and the log's start, as the follower last took them, and in which epoch.
    told: Option<(LeaderEpoch, Offset, Offset)>,
    cold: Option<Box<Cold>>,
}

/// An answer that lacks only its records. The read starts when it is first polled.
struct Cold {
    data: ReplicaData,
    read: BoxFuture<'static, Result<Slice, ErrorCode>>,
}

/// The reply to one request, as it grows.
struct Round {
    from: IsrMember,
    max_partition_bytes: usize,
    room_bytes: usize,
    partitions: Vec<ReplicaData>,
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
            is_urgent: false,
        };
        let max_wait = Duration::from_millis(request.max_wait_ms.into());
        let alarm = self.alarm.clone();
        responder.overlapped(async move {
            let round = stream.fill(&broker, &alarm, round, number, max_wait).await;
            ReplicaFetchReply { partitions: round.partitions }
        })
    }
}

impl Stream {
    async fn fill(
        &self,
        broker: &Broker,
        alarm: &Alarm,
        mut round: Round,
        number: u64,
        max_wait: Duration,
    ) -> Round {
        let start = Instant::now();
        let (mut wakes_for, mut deadline) = (Urgency::Now, start + WATERMARK_LINGER.min(max_wait));
        let mut must_look = true;
        poll_fn(|context| {
            let mut state = self.0.lock();
            // The connection polls this when the next request comes, so that needs no waker.
            while state.requests == number {
                if std::mem::take(&mut must_look) {
                    // Or partitions that are in memory could fill every reply.
                    state.collect_cold(context, &mut round);
                    state.collect(&broker.view.load(), &mut round);
                }
                state.collect_cold(context, &mut round);
                let has_lingered = wakes_for == Urgency::Whenever;
                if round.is_urgent || (has_lingered && !round.partitions.is_empty()) {
                    break;
                }
                if state.slots.watcher.poll_marked(wakes_for, context).is_pending() {
                    std::task::ready!(alarm.poll_until(deadline, context));
                    if has_lingered {
                        break;
                    }
                    (wakes_for, deadline) = (Urgency::Whenever, start + max_wait);
                }
                must_look = true;
            }
            Poll::Ready(())
        })
        .await;
        round
    }
}

impl State {
    /// Returns the request's number.
    fn update(&mut self, request: &ReplicaFetch) -> u64 {
        request.forgotten.iter().for_each(|id| self.slots.remove(id));
        for &position in &request.positions {
            let entry = self.slots.touch(position.partition, Entry::default);
            entry.position = Some(position);
            if entry.cold.take().is_some() {
                entry.told = None;
            }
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
                Some(read) => round.add(entry, position, read),
                None => {}
            }
            if entry.cold.is_some() {
                self.cold.push_back(slot);
            }
            if entry.subscription.is_none() {
                self.slots.remove(&position.partition);
            }
        }
    }

    /// Adds the answers whose records have come from the disk.
    fn collect_cold(&mut self, context: &mut Context<'_>, round: &mut Round) {
        let mut at = 0;
        while at < MAX_COLD_READS.min(self.cold.len()) && round.room_bytes > 0 {
            if let Some((entry, _)) = self.slots.get(self.cold[at])
                && let Some(mut cold) = entry.cold.take()
            {
                match cold.read.as_mut().poll(context) {
                    Poll::Ready(Ok(slice)) => cold.data.records = slice.bytes,
                    Poll::Ready(Err(code)) => (cold.data.error, entry.told) = (code, None),
                    Poll::Pending => {
                        (entry.cold, at) = (Some(cold), at + 1);
                        continue;
                    }
                }
                round.push(cold.data);
            }
            self.cold.remove(at);
        }
    }
}

impl Round {
    fn add(&mut self, entry: &mut Entry, position: ReplicaPosition, read: FollowerRead) {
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
        entry.position.take_if(|_| ends_fetch);
        match (verdict, records, &entry.subscription) {
            (Verdict::Refuse(code), ..) => {
                data.error = code;
                // The partition may be hosted anew by the time that it is named again.
                entry.subscription = None;
            }
            (Verdict::Diverged(diverging), ..) => data.diverging = Some(diverging),
            (_, Some(Read::Ready(slice)), _) => data.records = slice.bytes,
            (_, Some(Read::Cold(read)), Some(subscription)) => {
                let partition = subscription.partition.clone();
                let read = Box::pin(async move { partition.read_cold(read).await });
                entry.cold = Some(Box::new(Cold { data, read }));
                return;
            }
            _ => {}
        }
        self.push(data);
    }

    fn push(&mut self, data: ReplicaData) {
        self.room_bytes = self.room_bytes.saturating_sub(data.records.len());
        self.is_urgent |= data.ends_fetch;
        self.partitions.push(data);
    }
}
