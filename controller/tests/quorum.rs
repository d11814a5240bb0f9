//! The quorum from outside, over real sockets and files.
#![allow(clippy::disallowed_methods)]

mod quorum_cluster;

use std::fs;
use std::sync::atomic::Ordering;

use protocol::BrokerId;
use protocol::node::{AppendEntries, EntryId, PreVote, RaftEntry, RequestVote};
use quorum_cluster::{Cluster, eventually};
use tidemark_controller::quorum::NotLeader;

/// Three voters that have all applied one entry, and the leader, a follower and the other.
fn settled(mut cluster: Cluster) -> (Cluster, [usize; 3]) {
    cluster.start_all();
    cluster.write(10);
    cluster.converge();
    let leader = cluster.leader();
    (cluster, [leader, (leader + 1) % 3, (leader + 2) % 3])
}

/// Whether `voter` would give a pre-vote or a vote to a candidate with an unbeatable log.
fn would_vote(cluster: &Cluster, voter: usize, candidate: usize, term: u64) -> bool {
    let (candidate, last) = (BrokerId(candidate as i32), EntryId { term: term - 1, index: 1000 });
    cluster.call(voter, &PreVote { candidate, term, last }).unwrap().is_granted
        || cluster.call(voter, &RequestVote { candidate, term, last }).unwrap().is_granted
}

#[test]
fn a_single_voter_leads_and_keeps_its_entries_in_a_bounded_log() {
    let mut cluster = Cluster::patient(1);
    cluster.config.snapshot_after_bytes = 20_000;
    cluster.start(0);
    (0..30).for_each(|_| cluster.write(5_000));
    let log = cluster.dir_of(0).join("log");
    eventually("a short log", || (fs::metadata(&log).unwrap().len() < 100_000).then_some(()));
    let node = cluster.node(0);
    node.run(node.quorum.step_down());
    assert!(node.quorum.leadership().get().is_active, "there is nobody to take over");
    node.run(node.quorum.shutdown());
    assert_eq!(node.propose("late"), Err(NotLeader));
    cluster.kill(0);
    cluster.start(0);
    assert_eq!(cluster.leader_after(0), (0, 2));
    assert!(*cluster.node(0).ledger.entries.lock() == cluster.written, "applied before active");
}

#[test]
fn three_voters_elect_one_leader_and_all_apply_its_entries() {
    let (mut cluster, [leader, follower, _]) = settled(Cluster::patient(3));
    [1, 6 << 20, 100].into_iter().for_each(|size| cluster.write(size));
    cluster.converge();
    let view = cluster.node(follower).quorum.leadership().get();
    assert_eq!((view.leader, view.is_active), (Some(BrokerId(leader as i32)), false));
    assert_eq!(cluster.node(follower).propose("misdirected"), Err(NotLeader));
}

#[test]
fn a_dead_leader_is_replaced_without_a_time_out() {
    let (mut cluster, _) = settled(Cluster::patient(3));
    for _ in 0..10 {
        let (leader, term) = cluster.leader_after(0);
        cluster.kill(leader);
        cluster.leader_after(term);
        cluster.write(10);
        cluster.start(leader);
        cluster.converge();
    }
}

#[test]
fn five_voters_outlive_two_leaders() {
    let mut cluster = Cluster::brisk(5);
    cluster.start_all();
    for _ in 0..2 {
        cluster.write(10);
        cluster.converge();
        cluster.kill(cluster.leader());
    }
    cluster.write(10);
    cluster.converge();
}

#[test]
fn a_frozen_leader_is_replaced_and_then_follows() {
    let (mut cluster, _) = settled(Cluster::brisk(3));
    let (leader, term) = cluster.leader_after(0);
    let frozen = cluster.node(leader).freeze();
    assert_ne!(cluster.leader_after(term).0, leader);
    drop(frozen);
    cluster.write(10);
    cluster.converge();
}

#[test]
fn a_leader_without_a_majority_turns_inactive_and_fails_its_proposals() {
    let (mut cluster, [leader, follower, other]) = settled(Cluster::brisk(3));
    cluster.kill(follower);
    cluster.kill(other);
    assert_eq!(cluster.node(leader).propose("in doubt"), Err(NotLeader));
    assert!(!cluster.node(leader).quorum.leadership().get().is_active);

    // The others go on without that entry, so it is cut when its leader returns.
    cluster.kill(leader);
    cluster.start(follower);
    cluster.start(other);
    cluster.write(10);
    cluster.start(leader);
    cluster.converge();
}

