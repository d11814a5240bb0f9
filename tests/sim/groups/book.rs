//! Every commit that a group's members have sent, and what became of it.
//!
//! A commit's offset is its place in the book, so an offset that is read names its commit.

use std::collections::{BTreeMap, BTreeSet};

use protocol::PartitionId;

/// One member's unbroken belief that a partition is its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Tenure {
    pub member: u32,
    pub number: u32,
}

impl Tenure {
    /// For a partition whose owners are not to be told apart.
    pub const ANYONE: Self = Self { member: u32::MAX, number: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// It may take effect at any time.
    Unknown,
    Refused,
    Acknowledged,
}

struct Commit {
    partition: PartitionId,
    tenure: Tenure,
    outcome: Outcome,
    /// It had taken effect before the commit of this offset was sent.
    accepted_before: Option<i64>,
}

#[derive(Default)]
pub struct Book {
    commits: Vec<Commit>,
    accepted: BTreeMap<PartitionId, BTreeSet<i64>>,
}

impl Book {
    pub fn next_offset(&self) -> i64 {
        self.commits.len() as i64
    }

    /// Returns the offset to commit.
    pub fn send(&mut self, partition: PartitionId, tenure: Tenure) -> i64 {
        let outcome = Outcome::Unknown;
        self.commits.push(Commit { partition, tenure, outcome, accepted_before: None });
        self.next_offset() - 1
    }

    pub fn answer(&mut self, offset: i64, outcome: Outcome) -> Result<(), String> {
        self.commits[offset as usize].outcome = outcome;
        match (outcome, self.commits[offset as usize].accepted_before) {
            (Outcome::Unknown, _) | (Outcome::Refused, None) => Ok(()),
            _ => self.accept(offset),
        }
    }

    /// The last sent of the commits that are known to have taken effect, or -1.
    pub fn latest(&self, partition: PartitionId) -> i64 {
        self.accepted.get(&partition).and_then(BTreeSet::last).copied().unwrap_or(-1)
    }

    /// A coordinator has shown `offset`. `due` is what [`Self::latest`] gave before it was asked.
    pub fn read(&mut self, partition: PartitionId, offset: i64, due: i64) -> Result<(), String> {
        let commit = |offset| self.commits.get(usize::try_from(offset).ok()?);
        let shown = commit(offset).filter(|shown| shown.partition == partition);
        if shown.is_none() && offset != -1 {
            return Err(format!("offset {offset} was never committed"));
        }
        // A member that gives up on a commit may be overtaken by it, on the old connection.
        let came_late = shown.zip(commit(due)).is_some_and(|(shown, newer)| {
            shown.outcome == Outcome::Unknown
                && shown.tenure.member == newer.tenure.member
                && shown.accepted_before.is_none_or(|before| before > due)
        });
        match shown {
            None if due >= 0 => Err(format!("committed offset {due} is lost")),
            None => Ok(()),
            Some(_) if offset < due && !came_late => {
                Err(format!("the committed offset moved back from {due} to {offset}"))
            }
            Some(_) => self.accept(offset),
        }
    }

    /// A partition's next owner hears of it only when the last can commit no more. So the accepted
    /// commits, in the order of their sending, never return to an earlier tenure.
    fn accept(&mut self, offset: i64) -> Result<(), String> {
        let next = self.next_offset();
        let commit = &mut self.commits[offset as usize];
        if commit.outcome == Outcome::Refused {
            return Err(format!("the commit of offset {offset} was refused, and took effect"));
        }
        commit.accepted_before.get_or_insert(next);
        let accepted = self.accepted.entry(commit.partition).or_default();
        if !accepted.insert(offset) {
            return Ok(());
        }
        let mut tenures =
            Vec::from_iter(accepted.iter().map(|&it| self.commits[it as usize].tenure));
        tenures.dedup();
        let mut seen = BTreeSet::new();
        match tenures.windows(2).find(|pair| seen.insert(pair[0]) && seen.contains(&pair[1])) {
            Some([other, own]) => Err(format!(
                "members {} and {} both own it, and the commits of both are accepted",
                own.member, other.member
            )),
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use protocol::Uuid;

    use super::Outcome::*;
    use super::*;

    const PARTITION: PartitionId = PartitionId { topic: Uuid(1), index: 0 };

    /// Each commit is its member and its outcome.
    type Commits<'a> = &'a [(u32, Outcome)];

    fn complaint(commits: Commits<'_>, reads: &[i64]) -> String {
        let mut book = Book::default();
        let mut play = || {
            for &(member, outcome) in commits {
                let offset = book.send(PARTITION, Tenure { member, number: 0 });
                book.answer(offset, outcome)?;
            }
            reads.iter().try_for_each(|&read| book.read(PARTITION, read, book.latest(PARTITION)))
        };
        play().err().unwrap_or_default()
    }

    #[test]
    fn the_book_tells_faults_from_what_may_happen() {
        let (first, second) = ((1, Acknowledged), (2, Acknowledged));
        let two_owners = "members 1 and 2 both own it, and the commits of both are accepted";
        let moved_back = "the committed offset moved back from 1 to 0";
        let cases: &[(Commits<'_>, &[i64], &str)] = &[
            (&[first, second, (1, Refused)], &[1], ""),
            (&[first, (1, Unknown)], &[0, 1], ""),
            (&[(1, Unknown), first], &[1, 0], ""),
            (&[first], &[-1], "committed offset 0 is lost"),
            (&[first], &[7], "offset 7 was never committed"),
            (&[first, first], &[0], moved_back),
            (&[first, (1, Unknown)], &[1, 0], moved_back),
            (&[(1, Unknown), second], &[0], moved_back),
            (&[(1, Refused)], &[0], "the commit of offset 0 was refused, and took effect"),
            (&[first, second, first], &[], two_owners),
            (&[first, second, (1, Unknown)], &[2], two_owners),
        ];
        for &(commits, reads, expected) in cases {
            assert_eq!(complaint(commits, reads), expected, "{commits:?} {reads:?}");
        }
    }
}
