//! A step of the model: bytes go bad, the log lives with its holes for a while, and is mended.

use std::fs;
use std::ops::Range;

use protocol::Offset;
use protocol::records::{Batch, HEADER_BYTES, batches};
use tidemark_storage::{Offer, is_in_hole};

use super::Run;
use crate::fixture::*;

/// The bytes of a header that its checksum leaves out.
const UNCHECKED_BYTES: usize = 17;

impl Run {
    pub(super) fn suffer_damage(&mut self) {
        if self.live().len() < 3 {
            return;
        }
        self.views.clear();
        self.log.flush().run().unwrap();
        self.durable_end = self.log.end();
        let (start, end) = (self.log.start(), self.log.end());
        let place = self.dice.below(self.live().len());
        let victim = self.live()[place].clone();
        let base = self.fixture.offsets_of("log").into_iter();
        let base = base.rev().find(|&base| base <= victim.header.base_offset.0).unwrap();
        // An epoch that begins behind a blind hole and a gap is taken to begin with the gap.
        let has_batch = |base: i64| self.history.iter().any(|it| it.header.base_offset.0 == base);
        let next = self.fixture.offsets_of("log").into_iter().find(|&next| next > base);
        let ways = if next.is_none_or(|next| next == end.0 || has_batch(next)) { 3 } else { 2 };
        let harmed;
        match self.dice.below(ways) {
            0 => harmed = self.harm(base, &victim, true),
            1 => {
                self.stop().close().unwrap();
                harmed = self.harm(base, &victim, true);
                self.spoil("index");
                assert!(!self.start(true));
            }
            _ => {
                drop(self.stop());
                harmed = self.harm(base, &victim, false);
                self.spoil("snapshot");
                let has_lost = self.start(false);
                self.log.advance_start(start);
                assert_eq!(has_lost, self.log.end() < end);
                if has_lost {
                    return self.check_cut_tail(&victim);
                }
            }
        }
        assert_eq!(self.log.end(), end);
        if self.dice.below(8) == 0 {
            self.cut_between_batches();
        }
        scrub(&mut self.log);
        self.check_holes();
        // Where the header is whole, the next batch is found at once.
        if self.log.end() == end && harmed.start >= HEADER_BYTES && harmed.len() == 1 {
            let spared = |it: &&Batch<'_>| !self.is_in_hole(it);
            let lost = self.live().len() - self.live().iter().filter(spared).count();
            assert_eq!(lost, 1);
        }

        while let Some(hole) = self.log.holes().first().cloned() {
            match self.dice.below(10) {
                0 => self.cut_between_batches(),
                1 => self.append().unwrap(),
                // The producers of a blind hole would be forgotten with it.
                2 if self.log.holes().iter().all(|hole| !hole.is_blind) => {
                    self.log.set_high_watermark(self.log.end());
                    tidy(&mut self.log, true);
                    self.log.flush().run().unwrap();
                }
                3 => {
                    let is_lost =
                        |run: &Self| Vec::from_iter(run.live().iter().map(|it| run.is_in_hole(it)));
                    let before = is_lost(self);
                    self.restart_cleanly();
                    assert_eq!(is_lost(self), before);
                }
                4 => self.mend_until_the_power_fails(hole.offsets),
                5 => rewrite(&mut self.log, hole.offsets.start, &[]).unwrap(),
                _ => self.mend(hole.offsets).unwrap(),
            }
            scrub(&mut self.log);
            self.check_holes();
        }
        assert_eq!(contents(&self.log), self.live());
    }

    /// Returns the harmed bytes, counted from the victim's start.
    fn harm(&mut self, base: i64, victim: &Batch<'_>, is_vouched_for: bool) -> Range<usize> {
        let path = self.fixture.file(base, "log");
        let bytes = fs::read(&path).unwrap();
        let before = batches(&bytes).map(Result::unwrap).take_while(|batch| batch != victim);
        let position: usize = before.map(|batch| batch.header.size).sum();
        let size = victim.header.size;
        // With nothing after it in its file, nothing shows that its offset or epoch was raised.
        let is_last = self.fixture.file(victim.header.next_offset().0, "log").exists()
            || victim.header.next_offset() == self.log_end_in_history();
        let least = if is_last && !is_vouched_for { UNCHECKED_BYTES } else { 0 };
        let at = least + [self.dice.below(size - least), self.dice.below(17)][self.dice.below(2)];
        let (at, new) = match self.dice.below(6) {
            0 => (0, (0..size).map(|_| 0x80 | self.dice.below(128) as u8).collect()),
            1 if is_vouched_for => (0, vec![0; size]),
            _ => (at, vec![bytes[position + at] ^ 0x55]),
        };
        self.fixture.overwrite(base, position + at, &new);
        at..at + new.len()
    }

