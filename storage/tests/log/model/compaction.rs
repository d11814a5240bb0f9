//! Seeded runs of a compacted log, held against all that was written to it. Passes go on between
//! the other operations, and a second log copies this one and compacts by itself.

use std::collections::BTreeMap;
use std::{fs, io};

use bytes::Bytes;
use protocol::records::{Batch, Codec, HEADER_BYTES, batches};
use protocol::{LeaderEpoch, Offset};
use tidemark_storage::{Chore, Compacted, Compaction, Log, Offer, TimeQuery};

use super::{PRODUCERS, seeds};
use crate::fixture::*;
use crate::keyed::*;

const STEPS: usize = 150;

struct Run {
    fixture: Fixture,
    dice: Dice,
    log: Log,
    /// All that was appended and not cut, and its records.
    history: Vec<Batch<'static>>,
    records: Vec<Seen>,
    committed: Offset,
    durable_end: Offset,
    epoch: i32,
    buffer_bytes: usize,
    pass: Option<Compaction>,
    chore: Option<Chore>,
    views: Vec<(Bytes, Vec<u8>)>,
    /// It holds only committed records, and its disk never fails.
    peer: (Log, Fixture),
    removed_tombstones: u64,
}

#[test]
fn a_compacted_log_keeps_the_last_record_of_each_key() {
    let mut removed_tombstones = 0;
    for seed in seeds() {
        let mut run = Run::new(seed);
        for _ in 0..STEPS {
            run.step();
            run.check(&run.log);
            run.check_search();
        }
        run.settle();
        removed_tombstones += run.removed_tombstones;
    }
    assert!(removed_tombstones > 0 || seeds().count() < 10);
}

#[test]
fn a_pass_can_be_killed_or_lose_power_at_every_change() {
    for (seed, loses_power) in [(1, false), (1, true), (2, true)] {
        for changes in 0.. {
            let mut run = Run::new(seed);
            (run.fixture.config.segment_bytes, run.buffer_bytes) = (500, 1500);
            run.log.set_config(run.fixture.config.clone());
            // The pass under test removes tombstones, and dates others.
            (0..14).for_each(|_| run.append().unwrap());
            compact_all(&mut run.log);
            run.fixture.wait(1000);
            clear(&mut run.log);
            (0..14).for_each(|_| run.append().unwrap());
            run.committed = run.log.end();
            run.fixture.disk.0.lock().changes_left = Some(changes);
            if compact(&mut run.log, &EAGER, run.buffer_bytes).is_ok() {
                assert!(changes > 30 && run.log.purges() > 0);
                break;
            }
            run.crash(loses_power);
            run.check(&run.log);
            compact_all(&mut run.log);
            run.check(&run.log);
        }
    }
}

impl Run {
    fn new(seed: u64) -> Self {
        let mut dice = Dice(seed << 32);
        let mut fixture = Fixture::new([300, 700, 2500][dice.below(3)]);
        fixture.config.retention_ms = None;
        fixture.config.retention_bytes = [None, None, Some(1500)][dice.below(3)];
        fixture.config.max_unsynced_bytes = [500, 1 << 30][dice.below(2)];
        let peer = Fixture::new([400, 1500][dice.below(2)]);
        Self {
            log: fixture.create(),
            history: Vec::new(),
            records: Vec::new(),
            committed: Offset(0),
            durable_end: Offset(0),
            epoch: 0,
            buffer_bytes: [0, 1500, ROOMY_BYTES][dice.below(3)],
            pass: None,
            chore: None,
            views: Vec::new(),
            peer: (peer.create(), peer),
            removed_tombstones: 0,
            fixture,
            dice,
        }
    }

    fn step(&mut self) {
        match self.dice.below(40) {
            0 => self.restart_cleanly(),
            1..4 => {
                self.fixture.disk.0.lock().changes_left = Some(self.dice.below(40));
                while self.operate().is_ok() {}
                let loses_power = self.dice.below(3) > 0;
                self.crash(loses_power);
            }
            4 => self.suffer_damage(),
            5 => self.fill_the_disk(),
            6..9 => {
                let count = self.dice.below(8);
                self.feed_peer(count);
            }
            _ => self.operate().unwrap(),
        }
    }

