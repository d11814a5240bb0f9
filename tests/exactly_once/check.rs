//! Holds what the lanes did and saw against what is left at the end.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

/// The compacted one among the places.
const TABLE: usize = 2;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    Done,
    /// No commit was asked for, or only by an instance that was known to be fenced.
    Failed,
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Seen {
    pub offset: i64,
    pub attempt: usize,
    pub write: usize,
}

#[derive(Clone, Debug)]
pub struct Attempt {
    pub lane: usize,
    pub input: Range<i64>,
    pub read: Vec<Seen>,
    pub read_at: u64,
    /// The place of each.
    pub writes: Vec<usize>,
    pub commit_at: Option<u64>,
    pub outcome: Outcome,
}

#[derive(Clone, Default)]
pub struct Final {
    /// For each place, what each of its replicas shows under `read_committed`.
    pub logs: [Vec<Vec<Seen>>; 3],
    pub positions: [i64; 2],
}

/// Each line begins with the anomaly's name.
pub fn anomalies(attempts: &[Attempt], last: &Final) -> Vec<String> {
    let mut found = Vec::new();
    for (place, logs) in last.logs[..TABLE].iter().enumerate() {
        if logs.iter().any(|log| *log != logs[0]) {
            found.push(format!(
                "diverged: the replicas of partition {place} show different records"
            ));
        }
    }
    let committed = committed(attempts, last, &mut found);
    check_table(attempts, last, &committed, &mut found);
    check_reads(attempts, last, &committed, &mut found);
    check_positions(attempts, last, &committed, &mut found);
    found.extend(
        cycle(attempts, &committed).map(|it| format!("circular: attempt {it} depends on itself")),
    );
    found
}

/// The attempts that took effect, as far as anything shows.
fn committed(attempts: &[Attempt], last: &Final, found: &mut Vec<String>) -> BTreeSet<usize> {
    let mut copies = BTreeMap::<(usize, usize), usize>::new();
    for seen in last.logs[..TABLE].iter().flat_map(|logs| &logs[0]) {
        *copies.entry((seen.attempt, seen.write)).or_default() += 1;
    }
    let in_table = BTreeSet::from_iter(last.logs[TABLE].iter().flatten().map(|it| it.attempt));
    let mut committed = BTreeSet::new();
    for (number, attempt) in attempts.iter().enumerate() {
        let lasting = attempt.writes.iter().enumerate().filter(|&(_, &place)| place != TABLE);
        let counts = Vec::from_iter(
            lasting.map(|(write, _)| copies.get(&(number, write)).copied().unwrap_or(0)),
        );
        let shows = counts.iter().any(|&count| count > 0) || in_table.contains(&number);
        let lacks = counts.contains(&0);
        let fault = match attempt.outcome {
            _ if counts.iter().any(|&count| count > 1) => Some("duplicated"),
            Outcome::Failed if shows => Some("aborted and kept"),
            _ if shows && lacks => Some("torn"),
            Outcome::Done if lacks => Some("lost"),
            _ => None,
        };
        found.extend(
            fault.map(|it| format!("{it}: attempt {number} has {counts:?} copies: {attempt:?}")),
        );
        if shows || attempt.outcome == Outcome::Done {
            committed.insert(number);
        }
    }
    committed
}

/// An attempt that wrote only to the table leaves no trace once later ones have replaced it.
fn may_have_committed(attempt: &Attempt) -> bool {
    attempt.outcome == Outcome::Unknown && attempt.writes.iter().all(|&place| place == TABLE)
}

fn check_table(
    attempts: &[Attempt],
    last: &Final,
    committed: &BTreeSet<usize>,
    found: &mut Vec<String>,
) {
    for lane in 0..2 {
        let is_own = |number: &usize| attempts[*number].lane == lane;
        let due = committed
            .iter()
            .copied()
            .filter(is_own)
            .rfind(|&it| attempts[it].writes.contains(&TABLE));
        for log in &last.logs[TABLE] {
            let shown = log.iter().map(|it| it.attempt).rfind(is_own);
            if shown != due {
                found.push(format!(
                    "lost: the table has attempt {shown:?} for lane {lane}, and not {due:?}"
                ));
            }
        }
    }
}

fn check_reads(
    attempts: &[Attempt],
    last: &Final,
    committed: &BTreeSet<usize>,
    found: &mut Vec<String>,
) {
    for (number, attempt) in attempts.iter().enumerate() {
        for Seen { attempt: writer, .. } in &attempt.read {
            if !committed.contains(writer) {
                found.push(format!("aborted read: attempt {number} read {writer}"));
            } else if attempts[*writer].commit_at.is_none_or(|at| at > attempt.read_at) {
                found.push(format!("open read: attempt {number} read {writer} before its commit"));
            }
        }
        let log = &last.logs[attempt.lane][0];
        let [from, to] = [attempt.input.start, attempt.input.end]
            .map(|at| log.partition_point(|it| it.offset < at));
        if let Some(missed) = log[from..to].iter().find(|it| !attempt.read.contains(it)) {
            found.push(format!("skipped: attempt {number} was not shown {missed:?}"));
        }
    }
}

/// A lane's committed attempts consume its input once, without a gap, up to its final position.
fn check_positions(
    attempts: &[Attempt],
    last: &Final,
    committed: &BTreeSet<usize>,
    found: &mut Vec<String>,
) {
    for (lane, position) in last.positions.iter().enumerate() {
        let mut possible = vec![0];
        for (number, attempt) in attempts.iter().enumerate().filter(|(_, it)| it.lane == lane) {
            let Range { start, end } = attempt.input;
            if committed.contains(&number) {
                if !possible.contains(&start) {
                    let name = if start < possible[0] { "duplicated" } else { "lost" };
                    found.push(format!(
                        "{name} input: attempt {number} began at {start}, after {possible:?}"
                    ));
                }
                possible = vec![end];
            } else if may_have_committed(attempt) && possible.contains(&start) {
                possible.push(end);
            }
        }
        if !possible.contains(position) {
            found.push(format!("torn offset: lane {lane} is at {position}, after {possible:?}"));
        }
    }
}

/// An attempt depends on those that it read, and on its lane's last. Returns one that is in a cycle
/// or behind one.
fn cycle(attempts: &[Attempt], committed: &BTreeSet<usize>) -> Option<usize> {
    let mut lanes = [0, 1]
        .map(|lane| committed.iter().filter(move |&&it| attempts[it].lane == lane).peekable());
    let mut passed = BTreeSet::new();
    loop {
        let is_free = |number: &&usize| {
            let mut writers = attempts[**number].read.iter().map(|it| it.attempt);
            writers.all(|it| passed.contains(&it) || !committed.contains(&it))
        };
        match lanes.iter_mut().find_map(|lane| lane.next_if(is_free)) {
            Some(&number) => passed.insert(number),
            None => return lanes.iter_mut().find_map(|lane| lane.next().copied()),
        };
    }
}
