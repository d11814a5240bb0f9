//! One partition's files, without a node around them, which is many times quicker. An input is a
//! byte that picks a stored log, and then edits of its files. The log must give errors or work.

use std::io;

use protocol::records::{Batch, Codec, Record};
use protocol::{LeaderEpoch, PartitionId};
use storage::{Limits, Log, LogConfig, LogName, Read, Storage, TimeQuery};

use super::files::{Edit, apply_edits};
use super::machine::{self, START_MS};
use super::node::{Files, STORED, write_tree};
use super::samples::{TOPICS, Topic};

const CHOICES: u8 = 12;

/// With whether the shutdown is said to have been clean.
fn stored(choice: u8) -> (Files, Topic, bool) {
    let (topic, mut files) =
        (TOPICS[usize::from(choice % 3)], STORED[usize::from(choice / 3 % 2)].clone());
    files.retain(|name, _| name.starts_with(format!("{}-0", topic.0)));
    (files, topic, choice % CHOICES < 6)
}

pub fn run(input: &[u8]) -> bool {
    let Some((&choice, edits)) = input.split_first() else { return false };
    let (mut files, (name, topic), was_clean) = stored(choice);
    apply_edits(&mut files, edits);
    let dir = tempfile::Builder::new().prefix("tidemark-parsers-").tempdir().unwrap();
    write_tree(&files, dir.path());
    let storage = Storage::new(machine::host(), Limits { max_open_files: 2, max_mappings: 2 });
    let name = LogName { topic: name.into(), partition: PartitionId { topic, index: 0 } };
    let config =
        LogConfig { segment_bytes: 1024, retention_bytes: Some(1500), ..LogConfig::default() };
    Log::open(&storage, dir.path(), name, config, was_clean)
        .and_then(|(log, recovery)| use_all(log).map(|()| !recovery.lost_data))
        .unwrap_or(false)
}

fn use_all(mut log: Log) -> io::Result<()> {
    let (start, end) = (log.start(), log.end());
    assert!(start <= end, "the log runs from {start} to {end}");
    let middle = start + (end - start) / 2;
    for from in [start, middle, end + -1].into_iter().filter(|from| (start..end).contains(from)) {
        let _ = log.epoch_end(log.epoch_at(from));
        // The first read maps the segment, and the second finds it so.
        for (below, max_bytes) in [(end, 300), (from + 4, usize::MAX)] {
            if let Ok(Read::Cold(read)) = log.read(from, below.min(end), max_bytes, true) {
                let _ = read.run();
            }
        }
    }
    for query in [TimeQuery::Max, TimeQuery::AtOrAfter(START_MS - 99_980)] {
        let _ = log.search(query, end).run();
    }
    append(&mut log)?;
    log.truncate(middle)?;
    append(&mut log)?;
    log.set_high_watermark(log.end());
    log.maintain(true).map_or(Ok(()), |chore| chore.run())?;
    log.close()
}

fn append(log: &mut Log) -> io::Result<()> {
    let mut batch = Batch::build(START_MS, &[Record::new(0, b"value")], Codec::None.into())?;
    let header = &mut batch.header;
    (header.base_offset, header.leader_epoch) = (log.end(), log.last_epoch().max(LeaderEpoch(6)));
    (header.producer_id, header.producer_epoch, header.base_sequence) = (0, 0, 45);
    batch.seal();
    let _ = log.check_sequence(&batch.header);
    log.append(&batch)?;
    assert_eq!(log.end(), batch.header.next_offset());
    Ok(())
}

/// For each file of each log, an edit that changes nothing.
pub fn seeds() -> Vec<Vec<u8>> {
    let of_log = |choice| {
        let edit = |file| Edit { file, action: 0, position: 0, bytes: &[] }.encode();
        (0..stored(choice).0.len() as u8).map(move |file| [&[choice][..], &edit(file)].concat())
    };
    (0..3).chain(9..CHOICES).flat_map(of_log).collect()
}

/// The same, with the size of the file that each one edits.
pub fn seeds_and_sizes() -> Vec<(Vec<u8>, usize)> {
    let size = |seed: &[u8]| stored(seed[0]).0.into_values().nth(seed[1].into()).unwrap().len();
    seeds().into_iter().map(|seed| (seed.clone(), size(&seed))).collect()
}
