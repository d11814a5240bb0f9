//! Our log, as openraft sees it.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::type_config::alias::{EntryOf, LogIdOf, VoteOf};
use openraft::{LogState, RaftLogReader};
use parking_lot::Mutex;

use super::{Types, ballot, entry, entry_id, log_id, stored_entry, vote};
use crate::quorum::store::{Log, Record, Snapshots};

/// A request to a follower ends with the entry that takes it past this.
const REQUEST_BYTES: usize = 1 << 20;

#[derive(Clone)]
pub struct Storage {
    log: Arc<Log>,
    snapshots: Arc<Snapshots>,
    /// Unlike the stored ballot, it also says whether its candidate is known to have won.
    vote: Arc<Mutex<VoteOf<Types>>>,
}

impl Storage {
    pub fn new(log: Arc<Log>, snapshots: Arc<Snapshots>) -> Self {
        Self { vote: Arc::new(Mutex::new(vote(log.ballot()))), log, snapshots }
    }

    fn entries(&self, start: u64, end: u64, limit_bytes: usize) -> io::Result<Vec<EntryOf<Types>>> {
        self.log.read(|log| {
            let (mut entries, mut bytes) = (Vec::new(), 0);
            for (index, stored) in log.range(start, end) {
                entries.push(entry(index, stored)?);
                bytes += stored.data.as_ref().map_or(0, |data| data.len());
                if bytes >= limit_bytes {
                    break;
                }
            }
            Ok(entries)
        })
    }
}

impl RaftLogReader<Types> for Storage {
    async fn try_get_log_entries<R: RangeBounds<u64> + Clone + Debug + Send>(
        &mut self,
        range: R,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        let start = match range.start_bound() {
            Bound::Included(first) => *first,
            Bound::Excluded(before) => before.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(last) => last.saturating_add(1),
            Bound::Excluded(end) => *end,
            Bound::Unbounded => u64::MAX,
        };
        self.entries(start, end, usize::MAX)
    }

    async fn limited_get_log_entries(
        &mut self,
        start: u64,
        end: u64,
    ) -> io::Result<Vec<EntryOf<Types>>> {
        // Entries from beyond a purged gap would be sent as if they followed `start - 1`.
        if self.log.read(|log| log.base.is_some_and(|base| start <= base.index)) {
            return Ok(Vec::new());
        }
        self.entries(start, end, REQUEST_BYTES)
    }

    async fn read_vote(&mut self) -> io::Result<Option<VoteOf<Types>>> {
        Ok(Some(*self.vote.lock()))
    }
}

impl RaftLogStorage<Types> for Storage {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        Ok(self.log.read(|log| LogState {
            last_purged_log_id: log.base.map(log_id),
            last_log_id: log.last().map(log_id),
        }))
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &VoteOf<Types>) -> io::Result<()> {
        *self.vote.lock() = *vote;
        // Within a term, a vote changes only to name the winner. That is no promise, and can be
        // learned again, so an election is spared a sync.
        if ballot(vote).term > self.log.ballot().term {
            self.log.write(Record::Ballot(ballot(vote)))?;
        }
        self.log.synced().await
    }

    async fn save_committed(&mut self, committed: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.log.note_committed(committed.map(entry_id));
        Ok(())
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = EntryOf<Types>> + Send,
        I::IntoIter: Send,
    {
        for entry in entries {
            self.log.write(Record::Entry(entry.log_id.index, stored_entry(entry)))?;
        }
        self.log.when_synced(|result| callback.io_completed(result));
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogIdOf<Types>>) -> io::Result<()> {
        self.log.write(Record::Cut(last.map_or(0, |last| last.index + 1)))
    }

    async fn purge(&mut self, through: LogIdOf<Types>) -> io::Result<()> {
        self.snapshots.covering(entry_id(through)).await;
        self.log.write(Record::Base(entry_id(through)))
    }
}
