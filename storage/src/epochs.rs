//! Where each leader epoch's batches begin.

use std::ops::Range;

use bytes::{Buf, BufMut};
use protocol::messages::EpochEnd;
use protocol::records::BatchHeader;
use protocol::{LeaderEpoch, Offset};

use crate::encoding::{Decoded, get_list, put_list};

/// Epochs and their first offsets, both rising.
#[derive(Clone, Default)]
pub struct Epochs(Vec<(LeaderEpoch, Offset)>);

impl Epochs {
    pub fn last(&self) -> LeaderEpoch {
        self.0.last().map_or(LeaderEpoch::NONE, |&(epoch, _)| epoch)
    }

    pub fn record(&mut self, header: &BatchHeader) {
        self.begin(header.leader_epoch, header.base_offset);
    }

    pub fn begin(&mut self, epoch: LeaderEpoch, first: Offset) {
        if epoch > self.last() {
            self.0.push((epoch, first));
        }
    }

    /// Whether a stored batch can have its epoch. Before the first known one, only the order tells.
    pub fn allow(&self, header: &BatchHeader) -> bool {
        match self.at(header.last_offset()) {
            LeaderEpoch::NONE => self.0.first().is_none_or(|first| header.leader_epoch <= first.0),
            epoch => header.leader_epoch == epoch,
        }
    }

    /// The epoch at `offset`, or else the first, and where the next begins.
    pub fn span_at(&self, offset: Offset) -> (LeaderEpoch, Offset) {
        let next = self.begun_by(offset).max(1);
        (
            self.0.get(next - 1).map_or(LeaderEpoch::NONE, |&(epoch, _)| epoch),
            self.0.get(next).map_or(Offset(i64::MAX), |&(_, first)| first),
        )
    }

    /// Takes the epochs within `offsets` from `new`.
    pub fn splice(&mut self, offsets: Range<Offset>, new: &Self) {
        let going_on = (self.at(offsets.end), offsets.end);
        let later = self.0.split_off(self.begun_by(offsets.end));
        self.0.retain(|&(_, first)| first < offsets.start);
        for &(epoch, first) in new.0.iter().chain([&going_on]).chain(&later) {
            self.begin(epoch, first);
        }
    }

    pub fn end_of(&self, wanted: LeaderEpoch, log_end: Offset) -> EpochEnd {
        let (earlier, later) = self.0.split_at(self.0.partition_point(|entry| entry.0 <= wanted));
        EpochEnd {
            epoch: earlier.last().map_or(wanted, |&(epoch, _)| epoch),
            end: later.first().map_or(log_end, |&(_, start)| start),
        }
    }

    pub fn ends(&self, log_end: Offset) -> impl Iterator<Item = EpochEnd> {
        self.0.iter().rev().map(move |&(epoch, _)| self.end_of(epoch, log_end))
    }

    pub fn at(&self, offset: Offset) -> LeaderEpoch {
        self.0[..self.begun_by(offset)].last().map_or(LeaderEpoch::NONE, |&(epoch, _)| epoch)
    }

    /// Forgets all that lies outside `start..end`.
    pub fn confine(&mut self, start: Offset, end: Offset) {
        self.0.drain(..self.begun_by(start).saturating_sub(1));
        if let Some((_, first)) = self.0.first_mut() {
            *first = start.max(*first);
        }
        self.0.truncate(self.0.partition_point(|&(_, first)| first < end));
    }

    fn begun_by(&self, offset: Offset) -> usize {
        self.0.partition_point(|&(_, first)| first <= offset)
    }

    pub fn encode(&self, to: &mut Vec<u8>) {
        put_list(to, self.0.iter(), |(epoch, first), to| {
            to.put_i32(epoch.0);
            to.put_i64(first.0);
        });
    }

    pub fn decode(from: &mut &[u8]) -> Decoded<Self> {
        get_list(from, |from| Ok((LeaderEpoch(from.try_get_i32()?), Offset(from.try_get_i64()?))))
            .map(Self)
    }
}
