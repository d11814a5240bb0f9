//! Records for compacted topics. Key and value follow from the id, which a header carries too,
//! since a tombstone has no value.

use protocol::records::Record;

use crate::dice::Random;
use crate::history::RecordId;

/// One header, with an empty name and 12 bytes, in Kafka's variable-length numbers.
const HEADER_PREFIX: [u8; 3] = [2, 0, 24];

pub struct Keyed {
    key: [u8; 1],
    value: Option<Vec<u8>>,
    headers: Vec<u8>,
}

impl Keyed {
    /// Some keys are replaced all the time, and most so seldom that their tombstones expire.
    pub fn new(id: RecordId) -> Self {
        let (mut random, value) = (Random(u64::from(id.writer) << 32 | id.number), id.to_value());
        let keys = random.pick(&[4, 40, 200]);
        let headers = [&HEADER_PREFIX, &value[..12]].concat();
        Self {
            key: [random.below(keys) as u8],
            value: random.percent(75).then_some(value),
            headers,
        }
    }

    pub fn record(&self, offset_delta: i32) -> Record<'_> {
        let (key, value, headers) = (Some(&self.key[..]), self.value.as_deref(), &self.headers);
        Record { timestamp_delta: 0, offset_delta, key, value, headers }
    }
}

pub fn id_of(record: &Record<'_>) -> RecordId {
    let Some(id) = record.headers.strip_prefix(&HEADER_PREFIX) else {
        return RecordId::from_value(record.value.unwrap());
    };
    let writer = u32::from_be_bytes(id[..4].try_into().unwrap());
    let id = RecordId { writer, number: u64::from_be_bytes(id[4..].try_into().unwrap()) };
    let read = Record { timestamp_delta: 0, ..*record };
    assert_eq!(read, Keyed::new(id).record(record.offset_delta), "{id} is damaged");
    id
}
