//! The rules, one story each. Broker 1 is the replica under test.

use protocol::messages::EpochEnd;
use protocol::node::{IsrMember, ReplicaPosition};
use protocol::{BrokerEpoch, BrokerId, ErrorCode, LeaderEpoch, Offset, PartitionEpoch};
use tidemark_replication::{
    Admission, Assignment, Effects, History, IsrChange, Member, Policy, Replica, Settlement,
    Verdict,
};

const MAX_LAG_MS: u64 = 30_000;

/// The leader epoch of each record.
struct Log(Vec<i32>);

impl History for Log {
    fn epoch_end(&self, epoch: LeaderEpoch) -> EpochEnd {
        let end = self.0.iter().take_while(|&&stored| stored <= epoch.0).count();
        let found = self.0[..end].last().map_or(epoch, |&stored| LeaderEpoch(stored));
        EpochEnd { epoch: found, end: Offset(end as i64) }
    }
}

struct Story {
    replica: Replica,
    log: Log,
    metadata: Assignment,
    now_ms: u64,
    out: Effects,
}

impl Story {
    /// A follower of broker 2 in epoch 0, with min ISR 2.
    fn follower(records: usize, watermark: i64, truncate_on_promotion: bool) -> Self {
        let policy = Policy { me: BrokerId(1), max_lag_ms: MAX_LAG_MS, truncate_on_promotion };
        let member =
            |id| Member { id: BrokerId(id), epoch: BrokerEpoch(10), is_active: true, in_isr: true };
        let mut story = Self {
            replica: Replica::new(policy, Offset(records as i64), Offset(watermark)),
            log: Log(vec![0; records]),
            metadata: Assignment {
                leader: BrokerId(2),
                leader_epoch: LeaderEpoch(0),
                partition_epoch: PartitionEpoch(0),
                members: (1..=3).map(member).collect(),
                min_isr: 2,
                is_recovering: false,
                is_handing_over: false,
            },
            now_ms: 1000,
            out: Effects::default(),
        };
        story.learn(|_| {});
        story
    }

    fn promoted(records: usize, watermark: i64, isr: &[i32]) -> Self {
        let mut story = Self::follower(records, watermark, true);
        story.elect(1, isr);
        story
    }

    fn leader(isr: &[i32]) -> Self {
        Self::promoted(0, 0, isr)
    }

    fn learn(&mut self, change: impl FnOnce(&mut Assignment)) {
        change(&mut self.metadata);
        self.out = Effects::default();
        self.replica.assign(self.metadata.clone(), self.now_ms, &mut self.out);
    }

    fn commit_isr(&mut self, isr: &[i32]) {
        self.learn(|metadata| {
            metadata.partition_epoch.0 += 1;
            metadata
                .members
                .iter_mut()
                .for_each(|member| member.in_isr = isr.contains(&member.id.0));
        });
    }

    fn elect(&mut self, leader: i32, isr: &[i32]) {
        self.metadata.leader = BrokerId(leader);
        self.metadata.leader_epoch.0 += 1;
        self.commit_isr(isr);
    }

    fn append(&mut self, records: usize) {
        assert_eq!(self.replica.admit_append(false), Admission::Serve);
        self.log.0.extend(vec![self.metadata.leader_epoch.0; records]);
        self.replica.appended(Offset(self.log.0.len() as i64), self.now_ms, &mut self.out);
    }

    /// A fetch from a follower whose log is the first `end` records of ours.
    fn fetch(&mut self, id: i32, end: usize) -> Verdict {
        let last_epoch = self.log.0[..end].last().copied().unwrap_or(-1);
        self.fetch_as(id, 10, self.metadata.leader_epoch.0, last_epoch, end as i64)
    }

