use super::*;

const MS: Duration = Duration::from_millis(1);
const LAST: EntryId = EntryId { term: 4, index: 10 };
const REIGN: Reign = Reign { term: 4, leader: BrokerId(0) };

/// Voter 2, in term 4.
fn seat() -> (Seat, Instant) {
    let (heartbeat, silence, lease, request) = (100 * MS, 300 * MS, 600 * MS, 2000 * MS);
    let timing = Timing { heartbeat, silence, jitter: silence, lease, request };
    let now = Instant::now();
    (Seat::new(BrokerId(2), timing, 4, now), now)
}

fn ask(candidate: i32, index: u64) -> PreVote {
    PreVote { candidate: BrokerId(candidate), term: 4, last: EntryId { term: 4, index } }
}

#[test]
fn a_follower_backs_nobody_until_its_leader_is_silent_or_gone() {
    let (mut seat, now) = seat();
    seat.hear(REIGN, now);
    assert_eq!(seat.due(true, 50 * MS), Some(now + 350 * MS));
    assert!(!seat.back(&ask(1, 10), LAST, now + 299 * MS));
    assert!(seat.back(&ask(1, 10), LAST, now + 300 * MS));

    let later = now + 400 * MS;
    seat.hear(REIGN, later);
    seat.lose(REIGN, Reason::Dead(REIGN.leader), later);
    assert_eq!(seat.due(true, 50 * MS), Some(later), "it stands at once");
    assert_eq!(seat.due(false, 50 * MS), None, "unless it is still catching up");
}

#[test]
fn a_leader_that_asks_for_votes_leads_no_more() {
    let (mut seat, now) = seat();
    seat.hear(REIGN, now);
    assert!(!seat.back(&PreVote { term: 3, ..ask(0, 10) }, LAST, now), "sent before it won");
    assert!(seat.back(&ask(0, 10), LAST, now));
}

#[test]
fn of_two_that_canvass_at_once_one_yields() {
    let cases = [
        ("a lower id", ask(1, 10), true),
        ("a higher id", ask(3, 10), false),
        ("a longer log", ask(3, 11), true),
        ("a shorter log", ask(1, 9), false),
    ];
    for (rival, request, yields) in cases {
        let (mut seat, now) = seat();
        seat.canvass(LAST, now);
        assert_eq!(seat.back(&request, LAST, now), yields, "{rival}");
        assert_eq!(seat.is_campaigning(), !yields, "{rival}");
    }
}

#[test]
fn a_voter_that_has_just_come_up_ends_a_pre_vote_that_missed_it() {
    let (mut seat, now) = seat();
    seat.canvass(LAST, now);
    seat.unreached.push(BrokerId(3));
    assert!(seat.back(&ask(3, 10), LAST, now));
}

#[test]
fn a_leader_is_active_only_with_a_majority_and_all_applied() {
    let (mut seat, start) = seat();
    let steps = [
        ("its blank is not applied", 0, 0, false, false),
        ("it is", 1, 0, true, true),
        ("a proposal is under way", 2, 0, false, true),
        ("it is cut off", 600, 0, false, false),
        ("it is back, and the proposal is open", 700, 700, false, false),
        ("that is settled", 701, 700, true, true),
    ];
    for (when, now_ms, majority_ms, has_applied_all, is_active) in steps {
        let progress = Progress { majority_at: Some(start + majority_ms * MS), has_applied_all };
        assert_eq!(seat.observe(5, Some(progress), start + now_ms * MS), now_ms == 0, "{when}");
        assert_eq!(seat.leadership().is_active, is_active, "{when}");
    }
    assert!(!seat.is_cut_off(start + 3099 * MS) && seat.is_cut_off(start + 3100 * MS));
}

#[test]
fn a_follower_does_not_take_its_own_slow_disk_for_the_leaders_silence() {
    let (mut seat, now) = seat();
    seat.hear(REIGN, now);
    seat.keep_waiting(REIGN, now + 900 * MS);
    assert_eq!(seat.due(true, 50 * MS), Some(now + 1250 * MS));

    seat.lose(REIGN, Reason::Dead(REIGN.leader), now + 950 * MS);
    seat.keep_waiting(REIGN, now + 1000 * MS);
    assert_eq!(seat.followed(), None, "the wait brings no dead leader back");
}

#[test]
fn each_failed_election_doubles_the_wait_for_votes() {
    let (mut seat, now) = seat();
    let waits = [(); 6].map(|()| seat.stand(100 * MS, now));
    assert_eq!(waits, [400, 800, 1600, 3200, 4800, 4800].map(|ms| ms * MS));
    seat.hear(REIGN, now);
    assert_eq!(seat.stand(100 * MS, now), 400 * MS);
}

#[test]
fn a_successor_is_told_once_of_a_silence_that_made_it_stand() {
    for (reason, told) in [
        (Reason::Silent(REIGN.leader), Some((REIGN.leader, 450 * MS))),
        (Reason::Invited(REIGN.leader), None),
    ] {
        let (mut seat, now) = seat();
        seat.hear(REIGN, now);
        seat.give_up_on_leader();
        seat.standing_reason = reason;
        assert_eq!(seat.take_silent_predecessor(now + 450 * MS), told);
        assert_eq!(seat.take_silent_predecessor(now + 500 * MS), None);
    }
}

#[test]
fn a_leader_bears_with_followers_that_wait_for_their_disks_but_not_for_ever() {
    let (mut seat, start) = seat();
    seat.observe(5, Some(Progress { majority_at: Some(start), has_applied_all: true }), start);
    assert_eq!([199, 200].map(|ms| seat.lagging_term(start + ms * MS)), [None, Some(5)]);
    for (now_ms, is_active) in [(500, true), (4199, true), (4200, false)] {
        let now = start + now_ms * MS;
        seat.reach(5, now);
        seat.expire_lease(now);
        assert_eq!((seat.leadership().is_active, seat.is_cut_off(now)), (is_active, false));
    }
    assert!(seat.is_cut_off(start + 6000 * MS));
}
