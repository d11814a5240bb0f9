//! Recovery, planned moves, settings and features.

use protocol::features::{ELR_VERSION, METADATA_VERSION, supported};
use protocol::messages::*;
use protocol::node::{EpochHistory, SurveyedLog};
use protocol::{LeaderEpoch, Offset};

use super::*;
use crate::decide::recovery::Patience;

const ALL_DOWN: [Step; 3] = [Fence(3), Fence(2), Fence(1)];

fn code(outcome: Result<(), protocol::Refusal>) -> ErrorCode {
    protocol::code_and_message(outcome).0
}

impl Fixture {
    /// Each answer is a broker, its last epoch, and its log's start and end.
    pub(super) fn recover(
        &mut self,
        answers: &[(i32, i32, i64, i64)],
        patience: Patience,
    ) -> String {
        self.recover_with(answers, &[], patience)
    }

    /// Each of `earlier` is a broker, an epoch before its last, and where that ends in its log.
    fn recover_with(
        &mut self,
        answers: &[(i32, i32, i64, i64)],
        earlier: &[(i32, i32, i64)],
        patience: Patience,
    ) -> String {
        let answers = answers.iter().map(|&(id, epoch, start, end)| {
            let log = SurveyedLog {
                partition: self.id(),
                last_epoch: LeaderEpoch(epoch),
                log_start: Offset(start),
                log_end: Offset(end),
            };
            let own = earlier.iter().filter(|&&(broker, ..)| broker == id);
            let ends = own
                .map(|&(_, epoch, end)| EpochEnd { epoch: LeaderEpoch(epoch), end: Offset(end) });
            (
                IsrMember { id: BrokerId(id), epoch: self.epoch(id) },
                log,
                EpochHistory { ends: ends.collect() },
            )
        });
        let answers: Vec<_> = answers.collect();
        let asked = protocol::node::Leaderless {
            partition: self.id(),
            leader_epoch: self.partition().leader_epoch,
        };
        let _ = self.0.recover(asked, &answers, patience);
        self.summary()
    }

    fn report_drained(&mut self) {
        let mut request =
            self.proposal(&Vec::from_iter(self.partition().isr.iter().map(|id| id.0)));
        request.proposals[0].is_drained = true;
        assert_eq!(self.alter(&request), ErrorCode::NONE);
    }

    pub(super) fn reassign(&mut self, target: Option<&[i32]>) -> ErrorCode {
        let replicas = target.map(|ids| ids.iter().copied().map(BrokerId).collect());
        let topics = vec![ReassignTopic {
            name: "topic0".into(),
            partitions: vec![ReassignPartition { index: 0, replicas }],
        }];
        self.0.reassign(&ReassignRequest { topics, ..Default::default() }).topics[0].partitions[0]
            .error
    }

    fn with_fourth_broker(mut self) -> Self {
        self.0.register(self.registration(4), false).unwrap();
        self.run(&[Unfence(4)])
    }

    /// The replicas, the successor and the leader epoch.
    fn plan(&self) -> (Vec<i32>, i32, i32) {
        let Partition { replicas, successor, leader_epoch, .. } = self.partition();
        (replicas.iter().map(|id| id.0).collect(), successor.0, leader_epoch.0)
    }

    fn edit(&mut self, kind: i8, name: &str, operation: i8, key: &str, value: &str) -> ErrorCode {
        let edits = vec![ConfigEdit { name: key.into(), operation, value: Some(value.into()) }];
        let resources = vec![EditedResource { kind, name: name.into(), edits }];
        self.0.edit_settings(&EditConfigsRequest { resources, validate_only: false }).resources[0]
            .error
    }

    pub(super) fn set_feature(&mut self, name: &str, level: i16, upgrade_type: i8) -> ErrorCode {
        let updates =
            vec![FeatureUpdate { name: name.into(), level, upgrade_type, allow_downgrade: false }];
        let voters = vec![(BrokerId(1), Some(supported()))];
        code(
            self.0
                .update_features(&UpdateFeaturesRequest { updates, ..Default::default() }, &voters),
        )
    }
}

