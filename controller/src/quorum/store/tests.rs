#![allow(clippy::disallowed_methods)]

use std::fs;

use bytes::Bytes;
use host::os::OsFiles;
use protocol::node::{AppendEntries, Ballot, EntryId, Member, RaftEntry, SnapshotHead};
use protocol::{Address, BrokerId};
use tempfile::{TempDir, tempdir};

use super::contents::Standing;
use super::*;
use crate::quorum::check;

fn voters() -> Membership {
    let member = Member { id: BrokerId(0), address: Address { host: "a".into(), port: 9 } };
    Membership { voter_sets: vec![vec![BrokerId(0)]], members: vec![member] }
}

fn id(term: u64, index: u64) -> EntryId {
    EntryId { term, index }
}

fn data(term: u64) -> RaftEntry {
    RaftEntry { term, data: Some(Bytes::from_static(b"data")), membership: None }
}

fn ballot(term: u64) -> Record {
    Record::Ballot(Ballot { term, candidate: BrokerId(0) })
}

/// A log that ends in entries 1 and 2 of term 1 and entry 3 of term 2, with its contents and size
/// after each frame.
fn written() -> (TempDir, Vec<(Contents, usize)>) {
    let dir = tempdir().unwrap();
    let mut contents = Contents::first(voters());
    contents.apply(Record::Joined(id(2, 3))).unwrap();
    let mut file = LogFile::create(&OsFiles, dir.path(), &contents.records()).unwrap();
    let mut stages = vec![(contents.clone(), bytes_of(&dir).len())];
    let frames = [
        vec![ballot(1), Record::Entry(1, data(1))],
        vec![Record::Entry(2, data(1)), Record::Entry(3, data(1))],
        vec![ballot(2), Record::Cut(3), Record::Entry(3, data(2))],
    ];
    for frame in frames {
        file.append(&frame).unwrap();
        frame.into_iter().for_each(|record| contents.apply(record).unwrap());
        stages.push((contents.clone(), bytes_of(&dir).len()));
    }
    (dir, stages)
}

fn bytes_of(dir: &TempDir) -> Vec<u8> {
    fs::read(dir.path().join(file::NAME)).unwrap()
}

fn recovered(dir: &TempDir) -> io::Result<Contents> {
    recover(&OsFiles, dir.path(), Some(&voters())).map(|loaded| loaded.contents)
}

fn recovered_from(dir: &TempDir, bytes: &[u8]) -> io::Result<Contents> {
    fs::write(dir.path().join(file::NAME), bytes).unwrap();
    recovered(dir)
}

fn save_snapshot(dir: &TempDir, last: EntryId) {
    let head = SnapshotHead { last, membership_entry: id(0, 0), membership: voters() };
    snapshots::write(&OsFiles, dir.path(), &Snapshot { head, state: "state".into() }).unwrap();
}

#[test]
fn a_torn_tail_is_cut_back_to_the_last_whole_frame() {
    let (dir, stages) = written();
    let whole = bytes_of(&dir);
    for size in stages[0].1..=whole.len() {
        let (expected, end) = stages.iter().rfind(|(_, end)| *end <= size).unwrap();
        assert_eq!(&recovered_from(&dir, &whole[..size]).unwrap(), expected, "{size} bytes");
        assert_eq!(bytes_of(&dir).len(), *end);
    }
}

#[test]
fn damage_is_an_error_anywhere_but_in_the_last_frame() {
    let (dir, stages) = written();
    let (whole, (before_last, last_start)) = (bytes_of(&dir), &stages[2]);
    for at in 0..whole.len() {
        let mut flipped = whole.clone();
        flipped[at] ^= 0x10;
        let result = recovered_from(&dir, &flipped).map_err(|error| error.kind());
        if at < *last_start {
            assert_eq!(result, Err(io::ErrorKind::InvalidData), "byte {at}");
            assert_eq!(bytes_of(&dir), flipped, "a damaged file is left as it is");
        } else {
            assert_eq!(result.as_ref(), Ok(before_last), "byte {at}");
        }
    }
}

