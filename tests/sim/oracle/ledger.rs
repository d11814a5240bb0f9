//! All that has been promised of one partition: each batch that any replica has shown as committed.

use std::collections::BTreeMap;

use crate::machine::{Life, Mark, StoredLog};
use crate::setup::TRIMMED;

pub struct Ledger {
    pub may_be_trimmed: bool,
    /// No log may start beyond it.
    pub max_start: i64,
    /// By first offset. Retention can take a batch before it is ever shown.
    batches: BTreeMap<i64, Mark>,
    pub start: i64,
    /// How far each process's log has been compared.
    compared: BTreeMap<u64, i64>,
    /// How far each has been found to hold every batch.
    held: BTreeMap<u64, i64>,
    /// The process that has led in each epoch, and its machine.
    leaders: BTreeMap<i32, (u64, i32)>,
}

impl Ledger {
    pub fn new(topic: &str, has_retention: bool) -> Self {
        let (batches, compared, held, leaders) = Default::default();
        let may_be_trimmed = topic == TRIMMED;
        let max_start = if may_be_trimmed && has_retention { i64::MAX } else { 0 };
        Self { may_be_trimmed, max_start, batches, start: 0, compared, held, leaders }
    }

    /// The first committed offset that the process lacks, of those since it was last asked and the
    /// very last.
    pub fn lacked_by(&mut self, life: &Life, log: &StoredLog) -> Option<i64> {
        let last = self.last()?;
        let from = self.held.insert(life.number, last.base).unwrap_or(0);
        let mut due = self.batches.range(from..).map(|(_, &mark)| mark);
        let is_lacked = |mark: &Mark| !log.has_passed(*mark) || log.start() > self.max_start;
        due.find(is_lacked).map(|mark| mark.base)
    }

    pub fn covering(&self, offset: i64) -> Option<Mark> {
        self.batches.range(..=offset).next_back().map(|(_, &mark)| mark)
    }

    pub fn last(&self) -> Option<Mark> {
        self.batches.values().next_back().copied()
    }

    pub fn end(&self) -> i64 {
        self.last().map_or(0, |last| last.end).max(self.start)
    }

    pub fn note_leader(&mut self, epoch: i32, life: &Life) -> Result<(), String> {
        match *self.leaders.entry(epoch).or_insert((life.number, life.machine)) {
            (number, _) if number == life.number => Ok(()),
            (_, first) => {
                Err(format!("brokers {first} and {} both led epoch {epoch}", life.machine))
            }
        }
    }

    pub fn note_start(&mut self, life: &Life, start: i64) -> Result<(), String> {
        if start > self.max_start {
            let broker = life.machine;
            return Err(format!("broker {broker} has deleted the records below offset {start}"));
        }
        self.start = self.start.max(start);
        Ok(())
    }

    /// That process has said that its log is committed from `start` to `end`.
    pub fn note_shown(
        &mut self,
        life: &Life,
        log: &StoredLog,
        start: i64,
        end: i64,
    ) -> Result<(), String> {
        self.note_start(life, start.max(log.start()))?;
        let broker = life.machine;
        if log.end() < end && end > self.start {
            return Err(format!("broker {broker} showed offset {} and does not have it", end - 1));
        }
        let compared = self.compared.entry(life.number).or_default();
        for mark in log.between((*compared).min(end - 1), end).into_iter().filter(|it| !it.is_hole)
        {
            let overlapping = self.batches.range(..mark.end).next_back();
            match overlapping.map(|(_, &it)| it).filter(|it| it.end > mark.base) {
                None => drop(self.batches.insert(mark.base, mark)),
                Some(promised) if promised == mark => {}
                Some(promised) => {
                    return Err(format!(
                        "broker {broker} shows another batch at committed offset {}: of epoch {}, \
                         and not {}",
                        mark.base, mark.epoch, promised.epoch
                    ));
                }
            }
        }
        *compared = end.max(*compared);
        Ok(())
    }
}