#[test]
fn after_a_power_cut_the_longest_log_leads() {
    let crashed = || {
        Fixture::one_partition(&[]).run(&ALL_DOWN).run(&[
            RestartUnclean(1),
            RestartUnclean(2),
            RestartUnclean(3),
        ])
    };
    let (nobody, led_by) =
        ("leader=-1 isr= elr=".to_owned(), |id| format!("leader={id} isr={id} elr= recovering"));
    assert_eq!(crashed().0.recoverable().len(), 1);
    for (rule, answers, patience, expected) in [
        (
            "the first to be fenced may hold most",
            &[(1, 0, 0, 5), (2, 0, 0, 6), (3, 0, 0, 9)][..],
            Patience::Full,
            led_by(3),
        ),
        (
            "epoch comes before length",
            &[(1, 0, 0, 9), (2, 1, 0, 6), (3, 0, 0, 9)],
            Patience::Full,
            led_by(2),
        ),
        (
            "an emptied log beats one that ends before it",
            &[(1, 0, 0, 5), (2, -1, 9, 9), (3, -1, 0, 0)],
            Patience::Full,
            led_by(2),
        ),
        (
            "but not one of a later epoch",
            &[(1, 0, 10, 20), (2, 2, 0, 6), (3, 0, 0, 5)],
            Patience::Full,
            led_by(2),
        ),
        (
            "everyone is awaited at first",
            &[(1, 0, 0, 5), (2, 0, 0, 6)],
            Patience::Full,
            nobody.clone(),
        ),
        ("an early leaver not for long", &[(1, 0, 0, 5), (2, 0, 0, 6)], Patience::Spent, led_by(2)),
        (
            "one that was complete for ever",
            &[(1, 0, 0, 5), (3, 0, 0, 6)],
            Patience::Spent,
            nobody.clone(),
        ),
        ("unless an operator says otherwise", &[(1, 0, 0, 5)], Patience::Overridden, led_by(1)),
    ] {
        assert_eq!(crashed().recover(answers, patience), expected, "{rule}");
    }
    let mut fixture = crashed();
    fixture.recover(&[(1, 0, 0, 5)], Patience::Overridden);
    assert_eq!(fixture.alter(&fixture.proposal(&[1, 2])), ErrorCode::INVALID_REQUEST);
    assert_eq!(fixture.run(&[Propose(&[1]), Propose(&[1, 2])]).summary(), "leader=1 isr=1,2 elr=");
}

#[test]
fn a_replica_that_had_no_seat_leads_only_if_it_holds_all_of_the_others_best() {
    // Broker 2 has the best log of those with a seat. Broker 3's ends in epoch 4, at offset 12.
    for (rule, start, earlier, leader) in [
        ("it goes on from there", 0, &[(3, 2, 9)][..], 3),
        ("or from beyond", 0, &[(3, 3, 11), (3, 2, 10)], 3),
        ("it has deleted all that as committed", 9, &[], 3),
        ("it branches off earlier", 0, &[(3, 2, 8)], 2),
        ("it never had that epoch", 0, &[(3, 3, 10), (3, 1, 9)], 2),
        ("it does not say", 0, &[], 2),
    ] {
        let mut fixture =
            Fixture::one_partition(&[]).run(&ALL_DOWN).run(&[1, 2, 3].map(RestartUnclean));
        let answers = [(1, 2, 0, 5), (2, 2, 0, 9), (3, 4, start, 12)];
        let expected = format!("leader={leader} isr={leader} elr= recovering");
        assert_eq!(fixture.recover_with(&answers, earlier, Patience::Full), expected, "{rule}");
    }
}

#[test]
fn a_replica_that_had_no_seat_cannot_show_that_it_agrees_with_an_emptied_log() {
    for (rule, emptied_at, start, leader) in [
        ("its records below that end may be strays", 9, 0, 1),
        ("unless it has deleted them too", 9, 9, 3),
        ("or the others never had any", 0, 0, 3),
    ] {
        let mut fixture =
            Fixture::one_partition(&[]).run(&ALL_DOWN).run(&[1, 2, 3].map(RestartUnclean));
        let answers = [(1, -1, emptied_at, emptied_at), (2, -1, 0, 0), (3, 4, start, 12)];
        let expected = format!("leader={leader} isr={leader} elr= recovering");
        assert_eq!(fixture.recover(&answers, Patience::Full), expected, "{rule}");
    }
}