    fn fetch_as(
        &mut self,
        id: i32,
        broker_epoch: i64,
        leader_epoch: i32,
        last_epoch: i32,
        end: i64,
    ) -> Verdict {
        let from = IsrMember { id: BrokerId(id), epoch: BrokerEpoch(broker_epoch) };
        let position = ReplicaPosition {
            leader_epoch: LeaderEpoch(leader_epoch),
            log_start: Offset(0),
            log_end: Offset(end),
            last_epoch: LeaderEpoch(last_epoch),
            ..Default::default()
        };
        self.out = Effects::default();
        let verdict = self.replica.follower_fetches(
            from,
            &position,
            Offset(0),
            &self.log,
            self.now_ms,
            &mut self.out,
        );
        if let Some(Settlement::Cut { to, .. }) = self.out.settled {
            self.log.0.truncate(to.0 as usize);
        }
        verdict
    }

    fn wait(&mut self, ms: u64) {
        self.now_ms += ms;
        self.out = Effects::default();
        self.replica.check_lag(self.now_ms, &mut self.out);
    }

    fn refuse(&mut self, was_resent: bool) {
        self.out = Effects::default();
        self.replica.proposal_refused(
            self.metadata.partition_epoch,
            was_resent,
            self.now_ms,
            &mut self.out,
        );
    }

    fn watermark(&self) -> i64 {
        self.replica.high_watermark().0
    }

    fn proposed(&self) -> Option<IsrChange> {
        self.out.proposal.clone().map(|proposal| proposal.change)
    }
}

fn diverged(epoch: i32, end: i64) -> Verdict {
    Verdict::Diverged(EpochEnd { epoch: LeaderEpoch(epoch), end: Offset(end) })
}

#[test]
fn the_watermark_is_the_lowest_end_in_the_isr_and_an_unknown_end_blocks_it() {
    let mut story = Story::leader(&[1, 2, 3]);
    story.append(5);
    story.fetch(2, 5);
    assert_eq!(story.watermark(), 0);
    story.fetch(3, 3);
    assert_eq!(story.watermark(), 3);
    assert_eq!(story.replica.acknowledgement(LeaderEpoch(1), Offset(3)), Some(ErrorCode::NONE));
    assert_eq!(story.replica.acknowledgement(LeaderEpoch(1), Offset(5)), None);
}

#[test]
fn below_min_isr_the_watermark_stands_still_even_with_a_joiner_pending() {
    let mut story = Story::leader(&[1]);
    assert_eq!(story.replica.admit_append(true), Admission::Refuse(ErrorCode::NOT_ENOUGH_REPLICAS));
    story.append(5);
    story.fetch(2, 5);
    assert_eq!((story.proposed(), story.watermark()), (Some(IsrChange::Add(BrokerId(2))), 0));
    story.commit_isr(&[1, 2]);
    assert_eq!(story.watermark(), 5);
}

#[test]
fn a_pending_joiner_holds_the_watermark_until_it_is_refused() {
    let mut story = Story::leader(&[1, 2]);
    story.fetch(3, 0);
    story.learn(|metadata| metadata.members[2].is_active = false);
    story.append(5);
    story.fetch(2, 5);
    assert_eq!(story.watermark(), 0);
    story.refuse(false);
    assert_eq!(story.watermark(), 5);
}

#[test]
fn a_resent_proposal_keeps_its_joiner_until_the_partition_epoch_rises() {
    let mut story = Story::leader(&[1, 2]);
    story.fetch(3, 0);
    story.learn(|metadata| metadata.members[2].is_active = false);
    story.append(5);
    story.fetch(2, 5);
    for was_resent in [true, false] {
        story.refuse(was_resent);
        assert_eq!((story.proposed(), story.watermark()), (Some(IsrChange::Confirm), 0));
    }
    story.commit_isr(&[1, 2]);
    assert_eq!(story.watermark(), 5);
}

#[test]
fn the_watermark_waits_for_a_caught_up_follower_outside_the_isr() {
    let mut story = Story::leader(&[1, 2]);
    story.fetch(3, 0);
    story.refuse(false);
    story.append(5);
    story.fetch(2, 5);
    let awaits_3 = |story: &Story| story.replica.waits_for(BrokerId(3), story.now_ms);
    assert_eq!((story.watermark(), awaits_3(&story)), (0, true));
    story.wait(MAX_LAG_MS + 1);
    assert_eq!((story.watermark(), awaits_3(&story)), (5, false));
}