    fn operate(&mut self) -> io::Result<()> {
        match self.dice.below(40) {
            0 => return self.cut(),
            1..6 => {
                let ends = self.history.iter().map(|batch| batch.header.next_offset());
                let end = ends.rev().nth(self.dice.below(3)).unwrap_or(Offset(0));
                self.committed = self.committed.max(end);
                self.log.set_high_watermark(self.committed);
            }
            6..9 => {
                let ms = [0, 600, 301_000][self.dice.below(3)];
                [&self.fixture, &self.peer.1].into_iter().for_each(|fixture| fixture.wait(ms));
                let planned = self.log.maintain(self.dice.below(3) == 0);
                self.chore = self.chore.take().or(planned);
            }
            9..12 => self.chore.take().map_or(Ok(()), Chore::run)?,
            12..24 => return self.compact_a_little(),
            _ => return self.append(),
        }
        Ok(())
    }

    fn append(&mut self) -> io::Result<()> {
        let (count, end) = (1 + self.dice.below(4), self.log.end());
        let word = |_| match (self.dice.below(12), self.dice.below(40)) {
            (_, 0) => "keyless".to_owned(),
            (key, 1..12) => format!("k{key}="),
            (key, length) => format!("k{key}={end}{}", "v".repeat(length - 12)),
        };
        let words = Vec::from_iter((0..count).map(word)).join(" ");
        let codec = [Codec::None, Codec::None, Codec::Snappy][self.dice.below(3)];
        let mut batch = keyed(&words, self.dice.below(1000) as i64, codec);
        if let id @ ..PRODUCERS = self.dice.below(8) as i64 {
            let last = self.history.iter().rfind(|batch| batch.header.producer_id == id);
            batch = sent_by(batch, id, 0, last.map_or(0, |last| last.header.last_sequence() + 1));
        }
        self.epoch += i32::from(self.dice.below(12) == 0);
        (batch.header.base_offset, batch.header.leader_epoch) = (end, LeaderEpoch(self.epoch));
        self.log.append(&batch)?;
        self.records.extend(records_of(std::slice::from_ref(&batch)));
        self.history.push(batch);
        Ok(())
    }

    fn compact_a_little(&mut self) -> io::Result<()> {
        if self.pass.is_none() {
            if let Some((own, other)) = self.log.compacted().zip(self.peer.0.compacted()) {
                self.log.clear_tombstones(Compacted { to: own.to.min(other.to), ..own });
            }
            self.pass = self.log.plan_compaction(&EAGER, self.committed, self.buffer_bytes);
        }
        let purges = self.log.purges();
        for _ in 0..self.dice.below(12) {
            let Some(pass) = &mut self.pass else { break };
            if !advance(&mut self.log, pass)? {
                self.pass = None;
            }
        }
        self.removed_tombstones += self.log.purges() - purges;
        let from = self.dice.between(self.log.start(), self.log.end());
        let view = read_from(&self.log, from.0).bytes;
        self.views.push((view.clone(), view.to_vec()));
        Ok(())
    }

    fn cut(&mut self) -> io::Result<()> {
        let to = self.dice.between(self.committed.max(self.log.start()), self.log.end());
        self.durable_end = self.durable_end.min(self.committed);
        if to > self.committed && self.committed > self.log.start() {
            self.log.truncate(to)?;
            self.forget_what_is_cut();
        }
        Ok(())
    }

    fn forget_what_is_cut(&mut self) {
        let end = self.log.end();
        self.history.retain(|batch| batch.header.next_offset() <= end);
        self.records.retain(|record| record.offset < end);
    }

    fn stop(&mut self) -> Log {
        for (view, copy) in self.views.drain(..) {
            assert_eq!(view, copy, "a view changed");
        }
        std::mem::replace(&mut self.log, self.fixture.create())
    }

    /// Returns whether data was reported lost.
    fn start(&mut self, was_clean: bool) -> bool {
        self.fixture.restart(&mut self.log, was_clean)
    }

