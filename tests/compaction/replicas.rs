//! Each replica compacts by itself, and no deleted key comes back on any.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::FileExt;

use protocol::messages::{BROKER_RESOURCE, TOPIC_RESOURCE};
use protocol::records::{Batch, Codec};

use crate::support::{Cluster, SEPARATE, wait_until};
use crate::table::*;

const ALL: [i32; 3] = [1, 2, 3];

#[test]
fn every_replica_keeps_the_last_value_of_each_key_in_every_codec() {
    let table = Table::new(SEPARATE, &ALL, &EAGER_TOPIC);
    for (round, codec) in Codec::ALL.into_iter().enumerate() {
        table.produce(&keyed(&format!("a={round} own{round}=x gone=x"), codec)).unwrap();
    }
    table.write(&["gone="]);
    table.await_shown(&ALL, "1:own0=x 4:own1=x 7:own2=x 10:own3=x 12:a=4 13:own4=x");
    for id in ALL {
        wait_until("the pass's line", || table.has_said(id, "1 of them expired tombstones"));
    }
}

#[test]
fn followers_learn_of_the_watermark_while_they_replace_segments() {
    let table = Table::new(SEPARATE, &ALL, &EAGER_TOPIC);
    // The news of each pair's end comes at about the time of the pass that its first batch causes.
    for round in 0..30 {
        table.write(&["a=first", "a=second"]);
        table.await_shown(&ALL, &format!("{}:a=second", 2 * round + 1));
    }
}

#[test]
fn tombstones_stay_while_a_replica_is_away_and_it_is_prompted_when_it_is_back() {
    let mut table = Table::new(SEPARATE, &ALL, &EAGER_TOPIC);
    table.write(&["gone=1", "a=1"]);
    table.cluster.stop(3);
    // Its log will end within the leader's stand-in, and the tombstone lies beyond.
    table.write(&["a=2", "a=3", "gone="]);
    for round in 4..9 {
        table.write(&[&format!("a={round}")]);
        table.await_shown(&[1, 2], &format!("4:gone= {}:a={round}", round + 1));
    }
    table.set(TOPIC_RESOURCE, "table", "max.compaction.lag.ms=1000000000");
    table.set(TOPIC_RESOURCE, "table", "min.cleanable.dirty.ratio=1");
    table.cluster.start_node(3);
    table.await_shown(&ALL, "9:a=8");
    assert!(!table.has_said(3, "emptying"));
}

#[test]
fn a_replica_that_copied_a_compacted_log_knows_its_producers() {
    let mut table = Table::new(SEPARATE, &[1, 2], &EAGER_TOPIC);
    let id = table.cluster.client().producer_id();
    let numbered = |sequence| -> Batch<'_> {
        let mut batch = keyed("a=old", Codec::Lz4);
        let header = &mut batch.header;
        (header.producer_id, header.producer_epoch, header.base_sequence) = (id, 0, sequence);
        batch.seal();
        batch
    };
    (0..8).for_each(|sequence| assert_eq!(table.produce(&numbered(sequence)), Ok(sequence.into())));
    table.write(&["a=new"]);
    table.await_shown(&[1], "8:a=new");
    table.cluster.kill(2);
    fs::remove_dir_all(table.cluster.data_dir(2)).unwrap();
    table.cluster.client().await_isr(&table.partition, &[1]);
    table.cluster.start_node(2);
    table.cluster.client().await_isr(&table.partition, &[1, 2]);
    table.cluster.stop(1);
    (3..8).for_each(|sequence| assert_eq!(table.produce(&numbered(sequence)), Ok(sequence.into())));
    assert!(table.produce(&numbered(9)).is_err());
    assert_eq!(table.produce(&numbered(8)), Ok(9));
}

#[test]
fn damage_that_a_pass_finds_is_repaired_from_a_replica_that_is_further() {
    let cluster = Cluster::start(SEPARATE, &[EAGER_CLEANER, "log.scrub.enable=false"]);
    let mut table = Table::on(cluster, &[1, 2], &EAGER_TOPIC);
    table.set(BROKER_RESOURCE, "2", "log.cleaner.threads=0");
    table.cluster.stop(2);
    table.cluster.start_node(2);
    table.cluster.client().await_isr(&table.partition, &[1, 2]);
    table.write(&["a=1", "a=victim", "a=3", "b=victim c=1", "a=4 b=2"]);
    table.await_shown(&[1], "4:c=1 5:a=4 6:b=2");

    let path = table.cluster.data_dir(2).join("table-0/00000000000000000000.log");
    let (bytes, file) =
        (fs::read(&path).unwrap(), fs::File::options().write(true).open(&path).unwrap());
    let places = Vec::from_iter((0..bytes.len()).filter(|&at| bytes[at..].starts_with(b"victim")));
    assert_eq!(places.len(), 2);
    for at in places {
        file.write_all_at(b"V", at as u64).unwrap();
    }
    table.set(BROKER_RESOURCE, "2", "log.cleaner.threads=1");
    wait_until("the repair", || table.has_said(2, "repaired offsets 3 to 4 from broker 1"));
    table.await_shown(&[2], "4:c=1 5:a=4 6:b=2");
    assert!(table.has_said(2, "repaired offsets 1 to 1") && !table.has_said(2, "are lost"));
}

#[test]
fn kills_during_passes_lose_no_value_and_bring_back_no_key() {
    let settings = [EAGER_CLEANER, "log.cleaner.dedupe.buffer.size=1000"];
    let topic = [&EAGER_TOPIC[..], &["internal.segment.bytes=1000"]].concat();
    let mut table = Table::on(Cluster::start(SEPARATE, &settings), &ALL, &topic);
    let mut last = BTreeMap::new();
    for round in 0..90 {
        let word = |at| match (round * 7 + at * 3) % 41 {
            key if (round + at) % 4 == 0 => (key, format!("{key}=")),
            key => (key, format!("{key}={round}")),
        };
        let (keys, words): (Vec<_>, Vec<_>) = (0..10).map(word).unzip();
        let base = table.produce(&keyed(&words.join(" "), Codec::None)).unwrap();
        last.extend(keys.into_iter().zip((base..).zip(words)));
        if round % 15 == 7 {
            let victim = 1 + round / 15 % 3;
            table.cluster.kill(victim);
            table.cluster.start_node(victim);
            table.cluster.client().await_isr(&table.partition, &ALL);
        }
    }
    let mut live = Vec::from_iter(last.into_values().filter(|(_, word)| !word.ends_with('=')));
    live.sort();
    let words = Vec::from_iter(live.iter().map(|(offset, word)| format!("{offset}:{word}")));
    table.await_shown(&ALL, &words.join(" "));
}
