//! Seeded runs of every operation, with crashes and damage, held against a plain list of batches.

mod compaction;
mod damage;

use std::fs;
use std::io;

use bytes::Bytes;
use protocol::messages::EpochEnd;
use protocol::records::{Batch, Codec, Records, batches};
use protocol::{ErrorCode, LeaderEpoch, Offset};
use tidemark_storage::{Chore, Found, Log, TimeQuery};

use crate::fixture::*;

const PRODUCERS: i64 = 3;
const STEPS: usize = 200;

struct Run {
    fixture: Fixture,
    dice: Dice,
    log: Log,
    /// All that was appended and not cut, even if it is below the log's start.
    history: Vec<Batch<'static>>,
    durable_end: Offset,
    epoch: i32,
    /// Planned and not yet run, so that other steps come between.
    chore: Option<Chore>,
    views: Vec<(Bytes, Vec<u8>)>,
}

fn seeds() -> impl Iterator<Item = u64> {
    let seeds = std::env::var("STORAGE_SEEDS").map_or(40, |count| count.parse().unwrap());
    let first = std::env::var("STORAGE_FIRST_SEED").map_or(0, |seed| seed.parse::<u64>().unwrap());
    (first..first + seeds).inspect(|seed| println!("seed {seed}"))
}

#[test]
fn a_log_behaves_like_a_list_of_batches() {
    for seed in seeds() {
        let mut dice = Dice(seed << 32);
        let mut fixture = Fixture::new([600, 2500, 50_000][dice.below(3)]);
        fixture.config.retention_bytes = [None, Some(0), Some(4000)][dice.below(3)];
        fixture.config.max_unsynced_bytes = [500, 1 << 30][dice.below(2)];
        fixture.config.sync_every_append = dice.below(5) == 0;
        fixture.disk.0.lock().copies_on_write = dice.below(5) == 0;
        let (log, history, views) = (fixture.create(), Vec::new(), Vec::new());
        let durable_end = Offset(0);
        let mut run =
            Run { fixture, dice, log, history, durable_end, epoch: 0, chore: None, views };
        for _ in 0..STEPS {
            run.step();
            run.check_read();
            run.check_epochs();
            run.check_producers();
            run.check_search();
        }
        assert_eq!(contents(&run.log), run.live());
    }
}

impl Run {
    fn live(&self) -> &[Batch<'static>] {
        let start = self.log.start();
        &self.history[self.history.partition_point(|batch| batch.header.next_offset() <= start)..]
    }

    fn any_offset(&mut self) -> Offset {
        self.dice.between(self.log.start(), self.log.end())
    }

    fn step(&mut self) {
        match self.dice.below(40) {
            0 => self.restart_cleanly(),
            1 => self.kill(),
            2 => self.lose_power(),
            3 | 4 => {
                // The power fails in the middle of an operation.
                self.fixture.disk.0.lock().changes_left = Some(self.dice.below(8));
                while self.operate().is_ok() {}
                self.lose_power();
            }
            5 => self.suffer_damage(),
            _ => self.operate().unwrap(),
        }
    }

    fn operate(&mut self) -> io::Result<()> {
        match self.dice.below(60) {
            0..4 => {
                let near_end = self.log.start().max(self.log.end() + -12);
                let to = [self.any_offset(), self.dice.between(near_end, self.log.end())];
                let to = to[self.dice.below(4).min(1)];
                return self.cut(to);
            }
            4..9 => {
                let offset = self.any_offset();
                self.log.set_high_watermark(offset);
            }
            9..15 => {
                self.fixture.wait([0, 4000, 31_000, 301_000][self.dice.below(4)]);
                if let Some(planned) = self.log.maintain(self.dice.below(2) == 0) {
                    // Only a reset leaves an earlier chore behind, with nothing to do.
                    self.chore.replace(planned).map_or(Ok(()), Chore::run)?;
                }
            }
            15..22 => self.chore.take().map_or(Ok(()), Chore::run)?,
            22..24 => {
                self.log.flush().run()?;
                self.durable_end = self.log.end();
            }
            24 => {
                let offset = self.any_offset().min(self.any_offset());
                self.log.advance_start(offset);
            }
            _ => return self.append(),
        }
        Ok(())
    }