    fn restart_cleanly(&mut self) {
        let before = contents(&self.log);
        self.stop().close().unwrap();
        // The jobs of a node that stops go on for a moment.
        self.pass.take().into_iter().for_each(|mut late| _ = late.step().unwrap());
        self.chore.take().into_iter().for_each(|late| late.run().unwrap());
        assert!(!self.start(true));
        assert!(contents(&self.log) == before);
        self.durable_end = self.log.end();
    }

    fn crash(&mut self, loses_power: bool) {
        let start = self.log.start();
        self.fixture.disk.0.lock().changes_left = Some(0);
        drop((self.stop(), self.pass.take(), self.chore.take()));
        if loses_power {
            self.fixture.disk.lose_power(&mut self.dice);
        }
        self.start(false);
        assert!(self.log.start() <= start && self.log.end() >= self.durable_end);
        assert_eq!(self.log.holes(), []);
        assert!(loses_power || self.log.end() >= self.committed);
        // What the power took is lost for good, and a replica that has it is cut.
        self.forget_what_is_cut();
        self.committed = self.committed.min(self.log.end());
        if self.peer.0.end() > self.log.end() {
            self.peer.0.reset(Offset(0)).unwrap();
        }
    }

    fn fill_the_disk(&mut self) {
        self.fixture.disk.0.lock().is_full = true;
        if let Err(error) = self.compact_a_little() {
            assert_eq!(error.kind(), io::ErrorKind::StorageFull);
        }
        self.fixture.disk.0.lock().is_full = false;
    }

    /// The peer copies some batches, and may compact. With a count of 0 it copies all.
    fn feed_peer(&mut self, count: usize) {
        let (log, peer) = (&self.log, &mut self.peer.0);
        if peer.end() < log.start() {
            peer.reset(log.start()).unwrap();
        }
        for _ in 0..if count == 0 { usize::MAX } else { count } {
            let read = match self.dice.below(2) {
                0 => log.read_on(peer.end(), 1, true),
                _ => log.read(peer.end(), log.end(), 1, true),
            };
            let bytes = finish(read.unwrap()).bytes;
            let next = batches(&bytes).map(Result::unwrap).next();
            let Some(next) = next.filter(|it| it.header.next_offset() <= self.committed) else {
                break;
            };
            peer.append(&next).unwrap();
        }
        peer.advance_start(log.start());
        if self.dice.below(2) == 0 {
            peer.request_compaction(peer.end());
            compact(peer, &EAGER, ROOMY_BYTES).unwrap();
        }
        self.check(&self.peer.0);
    }

    /// A byte goes bad under a pass, and the peer has its own idea of the batches there.
    fn suffer_damage(&mut self) {
        self.feed_peer(0);
        self.log.flush().run().unwrap();
        let all = contents(&self.log);
        let Some(victim) = all.get(self.dice.below(all.len().max(1))) else { return };
        let (from, to) = (victim.header.base_offset, victim.header.next_offset());
        if to > self.peer.0.end() || from < self.peer.0.start() {
            return;
        }
        self.views.clear();
        // A segment that is merged, and not yet removed, has the same batch.
        for base in self.fixture.offsets_of("log") {
            let (bytes, sound) =
                (fs::read(self.fixture.file(base, "log")).unwrap(), victim.to_vec());
            if let Some(position) = bytes.windows(sound.len()).position(|it| it == sound) {
                let at = position + HEADER_BYTES - 20;
                self.fixture.overwrite(base, at, &[bytes[at] ^ 0x55]);
            }
        }
        self.log.request_compaction(self.committed);
        if let Err(error) = self.compact_a_little() {
            assert_eq!(error.kind(), io::ErrorKind::InvalidData);
            assert!(!self.log.scrub_suspect().unwrap().run().unwrap().is_sound());
        }
        self.views.clear();
        scrub(&mut self.log);
        while let Some(hole) = self.log.holes().first().map(|hole| hole.offsets.clone()) {
            assert!(self.log.compacted().is_none());
            assert!(self.log.plan_compaction(&EAGER, self.committed, 0).is_none());
            let copied = self.peer.0.copy(hole.clone(), 200).unwrap().run().unwrap();
            let offer = Offer {
                from: copied.copied_offsets.start,
                to: copied.copied_offsets.end,
                records: copied.copied,
                held_epoch: self.log.epoch_at(hole.end + -1),
                high_watermark: self.committed,
            };
            let patch = self.log.vet(&offer).unwrap();
            rewrite(&mut self.log, hole.start, &[patch]).unwrap();
        }
    }

