//! Partition records, to and from their stored form. One batch may have a hundred thousand, with a
//! few states among them.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use prost::Message;
use protocol::{BrokerId, LeaderEpoch, PartitionEpoch, PartitionId};

use crate::stored::{StoredPlace, StoredState};
use crate::{Memo, MetadataError, Partition, Record};

#[derive(Default)]
pub struct Writer(Memo<Vec<u8>>);

impl Writer {
    pub fn write(&mut self, id: PartitionId, state: &Arc<Partition>) -> Bytes {
        let place = StoredPlace { topic: id.topic.into(), index: id.index };
        let state = self.0.get_or(state, || store(state).encode_to_vec());
        let mut bytes = Vec::with_capacity(place.encoded_len() + state.len());
        place.encode(&mut bytes).expect("a vector grows");
        bytes.extend(state);
        bytes.into()
    }
}

/// Gives records with equal states one between them.
#[derive(Default)]
pub struct Reader {
    states: BTreeMap<Vec<u8>, Arc<Partition>>,
    place_bytes: Vec<u8>,
}

impl Reader {
    pub fn read(&mut self, bytes: &[u8]) -> Result<Record, MetadataError> {
        let place = StoredPlace::decode(bytes)?;
        self.place_bytes.clear();
        place.encode(&mut self.place_bytes).expect("a vector grows");
        let bytes = bytes.strip_prefix(&self.place_bytes[..]).unwrap_or(bytes);
        let state = match self.states.get(bytes) {
            Some(known) => known.clone(),
            None => {
                let state = Arc::new(load(StoredState::decode(bytes)?));
                self.states.insert(bytes.to_vec(), state.clone());
                state
            }
        };
        let id = PartitionId { topic: place.topic.into(), index: place.index };
        Ok(Record::Partition { id, state })
    }
}

fn store(state: &Partition) -> StoredState {
    let ids = |ids: &[BrokerId]| ids.iter().map(|id| id.0).collect();
    StoredState {
        replicas: ids(&state.replicas),
        isr: ids(&state.isr),
        elr: ids(&state.elr),
        leader: state.leader.0,
        last_known_leader: state.last_known_leader.0,
        leader_epoch: state.leader_epoch.0,
        partition_epoch: state.partition_epoch.0,
        is_recovering: state.is_recovering,
        once_complete: ids(&state.once_complete),
        adding: ids(&state.adding),
        removing: ids(&state.removing),
        successor: state.successor.is_some().then_some(state.successor.0),
        offline: ids(&state.offline),
    }
}

fn load(stored: StoredState) -> Partition {
    let ids = |ids: Vec<i32>| ids.into_iter().map(BrokerId).collect();
    Partition {
        replicas: ids(stored.replicas),
        isr: ids(stored.isr),
        elr: ids(stored.elr),
        leader: BrokerId(stored.leader),
        last_known_leader: BrokerId(stored.last_known_leader),
        leader_epoch: LeaderEpoch(stored.leader_epoch),
        partition_epoch: PartitionEpoch(stored.partition_epoch),
        is_recovering: stored.is_recovering,
        once_complete: ids(stored.once_complete),
        adding: ids(stored.adding),
        removing: ids(stored.removing),
        successor: stored.successor.map(BrokerId).unwrap_or_default(),
        offline: ids(stored.offline),
    }
}

#[cfg(test)]
mod tests {
    use protocol::Uuid;

    use super::*;
    use crate::RecordBatch;

    fn record(index: i32, leader: i32) -> Record {
        let replicas = vec![BrokerId(1), BrokerId(2)];
        let state = Partition {
            isr: replicas.clone(),
            replicas,
            leader: BrokerId(leader),
            leader_epoch: LeaderEpoch(3),
            partition_epoch: PartitionEpoch(4),
            ..Partition::default()
        };
        Record::Partition { id: PartitionId { topic: Uuid(7), index }, state: Arc::new(state) }
    }

    #[test]
    fn a_partition_is_one_message_with_the_tags_of_place_and_state() {
        let batch = RecordBatch { base_offset: 0, nonce: 0, records: vec![record(5, 2)] };
        let place = [0x0a, 9, 0x11, 7, 0, 0, 0, 0, 0, 0, 0, 0x10, 5];
        let state = [0x1a, 2, 1, 2, 0x22, 2, 1, 2, 0x30, 4, 0x38, 1, 0x40, 3, 0x48, 4];
        let head = [0x1a, 31, 0x2a, 29];
        assert_eq!(batch.encode(), [&head[..], &place, &state].concat());
        assert_eq!(RecordBatch::decode(&[&head[..], &state, &place].concat()).unwrap(), batch);
    }

    #[test]
    fn equal_states_are_shared_and_others_kept_apart_however_many_there_are() {
        let records = Vec::from_iter((0..1000).map(|index| record(index, index % 100)));
        let batch = RecordBatch { base_offset: 1, nonce: 2, records };
        let decoded = RecordBatch::decode(&batch.encode()).unwrap();
        assert_eq!((&decoded, decoded.encode()), (&batch, batch.encode()));
        for record in &decoded.records {
            let Record::Partition { state, .. } = record else { panic!("{record:?}") };
            assert_eq!(Arc::strong_count(state), 10);
        }
    }
}