    fn log_end_in_history(&self) -> Offset {
        self.history.last().map_or(Offset(0), |last| last.header.next_offset())
    }

    /// Recovery took the damage for the log's torn end. No sound batch may be gone for it.
    fn check_cut_tail(&mut self, victim: &Batch<'_>) {
        let end = self.log.end();
        assert!(end <= victim.header.base_offset && self.log.holes().is_empty());
        let aside = self.fixture.kept_aside().concat();
        for batch in
            self.history.iter().filter(|it| it.header.base_offset > victim.header.base_offset)
        {
            let bytes = batch.to_vec();
            assert!(aside.windows(bytes.len()).any(|window| window == bytes));
        }
        self.history.retain(|batch| batch.header.next_offset() <= end);
        self.durable_end = end;
        assert_eq!(contents(&self.log), self.live());
    }

    fn cut_between_batches(&mut self) {
        let place = self.dice.below(self.live().len().max(1));
        if let Some(to) = self.live().get(place).map(|last| last.header.next_offset()) {
            self.cut(to).unwrap();
        }
    }

    fn is_in_hole(&self, batch: &Batch<'_>) -> bool {
        self.log.holes().iter().any(|hole| hole.offsets.contains(&batch.header.last_offset()))
    }

    /// Every batch is either read as it was written, or refused as being in a hole.
    fn check_holes(&mut self) {
        if let Some(raw) = self.log.holes().iter().find(|hole| hole.is_raw).cloned() {
            // Until then a read may have to step over the damage, and fail.
            if self.dice.below(2) == 0 {
                return;
            }
            rewrite(&mut self.log, raw.offsets.start, &[]).unwrap();
            assert!(!self.fixture.kept_aside().is_empty());
            return self.check_holes();
        }
        for batch in self.live() {
            match self.log.read(batch.header.last_offset(), ANY_OFFSET, 1, true) {
                Ok(read) => assert_eq!(finish(read).bytes, batch.to_vec()),
                Err(error) => assert!(is_in_hole(&error) && self.is_in_hole(batch), "{error}"),
            }
        }
    }

    /// Offers some of the lost batches, from any place in the hole.
    fn mend(&mut self, hole: Range<Offset>) -> std::io::Result<()> {
        let lost = self.live().iter().filter(|it| hole.contains(&it.header.base_offset));
        let lost: Vec<_> = lost.cloned().collect();
        let first = self.dice.below(lost.len().max(1));
        let last = (first + 1 + self.dice.below(3)).min(lost.len());
        let offer = Offer {
            from: if first == 0 { hole.start } else { lost[first - 1].header.next_offset() },
            to: if last == lost.len() { hole.end } else { lost[last - 1].header.next_offset() },
            records: lost[first..last].iter().flat_map(Batch::to_vec).collect(),
            held_epoch: self.log.epoch_at(hole.end + -1),
            high_watermark: Offset(0),
        };
        let patch = self.log.vet(&offer).unwrap();
        rewrite(&mut self.log, hole.start, &[patch])
    }

    fn mend_until_the_power_fails(&mut self, hole: Range<Offset>) {
        self.log.flush().run().unwrap();
        // Zeros that no snapshot vouches for would count as torn.
        rewrite(&mut self.log, hole.start, &[]).unwrap();
        let (start, end) = (self.log.start(), self.log.end());
        self.fixture.disk.0.lock().changes_left = Some(self.dice.below(24));
        let _ = self.mend(hole);
        drop(self.stop());
        self.fixture.disk.lose_power(&mut self.dice);
        assert!(!self.start(false));
        self.log.advance_start(start);
        assert_eq!((self.log.start(), self.log.end()), (start, end));
    }
}
