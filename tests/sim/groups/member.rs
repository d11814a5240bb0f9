//! A member's life under either protocol: it comes, commits, and goes, at times without knowing.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use protocol::messages::{CommitPartition, CommitTopic, OffsetCommitReply, OffsetCommitRequest};
use protocol::{ErrorCode, Offset, PartitionId};
use tokio::time::sleep;

use super::book::{Outcome, Tenure};
use super::{Group, Line, Protocol, Seat, classic, consumer};
use crate::clients::Pace;
use crate::dice::Random;
use crate::trace;

/// Each proves that nothing was written. The first six are about the member.
const REFUSALS: [ErrorCode; 9] = [
    ErrorCode::UNKNOWN_MEMBER_ID,
    ErrorCode::ILLEGAL_GENERATION,
    ErrorCode::REBALANCE_IN_PROGRESS,
    ErrorCode::FENCED_INSTANCE_ID,
    ErrorCode::STALE_MEMBER_EPOCH,
    ErrorCode::FENCED_MEMBER_EPOCH,
    ErrorCode::GROUP_ID_NOT_FOUND,
    ErrorCode::UNKNOWN_TOPIC_ID,
    ErrorCode::UNKNOWN_TOPIC_OR_PARTITION,
];

pub struct Member {
    pub group: Arc<Group>,
    pub line: Line,
    pub random: Random,
    slot: usize,
    pub number: u32,
    pub id: String,
    pub instance_id: Option<String>,
    /// Or its generation.
    pub epoch: i32,
    pub owned: BTreeMap<PartitionId, Tenure>,
    tenures: u32,
}

impl Member {
    /// What it keeps is not interrupted.
    pub fn own(&mut self, partitions: &[PartitionId]) {
        self.owned.retain(|id, _| partitions.contains(id));
        self.tenures += 1;
        for &id in partitions {
            self.owned.entry(id).or_insert(Tenure { member: self.number, number: self.tenures });
        }
        self.stand();
    }

    fn stand(&self) {
        self.group.seats.lock().entry(self.slot).or_default().is_confirmed = false;
    }

    /// The coordinator has just confirmed its place.
    pub fn sit(&self) {
        let (epoch, owned) = (self.epoch, Vec::from_iter(self.owned.keys().copied()));
        let mut seats = self.group.seats.lock();
        let seat = seats.entry(self.slot).or_default();
        let is_same = (seat.epoch, &seat.owned) == (epoch, &owned);
        let since_ms = if is_same { seat.since_ms } else { trace::now_ms() };
        *seat = Seat { epoch, owned, since_ms, is_confirmed: true };
    }

    pub fn is_calm(&self) -> bool {
        self.group.office.pace.get() == Pace::Over
    }

    pub async fn nap(&mut self, most_ms: u64) {
        sleep(Duration::from_millis(self.random.between(most_ms / 2, most_ms))).await;
    }

    pub async fn commit(&mut self) {
        if self.is_calm() || self.random.percent(self.group.commit_percent) {
            self.send_commit().await;
        }
    }

    /// Returns whether the group has turned it away.
    async fn send_commit(&mut self) -> bool {
        if self.owned.is_empty() {
            return false;
        }
        self.line.find().await;
        let lasting = self.group.partitions();
        let topic = |(&id, &tenure): (&PartitionId, _)| {
            // Classic assignments go by name, so members may take one topic for the other.
            let tenure = if lasting.contains(&id) { tenure } else { Tenure::ANYONE };
            let (index, offset) = (id.index, Offset(self.group.book.lock().send(id, tenure)));
            let partitions = vec![CommitPartition { index, offset, ..Default::default() }];
            CommitTopic { id: id.topic, partitions, ..Default::default() }
        };
        let request = OffsetCommitRequest {
            group_id: self.group.name.clone(),
            generation: self.epoch,
            member_id: self.id.clone(),
            instance_id: self.instance_id.clone(),
            topics: self.owned.iter().map(topic).collect(),
            ..Default::default()
        };
        let errors = |reply: &OffsetCommitReply| {
            Vec::from_iter(reply.topics.iter().map(|topic| topic.partitions[0].error))
        };
        let is_general = |error: &ErrorCode| !REFUSALS.contains(error);
        let general = |it: &_| errors(it).into_iter().find(is_general).unwrap_or_default();
        let Some(reply) = self.line.call(&request, Duration::ZERO, general).await else {
            return false;
        };
        for ((&id, sent), error) in self.owned.keys().zip(&request.topics).zip(errors(&reply)) {
            let (outcome, what) = match self.group.accepts("OffsetCommit", error, &REFUSALS) {
                true => (Outcome::Acknowledged, "commits acknowledged"),
                false => (Outcome::Refused, "commits refused"),
            };
            trace::count(what, 1);
            let verdict = self.group.book.lock().answer(sent.partitions[0].offset.0, outcome);
            self.group.judge(id, verdict);
        }
        errors(&reply).iter().any(|error| REFUSALS[..6].contains(error))
    }

    /// It has left or been given up for dead, and goes on committing all the same.
    async fn haunt(mut self) {
        for _ in 0..3 {
            sleep(Duration::from_millis(self.random.spread(8, 4000))).await;
            if !self.is_calm() && self.send_commit().await {
                return trace::count("commits of former members refused", 1);
            }
        }
    }
}

/// Keeps one place in the group filled, by one member after another.
pub async fn occupy(group: Arc<Group>, slot: usize, mut random: Random) {
    let instance_id = random.percent(30).then(|| format!("instance-{slot}"));
    loop {
        sleep(Duration::from_millis(random.spread(1, 2000))).await;
        let (protocol, number) =
            (random.pick(group.protocols), group.office.next_client.fetch_add(1, Relaxed));
        trace::note(format_args!("group {}: {protocol:?} member {number} starts", group.name));
        trace::count(format_args!("members: {protocol:?}"), 1);
        let mut member = Member {
            group: group.clone(),
            line: Line::new(&group, random.fork()),
            random: random.fork(),
            slot,
            number,
            id: String::new(),
            instance_id: instance_id.clone(),
            epoch: 0,
            owned: BTreeMap::new(),
            tenures: 0,
        };
        let lifetime = Duration::from_millis(random.spread(2000, 64_000));
        let death = async {
            sleep(lifetime).await;
            group.office.pace.wait_until(|&pace| pace != Pace::Over).await;
        };
        let life = async {
            match protocol {
                Protocol::Classic => classic::take_part(&mut member).await,
                Protocol::Consumer => consumer::take_part(&mut member).await,
            }
        };
        tokio::select! {
            biased;
            () = death => {}
            () = life => {}
        }
        member.stand();
        match (random.percent(50), protocol) {
            (false, _) => {}
            (true, Protocol::Classic) => classic::leave(&mut member).await,
            (true, Protocol::Consumer) => consumer::leave(&mut member).await,
        }
        tokio::spawn(member.haunt());
    }
}