#[test]
fn a_voter_that_restarts_while_catching_up_still_does_not_vote() {
    let (dir, stages) = written();
    let whole = bytes_of(&dir);
    let behind = recovered_from(&dir, &whole[..stages[2].1]).unwrap();
    assert_eq!(behind.standing, Standing::CatchingUp(id(2, 3)), "index 3 is of an earlier term");
    LogFile::create(&OsFiles, dir.path(), &behind.records()).unwrap();
    assert_eq!(recovered(&dir).unwrap(), behind);
    assert_eq!(recovered_from(&dir, &whole).unwrap().standing, Standing::Voting);
}

#[test]
fn a_log_is_fitted_to_a_snapshot_that_was_saved_just_before_a_crash() {
    let cases = [
        ("inside the log", id(1, 2), id(2, 3)),
        ("beyond it", id(2, 9), id(2, 9)),
        ("against its tail", id(2, 2), id(2, 2)),
    ];
    for (place, covered, last) in cases {
        let (dir, _) = written();
        save_snapshot(&dir, covered);
        let contents = recovered(&dir).unwrap();
        assert_eq!((contents.base, contents.last()), (Some(covered), Some(last)), "{place}");
    }
}

#[test]
fn one_file_without_the_other_is_damage() {
    for lost in [file::NAME, snapshots::NAME] {
        let (dir, _) = written();
        save_snapshot(&dir, id(1, 2));
        LogFile::create(&OsFiles, dir.path(), &recovered(&dir).unwrap().records()).unwrap();
        fs::remove_file(dir.path().join(lost)).unwrap();
        assert_eq!(recovered(&dir).unwrap_err().kind(), io::ErrorKind::InvalidData, "{lost}");
    }
}

#[test]
fn the_formats_are_permanent() {
    let hex = |bytes: Vec<u8>| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let (dir, _) = written();
    let (mut file, _) = LogFile::open(&OsFiles, dir.path()).unwrap().unwrap();
    file.append(&[Record::Base(id(1, 2))]).unwrap();
    save_snapshot(&dir, id(1, 2));
    let (log, snapshot) = (bytes_of(&dir), fs::read(dir.path().join(snapshots::NAME)).unwrap());
    assert_eq!((log.len(), crc32fast::hash(&log)), (350, 1960395051));
    let expected = "5451534e0001000000000000000100000000000000020000000000000000000000000000\
                    000000000202000000000200000000026100090000007374617465eaaa8b93";
    assert_eq!(hex(snapshot), expected);
}

#[test]
fn appends_that_no_leader_could_send_are_refused() {
    let mut log = written().1.pop().unwrap().0;
    log.committed = Some(id(1, 1));
    let cases = [
        ("a sound one", Some(id(2, 3)), vec![data(2), data(3)], Some(id(3, 5)), true),
        ("one that replaces the open tail", Some(id(1, 1)), vec![data(3)], None, true),
        ("a probe beyond the log", Some(id(3, 90)), vec![], Some(id(2, 50)), true),
        ("terms that fall", Some(id(2, 3)), vec![data(1)], None, false),
        ("a term beyond the leader's", Some(id(2, 3)), vec![data(4)], None, false),
        ("an index that overflows", Some(id(2, u64::MAX)), vec![data(2)], None, false),
        ("one that replaces the committed", Some(id(0, 0)), vec![data(3)], None, false),
        ("a first entry without voters", None, vec![data(0)], None, false),
        ("an old commit far ahead", Some(id(2, 3)), vec![], Some(id(1, 70)), false),
        ("a commit of another entry", Some(id(2, 3)), vec![], Some(id(2, 2)), false),
    ];
    for (what, previous, entries, committed, is_sound) in cases {
        let request = AppendEntries { term: 3, previous, entries, committed, ..Default::default() };
        assert_eq!(check::is_sound_append(&request, &log), is_sound, "{what}");
    }
}
