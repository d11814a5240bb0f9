//! Records with keys, and passes of compaction over them.

use std::io;

use protocol::records::{Batch, Codec, Record, Records};
use protocol::{LeaderEpoch, Offset};
use tidemark_storage::{Compaction, CompactionPolicy, Log, Next};

use crate::fixture::contents;

pub const EAGER: CompactionPolicy = CompactionPolicy {
    min_dirty_ratio: 0.0,
    min_lag_ms: 0,
    max_lag_ms: i64::MAX,
    delete_retention_ms: 1000,
};
pub const ROOMY_BYTES: usize = 1 << 20;

/// A record as a consumer sees it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Seen {
    pub offset: Offset,
    pub timestamp: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<u8>,
}

/// Each word is `key=value`, `key=` for a tombstone, or a value without a key. The records are a
/// millisecond apart, and have a header.
pub fn keyed(words: &str, timestamp: i64, codec: Codec) -> Batch<'static> {
    let records = words.split(' ').zip(0..).map(|(word, delta)| {
        let (key, value) = word.split_once('=').map_or((None, word), |(k, v)| (Some(k), v));
        Record {
            timestamp_delta: delta.into(),
            offset_delta: delta,
            key: key.map(str::as_bytes),
            value: Some(value.as_bytes()).filter(|value| !value.is_empty()),
            // Like most, the batch then ends in a zero, which recovery counts on to tell a tear.
            headers: b"\x02\x02h\x00",
        }
    });
    let mut batch = Batch::build(timestamp, &Vec::from_iter(records), codec.into()).unwrap();
    batch.header.leader_epoch = LeaderEpoch(0);
    batch
}

pub fn records_of(batches: &[Batch<'_>]) -> Vec<Seen> {
    let mut all = Vec::new();
    for batch in batches {
        let (header, plain) = (batch.header, batch.decompress().unwrap());
        all.extend(Records(&plain).map(Result::unwrap).map(|record| Seen {
            offset: header.base_offset + record.offset_delta.into(),
            timestamp: header.timestamp_of(&record),
            key: record.key.map(<[u8]>::to_vec),
            value: record.value.map(<[u8]>::to_vec),
            headers: record.headers.to_vec(),
        }));
    }
    all
}

/// Each record as `offset:key=value`.
pub fn shown(log: &Log) -> String {
    let text = |bytes: Option<Vec<u8>>| String::from_utf8(bytes.unwrap_or_default()).unwrap();
    let records = records_of(&contents(log)).into_iter();
    let words = records.map(|it| format!("{}:{}={}", it.offset, text(it.key), text(it.value)));
    Vec::from_iter(words).join(" ")
}

/// False once the pass has ended.
pub fn advance(log: &mut Log, pass: &mut Compaction) -> io::Result<bool> {
    match pass.step()? {
        Next::Install => log.install_compacted(pass).map(|()| true),
        next => Ok(next == Next::Step),
    }
}

/// A whole pass, with every record committed. False if none was due.
pub fn compact(log: &mut Log, policy: &CompactionPolicy, buffer_bytes: usize) -> io::Result<bool> {
    log.roll_to_compact(policy, log.end())?;
    let Some(mut pass) = log.plan_compaction(policy, log.end(), buffer_bytes) else {
        return Ok(false);
    };
    while advance(log, &mut pass)? {}
    Ok(true)
}

/// With the active segment.
pub fn compact_all(log: &mut Log) {
    log.request_compaction(log.end());
    assert!(compact(log, &EAGER, ROOMY_BYTES).unwrap());
}

/// As if there were no other replica.
pub fn clear(log: &mut Log) {
    log.compacted().into_iter().for_each(|own| log.clear_tombstones(own));
}
