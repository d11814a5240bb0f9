//! Replicas that give up their seats.

use protocol::features::ELR_VERSION;
use protocol::node::{Resign, Resignation};

use super::*;
use crate::decide::recovery::Patience;

const KEPT: ErrorCode = ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE;
const SAFE_DOWNGRADE: i8 = 2;

impl Fixture {
    fn resignation(&self, id: i32, is_offline: bool) -> Resign {
        let resignations = vec![Resignation { partition: self.id(), is_offline }];
        Resign { id: BrokerId(id), epoch: self.epoch(id), resignations }
    }

    pub(super) fn resign(&mut self, id: i32, is_offline: bool) -> ErrorCode {
        self.0.resign(&self.resignation(id, is_offline)).unwrap()[0]
    }

    fn seats(&self) -> String {
        let Partition { once_complete, offline, leader_epoch, .. } = self.partition();
        let list = |ids: &[BrokerId]| Vec::from_iter(ids.iter().map(|id| id.0));
        let (once, offline) = (list(once_complete), list(offline));
        format!("{} once={once:?} offline={offline:?} epoch={leader_epoch}", self.summary())
    }
}

#[test]
fn a_resignation_ends_every_seat_and_the_leader_epoch() {
    #[rustfmt::skip]
    let cases: &[(&str, &[Step], &str)] = &[
        ("a leader is replaced", &[Offline(1)], "leader=2 isr=2,3 elr= once=[] offline=[1] epoch=1"),
        ("a damaged one too", &[Damaged(1)], "leader=2 isr=2,3 elr= once=[] offline=[] epoch=1"),
        ("the epoch rises under the same leader", &[Damaged(3)], "leader=1 isr=1,2 elr= once=[] offline=[] epoch=1"),
        ("and for one without a seat", &[Propose(&[1, 2]), Damaged(3)], "leader=1 isr=1,2 elr= once=[] offline=[] epoch=1"),
        ("a repeat changes nothing", &[Offline(3), Offline(3)], "leader=1 isr=1,2 elr= once=[] offline=[3] epoch=1"),
        ("a late leaver is not eligible", &[Fence(3), Damaged(2)], "leader=1 isr=1 elr= once=[2] offline=[] epoch=1"),
        ("an ELR seat ends", &[Propose(&[1]), Offline(2)], "leader=1 isr=1 elr=3 once=[2] offline=[2] epoch=1"),
        ("the ELR takes over", &[Propose(&[1]), Offline(1)], "leader=2 isr=2 elr=3 once=[1] offline=[1] epoch=1"),
        ("the last goes offline too", &[Offline(3), Offline(2), Offline(1)], "leader=-1 isr= elr= once=[2, 1] offline=[3, 2, 1] epoch=3"),
        ("a damaged one rejoins", &[Damaged(1), Propose(&[1, 2, 3])], "leader=2 isr=1,2,3 elr= once=[] offline=[] epoch=1"),
        ("fencing brings no disk back", &[Offline(3), Fence(3), Unfence(3)], "leader=1 isr=1,2 elr= once=[] offline=[3] epoch=1"),
        ("a new process may", &[Offline(3), RestartUnclean(3), Propose(&[1, 2, 3])], "leader=1 isr=1,2,3 elr= once=[] offline=[] epoch=1"),
    ];
    for &(rule, steps, expected) in cases {
        assert_eq!(Fixture::one_partition(&[]).run(steps).seats(), expected, "{rule}");
    }
}

#[test]
fn a_damaged_replica_keeps_its_seat_unless_another_can_lead() {
    let cases: [(&[Step], i32); 4] = [
        (&[Propose(&[1])], 1),
        (&[Damaged(1), Damaged(2)], 3),
        (&[Fence(3), Fence(2), Fence(1)], 2),
        (&[Offline(2), Offline(3)], 1),
    ];
    for (steps, id) in cases {
        let mut fixture = Fixture::one_partition(&[]).run(steps);
        let before = fixture.partition().clone();
        assert_eq!(fixture.resign(id, false), KEPT);
        assert_eq!(*fixture.partition(), before);
    }
}

#[test]
fn nothing_from_before_a_resignation_brings_the_replica_back() {
    let mut fixture = Fixture::one_partition(&[]).run(&[Propose(&[1, 2])]);
    let late = fixture.proposal(&[1, 2, 3]);
    fixture = fixture.run(&[Damaged(3)]);
    assert_eq!(fixture.alter(&late), ErrorCode::FENCED_LEADER_EPOCH);

    fixture = fixture.run(&[Offline(3)]);
    assert_eq!(fixture.alter(&fixture.proposal(&[1, 2, 3])), ErrorCode::INELIGIBLE_REPLICA);
}

#[test]
fn only_the_current_process_of_a_replica_resigns() {
    let fixture = Fixture::one_partition(&[]);
    let late = fixture.resignation(3, true);
    let mut fixture = fixture.run(&[RestartClean(3)]);
    assert_eq!(fixture.0.resign(&late), Err(ErrorCode::STALE_BROKER_EPOCH));

    // It leaves the list with the assignment, so that it can be given the partition anew.
    fixture = fixture.run(&[Offline(3)]);
    assert_eq!(fixture.reassign(Some(&[1, 2])), ErrorCode::NONE);
    assert_eq!(fixture.resign(3, true), ErrorCode::UNKNOWN_TOPIC_OR_PARTITION);
    assert_eq!(fixture.partition().offline, []);
}

#[test]
fn recovery_waits_for_an_offline_replica_that_held_a_seat() {
    let mut fixture = Fixture::one_partition(&[]).run(&[Offline(3), Offline(2), RestartUnclean(1)]);
    let answers = [(1, 0, 0, 5), (2, 0, 0, 9), (3, 0, 0, 7)];
    assert_eq!(fixture.recover(&answers, Patience::Spent), "leader=-1 isr= elr=");
    fixture = fixture.run(&[RestartUnclean(2)]);
    assert_eq!(fixture.recover(&answers, Patience::Spent), "leader=2 isr=2 elr= recovering");
}

#[test]
fn without_an_elr_the_last_seat_waits_for_its_disk() {
    let mut fixture = Fixture::one_partition(&[]);
    assert_eq!(fixture.set_feature(ELR_VERSION, 0, SAFE_DOWNGRADE), ErrorCode::NONE);
    fixture = fixture.run(&[Propose(&[1]), Offline(1), Fence(1), Unfence(1)]);
    assert_eq!(fixture.summary(), "leader=-1 isr=1 elr=");
    assert_eq!(fixture.run(&[RestartUnclean(1)]).summary(), "leader=1 isr=1 elr=");
}
