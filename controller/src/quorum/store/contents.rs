//! What the log file holds, and the records that change it.

use std::collections::VecDeque;

use protocol::node::{Ballot, EntryId, Membership, RaftEntry};
use protocol::wire::{DecodeError, Reader, Wire, Writer};

use crate::quorum::check;

#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    /// A snapshot covers the entries up to this one.
    Base(EntryId),
    /// An entry, with its index.
    Entry(u64, RaftEntry),
    /// Drops the entries from this index on.
    Cut(u64),
    Ballot(Ballot),
    /// This voter has heard from all the others, and may vote once its log has reached this entry.
    Joined(EntryId),
}

impl Record {
    pub fn write(&self, to: &mut Writer) {
        match self {
            Self::Base(id) => write_kind(to, 1, id),
            Self::Entry(index, entry) => {
                write_kind(to, 2, index);
                to.write(entry);
            }
            Self::Cut(index) => write_kind(to, 3, index),
            Self::Ballot(ballot) => write_kind(to, 4, ballot),
            Self::Joined(goal) => write_kind(to, 5, goal),
        }
    }

    /// `None` for an unknown kind.
    pub fn read(from: &mut Reader) -> Result<Option<Self>, DecodeError> {
        Ok(Some(match from.read::<u8>()? {
            1 => Self::Base(from.read()?),
            2 => Self::Entry(from.read()?, from.read()?),
            3 => Self::Cut(from.read()?),
            4 => Self::Ballot(from.read()?),
            5 => Self::Joined(from.read()?),
            _ => return Ok(None),
        }))
    }
}

fn write_kind(to: &mut Writer, kind: u8, first_field: &impl Wire) {
    to.write(&kind);
    to.write(first_field);
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Standing {
    #[default]
    Empty,
    CatchingUp(EntryId),
    Voting,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Contents {
    /// The entry before the first of `entries`.
    pub base: Option<EntryId>,
    entries: VecDeque<RaftEntry>,
    pub ballot: Ballot,
    pub standing: Standing,
    /// Not stored: after a restart, only the snapshot is known to be committed.
    pub committed: Option<EntryId>,
}

impl Contents {
    /// Every voter writes the same first entry for itself, so none has to be told to found the quorum.
    pub fn first(voters: Membership) -> Self {
        let entry = RaftEntry { term: 0, data: None, membership: Some(voters) };
        Self { entries: [entry].into(), ..Self::default() }
    }

    pub fn has_joined(&self) -> bool {
        self.standing != Standing::Empty
    }

    fn start(&self) -> u64 {
        self.base.map_or(0, |base| base.index + 1)
    }

    fn end(&self) -> u64 {
        self.start() + self.entries.len() as u64
    }

    pub fn last(&self) -> Option<EntryId> {
        self.id_at(self.end().checked_sub(1)?)
    }

    pub fn id_at(&self, index: u64) -> Option<EntryId> {
        let Some(place) = index.checked_sub(self.start()) else {
            return self.base.filter(|base| base.index == index);
        };
        let entry = self.entries.get(usize::try_from(place).ok()?)?;
        Some(EntryId { term: entry.term, index })
    }

    /// The entries that are here from `start` up to `end`, with their indexes.
    pub fn range(&self, start: u64, end: u64) -> impl Iterator<Item = (u64, &RaftEntry)> {
        let start = start.clamp(self.start(), self.end());
        let place = (start - self.start()) as usize;
        (start..end).zip(self.entries.range(place..))
    }

    /// The newest, and the index of its entry.
    pub fn membership(&self) -> Option<(u64, &Membership)> {
        let mut entries = self.entries.iter().enumerate().rev();
        entries.find_map(|(at, it)| Some((self.start() + at as u64, it.membership.as_ref()?)))
    }

    /// Whether a log that holds all that is known to be committed could also hold `id`.
    pub fn allows(&self, id: EntryId) -> bool {
        let Some(committed) = self.committed.max(self.base) else { return true };
        let own = self.id_at(id.index).filter(|_| id.index <= committed.index);
        check::agree(id, committed) && own.is_none_or(|own| own == id)
    }

    pub fn apply(&mut self, record: Record) -> Result<(), &'static str> {
        match record {
            Record::Base(id) => {
                let is_onward = self.base.is_none_or(|base| base <= id && check::agree(base, id));
                if !check::could_precede(id, id.term) || !is_onward {
                    return Err("a snapshot contradicts the log");
                }
                // Entries that do not follow from the snapshot were never committed.
                let is_held = self.id_at(id.index) == Some(id);
                let kept = if is_held { self.end() - id.index - 1 } else { 0 };
                self.entries.drain(..self.entries.len() - kept as usize);
                self.base = Some(id);
            }
            Record::Entry(index, entry) => {
                if check::next_id(self.last(), &entry).is_none_or(|id| id.index != index) {
                    return Err("an entry does not follow the one before it");
                }
                self.entries.push_back(entry);
            }
            Record::Cut(index) => {
                if index < self.start() || self.committed.is_some_and(|id| index <= id.index) {
                    return Err("a cut reaches committed entries");
                }
                self.entries.truncate((index.min(self.end()) - self.start()) as usize);
            }
            Record::Ballot(ballot) => {
                if ballot.term < self.ballot.term || !check::is_sane(ballot.term) {
                    return Err("a term is out of order");
                }
                self.ballot = ballot;
            }
            Record::Joined(goal) => self.standing = Standing::CatchingUp(goal),
        }
        if matches!(self.standing, Standing::CatchingUp(goal) if self.last() >= Some(goal)) {
            self.standing = Standing::Voting;
        }
        Ok(())
    }

    /// The fewest records that build these contents.
    pub fn records(&self) -> Vec<Record> {
        let mut records = vec![Record::Ballot(self.ballot)];
        records.extend(self.base.map(Record::Base));
        records.extend(
            self.range(0, u64::MAX).map(|(index, entry)| Record::Entry(index, entry.clone())),
        );
        records.extend(match self.standing {
            Standing::Empty => None,
            Standing::CatchingUp(goal) => Some(Record::Joined(goal)),
            Standing::Voting => Some(Record::Joined(EntryId::default())),
        });
        records
    }
}
