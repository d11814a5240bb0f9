//! Building the state from a partition's records.
//!
//! Only the last value of each key is kept, and groups are put together at the end. So it does not
//! matter which earlier values and tombstones compaction has removed, or in what order the rest lie.

use std::collections::BTreeMap;

use bytes::Bytes;
use protocol::Offset;
use protocol::records::{Batch, Marker, Records};
use protocol::wire::Reader;

use super::{Committed, Key, StoredClassic, Value};
use crate::classic::Classic;
use crate::consumer::{Consumer, StoredConsumer};
use crate::groups::{Group, Membership};
use crate::offsets::{Involved, Offsets};
use crate::{Groups, Name, Step};

#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    #[error("the batch at offset {0} is from a newer release: upgrade this node")]
    FromNewerRelease(Offset),
    #[error("the batch at offset {0} is malformed: {1}")]
    Malformed(Offset, String),
}

#[derive(Default)]
pub struct Loader {
    groups: BTreeMap<Name, Found>,
    involved: Involved,
}

#[derive(Default)]
struct Found {
    offsets: Offsets,
    classic: Option<StoredClassic>,
    consumer: StoredConsumer,
}

impl Loader {
    /// Takes the batches in the log's order.
    pub fn replay(&mut self, batch: &Batch<'_>) -> Result<(), LoadError> {
        let at = batch.header.base_offset;
        batch.verify().map_err(malformed(at))?;
        if batch.header.is_control() {
            Marker::of(batch).inspect(|marker| self.settle(marker));
            return Ok(());
        }
        let producer_id = batch.header.is_transactional().then_some(batch.header.producer_id);
        for record in Records(&batch.decompress().map_err(malformed(at))?) {
            let record = record.map_err(malformed(at))?;
            let key = Key::decode(record.key.unwrap_or_default()).map_err(malformed(at))?;
            let Some((group_id, key)) = key else { continue };
            let found = match self.groups.get_mut(group_id) {
                Some(found) => found,
                None => self.groups.entry(group_id.into()).or_default(),
            };
            match (producer_id, key) {
                (None, _) => found.replay(key, record.value, at)?,
                (Some(id), Key::Offset { topic, index }) => {
                    let committed =
                        decode(record.value, at)?.ok_or(LoadError::FromNewerRelease(at))?;
                    found.offsets.set_pending(id, topic, index, committed);
                    self.involved.note(id, group_id);
                }
                // To take it at its word could show what an aborted transaction wrote.
                (Some(_), _) => return Err(LoadError::FromNewerRelease(at)),
            }
            if record.value.is_none() && found.is_empty() {
                self.groups.remove(group_id);
            }
        }
        Ok(())
    }

    fn settle(&mut self, marker: &Marker) {
        for id in self.involved.take(marker.producer_id) {
            self.groups.entry(id).and_modify(|found| found.offsets.settle(marker));
        }
    }

    /// Every member starts a fresh session. `seed` is random, and the source of new members' ids.
    ///
    /// It writes nothing. What has happened to topics meanwhile is seen to by the first tick.
    pub fn finish(self, seed: u128, step: &mut Step<'_>) -> Groups {
        let groups = self.groups.into_iter().map(|(id, found)| {
            let membership = match (Consumer::restore(&id, found.consumer, step), found.classic) {
                (Some(consumer), _) => Membership::Consumer(Box::new(consumer)),
                (None, Some(stored)) => Classic::restore(&id, stored, step).into(),
                (None, None) => Classic::new(&id).into(),
            };
            Group { id, membership, offsets: found.offsets }
        });
        let groups = groups.collect();
        Groups::new(groups, self.involved, seed, step)
    }
}

impl Found {
    fn replay(&mut self, key: Key<'_>, value: Option<&[u8]>, at: Offset) -> Result<(), LoadError> {
        fn set<T>(map: &mut BTreeMap<Name, T>, name: &str, value: Option<T>) {
            match value {
                Some(value) => map.insert(name.into(), value),
                None => map.remove(name),
            };
        }
        let consumer = &mut self.consumer;
        match key {
            Key::Offset { topic, index } => match decode::<Committed>(value, at)? {
                Some(committed) => self.offsets.set(topic, index, committed),
                None => _ = self.offsets.remove(topic, index),
            },
            Key::Classic => self.classic = decode(value, at)?,
            Key::Epoch => consumer.epoch = decode(value, at)?,
            Key::TargetEpoch => consumer.target_epoch = decode(value, at)?,
            Key::Profile { member } => set(&mut consumer.profiles, member, decode(value, at)?),
            Key::Target { member } => set(&mut consumer.targets, member, decode(value, at)?),
            Key::Holding { member } => set(&mut consumer.holdings, member, decode(value, at)?),
            Key::Pattern { regex } => set(&mut consumer.patterns, regex, decode(value, at)?),
        }
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.offsets.is_empty() && self.classic.is_none() && self.consumer.is_empty()
    }
}

pub fn decode<T: Value>(value: Option<&[u8]>, at: Offset) -> Result<Option<T>, LoadError> {
    let Some(value) = value else { return Ok(None) };
    // A copy, so that no group keeps a segment mapped.
    let mut from = Reader::new(Bytes::copy_from_slice(value), 0, false).without_element_limit();
    from.version = from.read().map_err(malformed(at))?;
    if !(0..=T::NEWEST).contains(&from.version) {
        return Err(LoadError::FromNewerRelease(at));
    }
    from.flexible = from.version >= T::FIRST_FLEXIBLE;
    from.read().map(Some).map_err(malformed(at))
}

pub fn malformed<E: ToString>(at: Offset) -> impl Fn(E) -> LoadError {
    move |error| LoadError::Malformed(at, error.to_string())
}