#[test]
fn an_answer_from_an_earlier_process_does_not_count() {
    let mut fixture =
        Fixture::one_partition(&[]).run(&ALL_DOWN).run(&[RestartUnclean(1), RestartUnclean(2)]);
    let stale = IsrMember { id: BrokerId(1), epoch: BrokerEpoch(fixture.epoch(1).0 - 1) };
    let asked = fixture.0.recoverable()[0];
    let outcome = fixture.0.recover(
        asked,
        &[(stale, SurveyedLog::default(), EpochHistory::default())],
        Patience::Overridden,
    );
    assert_eq!(code(outcome), ErrorCode::ELIGIBLE_LEADERS_NOT_AVAILABLE);
}

#[test]
fn unclean_election_can_be_allowed_on_a_leaderless_partition() {
    let mut fixture = Fixture::one_partition(&[]).run(&ALL_DOWN).run(&[Unfence(3)]);
    assert!(fixture.0.recoverable().is_empty());
    assert_eq!(fixture.recover(&[(3, 0, 0, 1)], Patience::Spent), "leader=-1 isr= elr=1,2");
    fixture.edit(BROKER_RESOURCE, "", SET_CONFIG, "unclean.leader.election.enable", "true");
    assert_eq!(fixture.0.recoverable().len(), 1);
    assert_eq!(fixture.recover(&[(3, 0, 0, 1)], Patience::Full), "leader=3 isr=3 elr= recovering");
}

#[test]
fn a_preferred_election_waits_for_the_drain_and_calling_it_off_takes_an_epoch() {
    let displaced = || Fixture::one_partition(&[]).run(&[RestartClean(1)]);
    assert_eq!(code(displaced().0.prefer("topic0", 0)), ErrorCode::PREFERRED_LEADER_NOT_AVAILABLE);
    for (meanwhile, expected) in
        [(&[][..], "leader=1 isr=1,2,3 elr="), (&[Fence(1)], "leader=2 isr=2,3 elr=")]
    {
        let mut fixture = displaced().run(&[Propose(&[1, 2, 3])]);
        fixture.0.rebalance();
        let mut fixture = fixture.run(meanwhile);
        assert_eq!((fixture.partition().leader.0, fixture.plan()), (2, (vec![1, 2, 3], 1, 1)));
        fixture.report_drained();
        assert_eq!(
            (fixture.summary().as_str(), fixture.plan()),
            (expected, (vec![1, 2, 3], -1, 2))
        );
    }
}

#[test]
fn a_reassignment_adds_then_drains_then_removes() {
    let mut fixture = Fixture::one_partition(&[]).with_fourth_broker();
    fixture.reassign(Some(&[4, 3, 2]));
    assert_eq!(fixture.plan(), (vec![4, 3, 2, 1], -1, 0));
    let mut fixture = fixture.run(&[Propose(&[4, 3, 2, 1])]);
    assert_eq!(fixture.plan(), (vec![4, 3, 2, 1], 4, 0));
    fixture.report_drained();
    assert_eq!(
        (fixture.summary().as_str(), fixture.plan()),
        ("leader=4 isr=4,3,2 elr=", (vec![4, 3, 2], -1, 1))
    );

    fixture.reassign(Some(&[2, 3, 4]));
    assert_eq!(fixture.plan(), (vec![2, 3, 4], -1, 1), "a new order removes nobody");
    fixture.reassign(Some(&[4]));
    assert_eq!(
        (fixture.summary().as_str(), fixture.plan()),
        ("leader=4 isr=4 elr=", (vec![4], -1, 2))
    );
}

