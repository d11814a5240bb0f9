//! Metadata records, as a snapshot and as an entry of the log. An input is their stored form.

use std::path::Path;
use std::sync::LazyLock;

use metadata::{Changes, Image, Record, RecordBatch, Scope};
use protocol::BrokerId;
use protocol::node::SnapshotHead;
use protocol::wire::Reader;

use super::node::STORED;
use super::samples::TOPICS;

static SNAPSHOT: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let file = &STORED[0][Path::new("__cluster_metadata/snapshot")];
    let mut payload = Reader::new(file[6..file.len() - 4].to_vec().into(), 0, true);
    payload.read::<SnapshotHead>().unwrap();
    payload.into_rest().into()
});
static IMAGE: LazyLock<Image> = LazyLock::new(|| Image::from_snapshot(&SNAPSHOT).unwrap());

pub fn run(input: &[u8]) -> bool {
    Image::from_snapshot(input).iter().for_each(assert_survives_a_snapshot);
    let Ok(batch) = RecordBatch::decode(input) else { return false };
    assert_eq!(RecordBatch::decode(&batch.encode()).unwrap().encode(), batch.encode());
    let (mut image, mut changes) = (IMAGE.clone(), Changes::default());
    for record in batch.records {
        changes.note(&record);
        let _ = image.apply(record);
    }
    assert_survives_a_snapshot(&image);
    true
}

fn assert_survives_a_snapshot(image: &Image) {
    let snapshot = image.to_snapshot();
    assert_eq!(Image::from_snapshot(&snapshot).unwrap().to_snapshot(), snapshot);
}

pub fn seeds() -> Vec<Vec<u8>> {
    let records = vec![
        Record::RemoveTopic(TOPICS[0].1),
        Record::RemoveBroker(BrokerId(1)),
        Record::Setting { scope: Scope::Broker(BrokerId(1)), key: "key".into(), value: None },
    ];
    vec![SNAPSHOT.clone(), RecordBatch { base_offset: 1, nonce: 2, records }.encode().into()]
}