    fn append(&mut self) -> io::Result<()> {
        let count = 1 + self.dice.below(4);
        let timestamps: Vec<_> = (0..count).map(|_| self.dice.below(1000) as i64).collect();
        let value: Vec<_> = (0..self.dice.below(90)).map(|_| self.dice.below(256) as u8).collect();
        let mut batch =
            timed(&timestamps, &value, [Codec::None, Codec::Snappy][self.dice.below(2)]);
        if let id @ ..PRODUCERS = self.dice.below(5) as i64 {
            let (epoch, sequence) = self.next_of(id);
            batch = match self.dice.below(15) {
                0 => sent_by(batch, id, epoch + 1, 0),
                _ => sent_by(batch, id, epoch, sequence),
            };
        }
        self.epoch += i32::from(self.dice.below(8) == 0);
        batch.header.leader_epoch = LeaderEpoch(self.epoch);
        batch.header.base_offset = self.log.end() + if self.dice.below(20) == 0 { 3 } else { 0 };
        self.log.append(&batch)?;
        assert_eq!(self.log.end(), batch.header.next_offset());
        self.history.push(batch);
        Ok(())
    }

    fn cut(&mut self, to: Offset) -> io::Result<()> {
        let (start, end) = (self.log.start(), self.log.end());
        let kept = self.history.partition_point(|batch| batch.header.next_offset() <= to);
        let kept_end = self.history[..kept].last().map_or(Offset(0), |it| it.header.next_offset());
        self.durable_end = self.durable_end.min(kept_end);
        self.log.truncate(to)?;
        self.history.truncate(kept);
        if kept_end > start {
            assert_eq!((self.log.start(), self.log.end()), (start, kept_end));
        } else if to < end {
            assert!(self.log.start() == self.log.end() && self.log.end() <= to);
            self.history.clear();
        }
        Ok(())
    }

    /// Ends the process, as far as the log can tell.
    fn stop(&mut self) -> Log {
        for (view, copy) in self.views.drain(..) {
            assert_eq!(view, copy, "a view changed");
        }
        std::mem::replace(&mut self.log, self.fixture.create())
    }

    /// Returns whether data was reported lost.
    fn start(&mut self, was_clean: bool) -> bool {
        self.chore = None;
        self.fixture.restart(&mut self.log, was_clean)
    }

    fn restart_cleanly(&mut self) {
        let before = (self.log.start(), self.log.end());
        self.stop().close().unwrap();
        self.chore.take().into_iter().for_each(|late| late.run().unwrap());
        self.fixture.disk.lose_power(&mut self.dice);
        self.spoil("index");
        assert!(!self.start(true));
        assert_eq!((self.log.start(), self.log.end()), before);
        self.durable_end = before.1;
    }

    fn kill(&mut self) {
        let (start, end) = (self.log.start(), self.log.end());
        drop(self.stop());
        self.spoil("index");
        self.spoil("snapshot");
        assert!(!self.start(false));
        self.log.advance_start(start);
        assert_eq!((self.log.start(), self.log.end()), (start, end));
    }

    fn lose_power(&mut self) {
        let start = self.log.start();
        drop(self.stop());
        self.fixture.disk.lose_power(&mut self.dice);
        self.start(false);
        let found = contents(&self.log);
        for batch in &self.history {
            let end = batch.header.next_offset();
            assert!(end <= start || end > self.durable_end || found.contains(batch), "lost {end}");
        }
        self.history.retain(|batch| batch.header.next_offset() <= self.log.end());
        assert_eq!(found, self.live());
        self.durable_end = self.log.end();
    }

    fn spoil(&mut self, extension: &str) {
        if self.fixture.dir.path().join("t-0").exists() {
            for offset in self.fixture.offsets_of(extension) {
                let path = self.fixture.file(offset, extension);
                match (self.dice.below(6), fs::metadata(&path).unwrap().len() as usize) {
                    (0, _) => self.fixture.host.files.remove_file(&path).unwrap(),
                    (1, size @ 1..) => flip_byte(&path, self.dice.below(size)),
                    _ => {}
                }
            }
        }
    }