#[test]
fn a_cancelled_reassignment_restores_the_original_replicas() {
    let mut fixture = Fixture::one_partition(&[]).with_fourth_broker().run(&[Fence(2), Fence(3)]);
    assert_eq!(fixture.reassign(None), ErrorCode::NO_REASSIGNMENT_IN_PROGRESS);
    for bad in [&[][..], &[1, 1], &[9]] {
        assert_eq!(fixture.reassign(Some(bad)), ErrorCode::INVALID_REPLICA_ASSIGNMENT);
    }
    fixture.reassign(Some(&[1, 4]));
    fixture.reassign(Some(&[1, 2]));
    assert_eq!(fixture.reassign(None), ErrorCode::NONE);
    assert_eq!(
        (fixture.summary().as_str(), fixture.plan()),
        ("leader=1 isr=1 elr=3", (vec![1, 2, 3], -1, 1))
    );

    fixture.reassign(Some(&[4, 2]));
    let mut fixture = fixture.run(&[Propose(&[4, 1]), Fence(1)]);
    assert_eq!(fixture.reassign(None), ErrorCode::INVALID_REPLICA_ASSIGNMENT);
}

#[test]
fn a_new_minimum_clears_the_elr_and_outdates_proposals() {
    const MIN_ISR: &str = "min.insync.replicas";
    for (kind, name, operation, expected, elr) in [
        (TOPIC_RESOURCE, "topic0", SET_CONFIG, ErrorCode::NONE, ""),
        (BROKER_RESOURCE, "", SET_CONFIG, ErrorCode::NONE, ""),
        (TOPIC_RESOURCE, "topic0", DELETE_CONFIG, ErrorCode::NONE, "2"),
        (BROKER_RESOURCE, "", DELETE_CONFIG, ErrorCode::INVALID_CONFIG, "2"),
        (BROKER_RESOURCE, "1", SET_CONFIG, ErrorCode::INVALID_CONFIG, "2"),
    ] {
        let mut fixture = Fixture::one_partition(&[]).run(&[Fence(3), Fence(2)]);
        let earlier = fixture.proposal(&[1]);
        assert_eq!(fixture.edit(kind, name, operation, MIN_ISR, "2"), expected);
        assert_eq!(fixture.summary(), format!("leader=1 isr=1 elr={elr}"));
        assert_eq!(fixture.alter(&earlier) == ErrorCode::INVALID_UPDATE_VERSION, elr.is_empty());
    }
}

#[test]
fn without_the_elr_the_last_member_of_the_isr_stays() {
    let mut fixture = Fixture::one_partition(&[]).run(&[Fence(3), Fence(2)]);
    assert_eq!(fixture.set_feature(ELR_VERSION, 0, UPGRADE), ErrorCode::INVALID_UPDATE_VERSION);
    assert_eq!(fixture.set_feature(ELR_VERSION, 0, UNSAFE_DOWNGRADE), ErrorCode::NONE);
    let fixture = fixture.run(&[Fence(1), Unfence(2)]);
    assert_eq!(fixture.summary(), "leader=-1 isr=1 elr=");
    assert_eq!(fixture.run(&[RestartUnclean(1)]).summary(), "leader=1 isr=1 elr=");
}

#[test]
fn a_level_rises_only_when_every_node_supports_it() {
    let mut fixture = Fixture::one_partition(&[]);
    let older = |fixture: &Fixture| {
        let features = supported().into_iter().filter(|it| it.name != ELR_VERSION).collect();
        RegisterBroker { features, ..fixture.registration(4) }
    };
    assert_eq!(
        fixture.0.register(older(&fixture), false).unwrap_err().code,
        ErrorCode::UNSUPPORTED_VERSION
    );
    fixture.set_feature(ELR_VERSION, 0, UNSAFE_DOWNGRADE);
    fixture.0.register(older(&fixture), false).unwrap();
    for (name, level) in [(ELR_VERSION, 1), (METADATA_VERSION, 999), ("no.such.feature", 1)] {
        assert_eq!(fixture.set_feature(name, level, UPGRADE), ErrorCode::INVALID_UPDATE_VERSION);
    }
    fixture.0.unregister(BrokerId(4)).unwrap();
    assert_eq!(fixture.set_feature(ELR_VERSION, 1, UPGRADE), ErrorCode::NONE);
    assert_eq!(Image::from_snapshot(&fixture.0.image.to_snapshot()).unwrap(), fixture.0.image);
}

