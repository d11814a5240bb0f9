//! All that a log knows at one offset. The newest snapshot is its recovery point.

use std::io;

use bytes::{Buf, BufMut};
use host::sealed::Format;
use protocol::Offset;

use crate::directory::Directory;
use crate::encoding::{damage, get_list, put_list, read_sealed};
use crate::epochs::Epochs;
use crate::holes::Hole;
use crate::names::FileName;
use crate::producers::Producers;
use crate::segment::Summary;

const FORMAT: Format = Format { kind: *b"TMSN", version: 2 };
/// For a log that has had no transaction, so that earlier releases can still open it.
const WITHOUT_TRANSACTIONS: Format = Format { version: 1, ..FORMAT };

pub struct Snapshot {
    pub start: Offset,
    pub segments: Vec<Summary>,
    pub epochs: Epochs,
    pub producers: Producers,
    pub holes: Vec<Hole>,
}

impl Snapshot {
    /// The whole file.
    pub fn encode(
        start: Offset,
        segments: impl ExactSizeIterator<Item = Summary>,
        epochs: &Epochs,
        producers: &Producers,
        holes: &[Hole],
    ) -> Vec<u8> {
        let mut payload = Vec::new();
        payload.put_i64(start.0);
        put_list(&mut payload, segments, |summary, to| summary.encode(to));
        epochs.encode(&mut payload);
        producers.encode(&mut payload);
        let has_transactions = producers.transactions().is_some();
        Hole::encode_all(holes, has_transactions, &mut payload);
        producers.encode_transactions(&mut payload);
        if has_transactions { FORMAT } else { WITHOUT_TRANSACTIONS }.seal(&payload)
    }

    pub fn read(directory: &Directory, end: Offset) -> io::Result<Self> {
        let path = directory.path_of(FileName::Snapshot(end));
        let snapshot = read_sealed(directory.files(), FORMAT, &path, |from| {
            let mut snapshot = Self {
                start: Offset(from.try_get_i64()?),
                segments: get_list(from, Summary::decode)?,
                epochs: Epochs::decode(from)?,
                producers: Producers::decode(from)?,
                holes: Hole::decode_all(from)?,
            };
            snapshot.producers.decode_transactions(from).map(|()| snapshot)
        })?;
        let snapshot = snapshot.ok_or_else(|| damage(&path, "it is missing"))?;
        let Self { segments, holes, .. } = &snapshot;
        let is_whole = segments.last().is_some_and(|last| last.end == end)
            && segments.windows(2).all(|pair| pair[0].end == pair[1].base)
            && holes.iter().all(|hole| !hole.offsets.is_empty() && hole.offsets.end <= end)
            && holes.is_sorted_by(|a, b| a.offsets.end <= b.offsets.start);
        if is_whole { Ok(snapshot) } else { Err(damage(&path, "its segments do not add up")) }
    }
}