#[test]
fn after_a_full_restart_a_majority_is_enough_and_the_longer_log_wins() {
    let (mut cluster, [leader, follower, other]) = settled(Cluster::patient(3));
    cluster.kill(other);
    cluster.write(10);
    cluster.kill(follower);
    cluster.kill(leader);
    cluster.start(follower);
    cluster.start(other);
    assert_eq!(cluster.leader(), follower);
    cluster.start(leader);
    cluster.converge();
}

#[test]
fn a_first_start_needs_every_voter() {
    let mut cluster = Cluster::patient(3);
    cluster.cluster_ids[2] = Some("the-id");
    cluster.start(0);
    cluster.start(1);
    assert!(!would_vote(&cluster, 0, 1, 2) && !would_vote(&cluster, 1, 0, 2));
    cluster.start(2);
    cluster.write(10);
    cluster.converge();
    assert_eq!(cluster.node(0).quorum.known_cluster_id().as_deref(), Some("the-id"));
}

#[test]
fn a_wiped_voter_neither_votes_nor_acknowledges_early_and_is_refilled_by_snapshot() {
    let mut cluster = Cluster::patient(3);
    cluster.config.snapshot_after_bytes = 1 << 20;
    let (mut cluster, [leader, wiped, other]) = settled(cluster);
    cluster.kill(other);
    (0..4).for_each(|_| cluster.write(800_000));
    let log = cluster.dir_of(leader).join("log");
    eventually("a short log", || (fs::metadata(&log).unwrap().len() < 2 << 20).then_some(()));
    let term = cluster.status(leader).term;

    // The last entries are now on the leader alone. The other two must not go on without them.
    cluster.wipe(wiped);
    cluster.kill(leader);
    cluster.start(other);
    // A vote that the lost disk had asked for. It also keeps `other` from backing anyone else.
    let (candidate, last) = (BrokerId(wiped as i32), EntryId { term, index: 1000 });
    let request = RequestVote { candidate, term: term + 1, last };
    assert!(cluster.call(other, &request).unwrap().is_granted);
    cluster.start(wiped);
    assert!(!would_vote(&cluster, wiped, other, term + 2));
    assert_eq!(cluster.status(wiped).term, 0, "it has yet to hear from the old leader");

    // Now it has heard from all, but there is no leader to fill it.
    cluster.start(leader);
    eventually("the highest term", || (cluster.status(wiped).term == term + 1).then_some(()));
    assert!(!would_vote(&cluster, wiped, other, term + 2));
    assert!(!cluster.status(wiped).may_stand);

    cluster.kill(other);
    cluster.start(other);
    assert_eq!(cluster.leader(), leader);
    cluster.converge();
    assert!(cluster.node(wiped).ledger.restores.load(Ordering::SeqCst) > 0);
    cluster.kill(leader);
    cluster.write(10);
    cluster.converge();
}

#[test]
fn a_follower_wiped_under_a_live_leader_is_refilled() {
    let (mut cluster, [_, wiped, _]) = settled(Cluster::patient(3));
    cluster.wipe(wiped);
    cluster.start(wiped);
    cluster.converge();
}

#[test]
fn an_empty_voter_acknowledges_no_entry() {
    let mut cluster = Cluster::brisk(3);
    cluster.start(0);
    let (previous, entries) =
        (Some(EntryId::default()), vec![RaftEntry { term: 1, ..Default::default() }]);
    let append =
        AppendEntries { leader: BrokerId(1), term: 1, previous, entries, ..Default::default() };
    assert!(!cluster.call(0, &append).unwrap().is_accepted);
    assert_eq!(cluster.status(0).last, EntryId::default());
}

#[test]
fn a_stopping_leader_hands_over_and_never_stands_again() {
    let (mut cluster, [leader, ..]) = settled(Cluster::patient(3));
    let node = cluster.node(leader);
    node.run(node.quorum.step_down());
    let successor = cluster.leader();
    assert_ne!(successor, leader);
    cluster.write(10);
    let third = 3 - leader - successor;
    eventually("the entry", || {
        (cluster.node(third).ledger.entries.lock().len() == 2).then_some(())
    });
    eventually("the entry", || {
        (cluster.node(leader).ledger.entries.lock().len() == 2).then_some(())
    });
    cluster.kill(successor);
    assert_eq!(cluster.leader(), third, "with the retired voter's vote");
}