#[test]
fn lag_is_time_and_an_idle_partition_has_none() {
    let mut story = Story::leader(&[1, 2, 3]);
    story.fetch(2, 0);
    story.fetch(3, 0);
    story.wait(10 * MAX_LAG_MS);
    for round in 0..4 {
        assert_eq!(story.proposed(), None);
        // Broker 2 is always one fetch behind, and broker 3 is silent.
        story.append(1);
        story.fetch(2, round);
        story.wait(MAX_LAG_MS / 3);
    }
    assert_eq!(story.proposed(), Some(IsrChange::Remove(vec![BrokerId(3)])));
    assert_eq!(story.watermark(), 0, "a pending removal still counts");
    story.commit_isr(&[1, 2]);
    assert_eq!(story.watermark(), 3);
}

#[test]
fn a_write_that_commits_as_the_isr_collapses_says_so() {
    let mut story = Story::leader(&[1, 2]);
    story.append(1);
    story.fetch(2, 1);
    story.commit_isr(&[1]);
    let answer = story.replica.acknowledgement(LeaderEpoch(1), Offset(1));
    assert_eq!(answer, Some(ErrorCode::NOT_ENOUGH_REPLICAS_AFTER_APPEND));
}

#[test]
fn a_new_epoch_fails_waiting_writes_and_forgets_positions_but_does_not_settle() {
    let mut story = Story::leader(&[1, 2, 3]);
    story.append(5);
    story.fetch(2, 5);
    story.elect(1, &[1, 2, 3]);
    assert!(!story.out.began_settling);
    story.fetch(3, 5);
    assert_eq!(story.watermark(), 0);
    story.fetch(2, 5);
    let answer = story.replica.acknowledgement(LeaderEpoch(1), Offset(5));
    assert_eq!((story.watermark(), answer), (5, Some(ErrorCode::NOT_LEADER_OR_FOLLOWER)));
}

#[test]
fn a_fetch_from_another_epoch_process_or_history_records_nothing() {
    let refuse = Verdict::Refuse;
    for (broker_epoch, leader_epoch, last_epoch, end, verdict) in [
        (10, 0, 1, 5, refuse(ErrorCode::FENCED_LEADER_EPOCH)),
        (10, 2, 1, 5, refuse(ErrorCode::UNKNOWN_LEADER_EPOCH)),
        (10, -1, 1, 5, refuse(ErrorCode::NOT_LEADER_OR_FOLLOWER)),
        (9, 1, 1, 5, refuse(ErrorCode::NOT_LEADER_OR_FOLLOWER)),
        (-1, 1, 1, 5, refuse(ErrorCode::NOT_LEADER_OR_FOLLOWER)),
        (11, 1, 1, 5, refuse(ErrorCode::UNKNOWN_LEADER_EPOCH)),
        (10, 1, 0, 5, diverged(0, 0)),
        (10, 1, 1, 6, diverged(1, 5)),
        (10, 1, -1, 6, refuse(ErrorCode::OFFSET_OUT_OF_RANGE)),
    ] {
        let mut story = Story::leader(&[1, 2]);
        story.append(5);
        assert_eq!(story.fetch_as(2, broker_epoch, leader_epoch, last_epoch, end), verdict);
        assert_eq!(story.watermark(), 0, "{verdict:?}");
    }
}

#[test]
fn a_new_leader_cuts_to_the_lowest_report_and_not_to_its_own_watermark() {
    let mut story = Story::promoted(10, 2, &[1, 2, 3]);
    assert_eq!(story.replica.admit_append(false), Admission::Hold);
    assert_eq!(story.replica.admit_read(LeaderEpoch::NONE, false), Admission::Hold);
    assert_eq!(story.fetch(2, 9), Verdict::Hold);
    story.fetch(3, 7);
    assert_eq!(story.out.settled, Some(Settlement::Cut { from: Offset(10), to: Offset(7) }));
    assert_eq!(story.watermark(), 7);

    story.append(2);
    story.fetch(3, 9);
    assert_eq!(story.watermark(), 7, "broker 2 holds other records at 7 and 8");
    assert_eq!(story.fetch_as(2, 10, 1, 0, 9), diverged(0, 7));
}