    fn check_read(&mut self) {
        let (from, below) = (self.any_offset(), self.any_offset().max(self.any_offset()));
        let (max_bytes, at_least_one) = (self.dice.below(2000), self.dice.below(2) == 0);
        let slice = finish(self.log.read(from, below, max_bytes, at_least_one).unwrap());
        let in_range = |it: &&Batch<'_>| (from..below).contains(&it.header.last_offset());
        let wanted: Vec<_> = self.live().iter().filter(in_range).cloned().collect();
        let got: Vec<_> = batches(&slice.bytes).map(Result::unwrap).collect();
        assert_eq!(got, wanted[..got.len()]);
        assert!(slice.bytes.len() <= max_bytes || (at_least_one && got.len() == 1));
        if let Some(next) = wanted.get(got.len()) {
            assert!(slice.more);
            let fits = slice.bytes.len() + next.header.size <= max_bytes;
            let ends_segment =
                |last: &Batch<'_>| self.fixture.file(last.header.next_offset().0, "log").exists();
            assert!(got.last().map_or(!fits && !at_least_one, |last| !fits || ends_segment(last)));
        } else if wanted.last().is_some_and(|last| last.header.next_offset() == below) {
            assert!(!slice.more);
        }
        if self.dice.below(10) == 0 {
            self.views.push((slice.bytes.clone(), slice.bytes.to_vec()));
        }
    }

    fn check_epochs(&mut self) {
        let asked = LeaderEpoch(self.dice.below(self.epoch as usize + 2) as i32);
        let headers = || self.live().iter().map(|batch| batch.header);
        let last = headers().next_back().map_or(LeaderEpoch::NONE, |last| last.leader_epoch);
        assert_eq!(self.log.last_epoch(), last);
        assert!(headers().all(|it| self.log.epoch_at(it.last_offset()) == it.leader_epoch));
        let end = headers().find(|header| header.leader_epoch > asked);
        let end = end.map_or(self.log.end(), |next| next.base_offset.max(self.log.start()));
        match headers().rfind(|header| header.leader_epoch <= asked) {
            Some(header) => {
                assert_eq!(self.log.epoch_end(asked), EpochEnd { epoch: header.leader_epoch, end });
            }
            // These differ only if the log starts in a gap, which the epoch before it owns.
            None => assert!([self.log.start(), end].contains(&self.log.epoch_end(asked).end)),
        }
    }

    fn next_of(&self, id: i64) -> (i16, i32) {
        let last = self.history.iter().rfind(|batch| batch.header.producer_id == id);
        last.map_or((0, 0), |last| (last.header.producer_epoch, last.header.last_sequence() + 1))
    }

    fn check_producers(&self) {
        for id in 0..PRODUCERS {
            let (epoch, sequence) = self.next_of(id);
            let check = |at| self.log.check_sequence(&sent_by(plain(), id, epoch, at).header);
            assert_eq!(check(sequence), Ok(None));
            let headers = self.live().iter().rev().map(|batch| batch.header);
            let own = headers.filter(|it| (it.producer_id, it.producer_epoch) == (id, epoch));
            for (age, header) in own.enumerate() {
                let found = self.log.check_sequence(&header);
                let found = found.map(|it| it.map(|it| it.base_offset)).map_err(|it| it.code);
                let too_old = Err(ErrorCode::OUT_OF_ORDER_SEQUENCE_NUMBER);
                assert_eq!(found, if age < 5 { Ok(Some(header.base_offset)) } else { too_old });
                assert!(check(sequence + 1).is_err());
            }
        }
    }

    fn check_search(&mut self) {
        let (below, target) = (self.any_offset(), self.dice.below(1100) as i64);
        let mut records = Vec::new();
        for batch in self.live() {
            let header = batch.header;
            records.extend(Records(&batch.decompress().unwrap()).flatten().map(|record| Found {
                offset: header.base_offset + record.offset_delta.into(),
                timestamp: header.timestamp_of(&record),
                leader_epoch: header.leader_epoch,
            }));
        }
        records.retain(|record| (self.log.start()..below).contains(&record.offset));
        let search = |query| self.log.search(query, below).run().unwrap();
        let first = records.iter().find(|record| record.timestamp >= target);
        assert_eq!(search(TimeQuery::AtOrAfter(target)).as_ref(), first);
        let max = records.iter().rev().max_by_key(|record| record.timestamp);
        assert_eq!(search(TimeQuery::Max).as_ref(), max);
    }
}