#[test]
fn only_the_odd_one_out_halts_over_a_cluster_id() {
    let mut cluster = Cluster::patient(3);
    cluster.cluster_ids = vec![Some("usual"), Some("usual"), Some("odd")];
    cluster.start_all();
    let line = eventually("a halt", || cluster.node(2).host.halted.get());
    assert!(line.contains("cluster id odd") && line.contains("have usual"), "{line}");
    assert!((0..2).all(|id| cluster.node(id).host.halted.get().is_none()));
}

#[test]
fn voters_can_move_but_not_be_swapped_in_the_settings() {
    let (mut cluster, _) = settled(Cluster::patient(3));
    (0..3).for_each(|id| cluster.kill(id));
    cluster.config.voters[2].0 = BrokerId(7);
    let line = cluster.try_start(0).unwrap_err().to_string();
    assert!(line.contains("lists 0,1,7") && line.contains("voters 0,1,2"), "{line}");

    let elsewhere = Cluster::patient(3);
    cluster.config.voters = elsewhere.config.voters.clone();
    cluster.start_all();
    cluster.write(10);
    cluster.converge();
}

#[test]
fn a_damaged_log_stops_the_start_and_names_the_cure() {
    let mut cluster = Cluster::patient(1);
    cluster.start(0);
    cluster.write(10);
    cluster.kill(0);
    let path = cluster.dir_of(0).join("log");
    let mut bytes = fs::read(&path).unwrap();
    bytes[30] ^= 1;
    fs::write(&path, bytes).unwrap();
    let line = cluster.try_start(0).unwrap_err().to_string();
    assert!(line.contains("wrong checksum at byte 10") && line.contains("remove"), "{line}");
}

#[test]
fn a_failed_write_halts_the_node() {
    let mut cluster = Cluster::patient(1);
    fs::create_dir_all(cluster.dir_of(0).join("log.tmp")).unwrap();
    cluster.start(0);
    let node = cluster.node(0);
    let line = eventually("a halt", || node.host.halted.get());
    assert!(line.starts_with("cannot write the quorum's log"), "{line}");
    node.run(node.quorum.shutdown());
}

#[test]
fn a_stranger_is_heard_only_if_a_change_of_the_voters_could_have_been_missed() {
    for (size, later_terms, is_heard) in [(3, 0, false), (3, 1, true), (1, 1, false)] {
        let mut cluster = Cluster::patient(size);
        cluster.start_all();
        cluster.write(10);
        cluster.converge();
        let term = cluster.status(0).term + later_terms;
        let append = AppendEntries { leader: BrokerId(7), term, ..Default::default() };
        assert_eq!(cluster.call(0, &append).is_ok(), is_heard, "{size} voters, {later_terms}");
    }
}

#[test]
fn a_senseless_message_closes_its_connection_and_harms_nothing() {
    let (mut cluster, [leader, follower, _]) = settled(Cluster::patient(3));
    let (term, leader) = (cluster.status(leader).term, BrokerId(leader as i32));
    let sound = AppendEntries { leader, term, ..Default::default() };
    let at = |term, index| Some(EntryId { term, index });
    let requests = [
        AppendEntries { term: u64::MAX, ..sound.clone() },
        AppendEntries { leader: BrokerId(follower as i32), ..sound.clone() },
        AppendEntries { previous: at(term, u64::MAX), ..sound.clone() },
        AppendEntries { previous: at(term + 1, 1), term: term + 1, ..sound.clone() },
        AppendEntries { entries: vec![RaftEntry::default()], ..sound },
    ];
    for request in requests {
        assert!(cluster.call(follower, &request).unwrap_err().is_refusal(), "{request:?}");
    }
    cluster.write(10);
    cluster.converge();
}

#[test]
fn a_leader_is_elected_though_each_sync_outlasts_the_time_outs() {
    let (mut cluster, _) = settled(Cluster::brisk(3));
    let (leader, term) = cluster.leader_after(0);
    *cluster.disk_delay.lock() = cluster.config.fetch_timeout + cluster.config.election_timeout;
    cluster.kill(leader);
    cluster.leader_after(term);
}