#[test]
fn an_unregistered_broker_loses_its_elr_seat() {
    let mut fixture = Fixture::one_partition(&[]).run(&ALL_DOWN);
    fixture.0.unregister(BrokerId(2)).unwrap();
    assert_eq!(fixture.summary(), "leader=-1 isr= elr=1");
    assert_eq!(code(fixture.0.unregister(BrokerId(2))), ErrorCode::BROKER_ID_NOT_REGISTERED);
}

#[test]
fn lists_are_edited_and_settings_that_need_a_restart_are_refused() {
    let mut fixture = Fixture::one_partition(&[]);
    for (operation, value, expected) in [
        (APPEND_CONFIG, "compact, delete", "delete,compact"),
        (SUBTRACT_CONFIG, "delete", "compact"),
    ] {
        assert_eq!(
            fixture.edit(TOPIC_RESOURCE, "topic0", operation, "cleanup.policy", value),
            ErrorCode::NONE
        );
        assert_eq!(
            fixture.0.image.topics[&fixture.id().topic].settings["cleanup.policy"],
            expected
        );
    }
    for (name, operation, key, expected) in [
        ("2", SET_CONFIG, "log.retention.ms", ErrorCode::NONE),
        ("2", APPEND_CONFIG, "log.retention.ms", ErrorCode::INVALID_CONFIG),
        ("2", SET_CONFIG, "no.such.key", ErrorCode::INVALID_CONFIG),
        ("2", SET_CONFIG, "num.network.threads", ErrorCode::INVALID_REQUEST),
        ("2", SET_CONFIG, "node.id", ErrorCode::INVALID_REQUEST),
        ("9", SET_CONFIG, "log.retention.ms", ErrorCode::BROKER_ID_NOT_REGISTERED),
    ] {
        assert_eq!(fixture.edit(BROKER_RESOURCE, name, operation, key, "5"), expected, "{key}");
    }
}

#[test]
fn a_cancellation_keeps_a_new_replica_while_it_is_one_of_too_few_copies() {
    let mut fixture = Fixture::one_partition(&[]).with_fourth_broker().run(&[Fence(3)]);
    fixture.reassign(Some(&[4, 3]));
    let mut fixture = fixture.run(&[Propose(&[4, 1, 2]), Fence(1)]);
    assert_eq!((fixture.partition().leader.0, fixture.reassign(None)), (4, ErrorCode::NONE));
    assert_eq!((fixture.summary().as_str(), fixture.plan().1), ("leader=4 isr=4,2 elr=", -1));
    let mut fixture = fixture.run(&[Unfence(1), Propose(&[4, 1, 2])]);
    fixture.report_drained();
    assert!(!fixture.partition().is_reassigning());
}

#[test]
fn after_a_recovery_the_others_are_awaited_again_if_its_winner_crashes() {
    let crashes = [RestartUnclean(1), RestartUnclean(2), RestartUnclean(3)];
    let mut fixture = Fixture::one_partition(&[]).run(&ALL_DOWN).run(&crashes);
    let answers = [(1, 0, 0, 9), (2, 0, 0, 9), (3, 0, 0, 9)];
    assert_eq!(fixture.recover(&answers, Patience::Full), "leader=1 isr=1 elr= recovering");
    let mut fixture = fixture.run(&[RestartUnclean(1)]);
    let emptied = (1, -1, 0, 0);
    assert!(fixture.recover(&[emptied], Patience::Spent).starts_with("leader=-1"));
    assert!(fixture.recover(&[emptied, answers[1]], Patience::Spent).starts_with("leader=2"));
}

#[test]
fn recovery_still_waits_for_a_replica_whose_elr_seat_was_cleared() {
    let mut fixture = Fixture::one_partition(&[]).run(&[Fence(3), Fence(2)]);
    fixture.edit(BROKER_RESOURCE, "", SET_CONFIG, "min.insync.replicas", "2");
    let mut fixture = fixture.run(&[RestartUnclean(1)]);
    assert_eq!(fixture.recover(&[(1, 0, 0, 5)], Patience::Spent), "leader=-1 isr= elr=");
}