#[test]
fn a_new_leader_keeps_its_log_when_it_cannot_be_sure() {
    assert_eq!(Story::promoted(10, 2, &[1]).out.settled, Some(Settlement::KeptBelowMinIsr));

    let mut short = Story::promoted(10, 5, &[1, 2]);
    short.fetch(2, 4);
    let alarm = Settlement::KeptAboveShortReport { member: BrokerId(2), report: Offset(4) };
    assert_eq!((short.out.settled, short.watermark()), (Some(alarm), 5));

    let mut slow = Story::promoted(10, 2, &[1, 2]);
    slow.replica.settle_timed_out(LeaderEpoch(1), slow.now_ms, &mut slow.out);
    assert_eq!(slow.out.settled, Some(Settlement::KeptAfterTimeout));
    assert_eq!(slow.fetch(2, 6), Verdict::Serve);
    assert_eq!((slow.replica.log_end(), slow.replica.watermark_may_be_stale()), (Offset(10), true));

    let mut like_kafka = Story::follower(10, 2, false);
    like_kafka.elect(1, &[1, 2]);
    assert_eq!(
        (like_kafka.fetch(2, 6), like_kafka.replica.log_end()),
        (Verdict::Serve, Offset(10))
    );
}

#[test]
fn a_report_dies_with_its_process() {
    let mut story = Story::promoted(10, 2, &[1, 2, 3]);
    story.fetch(2, 3);
    story.learn(|metadata| metadata.members[1].epoch = BrokerEpoch(11));
    story.fetch(3, 8);
    assert_eq!(story.out.settled, None);
    story.commit_isr(&[1, 3]);
    assert_eq!(story.out.settled, Some(Settlement::Cut { from: Offset(10), to: Offset(8) }));
}

#[test]
fn a_joiner_needs_a_settled_leader_the_epochs_start_and_an_active_broker() {
    let mut story = Story::promoted(10, 2, &[1, 2]);
    story.fetch(3, 10);
    assert_eq!(story.proposed(), None);
    story.replica.settle_timed_out(LeaderEpoch(1), story.now_ms, &mut story.out);
    story.fetch(3, 9);
    assert_eq!(story.proposed(), None);
    story.learn(|metadata| metadata.members[2].is_active = false);
    story.fetch(3, 10);
    assert_eq!(story.proposed(), None);
    story.learn(|metadata| metadata.members[2].is_active = true);
    story.fetch(3, 10);
    assert_eq!(story.proposed(), Some(IsrChange::Add(BrokerId(3))));
}

#[test]
fn an_uncleanly_elected_leader_reports_before_its_isr_grows() {
    let mut story = Story::follower(0, 0, true);
    story.metadata.is_recovering = true;
    story.elect(1, &[1]);
    assert_eq!(story.proposed(), Some(IsrChange::Confirm));
    story.fetch(2, 0);
    assert_eq!(story.proposed(), None);
}

#[test]
fn a_drain_waits_for_every_member_of_the_isr() {
    let mut story = Story::leader(&[1, 2, 3]);
    story.append(5);
    story.learn(|metadata| metadata.is_handing_over = true);
    assert!(story.out.began_draining);
    assert_eq!(story.replica.admit_append(false), Admission::Hold);
    story.fetch(2, 5);
    assert_eq!(story.proposed(), None);
    story.fetch(3, 5);
    assert_eq!(story.proposed(), Some(IsrChange::Drained));
    assert_eq!(story.replica.admit_append(false), Admission::Hold);
    story.metadata.is_handing_over = false;
    story.elect(1, &[1, 2, 3]);
    assert_eq!(story.replica.admit_append(false), Admission::Serve);
}