    /// Once all is committed and time has passed, nothing but the last values is left.
    fn settle(&mut self) {
        (self.pass, self.chore, self.committed) = (None, None, self.log.end());
        self.log.request_compaction(self.committed);
        for _ in 0..2 {
            compact(&mut self.log, &EAGER, self.buffer_bytes).unwrap();
            self.fixture.wait(1 << 30);
            clear(&mut self.log);
        }
        self.check(&self.log);
        assert_eq!(self.log.compacted().unwrap().to, self.log.end());
        assert!(records_of(&contents(&self.log)).iter().all(|record| record.value.is_some()));
        assert!(!compact(&mut self.log, &EAGER, self.buffer_bytes).unwrap());
        assert_eq!(self.fixture.offsets_of("tmp"), [0; 0]);
    }

    fn check(&self, log: &Log) {
        let (all, offsets) = (contents(log), log.start()..log.end());
        assert!(all.is_sorted_by(|a, b| a.header.next_offset() == b.header.base_offset));
        assert!(all.iter().all(|batch| batch.verify().is_ok()));
        let present = BTreeMap::from_iter(records_of(&all).into_iter().map(|it| (it.offset, it)));
        let compacted_to = log.compacted().unwrap().to;
        // For each key: whether a later record replaces it, does so below what is said to be
        // compacted, or is a tombstone that this log has passed and does not hold.
        let mut later = BTreeMap::<&[u8], (bool, bool, bool)>::new();
        for record in self.records.iter().rev().filter(|record| record.offset >= offsets.start) {
            let found = present.get(&record.offset);
            assert!(found.is_none_or(|found| found == record));
            let is_missing = found.is_none() && offsets.contains(&record.offset);
            let Some(key) = &record.key else {
                assert!(!is_missing, "{record:?} is lost");
                continue;
            };
            let (is_replaced, must_be_gone, is_purged) = later.entry(key).or_default();
            let is_tombstone = record.value.is_none() && record.offset < self.committed;
            assert!(!is_missing || *is_replaced || is_tombstone, "{record:?} is lost");
            assert!(found.is_none() || !*is_purged, "{record:?} is back");
            assert!(found.is_none() || !*must_be_gone, "{record:?} is not compacted");
            *is_purged |= is_missing && !*is_replaced;
            *must_be_gone |= found.is_some() && record.offset < compacted_to;
            *is_replaced |= record.offset < self.committed;
        }

        let headers = self.history.iter().map(|batch| batch.header);
        let headers = headers.filter(|header| offsets.contains(&header.base_offset));
        assert!(headers.clone().all(|it| log.epoch_at(it.base_offset) == it.leader_epoch));
        // A log that is still copying has not seen the batches that took the place of others.
        for id in (0..PRODUCERS).filter(|_| log.end() >= self.committed) {
            for header in headers.clone().filter(|it| it.producer_id == id).rev().take(5) {
                let found = log.check_sequence(&header).unwrap();
                assert_eq!(found.map(|it| it.base_offset), Some(header.base_offset));
            }
        }
    }

    fn check_search(&mut self) {
        let mut records = records_of(&contents(&self.log));
        let below = self.dice.between(self.log.start(), self.log.end());
        records.retain(|record| (self.log.start()..below).contains(&record.offset));
        let search = |query| self.log.search(query, below).run().unwrap().map(|it| it.offset);
        let target = self.dice.below(1100) as i64;
        let first = records.iter().find(|record| record.timestamp >= target);
        assert_eq!(search(TimeQuery::AtOrAfter(target)), first.map(|it| it.offset));
        let max = records.iter().rev().max_by_key(|record| record.timestamp);
        assert_eq!(search(TimeQuery::Max), max.map(|it| it.offset));
    }
}