#[test]
fn an_overdue_drain_drops_its_laggards_and_takes_joiners_only_at_the_end() {
    let mut story = Story::leader(&[1, 2, 3]);
    story.append(5);
    story.learn(|metadata| metadata.is_handing_over = true);
    story.fetch(2, 4);
    story.replica.drain_timed_out(LeaderEpoch(1), story.now_ms, &mut story.out);
    assert_eq!(story.proposed(), Some(IsrChange::Remove(vec![BrokerId(2), BrokerId(3)])));
    story.commit_isr(&[1]);
    assert_eq!(story.proposed(), Some(IsrChange::Drained));

    let mut stopping = Story::leader(&[1]);
    stopping.append(5);
    stopping.replica.begin_stopping(&mut stopping.out);
    stopping.fetch(2, 4);
    assert!(!stopping.replica.is_drained());
    assert_eq!(stopping.proposed(), None);
    stopping.fetch(2, 5);
    assert_eq!(stopping.proposed(), Some(IsrChange::Add(BrokerId(2))));
    stopping.commit_isr(&[1, 2]);
    assert!(stopping.replica.is_drained());
}

#[test]
fn a_shutdown_drops_its_laggards_even_in_a_later_epoch() {
    let mut story = Story::leader(&[1, 2, 3]);
    story.append(5);
    story.replica.begin_stopping(&mut story.out);
    story.elect(1, &[1, 2, 3]);
    story.fetch(2, 5);
    story.replica.drain_timed_out(LeaderEpoch(1), story.now_ms, &mut story.out);
    assert_eq!(story.proposed(), Some(IsrChange::Remove(vec![BrokerId(3)])));
}

#[test]
fn a_follower_cuts_by_epoch_and_drops_late_replies() {
    let mut story = Story::follower(6, 1, true);
    story.log = Log(vec![0, 0, 0, 2, 2, 2]);
    let asked =
        ReplicaPosition { leader_epoch: LeaderEpoch(0), log_end: Offset(6), ..Default::default() };
    assert!(story.replica.awaits(BrokerId(2), &asked));
    assert!(!story.replica.awaits(BrokerId(2), &ReplicaPosition { log_end: Offset(5), ..asked }));
    story.elect(2, &[1, 2]);
    assert!(!story.replica.awaits(BrokerId(2), &asked));
    assert_eq!(story.replica.log_end(), Offset(6));
    for (epoch, end, cut) in [(2, 4, 4), (1, 5, 3), (0, 2, 2)] {
        let diverging = EpochEnd { epoch: LeaderEpoch(epoch), end: Offset(end) };
        assert_eq!(story.replica.cut_for(diverging, &story.log), Offset(cut));
    }
    story.replica.replicated(Offset(6), Offset(9), &mut story.out);
    assert_eq!(story.watermark(), 6);
}

#[test]
fn a_log_that_ends_where_the_leaders_starts_joins_only_once_it_is_empty() {
    let mut story = Story::promoted(5, 5, &[1, 2]);
    let mut fetch = |id, log_start| {
        let from = IsrMember { id: BrokerId(id), epoch: BrokerEpoch(10) };
        let position = ReplicaPosition {
            leader_epoch: story.metadata.leader_epoch,
            log_start: Offset(log_start),
            log_end: Offset(5),
            last_epoch: LeaderEpoch(if log_start < 5 { 0 } else { -1 }),
            ..Default::default()
        };
        let (log, out) = (&story.log, &mut story.out);
        story.replica.follower_fetches(from, &position, Offset(5), log, 1000, out)
    };
    assert_eq!(fetch(3, 4), Verdict::Refuse(ErrorCode::OFFSET_OUT_OF_RANGE));
    assert_eq!(fetch(3, 5), Verdict::Serve);
    assert_eq!(fetch(2, 4), Verdict::Serve, "a member of the ISR has not diverged");
}

#[test]
fn a_late_fetch_from_a_dead_process_does_not_bring_its_successor_into_the_isr() {
    let mut story = Story::leader(&[1, 2]);
    let refused = Verdict::Refuse(ErrorCode::NOT_LEADER_OR_FOLLOWER);
    assert_eq!((story.fetch_as(3, 9, 1, -1, 0), story.out.proposal.is_some()), (refused, false));
    assert_eq!(
        (story.fetch_as(3, 10, 1, -1, 0), story.out.proposal.is_some()),
        (Verdict::Serve, true)
    );
}
